"""A limit on how many of a camera's frames are processed."""

import math


class RateLimit:
    """Applies one `max_rate_hz` to one camera, for all the models that have that rate."""

    def __init__(self, hz: float) -> None:
        self._period = 1 / hz
        self._last_slot = -math.inf

    def allows(self, now: float) -> bool:
        """Whether a frame that arrives `now` is to be run."""
        slot = self._last_slot + self._period
        # An early frame may take the next slot. Otherwise 30 Hz limited to 20 would give 15.
        if now < slot - self._period / 2:
            return False
        self._last_slot = max(now, slot)
        return True
