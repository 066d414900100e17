"""Reading a model's grid of values at the pixels of a picture: the reference of the kernels."""

from typing import NamedTuple

import numpy as np

from trt_infer_ros.images.geometry import Geometry


class Axis(NamedTuple):
    """Where pixels lie among a grid's cells, across or down. Mirrors kernels/image.cuh."""

    scale: float  # cells for each pixel
    shift: float  # the position of the first pixel's outer edge; the first cell's centre is 0

    @classmethod
    def spanning(cls, cells: int, pixels: int) -> "Axis":
        """For a grid that spans the model's input.

        A DeepLab's 33 cells are centred on every 16th of 513 pixels, from the first to the last.
        """
        if cells > 1 and pixels % cells and (pixels - 1) % (cells - 1) == 0:
            scale = (cells - 1) / (pixels - 1)
            return cls(scale, -scale / 2)
        return cls(cells / pixels, -0.5)

    def of_source(self, source: int, length: int, start: int) -> "Axis":
        """For `source` pixels that were resized to `length` and placed at `start` in the input."""
        return Axis(self.scale * length / source, self.shift + self.scale * start)

    def positions(self, first: int, end: int) -> np.ndarray:
        return (np.arange(first, end, dtype=np.float32) + 0.5) * self.scale + self.shift


def source_axes(grid: tuple[int, ...], size: tuple[int, int], at: Geometry) -> tuple[Axis, Axis]:
    """Down and across, for a `grid` of rows and columns over an input of `size` (width, height)."""
    return (
        Axis.spanning(grid[0], size[1]).of_source(at.source_height, at.height, at.top),
        Axis.spanning(grid[1], size[0]).of_source(at.source_width, at.width, at.left),
    )


def interpolate(grid: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Bilinear values of [..., rows, columns] at those positions. Beyond it, its edge repeats."""
    for axis, positions in ((-1, columns), (-2, rows)):
        last = grid.shape[axis] - 1
        share, before = np.modf(positions.clip(0, last))
        cells = before.astype(np.intp)
        steps = np.diff(grid, axis=axis, append=grid.take([last], axis)).take(cells, axis)
        if axis == -2:
            share = share[:, np.newaxis]
        steps *= share
        grid = np.add(grid.take(cells, axis), steps, out=steps)
    return grid


def nearest(count: int, length: int) -> np.ndarray:
    """For each of `count` pixels, the one under its centre among `length` of the same extent."""
    return (2 * np.arange(count) + 1) * length // (2 * count)


def input_pixels(at: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """The input's row for each row of the source, and its column for each column."""
    rows = nearest(at.source_height, at.height)
    columns = nearest(at.source_width, at.width)
    return at.top + rows, at.left + columns


def blank_unseen(image: np.ndarray, size: tuple[int, int], at: Geometry, blank: float) -> None:
    """Overwrites the pixels of a source-sized image that cropping kept from the model."""
    rows, columns = input_pixels(at)
    image[(rows < 0) | (rows >= size[1])] = blank
    image[:, (columns < 0) | (columns >= size[0])] = blank
