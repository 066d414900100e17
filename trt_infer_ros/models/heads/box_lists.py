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
    boxes = []
    pair = []  # the scores and the classes
    for output in outputs:
        if may_be(output, None, 4):
            boxes.append(output)
        elif len(output.shape) == 2:
            pair.append(output)
    if len(outputs) != 3 or len(boxes) != 1 or len(pair) != 2:
        return None
    if not may_be(pair[1], pair[0].shape[1]):
        return None

    def likeness(tensor: Tensor) -> tuple[bool, bool]:
        return tensor.dtype.startswith("float"), "score" in tensor.name.lower()

    classes, scores = sorted(pair, key=likeness)
    if likeness(scores) == likeness(classes):
        return None
    return boxes[0].name, scores.name, classes.name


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
        if not lists:
            return None
        sizes = signature.other_input(lambda tensor: may_be(tensor, 2))
        return cls(*lists, signature.named_classes, sizes.name if sizes else None)

    def is_certain(self, signature: Signature) -> bool:
        # Many detectors end in boxes, scores and labels; few ask for the sizes.
        return self.sizes is not None

    def normalisation_by_backbone(self, signature: Signature) -> Certainty:
        return rtdetr_normalisation(signature)

    def constant_inputs(self, size: tuple[int, int]) -> dict[str, np.ndarray]:
        # The network's size, not the camera's: boxes then return to the source like any others.
        if not self.sizes:
            return {}
        return {self.sizes: np.array(size)}


@dataclass(frozen=True)
class Torchvision(_BoxList):
    """torchvision's SSD, Faster R-CNN, RetinaNet and FCOS, which normalise by themselves."""

    name = "torchvision"
    batched = False
    preprocessing = Preprocessing()
    score_threshold = 0.5

    @classmethod
    def read(cls, signature: Signature) -> "Torchvision | None":
        batched = [replace(each, shape=(1, *each.shape)) for each in signature.outputs]
        lists = _three_lists(batched)
        if not lists:
            return None
        return cls(*lists, signature.named_classes)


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
        counts = []
        for output in outputs:
            if may_be(output, 1) and output.dtype.startswith("int"):
                counts.append(output)
        if not counts:
            return None
        # The classes look the same where their size is open or 1. The plugin puts the count first.
        count = max(counts, key=lambda each: (each.shape[1] == 1, "num" in each.name.lower()))
        lists = _three_lists([each for each in outputs if each != count])
        if not lists:
            return None
        return cls(*lists, signature.named_classes, count.name)

    def decode(
        self, outputs: Mapping[str, np.ndarray], size: tuple[int, int], threshold: float
    ) -> Candidates:
        used = max(int(outputs[self.count][0]), 0)
        in_use = {name: values[:used] for name, values in outputs.items()}
        return super().decode(in_use, size, threshold)
