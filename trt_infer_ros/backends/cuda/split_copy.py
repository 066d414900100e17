"""A frame's copy to pinned memory, which two threads can make side by side."""

import threading
from collections.abc import Sequence

import numpy as np

from trt_infer_ros.images.frame import Lease

FIRST_SHARE = 0.6  # over half, because the device's thread must wake before it can help


class SplitCopy:
    """The camera's thread calls `begin`, and the device's calls `finish`, in either order."""

    def __init__(self, planes: Sequence[tuple[np.ndarray, np.ndarray]], lease: Lease) -> None:
        """Each plane is a target and a source, and `lease` is that of the targets' memory."""
        self._planes = planes
        self._lease = lease
        self._has_first_part = False
        self._lock = threading.Lock()
        lease.hold()  # or another frame could get the memory, if this one is dropped meanwhile

    def begin(self) -> None:
        """Copies the first part, or waits for the thread that does."""
        with self._lock:
            if not self._has_first_part:
                self._copy(0.0, FIRST_SHARE)
                self._has_first_part = True
                self._lease.release()

    def finish(self) -> None:
        """Returns when the whole frame is there."""
        self._copy(FIRST_SHARE, 1.0)
        self.begin()

    def _copy(self, start: float, end: float) -> None:
        for target, source in self._planes:
            if len(source) == 1:  # all its rows are in one group
                target = target[0]
                source = source[0]
            part = slice(int(start * len(source)), int(end * len(source)))
            target[part] = source[part]
