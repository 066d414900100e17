"""Objects as boxes that are turned, as in aerial photos and for a gripper."""

from dataclasses import replace
from typing import Any

import numpy as np

from trt_infer_ros.images.geometry import Geometry
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.tasks.boxes import Boxes
from trt_infer_ros.results import oriented
from trt_infer_ros.results.detections import Detections


class OrientedBoxes(Boxes):
    """`Detections` with `angles`. Its GPU decoder is `OrientedDecoder`."""

    name = "obb"
    columns = ("angles",)

    def to_source(self, found: Detections, geometry: Geometry) -> Detections:
        assert found.angles is not None
        boxes, angles = oriented.to_source(found.boxes, found.angles, geometry)
        return replace(found, boxes=boxes, angles=angles)

    def to_frame(self, found: Detections, region: Region) -> Detections:
        assert found.angles is not None
        starts, ends = np.split(found.boxes, 2, axis=1)
        centres = region.to_frame((starts + ends) / 2)
        halves = (ends - starts) / 2
        angles = found.angles - np.float32(np.radians(region.rotation))
        angles = np.arctan2(np.sin(angles), np.cos(angles))
        return replace(found, boxes=np.hstack([centres - halves, centres + halves]), angles=angles)

    def join(self, pieces: Detections) -> Detections:
        """The box around all their corners, at the angle of the largest."""
        assert pieces.angles is not None and pieces.corners is not None
        sizes = pieces.boxes[:, 2:] - pieces.boxes[:, :2]
        largest = np.prod(sizes, axis=1).argmax()
        angle = pieces.angles[[largest]]
        cos = np.cos(angle)[0]
        sin = np.sin(angle)[0]
        axes = np.array([[cos, sin], [-sin, cos]])
        along = pieces.corners.reshape(-1, 2) @ axes.T
        centre = (along.max(0) + along.min(0)) / 2 @ axes
        half = np.ptp(along, axis=0) / 2
        box = np.hstack([centre - half, centre + half])
        return replace(pieces[[0]], boxes=box[np.newaxis], angles=angle)

    def overlaps(self, wanted: Detections, index: int, found: Detections) -> np.ndarray:
        assert found.corners is not None
        return oriented.polygon_overlaps(wanted[[index]].corners[0], found.corners)

    def details(self, result: Detections, index: int) -> dict[str, Any]:
        one = result[[index]]
        corners = one.corners[0].astype(float).round(2).tolist()
        return {"angle": round(float(one.angles[0]), 4), "corners": corners}
