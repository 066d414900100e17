"""Copies a GStreamer sample into a slot, once, whatever the layout of its rows and planes."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from trt_infer_ros.images.coding import YUV_MATRICES, Coding, Yuv
from trt_infer_ros.images.encodings import ENCODINGS
from trt_infer_ros.images.file_header import claimed_size
from trt_infer_ros.ros.camera.source import CameraSetupError, Capture
from trt_infer_ros.transport.shared.protocol import JPEG
from trt_infer_ros.transport.shared.publisher import FramePublisher
from trt_infer_ros.transport.shared.ring import Slot

# GStreamer's names, and ROS's. A pipeline that has the choice takes the first.
FORMATS = {
    "BGRx": "bgra8",
    "BGR": "bgr8",
    "RGB": "rgb8",
    "BGRA": "bgra8",
    "RGBx": "rgba8",
    "RGBA": "rgba8",
    "NV12": "nv12",
    "NV21": "nv21",
    "NV24": "nv24",
    "I420": "nv12",  # what software decoders give; the copy interleaves its U and V
    "YUY2": "yuv422_yuy2",
    "UYVY": "yuv422",
    "GRAY8": "mono8",
    "GRAY16_LE": "mono16",
}
_MAP_READ = 1


class _MapInfo(ctypes.Structure):
    _fields_ = (
        ("memory", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("data", ctypes.POINTER(ctypes.c_uint8)),
        ("size", ctypes.c_size_t),
        ("maxsize", ctypes.c_size_t),
        ("private", ctypes.c_void_p * 8),
    )


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libgstreamer-1.0.so.0")


@contextmanager
def _mapped(buffer: Any) -> Iterator[np.ndarray]:
    """PyGObject's own `map` copies the frame, unless gst-python is installed too."""
    address = ctypes.c_void_p(hash(buffer))  # a boxed type hashes to its address
    info = _MapInfo()
    is_empty = not buffer.get_size()
    if is_empty or not _library().gst_buffer_map(address, ctypes.byref(info), _MAP_READ):
        raise CameraSetupError(
            "the pipeline gave a frame that the CPU cannot read.\nEnd it with '! videoconvert'."
        )
    try:
        yield np.ctypeslib.as_array(info.data, (info.size,))
    finally:
        _library().gst_buffer_unmap(address, ctypes.byref(info))


def copy_sample(video: Any, sample: Any, frames: FramePublisher) -> Capture | None:
    """None for a JPEG without a header. `video` is the module GstVideo."""
    buffer = sample.get_buffer()
    caps = sample.get_caps()
    with _mapped(buffer) as data:
        if not _is_raw(caps):
            return _copy_jpeg(data, frames)
        info = video.VideoInfo.new_from_caps(caps)
        layout = video.buffer_get_video_meta(buffer) or info  # the producer's own padding wins
        slot = _copy_planes(_planes(data, info, layout), frames)
    encoding = ENCODINGS[FORMATS[info.finfo.name]]
    step = info.width * encoding.pixel_bytes
    coding = Coding(yuv=_yuv(video, info.colorimetry))
    return Capture(
        slot, encoding.name, info.width, info.height, step, len(slot.data), coding=coding
    )


def _copy_jpeg(data: np.ndarray, frames: FramePublisher) -> Capture | None:
    size = claimed_size(data.data)  # a JPEG stream's caps need not say
    if not size:
        return None
    slot = frames.reserve(len(data), room=2 * len(data))
    slot.data[:] = data
    return Capture(slot, JPEG, *size, 0, len(data))


def _planes(data: np.ndarray, info: Any, layout: Any) -> list[np.ndarray]:
    """A view of each plane of a raw frame, without the padding of its rows."""
    name = info.finfo.name
    encoding = ENCODINGS[FORMATS[name]]
    shapes = [(info.height, info.width * encoding.pixel_bytes)]
    if encoding.chroma_step:
        rows = info.height // encoding.chroma_step
        pairs = info.width // encoding.chroma_step
        if name == "I420":  # U and V have a plane each
            shapes += [(rows, pairs), (rows, pairs)]
        else:
            shapes.append((rows, 2 * pairs))
    planes: list[np.ndarray] = []
    try:
        for shape, offset, stride in zip(shapes, layout.offset, layout.stride, strict=False):
            planes.append(np.ndarray(shape, np.uint8, data, offset, (stride, 1)))
    except (TypeError, ValueError):
        raise CameraSetupError(
            f"the pipeline gave {len(data)} bytes for a {info.width}x{info.height} {name} "
            "frame.\nCheck the caps in it."
        ) from None
    return planes


def _copy_planes(planes: list[np.ndarray], frames: FramePublisher) -> Slot:
    """The first plane, and after it the others, interleaved."""
    first, *others = planes
    slot = frames.reserve(sum(plane.size for plane in planes))
    slot.data[: first.size].reshape(first.shape)[:] = first
    for index, plane in enumerate(others):
        interleaved = slot.data[first.size + index :: len(others)]
        interleaved.reshape(plane.shape)[:] = plane
    return slot


def _is_raw(caps: Any) -> bool:
    return caps.to_string().startswith("video/x-raw")


def _yuv(video: Any, colorimetry: Any) -> Yuv:
    matrix = colorimetry.matrix.value_nick  # which are our names too
    full_range = colorimetry.range == video.VideoColorRange(1)
    if matrix not in YUV_MATRICES:
        matrix = "bt601"
    return Yuv(matrix, full_range)
