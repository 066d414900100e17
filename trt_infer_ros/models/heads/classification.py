"""Classifiers: one output [batch, classes] of logits or probabilities, for the whole frame."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from trt_infer_ros.images.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from trt_infer_ros.models.heads.base import Candidates, Certainty, Head, listed, sigmoid, softmax
from trt_infer_ros.models.signature import PROBABILITIES, Signature

EMBEDDING_STEP = 64  # the lengths of embeddings are multiples of it, and few class counts are
_ULTRALYTICS = Preprocessing(size=(224, 224), resize="crop")


@dataclass(frozen=True)
class Classification(Head):
    """With a single output value, that is the score of one class, or of the second of two."""

    name = "classification"
    task = "classify"
    normalisation = Certainty.UNKNOWN
    score_threshold = 0.01

    output: str
    num_classes: int
    gives_probabilities: bool = False  # otherwise only a sum of 1 shows that they are not logits
    preprocessing: Preprocessing = Preprocessing(  # noqa: RUF009 - it is frozen
        size=(224, 224), resize="stretch", mean=IMAGENET_MEAN, std=IMAGENET_STD
    )

    @classmethod
    def read(cls, signature: Signature) -> "Classification | None":
        if len(signature.outputs) != 1 or signature.gives_a_decision:
            return None
        shape = signature.outputs[0].shape
        if signature.gives_a_scalar:
            shape = (1,)
        if not shape:
            return None
        if len(shape) == 1:  # one value for each frame, or the classes of the only frame
            shape = (1, *shape) if signature.lacks_batch_axis else (*shape, 1)
        _, classes, *rest = shape
        if not classes or rest not in ([], [1, 1]):
            return None
        head = cls(signature.outputs[0].name, classes, signature.literal(PROBABILITIES) is True)
        if signature.metadata.get("task") == "classify":
            return replace(head, preprocessing=_ULTRALYTICS)
        return head

    def is_certain(self, signature: Signature) -> bool:
        # A list of detections, such as YOLOv7's [n, 7], has two axes as well.
        task = signature.metadata.get("task")
        has_classes = self.gives_probabilities or signature.named_classes == self.num_classes
        may_be_embedding = self.num_classes % EMBEDDING_STEP == 0 and not has_classes
        return task == "classify" or (self.num_classes >= 100 and not (task or may_be_embedding))

    def fault(self, outputs: Mapping[str, np.ndarray]) -> str | None:
        values = outputs[self.output]
        is_unit = abs(np.linalg.norm(values) - 1) < 0.002 and abs(values.sum() - 1) > 0.1
        if is_unit and values.size >= EMBEDDING_STEP and not self.gives_probabilities:
            return "its output has a length of 1, as an embedding has"
        return None

    def with_names(self, count: int) -> "Classification":
        if self.num_classes == 1 and count == 2:
            return replace(self, num_classes=2)
        return self

    def decode(
        self, outputs: Mapping[str, np.ndarray], size: tuple[int, int], threshold: float
    ) -> Candidates:
        scores = outputs[self.output].reshape(-1)
        if len(scores) == 1:
            if not self.gives_probabilities:
                scores = sigmoid(scores)
            scores = np.concatenate([1 - scores, scores])[-self.num_classes :]
        elif not self.gives_probabilities and (scores.min() < 0 or abs(scores.sum() - 1) > 0.01):
            scores = softmax(scores)
        no_boxes = np.zeros((len(scores), 4), np.float32)
        return listed(no_boxes, scores, np.arange(len(scores)), threshold)
