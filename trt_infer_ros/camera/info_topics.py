"""Publishes a camera's CameraInfo only where it cannot be taken for another camera's."""

import logging
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo

from trt_infer_ros.errors import SettingsError

log = logging.getLogger(__name__)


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
        self._publishers = [
            node.create_publisher(CameraInfo, topic, 5) for topic in info_topics(image_topic)
        ]
        self._contested: set[str] = set()

    def publish(self, info: Any) -> None:
        # A camera that was killed stays in the graph for a while, with all of its topics.
        own_count = max(self._node.count_publishers(self._image_topic), 1)
        for publisher in self._publishers:
            is_contested = self._node.count_publishers(publisher.topic_name) > own_count
            if is_contested != (publisher.topic_name in self._contested):
                self._note_change(publisher.topic_name)
            if not is_contested and publisher.get_subscription_count():
                publisher.publish(info)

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
        for publisher in self._publishers:
            self._node.destroy_publisher(publisher)
