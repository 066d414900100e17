"""A small grey copy of a frame, which reads only a few of its rows."""

from typing import NamedTuple

import cv2
import numpy as np

from trt_infer_ros.images.colour import samples, to_rgb
from trt_infer_ros.images.encodings import Encoding, Packing
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.region import Region


class Thumbnail(NamedTuple):
    """Every `step`th pixel of a frame, each way. Nothing is averaged, so noise and edges stay."""

    grey: np.ndarray  # uint8, from black at 0 to white at 255
    step: int

    @classmethod
    def of(cls, frame: Frame, side: int) -> "Thumbnail":
        """One whose longer side has about `side` pixels, and no more than the frame's."""
        return cls.of_region(Region.whole(frame), side)

    @classmethod
    def of_region(cls, region: Region, side: int) -> "Thumbnail":
        """The same for a part of a frame, which is not turned."""
        encoding = region.frame.encoding
        step = max(round(max(region.width, region.height) / side), 1)
        is_mosaic = encoding.packing == Packing.BAYER
        if is_mosaic:
            step += step % 2
        rows = region.frame.rows(range(region.top, region.top + region.height, step))
        columns = max(region.width // step, 1)
        pixels = rows[:, region.left : region.left + columns * step]
        if is_mosaic:  # only one of each cell's green samples is read
            red_row, red_column, _ = encoding.offsets
            green = (region.top + region.left + red_row + red_column + 1) % 2
            pixels = np.ascontiguousarray(pixels[:, min(green, pixels.shape[1] - 1) :: step])
        pixels = cv2.resize(pixels, (columns, len(rows)), interpolation=cv2.INTER_NEAREST)
        return cls(_grey(pixels.reshape(len(rows), columns, -1), encoding), step)


def _grey(pixels: np.ndarray, encoding: Encoding) -> np.ndarray:
    if encoding.is_yuv:
        luma = pixels[..., encoding.offsets[0]]
        if encoding.yuv.full_range:
            return np.ascontiguousarray(luma)
        return cv2.convertScaleAbs(np.maximum(luma, 16) - 16, alpha=255 / 219)
    if encoding.is_plain and encoding.channels > 1:
        is_rgb = encoding.offsets[0] == 0
        return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY if is_rgb else cv2.COLOR_BGR2GRAY)
    if encoding.channels > 1:
        return cv2.cvtColor(to_rgb(pixels, None, encoding), cv2.COLOR_RGB2GRAY)
    if encoding.sample_bytes == 2:
        return cv2.convertScaleAbs(samples(pixels, encoding)[..., 0], alpha=encoding.to_8_bits)
    return pixels[..., 0]
