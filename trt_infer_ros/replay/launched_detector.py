"""A detector that the replay starts."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trt_infer_ros.bags import Bag
from trt_infer_ros.errors import SettingsError, did_you_mean
from trt_infer_ros.replay.cameras import open_cameras, require_depth_for_floor
from trt_infer_ros.replay.model_cameras import ModelCameras
from trt_infer_ros.replay.source import BagCamera, RecordedDepth
from trt_infer_ros.replay.target import DepthRoute, Route, full_name
from trt_infer_ros.replay.usage import child_of
from trt_infer_ros.ros.confinement import confine_to_this_machine, leave_the_domain
from trt_infer_ros.ros.launched import Launched
from trt_infer_ros.ros.params_file import (
    format_parameters,
    is_null,
    parameters_without_node,
    read_sections,
)
from trt_infer_ros.settings import OPTIONS
from trt_infer_ros.settings.options import (
    model_of,
    options_for,
    read_models,
    refuse_option,
    without_models,
)
from trt_infer_ros.settings.recorder import RECORDER_OPTIONS
from trt_infer_ros.steps.spatial.camera_infos import InfoTopics
from trt_infer_ros.storage import share_dir

# The replay decides these, whatever a parameter file says.
OWN_SETTINGS = ("image_topics", "detection_topics", "autostart", "on_demand")
DEPTH_TOPICS = ("depth_topics", "camera_info_topics")  # the bag's, which are played under others
FOR_EACH_DEPTH = ("depth_scale", "rectified", "camera_axes")


@dataclass(kw_only=True)
class LaunchedDetector:
    """Runs a launch file on this machine only, in a namespace that nothing else has."""

    launch: str = "detect"
    flags: Mapping[str, str] = field(default_factory=dict)
    params_file: Path | None = None
    params_node: str | None = None
    namespace: str | None = None

    def __post_init__(self) -> None:
        files = (share_dir() / "launch").glob("*.launch.py")
        names = sorted({file.name.partition(".")[0] for file in files} - {"replay"})
        if self.launch not in names:
            raise SettingsError(
                f"there is no preset '{self.launch}'.{did_you_mean(self.launch, names)}\n"
                f"Use one of {', '.join(names)}."
            )
        self._from_file = self._read_params_file()
        self.models = read_models(self._given().get("models"))
        known = options_for(self.models)
        for name, text in self.flags.items():
            if name in known:
                known[name].read(text)
            elif model_of(name):
                raise refuse_option(name, self.models)
        self._namespace = full_name(self.namespace or f"trt_infer_replay_{os.getpid()}")

    def _read_params_file(self) -> dict[str, Any]:
        """Without the options of the file's models that the flag `models` leaves out."""
        if not self.params_file:
            return {}
        if self.params_node:
            values = parameters_without_node(self.params_file, self.params_node)
        else:
            values = read_parameters(self.params_file)
        values = _without(values, RECORDER_OPTIONS)  # it would push out the robot's own incidents
        if "models" not in self.flags or is_null(values.get("models")):
            return values
        left_out = set(read_models(values.get("models"))) - set(read_models(self.flags["models"]))
        return without_models(values, left_out)

    def _given(self) -> dict[str, Any]:
        preset = share_dir() / "config" / f"{self.launch}.yaml"
        given: dict[str, Any] = {}
        if preset.exists():
            given.update(read_parameters(preset))
        for name, value in self._from_file.items():
            given[name] = "" if is_null(value) else value
        given.update(self.flags)
        return given

    @property
    def settings(self) -> dict[str, Any]:
        """As they were given, so with the bag's names for topics."""
        given = self._given()
        if "depth_topics" in self.flags:  # which follows the cameras that are played
            given.pop("image_topics", None)
        return given

    def cameras(self, bag: Bag, wanted: Sequence[str]) -> list[BagCamera]:
        """The bag's cameras that are to be played."""
        if self.models:
            sources = ModelCameras(self._given()).choose(bag, wanted, for_3d=self.settings)
        else:
            sources = open_cameras(bag, wanted, self.settings)
        require_depth_for_floor(sources, self.settings)
        return sources

    def describe(self, model: str = "") -> dict[str, Any]:
        """What the report's field `node` says of how that model was started."""
        given = self.settings
        settings = {}
        for name in OPTIONS:
            value = given.get(f"{model}.{name}", given.get(name))
            if value is not None and name not in OWN_SETTINGS:
                settings[name] = str(value)
        return {"attached": False, "launch": self.launch, "settings": settings}

    def require_shared_frames(self) -> None:
        """Raises if the parameter file turns shared frames off."""
        given = self._from_file.get("shared_frames")
        if given is not None and OPTIONS["shared_frames"].read(given) == "off":
            raise SettingsError(
                f"{self.params_file} turns shared_frames off, so the node reads none.\n"
                "Set it to auto, or leave out --shared-frames."
            )

    def set_environment(self) -> None:
        """Keeps the replay's topics away from any robot's."""
        confine_to_this_machine()
        if not self.namespace:  # one who names it wants to find the node from their own shell
            leave_the_domain()

    def routes(self, sources: Sequence[BagCamera]) -> list[Route]:
        """The names keep what the node reads from them: `rect`, and how the frames are stored."""
        routes = []
        for index, source in enumerate(sources):
            image = f"{self._namespace}/camera_{index}"
            if source.depth:
                image += f"{_as_word(source.topic.name)}/image"
            if source.topic.compressed:
                image += "/compressed"
            depth = None
            if source.depth:
                depth = self._depth_route(index, image, source.depth)
            routes.append(Route(source.topic.type, image, f"{image}/detections", depth))
        return routes

    def topics_by_model(self, sources: Sequence[BagCamera]) -> dict[str, list[str]]:
        """The bag's topics that each model reads. An only model may have no name."""
        cameras = ModelCameras(self._given())
        topics = {}
        for model in self.models or [""]:
            topics[model] = [sources[index].topic.name for index in cameras.read_by(model, sources)]
        return topics

    def model_routes(self, sources: Sequence[BagCamera], routes: Sequence[Route]) -> list[Route]:
        """A route for each camera of each model."""
        if not self.models:
            return list(routes)
        cameras = ModelCameras(self._given())
        answered = []
        for model in self.models:
            for index in cameras.read_by(model, sources):
                answered.append(routes[index].of_model(model))
        return answered

    def _depth_route(self, index: int, image: str, recorded: RecordedDepth) -> DepthRoute:
        """Each CameraInfo is played where the node looks for it by default."""
        depth = f"{self._namespace}/depth_{index}{_as_word(recorded.topic.name)}/image"
        if recorded.topic.compressed:
            depth += "/compressedDepth"
        of_depth, of_picture = InfoTopics.choose(image, depth).names
        infos = []
        for info in recorded.infos:
            infos.append(of_picture if info.is_beside_picture else of_depth)
        return DepthRoute(depth, tuple(infos), *self._own_tf.values())

    @property
    def _own_tf(self) -> dict[str, str]:
        """A bag's transforms must not mix with those of a robot, or of another replay."""
        return {name: f"{self._namespace}{name}" for name in ("/tf", "/tf_static")}

    def _depth_arguments(
        self, sources: Sequence[BagCamera], routes: Sequence[Route]
    ) -> dict[str, str]:
        if not any(route.depth for route in routes):
            return {}
        depths = []
        for route in routes:
            if route.depth:
                depths.append(route.depth.depth)
            else:
                depths.append("none")
        arguments = {"depth_topics": ",".join(depths)}
        settings = self.settings
        cameras = len(OPTIONS["depth_topics"].read(settings["depth_topics"]))
        for name in FOR_EACH_DEPTH:  # only some of a file's cameras may be played
            values = OPTIONS[name].read(settings.get(name))
            if len(values) == cameras:
                arguments[name] = ",".join(_value_for(source, values) for source in sources)
        return arguments

    @contextmanager
    def running(self, sources: Sequence[BagCamera], routes: Sequence[Route]) -> Iterator[None]:
        """Starts the node on those routes, and stops it at the end."""
        replaced = [*OWN_SETTINGS, *DEPTH_TOPICS]
        for model in self.models:
            replaced += [f"{model}.image_topics", f"{model}.detection_topics"]
        images = [route.image for route in routes]
        arguments = {
            **_without(self.flags, replaced),
            **self._depth_arguments(sources, routes),
            "namespace": self._namespace,
            "image_topics": ",".join(images),
            "autostart": "true",
            "respawn": "false",  # a robot's preset would hide a crash from the verdict
        }
        if self.models:
            arguments |= ModelCameras(self._given()).arguments(sources, images)
        else:
            arguments["detection_topics"] = ",".join(route.detections for route in routes)
            # A flag's list is for the cameras that are played, and a file's is for its own.
            of_file = _without(self._given(), list(self.flags))
            arguments |= ModelCameras(of_file).lists_for(sources)
        with tempfile.NamedTemporaryFile("w", prefix="trt-infer-", suffix=".yaml") as file:
            # The launch would warn of each argument that wins over the file.
            theirs = _without(self._from_file, [*replaced, *arguments])
            if theirs:
                file.write(format_parameters(theirs))
                file.flush()
                arguments["params_file"] = file.name
            with Launched(self.launch, arguments, remappings=self._own_tf) as self._launched:
                yield

    def check(self, *, ready: bool) -> None:
        """Raises if the node has stopped."""
        self._launched.has_answered = ready
        self._launched.check()

    @property
    def pid(self) -> int | None:
        return child_of(self._launched.process.pid)


def _without(settings: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in names}


def _value_for(source: BagCamera, values: Sequence[Any]) -> str:
    """One camera's entry in a setting that has a value for each depth topic."""
    if not source.depth:
        return "auto"
    return str(values[source.depth.index])


def _as_word(topic: str) -> str:
    """Any name of a bag's, as the end of a valid one."""
    return re.sub("[^A-Za-z0-9]+", "_", f"/{topic[-150:]}")


def read_parameters(path: Path) -> dict[str, Any]:
    """ROS would silently skip a section for `/robot/trt_infer` in the replay's own namespace."""
    sections = read_sections(path)
    shared = []  # the sections for every node
    named = []
    for name in sections:
        if name.endswith("*"):
            shared.append(name)
        else:
            named.append(name)
    ours = [name for name in named if name.endswith("/trt_infer")]
    if not ours and not shared:
        ours = named  # the detector under a name of the user's
    if len(ours) > 1 or not sections:
        raise SettingsError(
            f"{path} has parameters for {', '.join(ours) or 'no node'}, and a replay runs one.\n"
            "Choose it with --params-node, or give a file with one 'ros__parameters' section "
            "under 'trt_infer:' or '/**:'."
        )
    parameters: dict[str, Any] = {}
    for name in shared + ours:
        parameters.update(sections[name])
    return parameters
