"""Publishes a camera's CameraInfo only where it cannot be taken for another camera's."""

import logging
import socket
import time
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.transport.shared.claim import claim

log = logging.getLogger(__name__)

CHECK_PERIOD_S = 0.2


def info_topics(image_topic: str) -> tuple[str, str]:
    """The one beside the image topic, where ROS's tools look, and the one under it."""
    beside = f"{image_topic.rpartition('/')[0]}/camera_info"
    if beside == image_topic:
        raise SettingsError(f"{beside} carries the calibration.\nUse another topic.")
    return beside, f"{image_topic}/camera_info"


class InfoPublisher:
    """Is silent on a topic while another camera has it too.

    It keeps its publisher there, so that a second camera of ours sees it and is silent too.
    Create it after the image's publisher, and close it before.
    """

    def __init__(self, node: Node, image_topic: str) -> None:
        self._node = node
        self._image_topic = image_topic
        self._publishers: list[Any] = []
        for topic in info_topics(image_topic):
            self._publishers.append(node.create_publisher(CameraInfo, topic, 5))
        self._claims: dict[str, socket.socket] = {}
        self._contested: set[str] = set()
        self._next_check = 0.0

    @property
    def is_read(self) -> bool:
        return any(publisher.get_subscription_count() for publisher in self._publishers)

    def publish(self, info: Any) -> None:
        """Sends a CameraInfo on each topic that is this camera's alone."""
        if time.monotonic() >= self._next_check:
            self._check()
            self._next_check = time.monotonic() + CHECK_PERIOD_S
        for publisher in self._publishers:
            if publisher.topic_name not in self._contested and publisher.get_subscription_count():
                publisher.publish(info)

    def _check(self) -> None:
        # A camera that was killed stays in the graph for a while, with all of its topics.
        own_count = max(self._node.count_publishers(self._image_topic), 1)
        for publisher in self._publishers:
            topic = publisher.topic_name
            is_contested = not self._claim(topic) or self._node.count_publishers(topic) > own_count
            if is_contested != (topic in self._contested):
                self._note_change(topic)

    def _claim(self, topic: str) -> bool:
        """False while another camera node of this computer has the topic."""
        domain = self._node.context.get_domain_id()
        if topic not in self._claims and (hold := claim(domain, topic)):
            self._claims[topic] = hold
        return topic in self._claims

    def _note_change(self, topic: str) -> None:
        if topic in self._contested:
            self._contested.remove(topic)
            log.info("%s is this camera's alone again, and has its CameraInfo", topic)
            return
        self._contested.add(topic)
        free = {each.topic_name for each in self._publishers} - self._contested
        log.warning(
            "another camera publishes %s too, so the CameraInfo of %s is not sent there.\n"
            "%s each camera a namespace of its own, as in /left/image and /right/image.",
            topic,
            self._image_topic,
            f"Read it from {min(free)}, or give" if free else "Give",
        )

    def close(self) -> None:
        for hold in self._claims.values():
            hold.close()
        for publisher in self._publishers:
            self._node.destroy_publisher(publisher)
