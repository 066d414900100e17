"""Makes the node's publishers, on the topics and with the QoS that the user has asked for."""

from collections.abc import Sequence
from typing import Any

from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSProfile

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.ros.qos import PUBLISHER, overridden
from trt_infer_ros.ros.remapping import Remapping

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class Outputs:
    """The publishers of one configuration of the node. The node's lock guards it."""

    def __init__(self, remapping: Remapping) -> None:
        self.node = remapping.node
        self.remapping = remapping
        self._publishers: list[Publisher] = []

    def publisher(self, kind: Any, names: Sequence[str], qos: QoSProfile | int) -> Publisher:
        """`names` are the topic's full name and then its short ones. A number is a queue's depth.

        Raises SettingsError for a remapping or an override that cannot be followed.
        """
        topic = self.remapping.resolve(*names)
        self._check_free(topic, names[0], kind)
        if isinstance(qos, int):
            qos = QoSProfile(depth=qos)
        qos = overridden(self.node, topic, PUBLISHER, qos)
        publisher = self.node.create_publisher(kind, self.remapping.given(topic), qos)
        self._publishers.append(publisher)
        return publisher

    def _check_free(self, topic: str, full_name: str, kind: Any) -> None:
        fix = f"Remap {full_name} to another topic."
        if topic != full_name and topic in self.remapping.images:
            raise SettingsError(f"{topic} would carry both pictures and results.\n{fix}")
        for other in self.node.publishers:
            other_kind: Any = other.msg_type
            if other.topic_name == topic and other_kind is not kind:
                kinds = f"{other_kind.__name__} and {kind.__name__}"
                raise SettingsError(f"{topic} would carry both {kinds}.\n{fix}")

    def close(self) -> None:
        """Destroys the publishers that a failed start has left without an owner."""
        for publisher in self._publishers:
            self.node.destroy_publisher(publisher)


def lasting_publisher(node: Node, kind: Any, topic: str, depth: int) -> Publisher:
    """For a topic that the node has in every state. Its last part is its short name."""
    names = topic, topic.rpartition("/")[2]
    return Outputs(Remapping(node)).publisher(kind, names, depth)
