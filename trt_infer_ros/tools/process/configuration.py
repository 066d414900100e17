"""Fits a robot's options to a recording: which cameras and models run, and what has no effect.

The options stay text, because a resume note stores them and Ray sends them to other machines.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from trt_infer_ros.bags import is_bag
from trt_infer_ros.errors import SettingsError
from trt_infer_ros.images.files import exists
from trt_infer_ros.incidents.incident import is_incident
from trt_infer_ros.inputs import FILE_OPTIONS
from trt_infer_ros.settings import OPTIONS, parsers, several
from trt_infer_ros.settings.option import is_blank, spelling
from trt_infer_ros.settings.options import (
    model_of,
    options_for,
    read_models,
    refuse_option,
    unprefixed,
    without_models,
)
from trt_infer_ros.settings.recorder import RECORDER_OPTIONS
from trt_infer_ros.text import printable

log = logging.getLogger(__name__)

Options = dict[str, str]

# These are about requests to a running node: for one answer, or for another model.
FOR_REQUESTS = ("on_demand", "look_timeout_s", "force_model")
# These have no effect on a recording, of which every frame is run.
LIVE_ONLY = (
    *("max_rate_hz", "max_age_ms", "deadline_ms", "batch_timeout_ms", "sync_tolerance_ms"),
    *("camera_devices", "reliability", "shared_frames", "shared_frames_group"),
    *("stale_timeout_s", "hang_timeout_s", "autostart"),
    *FOR_REQUESTS,
    *RECORDER_OPTIONS,
)
_BAG_ONLY = (
    *("detection_topics", "camera_encodings"),
    *("depth_topics", "camera_info_topics", "depth_scale", "rectified", "camera_axes"),
)
# These may have a value for each camera.
PER_CAMERA = ("image_topics", "bit_depth", "rotate", "roi", "tiles", *_BAG_ONLY)


def check_values(options: Mapping[str, str]) -> None:
    """Refuses a wrong name or value, before any work starts."""
    models = read_models(options.get("models"))
    known = options_for(models)
    for name, value in options.items():
        if name not in known:
            raise refuse_option(name, models)
        known[name].read(value)


def warn_of_live_options(options: Mapping[str, str]) -> None:
    """Names those of `options` that a recording has no use for."""
    unused = []
    for name, value in options.items():
        if unprefixed(name) in LIVE_ONLY and not is_blank(value):
            unused.append(name)
    if unused:
        log.warning("every frame is run, so these have no effect: %s", ", ".join(unused))


def fit_to_source(source: Path, from_file: Options, flags: Options) -> Options:
    """The options for one recording. `--models` and `--image-topics` choose among the file's."""
    if not from_file and "models" not in flags:
        return flags
    from_file = _without_live_options(from_file)
    flags = _without_live_options(flags)
    is_absent = not exists(source)  # which is reported later
    has_topics = is_absent or is_bag(source) or is_incident(source)
    if not has_topics:
        from_file = _without_topic_options(from_file, source)
    options = _with_chosen_cameras(from_file, flags)
    options = _without_unread_cameras(options)
    if not has_topics:
        options = _for_one_camera(options, source)
    for model in read_models(flags.get("models", from_file.get("models"))):
        if model not in read_models(options["models"]):
            log.warning("%s is not run, because it reads none of the chosen cameras", model)
    return _with_plain_paths(options)


def own_topics(options: Mapping[str, str], model: str) -> tuple[str, ...]:
    """The cameras that a model names. Empty if it reads all."""
    return _topics(options, f"{model}.image_topics")


def _topics(options: Mapping[str, str], name: str) -> tuple[str, ...]:
    """Full names, as a bag has them."""
    given = options.get(name)
    if is_blank(given):
        return ()
    return tuple(f"/{topic.lstrip('/')}" for topic in OPTIONS["image_topics"].read(given))


def _without_live_options(options: Options) -> Options:
    return {name: value for name, value in options.items() if unprefixed(name) not in LIVE_ONLY}


def _without_topic_options(from_file: Options, source: Path) -> Options:
    """For a video or a folder."""
    if not is_blank(from_file.get("depth_topics")):
        log.warning("%s has no depth, so it gets no 3D results", printable(source))
    elif not is_blank(from_file.get("ground_frame")):
        log.warning("%s has no CameraInfo or TF, so it gets no 3D results", printable(source))
    unused = (*_BAG_ONLY, "ground_frame")
    return {name: value for name, value in from_file.items() if unprefixed(name) not in unused}


def _with_chosen_cameras(from_file: Options, flags: Options) -> Options:
    """The flags over the file, with the cameras that they choose, or else all that are enabled."""
    cameras = _topics(from_file, "image_topics")
    disabled = _topics(from_file, "disabled_topics")
    chosen = _topics(flags, "image_topics")
    options = from_file | flags
    options.pop("disabled_topics", None)
    if not chosen and set(disabled) & set(cameras):
        log.warning("disabled_topics leaves out %s", printable(", ".join(disabled)))
        chosen = tuple(topic for topic in cameras if topic not in disabled)
    elif not chosen or not set(chosen) <= set(cameras):
        return options
    per_camera_flags = {}  # they are for the chosen cameras, and the file's are for all
    for name in flags:
        if unprefixed(name) in PER_CAMERA and not own_topics(flags, model_of(name)):
            per_camera_flags[name] = options.pop(name)
    options["image_topics"] = from_file["image_topics"]
    options = _only_cameras(options, cameras, chosen)
    left_out = set(map(model_of, per_camera_flags)) - {"", *read_models(options.get("models"))}
    return options | without_models(per_camera_flags, left_out)


def _without_unread_cameras(options: Options) -> Options:
    models = read_models(options.get("models"))
    if not models or not all(own_topics(options, model) for model in models):
        return options
    read = _named_by_models(options)
    cameras = _topics(options, "image_topics")
    if not cameras:
        return options | {"image_topics": spelling(read)}
    return _only_cameras(options, cameras, [topic for topic in cameras if topic in read])


def _named_by_models(options: Options) -> tuple[str, ...]:
    topics: list[str] = []
    for model in read_models(options.get("models")):
        topics += own_topics(options, model)
    return tuple(dict.fromkeys(topics))


def _for_one_camera(options: Options, source: Path) -> Options:
    """A video or a folder may stand for any of the cameras, if they are all treated alike."""
    cameras = _topics(options, "image_topics") or _named_by_models(options)
    choices = []
    for camera in cameras:
        choice = {}
        for name, value in _only_cameras(options, cameras, [camera]).items():
            if unprefixed(name) != "image_topics":
                choice[name] = value
        choices.append(choice)
    if not choices:
        return options
    if any(choice != choices[0] for choice in choices):
        raise SettingsError(
            f"{printable(source)} is one camera, and the options differ between "
            f"{printable(', '.join(cameras))}.\n"
            f"Say which it is, as in --image-topics {printable(cameras[0])}."
        )
    return choices[0]


def _only_cameras(options: Options, cameras: Sequence[str], kept: Sequence[str]) -> Options:
    """Without the other cameras' values, and without the models that read only those."""
    models = read_models(options.get("models"))
    running = []
    for model in models:
        own = own_topics(options, model)
        if own:
            several.find_cameras(model, own, cameras)  # refuses an unknown one
        if not own or set(own) & set(kept):
            running.append(model)
    if not kept or (models and not running):
        raise SettingsError(
            "no model reads any of the chosen cameras.\n"
            f"Choose with --image-topics, from {printable(', '.join(cameras))}."
        )
    narrowed = without_models(options, set(models) - set(running))
    if models:
        narrowed["models"] = spelling(tuple(running))
    for name, text in narrowed.items():
        if unprefixed(name) in PER_CAMERA and not is_blank(text):
            own = own_topics(options, model_of(name))
            wanted = [topic for topic in own if topic in kept]
            narrowed[name] = _values_for(name, text, own or cameras, wanted or kept)
    return narrowed


def _values_for(name: str, text: str, cameras: Sequence[str], kept: Sequence[str]) -> str:
    """Of a value for each of `cameras`, those of `kept`. One value for all stays as it is."""
    values = OPTIONS[unprefixed(name)].read(text)
    if len(values) == len(cameras):
        return spelling(tuple(values[cameras.index(topic)] for topic in kept))
    if len(values) > 1:
        raise SettingsError(
            f"{name} has {len(values)} entries for {len(cameras)} of the cameras.\n"
            "Give one for each image topic."
        )
    return text


def _with_plain_paths(options: Options) -> Options:
    """Without ~ and package://, so that a resumed run notices a file that has changed."""
    plain = dict(options)
    for name, value in options.items():
        if name.rpartition(".")[2] in FILE_OPTIONS and not is_blank(value):
            with suppress(ValueError):  # an address, such as hf://
                path = parsers.path(value)
                if os.path.exists(path):
                    plain[name] = str(path)
    return plain
