"""Splits the node's regular work into short pieces, while its devices are busy."""

from time import perf_counter, sleep

BUSY_FRAMES = 300  # a second, from all cameras
PIECE_S = 0.0002
PAUSE_S = 0.003


class Pauses:
    """Devices share Python's lock with that work, and lose frames if it holds them up for long."""

    def __init__(self) -> None:
        self._frames = 0
        self._is_busy = False
        self._resumed_at = 0.0

    def begin(self, frames: int) -> None:
        """Call it once a second, with the count of all frames so far."""
        self._is_busy = frames - self._frames > BUSY_FRAMES
        self._frames = frames
        self._resumed_at = perf_counter()

    def __call__(self) -> None:
        """Lets the devices catch up, if it is time for that."""
        if self._is_busy and perf_counter() - self._resumed_at > PIECE_S:
            sleep(PAUSE_S)
            self._resumed_at = perf_counter()
