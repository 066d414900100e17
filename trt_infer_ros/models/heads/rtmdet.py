"""MMDetection's RTMDet, as MMDeploy exports it: with its suppression."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from trt_infer_ros.images.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from trt_infer_ros.models.heads.base import Candidates, Head, listed
from trt_infer_ros.models.heads.shapes import may_be
from trt_infer_ros.models.heads.values import are_indices
from trt_infer_ros.models.signature import Signature


@dataclass(frozen=True)
class RtmDet(Head):
    """`dets` [batch, rows, 5] holds corners and a score, and `labels` [batch, rows] the classes.

    The number of rows may change with every batch. A row that is not in use scores 0.
    """

    name = "rtmdet"
    preprocessing = Preprocessing(
        resize="corner", channel_order="bgr", mean=IMAGENET_MEAN[::-1], std=IMAGENET_STD[::-1]
    )
    score_threshold = 0.3

    rows: str
    classes: str
    num_classes: int

    @classmethod
    def read(cls, signature: Signature) -> "RtmDet | None":
        if sorted(signature.output_ranks) != [2, 3]:
            return None
        classes, rows = sorted(signature.outputs, key=lambda output: len(output.shape))
        if not may_be(rows, classes.shape[1], 5):
            return None
        return cls(rows.name, classes.name, signature.named_classes)

    def is_certain(self, signature: Signature) -> bool:
        # MMDeploy gives every detector these outputs, and leaves out their preprocessing.
        return False

    def fault(self, outputs: Mapping[str, np.ndarray]) -> str | None:
        values = outputs[self.rows].shape[1]
        if values != 5:  # MMRotate's have an angle too
            return f"its rows have {values} values, not 5"
        if not are_indices(outputs[self.classes]):
            return "its classes are not whole numbers"
        return None

    def decode(
        self, outputs: Mapping[str, np.ndarray], size: tuple[int, int], threshold: float
    ) -> Candidates:
        rows = outputs[self.rows]
        return listed(rows[:, :4], rows[:, 4], outputs[self.classes], threshold)
