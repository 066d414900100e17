"""Samples each object's depth on one small grid, so that all are worked on at once."""

from typing import NamedTuple

import numpy as np

from trt_infer_ros.images.depth import DepthImage
from trt_infer_ros.images.geometry import Size
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.steps.spatial.rays import rays_at
from trt_infer_ros.transport.messages.spatial import Intrinsics

# Across a box, from -1 to 1: closer together at its edges, which decide the object's size. The
# first and the last lie outside it. What is seen there too is background, or is in front.
_INNER = -np.cos(np.pi * (np.arange(14) + 0.5) / 14) * 0.985
_GRID = np.array([-1.15, *_INNER, 1.15], np.float32)
SIDE = len(_GRID)
_MIDDLE = _GRID[len(_GRID) // 2]
# Each sample's place in its box, row by row.
X = np.tile(_GRID, len(_GRID))
Y = np.repeat(_GRID, len(_GRID))
INSIDE = np.maximum(np.abs(X), np.abs(Y)) < 1
MIDDLE_ROW = np.flatnonzero(INSIDE & (Y == _MIDDLE))
MIDDLE_COLUMN = np.flatnonzero(INSIDE & (X == _MIDDLE))
CENTRE = MIDDLE_ROW[len(MIDDLE_ROW) // 2]
HOLE = np.float32(999)  # sorts after any depth
EDGE_PIXELS = 3  # of the depth image: how far flying pixels reach from an edge


class Samples(NamedTuple):
    """The grids of a frame's objects. An array is [objects, samples] unless it says otherwise."""

    middles: np.ndarray  # [objects, 2]: of the boxes, in pixels
    half_sizes: np.ndarray  # [objects, 2]
    across: np.ndarray  # metres to the right for each metre of depth; NaN without a ray
    down: np.ndarray
    metres: np.ndarray  # the depth, or HOLE
    has_ray: np.ndarray
    is_known: np.ndarray  # it has a ray and a depth
    mask: np.ndarray | None  # it lies in its object's mask; None without masks
    allowed: np.ndarray  # it lies in its box and its mask; [samples] without masks


class DepthSampler:
    """Reads a depth image at places in its picture."""

    def __init__(
        self, size: Size, depth: DepthImage, camera: Intrinsics, rectified: Intrinsics | None
    ) -> None:
        """`size` is that of the picture, and `camera` is for any size of the same view.

        `rectified` is the depth's own projection, if it lacks the picture's distortion.
        """
        self.camera = camera.scaled_to(*size)
        self._size = size
        self._depth = depth
        self._rectified = rectified

    def sample_objects(self, found: Detections) -> Samples:
        """The rays and the depth on each object's grid."""
        extents = found.extents.astype(np.float32)
        middles = (extents[:, :2] + extents[:, 2:]) / 2
        half_sizes = (extents[:, 2:] - extents[:, :2]) / 2
        xs = middles[:, :1] + half_sizes[:, :1] * _GRID
        ys = middles[:, 1:] + half_sizes[:, 1:] * _GRID
        across, down = rays_at(
            self.camera, np.tile(xs, len(_GRID)), np.repeat(ys, len(_GRID), axis=1)
        )
        if self._rectified:
            metres = self._depth_along(self._rectified, across, down)
        else:
            metres = self._depth_at(self._size, xs[:, None], ys[:, :, None]).reshape(across.shape)
        has_ray = ~np.isnan(across)
        is_known = has_ray & ~np.isnan(metres)
        metres = np.where(is_known, metres, HOLE)
        mask = _in_masks(found, self._size, xs, ys)
        allowed = INSIDE if mask is None else mask & INSIDE
        return Samples(middles, half_sizes, across, down, metres, has_ray, is_known, mask, allowed)

    def nearest_around(self, samples: Samples) -> np.ndarray:
        """The least depth a few pixels to either side of each sample, and above and below it."""
        height, width = self._depth.values.shape
        if self._rectified:
            lens = self._rectified.scaled_to(width, height)
            x = np.nan_to_num(samples.across * lens.fx + lens.cx + 0.5, nan=-1)
            y = np.nan_to_num(samples.down * lens.fy + lens.cy + 0.5, nan=-1)
        else:
            x = samples.middles[:, :1] + samples.half_sizes[:, :1] * X
            y = samples.middles[:, 1:] + samples.half_sizes[:, 1:] * Y
            x *= width / self._size.width
            y *= height / self._size.height
        steps = EDGE_PIXELS * np.array([-1, 1, 0, 0])[:, None, None]
        rows = (y.astype(np.intp) + steps).clip(0, height - 1)
        columns = (x.astype(np.intp) + steps[::-1]).clip(0, width - 1)
        return np.fmin.reduce(self._depth.metres_at(rows, columns))

    def sample_pixels(
        self, x: np.ndarray, y: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The slopes of these pixels' rays, across and down, and their depth or NaN."""
        across, down = rays_at(self.camera, x, y)
        if self._rectified:
            return across, down, self._depth_along(self._rectified, across, down)
        return across, down, self._depth_at(self._size, x, y)

    def _depth_at(self, size: Size, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """`x` and `y` are in a picture of that size."""
        height, width = self._depth.values.shape
        rows = np.floor(y * (height / size.height))
        columns = np.floor(x * (width / size.width))
        return self._depth.metres_at(rows.astype(np.intp), columns.astype(np.intp))

    def _depth_along(self, lens: Intrinsics, across: np.ndarray, down: np.ndarray) -> np.ndarray:
        x = np.nan_to_num(across * lens.fx + lens.cx + 0.5, nan=-1)
        y = np.nan_to_num(down * lens.fy + lens.cy + 0.5, nan=-1)
        return self._depth_at(Size(lens.width, lens.height), x, y)


def _in_masks(found: Detections, size: Size, xs: np.ndarray, ys: np.ndarray) -> np.ndarray | None:
    """Which samples lie in their own object's mask; None without masks."""
    rows = ys.astype(int).clip(0, size.height - 1)
    columns = xs.astype(int).clip(0, size.width - 1)
    if found.painted is not None:
        numbers = np.arange(1, len(found) + 1)[:, None, None]
        inside = found.painted[rows[:, :, None], columns[:, None]] == numbers
    elif found.mask_patches is not None:
        each = zip(found.mask_patches, rows, columns, strict=True)
        inside = np.array([patch.holds(down, across) for patch, down, across in each], bool)
    else:
        return None
    return inside.reshape(len(found), len(X))
