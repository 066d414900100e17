"""The results that are not lists of objects."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

MOST_IN_8_BITS = 255  # classes; the last value is for a pixel without one


@dataclass(frozen=True, slots=True, eq=False)
class LabelMap:
    """The class of each pixel of a frame."""

    labels: np.ndarray  # uint8 [height, width]; uint16 for more than 255 classes
    names: Sequence[str] = field(default=(), repr=False)  # the names of all the model's classes

    @property
    def unlabelled(self) -> int:
        """The value of a pixel that is filtered out, or that the model did not see."""
        return int(np.iinfo(self.labels.dtype).max)


def pixel_counts(result: LabelMap) -> dict[int, int]:
    """The number of pixels of each class that is present, by class id, the largest first."""
    counts = np.bincount(result.labels.ravel())[: len(result.names)]
    order = np.argsort(-counts, kind="stable").tolist()
    return {id_: int(counts[id_]) for id_ in order if counts[id_]}


def label_type(classes: int) -> np.dtype:
    return np.dtype(np.uint8 if classes <= MOST_IN_8_BITS else np.uint16)


@dataclass(frozen=True, slots=True, eq=False)
class DepthMap:
    """The depth at each pixel of a frame. It is NaN where the model did not see the frame."""

    values: np.ndarray  # float32 [height, width]
    is_metric: bool = True  # in metres; otherwise on the model's own scale, which may be inverse


class Tensors(Mapping[str, np.ndarray]):
    """A model's outputs for one frame by name, as the model gives them, less the batch axis."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = dict(arrays)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        shapes = (f"{name} {each.dtype}{list(each.shape)}" for name, each in self.items())
        return f"Tensors({', '.join(shapes)})"
