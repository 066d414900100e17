"""The names and types of each camera's topics, after remapping."""

import importlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.ros.remapping import Remapping, resolve_topic
from trt_infer_ros.settings import Settings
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

    def result(self, name: str) -> str:
        """Where the topic of that name goes. Only `detections` can be named by the user."""
        if name == "detections":
            return self.detections
        if self.model:
            return f"{self.image}/{self.model}/{name}"
        return f"{self.image}/{name}"

    def names(self, name: str) -> list[str]:
        """That topic's full name, and then the short ones that a remapping may use."""
        full_name = self.result(name)
        with_model = f"{self.model}/{name}".lstrip("/")
        if full_name != f"{self.image}/{with_model}":  # detection_topics has named it
            return [full_name]
        if not self.model:
            return [full_name, name]
        if name == "health":  # alone, that is the camera's health for all models
            return [full_name, with_model]
        return [full_name, with_model, name]


def private_names(name: str, model: str = "") -> list[str]:
    """As `CameraTopics.names`, for a topic under the node's name."""
    names = [name]
    if model:
        names.insert(0, f"{model}/{name}")
    if name == "markers":  # as a short name, that is a camera's
        return [f"~/{names[0]}"]
    return [f"~/{names[0]}", *names]


def message_class(name: str) -> Any:
    """The class for a name such as vision_msgs/msg/Classification."""
    package, _, kind = name.rpartition("/")
    return getattr(importlib.import_module(package.replace("/", ".")), kind)


def camera_topics(remapping: Remapping, settings: Settings) -> list[CameraTopics]:
    """Raises SettingsError for names that would put two kinds of message on one topic."""
    cameras: list[CameraTopics] = []
    for camera, given in enumerate(settings.image_topics):
        image = remapping.resolve(given)
        if image in [each.image for each in cameras]:
            raise SettingsError(f"image_topics names {image} twice.\nGive each camera once.")
        detections = settings.for_camera("detection_topics", camera) or f"{image}/detections"
        cameras.append(CameraTopics(given, image, detections))
    answered: list[CameraTopics] = []
    for model in settings.each_model():
        answered += [cameras[camera].of_model(model, camera) for camera in model.cameras]
        if model.detection_topics:
            remapping.warn_if_overruled("detections", "detection_topics")
    _check_collisions(remapping, cameras, answered)
    return cameras


def _check_collisions(
    remapping: Remapping, cameras: Sequence[CameraTopics], answered: Sequence[CameraTopics]
) -> None:
    images = {each.image for each in cameras}
    pictures = set(images)
    outputs = set()
    for each in answered:
        annotated = remapping.resolve(*each.names("annotated"))
        pictures |= {annotated, f"{annotated}/compressed"}
        if each.model:  # only its file tells whether a short name is meant for this model
            outputs.add(remapping.resolve(each.detections))
        else:
            outputs.add(remapping.resolve(*each.names("detections")))
    if both := outputs & pictures:
        raise SettingsError(
            f"{min(both)} would carry both pictures and results.\n"
            "Choose another in detection_topics, or in the remapping."
        )
    own = {resolve_topic(remapping.node, name) for name in _TAKEN}
    for each in (*answered, *cameras):
        own.add(remapping.resolve(*each.names("health")))
    if taken := (images | outputs) & own:
        raise SettingsError(
            f"{min(taken)} carries other messages of this node.\n"
            "Use another name in image_topics, detection_topics or the remapping."
        )


def check_result_topics(
    remapping: Remapping, cameras: Iterable[CameraTopics], names: Sequence[str]
) -> None:
    """A result must not be published where a camera is read, as `/cam` and `/cam/depth` would."""
    for camera in cameras:
        for name in names:
            topic = remapping.resolve(*camera.names(name))
            if topic in remapping.images:
                raise SettingsError(
                    f"{topic} would carry both pictures and results.\n"
                    f"Give that camera another name, or remap {camera.result(name)}."
                )


def depth_topics(remapping: Remapping, settings: RobotSettings) -> dict[int, str]:
    """Of each camera that has depth."""
    found = {}
    for camera, given in enumerate(settings.depth_topics):
        if given.lower() == "none":
            continue
        depth = remapping.resolve(given)
        if depth in remapping.images:
            raise SettingsError(f"{depth} is in image_topics too.\nGive depth_topics the depth.")
        found[camera] = depth
    return found


def info_topics(remapping: Remapping, image: str, depth: str, given: str | None) -> InfoTopics:
    """As `InfoTopics.choose`, after remapping. The picture's has the short name `camera_info`."""
    if given and given != "auto":
        remapping.warn_if_overruled("camera_info", "camera_info_topics")
        return InfoTopics(remapping.resolve(given))
    infos = InfoTopics.choose(image, depth)
    if not infos.picture:
        return InfoTopics(remapping.resolve(infos.depth, "camera_info"))
    picture = remapping.resolve(infos.picture, "camera_info")
    return InfoTopics(remapping.resolve(infos.depth), picture)
