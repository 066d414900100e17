"""YOLOv8's predictions as other exporters lay them out, with a row for each anchor.

Their shapes are also those of YOLOv5, YOLOX or a DETR, so they are recognised by their values.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from trt_infer_ros.models.heads.base import BoxCoding, Certainty
from trt_infer_ros.models.heads.layout_heads import OneOutputHead, TwoOutputHead
from trt_infer_ros.models.heads.shapes import anchor_counts, cell_counts, only_table
from trt_infer_ros.models.heads.ultralytics import is_detector, is_end_to_end, is_rtdetr
from trt_infer_ros.models.heads.values import (
    are_centres,
    are_corners,
    are_indices,
    are_probabilities,
    are_whole_scores,
)
from trt_infer_ros.models.heads.yolov8 import YoloV8
from trt_infer_ros.models.heads.yolov10 import YoloV10
from trt_infer_ros.models.signature import Signature, Tensor

MOST_QUERIES = 1000  # a DETR, or a model that suppresses its own boxes, has no more rows than this


def _likeness_to_scores(output: Tensor) -> tuple[bool, bool]:
    return output.shape[2] != 4, "box" not in output.name.lower()


def _has_a_row_for_each_anchor(signature: Signature, rows: int | None) -> bool:
    if not is_detector(signature) or is_end_to_end(signature) or is_rtdetr(signature):
        return False
    if rows is None or rows > MOST_QUERIES:
        return True
    return rows in cell_counts(signature) or rows in anchor_counts(signature)


@dataclass(frozen=True)
class YoloV8Transposed(OneOutputHead):
    """One output [batch, anchors, 4 + classes]: centre, size and probabilities."""

    name = "yolov8_transposed"
    preprocessing = YoloV8.preprocessing
    score_threshold = YoloV8.score_threshold
    iou_threshold = YoloV8.iou_threshold

    @classmethod
    def read(cls, signature: Signature) -> "YoloV8Transposed | None":
        if not (output := only_table(signature)):
            return None
        _, rows, channels = output.shape
        if not channels or channels <= 4 or rows in anchor_counts(signature):
            return None
        if not _has_a_row_for_each_anchor(signature, rows):
            return None
        return cls(output.name, channels - 4)

    def is_certain(self, signature: Signature) -> bool:
        return False

    def is_shown_by(self, outputs: Mapping[str, np.ndarray]) -> bool:
        rows = outputs[self.output]
        return are_centres(rows[:, :4]) and are_whole_scores(rows[:, 4:])


@dataclass(frozen=True)
class DeepStream(YoloV10):
    """DeepStream-Yolo's exports, [batch, anchors, 6]: corners, score and class, not suppressed."""

    name = "deepstream"
    normalisation = Certainty.LIKELY  # it exports many families
    iou_threshold = YoloV8.iou_threshold

    @classmethod
    def read(cls, signature: Signature) -> "DeepStream | None":
        output = only_table(signature)
        if not output or output.shape[2] != 6:
            return None
        if not _has_a_row_for_each_anchor(signature, output.shape[1]):
            return None
        return cls(output.name, signature.named_classes)

    def is_certain(self, signature: Signature) -> bool:
        return False

    def is_shown_by(self, outputs: Mapping[str, np.ndarray]) -> bool:
        rows = outputs[self.output]
        return are_corners(rows[:, :4]) and are_indices(rows[:, 5])


@dataclass(frozen=True)
class BoxesAndScores(TwoOutputHead):
    """Two outputs, as YOLO-NAS has: corners [batch, anchors, 4] and [batch, anchors, classes]."""

    name = "boxes_and_scores"
    preprocessing = YoloV8.preprocessing
    normalisation = Certainty.LIKELY
    score_threshold = YoloV8.score_threshold
    iou_threshold = YoloV8.iou_threshold
    box_coding = BoxCoding.CORNER_PIXELS

    @classmethod
    def read(cls, signature: Signature) -> "BoxesAndScores | None":
        if signature.output_ranks != [3, 3]:
            return None
        # With four classes only a name tells them apart, or else the order: the boxes are first.
        boxes, scores = sorted(signature.outputs, key=_likeness_to_scores)
        _, rows, classes = scores.shape
        if not classes or boxes.shape[1:] != (rows, 4):
            return None
        if not _has_a_row_for_each_anchor(signature, rows):
            return None
        return cls(boxes.name, scores.name, classes)

    def is_certain(self, signature: Signature) -> bool:
        return False

    def is_shown_by(self, outputs: Mapping[str, np.ndarray]) -> bool:
        are_boxes = are_corners if self.box_coding == BoxCoding.CORNER_PIXELS else are_centres
        return are_boxes(outputs[self.boxes]) and are_probabilities(outputs[self.scores])


@dataclass(frozen=True)
class CentresAndScores(BoxesAndScores):
    """The same two outputs, with each box as its centre and size."""

    name = "centres_and_scores"
    box_coding = BoxCoding.CENTRE_PIXELS
