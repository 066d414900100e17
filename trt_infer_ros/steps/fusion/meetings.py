"""Finds the tracks that may have taken each other's objects."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trt_infer_ros.steps.fusion.track import Track

# In the objects' widths:
NEAR = 1.0  # the distance at which a meeting begins
PARTED = 2.5  # and at which it is over
OFF_COURSE = 0.4  # how far the two may stray from their courses
DRIFT = 0.1  # and how much further, as a share of their way
ONE_SIDE = 0.5  # the cosine down to which one is still on the same side of the other


class _Meeting(NamedTuple):
    """How it began. The vectors lead from the first track to the second."""

    time_ns: int
    offset: np.ndarray
    velocity: np.ndarray
    width_m: float

    def is_confused(self, first: Track, second: Track) -> bool:
        """Whether the two have changed sides, other than by keeping their courses."""
        time_ns = max(first.time_ns, second.time_ns)
        offset = _seen_centre(second, time_ns) - _seen_centre(first, time_ns)
        if offset @ self.offset > ONE_SIDE * math.hypot(*offset) * math.hypot(*self.offset):
            return False
        way = self.velocity * ((time_ns - self.time_ns) / 1e9)
        slack_m = OFF_COURSE * self.width_m + DRIFT * math.hypot(*way)
        for track in (first, second):  # the centre of a partial view is off by this much
            slack_m += math.dist(np.sort(track.size), np.sort(track.latest.size)) / 2
        return math.dist(offset, self.offset + way) > slack_m


class Meetings:
    """A filter carries two who stop or turn back on through each other, as if they had passed."""

    def __init__(self) -> None:
        self._meetings: dict[tuple[Track, Track], _Meeting] = {}

    def begin(self, tracks: Sequence[Track], time_ns: int) -> None:
        """Call it before the tracks get their observations of that time."""
        placed = [track for track in tracks if not track.leeway_m]
        for first, second, width_m in _near_pairs(placed, time_ns):
            is_one_class = first.latest.class_id == second.latest.class_id
            if is_one_class and first.id in second.companions:
                seen_ns = max(first.time_ns, second.time_ns)
                offset = second.position_at(seen_ns) - first.position_at(seen_ns)
                meeting = _Meeting(seen_ns, offset, second.velocity - first.velocity, width_m)
                self._meetings.setdefault((first, second), meeting)

    def confused(self, tracks: Sequence[Track]) -> set[Track]:
        """Those that need new ids. Call it after they have got their observations."""
        confused: set[Track] = set()
        going_on = {}
        for (first, second), meeting in self._meetings.items():
            if first not in tracks or second not in tracks:
                continue
            if first.leeway_m or second.leeway_m:
                continue
            if meeting.is_confused(first, second):
                confused |= {first, second}
            elif math.dist(first.position, second.position) < PARTED * meeting.width_m:
                going_on[first, second] = meeting
        self._meetings = going_on
        return confused


def _seen_centre(track: Track, time_ns: int) -> np.ndarray:
    """By its latest view alone: the filter is slow to show a turn."""
    return track.latest.centre + track.velocity * ((time_ns - track.latest.time_ns) / 1e9)


def _near_pairs(tracks: Sequence[Track], time_ns: int) -> Iterator[tuple[Track, Track, float]]:
    """Each two that may have come near since they were seen, and their mean width."""
    if len(tracks) < 2:
        return
    before = np.array([track.position for track in tracks])
    steps = np.array([track.position_at(time_ns) for track in tracks]) - before
    middles = before + steps / 2
    widths = np.sort([track.size for track in tracks])[:, 1]
    mean_widths = (widths[:, None] + widths) / 2
    distances = np.linalg.norm(middles[:, None] - middles, axis=2)
    distances -= np.linalg.norm(steps[:, None] - steps, axis=2) / 2
    for first, second in np.argwhere(np.triu(distances < NEAR * mean_widths, 1)).tolist():
        yield tracks[first], tracks[second], mean_widths[first, second]
