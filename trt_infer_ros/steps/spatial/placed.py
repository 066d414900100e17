"""A frame's objects in 3D, from its depth and from the floor together."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from trt_infer_ros.results.detections import Detections
from trt_infer_ros.steps.spatial.fitted_box import fit_box
from trt_infer_ros.steps.spatial.ground import Standing
from trt_infer_ros.steps.spatial.people import are_people, with_legs
from trt_infer_ros.steps.spatial.surfaces import Surfaces
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.spatial import Boxes3D

LEAST_COVERAGE = 0.25  # of a box's middle; with less, its depth may be the background's
FURTHER = 1.25  # times the floor's answer, from which such depth is not believed


class Placed:
    """Depth places what it can, and the floor the rest. Points are made only when asked for."""

    def __init__(
        self,
        found: Detections,
        measured: Surfaces | None,
        standing: Standing | None,
        transform: np.ndarray | None,
        to_floor: np.ndarray | None,
    ) -> None:
        """The transforms lead from the optical axes to the results' frame, and to the floor's."""
        self._found = found
        self._transform = transform
        self._to_floor = to_floor
        if measured and standing:
            measured = _without_background(measured, standing.surfaces)
        self._measured = measured
        parts = [measured] if measured else []
        is_missing = np.ones(len(found), bool)
        if measured:
            is_missing[measured.indices] = False
        self.on_ground = 0
        self.above_horizon = 0
        self._furthest = None
        if standing:
            sheets = standing.surfaces.only(is_missing[standing.surfaces.indices])
            parts.append(sheets)
            if standing.furthest:
                self._furthest = standing.furthest.only(is_missing[standing.furthest.indices])
            self.on_ground = len(sheets.indices)
            self.above_horizon = int(standing.above_horizon[is_missing].sum())
            is_missing[sheets.indices] = False
            is_missing &= ~standing.above_horizon
        self.lost = np.flatnonzero(is_missing)
        self.surfaces = Surfaces.joined(parts)

    def boxes(self, header: Header) -> Boxes3D:
        """It has no cloud if a person is lost: that would say that the way is clear."""
        surfaces = self.surfaces
        objects = replace(self._found, painted=None)[surfaces.indices]
        centres, sizes, yaw = surfaces.boxes(self._transform)
        yaws = None
        if self._found.mask_patches is not None or self._found.painted is not None:
            yaws = np.full(len(objects), yaw)
            for row, index in enumerate(surfaces.indices.tolist()):
                if index in self._visible:
                    box = fit_box(self._moved(self._visible[index]))
                    centres[row], sizes[row], yaws[row] = box
        keypoints = surfaces.keypoints_in(self._transform)
        boxes = Boxes3D(header, objects, centres, sizes, yaw, keypoints, yaws)
        if self._furthest:
            boxes = boxes._replace(furthest=self._boxes_by_row(self._furthest))
        if len(self.lost) and are_people(self._found)[self.lost].any():
            return boxes
        return boxes._replace(cloud=self.cloud)

    def cloud(self) -> np.ndarray:
        """float32 [points, 4]: x, y and z in the results' frame, and the object's index."""
        people = are_people(self._found)
        indices = self.surfaces.indices
        parts = [np.empty((0, 3), np.float32)]
        for index, samples in zip(indices.tolist(), self.surfaces.points, strict=True):
            points = self._visible.get(index, samples.T)
            if people[index] and self._to_floor is not None:
                points = with_legs(points, self._to_floor)
            parts.append(points)
        counts = [len(points) for points in parts[1:]]
        cloud = np.empty((sum(counts), 4), np.float32)
        cloud[:, :3] = self._moved(np.concatenate(parts))
        cloud[:, 3] = np.repeat(indices, counts)
        return cloud

    @cached_property
    def _visible(self) -> dict[int, np.ndarray]:
        """The points of each object that has depth, by its index."""
        measured = self._measured
        if not (measured and measured.fit):
            return {}
        each = zip(measured.indices, measured.fit.visible_points(measured.indices), strict=True)
        return {int(index): points for index, points in each if len(points)}

    def _boxes_by_row(self, some: Surfaces) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        centres, sizes, _ = some.boxes(self._transform)
        rows = np.searchsorted(self.surfaces.indices, some.indices).tolist()
        return {row: (centres[index], sizes[index]) for index, row in enumerate(rows)}

    def _moved(self, points: np.ndarray) -> np.ndarray:
        if self._transform is None:
            return points
        return points @ self._transform[:3, :3].T + self._transform[:3, 3]


def _without_background(measured: Surfaces, sheets: Surfaces) -> Surfaces:
    """An object that is too near has holes, and the only depth in its box is of what is behind."""
    assert measured.fit
    coverage = measured.fit.coverage()
    on_floor = np.full(len(coverage), np.inf)
    on_floor[sheets.indices] = np.linalg.norm(sheets.points.mean(axis=2), axis=1)
    by_depth = np.linalg.norm(measured.points.mean(axis=2), axis=1)
    is_hollow = coverage[measured.indices] < LEAST_COVERAGE
    is_behind = by_depth > FURTHER * on_floor[measured.indices]
    return measured.only(~(is_hollow & is_behind))
