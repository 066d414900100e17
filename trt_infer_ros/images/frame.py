"""One picture, as a checked view on somebody else's bytes."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.coding import ROS_YUV, Yuv
from trt_infer_ros.images.colour import to_rgb
from trt_infer_ros.images.encodings import ENCODINGS, Encoding, Packing, find_encoding
from trt_infer_ros.images.geometry import rows_read

MAX_PIXELS = 64 << 20
MAX_SIDE = 32_767
PAGE = 4096


def check_size(width: int, height: int) -> None:
    """Raises FrameError for a size that is empty or beyond the limits."""
    if width <= 0 or height <= 0:
        raise FrameError("malformed", f"the frame is {width}x{height}.\nCheck the camera driver.")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise FrameError(
            "too_large",
            f"the frame is {width}x{height}.\n"
            f"Stay within {MAX_PIXELS >> 20} megapixels, and {MAX_SIDE} pixels a side.",
        )


@lru_cache(maxsize=256)
def token_for(*traits: Hashable) -> object:
    """The very same object for equal traits, as a `Frame.format_token`."""
    return traits


class Lease:
    """Gives a frame's memory back to its owner when its last holder, on any thread, lets go."""

    def __init__(self, give_back: Callable[[], None]) -> None:
        self._give_back = give_back
        self._holds = [True]  # True at the bottom. A list's append and pop need no lock.

    def hold(self) -> None:
        self._holds.append(False)

    def release(self) -> None:
        if self._holds.pop():
            self._give_back()


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """A picture in its camera's encoding. It owns no pixels, and any thread may read it."""

    pixels: NDArray[np.uint8]  # [height, width, bytes of a pixel]; rows need not be adjacent
    encoding: Encoding
    chroma: NDArray[np.uint8] | None = None  # the second plane of NV12, NV21 and NV24
    lease: Lease | None = None  # the processor releases it when it has finished with the frame
    device_address: int | None = None  # of the same bytes, if the GPU can read them in place
    staged: "Frame | None" = None  # a copy of the rows that the model reads, for the GPU
    # Frames with the very same token differ only in their address and their pixels' values.
    format_token: object = None
    is_on_device: ClassVar[bool] = False  # whether `pixels` must first be downloaded

    @classmethod
    def from_buffer(
        cls,
        data: bytes | memoryview,
        *,
        width: int,
        height: int,
        step: int,
        encoding: str,
        big_endian: bool = False,
        bit_depth: int = 16,
        yuv: Yuv = ROS_YUV,
    ) -> "Frame":
        """Views the fields of a sensor_msgs/Image, without copying."""
        known = find_encoding(encoding, big_endian=big_endian, bit_depth=bit_depth, yuv=yuv)
        _check_shape(width, height, known)
        row = width * known.pixel_bytes
        chroma_step = known.chroma_step
        rows = known.rows(height)
        if chroma_step and len(data) == step * height == row * rows:
            step = row  # the driver divided its whole buffer by the height
        # Drivers round buffers up to a page; but an equal excess for each row is a wrong step.
        excess = len(data) - step * rows
        is_rounded_up = 0 < excess < PAGE and excess % rows != 0
        if step < row or (excess and not is_rounded_up):
            raise FrameError(
                "malformed",
                f"a {width}x{height} {encoding} frame has step {step} and {len(data)} bytes.\n"
                f"The driver must set step to {row} or more, and send step x {rows} bytes.",
            )
        size = known.pixel_bytes
        pixels = np.ndarray((height, width, size), np.uint8, data, 0, (step, size, 1))
        if not chroma_step:
            return cls(pixels, known)
        shape = height // chroma_step, width // chroma_step, 2
        strides = 2 * step // chroma_step, 2, 1
        return cls(pixels, known, np.ndarray(shape, np.uint8, data, step * height, strides))

    @classmethod
    def from_array(
        cls, image: np.ndarray, encoding: str | None = None, *, bit_depth: int = 16
    ) -> "Frame":
        """Views an array as OpenCV holds it. Without `encoding`, it is grey, BGR or BGRA."""
        if image is None:
            raise FrameError(
                "malformed", "the image is None.\ncv2.imread gives that for a file it cannot read."
            )
        is_array = isinstance(image, np.ndarray)
        if not is_array or image.dtype not in (np.uint8, np.uint16) or image.ndim not in (2, 3):
            found = f"{image.dtype} {image.shape}" if is_array else type(image)
            raise FrameError(
                "malformed",
                f"an image must be a uint8 or uint16 array of height x width [x channels], not "
                f"{found}.\nPass the picture as it is: it is scaled and normalised on the device.",
            )
        pixels = image
        if image.ndim == 2:
            pixels = image[..., np.newaxis]
        rows, width, channels = pixels.shape
        bits = 8 * pixels.itemsize
        colours = {1: "mono", 4: "bgra"}.get(channels, "bgr")
        known = find_encoding(encoding or f"{colours}{bits}", bit_depth=bit_depth)
        if (channels, bits) != (known.channels, 8 * known.sample_bytes):
            raise FrameError(
                "malformed",
                f"{known.name} has {known.channels} channels of {8 * known.sample_bytes} bits, and "
                f"this picture {channels} of {bits}.\n"
                "Put the channels last, and name the encoding that they are in.",
            )
        if known.chroma_step:
            pixels_per_pair = known.chroma_step**2
            height = rows * pixels_per_pair // (pixels_per_pair + 2)
            data = np.ascontiguousarray(pixels).reshape(-1).data
            return cls.from_buffer(
                data, width=width, height=height, step=width, encoding=known.name
            )
        _check_shape(width, rows, known)
        if bits == 16 or pixels.strides[1:] != (channels, 1):
            pixels = np.ascontiguousarray(pixels)
        return cls(pixels.view(np.uint8), known)

    @property
    def width(self) -> int:
        return self.pixels.shape[1]

    @property
    def height(self) -> int:
        return self.pixels.shape[0]

    @property
    def step(self) -> int:
        """The bytes from one row to the next."""
        return self.pixels.strides[0]

    def rows(self, which: range) -> np.ndarray:
        return self.pixels[which.start : which.stop : which.step]

    def planes_read(self, height: int) -> list[np.ndarray]:
        """What a resize to `height` reads of each plane, as [groups, rows, width, bytes]."""
        if self.encoding.rows_stand_alone:
            return [rows_read(self.pixels, height)]
        return [plane[np.newaxis] for plane in (self.pixels, self.chroma) if plane is not None]

    def resized(self, width: int, height: int) -> "Frame":
        """Always in a plain encoding: its own, or else rgb8."""
        plain = self
        if not self.encoding.is_plain:
            plain = Frame(self.rgb(), ENCODINGS["rgb8"])
        if (width, height) == (self.width, self.height):
            return plain
        pixels = cv2.resize(plain.pixels, (width, height), interpolation=cv2.INTER_LINEAR)
        return Frame(np.asarray(pixels, np.uint8).reshape(height, width, -1), plain.encoding)

    def rgb(self) -> np.ndarray:
        return to_rgb(self.pixels, self.chroma, self.encoding)


def _check_shape(width: int, height: int, encoding: Encoding) -> None:
    check_size(width, height)
    if encoding.packing == Packing.YUV422 and width % 2:
        needed = "an even width"
    elif encoding.packing == Packing.YUV420_PLANES and (width % 2 or height % 2):
        needed = "an even width and height"
    elif encoding.packing == Packing.BAYER and min(width, height) < 3:
        needed = "at least 3 pixels a side"
    else:
        return
    raise FrameError(
        "malformed",
        f"{encoding.name} needs {needed}, and the frame is {width}x{height}.\n"
        "Check the camera driver.",
    )
