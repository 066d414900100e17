"""What one frame's boxes say of a shift that all the tracks share."""

from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from trt_infer_ros.results.detections import overlap_matrix
from trt_infer_ros.steps.tracking.background import Background
from trt_infer_ros.steps.tracking.boxes import boxes_of, edges_of, like_sizes, peaks, sizes_of
from trt_infer_ros.steps.tracking.kalman import (
    CENTRE,
    CENTRE_SPEED,
    CLASS,
    ID,
    JITTER,
    SEEN_AT,
    SEEN_CENTRE,
    SEEN_SPEED,
    is_fast,
)

NO_FIT = 0.2  # the IoU up to which a pair counts as 0
FULL_FIT = 0.6  # and from which it counts as 1
GOOD_SHARE = 0.75  # of the pairs that there could be
# What a shift needs if only the boxes speak for it: in pairs, and as a share of the boxes.
LEAST_SUPPORT = 1.6
LEAST_SHARE = 0.45
LEAST_STEP = 0.05  # of their size: objects that move less in a frame are not on their way out
LEAST_JOLT = 0.2  # of their size: less is a shaking mount, or a belt that starts
JOLT_JITTERS = 5.0  # how much more it takes, for each unit of their mean's jitter
STAMP_ERROR = 0.5  # of a frame's period: what an uneven stamp may add to a steady step
MOST_SHIFTS = 4
MOST_CELLS = 200  # on each side of the grid of votes


class Fit(NamedTuple):
    """How well the tracks lie on the detections after a shift."""

    shift: np.ndarray
    overlaps: np.ndarray  # of each track with each detection
    by_track: np.ndarray  # from 0 to 1
    by_detection: np.ndarray
    support: float  # about the number of pairs


class BoxShifts:
    """Compares a frame's predicted tracks with its detections."""

    def __init__(
        self,
        tracks: np.ndarray,
        edges: np.ndarray,
        class_ids: np.ndarray,
        is_strong: np.ndarray,
        step_s: float,
    ) -> None:
        self._tracks = tracks
        self._predicted = edges_of(tracks)
        self._edges = edges
        self._step_s = step_s
        self._class_ids = class_ids
        self._is_strong = is_strong
        self.strong_count = int(np.count_nonzero(is_strong))
        self._is_current = tracks[:, SEEN_AT] == tracks[:, SEEN_AT].max(initial=0)
        self.unmoved = self.fit(np.zeros(2))

    def fit(self, shift: np.ndarray) -> Fit:
        """Tries a shift of all the tracks, by x and y."""
        overlaps = overlap_matrix(self._predicted + np.concatenate([shift, shift]), self._edges)
        by_track = _as_share(overlaps.max(axis=1, initial=0))
        by_detection = _as_share(overlaps.max(axis=0, initial=0))
        support = min(by_track.sum(), by_detection.sum())
        return Fit(shift, overlaps, by_track, by_detection, support)

    def is_poor(self, fit: Fit) -> bool:
        """Whether many of the last frame's objects are not where they should be."""
        pairs = min(int(self._is_current.sum()), max(self.strong_count, 1))
        return bool(fit.support < GOOD_SHARE * pairs)

    def leaves_both_over(self, fit: Fit) -> bool:
        """Whether an object has gone and another has come, as at the ends of a row in a pan."""
        has_come = (fit.by_detection[self._is_strong] < 0.5).any()
        if not has_come:
            return False
        has_gone = (fit.by_track[self._is_voter] < 0.5).any()
        return bool(has_gone)

    def explains_tracks(self, fit: Fit, background: Background | None) -> bool:
        """Whether the last frame's objects are all found, but for those that led the way out."""
        is_found = self._is_current & (fit.by_track > 0)
        is_missing = self._is_current & ~is_found
        if self.is_poor(fit) or not is_found.any():
            return False
        if not is_missing.any():
            return True
        speed = self._tracks[is_found, CENTRE_SPEED].mean(axis=0)
        step = fit.shift + speed * self._step_s
        if np.hypot(*step) < LEAST_STEP * sizes_of(self._tracks[is_found]).mean():
            return False
        if background:
            further = self._predicted[is_missing] + np.tile(fit.shift + step, 2)
            return bool(background.is_cut_off(further).all())
        progress = self._tracks[:, CENTRE] @ step
        return bool(progress[is_missing].min() > progress[is_found].max())

    def swapped_at_border(self, fit: Fit, background: Background | None) -> int:
        """How many pairs a shift cannot make, because objects left the view and others entered."""
        if not background:
            return 0
        has_left, has_entered = self._cross_border(fit, background)
        has_left &= self._is_current & (fit.by_track < 0.5)
        has_entered &= fit.by_detection < 0.5
        return int(min(has_left.sum(), has_entered.sum()))

    def lag(self, fit: Fit) -> np.ndarray:
        """How far the detections are still ahead of their tracks, on average."""
        rows = np.flatnonzero(fit.by_track)
        if not len(rows):
            return np.zeros(2)
        found = self._boxes[fit.overlaps[rows].argmax(axis=1)]
        offsets = boxes_of(self._predicted[rows])[:, CENTRE] + fit.shift - found[:, CENTRE]
        return np.asarray(-offsets.mean(axis=0))

    def is_jolted(self, fit: Fit) -> bool:
        """Whether the objects have all changed their step at once, by more than their noise."""
        rows = np.flatnonzero(self._is_voter & (fit.by_track > 0))
        if not len(rows):
            return False
        tracks = self._tracks[rows]
        found = self._boxes[fit.overlaps[rows].argmax(axis=1), CENTRE]
        steps = tracks[:, SEEN_SPEED] * self._step_s
        jolt = np.median(found - tracks[:, SEEN_CENTRE] - steps, axis=0)
        noise = JOLT_JITTERS * tracks[:, JITTER].mean() / len(tracks) ** 0.5
        usual = (LEAST_JOLT + noise) * sizes_of(tracks).mean()
        usual += STAMP_ERROR * np.hypot(*steps.mean(axis=0))
        return bool(np.hypot(*jolt) > usual)

    def unshifted(self, fit: Fit, background: Background | None) -> np.ndarray:
        """Marks the tracks that went with the camera, as a gripper does, while the rest shifted."""
        is_left_over = (fit.by_track[:, None] == 0) & (fit.by_detection == 0)
        if background:  # one that has just entered the view may be a neighbour
            _, has_entered = self._cross_border(fit, background)
            is_left_over &= ~has_entered
        has_stayed = is_left_over & (self.unmoved.overlaps > FULL_FIT)
        return np.asarray(has_stayed.any(axis=1))

    def common_shifts(self, to_beat: float) -> list[Fit]:
        """Those that many pairs of like boxes vote for, if their support could near `to_beat`."""
        tracks = self._tracks[self._is_voter]
        boxes = self._boxes[self._is_strong]
        is_like = like_sizes(tracks, boxes)
        is_like &= tracks[:, CLASS, None] == self._class_ids[self._is_strong]
        rows, columns = np.nonzero(is_like)
        votes = boxes[columns, CENTRE] - tracks[rows, CENTRE]
        votes = votes[np.isfinite(votes).all(axis=1)]
        if len(votes) < 2:
            return []
        least = max(LEAST_SUPPORT, LEAST_SHARE * max(len(tracks), len(boxes)))
        if is_fast(tracks, self._step_s).any():  # two that bounce at once are no pan
            least = max(least, LEAST_SUPPORT + 1)
        spread = sizes_of(tracks).mean() / 2
        shifts = _clusters(votes, spread, max(least, to_beat / 2))
        return [fit for fit in map(self.fit, shifts) if fit.support >= least]

    def _cross_border(self, fit: Fit, background: Background) -> tuple[np.ndarray, np.ndarray]:
        """Marks the tracks that a shift takes out of view, and the detections that it brings in."""
        shift = np.tile(fit.shift, 2)
        has_left = background.is_cut_off(self._predicted + shift)
        has_entered = background.is_cut_off(self._edges - shift)
        return has_left, has_entered

    @cached_property
    def _boxes(self) -> np.ndarray:
        return boxes_of(self._edges)

    @cached_property
    def _is_voter(self) -> np.ndarray:
        """A track without an id has no speed yet, so its own motion would pass for the camera's."""
        return np.asarray(self._is_current & (self._tracks[:, ID] >= 0))


def _as_share(overlaps: np.ndarray) -> np.ndarray:
    return np.asarray(np.interp(overlaps, (NO_FIT, FULL_FIT), (0, 1)))


def _clusters(points: np.ndarray, spread: float, least: float) -> list[np.ndarray]:
    """The middles of the fullest squares, of twice `spread` a side, that have `least` points."""
    lowest = points.min(axis=0)
    cell = max(spread, (points - lowest).max() / MOST_CELLS)
    cells = ((points - lowest) / cell).astype(int)
    width, height = cells.max(axis=0) + 1
    counts = np.bincount(cells[:, 1] * width + cells[:, 0], minlength=width * height)
    grid = counts.reshape(height, width).astype(np.float32)
    sums = cv2.boxFilter(
        grid, -1, (2, 2), anchor=(0, 0), normalize=False, borderType=cv2.BORDER_CONSTANT
    )
    middles: list[np.ndarray] = []
    for corner in peaks(sums, 4 * MOST_SHIFTS, least):
        is_inside = ((cells >= corner) & (cells <= np.add(corner, 1))).all(axis=1)
        middle = np.median(points[is_inside], axis=0)
        if all(np.abs(middle - other).max() > cell / 2 for other in middles):
            middles.append(middle)
        if len(middles) == MOST_SHIFTS:
            break
    return middles
