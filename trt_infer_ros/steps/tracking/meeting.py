"""Two like tracks that have come so near that each may have taken the other's object."""

import math

import numpy as np

from trt_infer_ros.steps.tracking.boxes import sizes_of
from trt_infer_ros.steps.tracking.kalman import (
    CENTRE,
    CENTRE_SPEED,
    JITTER,
    SEEN_AT,
    SEEN_BOX,
    SEEN_CENTRE,
    SIZE,
)

# In the boxes' sizes:
PARTED = 1.0  # the distance of two centres from which the meeting is over
DISTINCT = 0.15  # and from which a lone detection shows which of the two it is
OFF_COURSE = 0.1  # how far exact boxes may stray from their courses
JITTERS = 4.0  # and how much further noisy ones may, for each unit of their jitter
DRIFT = 0.1  # the share by which that slack grows, for each size of their way
VAGUE_JITTERS = 20.0  # how far past each other two must be, to show that they did not turn
MOST_VAGUE = 0.5  # which is enough, whatever their jitter
OTHER_SIZE = 0.1  # the difference in size that tells exact boxes apart
SIZE_JITTERS = 2.0  # and how much more it takes, for each unit of their jitter
ONE_SIDE = 0.5  # the cosine down to which one is still on the same side of the other


class Meeting:
    """Their boxes show which is which if they differ in size, or while both keep their courses."""

    def __init__(self, pair: np.ndarray, now_s: float, *, has_strayed: bool = False) -> None:
        """`pair` are the two tracks, as predicted for now."""
        self.has_strayed = has_strayed
        self.is_sure = not has_strayed  # whether those that were last seen had their own objects
        self.is_over = False
        self.distance = 0.0
        self._began_s = now_s
        self._size = np.maximum(pair[:, SIZE].mean(axis=0), 1)
        self._jitter = float(pair[:, JITTER].mean())
        self._size_difference = 0.0 if has_strayed else _size_difference(pair)
        self._side = self._between(pair[:, SEEN_CENTRE])
        self._offset = self._between(pair[:, CENTRE])
        self._speed = self._between(pair[:, CENTRE_SPEED])
        if pair[0, SEEN_AT] == pair[1, SEEN_AT]:  # tracks run ahead of objects that slow down
            self._offset = self._side + self._speed * (now_s - pair[0, SEEN_AT])
        self._was_one_hidden = False
        self._front: int | None = None  # which of them is known to hide the other

    def follow(self, pair: np.ndarray, now_s: float) -> None:
        """Call it in each frame, after the tracks have got their detections."""
        is_seen = pair[:, SEEN_AT] == now_s
        if not is_seen.any():
            return
        offset = self._between(np.where(is_seen[:, None], pair[:, SEEN_CENTRE], pair[:, CENTRE]))
        self.distance = math.hypot(*offset)
        self.has_strayed |= self._is_off_course(offset, now_s)
        has_crossed = offset @ self._side < ONE_SIDE * self.distance * math.hypot(*self._side)
        if not is_seen.all():
            self._follow_lone(int(is_seen.argmax()), has_crossed)
            return
        self._was_one_hidden = False
        self._front = None
        self.is_over = np.abs(offset).max() > PARTED
        is_vague = has_crossed and self.distance < min(VAGUE_JITTERS * self._jitter, MOST_VAGUE)
        self.is_sure = not (self.has_strayed or is_vague) or self._keeps_other_sizes(pair)

    def _follow_lone(self, shown: int, has_crossed: bool) -> None:
        is_plain = self.distance > DISTINCT and not self.has_strayed and not has_crossed
        if is_plain and not self._was_one_hidden:
            self._front = shown
        self._was_one_hidden = True
        self.is_sure = shown == self._front

    def _is_off_course(self, offset: np.ndarray, now_s: float) -> bool:
        way = self._speed * (now_s - self._began_s)
        slack = (OFF_COURSE + JITTERS * self._jitter) * (1 + DRIFT * math.hypot(*way))
        return math.dist(offset, self._offset + way) > slack

    def _keeps_other_sizes(self, pair: np.ndarray) -> bool:
        """Whether one was clearly the larger, and still is."""
        before = self._size_difference
        if abs(before) < OTHER_SIZE + SIZE_JITTERS * self._jitter:
            return False
        return _size_difference(pair[:, SEEN_BOX]) / before > 1 / 3

    def _between(self, vectors: np.ndarray) -> np.ndarray:
        """From the first to the second, in the boxes' sizes. A pan does not change it."""
        return np.asarray((vectors[1] - vectors[0]) / self._size)


def _size_difference(boxes: np.ndarray) -> float:
    first, second = sizes_of(boxes)
    return math.log(second / first)
