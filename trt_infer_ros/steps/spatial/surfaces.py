"""Finds each object's surface in a depth image, and the box around it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trt_infer_ros.images.depth import DepthImage
from trt_infer_ros.images.geometry import Size
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.steps.spatial.fitted_box import THINNEST_M
from trt_infer_ros.steps.spatial.sampling import (
    CENTRE,
    HOLE,
    INSIDE,
    MIDDLE_COLUMN,
    MIDDLE_ROW,
    DepthSampler,
    Samples,
    X,
    Y,
)
from trt_infer_ros.steps.spatial.visible import SurfaceFit, along_rays
from trt_infer_ros.transport.messages.spatial import Intrinsics

SEED_DEPTH = 0.3  # of the object's longer side: the slice of depth that its surface is sought in
RELIEF = 0.25  # of its shorter side: how far limbs may stand off that surface
MOST_RELIEF_M = 0.12
NOISE_M = 0.03  # of a depth camera
NOISE_SHARE = 0.005  # of the distance, by which that noise grows
SMALLEST_SHARE = 0.02  # of a box, that must have depth

_FROM_AXES: np.ndarray = np.minimum(np.abs(X), np.abs(Y))
_CROSS = _FROM_AXES < 0.2  # few objects fill their box's corners
_BODY = _FROM_AXES < 0.6  # the corners hold the floor around its feet
# Each sample's weight: the area that it stands for, and a little less towards the edges.
_CELLS: np.ndarray = np.sqrt(np.abs((1 - X**2) * (1 - Y**2)))
_FADING: np.ndarray = 1 - 0.3 * (X**2 + Y**2)
_AREAS: np.ndarray = _CELLS * _FADING * INSIDE
_AREAS /= _AREAS.sum()
# Samples outside the box vote against their depth.
_VOTES = _AREAS - 0.9 * ~INSIDE / np.count_nonzero(~INSIDE)
# For the weighted least-squares fit of a plane.
_PLANE_TERMS = np.stack([np.ones_like(X), X, Y], axis=1)
_PRODUCTS = (_PLANE_TERMS[:, :, None] * _PLANE_TERMS[:, None]).reshape(-1, 9)
# Regularises the fit, so that samples in a single row or column give a plane with little tilt.
_RIDGE = np.diag([1e-9, 1e-4, 1e-4]).astype(np.float32)


class Surfaces(NamedTuple):
    """Points on those of a frame's objects that have depth, in the camera's optical frame."""

    indices: np.ndarray  # [n], among the frame's objects
    points: np.ndarray  # [n, 3, samples]; a sample off the object repeats one that is on it
    keypoints: np.ndarray | None  # [n, k, 4]
    fit: SurfaceFit | None = None  # of all the frame's objects, if these are from depth

    @classmethod
    def joined(cls, parts: Sequence["Surfaces"]) -> "Surfaces":
        """One or more sets of a frame's objects, in the frame's order."""
        if len(parts) == 1:
            return parts[0]
        indices = np.concatenate([part.indices for part in parts])
        points = np.concatenate([part.points for part in parts])
        keypoints = [part.keypoints for part in parts if part.keypoints is not None]
        joined = cls(indices, points, np.concatenate(keypoints) if keypoints else None)
        return joined.only(indices.argsort())

    def only(self, rows: np.ndarray) -> "Surfaces":
        """Those that `rows` selects."""
        keypoints = None if self.keypoints is None else self.keypoints[rows]
        return Surfaces(self.indices[rows], self.points[rows], keypoints, self.fit)

    def boxes(self, transform: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, float]:
        """Centres, sizes and their yaw, in the frame that a 4x4 `transform` leads to.

        The boxes stand on that frame's z axis, and face the way that the camera does.
        """
        if transform is None:
            centres, sizes = _bounds(self.points)
            return centres, sizes, 0.0
        yaw = _yaw_of(transform)
        cos = math.cos(yaw)
        sin = math.sin(yaw)
        rotation = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
        to_box_axes = (rotation.T @ transform[:3, :3]).astype(np.float32)
        centres, sizes = _bounds(to_box_axes @ self.points)
        return centres @ rotation.T + transform[:3, 3], sizes, yaw

    def keypoints_in(self, transform: np.ndarray | None) -> np.ndarray | None:
        """The keypoints, in the frame that a 4x4 `transform` leads to."""
        if self.keypoints is None or transform is None:
            return self.keypoints
        moved = self.keypoints[..., :3] @ transform[:3, :3].T + transform[:3, 3]
        return np.concatenate([moved, self.keypoints[..., 3:]], axis=2)


class _Slices(NamedTuple):
    """The slice of depth in which each object's surface is sought."""

    has_depth: np.ndarray  # [n]
    near: np.ndarray  # [n, 1]: where it starts, in metres
    weights: np.ndarray  # [n, samples]: 0 outside it, and 1 in all
    longer_sides: np.ndarray  # [n, 1]: of the box, for each metre of depth
    shorter_sides: np.ndarray


class _Planes(NamedTuple):
    """The plane that fits each object's slice."""

    coefficients: np.ndarray  # [n, 3]: of the inverse depth, for 1, X and Y
    metres: np.ndarray  # [n, samples]: its depth
    residuals: np.ndarray  # [n, samples]: how far behind it each sample is
    tolerance: np.ndarray  # [n, 1]: the residual that noise explains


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
    sampler = DepthSampler(size, depth, camera, rectified)
    samples = sampler.sample_objects(found)
    slices = _choose_slices(samples)
    planes = _fit_planes(samples, slices)
    fit = _classify_samples(sampler, samples, slices, planes)
    points = _place_samples(fit, slices)
    keypoints = None
    if found.keypoints is not None:
        keypoints = _place_keypoints(found.keypoints, sampler, samples, slices, planes)
        keypoints = keypoints[slices.has_depth]
    return Surfaces(np.flatnonzero(slices.has_depth), points[slices.has_depth], keypoints, fit)


def _choose_slices(samples: Samples) -> _Slices:
    widths = _span(samples.across[:, MIDDLE_ROW])
    heights = _span(samples.down[:, MIDDLE_COLUMN])
    longer_sides = np.maximum(widths, heights)[:, None]
    shorter_sides = np.minimum(widths, heights)[:, None]
    votes = _VOTES if samples.mask is None else _AREAS * samples.mask
    is_usable = samples.is_known & samples.allowed
    near, far = _best_slice(
        samples.metres, votes * samples.is_known, is_usable, SEED_DEPTH * longer_sides
    )
    is_in_slice: np.ndarray = (samples.metres >= near) & (samples.metres <= far)
    weights: np.ndarray = _AREAS * (is_usable & is_in_slice)
    shares = weights.sum(axis=1, keepdims=True)
    allowed_shares = (_AREAS * samples.allowed).sum(axis=-1)
    has_depth = shares[:, 0] > SMALLEST_SHARE * allowed_shares
    has_depth &= samples.has_ray[:, CENTRE]
    weights /= np.maximum(shares, 1e-9)
    return _Slices(has_depth, near, weights, longer_sides, shorter_sides)


def _best_slice(
    metres: np.ndarray, votes: np.ndarray, may_start: np.ndarray, share: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The near and far end [n, 1] of the slice of depth with the most votes.

    A slice is as thick as `share` times the depth of its near end.
    """
    rows = np.arange(len(metres))[:, None]
    order = metres.argsort(axis=1) + rows * len(X)
    starts = metres.take(order)
    ends = starts + np.maximum(share * starts, 2 * NOISE_M)
    offsets = 2.0 * HOLE * rows  # so that one search serves all objects
    all_starts = (starts + offsets).ravel()
    all_ends = (ends.clip(max=HOLE) + offsets).ravel()
    lasts = np.searchsorted(all_starts, all_ends, "right")
    running_votes = np.concatenate([[0], votes.take(order).cumsum(dtype=float)])
    totals = (running_votes[lasts] - running_votes[:-1]).reshape(order.shape)
    totals = np.where(may_start.take(order), totals, -9)
    best = totals.argmax(axis=1)[:, None]
    return starts[rows, best], ends[rows, best]


def _fit_planes(samples: Samples, slices: _Slices) -> _Planes:
    """A plane is linear in the inverse of depth."""
    weights = slices.weights
    normal_matrices = (weights @ _PRODUCTS).reshape(-1, 3, 3) + _RIDGE
    right_sides = (weights / samples.metres) @ _PLANE_TERMS
    coefficients = np.linalg.solve(normal_matrices, right_sides[..., None])[..., 0]
    metres: np.ndarray = 1 / np.maximum(coefficients @ _PLANE_TERMS.T, 1e-3)
    residuals: np.ndarray = samples.metres - metres
    scatter = (weights * np.abs(residuals)).sum(axis=1, keepdims=True)
    noise: np.ndarray = NOISE_M + NOISE_SHARE * slices.near
    return _Planes(coefficients, metres, residuals, np.maximum(3 * scatter, noise))


def _classify_samples(
    sampler: DepthSampler, samples: Samples, slices: _Slices, planes: _Planes
) -> SurfaceFit:
    """The object is what lies near its plane."""
    relief: np.ndarray = np.minimum(RELIEF * slices.shorter_sides * slices.near, MOST_RELIEF_M)
    if samples.mask is None:
        relief = relief * _BODY
    is_near_plane: np.ndarray = np.abs(planes.residuals) <= np.maximum(planes.tolerance, relief)
    is_own = samples.allowed & is_near_plane

    # The object goes on behind what hides it, and under the holes: its box says so.
    is_covered: np.ndarray = (planes.residuals < -planes.tolerance) | ~samples.is_known
    reach: np.ndarray = slices.longer_sides * slices.near
    is_in_reach: np.ndarray = np.abs(planes.metres - slices.near) <= reach
    is_hidden = _CROSS & samples.allowed & is_covered & is_in_reach
    return SurfaceFit(sampler, samples, planes.metres, reach, is_own, is_hidden)


def _place_samples(fit: SurfaceFit, slices: _Slices) -> np.ndarray:
    """[n, 3, samples]."""
    samples = fit.samples
    z = np.where(fit.is_own, samples.metres, fit.plane_metres)
    points = np.stack(along_rays(fit.sampler.camera, samples.across, samples.down, z), axis=1)
    surest = points[np.arange(len(points)), :, slices.weights.argmax(axis=1)]
    is_kept = samples.has_ray & (fit.is_own | fit.is_hidden)
    return np.where(is_kept[:, None], points, surest[..., None])


def _place_keypoints(
    keypoints: np.ndarray, sampler: DepthSampler, samples: Samples, slices: _Slices, planes: _Planes
) -> np.ndarray:
    """[n, k, 4]. One on a hole, or far from its object's plane, is put on that plane."""
    x, y, scores = np.moveaxis(keypoints, 2, 0)
    offsets: np.ndarray = keypoints[..., :2] - samples.middles[:, None]
    half_sizes: np.ndarray = np.maximum(samples.half_sizes, 1)
    places: np.ndarray = offsets / half_sizes[:, None]
    slopes: np.ndarray = planes.coefficients[:, None, 1:]
    tilts: np.ndarray = places.clip(-1, 1) * slopes
    inverse: np.ndarray = planes.coefficients[:, :1] + tilts.sum(axis=2)
    inverse = inverse.clip(min=1e-3)
    on_plane: np.ndarray = 1 / inverse
    across, down, z = sampler.sample_pixels(x, y)
    thickness: np.ndarray = SEED_DEPTH * slices.longer_sides * slices.near
    tolerance: np.ndarray = np.maximum(planes.tolerance, thickness)
    distances: np.ndarray = np.abs(z - on_plane)
    z = np.where(distances <= tolerance, z, on_plane)
    scores = np.where(np.isnan(across), 0, scores)
    return np.stack([*along_rays(sampler.camera, across, down, z), scores], axis=2)


def _span(slopes: np.ndarray) -> np.ndarray:
    """From the least of each row to its greatest, without NaN."""
    greatest = np.fmax.reduce(slopes, axis=1)
    least = np.fmin.reduce(slopes, axis=1)
    return np.fmax(greatest - least, 0)


def _bounds(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the size of the box around each object's points."""
    low = points.min(axis=2)
    high = points.max(axis=2)
    return (low + high) / 2, np.maximum(high - low, THINNEST_M)


def _yaw_of(transform: np.ndarray) -> float:
    """Which way the camera faces, about the z axis of the frame that `transform` leads to."""
    ahead = transform[:2, 2]
    if np.hypot(*ahead) < 0.1:  # it looks straight down or up
        right = transform[:2, 0]
        return math.atan2(right[0], -right[1])
    return math.atan2(ahead[1], ahead[0])
