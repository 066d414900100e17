"""YOLOX: [batch, cells, 5 + classes], with boxes relative to their cells or already in pixels.

For a DLA it is cut at its maps, which hold the same channels for each grid.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from trt_infer_ros.images.preprocessing import Preprocessing
from trt_infer_ros.models.heads.base import BoxCoding, Channels, Layout, ScoreCoding
from trt_infer_ros.models.heads.layout_heads import LayoutHead
from trt_infer_ros.models.heads.shapes import cell_counts, only_table
from trt_infer_ros.models.heads.values import are_cell_offsets, starts_with_objectness
from trt_infer_ros.models.heads.yolov5 import YoloV5
from trt_infer_ros.models.signature import Signature


@dataclass(frozen=True)
class YoloXDecoded(YoloV5):
    """Exported with --decode_in_inference: YOLOv5's layout, for another input."""

    name = "yolox_decoded"
    # Levels from 0 to 255, as OpenCV reads them.
    preprocessing = Preprocessing(resize="corner", channel_order="bgr", std=(1 / 255,) * 3)
    score_threshold = 0.3

    @classmethod
    def read(cls, signature: Signature) -> "YoloXDecoded | None":
        if not (output := only_table(signature)):
            return None
        _, cells, channels = output.shape
        counts = cell_counts(signature)
        if not channels or channels <= 5 or (cells and counts and cells not in counts):
            return None
        return cls(output.name, channels - 5)

    def is_certain(self, signature: Signature) -> bool:
        # The two exports, and YOLOv6, have the same shapes and no metadata.
        return False


@dataclass(frozen=True)
class YoloX(YoloXDecoded):
    """The plain export, whose boxes are relative to their cells."""

    name = "yolox"
    box_coding = BoxCoding.CELL_OFFSETS

    def is_shown_by(self, outputs: Mapping[str, np.ndarray]) -> bool:
        return _are_undecoded(outputs[self.output])


@dataclass(frozen=True)
class YoloXMaps(LayoutHead):
    """An output [batch, 5 + classes, rows, columns] for each grid, finest first."""

    name = "yolox_maps"
    preprocessing = YoloX.preprocessing
    score_threshold = YoloX.score_threshold
    iou_threshold = YoloX.iou_threshold

    outputs: tuple[str, ...]
    num_classes: int

    @classmethod
    def read(cls, signature: Signature) -> "YoloXMaps | None":
        shapes = signature.output_shapes
        if len(shapes) < 2 or set(signature.output_ranks) != {4}:
            return None
        channels = shapes[0][1]
        if not channels or channels <= 5 or any(shape[1] != channels for shape in shapes):
            return None
        return cls(signature.output_names, channels - 5)

    def is_certain(self, signature: Signature) -> bool:
        # Any network that ends in a pyramid of maps has these shapes.
        return False

    def is_shown_by(self, outputs: Mapping[str, np.ndarray]) -> bool:
        return _are_undecoded(self.as_table(outputs))

    def as_table(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """One frame's maps as the plain export gives them, [cells, 5 + classes]."""
        tables = []
        for name in self.outputs:
            planes = outputs[name]
            tables.append(planes.reshape(len(planes), -1).T)
        return np.concatenate(tables)

    def layouts(self) -> tuple[Layout, ...]:
        layouts = []
        for name in self.outputs:
            layout = Layout(
                boxes=Channels(name, axis=1),
                scores=Channels(name, axis=1, first=4),
                box_coding=BoxCoding.MAP_OFFSETS,
                score_coding=ScoreCoding.OBJECTNESS,
            )
            layouts.append(layout)
        return tuple(layouts)


def _are_undecoded(rows: np.ndarray) -> bool:
    return are_cell_offsets(rows[:, :4]) and starts_with_objectness(rows[:, 4:])
