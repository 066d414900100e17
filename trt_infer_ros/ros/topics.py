"""The names and types of each camera's topics, after remapping."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rclpy.node import Node

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.settings import Settings
from trt_infer_ros.settings.parsers import shortened
from trt_infer_ros.settings.robot import RobotSettings
from trt_infer_ros.steps.spatial.camera_infos import InfoTopics

# The node's own topics. DDS refuses a second type on any of them.
_TAKEN = (
    *("/diagnostics", "/rosout", "/parameter_events", "/clock"),
    *("~/objects", "~/velocities", "~/markers"),
    *("~/timing", "~/label_info", "~/transition_event", "~/overview"),
)


@dataclass(frozen=True)
class CameraTopics:
    """The names of one camera's topics."""

    given: str  # as the user wrote it: ROS applies the remapping when subscribing
    image: str
    detections: str
    model: str = ""  # its name, if the node has several

    def of_model(self, settings: Settings, camera: int) -> "CameraTopics":
        """The same camera's, under the model's name if it has one."""
        if not settings.name:
            return self
        own = settings.for_camera("detection_topics", camera)
        detections = own or f"{self.image}/{settings.name}/detections"
        return replace(self, detections=detections, model=settings.name)

    @property
    def title(self) -> str:
        return f"{self.model} {self.image}".lstrip()

    @property
    def annotated(self) -> str:
        return self.result("annotated")

    @property
    def health(self) -> str:
        return self.result("health")

    def result(self, name: str) -> str:
        """Where the topic of that name goes. Only `detections` can be named by the user."""
        if name == "detections":
            return self.detections
        return f"{self.image}/{self.model}/{name}" if self.model else f"{self.image}/{name}"


def message_class(name: str) -> Any:
    """The class for a name such as vision_msgs/msg/Classification."""
    package, _, kind = name.rpartition("/")
    return getattr(importlib.import_module(package.replace("/", ".")), kind)


def camera_topics(node: Node, settings: Settings) -> list[CameraTopics]:
    """Raises SettingsError for names that would put two kinds of message on one topic."""
    cameras: list[CameraTopics] = []
    for camera, given in enumerate(settings.image_topics):
        image = resolve_topic(node, given)
        if image in [each.image for each in cameras]:
            raise SettingsError(f"image_topics names {image} twice.\nGive each camera once.")
        detections = settings.for_camera("detection_topics", camera) or f"{image}/detections"
        cameras.append(CameraTopics(given, image, detections))
    answered: list[CameraTopics] = []
    for model in settings.each_model():
        answered += [cameras[camera].of_model(model, camera) for camera in model.cameras]
    images = {each.image for each in cameras}
    outputs = {resolve_topic(node, each.detections) for each in answered}
    jpegs = {f"{each.annotated}/compressed" for each in answered}
    if both := outputs & {*images, *jpegs, *(each.annotated for each in answered)}:
        raise SettingsError(
            f"{min(both)} would carry both pictures and results.\nSet detection_topics to others."
        )
    own = [*_TAKEN, *(each.health for each in (*answered, *cameras))]
    if taken := {*images, *outputs} & {resolve_topic(node, name) for name in own}:
        raise SettingsError(
            f"{min(taken)} carries other messages of this node.\n"
            "Use another name in image_topics or detection_topics."
        )
    return cameras


def check_result_topics(cameras: Sequence[CameraTopics], names: Sequence[str]) -> None:
    """A result must not be published where a camera is read, as `/cam` and `/cam/depth` would."""
    results: set[str] = set()
    for camera in cameras:
        results.update(map(camera.result, names))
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
