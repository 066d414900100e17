"""A GStreamer pipeline, through PyGObject. An appsink is added at its end."""

import ctypes
import importlib
import re
import sys
import time
from collections.abc import Generator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from typing import Any

from trt_infer_ros.errors import MissingDependencyError, SettingsError
from trt_infer_ros.passwords import MASK, passwords_in
from trt_infer_ros.ros.camera.gstreamer_sample import FORMATS, copy_sample
from trt_infer_ros.ros.camera.gstreamer_sources import keep_draining, prepare_sources
from trt_infer_ros.ros.camera.source import (
    POLL_S,
    CameraError,
    CameraSetupError,
    Capture,
    Captures,
    SourceOptions,
)
from trt_infer_ros.transport.shared.publisher import FramePublisher

_SINK = "trt_infer_sink"
_CONVERT = (
    "End it with '! videoconvert', or on a Jetson with '! nvvidconv', and with no sink. "
    "If size or rate is set, the pipeline must be able to give it."
)


@cache
def load() -> tuple[Any, Any]:
    """The modules Gst and GstVideo, ready for use."""
    # GStreamer links libunwind. If that wins over GCC's unwinder, a C++ exception in Fast DDS
    # kills the process (ros2/rclpy#1149).
    with suppress(OSError):
        ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)
    try:
        gi = importlib.import_module("gi")
        gi.require_versions({"Gst": "1.0", "GstVideo": "1.0"})
        gst = importlib.import_module("gi.repository.Gst")
        gst.init([])
        return gst, importlib.import_module("gi.repository.GstVideo")
    except (ImportError, ValueError) as error:
        raise MissingDependencyError(
            f"a gst: source needs GStreamer and PyGObject, which {sys.executable} lacks: {error}.\n"
            "Run 'sudo apt install python3-gi gir1.2-gst-plugins-base-1.0 "
            "gstreamer1.0-plugins-good'. For a Python that is not the system's, see "
            "docs/cameras.md."
        ) from error


def read_pipeline(description: str, options: SourceOptions, frames: FramePublisher) -> Captures:
    """The frames of a pipeline that is described as for gst-launch-1.0, without its sink."""
    gst, video = load()
    pipeline = _parse(gst, description, options)
    sink = pipeline.get_by_name(_SINK)
    bus = pipeline.get_bus()
    devices = ExitStack()
    try:
        queues = prepare_sources(gst, video, pipeline, devices)
        while True:
            # A live pipeline gives its newest frame at once. Any other gives each at its time.
            is_live = pipeline.set_state(gst.State.PAUSED) == gst.StateChangeReturn.NO_PREROLL
            sink.set_property("sync", not is_live)
            sink.set_property("drop", is_live)
            if is_live:
                keep_draining(queues)
            _raise_errors(gst, bus)
            pipeline.set_state(gst.State.PLAYING)
            count = yield from _pull_frames(gst, video, sink, bus, frames, is_live=is_live)
            if is_live or not count:
                raise CameraError("the pipeline's stream has ended.\nCheck its source.")
            if not options.loop:
                return
            pipeline.set_state(gst.State.NULL)
    finally:
        pipeline.set_state(gst.State.NULL)
        devices.close()


def _pull_frames(
    gst: Any, video: Any, sink: Any, bus: Any, frames: FramePublisher, *, is_live: bool
) -> Generator[Capture | None, None, int]:
    """Until the stream ends. Returns the number of samples that came."""
    count = 0
    while True:
        sample = sink.emit("try-pull-sample", int(POLL_S * gst.SECOND))
        if sample is None:
            has_ended = sink.get_property("eos")
            _raise_errors(gst, bus)
            if has_ended:
                return count
            yield None
            continue
        captured_ns = time.monotonic_ns()
        if is_live:
            captured_ns -= _age_ns(gst, sink, sample)
        count += 1
        capture = copy_sample(video, sample, frames)
        if capture:
            capture = replace(capture, captured_ns=captured_ns)
        yield capture
        _raise_errors(gst, bus)


def _parse(gst: Any, description: str, options: SourceOptions) -> Any:
    asked = ""
    if options.size:
        asked += ",width={},height={}".format(*options.size)
    if options.rate:
        asked += ",framerate={}/{}".format(*gst.util_double_to_fraction(options.rate))
    caps = f"video/x-raw,format={{{','.join(FORMATS)}}}{asked};image/jpeg{asked}"
    sink = f'appsink name={_SINK} max-buffers=1 enable-last-sample=false caps="{caps}"'
    try:
        return gst.parse_launch_full(f"{description} ! {sink}", None, gst.ParseFlags.FATAL_ERRORS)
    except importlib.import_module("gi.repository.GLib").Error as error:
        fix = _CONVERT if _SINK in error.message else "Try it with gst-launch-1.0."
        cause = error.message
        if _quotes_a_password(cause, description):
            cause = re.sub(r'".*"', MASK, cause)
            fix = 'Put an address or a password in double quotes, as in user-pw="a b".'
        raise SettingsError(f"GStreamer cannot build the pipeline: {cause}.\n{fix}") from None


def _quotes_a_password(message: str, description: str) -> bool:
    """A space ends a value, and GStreamer then takes the rest for an element's name."""
    passwords = passwords_in(f"gst:{description}")
    for word in re.findall(r'"([^"]+)"', message):
        if any(word in password for password in passwords):
            return True
    return False


def _raise_errors(gst: Any, bus: Any) -> None:
    """Also empties the bus, which would otherwise grow."""
    message = bus.pop_filtered(gst.MessageType.ERROR)
    if not message:
        return
    error, details = message.parse_error()
    detail = (details or "").rpartition("\n")[2]
    cause = f"GStreamer's {message.src.get_name()} failed: {error.message} ({detail})."
    if "not-negotiated" in detail or "not-linked" in detail:
        raise CameraSetupError(f"{cause}\n{_CONVERT}")
    fix = "Check its source, and try it with gst-launch-1.0."
    if _is_permanent(gst, message.src, error):
        raise CameraSetupError(f"{cause}\n{fix}")
    raise CameraError(f"{cause}\n{fix}")


def _is_permanent(gst: Any, element: Any, error: Any) -> bool:
    """Whether the fault is in the pipeline, and not in a device or a server that may yet come."""
    lasting = {
        gst.CoreError: ("MISSING_PLUGIN", "NEGOTIATION"),
        gst.StreamError: ("CODEC_NOT_FOUND", "WRONG_TYPE"),
        gst.ResourceError: ("NOT_AUTHORIZED", "SETTINGS"),
    }
    if element.__gtype__.name == "GstFileSrc":
        return True
    for domain, names in lasting.items():
        for name in names:
            if error.matches(domain.quark(), getattr(domain, name)):
                return True
    return False


def _age_ns(gst: Any, sink: Any, sample: Any) -> int:
    """A live source stamps each buffer with the pipeline's running time, as early as it can."""
    stamp = sample.get_buffer().pts
    clock = sink.get_clock()
    if stamp == gst.CLOCK_TIME_NONE or clock is None:
        return 0
    running = sample.get_segment().to_running_time(gst.Format.TIME, stamp)
    return max(clock.get_time() - sink.get_base_time() - running, 0)
