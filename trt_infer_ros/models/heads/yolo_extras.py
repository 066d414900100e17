"""Ultralytics' masks, poses and oriented boxes: a detector's outputs, with more for each item.

Each task comes in the detector's three forms: a table of anchors, a list of objects, and the maps
that a DLA's engine ends in.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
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
)
from trt_infer_ros.models.heads.layout_heads import LayoutHead
from trt_infer_ros.models.heads.shapes import cell_counts
from trt_infer_ros.models.heads.ultralytics import is_end_to_end, top_k
from trt_infer_ros.models.heads.values import are_probabilities
from trt_infer_ros.models.heads.yolov8 import YoloV8
from trt_infer_ros.models.heads.yolov8_maps import BOX_CODINGS, level_layout
from trt_infer_ros.models.heads.yolov10 import YoloV10
from trt_infer_ros.models.signature import Signature, Tensor

LONGEST_ROW = 1000  # of a list of objects, where no metadata gives it


@dataclass(frozen=True)
class ExtrasHead(LayoutHead):
    """What the three forms share. A segmenter's prototypes are its last output."""

    preprocessing = YoloV8.preprocessing
    score_threshold = YoloV8.score_threshold

    outputs: tuple[str, ...]
    num_classes: int
    kind: ExtraKind
    count: int  # of the channels besides the box and the scores
    is_stated: bool  # the metadata names this task, and tells which channels are classes

    @classmethod
    def read(cls, signature: Signature) -> "ExtrasHead | None":
        if signature.metadata.get("task", cls.task) != cls.task or not signature.outputs:
            return None
        tensors = sorted(signature.outputs, key=lambda each: len(each.shape))
        names = tuple(each.name for each in tensors)
        count: int | None = None
        per_point: int | None = None
        match cls.task, signature.literal("kpt_shape"):
            case "segment", _:
                shape = tensors.pop().shape
                if len(shape) != 4 or not shape[1]:
                    return None
                count = shape[1]
            case "obb", _:
                count = 1
            case "pose", [int(points), 2 | 3 as per_point]:
                count = points * per_point
        is_stated = "task" in signature.metadata and bool(count or signature.named_classes)
        if not (split := cls.split(signature, tensors, count)):
            return None
        classes, count = split
        if cls.task == "segment":
            kind = ExtraKind.COEFFICIENTS
        elif cls.task == "obb":
            kind = ExtraKind.ANGLE
        elif per_point == 2 or (per_point is None and count % 3 and signature.named_classes):
            kind = ExtraKind.POINTS
            per_point = 2
        else:
            kind = ExtraKind.SCORED_POINTS
            per_point = 3
        if count < 1 or count % (per_point or 1):
            return None
        return cls(names, classes, kind, count, is_stated)

    @classmethod
    @abstractmethod
    def split(
        cls, signature: Signature, tensors: Sequence[Tensor], count: int | None
    ) -> tuple[int, int] | None:
        """The number of classes, and of extra channels, which `count` gives if it is known."""

    def is_certain(self, signature: Signature) -> bool:
        return self.is_stated

    def fault(self, outputs: Mapping[str, np.ndarray]) -> str | None:
        """Without metadata, a detector's classes could be taken for angles or keypoints."""
        extras = self.layouts()[0].extras
        assert extras
        values = extras.channels.of(outputs)[..., : self.count]
        if self.is_stated or self.kind == ExtraKind.COEFFICIENTS or not values.any():
            return None
        if self.kind == ExtraKind.SCORED_POINTS and not are_probabilities(values[..., 2::3]):
            return "its keypoints' scores are not from 0 to 1"
        if self.kind == ExtraKind.ANGLE:
            if are_probabilities(values) and np.median(values) < 0.02:
                return "its angles look like the scores of a class"
        elif are_probabilities(values[..., 0]):
            return "its first keypoint looks like the score of a class"
        return None

    def _extras(self, output: str, axis: int, first: int = 0) -> Extras:
        prototypes = self.outputs[-1] if self.kind == ExtraKind.COEFFICIENTS else None
        return Extras(self.kind, Channels(output, axis, first), self.count, prototypes)


class _Anchors(ExtrasHead):
    """[batch, 4 + classes + extras, anchors], as YOLOv8's."""

    iou_threshold = YoloV8.iou_threshold

    @classmethod
    def split(
        cls, signature: Signature, tensors: Sequence[Tensor], count: int | None
    ) -> tuple[int, int] | None:
        if len(tensors) != 1 or len(tensors[0].shape) != 3:
            return None
        _, channels, anchors = tensors[0].shape
        named = signature.named_classes
        if named and count and channels in (None, 4 + named + count):
            return named, count
        if not channels or not (anchors is None or anchors > channels):
            return None
        count = count or channels - 4 - (named or 1)
        classes = channels - 4 - count
        if classes <= 0:
            return None
        return classes, count

    def is_certain(self, signature: Signature) -> bool:
        # No other family has prototypes beside one anchor to a cell.
        table = signature.output_named(self.outputs[0])
        by_shape = self.kind == ExtraKind.COEFFICIENTS and table.shape[2] in cell_counts(signature)
        return (self.is_stated or by_shape) and not is_end_to_end(signature)

    def layouts(self) -> tuple[Layout, ...]:
        table = self.outputs[0]
        layout = Layout(
            boxes=Channels(table, axis=1),
            scores=Channels(table, axis=1, first=4),
            box_coding=BoxCoding.CENTRE_PIXELS,
            score_coding=ScoreCoding.PROBABILITY,
            extras=self._extras(table, axis=1, first=4 + self.num_classes),
        )
        return (layout,)


class _Objects(ExtrasHead):
    """[batch, objects, 6 + extras]: a box, a score and a class, as YOLOv10's."""

    @classmethod
    def split(
        cls, signature: Signature, tensors: Sequence[Tensor], count: int | None
    ) -> tuple[int, int] | None:
        if len(tensors) != 1 or len(tensors[0].shape) != 3:
            return None
        length = tensors[0].shape[2]
        if count is None:
            if not length or length >= LONGEST_ROW or length in cell_counts(signature):
                return None
            count = length - 6
        fits = length == 6 + count or (not length and is_end_to_end(signature))
        if not count or not fits:
            return None
        return signature.named_classes, count

    def is_certain(self, signature: Signature) -> bool:
        return self.is_stated and is_end_to_end(signature)

    def layouts(self) -> tuple[Layout, ...]:
        table = self.outputs[0]
        is_turned = self.kind == ExtraKind.ANGLE
        layout = Layout(
            boxes=Channels(table, axis=2),
            scores=Channels(table, axis=2, first=4),
            box_coding=BoxCoding.CENTRE_PIXELS if is_turned else BoxCoding.CORNER_PIXELS,
            score_coding=ScoreCoding.SCORE_THEN_CLASS,
            extras=self._extras(table, axis=2, first=6),
        )
        return (layout,)


@dataclass(frozen=True)
class _Maps(ExtrasHead):
    """Three outputs for each level, finest first: the logits of boxes, classes and extras."""

    iou_threshold = YoloV8.iou_threshold

    box_coding: BoxCoding = BoxCoding.SIDE_DISTRIBUTIONS
    top: TopK | None = None

    @classmethod
    def read(cls, signature: Signature) -> "_Maps | None":
        head = super().read(signature)
        if not isinstance(head, _Maps):
            return None
        return replace(head, box_coding=BOX_CODINGS[signature.outputs[0].shape[1]])

    @classmethod
    def split(
        cls, signature: Signature, tensors: Sequence[Tensor], count: int | None
    ) -> tuple[int, int] | None:
        shapes = [each.shape for each in tensors]
        if set(map(len, shapes)) != {4} or len(shapes) % 3:
            return None
        sides = shapes[0][1]
        classes = shapes[1][1]
        count = count or shapes[2][1]
        if not classes or not count or sides not in BOX_CODINGS:
            return None
        for first in range(0, len(shapes), 3):
            grid = shapes[first][2:]
            for offset, channels in enumerate((sides, classes, count)):
                if shapes[first + offset][1:] != (channels, *grid):
                    return None
        return classes, count

    def is_certain(self, signature: Signature) -> bool:
        has_bins = self.box_coding == BoxCoding.SIDE_DISTRIBUTIONS
        is_suppressed = has_bins or not is_end_to_end(signature)
        return self.is_stated and is_suppressed and not top_k(signature.metadata)

    def fault(self, outputs: Mapping[str, np.ndarray]) -> None:
        """Logits may have any value."""

    def layouts(self) -> tuple[Layout, ...]:
        layouts = []
        for first in range(0, len(self.outputs) - 2, 3):  # prototypes may be left over
            boxes, scores, extras = self.outputs[first : first + 3]
            layout = level_layout(boxes, scores, self.box_coding, self.top)
            layouts.append(replace(layout, extras=self._extras(extras, axis=1)))
        return tuple(layouts)


class _ObjectMaps(_Maps):
    """The same maps of an end-to-end model, which keeps its best objects and suppresses none."""

    iou_threshold = YoloV10.iou_threshold

    @classmethod
    def read(cls, signature: Signature) -> "_Maps | None":
        head = super().read(signature)
        top = top_k(signature.metadata)
        if not head or not top:
            return None
        return replace(head, top=top)

    def is_certain(self, signature: Signature) -> bool:
        return self.is_stated


class YoloV8Seg(_Anchors):
    """YOLOv8's and YOLO11's masks."""

    name = "yolov8_seg"
    task = "segment"


class YoloV8Pose(_Anchors):
    """YOLOv8's and YOLO11's poses."""

    name = "yolov8_pose"
    task = "pose"


class YoloV8Obb(_Anchors):
    """YOLOv8's and YOLO11's oriented boxes."""

    name = "yolov8_obb"
    task = "obb"


class Yolo26Seg(_Objects):
    """Masks from an end-to-end model, or an export with nms=True."""

    name = "yolo26_seg"
    task = "segment"


class Yolo26Pose(_Objects):
    """Poses from an end-to-end model, or an export with nms=True."""

    name = "yolo26_pose"
    task = "pose"


class Yolo26Obb(_Objects):
    """Oriented boxes from an end-to-end model, or an export with nms=True."""

    name = "yolo26_obb"
    task = "obb"


class YoloV8SegMaps(_Maps):
    """`yolov8_seg`, cut for a DLA."""

    name = "yolov8_seg_maps"
    task = "segment"


class YoloV8PoseMaps(_Maps):
    """`yolov8_pose`, cut for a DLA."""

    name = "yolov8_pose_maps"
    task = "pose"


class YoloV8ObbMaps(_Maps):
    """`yolov8_obb`, cut for a DLA."""

    name = "yolov8_obb_maps"
    task = "obb"


class Yolo26SegMaps(_ObjectMaps):
    """An end-to-end `yolo26_seg`, cut for a DLA."""

    name = "yolo26_seg_maps"
    task = "segment"


class Yolo26PoseMaps(_ObjectMaps):
    """An end-to-end `yolo26_pose`, cut for a DLA."""

    name = "yolo26_pose_maps"
    task = "pose"


class Yolo26ObbMaps(_ObjectMaps):
    """An end-to-end `yolo26_obb`, cut for a DLA."""

    name = "yolo26_obb_maps"
    task = "obb"


FAMILIES = (
    YoloV8Seg,
    YoloV8Pose,
    YoloV8Obb,
    Yolo26Seg,
    Yolo26Pose,
    Yolo26Obb,
    YoloV8SegMaps,
    YoloV8PoseMaps,
    YoloV8ObbMaps,
    Yolo26SegMaps,
    Yolo26PoseMaps,
    Yolo26ObbMaps,
)
