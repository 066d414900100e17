"""The names and types of each camera's topics, after remapping."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rclpy.node import Node

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.settings import CameraSettings
from trt_infer_ros.settings.parsers import shortened
from trt_infer_ros.settings.robot import RobotSettings
from trt_infer_ros.steps.spatial.camera_infos import InfoTopics

# The node's own topics. DDS refuses a second type on any of them.
_TAKEN = (
    *("/diagnostics", "/rosout", "/parameter_events", "/clock"),
    *("~/timing", "~/label_info", "~/transition_event"),
)


@dataclass(frozen=True)
class CameraTopics:
    """The names of one camera's topics."""

    given: str  # as the user wrote it: ROS applies the remapping when subscribing
    image: str
    detections: str

    @property
    def compressed(self) -> bool:
        """What the name suggests. A publisher's real type overrules it."""
        return self.image.endswith("/compressed")

    @property
    def annotated(self) -> str:
        return f"{self.image}/annotated"

    @property
    def health(self) -> str:
        return f"{self.image}/health"

    def result(self, name: str) -> str:
        """Where the task's topic of that name goes. Only `detections` can be named by the user."""
        return self.detections if name == "detections" else f"{self.image}/{name}"


def message_class(name: str) -> Any:
    """The class for a name such as vision_msgs/msg/Classification."""
    package, _, kind = name.rpartition("/")
    return getattr(importlib.import_module(package.replace("/", ".")), kind)


def camera_topics(node: Node, settings: CameraSettings) -> list[CameraTopics]:
    images = [resolve_topic(node, name) for name in settings.image_topics]
    if twice := {name for name in images if images.count(name) > 1}:
        raise SettingsError(f"image_topics names {min(twice)} twice.\nGive each camera once.")
    results = settings.detection_topics or [f"{image}/detections" for image in images]
    outputs = {resolve_topic(node, name) for name in results}
    if both := outputs & {*images, *(f"{image}/annotated" for image in images)}:
        raise SettingsError(
            f"{min(both)} would carry both pictures and results.\nSet detection_topics to others."
        )
    own = [*_TAKEN, *(f"{image}/health" for image in images)]
    if taken := {*images, *outputs} & {resolve_topic(node, name) for name in own}:
        raise SettingsError(
            f"{min(taken)} carries other messages of this node.\n"
            "Use another name in image_topics or detection_topics."
        )
    return [
        CameraTopics(*names) for names in zip(settings.image_topics, images, results, strict=True)
    ]


def check_result_topics(cameras: Sequence[CameraTopics], names: Sequence[str]) -> None:
    """A result must not be published where a camera is read, as `/cam` and `/cam/depth` would."""
    results = {camera.result(name) for camera in cameras for name in names}
    if both := results & {camera.image for camera in cameras}:
        raise SettingsError(
            f"{min(both)} would carry both pictures and results.\nGive that camera another name."
        )


def depth_topics(
    node: Node, cameras: Sequence[CameraTopics], settings: RobotSettings
) -> dict[int, tuple[str, InfoTopics]]:
    """For each camera that has depth: that topic, and those of its CameraInfo."""
    found = {}
    for camera, given in enumerate(settings.depth_topics):
        if given.lower() == "none":
            continue
        depth = resolve_topic(node, given)
        if depth in [each.image for each in cameras]:
            raise SettingsError(f"{depth} is in image_topics too.\nGive depth_topics the depth.")
        info = settings.for_camera("camera_info_topics", camera)
        infos = InfoTopics.choose(cameras[camera].image, depth, info)
        found[camera] = depth, InfoTopics(*(resolve_topic(node, name) for name in infos.names))
    return found


def resolve_topic(node: Node, name: str) -> str:
    """The full name, after remapping. Raises SettingsError for an invalid one."""
    try:
        return node.resolve_topic_name(name)
    except Exception as error:  # rclpy's errors for a bad name share no base class
        raise SettingsError(
            f"'{shortened(name)}' is not a valid topic name.\n"
            "Use letters, digits and _ between slashes, and start no part with a digit."
        ) from error
