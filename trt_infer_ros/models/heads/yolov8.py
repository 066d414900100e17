"""YOLOv8, YOLOv9 and YOLO11."""

from dataclasses import dataclass

from trt_infer_ros.images.preprocessing import Preprocessing
from trt_infer_ros.models.heads.layout_heads import OneOutputHead
from trt_infer_ros.models.heads.shapes import cell_counts
from trt_infer_ros.models.heads.ultralytics import is_detector, is_end_to_end, is_rtdetr
from trt_infer_ros.models.signature import Signature


@dataclass(frozen=True)
class YoloV8(OneOutputHead):
    """One output [batch, 4 + classes, anchors]: centre and size in pixels, and probabilities."""

    name = "yolov8"
    preprocessing = Preprocessing()
    score_threshold = 0.25
    iou_threshold = 0.45
    channel_axis = 1

    @classmethod
    def read(cls, signature: Signature) -> "YoloV8 | None":
        # YOLOv9, unless it is converted, puts one or two auxiliary outputs before its main one.
        outputs = signature.outputs
        if not 1 <= len(outputs) <= 3 or len(set(signature.output_shapes)) > 1:
            return None
        output = outputs[-1]
        if len(output.shape) != 3:
            return None
        _, channels, anchors = output.shape
        named = signature.named_classes
        if channels is None and named and anchors not in (6, 4 + named, 5 + named):
            channels = 4 + named
        if not channels or channels <= 4:
            return None
        # Other families put the anchors first, and there are usually more of them than classes.
        anchors_last = anchors is None or anchors > channels or anchors in cell_counts(signature)
        if anchors_last or channels == 4 + named:
            return cls(output.name, channels - 4)
        return None

    def is_certain(self, signature: Signature) -> bool:
        return (
            is_detector(signature)
            and not is_end_to_end(signature)
            and not is_rtdetr(signature)
            # With every size open, names alone could as well be YOLOv5's.
            and (any(signature.outputs[0].shape[1:]) or "task" in signature.metadata)
        )
