"""Where a frame lands in the network's input, and the way back for its boxes."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

LONGEST_CROPPED = 16  # times the input; a longer strip is squeezed, so that its resize stays small


class Size(NamedTuple):
    """Of a picture, in pixels."""

    width: int
    height: int


@dataclass(frozen=True, slots=True)
class Geometry:
    """The source picture is resized to `width` x `height` and placed at (`left`, `top`)."""

    source_width: int
    source_height: int
    width: int
    height: int
    left: int
    top: int

    def to_source(self, boxes: np.ndarray) -> np.ndarray:
        """Corner boxes in input pixels, as corner boxes in source pixels inside the picture."""
        origin = np.array([self.left, self.top] * 2, np.float32)
        limit = np.array([self.source_width, self.source_height] * 2, np.float32)
        scale = limit / np.array([self.width, self.height] * 2, np.float32)
        return np.clip((boxes - origin) * scale, 0, limit)


@lru_cache(maxsize=256)
def fit(source: tuple[int, int], target: tuple[int, int], resize: str) -> Geometry:
    """Fits a (width, height) into another. Letterboxing rounds as Ultralytics does."""
    if resize == "stretch":
        return Geometry(*source, *target, left=0, top=0)
    source_width, source_height = source
    target_width, target_height = target
    gains = target_width / source_width, target_height / source_height
    if resize == "crop":  # fills the input and keeps the middle, as torchvision does
        width = _cropped_side(source_width * max(gains), target_width)
        height = _cropped_side(source_height * max(gains), target_height)
        left = -round((width - target_width) / 2)
        top = -round((height - target_height) / 2)
        return Geometry(*source, width, height, left, top)
    gain = min(gains)
    if resize == "corner":  # YOLOX rounds down
        width = max(1, int(source_width * gain))
        height = max(1, int(source_height * gain))
        return Geometry(*source, width, height, left=0, top=0)
    width = max(1, round(source_width * gain))
    height = max(1, round(source_height * gain))
    left = (target_width - width) // 2
    top = (target_height - height) // 2
    return Geometry(*source, width, height, left, top)


def _cropped_side(scaled: float, wanted: int) -> int:
    return min(max(int(scaled), wanted), LONGEST_CROPPED * wanted)


def row_groups(rows: int, height: int) -> tuple[int, int, int]:
    """What a linear resize to `height` reads: the groups, and each one's first row and row count.

    Shrinking by a whole factor reads only the middle one or two rows of each group: a third of a
    1080p frame, for 360 rows. Resizing those rows alone gives the very same picture.
    """
    factor, remainder = divmod(rows, height)
    if remainder or factor < 3:
        return 1, 0, rows
    return height, (factor - 1) // 2, 2 - factor % 2


def rows_read(pixels: np.ndarray, height: int) -> np.ndarray:
    """Those rows, as a view [groups, rows, width, channels]."""
    groups, first, taken = row_groups(len(pixels), height)
    return pixels.reshape(groups, -1, *pixels.shape[1:])[:, first : first + taken]
