"""What every model family provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Any, ClassVar, NamedTuple

import numpy as np

from trt_infer_ros.images.preprocessing import Preprocessing
from trt_infer_ros.models.signature import Signature


class Candidates(NamedTuple):
    """Each item that scores over the threshold, with its best class, in the model's order."""

    boxes: np.ndarray  # float32 [n, 4], corners in input pixels
    scores: np.ndarray
    class_ids: np.ndarray


class _WithColumns(Candidates):
    """Programs unpack three fields, so further columns are attributes."""


def with_columns(found: Candidates, **columns: np.ndarray) -> Candidates:
    """The same candidates, with more about each, in the pixels of the model's input.

    `anchors` [n] is each one's place in the model's output. An oriented head adds `angles` [n], and
    a pose head `keypoints` [n, k, 3]. A segmenter adds `coefficients` [n, p], which weigh
    `prototypes` [p, rows, columns] into the logits of each mask over the whole input.
    """
    more = _WithColumns(*found)
    vars(more).update(getattr(found, "__dict__", {}), **columns)
    return more


class ScoreCoding(IntEnum):
    """How an item's channels give its score and its class."""

    PROBABILITY = 0
    SIGMOID = 1
    SOFTMAX_WITH_BACKGROUND = 2  # over one more channel than there are classes
    OBJECTNESS = 3  # a probability, which multiplies those of the classes after it
    SCORE_THEN_CLASS = 4  # two channels: a probability and a class's index


class BoxCoding(IntEnum):
    """How an item's four channels give its box."""

    CENTRE_PIXELS = 0
    CENTRE_FRACTIONS = 1
    SIDE_DISTRIBUTIONS = 2  # for each side, 16 logits over its distance from the cell's centre
    CORNER_PIXELS = 3
    CELL_OFFSETS = 4  # in cells, the size as a logarithm; the grids of strides 8 to 64 in a row
    SIDE_DISTANCES = 5  # each side's distance from the cell's centre, in cells
    MAP_OFFSETS = 6  # as CELL_OFFSETS, for one grid whose rows and columns are axes of the output


class Channels(NamedTuple):
    """A run of channels in an output. Its other axes, after the batch, count the items."""

    output: str
    axis: int
    first: int = 0

    def of(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """One frame's values from the first channel on, with the channels as the last axis."""
        return np.moveaxis(outputs[self.output], self.axis - 1, -1)[..., self.first :]


class ExtraKind(IntEnum):
    """What an item has besides its box and its scores. A keypoint has that many channels."""

    ANGLE = 1
    POINTS = 2  # x and y of each keypoint
    SCORED_POINTS = 3  # x, y and a probability
    COEFFICIENTS = 4  # of the prototypes of masks


class Extras(NamedTuple):
    """Those channels.

    Beside SIDE_DISTRIBUTIONS they are as YOLOv8's convolutions give them, and beside SIDE_DISTANCES
    as YOLO26's do.
    """

    kind: ExtraKind
    channels: Channels
    length: int  # in channels
    prototypes: str | None = None  # the output [batch, coefficients, rows, columns]


class TopK(NamedTuple):
    """Only the best pairs of an item and a class count, among all of a head's SIGMOID layouts."""

    limit: int
    every_class: bool  # an item may be listed under several classes, and not only its best


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Where one set of items keeps its boxes and scores: all that the GPU kernel needs."""

    boxes: Channels
    scores: Channels
    box_coding: BoxCoding
    score_coding: ScoreCoding
    extras: Extras | None = None
    top: TopK | None = None

    def scores_of(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """One frame's score channels, without any extras that follow them."""
        scores = self.scores.of(outputs)
        if self.extras:
            extras = self.extras.channels
            if extras.output == self.scores.output and extras.first > self.scores.first:
                return scores[..., : extras.first - self.scores.first]
        return scores


class Certainty(Enum):
    """How sure it is that a model takes the mean and std of its head's preprocessing."""

    KNOWN = "known"
    LIKELY = "likely"  # most models with these outputs do, so a trial need only confirm it
    UNKNOWN = "unknown"


class Head(ABC):
    """Recognises one family of models, and decodes its outputs on the device's thread."""

    name: ClassVar[str]
    task: ClassVar[str] = "detect"  # or another that is registered in tasks/
    batched: ClassVar[bool] = True  # false if the outputs have no batch axis, whatever they declare
    preprocessing: Preprocessing
    normalisation: ClassVar[Certainty] = Certainty.KNOWN  # by the family alone
    score_threshold: float
    iou_threshold: ClassVar[float] = 1.0  # no overlap exceeds 1, so nothing is suppressed
    num_classes: int  # 0 where the outputs hold class indices, and so do not tell how many exist

    @classmethod
    @abstractmethod
    def read(cls, signature: Signature) -> "Head | None":
        """This head, if the outputs can be read that way."""

    def is_certain(self, signature: Signature) -> bool:
        """False where another family has the same shapes, so that the user must name the head."""
        return True

    def is_shown_by(self, outputs: Mapping[str, np.ndarray]) -> bool:
        """Whether one photo's outputs show this family for certain, where the shapes do not."""
        return False

    def fault(self, outputs: Mapping[str, np.ndarray]) -> str | None:
        """Why one photo's outputs cannot be of this family, if they cannot."""
        return None

    def with_values(self, photos: Sequence[Mapping[str, np.ndarray]]) -> "Head":
        """This head for a model that gives these outputs, if they change the reading."""
        return self

    def normalisation_by_backbone(self, signature: Signature) -> Certainty:
        """`normalisation`, unless the model's first layers tell more."""
        return self.normalisation

    def all_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """The names of the result's classes, from those of the model's own."""
        return names

    def with_names(self, count: int) -> "Head":
        """This head for a model whose classes have `count` names, if that changes the reading."""
        return self

    def constant_inputs(self, size: tuple[int, int]) -> dict[str, np.ndarray]:
        """One frame's value for each input besides the image, for an image of `size`."""
        return {}

    @abstractmethod
    def decode(
        self, outputs: Mapping[str, np.ndarray], size: tuple[int, int], threshold: float
    ) -> Any:
        """Decodes one frame's float32 outputs, for an input of `size` (width, height).

        It gives `Candidates`, or for those tasks a `LabelMap`, a `DepthMap` or named arrays.
        """

    def layouts(self) -> tuple[Layout, ...]:
        """The same decoding, described for the GPU. Without it, `decode` runs on the CPU."""
        return ()


def corners(centred: np.ndarray) -> np.ndarray:
    """Boxes [n, 4] as their corners, from their centres and sizes."""
    centre = centred[:, :2]
    half = centred[:, 2:] / 2
    return np.concatenate([centre - half, centre + half], axis=1)


def centres_and_sizes(boxes: np.ndarray) -> np.ndarray:
    """The reverse of `corners`."""
    starts, ends = np.split(boxes, 2, axis=1)
    return np.hstack([(starts + ends) / 2, ends - starts])


def listed(
    boxes: np.ndarray, scores: np.ndarray, class_ids: np.ndarray, threshold: float
) -> Candidates:
    """Candidates from a model that has already chosen each item's class."""
    passed = np.flatnonzero(scores > threshold)
    # Clipped so that nonsense stays out of range when it becomes an integer.
    indices = np.rint(class_ids[passed]).clip(-1, 1 << 30).astype(np.int64)
    return with_columns(Candidates(boxes[passed], scores[passed], indices), anchors=passed)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * logits)  # this form cannot overflow


def softmax(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=axis, keepdims=True))
    return powers / powers.sum(axis=axis, keepdims=True)
