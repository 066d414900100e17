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
        rows, columns = slice(top, bottom), slice(left, right)
        cells, moved = [], []
        for axis, pixels, count in zip(axes, (rows, columns), prototypes.shape[1:], strict=True):
            first, last = (
                int(each * axis.scale + axis.shift) for each in (pixels.start, pixels.stop)
            )
            first = min(max(first, 0), count - 1)
            cells.append(slice(first, max(last, 0) + 2))
            moved.append(Axis(axis.scale, axis.shift - first))
        logits = np.einsum("p,prc->rc", weights, prototypes[:, cells[0], cells[1]])
        return cls(logits, moved[0], moved[1], rows, columns)

    @classmethod
    def union(cls, patches: Sequence["MaskPatch"]) -> "MaskPatch":
        """One object's pieces. It has a logit for each pixel."""
        top, left = min(p.rows.start for p in patches), min(p.columns.start for p in patches)
        bottom, right = max(p.rows.stop for p in patches), max(p.columns.stop for p in patches)
        logits = np.full((max(bottom - top, 1), max(right - left, 1)), -1, np.float32)
        for patch in patches:
            height, width = (inside := patch.pixels()).shape
            row, column = patch.rows.start - top, patch.columns.start - left
            logits[row : row + height, column : column + width][inside] = 1
        axes = Axis(1, -0.5 - top), Axis(1, -0.5 - left)
        return cls(logits, *axes, slice(top, bottom), slice(left, right))

    def holds(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """bool [rows, columns], for only those rows and columns of the frame."""
        down, across = (
            (pixels.astype(np.float32) + 0.5) * axis.scale + axis.shift
            for pixels, axis in ((rows, self.down), (columns, self.across))
        )
        return interpolate(self.logits, down, across) > 0

    def pixels(self) -> np.ndarray:
        """bool, for the frame's `rows` and `columns`."""
        rows, columns = (np.arange(each.start, each.stop) for each in (self.rows, self.columns))
        return self.holds(rows, columns)

    def to_frame(self, region: Region) -> "MaskPatch":
        """This patch of a region's upright picture, in the pixels of the region's frame."""
        corners = [[self.columns.start, self.rows.start], [self.columns.stop, self.rows.stop]]
        (left, top), (right, bottom) = np.sort(region.to_frame(np.array(corners)), axis=0).tolist()
        # Each axis turns too: the cell under the new first edge, and cells for each pixel.
        edges = [
            (pixels.start * axis.scale + axis.shift, axis.scale, pixels.stop - pixels.start)
            for axis, pixels in ((self.down, self.rows), (self.across, self.columns))
        ]
        logits = self.logits
        for _ in range(region.rotation // 90):
            start, scale, length = edges[1]
            edges = [(logits.shape[1] - 1 - start - scale * length, scale, length), edges[0]]
            logits = np.rot90(logits)
        down, across = (
            Axis(scale, start - scale * first)
            for (start, scale, _), first in zip(edges, (top, left), strict=True)
        )
        return MaskPatch(logits, down, across, slice(top, bottom), slice(left, right))


def paint(patches: Sequence[MaskPatch], shape: tuple[int, int]) -> np.ndarray:
    """uint8: 0 for nothing, else 1 + the index of the first patch that holds the pixel."""
    image = np.zeros(shape, np.uint8)
    for number, patch in reversed(list(enumerate(patches[:MOST_PAINTED], 1))):
        image[patch.rows, patch.columns][patch.pixels()] = number
    return image


def renumber(image: np.ndarray | None, order: np.ndarray | None) -> np.ndarray | None:
    """A painted image, for the objects that had these indices."""
    if image is None or order is None:
        return None
    numbers = np.zeros(max(MOST_PAINTED, order.max(initial=0) + 1) + 1, np.uint8)
    numbers[1 + order[:MOST_PAINTED]] = 1 + np.arange(len(order))[:MOST_PAINTED]
    return cv2.LUT(image, numbers[: MOST_PAINTED + 1])
