"""The parameters `qos_overrides.TOPIC.publisher.POLICY` and `.subscription.POLICY`, as in ROS.

rclpy's own overriding declares parameters whenever a subscription is made, which would run the
node's parameter callback in the middle of that. It also gives no profile to hand to tf2.
"""

import logging
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy import qos
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import QoSProfile

from trt_infer_ros.errors import SettingsError, did_you_mean
from trt_infer_ros.settings import parsers

log = logging.getLogger(__name__)

PREFIX = "qos_overrides"
PUBLISHER = "publisher"
SUBSCRIPTION = "subscription"
MOST_DEPTH = 100_000  # DDS sets memory aside for a queue
FOR_EVER_NS = 2**63 - 1
_OF_RCLPY = ("/parameter_events", "/clock")  # it makes these itself, and takes no override


def _member(policy: Any, value: Any) -> Any:
    names = [each.name.lower() for each in policy if each.name != "UNKNOWN"]
    return policy[parsers.choice(*names)(value).upper()]


def _duration(value: Any) -> Duration:
    text = str(value)
    if not (text.isdecimal() and int(text) <= FOR_EVER_NS):
        raise ValueError("Use a whole number of nanoseconds")
    return Duration(nanoseconds=int(text))


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "reliability": partial(_member, qos.ReliabilityPolicy),
    "durability": partial(_member, qos.DurabilityPolicy),
    "history": partial(_member, qos.HistoryPolicy),
    "depth": parsers.integer(0, MOST_DEPTH),
    "deadline": _duration,
    "lifespan": _duration,
    "liveliness": partial(_member, qos.LivelinessPolicy),
    "liveliness_lease_duration": _duration,
    "avoid_ros_namespace_conventions": parsers.boolean,
}


def declare_overrides(node: Node) -> None:
    """Declares those that were given. They are read-only, as in any node."""
    descriptor = ParameterDescriptor(description="Overrides one QoS policy", read_only=True)
    for name, parameter in node._parameter_overrides.items():
        if name.startswith(f"{PREFIX}.") and not node.has_parameter(name):
            node.declare_parameter(name, parameter.value, descriptor)


def overrides_of(node: Node, topic: str, entity: str) -> dict[str, Any]:
    """The policies that are given for a topic's full name after remapping, by their names.

    `entity` is PUBLISHER or SUBSCRIPTION. Raises SettingsError for a wrong policy or value.
    """
    prefix = f"{PREFIX}.{topic}.{entity}"
    allowed = dict(_PARSERS)
    if entity == SUBSCRIPTION:
        del allowed["lifespan"]
    given: Mapping[str, Any] = node.get_parameters_by_prefix(prefix)
    policies = {}
    for policy, parameter in given.items():
        if policy not in allowed:
            raise SettingsError(
                f"{prefix} has no policy '{policy}'.{did_you_mean(policy, allowed)}\n"
                f"Use one of {', '.join(allowed)}."
            )
        policies[policy] = parsers.named(f"{prefix}.{policy}", allowed[policy], parameter.value)
    return policies


def overridden(node: Node, topic: str, entity: str, default: QoSProfile) -> QoSProfile:
    """A copy of `default`, with the policies that `overrides_of` finds."""
    policies = {name: getattr(default, name) for name in _PARSERS}
    return QoSProfile(**policies | overrides_of(node, topic, entity))


def check_overrides(node: Node) -> None:
    """Raises SettingsError for a wrong policy or value, before its topic is needed."""
    for topic, entity in _overridden_topics(node):
        if entity in (PUBLISHER, SUBSCRIPTION):
            overrides_of(node, topic, entity)


def warn_of_unused_overrides(node: Node, inputs: Iterable[str]) -> None:
    """`inputs` are the topics that the node will read later. Other nodes may share the file."""
    published = {each.topic_name for each in node.publishers if each.topic not in _OF_RCLPY}
    read = {each.topic_name for each in node.subscriptions if each.topic not in _OF_RCLPY}
    known = [f"{topic}.{PUBLISHER}" for topic in sorted(published)]
    known += [f"{topic}.{SUBSCRIPTION}" for topic in sorted(read.union(inputs))]
    for topic, entity in _overridden_topics(node):
        name = f"{topic}.{entity}"
        if name not in known:
            log.warning(
                "ignoring %s.%s, which matches nothing that this node can change.%s\n"
                "Write %s.TOPIC.publisher.POLICY or .subscription.POLICY, with the topic's full "
                "name after remapping.",
                PREFIX,
                name,
                did_you_mean(name, known),
                PREFIX,
            )


def _overridden_topics(node: Node) -> list[tuple[str, str]]:
    found = set()
    for name in node.get_parameters_by_prefix(PREFIX):
        topic, _, rest = name.partition(".")
        entity, _, _ = rest.partition(".")
        found.add((topic, entity))
    return sorted(found)
