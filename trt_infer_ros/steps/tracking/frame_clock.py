"""A camera's time, its frame period, and the memory that follows from it."""

from collections import deque

USUAL_STEP_S = 1 / 30
GOING_BACK_S = 0.1
ROUNDING_S = 1e-6  # of a stamp in float seconds
LEAST_MEMORY_S = 1.0
MEMORY_PERIODS = 5
RECENT_GAPS = 4
BURST_GAP_S = 0.003  # frames that are closer came together, as those of a batch do
LONGEST_BURST_S = 0.1  # a longer run of them is a fast camera


class FrameClock:
    """Turns stamps into a time that only advances, and tells a slow camera from a pause."""

    def __init__(self, memory_s: float | None = None) -> None:
        """Without `memory_s`, the memory follows the frame period."""
        self.now_s = 0.0
        self.gap_s = 0.0  # from the stamp before
        self.step_s = USUAL_STEP_S  # by which `now_s` advanced
        self.period_s = USUAL_STEP_S
        self.memory_s = memory_s or LEAST_MEMORY_S
        self.has_restarted = False  # whether this stamp jumped back, as a looping bag's does
        self._is_memory_fixed = memory_s is not None
        self._stamp_s: float | None = None
        self._usual_step_s = USUAL_STEP_S
        self._gaps_s = deque[float](maxlen=RECENT_GAPS)
        self._burst_s = 0.0

    def advance(self, stamp_s: float) -> None:
        """A stamp that has not advanced repeats the last step."""
        gap_s = 0.0
        if self._stamp_s is not None:
            gap_s = stamp_s - self._stamp_s
        self.gap_s = gap_s
        self._stamp_s = stamp_s
        out_of_order_s = min(GOING_BACK_S, 1.5 * max(self._usual_step_s, USUAL_STEP_S))
        self.has_restarted = gap_s < -out_of_order_s
        self.step_s = gap_s if gap_s > 0 else self._usual_step_s
        self.now_s += self.step_s
        if gap_s <= 0:
            return
        # A gap is judged by those before it, so a pause never lengthens the memory that spans it.
        if self._gaps_s:
            self._set_period(self._recurring_gap_s())
        elif not self._burst_s:  # the first gap: there is no id yet that could go astray
            self._set_period(gap_s)
        if gap_s <= self.memory_s and self._gaps_s:
            self._usual_step_s = gap_s
        self._record(gap_s)

    def _recurring_gap_s(self) -> float:
        """The second longest of the recent gaps: the longest may be a pause."""
        return min(sorted(self._gaps_s)[-2:])

    def _set_period(self, period_s: float) -> None:
        self.period_s = period_s
        if not self._is_memory_fixed:
            self.memory_s = max(LEAST_MEMORY_S, MEMORY_PERIODS * period_s)

    def _record(self, gap_s: float) -> None:
        if gap_s < BURST_GAP_S:
            self._burst_s += gap_s
            if self._burst_s < LONGEST_BURST_S:
                return
        self._burst_s = 0.0
        self._gaps_s.append(gap_s)
