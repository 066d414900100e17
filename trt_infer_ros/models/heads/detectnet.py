"""TAO's DetectNet_v2, the network of PeopleNet, TrafficCamNet and DashCamNet."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from trt_infer_ros.images.preprocessing import Preprocessing
from trt_infer_ros.models.heads.base import Candidates, Head, with_columns
from trt_infer_ros.models.heads.shapes import may_be
from trt_infer_ros.models.heads.values import are_probabilities
from trt_infer_ros.models.signature import Signature

DISTANCE_UNIT = 35  # pixels
ORIGIN = 0.5  # pixels from a cell's top left corner to the point that its sides are measured from


@dataclass(frozen=True)
class DetectNet(Head):
    """Each cell of one grid has a score, its coverage, and a box for every class.

    The coverage is [batch, classes, rows, columns]. The sides are [batch, 4 * classes, rows,
    columns]: for each class in turn, the distances to the left, top, right and bottom.
    """

    name = "detectnet_v2"
    preprocessing = Preprocessing(size=(960, 544), resize="stretch")
    score_threshold = 0.4
    iou_threshold = 0.5

    coverage: str
    sides: str
    num_classes: int

    @classmethod
    def read(cls, signature: Signature) -> "DetectNet | None":
        if signature.output_ranks != [4, 4]:
            return None
        coverage, sides = sorted(signature.outputs, key=lambda output: output.shape[1] or 0)
        _, classes, rows, columns = coverage.shape
        if not classes or not may_be(sides, 4 * classes, rows, columns):
            return None
        return cls(coverage.name, sides.name, classes)

    def is_certain(self, signature: Signature) -> bool:
        # Other networks have such maps too. TAO's are output_cov/Sigmoid and output_bbox/BiasAdd.
        return "_cov" in self.coverage and "_bbox" in self.sides

    def fault(self, outputs: Mapping[str, np.ndarray]) -> str | None:
        scores = outputs[self.coverage]
        if not are_probabilities(scores):
            return f"its scores run from {scores.min():.4g} to {scores.max():.4g}, not 0 to 1"
        return None

    def decode(
        self, outputs: Mapping[str, np.ndarray], size: tuple[int, int], threshold: float
    ) -> Candidates:
        coverage = outputs[self.coverage]
        classes, height, width = coverage.shape
        passed = np.flatnonzero(coverage > threshold)
        class_ids, rows, columns = np.unravel_index(passed, coverage.shape)
        sides = outputs[self.sides].reshape(classes, 4, height, width)
        distances: np.ndarray = DISTANCE_UNIT * sides[class_ids, :, rows, columns]
        x: np.ndarray = columns * math.ceil(size[0] / width) + ORIGIN
        y: np.ndarray = rows * math.ceil(size[1] / height) + ORIGIN
        left, top, right, bottom = distances.T
        boxes = np.stack([x - left, y - top, x + right, y + bottom], axis=1).astype(np.float32)
        # Nothing trains the sides of the background's cells, so theirs may be inside out.
        inside_out: np.ndarray = boxes[:, 2:] < boxes[:, :2]
        kept = ~inside_out.any(axis=1)
        anchors = passed[kept]
        found = Candidates(boxes[kept], coverage.ravel()[anchors], class_ids[kept])
        return with_columns(found, anchors=anchors)
