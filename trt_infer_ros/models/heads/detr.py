"""DETRs with two outputs: logits for each query, and boxes [batch, queries, 4] as fractions."""

from dataclasses import dataclass, replace

import numpy as np

from trt_infer_ros.images.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from trt_infer_ros.models.heads.base import BoxCoding, Certainty, ScoreCoding
from trt_infer_ros.models.heads.layout_heads import TwoOutputHead
from trt_infer_ros.models.heads.shapes import may_be
from trt_infer_ros.models.signature import CNN_STEM, Signature, Tensor


def _logits_and_boxes(signature: Signature) -> tuple[Tensor, Tensor] | None:
    """A DETR's two outputs. Where nothing tells them apart, the logits are the first."""
    if signature.output_ranks != [3, 3]:
        return None
    logits, boxes = sorted(signature.outputs, key=_likeness_to_boxes)
    if boxes.shape[2] == 4 and may_be(logits, boxes.shape[1], None) and logits.shape[2]:
        return logits, boxes
    return None


def _likeness_to_boxes(output: Tensor) -> tuple[bool, bool]:
    # With four logits both outputs end in 4, and only the name tells them apart.
    return output.shape[2] == 4, "box" in output.name.lower() or output.name == "dets"


def rtdetr_normalisation(signature: Signature) -> Certainty:
    """RT-DETR and D-FINE take 0 to 1, and start with a convolutional network.

    DEIMv2 S to X have the same tensors, but a vision transformer that takes ImageNet's values.
    """
    match signature.literal(CNN_STEM):
        case True:
            return Certainty.KNOWN
        case False:
            return Certainty.UNKNOWN
    return Certainty.LIKELY  # an engine does not show its first layers


@dataclass(frozen=True)
class Detr(TwoOutputHead):
    """The original DETR, whose last logit stands for no object."""

    name = "detr"
    preprocessing = Preprocessing(resize="stretch", mean=IMAGENET_MEAN, std=IMAGENET_STD)
    score_threshold = 0.5
    box_coding = BoxCoding.CENTRE_FRACTIONS
    score_coding = ScoreCoding.SOFTMAX_WITH_BACKGROUND

    mask: Tensor | None = None  # Hugging Face's pixel_mask

    @classmethod
    def read(cls, signature: Signature) -> "Detr | None":
        if not (pair := _logits_and_boxes(signature)):
            return None
        logits, boxes = pair
        classes = (logits.shape[2] or 0) - 1
        if classes <= 0:
            return None
        mask = signature.other_input(lambda tensor: len(tensor.shape) == 3)
        return cls(boxes.name, logits.name, classes, mask)

    def is_certain(self, signature: Signature) -> bool:
        # RT-DETR and RF-DETR have these shapes, with 300 queries and sigmoid scores.
        first, second = signature.outputs
        told_apart = _likeness_to_boxes(first) != _likeness_to_boxes(second)
        return first.shape[1] == 100 and told_apart and self.boxes != "dets"

    def constant_inputs(self, size: tuple[int, int]) -> dict[str, np.ndarray]:
        if not self.mask:
            return {}
        _, rows, columns = self.mask.shape
        return {self.mask.name: np.ones((rows or size[1], columns or size[0]))}


@dataclass(frozen=True)
class RtDetrHf(TwoOutputHead):
    """RT-DETR and D-FINE from Hugging Face, with a sigmoid for each class."""

    name = "rtdetr_hf"
    preprocessing = Preprocessing(resize="stretch")
    normalisation = Certainty.LIKELY
    score_threshold = 0.5
    box_coding = BoxCoding.CENTRE_FRACTIONS
    score_coding = ScoreCoding.SIGMOID

    @classmethod
    def read(cls, signature: Signature) -> "RtDetrHf | None":
        if not (pair := _logits_and_boxes(signature)):
            return None
        logits, boxes = pair
        return cls(boxes.name, logits.name, logits.shape[2] or 0)

    def is_certain(self, signature: Signature) -> bool:
        # Other DETRs there have the same names and shapes, and want a normalised input.
        return False

    def normalisation_by_backbone(self, signature: Signature) -> Certainty:
        return rtdetr_normalisation(signature)


@dataclass(frozen=True)
class RfDetr(RtDetrHf):
    """RF-DETR: the boxes in `dets`, then the logits in `labels`.

    Every logit counts as a class. Which of them is unused depends on the checkpoint, and training
    keeps that one's score low.
    """

    name = "rfdetr"
    preprocessing = Detr.preprocessing
    normalisation = Certainty.KNOWN

    @classmethod
    def read(cls, signature: Signature) -> RtDetrHf | None:
        # Its boxes come first, which matters when there are four logits and the names are new.
        return super().read(replace(signature, outputs=signature.outputs[::-1]))

    def is_certain(self, signature: Signature) -> bool:
        return (self.boxes, self.scores) == ("dets", "labels")
