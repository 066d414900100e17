"""Where each of the node's topics really is, after the user's remapping rules.

ROS matches a rule against a topic's full name, such as /front/image/detections. Here a rule may
also give its short name, as in `-r detections:=/objects`.
"""

import logging
from collections.abc import Iterable

from rclpy.node import Node

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.settings import Settings
from trt_infer_ros.settings.parsers import shortened
from trt_infer_ros.steps.spatial.camera_infos import InfoTopics

log = logging.getLogger(__name__)


class Remapping:
    """The names of one configuration of the node. The node's lock guards it."""

    def __init__(self, node: Node, settings: Settings | None = None) -> None:
        """Without `settings`, it is for the topics that the node has in every state."""
        self.node = node
        self.images: list[str] = []  # the cameras' topics
        self._given: dict[str, str] = {}  # by the name after remapping
        self._owners: dict[str, str] = {}  # the topic that each short name has stood for
        self._full_names: set[str] = set()  # a rule for one of these is for that topic alone
        if settings:
            self._add_full_names(settings)

    def resolve(self, topic: str, *short_names: str) -> str:
        """The topic's name after remapping. Its full name's rule wins, then each short name's.

        Raises SettingsError for an invalid name, and for a short name that two topics have.
        """
        given = topic
        if not self._has_rule(topic):
            given = self._first_with_rule(short_names) or topic
        if given != topic:
            self._check_owner(given, _expand(self.node, topic))
        name = resolve_topic(self.node, given)
        self._given[name] = given
        return name

    def given(self, name: str) -> str:
        """What to ask ROS for, to get a name that `resolve` has returned.

        ROS remaps whatever it is asked for, so the name itself could be remapped a second time.
        """
        return self._given[name]

    def warn_if_overruled(self, short_name: str, parameter: str) -> None:
        """Call it if `parameter` has named the topic that `short_name` would stand for."""
        if self._first_with_rule([short_name]):
            log.warning(
                "ignoring the remapping of '%s', because %s names that topic.\nLeave one out.",
                short_name,
                parameter,
            )

    def _add_full_names(self, settings: Settings) -> None:
        self.images = [resolve_topic(self.node, given) for given in settings.image_topics]
        names = [*settings.image_topics, *settings.depth_topics, *settings.camera_info_topics]
        for model in settings.each_model():
            names += model.detection_topics
        for camera, image in enumerate(self.images):
            names += InfoTopics.choose(image, "").names
            depth = settings.for_camera("depth_topics", camera) or "none"
            if depth.lower() != "none":
                names += InfoTopics.choose(image, resolve_topic(self.node, depth)).names
        self._full_names = {_expand(self.node, name) for name in names if name}

    def _has_rule(self, name: str) -> bool:
        return resolve_topic(self.node, name) != _expand(self.node, name)

    def _first_with_rule(self, short_names: Iterable[str]) -> str | None:
        for name in short_names:
            if self._has_rule(name) and not self._is_a_full_name(_expand(self.node, name)):
                return name
        return None

    def _is_a_full_name(self, name: str) -> bool:
        is_under_a_camera = any(name.startswith(f"{image}/") for image in self.images)
        return is_under_a_camera or name in self._full_names

    def _check_owner(self, short_name: str, topic: str) -> None:
        owner = self._owners.setdefault(short_name, topic)
        if owner != topic:
            target = resolve_topic(self.node, short_name)
            raise SettingsError(
                f"the remapping of '{short_name}' could mean {owner} or {topic}.\n"
                f"Give the topic's full name, as in -r {owner}:={target}."
            )


def resolve_topic(node: Node, name: str) -> str:
    """The full name, after remapping. Raises SettingsError for an invalid one."""
    return _resolve(node, name, only_expand=False)


def _expand(node: Node, name: str) -> str:
    return _resolve(node, name, only_expand=True)


def _resolve(node: Node, name: str, *, only_expand: bool) -> str:
    try:
        return node.resolve_topic_name(name, only_expand=only_expand)
    except Exception as error:  # rclpy's errors for a bad name share no base class
        raise SettingsError(
            f"'{shortened(name)}' is not a valid topic name.\n"
            "Use letters, digits and _ between slashes, and start no part with a digit."
        ) from error
