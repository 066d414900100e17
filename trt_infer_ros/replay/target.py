"""The topics of the detector under test, and a detector that already runs."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from trt_infer_ros.bags import Bag
from trt_infer_ros.errors import SettingsError, did_you_mean
from trt_infer_ros.replay.cameras import open_cameras
from trt_infer_ros.replay.source import BagCamera
from trt_infer_ros.ros.dds import large_frame_profile


class DepthRoute(NamedTuple):
    """The topics on which one camera's depth, CameraInfo and TF are played."""

    depth: str
    camera_infos: tuple[str, ...]  # one for each of the recorded topics
    tf: str
    tf_static: str

    @property
    def names(self) -> list[str]:
        return [self.depth, *self.camera_infos, self.tf, self.tf_static]

    def renamed(self, rename: Callable[[str], str]) -> "DepthRoute":
        infos = tuple(map(rename, self.camera_infos))
        return DepthRoute(rename(self.depth), infos, rename(self.tf), rename(self.tf_static))


class Route(NamedTuple):
    """The topics on which one camera is played, and on which one model answers it."""

    image_type: str
    image: str
    detections: str
    depth: DepthRoute | None = None
    model: str = ""  # its name, if the node has several

    def of_model(self, model: str) -> "Route":
        """The same camera, as that model answers it by default."""
        return self._replace(model=model, detections=f"{self.image}/{model}/detections")

    def result(self, name: str) -> str:
        """The topic of a result, such as `masks`."""
        if self.model:
            return f"{self.image}/{self.model}/{name}"
        return f"{self.image}/{name}"

    def subject(self, topic: str) -> str:
        """What follows the node's name in that of this model's status of a topic."""
        return f"{self.model} {topic}".lstrip()

    @property
    def detections_3d(self) -> str:
        return self.result("detections_3d")


@dataclass(kw_only=True)
class AttachedDetector:
    """Any running detector that puts each image's header on its result."""

    remap: Mapping[str, str] = field(default_factory=dict)
    detection_topics: Sequence[str] = ()
    pid: int | None = None
    settings: Mapping[str, str] = field(default_factory=dict)  # those that say what 3D needs
    models: Sequence[str] = ()  # those to judge, of a node that has several; by default, all
    model_detection_topics: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.pid is not None and not Path(f"/proc/{self.pid}").exists():
            raise SettingsError(f"there is no process {self.pid}.\nGive --pid the detector's own.")

    def cameras(self, bag: Bag, wanted: Sequence[str]) -> list[BagCamera]:
        """The bag's cameras that are to be played."""
        return open_cameras(bag, wanted, self.settings)

    def describe(self, model: str = "") -> dict[str, Any]:
        return {"attached": True, "launch": None, "settings": None}

    def require_shared_frames(self) -> None:
        """Whether it reads them shows only in the warm-up."""

    def set_environment(self) -> None:
        os.environ.update(large_frame_profile(os.environ))

    def routes(self, sources: Sequence[BagCamera]) -> list[Route]:
        """The bag's own topic names, after `remap`."""
        played = [source.topic.name for source in sources]
        recorded = []
        for source in sources:
            route = _recorded_names(source)
            recorded.append(route)
            if route:
                played += route.names
        remap = {old.lstrip("/"): new for old, new in self.remap.items()}

        def renamed(name: str) -> str:
            return full_name(remap.get(name.lstrip("/"), name))

        if unknown := remap.keys() - {name.lstrip("/") for name in played}:
            raise SettingsError(
                f"--remap names /{min(unknown)}, which is not played.\n"
                f"Remap one of {', '.join(map(repr, dict.fromkeys(played)))}."
            )
        images = [renamed(source.topic.name) for source in sources]
        if len(set(images)) < len(images):
            raise SettingsError("--remap puts two cameras on one topic.\nGive each its own.")
        results = list(map(full_name, self.detection_topics))
        if not results:
            results = [f"{image}/detections" for image in images]
        if len(results) != len(images):
            raise SettingsError(
                f"--detection-topics has {len(results)} names for {len(images)} cameras.\n"
                f"Give one for each of {', '.join(images)}, in that order."
            )
        routes = []
        for source, image, result, depth in zip(sources, images, results, recorded, strict=True):
            if depth:
                depth = depth.renamed(renamed)
            routes.append(Route(source.topic.type, image, result, depth))
        return routes

    def found_routes(
        self, routes: Sequence[Route], found: Mapping[str, Collection[str]]
    ) -> list[Route]:
        """A route for each camera of each model. `found` has the image topics of the node's."""
        require_models([*self.models, *self.model_detection_topics], found)
        models = self.models or list(found)
        if self.detection_topics and len(models) > 1:
            raise SettingsError(
                f"--detection-topics names one model's results, and the node has "
                f"{', '.join(found)}.\nChoose one with --models, or give "
                f"--{models[0]}.detection-topics."
            )
        answered = []
        for model in models:
            own = [route for route in routes if route.image in found[model]]
            answered += self._routes_of(model, own)
        return answered

    def _routes_of(self, model: str, cameras: Sequence[Route]) -> list[Route]:
        routes = [route.of_model(model) for route in cameras]
        names = self.model_detection_topics.get(model)
        if not names and self.detection_topics:
            names = [route.detections for route in cameras]
        if not names:
            return routes
        if len(names) != len(routes):
            raise SettingsError(
                f"--{model}.detection-topics has {len(names)} names for {len(routes)} cameras.\n"
                f"Give one for each of {', '.join(each.image for each in routes)}, in that order."
            )
        for index, name in enumerate(names):
            routes[index] = routes[index]._replace(detections=full_name(name))
        return routes

    @contextmanager
    def running(self, sources: Sequence[BagCamera], routes: Sequence[Route]) -> Iterator[None]:
        yield

    def check(self, *, ready: bool) -> None:
        """One that stops shows as unanswered frames."""


def require_models(named: Iterable[str], models: Collection[str]) -> None:
    """A limit under a wrong name would not be checked, and the replay would pass."""
    known = [model for model in models if model]
    for name in named:
        if name in known:
            continue
        fix = "Leave the name out: the detector has one model, without a name."
        if known:
            fix = f"Use one of {', '.join(known)}."
        raise SettingsError(f"the replay has no model '{name}'.{did_you_mean(name, known)}\n{fix}")


def _recorded_names(source: BagCamera) -> DepthRoute | None:
    depth = source.depth
    if not depth:
        return None
    tf = depth.tf[0] if len(depth.tf) == 1 else "/tf"
    tf_static = depth.tf_static[0] if len(depth.tf_static) == 1 else "/tf_static"
    infos = tuple(info.first.topic for info in depth.infos)
    return DepthRoute(depth.topic.name, infos, tf, tf_static)


def full_name(name: str) -> str:
    """With one leading slash. Raises SettingsError if it is no valid ROS name."""
    # Not at the top: the command chooses its middleware first, and this import loads one.
    from rclpy.exceptions import InvalidTopicNameException
    from rclpy.validate_full_topic_name import validate_full_topic_name

    full = "/" + name.strip("/")
    try:
        validate_full_topic_name(full)
    except InvalidTopicNameException as error:
        raise SettingsError(
            f"{name!r} is not a valid ROS name.\n"
            "Use letters, digits and _ between slashes; --remap renames a bag's topic."
        ) from error
    return full
