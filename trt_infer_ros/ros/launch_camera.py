"""The launch arguments that start camera nodes beside the detector, and each one's flags."""

from collections.abc import Mapping
from typing import Any

from launch import LaunchContext
from trt_infer_ros.errors import SettingsError
from trt_infer_ros.passwords import hide_from_ps, passwords_in
from trt_infer_ros.ros.launch_sources import split_sources
from trt_infer_ros.ros.params_file import is_null
from trt_infer_ros.settings import OPTIONS, parsers

SOURCE = "camera_source"
SOURCE_VARIABLE = "TRT_INFER_CAMERA_SOURCE"
# Each one's description and default. After the first, camera_NAME is the camera's flag --NAME.
CAMERA_ARGUMENTS = {
    SOURCE: (
        "Starts a camera: /dev/video0, a video, a folder of pictures, rtsp://..., gst:PIPELINE, "
        "or env:NAME for one in that environment variable. One for the first image topic, or a "
        "source or none for each",
        "none",
    ),
    "camera_calibration": ("That camera's file of ROS, OpenCV or Kalibr, for camera_info", "none"),
    "camera_size": ("That camera's size, as 1280x720", "the source's"),
    "camera_rate": ("That camera's frames a second", "the source's"),
    "camera_format": ("The encoding to ask of a V4L2 camera, such as jpeg", "the one it is in"),
    "camera_frame_id": ("The frame_id of that camera's headers", "camera"),
    "camera_timeout": ("Seconds without a frame, after which that camera reconnects", "10"),
    "camera_loop": ("Play a video or pictures again and again", "false"),
    "camera_retry": ("Wait for a camera that is not there at the start", "false"),
}
_SWITCHES = "camera_loop", "camera_retry"
_RENAMED = {"camera_format": "camera_encoding"}  # one letter from the detector's camera_encodings


def each_camera(
    given: Mapping[str, str], parameters: Mapping[str, Any]
) -> dict[int, Mapping[str, str]]:
    """The arguments of each camera that is to start, by its place in image_topics."""
    sources = split_sources(given[SOURCE])
    count = len(_image_topics(parameters))
    if count == 1 and not given[SOURCE].startswith("["):  # its commas are its own
        sources = [given[SOURCE]]
    if len(sources) not in (1, count):
        raise SettingsError(
            f"{SOURCE} has {len(sources)} entries, and image_topics has {count}.\n"
            "Give a source, or none, for each image topic."
        )
    cameras: dict[int, Mapping[str, str]] = {}
    for camera, source in enumerate(sources):
        if source.lower() == "none":
            continue
        own = dict(given)
        if len(sources) > 1:
            own = _arguments_of(camera, count, given)
        cameras[camera] = own | {SOURCE: source}
    if len(cameras) > 1 and len({each["camera_frame_id"] for each in cameras.values()}) == 1:
        raise SettingsError(
            "camera_frame_id would put all cameras in one place.\nGive one for each image topic."
        )
    return cameras


def _arguments_of(camera: int, count: int, given: Mapping[str, str]) -> dict[str, str]:
    """Of one of `count` cameras. Each argument is one for all of them, or one for each."""
    own = dict(given)
    for name in CAMERA_ARGUMENTS:
        if name == SOURCE or name not in given:
            continue
        values = split_sources(given[name])
        if len(values) == 1:
            values *= count
        if len(values) != count:
            raise SettingsError(
                f"{name} has {len(values)} entries, and image_topics has {count}.\n"
                "Give one for all, or one for each image topic, with none for the default."
            )
        own[name] = values[camera]
        if own[name].lower() in ("", "none"):
            del own[name]
    own.setdefault("camera_frame_id", f"camera_{camera}")
    return own


def _setting(parameters: Mapping[str, Any], name: str) -> Any:
    value = parameters.get(name)
    if is_null(value):
        return OPTIONS[name].unset
    return OPTIONS[name].read(value)


def _image_topics(parameters: Mapping[str, Any]) -> tuple[str, ...]:
    return _setting(parameters, "image_topics") or ("image",)


def camera_flags(
    given: Mapping[str, str], parameters: Mapping[str, Any], node: str, camera: int = 0
) -> list[str]:
    """`parameters` are the detector's, wherever each was set, and `node` is its name."""
    topic = _image_topics(parameters)[camera]
    if topic.startswith("~"):  # private to the detector, not to the camera
        topic = node + topic[1:]
    source = given[SOURCE]
    if camera_environment(given):
        source = f"env:{SOURCE_VARIABLE}"
    # The detector may build an engine for minutes, in which a video would play to nobody.
    flags = [source, f"--topic={topic}", "--wait-for-reader"]
    if group := _setting(parameters, "shared_frames_group"):
        flags.append(f"--group={group}")
    for name in CAMERA_ARGUMENTS:
        if name == SOURCE or name not in given:
            continue
        flag = "--" + _RENAMED.get(name, name).removeprefix("camera_").replace("_", "-")
        if name not in _SWITCHES:
            flags.append(f"{flag}={given[name]}")
        elif parsers.named(name, parsers.boolean, given[name]):
            flags.append(flag)
    return flags


def camera_environment(given: Mapping[str, str]) -> dict[str, str]:
    """Carries a source that may hold a secret: `ps` and launch's log show a command line."""
    source = given[SOURCE]
    if "://" in source or source.startswith("gst:") or passwords_in(source):
        return {SOURCE_VARIABLE: source}
    return {}


def refuse_camera(context: LaunchContext) -> None:
    """For the replay, which would otherwise ignore the argument."""
    hide_from_ps()
    if context.launch_configurations.get(SOURCE):
        raise SettingsError(
            f"a replay takes its frames from its bag, not from {SOURCE}.\n"
            "Leave it out, or use detect.launch.py."
        )
