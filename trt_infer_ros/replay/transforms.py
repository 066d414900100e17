"""A bag's TF, as messages that a player can stamp and publish."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from types import ModuleType
from typing import Any

from rclpy.serialization import deserialize_message
from rclpy.time import Time

from trt_infer_ros.bags import Bag
from trt_infer_ros.bags.contents import TRANSFORMS
from trt_infer_ros.errors import MissingDependencyError
from trt_infer_ros.ros.topics import message_class
from trt_infer_ros.steps.spatial.locator import WAIT_S
from trt_infer_ros.telemetry.stamps import LOOP_NS

# A recording starts and ends between two transforms, so its first and last hold for this long.
EDGE_NS = int(WAIT_S * 1e9)


def require_tf2() -> ModuleType:
    """The module tf2_ros, or an error that says how to install it."""
    try:
        import tf2_ros
    except ImportError as error:
        raise MissingDependencyError(
            f"playing TF needs tf2_ros: {error}.\nsudo apt install ros-$ROS_DISTRO-tf2-ros-py"
        ) from error
    return tf2_ros


def static_transforms(bag: Bag, topics: Sequence[str]) -> list[Any]:
    """Every link once: each of a robot's nodes latches a message of its own."""
    links = {}
    for message in bag.messages(topics):
        for link in _read_links(message.data):
            links[link.child_frame_id] = link
    return list(links.values())


class MovingTransforms:
    """The last seconds of /tf, interpolated by tf2 as the node would."""

    def __init__(self) -> None:
        self._tf2 = require_tf2()
        self._buffer = self._tf2.Buffer()
        self._first: dict[str, Any] = {}  # by child frame
        self._last: dict[str, Any] = {}

    def add(self, message: bytes) -> None:
        """Takes the bag's next TFMessage."""
        for link in _read_links(message):
            child = link.child_frame_id
            if child in self._last and _stamp_ns(link) < _stamp_ns(self._last[child]) - LOOP_NS:
                self._buffer.clear()  # the clock has started again, and tf2 would ignore it
                self._first.clear()
                self._last.clear()
            self._first.setdefault(child, link)
            self._last[child] = link
            self._buffer.set_transform(link, "the bag")

    def at(self, stamp_ns: int, *, has_ended: bool) -> list[Any]:
        """The links that are known at that stamp; the latest, for a stamp of 0."""
        links = []
        for child, last in self._last.items():
            first = self._first[child]
            is_just_after_end = has_ended and 0 < stamp_ns - _stamp_ns(last) <= EDGE_NS
            if not stamp_ns or is_just_after_end:
                links.append(deepcopy(last))
            elif 0 < _stamp_ns(first) - stamp_ns <= EDGE_NS:
                links.append(deepcopy(first))
            else:
                with suppress(self._tf2.TransformException):  # the node will say what it lacks
                    when = Time(nanoseconds=stamp_ns)
                    links.append(self._buffer.lookup_transform(last.header.frame_id, child, when))
        return links


def _read_links(message: bytes) -> list[Any]:
    try:
        links = list(deserialize_message(message, message_class(TRANSFORMS)).transforms)
    except (RuntimeError, ValueError, MemoryError):  # a damaged message is a missing transform
        return []
    for link in links:  # as tf2 names frames
        link.header.frame_id = link.header.frame_id.lstrip("/")
        link.child_frame_id = link.child_frame_id.lstrip("/")
    return [link for link in links if _stamp_ns(link) >= 0]


def _stamp_ns(link: Any) -> int:
    return link.header.stamp.sec * 1_000_000_000 + link.header.stamp.nanosec
