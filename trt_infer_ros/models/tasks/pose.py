"""Objects with keypoints, such as people's joints."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trt_infer_ros.images.geometry import Geometry
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.tasks.base import ResultTopic
from trt_infer_ros.models.tasks.boxes import Boxes
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.results.draw import VISIBLE
from trt_infer_ros.transport.messages.arrays import POINT_CLOUD, write_keypoints
from trt_infer_ros.transport.messages.cdr import Header

FURTHEST_MOVE = 0.05  # of the box's diagonal: the mean distance of keypoints that are the same


class Pose(Boxes):
    """`Detections` with `keypoints`. Its GPU decoder is `PoseDecoder`."""

    name = "pose"
    columns = ("keypoints",)
    measure = f"poses found, with keypoints within {FURTHEST_MOVE:.0%} of their boxes"

    def to_source(self, found: Detections, geometry: Geometry) -> Detections:
        assert found.keypoints is not None
        points = found.keypoints.copy()
        points[..., :2] = geometry.to_source(np.tile(points[..., :2], 2))[..., :2]
        return replace(super().to_source(found, geometry), keypoints=points)

    def to_frame(self, found: Detections, region: Region) -> Detections:
        assert found.keypoints is not None
        points = found.keypoints.copy()
        points[..., :2] = region.to_frame(points[..., :2])
        return replace(super().to_frame(found, region), keypoints=points)

    def join(self, pieces: Detections) -> Detections:
        """Each keypoint comes from the piece that is surest of it."""
        assert pieces.keypoints is not None
        surest = pieces.keypoints[..., 2].argmax(axis=0)
        points = pieces.keypoints[surest, np.arange(len(surest))]
        return replace(super().join(pieces), keypoints=points[np.newaxis])

    def overlaps(self, wanted: Detections, index: int, found: Detections) -> np.ndarray:
        assert wanted.keypoints is not None and found.keypoints is not None
        moved = keypoints_moved(wanted.boxes[index], wanted.keypoints[index], found.keypoints)
        return super().overlaps(wanted, index, found) * ~moved

    def topics(self, model: Any, class_ids: Sequence[str]) -> Sequence[ResultTopic]:
        keypoints = ResultTopic("keypoints", POINT_CLOUD, _write, on_demand=True)
        return [*super().topics(model, class_ids), keypoints]

    def details(self, result: Detections, index: int) -> dict[str, Any]:
        assert result.keypoints is not None
        return {"keypoints": result.keypoints[index].astype(float).round(3).tolist()}


def keypoints_moved(box: np.ndarray, wanted: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Whether the visible keypoints of one object [k, 3] are elsewhere in each of [n, k, 3]."""
    visible = wanted[:, 2] > VISIBLE
    distances = np.linalg.norm(found[:, visible, :2] - wanted[visible, :2], axis=2)
    diagonal = np.hypot(*box[2:] - box[:2])
    return distances.sum(axis=1) > visible.sum() * FURTHEST_MOVE * diagonal


def _write(header: Header, found: Detections) -> bytes:
    assert found.keypoints is not None
    return write_keypoints(header, found.keypoints)
