"""Two like tracks that have come so near that each may have taken the other's object."""

import math
from collections.abc import Iterator

import numpy as np

from trt_infer_ros.steps.tracking import looks
from trt_infer_ros.steps.tracking.kalman import (
    CENTRE,
    CENTRE_SPEED,
    ID,
    IDENTITY,
    JITTER,
    LOOK,
    SEEN_AT,
    SEEN_CENTRE,
    SEEN_LOOK,
    SIZE,
)

# In the boxes' sizes:
PARTED = 1.0  # the distance of two centres from which the meeting is over
DISTINCT = 0.15  # and from which a lone detection shows which of the two it is
OFF_COURSE = 0.1  # how far exact boxes may stray from their courses
JITTERS = 8.0  # and how much further noisy ones may, for each unit of their jitter
DRIFT = 0.5  # the share by which that slack grows, for each size of their way


class Meeting:
    """The two keep their ids if their looks tell them apart, or if both keep their courses."""

    def __init__(self, pair: np.ndarray, now_s: float) -> None:
        """`pair` are the two tracks, as predicted for now."""
        self.pair = pair  # as they were last; one that has ended has no id
        self.is_over = False
        self.has_strayed = False
        self._began_s = now_s
        self._size = np.maximum(pair[:, SIZE].mean(axis=0), 1)
        self._offset = self._between(pair[:, CENTRE])
        self._speed = self._between(pair[:, CENTRE_SPEED])
        if pair[0, SEEN_AT] == pair[1, SEEN_AT]:  # tracks run ahead of objects that slow down
            unseen_s = now_s - pair[0, SEEN_AT]
            self._offset = self._between(pair[:, SEEN_CENTRE]) + self._speed * unseen_s
        self._slack = OFF_COURSE + JITTERS * pair[:, JITTER].mean()
        self._was_one_hidden = False
        self._front: int | None = None  # which of them is known to hide the other

    def follow(self, pair: np.ndarray, now_s: float, ids: Iterator[int]) -> bool:
        """Puts the pair's ids right, in place. Returns whether they may be shown in this frame."""
        self.pair = pair
        is_seen = pair[:, SEEN_AT] == now_s
        if not is_seen.any():
            return False
        centres = np.where(is_seen[:, None], pair[:, SEEN_CENTRE], pair[:, CENTRE])
        offset = self._between(centres)
        way = self._speed * (now_s - self._began_s)
        slack = self._slack * (1 + DRIFT * math.hypot(*way))
        self.has_strayed |= math.dist(offset, self._offset + way) > slack
        is_sure = self._is_sure_by_motion(is_seen, math.hypot(*offset))

        are_swapped = looks.are_swapped(pair[:, LOOK], pair[:, SEEN_LOOK], is_seen)
        if are_swapped:
            pair[:, IDENTITY] = pair[::-1, IDENTITY]
            self.has_strayed = True
            self._front = None
        is_sure |= are_swapped is not None

        self.is_over = is_seen.all() and np.abs(offset).max() > PARTED
        has_one_ended = np.isinf(pair[:, SEEN_AT]).any()
        if not is_sure and (self.is_over or has_one_ended):
            for row in np.flatnonzero(is_seen):
                pair[row, ID] = next(ids)
                pair[row, LOOK] = np.nan
            is_sure = True
        if has_one_ended:
            self._front = int(is_seen.argmax())
        return is_sure

    def _is_sure_by_motion(self, is_seen: np.ndarray, distance: float) -> bool:
        if is_seen.all():
            self._was_one_hidden = False
            self._front = None
            return not self.has_strayed
        shown = int(is_seen.argmax())
        if not self._was_one_hidden and not self.has_strayed and distance > DISTINCT:
            self._front = shown
        self._was_one_hidden = True
        return shown == self._front

    def _between(self, vectors: np.ndarray) -> np.ndarray:
        """From the first to the second, in the boxes' sizes. A pan does not change it."""
        return np.asarray((vectors[1] - vectors[0]) / self._size)
