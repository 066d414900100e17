"""An end-to-end model's choice of objects, from its maps: the reference of kernels/pairs.cu."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trt_infer_ros.models.heads.base import TopK, sigmoid


class Chosen(NamedTuple):
    """Some of one level's items in their order, each with a class. An item may come twice."""

    items: np.ndarray
    class_ids: np.ndarray
    scores: np.ndarray


def best_pairs(levels: Sequence[np.ndarray], top: TopK, threshold: float) -> list[Chosen]:
    """The best pairs of an item and a class, over all levels. Each is logits [items, classes]."""
    starts = np.cumsum([0, *map(len, levels)])
    # No item outside the best can hold one of the best pairs.
    items = _best(sigmoid(np.concatenate([each.max(axis=1) for each in levels])), top, threshold)
    by_level = np.split(items, np.searchsorted(items, starts[1:-1]))
    logits = np.concatenate(
        [level[own - start] for level, own, start in zip(levels, by_level, starts, strict=False)]
    )
    scores = sigmoid(logits)
    if top.every_class:
        rows, class_ids = np.divmod(_best(scores.ravel(), top, threshold), logits.shape[1])
    else:
        rows = np.arange(len(items))
        class_ids = logits.argmax(axis=1)
    places = np.split(np.arange(len(rows)), np.searchsorted(items[rows], starts[1:-1]))
    return [
        Chosen(items[rows[own]] - start, class_ids[own], scores[rows[own], class_ids[own]])
        for own, start in zip(places, starts, strict=False)
    ]


def _best(scores: np.ndarray, top: TopK, threshold: float) -> np.ndarray:
    """The places of the highest scores over the threshold, ascending. Ties go to the first."""
    passed = np.flatnonzero(scores > threshold)
    return np.sort(passed[np.argsort(-scores[passed], kind="stable")[: top.limit]])
