"""YOLOv5 and YOLOv7."""

from dataclasses import dataclass

from trt_infer_ros.images.preprocessing import Preprocessing
from trt_infer_ros.models.heads.base import ScoreCoding
from trt_infer_ros.models.heads.layout_heads import OneOutputHead
from trt_infer_ros.models.heads.shapes import anchor_counts
from trt_infer_ros.models.signature import Signature


@dataclass(frozen=True)
class YoloV5(OneOutputHead):
    """One output [batch, anchors, 5 + classes]: centre, size, objectness and probabilities."""

    name = "yolov5"
    preprocessing = Preprocessing()
    score_threshold = 0.25
    iou_threshold = 0.45
    score_coding = ScoreCoding.OBJECTNESS

    @classmethod
    def read(cls, signature: Signature) -> "YoloV5 | None":
        # Older exports also keep each level's map, [batch, 3, rows, columns, 5 + classes].
        outputs = [output for output in signature.outputs if len(output.shape) != 5]
        if len(outputs) != 1 or len(outputs[0].shape) != 3:
            return None
        _, anchors, channels = outputs[0].shape
        if not channels or channels <= 5:
            return None
        anchors_first = anchors is None or anchors > channels or anchors in anchor_counts(signature)
        if not anchors_first:
            return None
        return cls(outputs[0].name, channels - 5)

    def is_certain(self, signature: Signature) -> bool:
        # YOLOX has the same channels, with one anchor to a cell.
        anchors = signature.output_named(self.output).shape[1]
        if anchors in anchor_counts(signature):
            return True
        own_metadata = signature.metadata.keys() == {"stride", "names"}
        return own_metadata and signature.named_classes == self.num_classes
