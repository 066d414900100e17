"""Ultralytics' detectors cut after their last convolutions, as they are built for a DLA."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trt_infer_ros.models.heads.base import (
    BoxCoding,
    Channels,
    ExtraKind,
    Extras,
    Layout,
    ScoreCoding,
    TopK,
    centres_and_sizes,
    sigmoid,
)
from trt_infer_ros.models.heads.best_pairs import best_pairs
from trt_infer_ros.models.heads.layout_heads import BINS, LayoutHead, decode_items
from trt_infer_ros.models.heads.ultralytics import is_end_to_end, top_k
from trt_infer_ros.models.heads.yolov8 import YoloV8
from trt_infer_ros.models.heads.yolov10 import YoloV10
from trt_infer_ros.models.signature import Signature

# By the channels of a map of boxes: YOLOv8's, YOLOv10's and YOLO11's, then YOLO26's.
BOX_CODINGS: dict[int | None, BoxCoding] = {
    4 * BINS: BoxCoding.SIDE_DISTRIBUTIONS,
    4: BoxCoding.SIDE_DISTANCES,
}


def decode_maps(
    maps: Sequence[np.ndarray], size: tuple[int, int], kind: ExtraKind | None = None
) -> np.ndarray:
    """What the uncut model outputs for one frame, [4 + classes + extras, anchors], from its maps.

    Each level has a map of boxes and one of classes, and with a `kind` one of extras.
    """
    levels = []
    for layout, level in _levels(maps, kind):
        scores = sigmoid(_by_channel(level["scores"]))
        boxes, more = decode_items(layout, level, np.arange(scores.shape[1]), size)
        levels.append(np.concatenate([centres_and_sizes(boxes).T, scores, more.T]))
    return np.concatenate(levels, axis=1)


def list_objects(
    maps: Sequence[np.ndarray], size: tuple[int, int], kind: ExtraKind | None, top: TopK
) -> np.ndarray:
    """The same for an end-to-end model: [objects, 6 + extras], the best first."""
    levels = _levels(maps, kind)
    logits = [_by_channel(level["scores"]).T for _, level in levels]
    parts = []
    for (layout, level), chosen in zip(levels, best_pairs(logits, top, -1), strict=True):
        boxes, more = decode_items(layout, level, chosen.items, size)
        if kind == ExtraKind.ANGLE:
            boxes = centres_and_sizes(boxes)
        parts.append(np.column_stack([boxes, chosen.scores, chosen.class_ids, more]))
    rows = np.concatenate(parts)
    return rows[np.argsort(-rows[:, 4], kind="stable")]


def _levels(
    maps: Sequence[np.ndarray], kind: ExtraKind | None
) -> list[tuple[Layout, dict[str, np.ndarray]]]:
    """Each level's layout, and its maps by the names that the layout has for them."""
    roles = ["boxes", "scores"]
    layout = level_layout("boxes", "scores", BOX_CODINGS[len(maps[0])])
    if kind:
        roles.append("extras")
        layout = replace(layout, extras=Extras(kind, Channels("extras", axis=1), len(maps[2])))
    levels = []
    for start in range(0, len(maps), len(roles)):
        level = dict(zip(roles, maps[start:], strict=False))
        levels.append((layout, level))
    return levels


def _by_channel(planes: np.ndarray) -> np.ndarray:
    """[channels, rows, columns] as [channels, cells]."""
    return planes.reshape(len(planes), -1)


def level_layout(boxes: str, scores: str, coding: BoxCoding, top: TopK | None = None) -> Layout:
    """The layout of one level, from the names of its maps of boxes and of scores."""
    return Layout(
        boxes=Channels(boxes, axis=1),
        scores=Channels(scores, axis=1),
        box_coding=coding,
        score_coding=ScoreCoding.SIGMOID,
        top=top,
    )


@dataclass(frozen=True)
class YoloV8Maps(LayoutHead):
    """Two outputs for each level, finest first: 64 or 4 maps of boxes, and one for each class."""

    name = "yolov8_maps"
    preprocessing = YoloV8.preprocessing
    score_threshold = YoloV8.score_threshold
    iou_threshold = YoloV8.iou_threshold

    outputs: tuple[str, ...]
    num_classes: int
    box_coding: BoxCoding = BoxCoding.SIDE_DISTRIBUTIONS
    top: TopK | None = None

    @classmethod
    def read(cls, signature: Signature) -> "YoloV8Maps | None":
        shapes = signature.output_shapes
        if set(signature.output_ranks) != {4} or len(shapes) % 2:
            return None
        sides = shapes[0][1]
        classes = shapes[1][1]
        for boxes, scores in zip(shapes[::2], shapes[1::2], strict=True):
            if boxes[1] != sides or scores[1] != classes or boxes[2:] != scores[2:]:
                return None
        if not classes or sides not in BOX_CODINGS:
            return None
        return cls(signature.output_names, classes, BOX_CODINGS[sides])

    def is_certain(self, signature: Signature) -> bool:
        if top_k(signature.metadata):
            return False
        # Many networks have four maps of boxes, and they mean something else in each.
        is_stated = signature.metadata.get("task") == "detect" and not is_end_to_end(signature)
        return is_stated or self.box_coding == BoxCoding.SIDE_DISTRIBUTIONS

    def layouts(self) -> tuple[Layout, ...]:
        layouts = []
        for boxes, scores in zip(self.outputs[::2], self.outputs[1::2], strict=True):
            layouts.append(level_layout(boxes, scores, self.box_coding, self.top))
        return tuple(layouts)


@dataclass(frozen=True)
class YoloV10Maps(YoloV8Maps):
    """The same maps of an end-to-end model, which keeps its best objects and suppresses none."""

    name = "yolov10_maps"
    iou_threshold = YoloV10.iou_threshold

    @classmethod
    def read(cls, signature: Signature) -> "YoloV8Maps | None":
        head = super().read(signature)
        top = top_k(signature.metadata)
        if not head or not top:
            return None
        return replace(head, top=top)

    def is_certain(self, signature: Signature) -> bool:
        return True
