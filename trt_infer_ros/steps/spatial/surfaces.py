"""Finds each object's surface in a depth image, and the box around it.

Every object is sampled on one small grid, so that all are worked on at once, whatever their size.
"""

import math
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
_X, _Y = (axis.ravel() for axis in np.meshgrid(_GRID, _GRID))
_INSIDE = np.maximum(np.abs(_X), np.abs(_Y)) < 1
_CROSS = np.minimum(np.abs(_X), np.abs(_Y)) < 0.2  # few objects fill their box's corners
_BODY = np.minimum(np.abs(_X), np.abs(_Y)) < 0.6  # the corners hold the floor around its feet
_MIDDLE_ROW = np.flatnonzero(_INSIDE & (_GRID[len(_GRID) // 2] == _Y))
_MIDDLE_COLUMN = np.flatnonzero(_INSIDE & (_GRID[len(_GRID) // 2] == _X))
# Each sample's weight: the area that it stands for, and a little less towards the edges.
_AREAS = np.sqrt(np.abs((1 - _X**2) * (1 - _Y**2))) * (1 - 0.3 * (_X**2 + _Y**2)) * _INSIDE
_AREAS /= _AREAS.sum()
# Samples outside the box vote against their depth.
_VOTES = _AREAS - 0.9 * ~_INSIDE / np.count_nonzero(~_INSIDE)
# For the weighted least-squares fit of a plane.
_PLANE_TERMS = np.stack([np.ones_like(_X), _X, _Y], axis=1)
_PRODUCTS = (_PLANE_TERMS[:, :, None] * _PLANE_TERMS[:, None]).reshape(-1, 9)
# Regularises the fit, so that samples in a single row or column give a plane with little tilt.
_RIDGE = np.diag([1e-9, 1e-4, 1e-4]).astype(np.float32)

SEED_DEPTH = 0.3  # of the object's longer side: the slice of depth that its surface is sought in
RELIEF, MOST_RELIEF_M = 0.25, 0.12  # of its shorter side: how far limbs may stand off that surface
NOISE_M, NOISE_SHARE = 0.03, 0.005  # of a depth camera, which grows with the distance
SMALLEST_SHARE = 0.02  # of a box, that must have depth
THINNEST_M = 0.01
_HOLE = np.float32(999)  # sorts after any depth


class Surfaces(NamedTuple):
    """Points on those of a frame's objects that have depth, in the camera's optical frame."""

    indices: np.ndarray  # [n], among the frame's objects
    points: np.ndarray  # [n, 3, samples]; a sample off the object repeats one that is on it
    keypoints: np.ndarray | None  # [n, k, 4]

    def boxes(self, transform: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, float]:
        """Centres, sizes and their yaw, in the frame that a 4x4 `transform` leads to.

        The boxes stand on that frame's z axis, and face the way that the camera does.
        """
        points, yaw = self.points, 0.0
        if transform is not None:
            ahead, right = transform[:2, 2], transform[:2, 0]
            yaw = (
                math.atan2(right[0], -right[1])
                if np.hypot(*ahead) < 0.1
                else math.atan2(*ahead[::-1])
            )
            cos, sin = math.cos(yaw), math.sin(yaw)
            turn = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
            points = (turn.T @ transform[:3, :3]).astype(np.float32) @ points
        low, high = points.min(axis=2), points.max(axis=2)
        centres = (low + high) / 2
        if transform is not None:
            centres = centres @ turn.T + transform[:3, 3]
        return centres, np.maximum(high - low, THINNEST_M), yaw

    def keypoints_in(self, transform: np.ndarray | None) -> np.ndarray | None:
        """The keypoints, in the frame that a 4x4 `transform` leads to."""
        if self.keypoints is None or transform is None:
            return self.keypoints
        moved = self.keypoints[..., :3] @ transform[:3, :3].T + transform[:3, 3]
        return np.concatenate([moved, self.keypoints[..., 3:]], axis=2)


def find_surfaces(
    found: Detections,
    size: Size,
    depth: DepthImage,
    camera: Intrinsics,
    rectified: Intrinsics | None = None,
) -> Surfaces:
    """`size` is that of the picture, and `camera` is for any size of the same view.

    `rectified` is the depth's own projection, if it lacks the picture's distortion.
    """
    camera, extents = camera.scaled_to(*size), found.extents.astype(np.float32)
    middles, halves = (extents[:, :2] + extents[:, 2:]) / 2, (extents[:, 2:] - extents[:, :2]) / 2
    xs, ys = (middles[:, n, None] + halves[:, n, None] * _GRID for n in (0, 1))
    mask = _in_masks(found, size, ys, xs)
    allowed = _INSIDE if mask is None else mask & _INSIDE
    votes = _VOTES if mask is None else _AREAS * mask
    across, down = rays_at(camera, np.tile(xs, len(_GRID)), np.repeat(ys, len(_GRID), axis=1))
    if rectified:
        metres = _depth_along(depth, rectified, across, down)
    else:
        metres = _depth_at(depth, size, ys[:, :, None], xs[:, None]).reshape(across.shape)
    has_ray = ~np.isnan(across)
    is_known = has_ray & ~np.isnan(metres)
    metres = np.where(is_known, metres, _HOLE)

    # For each metre of depth.
    sides = np.stack([_span(across[:, _MIDDLE_ROW]), _span(down[:, _MIDDLE_COLUMN])], axis=1)
    longer_sides, shorter_sides = sides.max(axis=1, keepdims=True), sides.min(axis=1, keepdims=True)
    near, far = _best_slice(metres, votes * is_known, is_known & allowed, SEED_DEPTH * longer_sides)
    weights = _AREAS * (allowed & is_known & (metres >= near) & (metres <= far))
    shares = weights.sum(axis=1, keepdims=True)
    has_depth = shares[:, 0] > SMALLEST_SHARE * (_AREAS * allowed).sum(axis=-1)
    has_depth &= has_ray[:, _MIDDLE_ROW[len(_MIDDLE_ROW) // 2]]
    weights /= np.maximum(shares, 1e-9)

    # A plane is linear in the inverse of depth. The object is what lies near that plane.
    normal = (weights @ _PRODUCTS).reshape(-1, 3, 3) + _RIDGE
    planes = np.linalg.solve(normal, ((weights / metres) @ _PLANE_TERMS)[..., None])[..., 0]
    on_plane = 1 / np.maximum(planes @ _PLANE_TERMS.T, 1e-3)
    residuals = metres - on_plane
    tolerance = np.maximum(
        3 * (weights * np.abs(residuals)).sum(axis=1, keepdims=True), NOISE_M + NOISE_SHARE * near
    )
    relief = np.minimum(RELIEF * shorter_sides * near, MOST_RELIEF_M)
    relief = relief * _BODY if mask is None else relief
    is_own = allowed & (np.abs(residuals) <= np.maximum(tolerance, relief))
    # The object goes on behind what hides it, and under the holes: its box says so.
    is_hidden = (
        _CROSS
        & allowed
        & ((residuals < -tolerance) | ~is_known)
        & (np.abs(on_plane - near) <= longer_sides * near)
    )
    z = np.where(is_own, metres, on_plane)

    points = np.stack(_along_rays(camera, across, down, z), axis=1)
    surest = points[np.arange(len(points)), :, weights.argmax(axis=1)]
    points = np.where((has_ray & (is_own | is_hidden))[:, None], points, surest[..., None])

    keypoints = None
    if found.keypoints is not None:
        x, y, scores = np.moveaxis(found.keypoints, 2, 0)
        places = (found.keypoints[..., :2] - middles[:, None]) / np.maximum(halves[:, None], 1)
        inverse = planes[:, :1] + (places.clip(-1, 1) * planes[:, None, 1:]).sum(axis=2)
        guess = 1 / np.maximum(inverse, 1e-3)
        across, down = rays_at(camera, x, y)
        if rectified:
            z = _depth_along(depth, rectified, across, down)
        else:
            z = _depth_at(depth, size, y, x)
        z = np.where(
            np.abs(z - guess) <= np.maximum(tolerance, SEED_DEPTH * longer_sides * near), z, guess
        )
        scores = np.where(np.isnan(across), 0, scores)
        keypoints = np.stack([*_along_rays(camera, across, down, z), scores], axis=2)[has_depth]
    return Surfaces(np.flatnonzero(has_depth), points[has_depth], keypoints)


def _along_rays(
    camera: Intrinsics, across: np.ndarray, down: np.ndarray, z: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return across * z + camera.origin[0], down * z + camera.origin[1], z


def _span(slopes: np.ndarray) -> np.ndarray:
    """From the least of each row to its greatest, without NaN."""
    return np.fmax(np.fmax.reduce(slopes, axis=1) - np.fmin.reduce(slopes, axis=1), 0)


def _depth_at(depth: DepthImage, size: Size, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    height, width = depth.values.shape
    rows, columns = np.floor(y * (height / size.height)), np.floor(x * (width / size.width))
    return depth.metres_at(rows.astype(np.intp), columns.astype(np.intp))


def _depth_along(
    depth: DepthImage, rectified: Intrinsics, across: np.ndarray, down: np.ndarray
) -> np.ndarray:
    x = np.nan_to_num(across * rectified.fx + rectified.cx + 0.5, nan=-1)
    y = np.nan_to_num(down * rectified.fy + rectified.cy + 0.5, nan=-1)
    return _depth_at(depth, Size(rectified.width, rectified.height), y, x)


def _in_masks(found: Detections, size: Size, ys: np.ndarray, xs: np.ndarray) -> np.ndarray | None:
    """Which samples lie in their own object's mask; None without masks."""
    rows, columns = ys.astype(int).clip(0, size.height - 1), xs.astype(int).clip(0, size.width - 1)
    if found.painted is not None:
        numbers = np.arange(1, len(found) + 1)[:, None, None]
        inside = found.painted[rows[:, :, None], columns[:, None]] == numbers
    elif found.mask_patches is not None:
        each = zip(found.mask_patches, rows, columns, strict=True)
        inside = np.array([patch.holds(down, across) for patch, down, across in each], bool)
    else:
        return None
    return inside.reshape(len(found), len(_X))


def _best_slice(
    metres: np.ndarray, votes: np.ndarray, may_start: np.ndarray, share: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The near and far end [n, 1] of the slice of depth with the most votes.

    A slice is as thick as `share` times the depth of its near end.
    """
    rows = np.arange(len(metres))[:, None]
    order = metres.argsort(axis=1) + rows * len(_X)
    starts = metres.take(order)
    ends = starts + np.maximum(share * starts, 2 * NOISE_M)
    apart = 2.0 * _HOLE * rows  # so that one search serves all objects
    lasts = np.searchsorted(
        (starts + apart).ravel(), (ends.clip(max=_HOLE) + apart).ravel(), "right"
    )
    sums = np.concatenate([[0], votes.take(order).cumsum(dtype=float)])
    totals = np.where(may_start.take(order), (sums[lasts] - sums[:-1]).reshape(order.shape), -9)
    best = totals.argmax(axis=1)[:, None]
    return starts[rows, best], ends[rows, best]
