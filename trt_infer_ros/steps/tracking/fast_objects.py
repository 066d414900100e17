"""Follows objects that move so far in a frame that their boxes do not overlap."""

import numpy as np

from trt_infer_ros.steps.tracking import kalman
from trt_infer_ros.steps.tracking.boxes import Assignment, distances, like_sizes, sizes_of
from trt_infer_ros.steps.tracking.frame_clock import ROUNDING_S, FrameClock
from trt_infer_ros.steps.tracking.kalman import CENTRE, CENTRE_SPEED, CLASS, ID, SEEN_AT, TOP_SPEED

LONGEST_STEP = 15  # in one frame, in the object's own sizes
# A fast object may miss its predicted place by a share of its size, and a share of its step.
SIZE_SLACK = 0.4
STEP_SLACK = 0.3
MOST_PERIODS = 3  # for which a fast object may go unseen, and still get that slack
MOST_LINKED = 40  # detections in one frame; the rest wait until these have their tracks


def closeness(
    tracks: np.ndarray, boxes: np.ndarray, class_ids: np.ndarray, clock: FrameClock
) -> np.ndarray:
    """For each track and detection, up to 1. It is 0 unless a curve or a bounce leads there."""
    unseen_s = clock.now_s - tracks[:, SEEN_AT, None]
    is_fast = kalman.is_fast(tracks, clock.step_s)[:, None]
    is_fast &= unseen_s <= MOST_PERIODS * clock.period_s + ROUNDING_S
    if not is_fast.any():
        return np.zeros((len(tracks), len(boxes)))
    sizes = sizes_of(tracks)[:, None]
    steps = np.minimum(tracks[:, TOP_SPEED, None] * unseen_s, LONGEST_STEP * sizes)
    slack = SIZE_SLACK * sizes + STEP_SLACK * steps
    errors = distances(tracks, boxes)

    may_bounce = distances(kalman.last_centres(tracks, clock.now_s), boxes) < steps + slack
    may_bounce &= tracks[:, ID, None] >= 0
    # After a miss, the reach is so long that only a bounce off a floor or a wall is believed.
    offsets: np.ndarray = np.abs(tracks[:, None, CENTRE] - boxes[:, CENTRE])
    keeps_one_axis = offsets.min(axis=2) < sizes / 2
    may_bounce &= keeps_one_axis | (unseen_s <= clock.step_s + ROUNDING_S)

    is_possible = is_fast & ((errors < slack) | may_bounce)
    is_possible &= like_sizes(tracks, boxes)
    is_possible &= tracks[:, CLASS, None] == class_ids
    return np.asarray(is_possible * slack / (slack + errors))


class PathFinder:
    """Finds like detections that overlapped nothing, and lie on one path in three frames."""

    def __init__(self, assign: Assignment) -> None:
        self._assign = assign
        self._first = np.empty((0, kalman.FIELDS))  # the detections of two frames ago

    def move(self, shift: np.ndarray) -> None:
        """Follows a shift of the camera."""
        self._first[:, CENTRE] += shift

    def forget(self) -> None:
        self._first = self._first[:0]

    def set_speeds(self, ended: np.ndarray, new: np.ndarray, now_s: float) -> np.ndarray:
        """Gives the `new` tracks that continue a path its speed, and returns their rows.

        `ended` are the last frame's tracks that had no id, and found no detection in this one.
        """
        first = self._first
        second = ended[:MOST_LINKED]
        self._first = second
        if len(second):
            second[:, CENTRE] = kalman.last_centres(second, now_s)
        if not (len(first) and len(second) and len(new)):
            return np.empty(0, int)
        gains = _path_gains(first, second, new[:MOST_LINKED])
        before, rows = self._assign(gains)
        steps = new[rows, CENTRE] - second[before, CENTRE]
        speeds = steps / (now_s - second[0, SEEN_AT])
        new[rows, CENTRE_SPEED] = speeds
        new[rows, TOP_SPEED] = np.hypot(*speeds.T)
        return rows


def _path_gains(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """For each of `second` and each of `third`: how well their line leads back to a `first`."""
    gains = np.zeros((len(second), len(third)))
    sizes = sizes_of(second)
    steps = distances(second, third)
    is_in_reach = steps < LONGEST_STEP * sizes[:, None]
    rows, columns = np.nonzero(_alike(second, third) & is_in_reach)
    earlier_s = second[0, SEEN_AT] - first[0, SEEN_AT]
    later_s = third[0, SEEN_AT] - second[0, SEEN_AT]
    back = (second[rows, CENTRE] - third[columns, CENTRE]) * earlier_s / later_s
    errors = distances(second[rows, CENTRE] + back, first)
    errors[~_alike(second, first)[rows]] = np.inf
    slack = SIZE_SLACK * sizes[rows] + STEP_SLACK * np.hypot(*back.T)
    errors = errors.min(axis=1)
    # Of two paths that fit, as those across a formation do, the slower is the likelier.
    costs = (errors + 0.1 * steps[rows, columns]) / sizes[rows]
    gains[rows, columns] = (errors < slack) / (1 + costs)
    return gains


def _alike(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return like_sizes(rows, columns) & (rows[:, CLASS, None] == columns[:, CLASS])
