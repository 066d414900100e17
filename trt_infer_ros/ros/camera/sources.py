"""Tells the kind of a source from what the user typed."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.images.files import exists, is_pictures
from trt_infer_ros.passwords import hide, reveal
from trt_infer_ros.ros.camera import gstreamer, pictures, v4l2, video
from trt_infer_ros.ros.camera.source import Captures, Source, SourceOptions
from trt_infer_ros.settings import parsers

_KINDS = "a V4L2 device, a video, a folder of pictures, an rtsp:// address or gst:PIPELINE"


def full_source(text: str) -> str:
    """The source with its password, from the environment if it is given as env:NAME."""
    if not text.startswith("env:"):
        return reveal(text)
    name = text.removeprefix("env:")
    if source := os.environ.get(name, "").strip():
        return source
    raise SettingsError(
        f"the environment variable '{name}' holds no source.\n"
        "Export the camera's address in it, and give only its name after env:."
    )


def find_source(text: str, options: SourceOptions) -> Source:
    """Opens nothing yet, but refuses a missing file and an option that would have no effect."""

    def bound(read: Callable[..., Captures], where: object, kind: str, *unused: str) -> Source:
        for name in unused:
            if getattr(options, name):
                raise SettingsError(f"{name} cannot be set for {kind}.\nLeave it out.")
        return partial(read, where, options)

    source = full_source(text)
    text = hide(source)
    if source.startswith("gst:"):
        gstreamer.load()
        pipeline = source.removeprefix("gst:")
        return bound(gstreamer.read_pipeline, pipeline, "a GStreamer pipeline", "encoding")
    if re.match("rtsps?://", source):
        return bound(video.read_stream, source, "an RTSP stream", "encoding", "rate", "loop")
    if not text.strip() or re.match(r"(?!file:|package:)\w+://", text):
        raise SettingsError(f"'{text}' is not a source.\nGive {_KINDS}.")
    if text.isdecimal():
        text = f"/dev/video{text}"
    path = parsers.named("source", parsers.path, text)
    if _is_device(path):
        return bound(v4l2.read_device, path, "a V4L2 device", "loop")
    if not exists(path):
        raise SettingsError(f"{path} does not exist.\nGive {_KINDS}.")
    if is_pictures(path):
        return bound(pictures.read_pictures, path, "pictures", "encoding")
    return bound(video.read_video, path, "a video", "encoding")


def _is_device(path: Path) -> bool:
    """A name in /dev counts while its camera is unplugged, too."""
    if exists(path):
        return path.is_char_device()
    return path.is_relative_to("/dev") and not path.is_relative_to("/dev/shm")
