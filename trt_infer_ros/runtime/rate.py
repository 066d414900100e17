"""A limit on how many of a camera's frames are processed."""

import math


class RateLimit:
    """Applies `max_rate_hz` to one camera, on that camera's thread."""

    def __init__(self) -> None:
        self._last_turn, self._hz = -math.inf, 0.0

    def allows(self, now: float, hz: float) -> bool:
        """Whether a frame that arrives `now` has its turn. A rate of 0 is no limit."""
        if hz != self._hz:
            self._last_turn, self._hz = -math.inf, hz
        if not hz:
            return True
        turn = self._last_turn + 1 / hz
        # An early frame may take the next turn. Otherwise 30 Hz limited to 20 would give 15.
        if now < turn - 0.5 / hz:
            return False
        self._last_turn = max(now, turn)
        return True
