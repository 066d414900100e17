"""Chooses the samples that lie on an object's visible surface."""

from typing import NamedTuple

import numpy as np

from trt_infer_ros.steps.spatial.sampling import HOLE, INSIDE, SIDE, DepthSampler, Samples, X, Y
from trt_infer_ros.transport.messages.spatial import Intrinsics

EDGE_SHARE = 0.015  # of the distance: a larger step in depth within a few pixels is an edge
ON_PLANE_SHARE = 0.005  # of the distance
FEWEST_POINTS = 4
STRAY_SHARE = 0.08  # of an object's points: so few, behind a gap, are the background's
GAP_SHARE = 0.025  # of the distance
GAP_OF_EXTENT = 0.22  # the samples of a sloping surface lie further apart in depth

_MIDDLE = INSIDE & (np.abs(X) < 0.4) & (np.abs(Y) < 0.7)


class SurfaceFit(NamedTuple):
    """What the search for a frame's surfaces has found out. An array is [objects, samples]."""

    sampler: DepthSampler
    samples: Samples
    plane_metres: np.ndarray
    reach: np.ndarray  # [objects, 1]: the box's longer side, in metres
    is_own: np.ndarray  # it lies near its object's plane
    is_hidden: np.ndarray  # the object goes on under a hole, or behind something

    def coverage(self) -> np.ndarray:
        """[objects]: the share of each box's middle that has depth."""
        return self.samples.is_known[:, _MIDDLE].mean(axis=1)

    def visible_points(self, indices: np.ndarray) -> list[np.ndarray]:
        """float32 [m, 3] in the optical frame, for each of these objects. None is empty."""
        samples = self.samples
        residuals: np.ndarray = samples.metres - self.plane_metres
        is_measured = self.is_own & samples.is_known
        if samples.mask is not None:  # it knows the parts that stand off the plane
            is_in_reach: np.ndarray = np.abs(residuals) <= self.reach
            is_measured |= _without_rim(samples.mask) & samples.is_known & is_in_reach
        is_clean = is_measured & ~self._are_flying(residuals)
        is_clean &= samples.metres <= _before_strays(samples.metres, is_clean)
        has_enough = is_clean.sum(axis=1, keepdims=True) >= FEWEST_POINTS
        is_kept = np.where(has_enough, is_clean, is_measured)
        is_kept |= self.is_hidden & samples.has_ray & ~samples.is_known
        z = np.where(samples.is_known, samples.metres, self.plane_metres)
        coordinates = along_rays(self.sampler.camera, samples.across, samples.down, z)
        points = np.stack(coordinates, axis=2).astype(np.float32, copy=False)
        return [points[index][is_kept[index]] for index in indices]

    def _are_flying(self, residuals: np.ndarray) -> np.ndarray:
        """At an edge, a depth camera makes up points between the object and what is behind it."""
        metres = self.samples.metres
        steps: np.ndarray = metres - self.sampler.nearest_around(self.samples)
        is_at_edge: np.ndarray = steps > EDGE_SHARE * metres
        return is_at_edge & (residuals > ON_PLANE_SHARE * metres)


def along_rays(
    camera: Intrinsics, across: np.ndarray, down: np.ndarray, z: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The x, y and z of the points at these depths."""
    return across * z + camera.origin[0], down * z + camera.origin[1], z


def _before_strays(metres: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    """[objects, 1]: the depth at which a gap parts each object from its furthest few samples."""
    ordered = np.sort(np.where(is_kept, metres, HOLE), axis=1)
    nearer = ordered[:, :-1]
    extents: np.ndarray = nearer - ordered[:, :1]
    smallest_gaps: np.ndarray = np.maximum(GAP_SHARE * nearer, GAP_OF_EXTENT * extents)
    is_gap: np.ndarray = ordered[:, 1:] - nearer > smallest_gaps
    counts = is_kept.sum(axis=1, keepdims=True)
    is_late: np.ndarray = np.arange(1, metres.shape[1]) >= (1 - STRAY_SHARE) * counts
    return np.where(is_gap & is_late, nearer, HOLE).min(axis=1, keepdims=True)


def _without_rim(mask: np.ndarray) -> np.ndarray:
    """A mask's rim often lies on the background."""
    grid = mask.reshape(-1, SIDE, SIDE)
    inner = np.zeros_like(grid)
    has_vertical_neighbours = grid[:, :-2, 1:-1] & grid[:, 2:, 1:-1]
    has_side_neighbours = grid[:, 1:-1, :-2] & grid[:, 1:-1, 2:]
    inner[:, 1:-1, 1:-1] = has_vertical_neighbours & has_side_neighbours
    return inner.reshape(mask.shape) & mask
