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
        names, count, per_point = tuple(each.name for each in tensors), None, None
        match cls.task, signature.literal("kpt_shape"):
            case "segment", _:
                shape = tensors.pop().shape
                if len(shape) != 4 or not (count := shape[1]):
                    return None
            case "obb", _:
                count = 1
            case "pose", [int(points), 2 | 3 as per_point]:
                count = points * per_point
        is_stated = "task" in signature.metadata and bool(count or signature.named_classes)
        if not (split := cls.split(signature, tensors, count)):
            return None
        classes, count = split
        kind = {"segment": ExtraKind.COEFFICIENTS, "obb": ExtraKind.ANGLE}.get(cls.task)
        if kind is None:
            per_point = per_point or (2 if count % 3 and signature.named_classes else 3)
            kind = ExtraKind.SCORED_POINTS if per_point == 3 else ExtraKind.POINTS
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
            is_score = are_probabilities(values) and np.median(values) < 0.02
            return "its angles look like the scores of a class" if is_score else None
        is_score = are_probabilities(values[..., 0])
        return "its first keypoint looks like the score of a class" if is_score else None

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
        (_, channels, anchors), named = tensors[0].shape, signature.named_classes
        if named and count and channels in (None, 4 + named + count):
            return named, count
        if not channels or not (anchors is None or anchors > channels):
            return None
        count = count or channels - 4 - (named or 1)
        return (channels - 4 - count, count) if channels > 4 + count else None

    def is_certain(self, signature: Signature) -> bool:
        # No other family has prototypes beside one anchor to a cell.
        tables = (each.shape[2] for each in signature.outputs if each.name == self.outputs[0])
        by_shape = self.kind == ExtraKind.COEFFICIENTS and next(tables) in cell_counts(signature)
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
        if (
            count is None
            and length
            and length < LONGEST_ROW
            and length not in cell_counts(signature)
        ):
            count = length - 6
        fits = count and (length == 6 + count or (not length and is_end_to_end(signature)))
        return (signature.named_classes, count) if count and fits else None

    def is_certain(self, signature: Signature) -> bool:
        return self.is_stated and is_end_to_end(signature)

    def layouts(self) -> tuple[Layout, ...]:
        table, is_turned = self.outputs[0], self.kind == ExtraKind.ANGLE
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
        if not shapes or len(shapes) % 3 or any(len(shape) != 4 for shape in shapes):
            return None
        classes, count = shapes[1][1], count or shapes[2][1]
        channels = shapes[0][1], classes, count
        fits = all(
            shape[1:] == (channels[place % 3], *shapes[place - place % 3][2:])
            for place, shape in enumerate(shapes)
        )
        return (
            (classes, count) if fits and classes and count and channels[0] in BOX_CODINGS else None
        )

    def is_certain(self, signature: Signature) -> bool:
        has_bins = self.box_coding == BoxCoding.SIDE_DISTRIBUTIONS
        is_suppressed = has_bins or not is_end_to_end(signature)
        return self.is_stated and is_suppressed and not top_k(signature.metadata)

    def fault(self, outputs: Mapping[str, np.ndarray]) -> None:
        """Logits may have any value."""

    def layouts(self) -> tuple[Layout, ...]:
        return tuple(
            replace(
                level_layout(boxes, scores, self.box_coding, self.top),
                extras=self._extras(extras, axis=1),
            )
            for boxes, scores, extras in zip(*(self.outputs[n::3] for n in range(3)), strict=False)
        )


class _ObjectMaps(_Maps):
    """The same maps of an end-to-end model, which keeps its best objects and suppresses none."""

    iou_threshold = YoloV10.iou_threshold

    @classmethod
    def read(cls, signature: Signature) -> "_Maps | None":
        head = super().read(signature)
        top = top_k(signature.metadata)
        return replace(head, top=top) if head and top else None

    def is_certain(self, signature: Signature) -> bool:
        return self.is_stated


class YoloV8Seg(_Anchors):
    """YOLOv8's and YOLO11's masks."""

    name, task = "yolov8_seg", "segment"


class YoloV8Pose(_Anchors):
    """YOLOv8's and YOLO11's poses."""

    name, task = "yolov8_pose", "pose"


class YoloV8Obb(_Anchors):
    """YOLOv8's and YOLO11's oriented boxes."""

    name, task = "yolov8_obb", "obb"


class Yolo26Seg(_Objects):
    """Masks from an end-to-end model, or an export with nms=True."""

    name, task = "yolo26_seg", "segment"


class Yolo26Pose(_Objects):
    """Poses from an end-to-end model, or an export with nms=True."""

    name, task = "yolo26_pose", "pose"


class Yolo26Obb(_Objects):
    """Oriented boxes from an end-to-end model, or an export with nms=True."""

    name, task = "yolo26_obb", "obb"


class YoloV8SegMaps(_Maps):
    """`yolov8_seg`, cut for a DLA."""

    name, task = "yolov8_seg_maps", "segment"


class YoloV8PoseMaps(_Maps):
    """`yolov8_pose`, cut for a DLA."""

    name, task = "yolov8_pose_maps", "pose"


class YoloV8ObbMaps(_Maps):
    """`yolov8_obb`, cut for a DLA."""

    name, task = "yolov8_obb_maps", "obb"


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
    *(YoloV8Seg, YoloV8Pose, YoloV8Obb),
    *(Yolo26Seg, Yolo26Pose, Yolo26Obb),
    *(YoloV8SegMaps, YoloV8PoseMaps, YoloV8ObbMaps),
    *(Yolo26SegMaps, Yolo26PoseMaps, Yolo26ObbMaps),
)
