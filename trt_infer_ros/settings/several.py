"""The options for several models in one node, and the rules for a model's own options."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trt_infer_ros.errors import SettingsError, did_you_mean
from trt_infer_ros.settings import parsers as read
from trt_infer_ros.settings.device import Device
from trt_infer_ros.settings.option import OptionGroup, option
from trt_infer_ros.settings.recorder import RECORDER_OPTIONS
from trt_infer_ros.settings.values import Rectangle, Tiles

MAX_MODELS = 16

# These say how the cameras are read, which is done once for all models.
NODE_ONLY = (
    *("models", "autostart", "hang_timeout_s", "stale_timeout_s", "max_age_ms"),
    *RECORDER_OPTIONS,
    *("camera_encodings", "bit_depth", "disabled_topics", "jpeg_decoder"),
    *("on_demand", "look_timeout_s"),
    *("reliability", "shared_frames", "shared_frames_group"),
    *("depth_topics", "camera_info_topics", "depth_tolerance_ms", "depth_scale"),
    *("rectified", "camera_axes", "target_frame", "ground_frame"),
)
# The options with a value for each camera, and their value for a camera that a model does not read.
_PER_CAMERA = {
    "detection_topics": "",
    "camera_devices": Device("auto"),
    "max_rate_hz": 0.0,
    "rotate": 0,
    "roi": Rectangle(),
    "tiles": Tiles(),
}
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,39}")
# ROS gives every node these parameters.
ROS_NAMES = ("qos_overrides", "use_sim_time", "start_type_description_service")
_TAKEN = ("secondary", *ROS_NAMES)


@dataclass(frozen=True, kw_only=True)
class SeveralSettings(OptionGroup):
    """Which models a node runs, and which of them goes first."""

    # fmt: off
    models: tuple[str, ...] = option(
        "several", (), read.list_of(read.text), "one, without a name",
        "A name for each model. NAME.model and so on are then that model's own parameters")
    priority: int = option(
        "several", 0, read.integer(-100, 100), "0",
        "Of the models on a device, the one with the higher priority goes first")
    deadline_ms: float | None = option(
        "several", None, read.number(0.1, 60_000), "none",
        "A result that takes longer from its frame's arrival is counted as late")
    # fmt: on


def check_names(names: Sequence[str], options: Collection[str]) -> None:
    """A model's name is part of its topics' names and of its parameters'."""
    if len(names) > MAX_MODELS:
        raise SettingsError(f"models has {len(names)} names.\nGive at most {MAX_MODELS}.")
    for name in names:
        if not _NAME.fullmatch(name) or "__" in name:
            raise SettingsError(
                f"models has '{read.shortened(name)}', which cannot be part of a topic's name.\n"
                "Give names of letters, digits and _, such as people, and each one's file as "
                "people.model."
            )
        if name in options or name in _TAKEN:
            raise SettingsError(
                f"models has '{name}', which is a parameter's name.\nCall that model otherwise."
            )
        if names.count(name) > 1:
            raise SettingsError(f"models names {name} twice.\nGive each model its own name.")


def find_cameras(model: str, wanted: Sequence[str], image_topics: Sequence[str]) -> tuple[int, ...]:
    """The places in the node's `image_topics` of those that a model names."""
    if not wanted:
        raise SettingsError(
            f"{model}.image_topics is empty.\nName a camera, or leave it out for all of them."
        )
    for topic in wanted:
        if topic not in image_topics:
            raise SettingsError(
                f"{model}.image_topics names '{read.shortened(topic)}', which is not in the node's "
                f"image_topics.{did_you_mean(topic, image_topics)}\n"
                "List every camera there, and spell it in the same way here."
            )
        if wanted.count(topic) > 1:
            raise SettingsError(f"{model}.image_topics names {topic} twice.\nGive it once.")
    return tuple(image_topics.index(topic) for topic in wanted)


def check_result_topics(topics_by_model: Mapping[str, Sequence[str]]) -> None:
    """Refuses `detection_topics` that would mix two models' results."""
    publishers: dict[str, str] = {}
    for model, topics in topics_by_model.items():
        for topic in topics:
            other = publishers.setdefault(topic, model)
            if topic and other != model:
                raise SettingsError(
                    f"{other} and {model} both have {topic} in their detection_topics.\n"
                    "Give each model topics of its own."
                )


def for_all_cameras(model: str, name: str, given: Any, cameras: Sequence[int], count: int) -> Any:
    """A model's option as a value for all `count` cameras, though it was given for `cameras`."""
    if name not in _PER_CAMERA or not given:
        return given
    may_be_one = name not in ("detection_topics", "camera_devices")
    if may_be_one and len(given) == 1:
        return given
    if len(given) != len(cameras):
        raise SettingsError(
            f"{model}.{name} has {len(given)} entries, and {model} reads {len(cameras)} of the "
            "cameras.\nGive one for each of its image topics."
        )
    spread = [_PER_CAMERA[name]] * count
    for camera, value in zip(cameras, given, strict=True):
        spread[camera] = value
    return tuple(spread)
