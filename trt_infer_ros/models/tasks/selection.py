"""Which candidates are reported."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from trt_infer_ros.errors import SettingsError, did_you_mean
from trt_infer_ros.settings.parsers import shortened


class Detail(IntEnum):
    """How much of a result is wanted. A GPU leaves out the rest, which is large."""

    OBJECTS = 0  # a label map or a depth map comes empty
    IMAGES = 1  # those maps, and all the masks in one image
    ALL = 2  # each object's own mask


@dataclass(frozen=True, kw_only=True, eq=False)
class Selection:
    """The thresholds and classes in force. It never changes, so any thread may read it."""

    score_threshold: float
    iou_threshold: float
    max_detections: int
    wanted: np.ndarray  # bool [classes]
    detail: Detail = Detail.ALL
    by_class: np.ndarray | None = None  # float32 [classes], in place of `score_threshold`
    model: Any = None  # where prompts are the classes: the `Model` that has those in force

    @cached_property
    def thresholds(self) -> np.ndarray:
        """float32 [classes]: the score that each must be over. It is infinite if not wanted."""
        scores = self.score_threshold if self.by_class is None else self.by_class
        return np.where(self.wanted, scores, np.inf).astype(np.float32)

    @property
    def lowest_threshold(self) -> float:
        if self.by_class is None:
            return self.score_threshold
        return float(self.by_class.min())

    @cached_property
    def by_detail(self) -> dict[Detail, "Selection"]:
        """The same copies for every batch, so that a device sees that nothing has changed."""
        return {detail: replace(self, detail=detail) for detail in Detail}

    def down_to(self, score: float) -> "Selection":
        """A copy in which no class has a threshold above `score`."""
        by_class = self.by_class
        if by_class is not None:
            by_class = np.minimum(by_class, np.float32(score))
        return replace(self, score_threshold=min(self.score_threshold, score), by_class=by_class)


def wanted_classes(
    classes: Sequence[str], names: Sequence[str], option: str = "classes"
) -> np.ndarray:
    """A mask over `names` from names or indices; no classes means all of them."""
    if not classes:
        return np.ones(len(names), bool)
    if not names:
        raise SettingsError(f"this model's results have no classes.\nLeave {option} out.")
    wanted = np.zeros(len(names), bool)
    by_name: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        by_name.setdefault(name.lower(), []).append(index)
    for word in classes:
        indices = by_name.get(word.lower())
        # int() refuses thousands of digits.
        if not indices and word.isdecimal() and len(word) < 100 and int(word) < len(names):
            indices = [int(word)]
        if not indices:
            shown = shortened(word)
            raise SettingsError(
                f"the model has no class '{shown}'.{did_you_mean(shown, names)}\n"
                f"In {option}, use indices from 0 to {len(names) - 1}, "
                f"or names such as {', '.join(names[1:4] or names)}."
            )
        wanted[indices] = True
    return wanted
