"""Decides how far the camera's motion has shifted the tracks, from the picture and the boxes."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from trt_infer_ros.steps.tracking.background import Background
from trt_infer_ros.steps.tracking.box_shifts import BoxShifts, Fit

SUDDEN = 1.25  # the factor by which the difference of two pictures jumps in a sudden pan
NOISE = 0.2  # of that difference, in grey levels
LEAST_CHANGE = 0.25  # of its roughness: a picture that changes less has not moved
STILL = 0.004  # of the picture's longer side: a shorter shift is none
CLEAR_LEAD = 0.5  # in pairs of boxes
PICTURE_WEIGHT = 1.3  # multiplies the support for a shift that the background shows


@dataclass
class _Step:
    """From one frame to the next."""

    seconds: float
    background: Background | None  # of the later frame
    before: Background | None  # of the earlier one, if the two can be compared
    applied: np.ndarray  # the shift that the tracks were given
    is_pan: bool = False  # a sudden one, whether or not its shift was found
    lag: Callable[[], np.ndarray] | None = None  # of the tracks, after that shift
    difference: float = 0.0
    _shifts: list[np.ndarray] | None = None

    def has_moved(self) -> bool:
        """A cheap test of whether the picture has changed as much as a moving camera's does."""
        if not self.background or not self.difference:
            return False
        return self.difference > LEAST_CHANGE * self.background.roughness

    def shifts(self) -> list[np.ndarray]:
        """Those of the background, which are measured only when they are asked for."""
        if self._shifts is None and self.background and self.before:
            shortest = STILL * max(self.background.size)
            self._shifts = self.background.shifts(self.before)
            for shift in self._shifts:
                if np.abs(shift).max() <= shortest:
                    shift[:] = 0
        return self._shifts or []


class CameraMotion:
    """Finds sudden pans. A gradual one needs no help: the tracks take it for their own speed."""

    def __init__(self) -> None:
        first = _Step(1.0, None, None, np.zeros(2))
        self._steps = deque([first, first], maxlen=2)
        self._unproven = np.zeros(2)  # the shifts since a track last lay on a detection

    @property
    def background(self) -> Background | None:
        """That of the latest frame."""
        return self._steps[-1].background

    def advance(self, background: Background | None, step_s: float) -> None:
        """Call it with each frame's background, before `find`."""
        step = _Step(step_s, background, None, np.zeros(2))
        if background and self.background and background.is_comparable(self.background):
            step.before = self.background
            step.difference = background.difference(self.background)
        self._steps.append(step)

    def find(self, boxes: BoxShifts) -> Fit | None:
        """The tracks' shift in the latest step, or None if one of several is as likely."""
        fit: Fit | None = boxes.unmoved
        if len(boxes.unmoved.by_track):
            fit = self._choose(boxes)
        if fit is None or fit.support or not len(fit.by_track):
            self._unproven = np.zeros(2)
        else:
            self._unproven = self._unproven + fit.shift
        step = self._steps[-1]
        step.is_pan = fit is None or bool(fit.shift.any())
        if fit:
            step.applied = fit.shift
            step.lag = partial(boxes.lag, fit)
        return fit

    def _choose(self, boxes: BoxShifts) -> Fit | None:
        last, step = self._steps
        expected = self._expected(boxes)
        is_poor = boxes.is_poor(expected)
        is_moving = step.has_moved()
        rivals = []
        if is_poor or is_moving or boxes.leaves_both_over(expected):
            rivals = boxes.common_shifts(expected.support)

        # Measuring the background is costly, so it is done only in doubt.
        in_doubt = last.is_pan or any(_leads(each, expected) for each in rivals)
        if is_moving or last.has_moved():
            # In a row, a pan may put each track right on its neighbour.
            is_row = not all(_same_pairs(each, expected) for each in rivals)
            in_doubt |= is_poor or is_row or self._has_picture_jumped()
        if not in_doubt:
            return expected

        shifts = step.shifts()
        if len(shifts) == 1:
            return self._by_background(boxes, shifts[0], expected, rivals)
        if boxes.strong_count and self._has_lost_background():
            return self._after_cut(boxes, expected, rivals)
        seen = [boxes.fit(shift) for shift in shifts]
        return self._by_boxes(boxes, expected, rivals, seen)

    def _expected(self, boxes: BoxShifts) -> Fit:
        """No shift, unless the last one goes on, or is proved wrong."""
        last = self._steps[0]
        expected = boxes.unmoved
        if last.applied.any():
            going_on = boxes.fit(last.applied * self._time_ratio())
            expected = max(expected, going_on, key=partial(self._plausibility, boxes))
        if self._unproven.any():  # what moved may have been a large thing that hid the objects
            undone = boxes.fit(-self._unproven)
            if _leads(undone, expected, factor=2):
                return undone
        return expected

    def _plausibility(self, boxes: BoxShifts, fit: Fit) -> float:
        """A row fits with and without a shift, but only one of them takes its end out of view."""
        if boxes.explains_tracks(fit, self.background):
            return _tightness(fit) + CLEAR_LEAD
        return _tightness(fit)

    def _has_picture_jumped(self) -> bool:
        lower, higher = sorted(step.difference for step in self._steps)
        return higher > SUDDEN * lower + NOISE

    def _time_ratio(self) -> float:
        last, step = self._steps
        return step.seconds / last.seconds

    def _by_background(
        self, boxes: BoxShifts, shift: np.ndarray, expected: Fit, rivals: list[Fit]
    ) -> Fit:
        """The background's shift, unless the objects plainly did not share it."""
        last = self._steps[0]
        seen = boxes.fit(shift)
        if len(last.shifts()) == 1:
            in_speeds = (last.shifts()[0] - last.applied) * self._time_ratio()
            sudden = boxes.fit(shift - in_speeds)
            if sudden.support and sudden.support > seen.support - CLEAR_LEAD:
                seen = sudden
        for rival in rivals:  # the boxes also show by how much the tracks were lagging
            if _leads(rival, seen) and _same_pairs(seen, rival):
                seen = rival
        if _same_pairs(seen, boxes.unmoved) and not boxes.is_poor(boxes.unmoved):
            return boxes.unmoved  # so slight a pan is left to the tracks' speeds, at no cost
        others = [expected, boxes.unmoved]
        if shift.any():  # near objects move further than the background, if the camera travels
            others += [each for each in rivals if _leads(each, seen, factor=2)]
        other = max(others, key=_tightness)
        if _same_pairs(seen, other):
            return max(other, seen, key=_tightness)
        support = seen.support + boxes.swapped_at_border(seen, self.background)
        if PICTURE_WEIGHT * support + CLEAR_LEAD > other.support:
            return seen
        return other

    def _has_lost_background(self) -> bool:
        """Whether two textured pictures have nothing in common, where the two before them had."""
        last, step = self._steps
        if not step.background or not step.before or step.background.is_bare or step.shifts():
            return False
        return self._has_picture_jumped() and bool(last.shifts())

    def _after_cut(self, boxes: BoxShifts, expected: Fit, rivals: list[Fit]) -> Fit | None:
        """The camera may point anywhere now, so it takes boxes that fit in one way only."""
        fits = [expected, *rivals]
        best = max(fits, key=_tightness)
        if best is expected and boxes.is_poor(expected):
            return None
        return self._unless_tied(boxes, best, fits)

    def _by_boxes(
        self, boxes: BoxShifts, expected: Fit, rivals: list[Fit], seen: list[Fit]
    ) -> Fit | None:
        """`seen` are the shifts of the picture's parts, if it shows several."""
        best = max(rivals + seen, key=_tightness, default=expected)
        if not seen and boxes.is_jolted(expected):
            # A row that leaps a little may as well have leapt by that and one spacing.
            best = max(expected, best, key=_tightness)
            return self._unless_tied(boxes, best, [expected, *rivals])
        if _leads(best, expected):
            if steady := self._without_jolt(boxes, expected):
                return steady
            return self._unless_tied(boxes, best, rivals + seen)
        if seen and not boxes.strong_count:  # as when the pan's blur hides the objects
            return seen[0]
        return self._unless_tied(boxes, expected, seen[:1])

    def _without_jolt(self, boxes: BoxShifts, expected: Fit) -> Fit | None:
        """A fit that needs nothing sudden: at most, the tracks were already falling behind."""
        fits = [expected]
        if lag := self._steps[0].lag:
            fits.append(boxes.fit(expected.shift + lag()))
        for fit in fits:
            if boxes.explains_tracks(fit, self.background):
                return fit
        return None

    def _unless_tied(self, boxes: BoxShifts, best: Fit, others: list[Fit]) -> Fit | None:
        for other in others:
            if other.support > best.support / 2 and not _same_pairs(best, other):
                support = other.support + boxes.swapped_at_border(other, self.background)
                if support > best.support - CLEAR_LEAD:
                    return None
        return best


def _leads(one: Fit, other: Fit, factor: float = 1) -> bool:
    return one.support > factor * other.support + CLEAR_LEAD


def _tightness(fit: Fit) -> float:
    """Ranks fits by their support, and equal ones by their overlaps."""
    best_overlaps = fit.overlaps.max(axis=0, initial=0)
    return fit.support + 0.1 * float(best_overlaps.sum())


def _same_pairs(one: Fit, other: Fit) -> bool:
    """Whether two shifts put most tracks on the same detections."""
    rows = np.flatnonzero((one.by_track > 0) & (other.by_track > 0))
    if not len(rows):
        return False
    is_same = one.overlaps[rows].argmax(axis=1) == other.overlaps[rows].argmax(axis=1)
    return bool(is_same.mean() > 0.5)
