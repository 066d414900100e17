"""The pixel formats that frames arrive in."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, lru_cache

import cv2
import numpy as np

from trt_infer_ros.errors import FrameError, did_you_mean
from trt_infer_ros.images.coding import ROS_YUV, Yuv

_VIDEO = re.compile(r"h\.?26[456]|x26[45]|hevc|av1|vp[89]|theora|ffmpeg|mpeg", re.IGNORECASE)
_DEPTH = re.compile(r"16UC1|32FC1|64FC1|.*compressedDepth.*")


class Packing(IntEnum):
    """How samples make a pixel, and what `Encoding.offsets` then means."""

    INTERLEAVED = 0  # which of a pixel's samples are red, green and blue
    YUV422 = 1  # which of a pair's four bytes are the first Y, U and V
    YUV420_PLANES = 2  # a Y plane, then a plane of pairs: 0, and which of a pair are U and V
    YUV444_PLANES = 3  # the same, with a pair for every pixel
    BAYER = 4  # the row and the column of red in a 2x2 cell, and 0


_SAMPLES = {1: "u1", 2: "u2", 4: "f4"}  # by their bytes


@dataclass(frozen=True)
class Encoding:
    """A pixel format of ROS: how its samples are stored, and how they become RGB."""

    name: str
    channels: int  # of the first plane
    offsets: tuple[int, int, int]
    to_rgb: int | None  # OpenCV's conversion code, for 8-bit samples
    packing: Packing = Packing.INTERLEAVED
    sample_bytes: int = 1
    big_endian: bool = False
    bit_depth: int = 8  # the bits of a sample that the camera uses
    yuv: Yuv = ROS_YUV
    caveat: str | None = None  # what the user should be told, once

    @cached_property
    def pixel_bytes(self) -> int:
        return self.channels * self.sample_bytes

    @cached_property
    def to_8_bits(self) -> float:
        return 255 / ((1 << self.bit_depth) - 1)

    @cached_property
    def is_plain(self) -> bool:
        """Whether it can be resized as it is."""
        return self.packing == Packing.INTERLEAVED and self.sample_bytes == 1

    @cached_property
    def is_yuv(self) -> bool:
        return self.packing in (Packing.YUV422, Packing.YUV420_PLANES, Packing.YUV444_PLANES)

    @cached_property
    def rows_stand_alone(self) -> bool:
        return self.packing in (Packing.INTERLEAVED, Packing.YUV422)

    @cached_property
    def chroma_step(self) -> int:
        """The pixels, each way, that share a pair of the second plane; 0 if there is none."""
        return {Packing.YUV420_PLANES: 2, Packing.YUV444_PLANES: 1}.get(self.packing, 0)

    def rows(self, height: int) -> int:
        """The rows of a frame's buffer, with those of its second plane."""
        if not self.chroma_step:
            return height
        return height + 2 * height // self.chroma_step**2

    def view(self, data: np.ndarray, width: int, height: int, step: int) -> np.ndarray:
        """A frame's bytes as OpenCV shapes them: no axis for one channel, planes as more rows."""
        axes = 3 if self.channels > 1 else 2
        # A row of NV24's second plane spans two of the first's, so their padding is shown too.
        if self.chroma_step == 1:
            width = step
        shape = self.rows(height), width, self.channels
        strides = step, self.pixel_bytes, self.sample_bytes
        return np.ndarray(shape[:axes], _SAMPLES[self.sample_bytes], data, 0, strides[:axes])


def _encodings() -> Iterator[Encoding]:
    for narrow in (
        Encoding("rgb8", 3, (0, 1, 2), None),
        Encoding("bgr8", 3, (2, 1, 0), cv2.COLOR_BGR2RGB),
        Encoding("rgba8", 4, (0, 1, 2), cv2.COLOR_RGBA2RGB),
        Encoding("bgra8", 4, (2, 1, 0), cv2.COLOR_BGRA2RGB),
        Encoding("mono8", 1, (0, 0, 0), cv2.COLOR_GRAY2RGB),
        # ROS names a mosaic from its first pixel, and OpenCV from the one diagonally after it.
        Encoding("bayer_rggb8", 1, (0, 0, 0), cv2.COLOR_BayerBG2RGB, Packing.BAYER),
        Encoding("bayer_bggr8", 1, (1, 1, 0), cv2.COLOR_BayerRG2RGB, Packing.BAYER),
        Encoding("bayer_gbrg8", 1, (1, 0, 0), cv2.COLOR_BayerGR2RGB, Packing.BAYER),
        Encoding("bayer_grbg8", 1, (0, 1, 0), cv2.COLOR_BayerGB2RGB, Packing.BAYER),
    ):
        yield narrow
        yield replace(narrow, name=narrow.name[:-1] + "16", sample_bytes=2, bit_depth=16)
    for name in ("uyvy", "yuv422"):
        yield Encoding(name, 2, (1, 0, 2), cv2.COLOR_YUV2RGB_UYVY, Packing.YUV422)
    for name in ("yuyv", "yuv422_yuy2"):
        yield Encoding(name, 2, (0, 1, 3), cv2.COLOR_YUV2RGB_YUY2, Packing.YUV422)
    yield Encoding("nv12", 1, (0, 0, 1), cv2.COLOR_YUV2RGB_NV12, Packing.YUV420_PLANES)
    yield Encoding("nv21", 1, (0, 1, 0), cv2.COLOR_YUV2RGB_NV21, Packing.YUV420_PLANES)
    yield Encoding("nv24", 1, (0, 0, 1), None, Packing.YUV444_PLANES)


def _assumed(name: str, like: Encoding) -> Encoding:
    caveat = (
        f"{name} does not say what its channels mean, so it is read as {like.name}.\n"
        "To confirm or correct that, set camera_encodings."
    )
    return replace(like, name=name, caveat=caveat)


ENCODINGS = {encoding.name: encoding for encoding in _encodings()}
_COLOUR_NAMES = ", ".join(ENCODINGS)
ENCODINGS["8UC1"] = _assumed("8UC1", ENCODINGS["mono8"])
ENCODINGS["8UC3"] = _assumed("8UC3", ENCODINGS["bgr8"])
ENCODINGS["8UC4"] = _assumed("8UC4", ENCODINGS["bgra8"])
# A camera may share these too, though no model reads them.
DEPTH_ENCODINGS = {
    "16UC1": replace(ENCODINGS["mono16"], name="16UC1", sample_bytes=2),
    "32FC1": replace(ENCODINGS["mono16"], name="32FC1", sample_bytes=4),
}
_BY_LOWER_NAME = {name.lower(): encoding for name, encoding in ENCODINGS.items()}


@lru_cache(maxsize=256)
def find_encoding(
    name: str, *, big_endian: bool = False, bit_depth: int = 16, yuv: Yuv = ROS_YUV
) -> Encoding:
    """The byte order and the bit depth matter only to 16-bit samples, and `yuv` only to YUV."""
    found = _BY_LOWER_NAME.get(name.lower())
    if found is None:
        refuse_depth_and_video(name)
        raise FrameError(
            "unsupported_encoding",
            f"the encoding {name[:40]!r} is not supported.{did_you_mean(name[:40], ENCODINGS)}\n"
            f"Have the camera publish one of {_COLOUR_NAMES}.",
        )
    if found.is_yuv and yuv != ROS_YUV:
        return replace(found, yuv=yuv)
    if found.sample_bytes == 1:
        return found
    return replace(found, big_endian=big_endian, bit_depth=bit_depth)


def refuse_depth_and_video(name: str) -> None:
    """Raises FrameError if this encoding or format names depth or a video stream."""
    name = name[:60]
    if _DEPTH.fullmatch(name):
        raise FrameError(
            "unsupported_encoding",
            f"{name!r} is depth, not a picture.\nSubscribe to the camera's colour topic. "
            "If 16UC1 is infrared, set camera_encodings:=mono16.",
        )
    if _VIDEO.search(name):
        raise FrameError(
            "unsupported_encoding",
            f"{name!r} is a video stream, whose frames cannot be decoded one by one.\n"
            "Subscribe to the camera's raw or JPEG topic, or republish it with image_transport.",
        )
