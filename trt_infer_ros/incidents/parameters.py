"""An incident's params.yaml: the node's parameters, fitted to what its bag holds."""

import os
from collections.abc import Sequence
from contextlib import suppress

import yaml

from trt_infer_ros.incidents.contents import Contents
from trt_infer_ros.inputs import FILE_OPTIONS
from trt_infer_ros.settings import Settings, parsers
from trt_infer_ros.settings.option import spelling
from trt_infer_ros.settings.options import unprefixed, without_models
from trt_infer_ros.settings.recorder import RECORDER_OPTIONS

# The bag's pictures state their true encoding, and a replay names its own results.
_LEFT_OUT = (
    *RECORDER_OPTIONS,
    *("disabled_topics", "detection_topics", "camera_encodings"),
    "allow_build",  # the machine that replays it has not got the robot's engines
)
_FOR_DEPTH = ("depth_topics", "camera_info_topics", "depth_scale", "rectified", "camera_axes")
_PER_CAMERA = ("camera_devices", "max_rate_hz", "rotate", "roi", "tiles", "bit_depth", *_FOR_DEPTH)

Values = dict[str, str]


def parameter_file(contents: Contents) -> str:
    """For the cameras that have a picture, and the models that read one of them."""
    settings = contents.settings
    cameras = sorted({each.camera for each in contents.pictures})
    cameras = cameras or list(range(len(contents.cameras)))
    values = {}
    for name, text in settings.changed().items():
        if unprefixed(name) not in _LEFT_OUT:
            values[name] = _with_full_path(name, text)
    _choose_cameras(values, "", settings, cameras, contents)
    if settings.models:
        values = _with_models(values, cameras, contents)
    _state_bit_depths(values, cameras, contents)
    _name_depth(values, cameras, contents)
    document = {"/**": {"ros__parameters": values}}
    return yaml.safe_dump(document, default_style='"', sort_keys=False, width=1 << 30)


def _with_full_path(name: str, text: str) -> str:
    if name.rpartition(".")[2] in FILE_OPTIONS:
        with suppress(ValueError):  # an address, such as hf://
            path = parsers.path(text)
            if os.path.exists(path):
                return str(path.absolute())
    return text


def _choose_cameras(
    values: Values, prefix: str, settings: Settings, cameras: Sequence[int], contents: Contents
) -> None:
    topics = tuple(contents.cameras[camera].image for camera in cameras)
    values[f"{prefix}image_topics"] = spelling(topics)
    for name in _PER_CAMERA:
        each = settings.value_of(name)
        if prefix + name in values and len(each) > 1:
            values[prefix + name] = spelling(tuple(each[camera] for camera in cameras))


def _with_models(values: Values, cameras: Sequence[int], contents: Contents) -> Values:
    kept = []
    for model in contents.settings.each_model():
        own = [camera for camera in model.cameras if camera in cameras]
        if own:
            kept.append(model.name)
            _choose_cameras(values, f"{model.name}.", model, own, contents)
    values["models"] = spelling(tuple(kept))
    return without_models(values, set(contents.settings.models) - set(kept))


def _state_bit_depths(values: Values, cameras: Sequence[int], contents: Contents) -> None:
    """The node found them from many frames, and a replay has only the exact ones."""
    depths: dict[int, int | str] = dict.fromkeys(cameras, "auto")
    for picture in contents.pictures:
        if picture.encoding.sample_bytes == 2:
            depths[picture.camera] = picture.encoding.bit_depth
    if set(depths.values()) != {"auto"}:
        values["bit_depth"] = spelling(tuple(depths.values()))


def _name_depth(values: Values, cameras: Sequence[int], contents: Contents) -> None:
    """A camera whose depth or CameraInfo never came is played without."""
    if "depth_topics" not in values:
        return
    recorded = {each.topic for each in contents.messages}
    depths = []
    infos = []
    for camera in cameras:
        names = contents.cameras[camera]
        if names.depth in recorded and recorded.intersection(names.infos):
            depths.append(names.depth)
        else:
            depths.append("none")
        given = contents.settings.for_camera("camera_info_topics", camera) or "auto"
        if given != "auto" and names.infos:
            given = names.infos[0]
        infos.append(given)
    values["depth_topics"] = spelling(tuple(depths))
    if "camera_info_topics" in values:
        values["camera_info_topics"] = spelling(tuple(infos))
    if set(depths) == {"none"}:
        for name in _FOR_DEPTH:
            values.pop(name, None)
