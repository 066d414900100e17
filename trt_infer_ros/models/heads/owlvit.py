"""OWL-ViT, whose classes are prompts, with the NumPy reference of kernels/prompts.cu."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from trt_infer_ros.images.preprocessing import Preprocessing
from trt_infer_ros.models.heads.base import Candidates, Head
from trt_infer_ros.models.heads.detr import RtDetrHf
from trt_infer_ros.models.signature import Signature

FEATURES = "owlvit_features"
BOXES = "pred_boxes"
LOGITS = "logits"  # no output of the model: they are made from the features and the prompts
EMBEDDING = 512  # a patch's first channels. A shift and a scale for its logits follow
CHANNELS = EMBEDDING + 2
CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_STD = (0.26862954, 0.26130258, 0.27577711)


def _no_prompts() -> np.ndarray:
    return np.zeros((1, EMBEDDING), np.float32)


@dataclass(frozen=True)
class OwlVit(Head):
    """The built-in OWL-ViT: each patch has a box, and an embedding to compare with the prompts'."""

    name = "owlvit"
    preprocessing = Preprocessing(size=(768, 768), resize="stretch", mean=CLIP_MEAN, std=CLIP_STD)
    score_threshold = 0.1
    iou_threshold = 0.45
    num_classes = 0

    vectors: np.ndarray = field(default_factory=_no_prompts, compare=False)  # [prompts, EMBEDDING]

    @classmethod
    def read(cls, signature: Signature) -> "OwlVit | None":
        if set(signature.output_names) != {FEATURES, BOXES}:
            return None
        return cls() if signature.output_named(FEATURES).shape[2:] == (CHANNELS,) else None

    @staticmethod
    def for_logits(classes: int) -> Head:
        """The head that goes on from LOGITS [batch, patches, classes]."""
        return RtDetrHf(BOXES, LOGITS, classes)

    def logits(self, features: np.ndarray) -> np.ndarray:
        """[patches, prompts], from one frame's features."""
        embeddings, shifts, scales = np.split(features, [EMBEDDING, EMBEDDING + 1], axis=1)
        lengths = np.linalg.norm(embeddings, axis=1, keepdims=True) + 1e-6
        positive_scales = np.maximum(scales, 0) + np.exp(np.minimum(scales, 0))  # ELU, plus 1
        return (embeddings @ self.vectors.T / lengths + shifts) * positive_scales

    def decode(
        self, outputs: Mapping[str, np.ndarray], size: tuple[int, int], threshold: float
    ) -> Candidates:
        scored = {BOXES: outputs[BOXES], LOGITS: self.logits(outputs[FEATURES])}
        return self.for_logits(len(self.vectors)).decode(scored, size, threshold)
