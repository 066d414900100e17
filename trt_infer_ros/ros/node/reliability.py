"""What `reliability:=auto` does: best effort, which is faster, until frames are being lost."""

from enum import Enum

TOO_MUCH_LOSS = 0.03
SILENT_SECONDS = 2
FLOWING_FRAMES = 3  # in a second
UNNUMBERED_PROBE_SECONDS = 3


class Mode(Enum):
    """Each value says, for each subscription that the mode has, whether it is reliable."""

    BEST_EFFORT = (False,)
    PROBING = (False, True)
    RELIABLE = (True,)


class AutoReliability:
    """Chooses one topic's mode, once a second.

    A publisher that is silent may be idle, or may be losing every frame. So a reliable subscription
    is added as a probe, and removed when frames come. If they were being lost, their numbers then
    show it. Without numbers, it shows in that they stop the moment the probe is gone.
    """

    def __init__(self, *, is_numbered: bool, mode: Mode = Mode.BEST_EFFORT) -> None:
        self.mode = mode
        self._is_numbered = is_numbered
        self._silent_s = 0
        self._flowing_s = 0
        self._has_just_probed = False

    def update(self, *, frames: int, loss: float, offers: set[bool]) -> Mode:
        """Takes the last second's frames, the recent loss, and if the publishers are reliable."""
        self._silent_s = self._silent_s + 1 if offers and not frames else 0
        self._flowing_s = self._flowing_s + 1 if frames >= FLOWING_FRAMES else 0
        has_stopped = self._has_just_probed and not self._flowing_s
        self._has_just_probed = False
        if False in offers:  # a reliable subscription would get nothing from that publisher
            self.mode = Mode.BEST_EFFORT
        elif offers and (loss > TOO_MUCH_LOSS or has_stopped):
            self.mode = Mode.RELIABLE
        elif self.mode is Mode.BEST_EFFORT and self._silent_s >= SILENT_SECONDS:
            self.mode = Mode.PROBING
        elif self.mode is Mode.PROBING and self._flowing_s >= self._probe_seconds:
            self.mode = Mode.BEST_EFFORT
            self._has_just_probed = not self._is_numbered
        return self.mode

    @property
    def _probe_seconds(self) -> int:
        return 1 if self._is_numbered else UNNUMBERED_PROBE_SECONDS
