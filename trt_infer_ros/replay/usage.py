"""A process's CPU time and memory."""

import ctypes
import os
import time
from pathlib import Path

from trt_infer_ros.board import entries, read_text

SAMPLE_PERIOD_S = 0.5
# Fields of /proc/PID/stat, counted from the one after the command's name.
_PARENT = 1
_RESIDENT_PAGES = 21


def child_of(parent: int) -> int | None:
    """The id of one process that `parent` has started."""
    for folder in entries(Path("/proc"), r"\d+"):
        pid = int(folder.name)
        stat = _stat(pid)
        if stat and int(stat[_PARENT]) == parent:
            return pid
    return None


class ProcessUsage:
    """A process's load since this was made. Figures are None if the process cannot be read."""

    def __init__(self, pid: int | None) -> None:
        self._pid = pid
        self.cpu_percent: float | None = None  # of one core
        self.cpu_s: float | None = None
        self.memory_mib: float | None = None  # the most that was resident
        self._first: tuple[float, float] | None = None
        self._sampled_at = 0.0
        self.sample(force=True)

    def sample(self, *, force: bool = False) -> None:
        """Updates the figures, at most once in SAMPLE_PERIOD_S unless it is forced."""
        now = time.monotonic()
        if not self._pid or (now - self._sampled_at < SAMPLE_PERIOD_S and not force):
            return
        self._sampled_at = now
        stat = _stat(self._pid)
        cpu_s = _cpu_s(self._pid)
        if not stat or cpu_s is None:
            return
        resident = int(stat[_RESIDENT_PAGES]) * os.sysconf("SC_PAGE_SIZE") / (1 << 20)
        self.memory_mib = max(self.memory_mib or 0.0, resident)
        if self._first:
            first_at, first_cpu_s = self._first
            self.cpu_s = cpu_s - first_cpu_s
            self.cpu_percent = 100 * self.cpu_s / (now - first_at)
        else:
            self._first = now, cpu_s


def _cpu_s(pid: int) -> float | None:
    """From the process's own clock. /proc counts in steps of 10 ms, which is ten frames' time."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        return None
    try:
        return time.clock_gettime(clock.value)
    except OSError:  # it has just ended
        return None


def _stat(pid: int) -> list[str]:
    text = read_text(Path(f"/proc/{pid}/stat")) or ""
    after_name = text.rpartition(")")[2]
    return after_name.split()
