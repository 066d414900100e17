"""A depth camera's frames, in ROS's two encodings (REP 118), raw or as compressedDepth."""

import struct
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.decoding import decode_picture
from trt_infer_ros.images.frame import check_size

DEPTH_TYPES = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4"}
FURTHEST_M = 500
SATURATED = 65535  # some cameras give it for no return, and it survives a conversion to float
SURVEYED = 2000  # pixels
_PNG = b"\x89PNG"
_QUANTISING = struct.Struct("<4x2f")  # before a compressedDepth's PNG


class DepthImage(NamedTuple):
    """Depth along the optical axis. A hole is 0, negative, saturated, or not finite."""

    values: np.ndarray  # [height, width]: uint16 or float32
    scale: float | None = None  # metres for one unit; by default 0.001 for uint16, and else 1

    @classmethod
    def from_buffer(
        cls,
        data: bytes | memoryview,
        width: int,
        height: int,
        step: int,
        encoding: str,
        big_endian: bool,
    ) -> "DepthImage":
        """A view on the fields of a sensor_msgs/Image."""
        if encoding not in DEPTH_TYPES:
            raise FrameError(
                "unsupported_encoding",
                f"its encoding is {encoding[:40]!r}, which is not depth.\n"
                "Give a topic of 16UC1 millimetres or 32FC1 metres.",
            )
        check_size(width, height)
        dtype = np.dtype(DEPTH_TYPES[encoding]).newbyteorder(">" if big_endian else "<")
        if step < width * dtype.itemsize or len(data) < step * height:
            raise FrameError(
                "malformed",
                f"a {width}x{height} {encoding} frame has step {step} and {len(data)} bytes.\n"
                "Check the camera driver.",
            )
        return cls(np.ndarray((height, width), dtype, data, 0, (step, dtype.itemsize)))

    @classmethod
    def from_compressed(cls, data: bytes | memoryview, format: str) -> "DepthImage":
        """As image_transport writes it: a PNG of millimetres, or of quantised inverse metres."""
        start = 0 if data[: len(_PNG)] == _PNG else _QUANTISING.size
        try:
            if data[start : start + len(_PNG)] != _PNG:
                raise ValueError(f"its format is {format[:60]!r}, and it holds no PNG")
            values = decode_picture(data[start:], cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
            if values.dtype != np.uint16 or values.ndim != 2 or ("32FC1" in format and not start):
                raise ValueError("its PNG does not hold depth")
        except ValueError as error:
            raise FrameError(
                "undecodable",
                f"the depth cannot be decoded: {error}.\n"
                "Give the raw topic, or compressedDepth with the format png, not rvl.",
            ) from None
        if "32FC1" not in format:
            return cls(values)
        scale, offset = _QUANTISING.unpack_from(data)
        with np.errstate(all="ignore"):
            metres = scale / (values.astype(np.float32) - offset)
            return cls(np.where(values, metres, 0).astype(np.float32))

    @property
    def is_float(self) -> bool:
        return self.values.dtype.kind == "f"

    def metres_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """NaN at a hole, and outside the image."""
        height, width = self.values.shape
        values = self.values[rows.clip(0, height - 1), columns.clip(0, width - 1)]
        metres, is_known = self._as_metres(values)
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        return np.where(inside & is_known & (metres < FURTHEST_M), metres, np.float32(np.nan))

    def survey(self) -> tuple[np.ndarray, float]:
        """The sorted distances of some pixels, and the share of those pixels that have one."""
        metres, is_known = self._as_metres(self.values[_scattered(*self.values.shape)])
        known = np.sort(metres[is_known])
        return known, known.size / metres.size

    def _as_metres(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distances, and which of them are no holes."""
        scale = self.scale or (1 if self.is_float else 0.001)
        with np.errstate(all="ignore"):
            metres = values * np.float32(scale)
            is_known = (metres > 0) & (values != SATURATED)
            if self.is_float:
                is_known &= np.isfinite(metres) & (np.abs(values - SATURATED / 1000) > 1e-4)
        return metres, is_known


@lru_cache(maxsize=16)
def _scattered(height: int, width: int) -> tuple[np.ndarray, ...]:
    """Rows and columns. A grid could fall between the lines of a projected scan."""
    places = np.random.default_rng(0).integers(height * width, size=SURVEYED)
    return np.divmod(np.sort(places), width)
