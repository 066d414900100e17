"""When each frame is due."""

import math
from dataclasses import dataclass

LONGEST_GAP_S = 2.0  # a longer one is a pause in the recording, or a jump of its clock
FIRST_GAP_S = 0.1  # stands in until the recorded times have shown a usable one
STALL_S = 1.0  # a single frame this late spoils a run


@dataclass(frozen=True, kw_only=True)
class Pace:
    """How fast and for how long a bag is played."""

    rate: float = 1.0  # times the recorded pace
    hz: float | None = None  # frames a second for each camera, whatever was recorded
    loops: int | None = None
    duration_s: float | None = None

    @property
    def most_loops(self) -> float:
        """Without `loops`, the bag is played once, or as often as `duration_s` needs."""
        if self.loops:
            return self.loops
        if self.duration_s:
            return math.inf
        return 1


class Schedule:
    """Turns one camera's recorded times into seconds after the start of the run."""

    def __init__(self, pace: Pace, *, origin_ns: int) -> None:
        """`origin_ns` is when the earliest camera's first frame was recorded."""
        self._pace = pace
        self._previous_ns = origin_ns
        self._frames = 0
        self._first_s = 0.0
        self._at_s = 0.0
        self.replaced_gaps = 0  # gaps that could not be played as recorded

    def due_s(self, place: int, time_ns: int) -> float:
        """Call it for each frame in turn. `place` is 0 again where the bag loops."""
        self._frames += 1
        if self._pace.hz:
            return (self._frames - 1) / self._pace.hz
        gap = (time_ns - self._previous_ns) / 1e9
        self._previous_ns = time_ns
        if self._frames == 1:
            self._at_s = min(gap, LONGEST_GAP_S)
            self._first_s = self._at_s
        elif place == 0:
            self._at_s += self._usual_gap()
        elif gap <= 0:
            self.replaced_gaps += 1
            self._at_s += self._usual_gap()
        elif gap > LONGEST_GAP_S:
            self.replaced_gaps += 1
            self._at_s += LONGEST_GAP_S
        else:
            self._at_s += gap
        return self._at_s / self._pace.rate

    @property
    def period_s(self) -> float:
        """The mean time between the frames so far, as they are played."""
        if self._pace.hz:
            return 1 / self._pace.hz
        return self._mean_gap(self._frames - 1) / self._pace.rate

    def _usual_gap(self) -> float:
        """The mean of the gaps before the one that is being scheduled."""
        return self._mean_gap(self._frames - 2)

    def _mean_gap(self, gaps: int) -> float:
        if gaps <= 0:
            return FIRST_GAP_S
        return (self._at_s - self._first_s) / gaps
