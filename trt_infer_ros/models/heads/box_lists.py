"""Models that choose their own boxes, and list corners, scores and classes in three outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trt_infer_ros.images.preprocessing import Preprocessing
from trt_infer_ros.models.heads.base import Candidates, Certainty, Head, listed
from trt_infer_ros.models.heads.detr import rtdetr_normalisation
from trt_infer_ros.models.heads.shapes import may_be
from trt_infer_ros.models.signature import Signature, Tensor


def _three_lists(outputs: Sequence[Tensor]) -> tuple[str, str, str] | None:
    """The names of the boxes, scores and classes. Types tell the last two apart, or else names."""
    boxes = [each for each in outputs if may_be(each, None, 4)]
    pair = [each for each in outputs if len(each.shape) == 2]
    if (len(outputs), len(boxes), len(pair)) != (3, 1, 2) or not may_be(pair[1], pair[0].shape[1]):
        return None

    def likeness(tensor: Tensor) -> tuple[bool, bool]:
        return tensor.dtype.startswith("float"), "score" in tensor.name.lower()

    classes, scores = sorted(pair, key=likeness)
    told_apart = likeness(scores) > likeness(classes)
    return (boxes[0].name, scores.name, classes.name) if told_apart else None


@dataclass(frozen=True)
class _BoxList(Head):
    boxes: str
    scores: str
    classes: str
    num_classes: int

    def decode(
        self, outputs: Mapping[str, np.ndarray], size: tuple[int, int], threshold: float
    ) -> Candidates:
        return listed(outputs[self.boxes], outputs[self.scores], outputs[self.classes], threshold)


@dataclass(frozen=True)
class RtDetr(_BoxList):
    """RT-DETR, D-FINE and DEIM from their own repositories.

    A second input [batch, 2] holds the width and height that the boxes are scaled to.
    """

    name = "rtdetr"
    preprocessing = Preprocessing(resize="stretch")
    normalisation = Certainty.LIKELY
    score_threshold = 0.5

    sizes: str | None  # an engine built here has them as a constant

    @classmethod
    def read(cls, signature: Signature) -> "RtDetr | None":
        lists = _three_lists(signature.outputs)
        sizes = next((each.name for each in signature.other_inputs if may_be(each, 2)), None)
        return cls(*lists, signature.named_classes, sizes) if lists else None

    def is_certain(self, signature: Signature) -> bool:
        # Many detectors end in boxes, scores and labels; few ask for the sizes.
        return self.sizes is not None

    def normalisation_by_backbone(self, signature: Signature) -> Certainty:
        return rtdetr_normalisation(signature)

    def constant_inputs(self, size: tuple[int, int]) -> dict[str, np.ndarray]:
        # The network's size, not the camera's: boxes then return to the source like any others.
        return {self.sizes: np.array(size)} if self.sizes else {}


@dataclass(frozen=True)
class Torchvision(_BoxList):
    """torchvision's SSD, Faster R-CNN, RetinaNet and FCOS, which normalise by themselves."""

    name = "torchvision"
    batched = False
    preprocessing = Preprocessing()
    score_threshold = 0.5

    @classmethod
    def read(cls, signature: Signature) -> "Torchvision | None":
        lists = _three_lists([replace(each, shape=(1, *each.shape)) for each in signature.outputs])
        return cls(*lists, signature.named_classes) if lists else None


@dataclass(frozen=True)
class EfficientNms(_BoxList):
    """TensorRT's EfficientNMS, in which a fourth output [batch, 1] counts the rows in use."""

    name = "efficient_nms"
    preprocessing = Preprocessing()  # that of the YOLOs, which it is mostly added to
    normalisation = Certainty.LIKELY
    score_threshold = 0.25

    count: str

    @classmethod
    def read(cls, signature: Signature) -> "EfficientNms | None":
        outputs = signature.outputs
        counts = [each for each in outputs if may_be(each, 1) and each.dtype.startswith("int")]
        if not counts:
            return None
        # The classes look the same where their size is open or 1. The plugin puts the count first.
        count = max(counts, key=lambda each: (each.shape[1] == 1, "num" in each.name.lower()))
        lists = _three_lists([each for each in outputs if each != count])
        return cls(*lists, signature.named_classes, count.name) if lists else None

    def decode(
        self, outputs: Mapping[str, np.ndarray], size: tuple[int, int], threshold: float
    ) -> Candidates:
        used = max(int(outputs[self.count][0]), 0)
        return super().decode({n: values[:used] for n, values in outputs.items()}, size, threshold)
