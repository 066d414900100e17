"""RF-DETR's segmenters, which give a whole mask for each query."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trt_infer_ros.models.heads.base import Candidates, Head, with_columns
from trt_infer_ros.models.heads.detr import RfDetr, RtDetrHf
from trt_infer_ros.models.heads.shapes import may_be
from trt_infer_ros.models.signature import Signature

MASK_STRIDE = 4  # input pixels to a cell of a mask


@dataclass(frozen=True)
class RfDetrSeg(Head):
    """RF-DETR's two outputs, and logits [batch, queries, rows, columns] that span the input."""

    name = "rfdetr_seg"
    task = "segment"
    preprocessing = RfDetr.preprocessing
    score_threshold = RfDetr.score_threshold

    detector: RtDetrHf  # reads the boxes and their scores
    masks: str
    num_classes: int

    @classmethod
    def read(cls, signature: Signature) -> "RfDetrSeg | None":
        if sorted(signature.output_ranks) != [3, 3, 4]:
            return None
        masks = signature.outputs[signature.output_ranks.index(4)]
        others = tuple(output for output in signature.outputs if output != masks)
        detector = RfDetr.read(replace(signature, outputs=others))
        # Its pose models have four axes in their third output too.
        if not detector or "keypoint" in masks.name:
            return None
        queries = signature.output_named(detector.boxes).shape[1]
        if not may_be(masks, queries, None, None):
            return None
        return cls(detector, masks.name, detector.num_classes)

    def is_certain(self, signature: Signature) -> bool:
        if not self.detector.is_certain(signature):
            return False
        return self.masks == "masks" or self._has_mask_size(signature)

    def _has_mask_size(self, signature: Signature) -> bool:
        if not signature.image:
            return False
        height, width = signature.image.planar_shape[2:]
        if not height or not width:
            return False
        cells = signature.output_named(self.masks).shape[2:]
        return cells == (height // MASK_STRIDE, width // MASK_STRIDE)

    def decode(
        self, outputs: Mapping[str, np.ndarray], size: tuple[int, int], threshold: float
    ) -> Candidates:
        found: Any = self.detector.decode(outputs, size, threshold)
        planes = outputs[self.masks][found.anchors]
        own_plane = np.eye(len(planes), dtype=np.float32)
        return with_columns(found, coefficients=own_plane, prototypes=planes)
