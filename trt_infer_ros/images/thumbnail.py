"""A small grey copy of a frame, which reads only a few of its rows."""

from typing import NamedTuple

import cv2
import numpy as np

from trt_infer_ros.images.colour import samples, to_rgb
from trt_infer_ros.images.encodings import Encoding, Packing
from trt_infer_ros.images.frame import Frame


class Thumbnail(NamedTuple):
    """Every `step`th pixel of a frame, each way. Nothing is averaged, so noise and edges stay."""

    grey: np.ndarray  # uint8, from black at 0 to white at 255
    step: int

    @classmethod
    def of(cls, frame: Frame, side: int) -> "Thumbnail":
        """One whose longer side has about `side` pixels, and no more than the frame's."""
        encoding = frame.encoding
        step = max(round(max(frame.width, frame.height) / side), 1)
        first_column = 0
        if encoding.packing == Packing.BAYER:  # only one of each cell's green samples is read
            step += step % 2
            red_row, red_column, _ = encoding.offsets
            first_column = (red_row + red_column + 1) % 2
        columns = max(frame.width // step, 1)
        rows = frame.every_nth_row(step)[:, : columns * step]
        if first_column:
            rows = np.ascontiguousarray(rows[:, first_column::step])
        pixels = cv2.resize(rows, (columns, len(rows)), interpolation=cv2.INTER_NEAREST)
        return cls(_grey(pixels.reshape(len(rows), columns, -1), encoding), step)


def _grey(pixels: np.ndarray, encoding: Encoding) -> np.ndarray:
    if encoding.is_yuv:
        luma = pixels[..., encoding.offsets[0]]
        if encoding.yuv.full_range:
            return np.ascontiguousarray(luma)
        return cv2.convertScaleAbs(np.maximum(luma, 16) - 16, alpha=255 / 219)
    if encoding.channels > 1:
        return cv2.cvtColor(to_rgb(pixels, None, encoding), cv2.COLOR_RGB2GRAY)
    if encoding.sample_bytes == 2:
        return cv2.convertScaleAbs(samples(pixels, encoding)[..., 0], alpha=encoding.to_8_bits)
    return pixels[..., 0]
