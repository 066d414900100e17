"""For how long some of this process's threads have waited for a core, as Linux counts it."""

import ctypes
import os
from collections.abc import Iterable
from contextlib import suppress

TASKS = "/proc/self/task"

# `os.pread` gives up Python's lock, and winning it back can take 5 ms for each file.
_pread = ctypes.PyDLL(None).pread
_pread.argtypes = [ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_long]
_pread.restype = ctypes.c_ssize_t


class ThreadFiles:
    """Keeps the files open, so a reading takes microseconds. One thread calls it at a time."""

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(128)
        self._followed: set[int] = set()
        self._schedstats: dict[int, int] = {}  # by thread

    def follow(self, threads: Iterable[int]) -> bool:
        """Takes native ids, and returns whether one of them is new."""
        new = set(threads) - self._followed
        for thread in new:
            self._followed.add(thread)
            with suppress(OSError):  # the thread has ended, or this kernel lacks the file
                self._schedstats[thread] = os.open(f"{TASKS}/{thread}/schedstat", os.O_RDONLY)
        return bool(new)

    def waits_ns(self) -> dict[int, int]:
        """For how long each followed thread has been ready to run, and has had no core."""
        waits = {}
        for thread, file in list(self._schedstats.items()):
            size = _pread(file, self._buffer, len(self._buffer), 0)
            if size > 0:
                waits[thread] = int(self._buffer.raw[:size].split()[1])
            else:  # the thread has ended
                self._followed.remove(thread)
                os.close(self._schedstats.pop(thread))
        return waits

    def close(self) -> None:
        while self._schedstats:
            os.close(self._schedstats.popitem()[1])
