"""Models with a value for every pixel, and the NumPy reference of kernels/maps.cu."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.preprocessing import Preprocessing
from trt_infer_ros.models.heads.base import Certainty, Head, sigmoid, softmax
from trt_infer_ros.models.heads.values import are_indices, are_probabilities
from trt_infer_ros.models.signature import Signature, Tensor
from trt_infer_ros.models.tasks.base import HIGHEST_SCORE, IMPOSSIBLE
from trt_infer_ros.results.maps import DepthMap, LabelMap
from trt_infer_ros.results.sampling import Axis, interpolate

STRETCHED = Preprocessing(resize="stretch")
MOST_DISTORTION = math.log(1.3)  # between the shapes of a map and of the input


class MapCoding(IntEnum):
    """What a semantic model's values are."""

    LOGITS = 0
    PROBABILITIES = 1
    LABELS = 2


@dataclass(frozen=True, kw_only=True)
class MapHead(Head):
    """One output that is a grid over the input. The GPU's kernels read these fields."""

    normalisation = Certainty.UNKNOWN

    output: str
    channel_axis: int  # 1 or 3; 0 if it has none
    is_stated: bool  # by Ultralytics' metadata, which also settles the preprocessing
    num_classes: int = 0
    score_threshold: float = 0.0
    preprocessing: Preprocessing = STRETCHED

    def is_certain(self, signature: Signature) -> bool:
        return self.is_stated

    def planes(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """One frame's [channels, rows, columns]."""
        values = outputs[self.output]
        if not self.channel_axis:
            return values[np.newaxis]
        return np.moveaxis(values, self.channel_axis - 1, 0)


@dataclass(frozen=True, kw_only=True)
class Semantic(MapHead):
    """A plane for each class, one plane for the foreground, or whole numbers that are classes."""

    name = "semantic"
    task = "semantic"

    coding: MapCoding

    @classmethod
    def read(cls, signature: Signature) -> "Semantic | None":
        # Auxiliary outputs, as torchvision's and U2-Net's, follow the main one.
        output = signature.outputs[0]
        axis = _channel_axis(signature, output)
        is_stated = signature.metadata.get("task") == cls.task
        if axis is None or len(set(signature.output_shapes)) > 1:
            return None
        if "task" in signature.metadata and not is_stated:
            return None
        head = cls(
            output=output.name, channel_axis=axis, is_stated=is_stated, coding=MapCoding.LOGITS
        )
        if is_stated:
            head = replace(head, preprocessing=Preprocessing())
        planes = 1
        if axis:
            planes = output.shape[axis] or 0
        if signature.gives_a_decision and planes <= 1:
            return replace(head, coding=MapCoding.LABELS, num_classes=signature.named_classes)
        return head._with_planes(planes)

    def _with_planes(self, planes: int) -> "Semantic":
        return replace(self, num_classes=planes, score_threshold=0.5 if planes == 1 else 0.0)

    def with_values(self, photos: Sequence[Mapping[str, np.ndarray]]) -> "Semantic":
        """A plan does not say whether its graph ends in a sigmoid, a softmax or an argmax."""
        values = np.stack([self.planes(each) for each in photos])
        planes = values.shape[1]
        if self.coding == MapCoding.LABELS:
            return self
        if are_probabilities(values):
            return replace(self._with_planes(planes), coding=MapCoding.PROBABILITIES)
        if planes == 1 and values.min() >= 0 and are_indices(values):
            return replace(self._with_planes(0), coding=MapCoding.LABELS)
        return self._with_planes(planes)

    def with_names(self, count: int) -> "Semantic":
        if count == 2:
            return replace(self, num_classes=2)
        return self

    def all_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(names) > 1:
            return names
        if names == ("0",):
            return "background", "foreground"
        return "background", names[0]

    def decode(
        self, outputs: Mapping[str, np.ndarray], size: tuple[int, int], threshold: float
    ) -> LabelMap:
        planes = self.planes(outputs)
        if self.coding == MapCoding.LABELS:
            return LabelMap(np.rint(planes[0]))
        _, rows, columns = planes.shape
        if (columns, rows) != size:
            width, height = size
            down = Axis.spanning(rows, height).positions(0, height)
            across = Axis.spanning(columns, width).positions(0, width)
            planes = interpolate(planes, down, across)
        are_logits = self.coding == MapCoding.LOGITS
        if len(planes) == 1:
            if not are_logits and planes.max() > HIGHEST_SCORE:
                raise InferenceError(IMPOSSIBLE)
            scores = sigmoid(planes[0]) if are_logits else planes[0]
            return LabelMap((scores > threshold).astype(np.int64))
        labels = planes.argmax(axis=0)
        if threshold > 0:
            if are_logits:
                planes = softmax(planes, axis=0)
            labels[planes.max(axis=0) <= threshold] = -1
        return LabelMap(labels)


class MetricDepth(MapHead):
    """One plane of metres."""

    name = "depth"
    task = "depth"

    @classmethod
    def read(cls, signature: Signature) -> "MetricDepth | None":
        named = list(signature.outputs)
        if len(named) > 1:
            named = [each for each in named if "depth" in each.name.lower()]
        if len(named) != 1 or signature.metadata.get("task", "depth") != "depth":
            return None
        output = named[0]
        axis = _channel_axis(signature, output)
        if axis is None or (axis and output.shape[axis] not in (1, None)):
            return None
        if signature.gives_a_decision:
            return None
        return cls(output=output.name, channel_axis=axis, is_stated="task" in signature.metadata)

    def fault(self, outputs: Mapping[str, np.ndarray]) -> str | None:
        planes = self.planes(outputs)
        if len(planes) > 1:
            return f"it has {len(planes)} planes, not one"
        if self.task == MetricDepth.task and np.median(planes) < 0:
            return "most of its values are negative, so they are not metres"
        return None

    def decode(
        self, outputs: Mapping[str, np.ndarray], size: tuple[int, int], threshold: float
    ) -> DepthMap:
        return DepthMap(self.planes(outputs)[0])


class RelativeDepth(MetricDepth):
    """One plane on a scale of the model's own, as MiDaS and Depth Anything give."""

    name = "relative_depth"
    task = "relative_depth"

    def is_certain(self, signature: Signature) -> bool:
        return False


@dataclass(frozen=True)
class Raw(Head):
    """Any model's outputs, undecoded. It fits every model, so it must be named."""

    name = "raw"
    task = "raw"
    preprocessing = STRETCHED
    normalisation = Certainty.UNKNOWN
    score_threshold = 0.0
    num_classes = 0

    outputs: tuple[str, ...]

    @classmethod
    def read(cls, signature: Signature) -> "Raw":
        return cls(signature.output_names)

    def decode(
        self, outputs: Mapping[str, np.ndarray], size: tuple[int, int], threshold: float
    ) -> Mapping[str, np.ndarray]:
        return outputs


def _channel_axis(signature: Signature, output: Tensor) -> int | None:
    """The axis beside the two that have the input's proportions. None if it is no map."""
    image = signature.image
    shape = output.shape
    if not image or len(shape) not in (3, 4) or signature.lacks_batch_axis:
        return None
    height, width = image.planar_shape[2:]
    usual = 3 if image.is_channels_last else 1

    def distortion(axis: int) -> float:
        rows, columns = (size for place, size in enumerate(shape) if place not in (0, axis))
        if 1 in (rows, columns):
            return math.inf
        if not (rows and columns and height and width):  # then a model keeps to its input's order
            return 0.0 if axis == usual else MOST_DISTORTION
        return abs(math.log(rows * width / (columns * height)))

    axis = 0
    if len(shape) == 4:
        axis = min((1, 3), key=distortion)
    if distortion(axis) <= MOST_DISTORTION:
        return axis
    return None
