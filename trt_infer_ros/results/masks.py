"""Objects' masks, kept at the model's resolution until their pixels are asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from trt_infer_ros.images.region import Region
from trt_infer_ros.results.sampling import Axis, interpolate

MOST_PAINTED = 255  # objects in one 8-bit image


@dataclass(frozen=True, slots=True, eq=False)
class MaskPatch:
    """One object's mask within its box: the pixels at which the logits are over 0."""

    logits: np.ndarray  # float32 [rows, columns] of the cells under the box
    down: Axis  # from the frame's pixels to those cells
    across: Axis
    rows: slice  # of the frame
    columns: slice

    @classmethod
    def assemble(
        cls, weights: np.ndarray, prototypes: np.ndarray, box: Sequence[float], axes: Sequence[Axis]
    ) -> "MaskPatch":
        """The weighted sum of `prototypes`, under a box in the frame's pixels."""
        left, top, right, bottom = map(math.ceil, box)
        rows = slice(top, bottom)
        columns = slice(left, right)
        cell_rows, down = _cells_under(rows, axes[0], prototypes.shape[1])
        cell_columns, across = _cells_under(columns, axes[1], prototypes.shape[2])
        logits = np.einsum("p,prc->rc", weights, prototypes[:, cell_rows, cell_columns])
        return cls(logits, down, across, rows, columns)

    @classmethod
    def union(cls, patches: Sequence["MaskPatch"]) -> "MaskPatch":
        """One object's pieces. It has a logit for each pixel."""
        top = min(patch.rows.start for patch in patches)
        left = min(patch.columns.start for patch in patches)
        bottom = max(patch.rows.stop for patch in patches)
        right = max(patch.columns.stop for patch in patches)
        logits = np.full((max(bottom - top, 1), max(right - left, 1)), -1, np.float32)
        for patch in patches:
            inside = patch.pixels()
            height, width = inside.shape
            row = patch.rows.start - top
            column = patch.columns.start - left
            logits[row : row + height, column : column + width][inside] = 1
        axes = Axis(1, -0.5 - top), Axis(1, -0.5 - left)
        return cls(logits, *axes, slice(top, bottom), slice(left, right))

    def holds(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """bool [rows, columns], for only those rows and columns of the frame."""
        down = (rows.astype(np.float32) + 0.5) * self.down.scale + self.down.shift
        across = (columns.astype(np.float32) + 0.5) * self.across.scale + self.across.shift
        return interpolate(self.logits, down, across) > 0

    def pixels(self) -> np.ndarray:
        """bool, for the frame's `rows` and `columns`."""
        rows = np.arange(self.rows.start, self.rows.stop)
        columns = np.arange(self.columns.start, self.columns.stop)
        return self.holds(rows, columns)

    def to_frame(self, region: Region) -> "MaskPatch":
        """This patch of a region's upright picture, in the pixels of the region's frame."""
        corners = [[self.columns.start, self.rows.start], [self.columns.stop, self.rows.stop]]
        (left, top), (right, bottom) = np.sort(region.to_frame(np.array(corners)), axis=0).tolist()
        # Each axis turns too. It is described from the patch's own first edge meanwhile.
        down = _from_edge(self.down, self.rows.start)
        across = _from_edge(self.across, self.columns.start)
        lengths = [self.rows.stop - self.rows.start, self.columns.stop - self.columns.start]
        logits = self.logits
        for _ in range(region.rotation // 90):
            far_edge = logits.shape[1] - 1 - across.shift - across.scale * lengths[1]
            reversed_across = Axis(across.scale, far_edge)
            across = down
            down = reversed_across
            lengths.reverse()
            logits = np.rot90(logits)
        down = _from_edge(down, -top)
        across = _from_edge(across, -left)
        return MaskPatch(logits, down, across, slice(top, bottom), slice(left, right))


def _cells_under(pixels: slice, axis: Axis, count: int) -> tuple[slice, Axis]:
    """Which of `count` cells those pixels read, and the axis for only those cells."""
    first = int(pixels.start * axis.scale + axis.shift)
    last = int(pixels.stop * axis.scale + axis.shift)
    first = min(max(first, 0), count - 1)
    return slice(first, max(last, 0) + 2), Axis(axis.scale, axis.shift - first)


def _from_edge(axis: Axis, pixel: int) -> Axis:
    """The same axis, with its pixels counted from `pixel`."""
    return Axis(axis.scale, pixel * axis.scale + axis.shift)


def paint(patches: Sequence[MaskPatch], shape: tuple[int, int]) -> np.ndarray:
    """uint8: 0 for nothing, else 1 + the index of the first patch that holds the pixel."""
    image = np.zeros(shape, np.uint8)
    for number, patch in reversed(list(enumerate(patches[:MOST_PAINTED], 1))):
        image[patch.rows, patch.columns][patch.pixels()] = number
    return image


def renumber(image: np.ndarray, order: np.ndarray) -> np.ndarray:
    """A painted image, for the objects that had these indices."""
    numbers = np.zeros(max(MOST_PAINTED, order.max(initial=0) + 1) + 1, np.uint8)
    numbers[1 + order[:MOST_PAINTED]] = 1 + np.arange(len(order))[:MOST_PAINTED]
    return cv2.LUT(image, numbers[: MOST_PAINTED + 1])
