"""Follows objects from frame to frame, in the manner of ByteTrack (Zhang et al., 2022)."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trt_infer_ros.errors import SettingsError, require
from trt_infer_ros.images.detections import Detections, overlap_matrix

# The columns of a track's row: its box's centre and size, and their speeds. These four coordinates
# share one 2x2 covariance matrix: the value's variance, the covariance, and the speed's variance.
_BOX, _SPEED, _BOX_VAR, _COVAR, _SPEED_VAR = slice(0, 4), slice(4, 8), 8, 9, 10
_ID, _CLASS, _SEEN_AT, _EVIDENCE, _FIELDS = 11, 12, 13, 14, 15
# The filter's noise, in the box's own sizes and in seconds.
BOX_NOISE, FIRST_SPEED, ACCELERATION, WANDER = 0.1, 1.0, 0.3, 0.05
SIZE_MEMORY_S = 0.5  # a size's trend is trusted for less long than a centre's

# A track is confirmed by two detections in a row that score over SURE_SCORE, or by any three.
SURE_SCORE, CONFIRMING = 0.85, 3.0
STRONG_OVERLAP, WEAK_OVERLAP = 0.2, 0.4  # the IoU that such a detection needs with a track
OTHER_CLASS = 0.6  # multiplies the IoU if the classes differ
NEW_TRACK = 0.3  # the weight of an unconfirmed track in the assignment
REACH = 0.4  # of its size, by which each side of a box grows for a second chance
JUMP = 0.5  # of its size: a new track that moves further in one frame takes that as its speed
USUAL_STEP_S, GOING_BACK_S = 1 / 30, 0.1
ROUNDING_S = 1e-6  # of a stamp in float seconds


class Tracker:
    """Gives one camera's objects ids that last. One thread at a time may call it.

        tracker = Tracker()
        for image, seconds in video:
            found = tracker.update(detector.detect(image), seconds)
            print(found.track_ids)

    A detection that is not over `score_threshold` continues a track, but never starts one.
    """

    def __init__(
        self,
        *,
        score_threshold: float = 0.25,
        memory_s: float = 1.0,
        ids: Iterator[int] | None = None,
    ) -> None:
        """Trackers that share an iterator of `ids` never give the same one."""
        if not memory_s > 0:
            raise SettingsError(f"memory_s cannot be {memory_s}.\nGive seconds, above 0.")
        self._threshold, self._memory_s = score_threshold, memory_s
        self._ids = ids or itertools.count(1)
        self._solve = require("lap", package="lap", purpose="Tracking").lapjv
        self._tracks = np.empty((0, _FIELDS))
        self._stamp_s: float | None = None
        self._now_s, self._step_s = 0.0, USUAL_STEP_S

    def update(
        self, detections: Detections, stamp_s: float, *, strong: np.ndarray | None = None
    ) -> Detections:
        """The same detections with `track_ids`: -1 until an object is seen two or three times.

        `strong` marks those that may start a track, in place of the threshold.
        """
        if not math.isfinite(stamp_s):
            raise SettingsError(f"stamp_s cannot be {stamp_s}.\nGive the frame's time in seconds.")
        self._advance(stamp_s)
        edges = detections.extents.astype(float)
        is_strong = detections.scores > self._threshold if strong is None else strong
        is_strong = np.asarray(is_strong, bool)  # zeros and ones would be read as indices
        rows, columns = self._match(edges, detections.class_ids, is_strong)
        boxes = np.hstack([(edges[:, :2] + edges[:, 2:]) / 2, edges[:, 2:] - edges[:, :2]])
        evidence = np.where(detections.scores > SURE_SCORE, CONFIRMING / 2, CONFIRMING / 3)
        matched = self._correct(self._tracks[rows], boxes[columns])
        matched[:, _CLASS] = detections.class_ids[columns]
        matched[:, _EVIDENCE] += evidence[columns]
        for row in np.flatnonzero((matched[:, _ID] < 0) & (matched[:, _EVIDENCE] >= CONFIRMING)):
            matched[row, _ID] = next(self._ids)
        ids = np.full(len(detections), -1)
        ids[columns] = matched[:, _ID]
        self._tracks[rows] = matched

        is_new = is_strong.copy()
        is_new[columns] = False
        new = np.zeros((np.count_nonzero(is_new), _FIELDS))
        new[:, _BOX], new[:, _CLASS] = boxes[is_new], detections.class_ids[is_new]
        new[:, [_BOX_VAR, _SPEED_VAR]] = BOX_NOISE**2, FIRST_SPEED**2
        new[:, [_ID, _SEEN_AT]] = -1, self._now_s
        new[:, _EVIDENCE] = evidence[is_new]
        lives = self._tracks[:, _ID] >= 0  # until it is confirmed, one miss ends a track
        lives[rows] = True
        self._tracks = np.concatenate([self._tracks[lives], new])
        return replace(detections, track_ids=ids)

    def _advance(self, stamp_s: float) -> None:
        """A Kalman filter's prediction. A stamp that has not advanced repeats the last step."""
        elapsed_s = 0.0 if self._stamp_s is None else stamp_s - self._stamp_s
        self._stamp_s = stamp_s
        if elapsed_s < -min(GOING_BACK_S, 1.5 * max(self._step_s, USUAL_STEP_S)):
            self._tracks = self._tracks[:0]  # a bag has started again
        step = elapsed_s if elapsed_s > 0 else self._step_s
        if step <= self._memory_s:  # a pause says nothing of the rate
            self._step_s = step
        self._now_s += step
        unseen_s = self._now_s - self._tracks[:, _SEEN_AT]
        tracks = self._tracks[unseen_s <= self._memory_s + ROUNDING_S]
        tracks[:, 6:8] *= math.exp(-step / SIZE_MEMORY_S)
        tracks[:, _BOX] += step * tracks[:, _SPEED]
        covar, speed_var, noise = tracks[:, _COVAR], tracks[:, _SPEED_VAR], ACCELERATION**2 * step
        tracks[:, _BOX_VAR] += (
            step * (2 * covar + step * speed_var) + noise * step**2 / 3 + WANDER**2 * step
        )
        tracks[:, _COVAR] += step * speed_var + noise * step / 2
        tracks[:, _SPEED_VAR] += noise
        self._tracks = tracks

    def _correct(self, tracks: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """A Kalman filter's update, for each of the four coordinates alone."""
        errors = boxes - tracks[:, _BOX]
        # A new track with so large an error is faster than FIRST_SPEED: raise its uncertainty.
        jumps = (np.abs(errors[:, :2]) / np.maximum(boxes[:, 2:], 1)).max(axis=1)
        if (is_fast := (tracks[:, _ID] < 0) & (jumps > JUMP)).any():
            step = self._step_s
            tracks[is_fast, _BOX_VAR : _SPEED_VAR + 1] += JUMP**2 * np.array(
                [1, 1 / step, 1 / step**2]
            )
        gains = tracks[:, _BOX_VAR : _COVAR + 1] / (tracks[:, _BOX_VAR, None] + BOX_NOISE**2)
        tracks[:, _BOX] += gains[:, :1] * errors
        tracks[:, _SPEED] += gains[:, 1:] * errors
        tracks[:, _SPEED_VAR] -= gains[:, 1] * tracks[:, _COVAR]
        tracks[:, _BOX_VAR : _COVAR + 1] *= 1 - gains[:, :1]
        tracks[:, _SEEN_AT] = self._now_s
        return tracks

    def _match(
        self, edges: np.ndarray, class_ids: np.ndarray, is_strong: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a track and a detection. Strong detections are matched before weak ones."""
        tracks = self._tracks
        halves = np.maximum(tracks[:, 2:4], 1) / 2
        predicted = np.hstack([tracks[:, :2] - halves, tracks[:, :2] + halves])
        class_weights = np.where(tracks[:, _CLASS, None] == class_ids, 1.0, OTHER_CLASS)
        overlaps = overlap_matrix(predicted, edges) * class_weights
        match = np.full(len(tracks), -1)  # the detection of each track
        is_confirmed = tracks[:, _ID, None] >= 0
        self._assign(
            match, (overlaps * is_strong - STRONG_OVERLAP) * np.where(is_confirmed, 1, NEW_TRACK)
        )
        if (match < 0).any() and np.count_nonzero(match >= 0) < len(edges):
            is_free = np.ones(len(edges), bool)
            is_free[match[match >= 0]] = False
            rows, columns = np.flatnonzero(match < 0), np.flatnonzero(is_free)
            block = np.ix_(rows, columns)
            # What moved further than was foreseen, as at a low frame rate, gets a second chance.
            near = (
                overlap_matrix(_grown(predicted[rows]), _grown(edges[columns]))
                * class_weights[block]
            )
            weak = overlaps[block] * is_confirmed[rows] - WEAK_OVERLAP
            rest = np.full(len(rows), -1)
            self._assign(rest, np.where(is_strong[columns], near - STRONG_OVERLAP, weak))
            match[rows[rest >= 0]] = columns[rest[rest >= 0]]
        rows = np.flatnonzero(match >= 0)
        return rows, match[rows]

    def _assign(self, match: np.ndarray, gains: np.ndarray) -> None:
        """Gives each row at most one column, for the largest sum of gains above 0."""
        possible = gains > 0
        rows, columns = np.flatnonzero(possible.any(axis=1)), np.flatnonzero(possible.any(axis=0))
        if len(rows):
            costs = -np.maximum(gains[rows][:, columns], 0)
            chosen, _ = self._solve(costs, extend_cost=True, return_cost=False)
            is_paired = (chosen >= 0) & possible[rows, columns[chosen]]
            match[rows[is_paired]] = columns[chosen[is_paired]]


def _grown(edges: np.ndarray) -> np.ndarray:
    margins = REACH * (edges[:, 2:] - edges[:, :2])
    return edges + np.hstack([-margins, margins])
