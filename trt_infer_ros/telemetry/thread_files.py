"""What Linux counts for this process's threads: their waits for a core, and their stops."""

import ctypes
import os
import re
import signal
import threading
from collections.abc import Iterable

TASKS = "/proc/self/task"
_STATUS = re.compile(rb"^State:\s+(\w).*^voluntary_ctxt_switches:\s+(\d+)", re.M | re.S)

# `os.pread` gives up Python's lock, and winning it back can take 5 ms for each file.
_pread = ctypes.PyDLL(None).pread
_pread.argtypes = [ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_long]
_pread.restype = ctypes.c_ssize_t


class ThreadFiles:
    """Keeps the files open, so a reading takes microseconds. One thread calls it at a time.

    No counter says that a process was stopped. But a stop wakes every thread, so it shows in the
    context switches of a thread that otherwise sleeps for ever.
    """

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(8192)
        self._schedstats: dict[int, int | None] = {}  # by thread
        self._is_closed = threading.Event()
        self._sleeper = threading.Thread(target=self._sleep, name="stop witness", daemon=True)
        self._sleeper.start()
        self._sleeper_status = _open(f"{TASKS}/{self._sleeper.native_id}/status")

    def _sleep(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        self._is_closed.wait()

    def follow(self, threads: Iterable[int]) -> bool:
        """Takes native ids, and returns whether one of them is new."""
        is_new = False
        for thread in threads:
            if thread not in self._schedstats:
                self._schedstats[thread] = _open(f"{TASKS}/{thread}/schedstat")
                is_new = True
        return is_new

    def waits_ns(self) -> dict[int, int]:
        """For how long each followed thread has been ready to run, and has had no core."""
        waits = {}
        for thread, file in list(self._schedstats.items()):
            if fields := self._read(file).split():
                waits[thread] = int(fields[1])
            elif file is not None:  # the thread has ended
                _close(self._schedstats.pop(thread))
        return waits

    def stop_count(self) -> int:
        """A number that grows whenever the process is stopped or frozen."""
        found = _STATUS.search(self._read(self._sleeper_status))
        if not found:
            return 0
        has_yet_to_sleep = found[1] != b"S"
        return int(found[2]) + has_yet_to_sleep

    def _read(self, file: int | None) -> bytes:
        if file is None:
            return b""
        size = _pread(file, self._buffer, len(self._buffer), 0)
        return ctypes.string_at(self._buffer, max(size, 0))

    def close(self) -> None:
        self._is_closed.set()
        self._sleeper.join()
        while self._schedstats:
            _close(self._schedstats.popitem()[1])
        _close(self._sleeper_status)
        self._sleeper_status = None


def _open(path: str) -> int | None:
    try:
        return os.open(path, os.O_RDONLY)
    except OSError:  # the thread has ended, or this kernel lacks the file
        return None


def _close(file: int | None) -> None:
    if file is not None:
        os.close(file)
