"""Places objects where their boxes meet the floor, without depth."""

import math
from typing import NamedTuple

import numpy as np

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.geometry import Size
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.steps.spatial.people import BODY_KEYPOINTS, HIGHEST_M, are_people
from trt_infer_ros.steps.spatial.rays import rays_at
from trt_infer_ros.steps.spatial.sampling import SIDE
from trt_infer_ros.steps.spatial.surfaces import Surfaces
from trt_infer_ros.transport.messages.spatial import Intrinsics

LOWEST_CAMERA_M = 0.02
HORIZON_M = 500  # what meets the floor further off counts as above the horizon
CUT_SHARE = 0.01  # of the picture's side: a box that ends this near an edge is cut by it
# What bounds the distance of an object whose base is out of view.
NEAREST_M = 0.1
FURTHEST_M = 10.0
NARROWEST_M = 0.05
NARROWEST_PERSON_M = 0.2
TALLEST_PERSON_M = 2.2
ANKLES = [15, 16]
ANKLE_HEIGHT_M = 0.08
SEEN_SCORE = 0.5  # of a keypoint

# Places on a box's left, top, right and bottom edges, from 0 to 1; and then its centre.
_EDGE_SAMPLES = 9
_ALONG = np.linspace(0, 1, _EDGE_SAMPLES)
_START = np.zeros(_EDGE_SAMPLES)
_END = np.ones(_EDGE_SAMPLES)
_OUTLINE_X = np.concatenate([_START, _ALONG, _END, _ALONG, [0.5]])
_OUTLINE_Y = np.concatenate([_ALONG, _START, _ALONG, _END, [0.5]])
# A sheet's points. Its rows are closer together near the floor, where a robot would touch it.
_SHEET_ACROSS = np.tile(np.linspace(-0.5, 0.5, SIDE), SIDE)
_SHEET_UP = np.repeat(np.linspace(0, 1, SIDE) ** 1.5, SIDE)

Bounds = tuple[int, int, int, int]  # the left, top, right and bottom of what the model saw


class Standing(NamedTuple):
    """Those of a frame's objects that stand on the floor."""

    surfaces: Surfaces  # an upright sheet for each
    above_horizon: np.ndarray  # bool, for all the frame's objects
    furthest: Surfaces | None  # where those whose base is out of view may be instead


class _Sheet(NamedTuple):
    """An upright rectangle that faces the camera."""

    bearing: float  # in the ground frame
    distance: float  # along the floor; infinite above the horizon, and NaN without a ray
    width: float = 0.0
    height: float = 0.0
    furthest: float = 0.0  # if its base is out of view: `distance` is then only the nearest
    furthest_height: float = 0.0


class _Outline(NamedTuple):
    """The rays through a box's edges, [4, samples]: its base, a side, its top and a side."""

    bearing: float  # of its centre
    offsets: np.ndarray  # their bearings, from that one
    drops: np.ndarray  # metres down for each metre along the floor
    is_cut: np.ndarray  # [4]

    def drop_at(self, edge: int, offsets: np.ndarray) -> np.ndarray:
        order = self.offsets[edge].argsort()  # NaN goes last
        order = order[: np.count_nonzero(~np.isnan(self.offsets[edge]))]
        if not len(order):
            return np.full(len(offsets), np.nan)
        return np.interp(offsets, self.offsets[edge, order], self.drops[edge, order])


class Floor:
    """The floor, as one camera sees it at one moment."""

    def __init__(self, camera: Intrinsics, size: Size, to_ground: np.ndarray) -> None:
        """`to_ground` leads from the optical axes to the ground frame. Raises FrameError."""
        self._camera = camera.scaled_to(*size)
        self._rotation = to_ground[:3, :3]
        self._origin = np.array([*camera.origin, 0])
        self._height = float(to_ground[2, :3] @ self._origin + to_ground[2, 3])
        self._heading = math.atan2(to_ground[1, 2], to_ground[0, 2])
        if self._height < LOWEST_CAMERA_M:
            raise FrameError(
                "without_ground",
                f"the camera is not above the floor: its z in ground_frame is {self._height:.2f} m."
                "\nSet ground_frame to a frame on the floor with z up, such as base_footprint.",
            )

    def place(self, found: Detections, bounds: Bounds) -> Standing:
        """The sheets are in the optical frame, as surfaces from depth are."""
        sheets = np.array(self._find_sheets(found, bounds)).reshape(-1, len(_Sheet._fields))
        above_horizon = sheets[:, 1] > HORIZON_M
        indices = np.flatnonzero(np.isfinite(sheets).all(axis=1) & ~above_horizon)
        bearing, distance, width, height, furthest, furthest_height = sheets[indices].T[..., None]
        points = self._points(bearing, distance, width, height)
        keypoints = None
        if found.keypoints is not None:
            keypoints = self._keypoints_on_sheets(found.keypoints[indices], bearing, distance)
        at_furthest = None
        if furthest.any():
            far = self._points(bearing, furthest, width * furthest / distance, furthest_height)
            at_furthest = Surfaces(indices, far, None).only(furthest[:, 0] > 0)
        return Standing(Surfaces(indices, points, keypoints), above_horizon, at_furthest)

    def _points(
        self, bearing: np.ndarray, distance: np.ndarray, width: np.ndarray, height: np.ndarray
    ) -> np.ndarray:
        """float32 [n, 3, samples] on sheets whose measures are [n, 1]."""
        cos = np.cos(bearing)
        sin = np.sin(bearing)
        sideways = width * _SHEET_ACROSS
        x = distance * cos - sideways * sin
        y = distance * sin + sideways * cos
        z = height * _SHEET_UP - self._height
        points: np.ndarray = self._rotation.T @ np.stack([x, y, z], axis=1) + self._origin[:, None]
        return points.astype(np.float32)

    def _rays(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """[..., 3] along the ground frame's axes, each a metre deep."""
        across, down = rays_at(self._camera, x, y)
        return np.stack([across, down, np.ones_like(across)], axis=-1) @ self._rotation.T

    def _find_sheets(self, found: Detections, bounds: Bounds) -> list[_Sheet]:
        extents = found.extents
        left, top, right, bottom = extents.T[..., None]
        x = left + (right - left) * _OUTLINE_X
        y = top + (bottom - top) * _OUTLINE_Y
        rays = self._rays(x, y)
        bearings, drops = _bearings_and_drops(rays)
        offsets = _wrapped(bearings[:, :-1] - bearings[:, -1:]).reshape(-1, 4, _EDGE_SAMPLES)
        edge_drops = drops[:, :-1].reshape(offsets.shape)
        bases = self._lowest_edges(rays[:, -1])
        are_cut = _cut_edges(extents, bounds)
        # A box with the point below the camera in it has edges in every direction.
        are_below = np.ptp(offsets, axis=(1, 2)) > 1.5 * math.pi
        people = are_people(found)
        feet = self._feet(found)
        sheets = []
        for index, base in enumerate(bases):
            order = (np.arange(4) + base) % 4
            outline = _Outline(
                bearings[index, -1],
                offsets[index, order],
                edge_drops[index, order],
                are_cut[index, order],
            )
            if are_below[index]:
                sheets.append(self._sheet_below(outline, drops[index, -1]))
            else:
                sheets.append(self._sheet(outline, feet[index], is_person=people[index]))
        return sheets

    def _lowest_edges(self, centres: np.ndarray) -> np.ndarray:
        """Which edge of each box is its base: a camera can lie on its side, or hang upside down."""
        across, down, _ = (centres @ self._rotation).T
        gravity = -self._rotation[2]
        rightwards = gravity[0] - across * gravity[2]
        downwards = gravity[1] - down * gravity[2]
        return np.stack([-rightwards, -downwards, rightwards, downwards]).argmax(axis=0)

    def _feet(self, found: Detections) -> np.ndarray:
        """[n, 2]: the bearing and distance of each body's ankles; NaN unless both are seen."""
        feet = np.full((len(found), 2), np.nan)
        keypoints = found.keypoints
        above_ankles = self._height - ANKLE_HEIGHT_M
        if keypoints is None or keypoints.shape[1] != BODY_KEYPOINTS:
            return feet
        if above_ankles < ANKLE_HEIGHT_M:
            return feet
        x, y, scores = np.moveaxis(keypoints[:, ANKLES], 2, 0)
        bearings, drops = _bearings_and_drops(self._rays(x, y))
        drop = drops.max(axis=1)  # a lifted foot looks further off
        are_seen = (scores > SEEN_SCORE).all(axis=1) & (drop > 0)
        between = bearings[:, 0] + _wrapped(bearings[:, 1] - bearings[:, 0]) / 2
        feet[are_seen, 0] = between[are_seen]
        feet[are_seen, 1] = above_ankles / drop[are_seen]
        return feet

    def _sheet(self, outline: _Outline, feet: np.ndarray, *, is_person: bool) -> _Sheet:
        start, end = _upright_span(outline.offsets[1], outline.offsets[3])
        middle = (start + end) / 2
        span = max(end - start, 1e-3)
        bearing = outline.bearing + middle
        offsets = np.array([middle, middle - span / 4, middle + span / 4])
        top_drop = float(outline.drop_at(2, offsets)[0])
        distance = self._distance(outline.bearing + offsets, outline.drop_at(0, offsets))
        furthest = 0.0
        if outline.is_cut[0]:
            furthest = float(np.fmin(distance, FURTHEST_M))
            nearest = self._nearest(outline, span, top_drop, is_person=is_person)
            distance = float(np.fmin(distance, nearest))
        elif not math.isnan(feet[1]):
            bearing, distance = feet
        if not math.isfinite(distance):
            return _Sheet(bearing, distance)
        width = 2 * distance * math.tan(min(span / 2, 1.3))
        height = float(np.fmax(self._height - top_drop * distance, 0))
        furthest_height = float(np.fmax(self._height - top_drop * furthest, 0))
        return _Sheet(bearing, distance, width, height, furthest, furthest_height)

    def _distance(self, bearings: np.ndarray, drops: np.ndarray) -> float:
        """Along the first of these rays through the base. The others allow for a camera's roll.

        In a rolled picture, the box's base touches only one end of the object's.
        """
        if drops[0] <= 0:
            return math.inf
        aheads = np.cos(bearings - self._heading)
        if drops.min() <= 0 or aheads.min() < 0.2:
            return float(self._height / drops[0])
        furthest_ahead = (aheads * self._height / drops).max()
        return float(furthest_ahead / aheads[0])

    def _nearest(
        self, outline: _Outline, span: float, top_drop: float, *, is_person: bool
    ) -> float:
        """Any nearer, and an object with this outline would be too narrow, or too tall."""
        nearest = NEAREST_M
        if not (outline.is_cut[1] or outline.is_cut[3]):
            narrowest = NARROWEST_PERSON_M if is_person else NARROWEST_M
            nearest = max(nearest, narrowest / span)
        if is_person and top_drop > 0:
            nearest = max(nearest, (self._height - TALLEST_PERSON_M) / top_drop)
        return nearest

    def _sheet_below(self, outline: _Outline, centre_drop: float) -> _Sheet:
        """Its height cannot be seen, so it gets one that makes it an obstacle."""
        width = 2 * self._height / max(np.median(outline.drops), 1)
        return _Sheet(outline.bearing, self._height / centre_drop, width, HIGHEST_M)

    def _keypoints_on_sheets(
        self, keypoints: np.ndarray, bearings: np.ndarray, distances: np.ndarray
    ) -> np.ndarray:
        x, y, scores = np.moveaxis(keypoints, 2, 0)
        rays = self._rays(x, y)
        towards = rays[..., 0] * np.cos(bearings) + rays[..., 1] * np.sin(bearings)
        meets = towards > 0.01
        depths = distances / np.where(meets, towards, np.inf)
        points = np.nan_to_num(rays @ self._rotation) * depths[..., None] + self._origin
        return np.dstack([points, scores * meets])


def _bearings_and_drops(rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x, y, z = np.moveaxis(rays, -1, 0)
    level_lengths = np.maximum(np.hypot(x, y), 1e-9)
    return np.arctan2(y, x), -z / level_lengths


def _wrapped(angles: np.ndarray) -> np.ndarray:
    return (angles + math.pi) % math.tau - math.pi


def _cut_edges(extents: np.ndarray, bounds: Bounds) -> np.ndarray:
    """bool [n, 4]: whether a box's left, top, right and bottom are the picture's."""
    left, top, right, bottom = bounds
    margins = CUT_SHARE * np.array([right - left, bottom - top] * 2)
    gaps: np.ndarray = (extents - np.array(bounds)) * np.array([1, 1, -1, -1])
    return gaps <= margins


def _upright_span(one_side: np.ndarray, other_side: np.ndarray) -> tuple[float, float]:
    """The bearings that lie between a box's sides at every height.

    A tilted or wide lens makes upright things lean, so their boxes are wider than they are.
    """
    lows = np.fmin.reduce(one_side), np.fmin.reduce(other_side)
    highs = np.fmax.reduce(one_side), np.fmax.reduce(other_side)
    if lows[0] + highs[0] < lows[1] + highs[1]:
        return float(highs[0]), float(lows[1])
    return float(highs[1]), float(lows[0])
