"""Small copies of a frame, in grey or in colour, which read only a few of its rows."""

from typing import NamedTuple

import cv2
import numpy as np

from trt_infer_ros.images.coding import yuv_to_rgb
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
        step = _step_for(region, side)
        rows = region.frame.rows(range(region.top, region.top + region.height, step))
        columns = max(region.width // step, 1)
        pixels = rows[:, region.left : region.left + columns * step]
        if encoding.packing == Packing.BAYER:  # only one of each cell's green samples is read
            red_row, red_column, _ = encoding.offsets
            green = (region.top + region.left + red_row + red_column + 1) % 2
            pixels = np.ascontiguousarray(pixels[:, min(green, pixels.shape[1] - 1) :: step])
        pixels = cv2.resize(pixels, (columns, len(rows)), interpolation=cv2.INTER_NEAREST)
        return cls(_grey(pixels.reshape(len(rows), columns, -1), encoding), step)


class ColourThumbnail(NamedTuple):
    """Every `step`th pixel of a frame, each way, with its colour."""

    rgb: np.ndarray  # uint8
    step: int

    @classmethod
    def of(cls, frame: Frame, side: int) -> "ColourThumbnail":
        """One whose longer side has about `side` pixels, and no more than the frame's."""
        encoding = frame.encoding
        step = _step_for(Region.whole(frame), side)
        xs = step * np.arange(max(frame.width // step, 1))
        if encoding.packing == Packing.BAYER:
            return cls(_mosaic_colours(frame, xs, step), step)
        rows = frame.rows(range(0, frame.height, step))
        if encoding.is_yuv:
            return cls(_yuv_colours(frame, rows, xs, step), step)
        size = len(xs), len(rows)
        pixels = cv2.resize(rows[:, : len(xs) * step], size, interpolation=cv2.INTER_NEAREST)
        return cls(to_rgb(pixels.reshape(len(rows), len(xs), -1), None, encoding), step)


def _step_for(region: Region, side: int) -> int:
    step = max(round(max(region.width, region.height) / side), 1)
    if region.frame.encoding.packing == Packing.BAYER:
        step += step % 2
    return step


def _mosaic_colours(frame: Frame, xs: np.ndarray, step: int) -> np.ndarray:
    """The red, one green and the blue of a cell."""
    row, column, _ = frame.encoding.offsets
    reds = frame.rows(range(row, frame.height - 1 + row, step))
    blues = frame.rows(range(1 - row, frame.height - row, step))
    planes = [
        _grey(rows.take(xs + offset, axis=1), frame.encoding)
        for rows, offset in ((reds, column), (reds, 1 - column), (blues, 1 - column))
    ]
    return cv2.merge(planes)


def _yuv_colours(frame: Frame, rows: np.ndarray, xs: np.ndarray, step: int) -> np.ndarray:
    encoding = frame.encoding
    y, u, v = encoding.offsets
    if frame.chroma is None:
        pairs = rows.reshape(len(rows), -1, 4).take(xs // 2, axis=1)
    else:
        ys = np.arange(0, frame.height, step)
        pairs = frame.chroma[ys // encoding.chroma_step].take(xs // encoding.chroma_step, axis=1)
    planes = cv2.merge([rows.take(xs, axis=1)[..., y], pairs[..., u], pairs[..., v]])
    return cv2.transform(planes, yuv_to_rgb(encoding.yuv)[:3])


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
