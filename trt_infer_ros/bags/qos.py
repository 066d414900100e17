"""The QoS that rosbag2 plays a topic with. Humble's bags number the policies; later ones name them.

Every distribution reads the numbers, and Humble only those. Without any, a topic is volatile.
"""

import logging
from typing import Any

import yaml

from trt_infer_ros.text import printable

log = logging.getLogger(__name__)

QOS_KEY = "offered_qos_profiles"
# rmw's numbers. Humble has no best_available, which gets what it means for a publisher.
_POLICIES = {
    "history": {"keep_last": 1, "keep_all": 2, "unknown": 3},
    "reliability": {"reliable": 1, "best_effort": 2, "unknown": 3, "best_available": 1},
    "durability": {"transient_local": 1, "volatile": 2, "unknown": 3, "best_available": 1},
    "liveliness": {"automatic": 1, "manual_by_topic": 3, "unknown": 4, "best_available": 1},
}
_DURATIONS = "deadline", "lifespan", "liveliness_lease_duration"
LATCHED = "[{history: keep_last, depth: 1, reliability: reliable, durability: transient_local}]"


def offers_to_write(topic: str, recorded: str) -> str:
    """`recorded` in Humble's form. tf2 hears only a latched /tf_static, so that is its default."""
    try:
        offers = _numbered(recorded)
    except Exception:  # whatever YAML, or a document of the wrong shape, can raise
        log.warning(
            "the QoS of %s cannot be read, so it gets the default.\n"
            "If it needs another, play the bag with --qos-profile-overrides-path.",
            printable(topic),
        )
        offers = []
    if not offers and topic.rpartition("/")[2] == "tf_static":
        offers = _numbered(LATCHED)
    if not offers:
        return ""
    return yaml.safe_dump(offers, sort_keys=False)


def _numbered(text: str) -> list[dict[str, Any]]:
    return [_whole_offer(offer) for offer in yaml.safe_load(text) or ()]


def _whole_offer(offer: dict[str, Any]) -> dict[str, Any]:
    """rosbag2 refuses an offer that lacks a field. For each, 0 is the middleware's default."""
    whole: dict[str, Any] = {"depth": int(offer.get("depth", 0))}
    for policy, numbers in _POLICIES.items():
        value = offer.get(policy, 0)
        if not isinstance(value, int):
            known = {"system_default": 0, **numbers}
            value = known[value]
        whole[policy] = value
    for name in _DURATIONS:
        duration = offer.get(name, {})
        whole[name] = {"sec": int(duration.get("sec", 0)), "nsec": int(duration.get("nsec", 0))}
    whole["avoid_ros_namespace_conventions"] = bool(offer.get("avoid_ros_namespace_conventions"))
    return whole
