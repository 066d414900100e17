"""Frames that were sent and never arrived: how many, and what share of the recent ones."""

from collections import deque

NOTABLE_LOSS = 0.01
RECENT_FRAMES = 300
FEWEST_FRAMES = 100  # a share is of at least so many, or one lost frame at the start would be much

NEIGHBOURS = 8  # intervals on each side of the one that is judged
JITTER = 0.2  # of a period
MOST_UNEVEN = 3  # intervals, of those
LONGEST_GAP_NS = 1_000_000_000  # a longer one is a pause
LONGEST_GAP_PERIODS = 30


class RecentLoss:
    """The share of a topic's latest frames that were lost. Any thread may call it."""

    def __init__(self) -> None:
        self._lost = deque[bool](maxlen=RECENT_FRAMES)

    def arrive(self, missed: int = 0) -> None:
        """Notes a frame, and those that were lost before it."""
        if missed:
            self.lose(missed)
        self._lost.append(False)

    def lose(self, frames: int) -> None:
        self._lost.extend([True] * min(frames, RECENT_FRAMES))

    def clear(self) -> None:
        self._lost.clear()

    @property
    def count(self) -> int:
        return self._lost.count(True)

    def exceeds(self, share: float) -> bool:
        """Whether more than that share is lost, of however few frames there have been."""
        return self.count > share * len(self._lost)

    @property
    def share(self) -> float:
        return self.count / max(len(self._lost), FEWEST_FRAMES)

    def __str__(self) -> str:
        return f"{self.count} of the last {len(self._lost)} frames"


class GapCounter:
    """Counts one publisher's lost frames by their numbers, or else by their rhythm.

    Cyclone DDS numbers no message, and reports no sample that was lost on the way.
    """

    def __init__(self) -> None:
        self.last_sent_ns = 0
        self._last_number: int | None = None
        self._intervals = deque[int](maxlen=2 * NEIGHBOURS + 1)

    def missed(self, number: int | None, sent_ns: int) -> int:
        """The frames that this one shows to be lost. A rhythm shows it a few frames later."""
        missed = 0
        if number is not None:
            if self._last_number is not None:
                missed = max(number - self._last_number - 1, 0)
        elif self.last_sent_ns:
            self._intervals.append(sent_ns - self.last_sent_ns)
            if len(self._intervals) == self._intervals.maxlen:
                missed = _skipped_beats(list(self._intervals))
        self._last_number = number
        self.last_sent_ns = sent_ns
        return missed


def _skipped_beats(intervals: list[int]) -> int:
    """In the middle interval. None, unless the same steady rate holds before and after it."""
    before = intervals[:NEIGHBOURS]
    gap = intervals[NEIGHBOURS]
    after = intervals[-NEIGHBOURS:]
    # The third shortest is one period, even if most frames are lost or a few come early.
    period = max(sorted(before)[2], sorted(after)[2])
    if not (2 - JITTER) * period < gap < min(LONGEST_GAP_NS, LONGEST_GAP_PERIODS * period):
        return 0
    beats = [each / period for each in intervals]
    uneven = [abs(each - max(round(each), 1)) > JITTER for each in beats]
    is_only_late = beats[NEIGHBOURS + 1] < 1 - JITTER  # the next frame is catching up
    if is_only_late or sum(uneven) > MOST_UNEVEN:
        return 0
    return round(gap / period) - 1
