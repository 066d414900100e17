"""An end-to-end model's choice of objects, from its maps: the reference of kernels/pairs.cu."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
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
    bounds = list(pairwise(accumulate(map(len, levels), initial=0)))
    # No item outside the best can hold one of the best pairs.
    highest: np.ndarray = np.concatenate([level.max(axis=1) for level in levels])
    items = _best(sigmoid(highest), top, threshold)
    parts = []
    for level, (start, end) in zip(levels, bounds, strict=True):
        own = (items >= start) & (items < end)
        parts.append(level[items[own] - start])
    logits: np.ndarray = np.concatenate(parts)
    scores = sigmoid(logits)
    if top.every_class:
        pairs = _best(scores.ravel(), top, threshold)
        rows = pairs // logits.shape[1]
        class_ids = pairs % logits.shape[1]
    else:
        rows = np.arange(len(items))
        class_ids = logits.argmax(axis=1)
    found = Chosen(items[rows], class_ids, scores[rows, class_ids])
    return [_within(found, start, end) for start, end in bounds]


def _within(found: Chosen, start: int, end: int) -> Chosen:
    """Those of one level, with their items counted from its first."""
    own = (found.items >= start) & (found.items < end)
    return Chosen(found.items[own] - start, found.class_ids[own], found.scores[own])


def _best(scores: np.ndarray, top: TopK, threshold: float) -> np.ndarray:
    """The places of the highest scores over the threshold, ascending. Ties go to the first."""
    passed = np.flatnonzero(scores > threshold)
    best_first = np.argsort(-scores[passed], kind="stable")
    return np.sort(passed[best_first[: top.limit]])
