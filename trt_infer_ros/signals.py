"""Ctrl-C, SIGTERM and a closed terminal's SIGHUP, which all ask a command to stop."""

import ctypes
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
CLEAN_UP_S = 10  # after the first signal, no other interrupts for this long
LAUNCH_VARIABLE = "TRT_INFER_LAUNCH_PID"
PR_SET_PDEATHSIG = 1


def launch_environment() -> dict[str, str]:
    """For a process that this one launches, and that must not outlive it."""
    return {LAUNCH_VARIABLE: str(os.getpid())}


def stop_with_launch() -> None:
    """Has a launched process get SIGTERM when its launch ends.

    On SIGTERM or SIGKILL, `ros2 launch` ends without stopping its processes.
    """
    launch = os.environ.pop(LAUNCH_VARIABLE, None)
    if not launch:
        return
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, *map(ctypes.c_ulong, (signal.SIGTERM, 0, 0, 0)))
    if not _is_running(launch):  # it has ended while this process started
        signal.raise_signal(signal.SIGTERM)


def _is_running(pid: str) -> bool:
    """One that has ended stays in /proc until its parent asks for it, without a command line."""
    try:
        return bool(Path("/proc", pid, "cmdline").read_bytes())
    except OSError:
        return False


def heeded_signals() -> list[signal.Signals]:
    """One that is ignored stays ignored, as `nohup` expects. Only the main thread gets any."""
    if threading.current_thread() is not threading.main_thread():
        return []
    return [each for each in STOP_SIGNALS if signal.getsignal(each) not in (signal.SIG_IGN, None)]


class StopRequest:
    """A signal handler that notes the request. Signals often come in pairs, which count as one."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._time = 0.0

    def __call__(self, number: int, _frame: object) -> None:
        if self.signal is None:
            self.signal = number
            self._time = time.monotonic()
            self._on_first()
        elif time.monotonic() - self._time > CLEAN_UP_S:  # the clean-up hangs
            self._time = time.monotonic()
            raise KeyboardInterrupt

    def _on_first(self) -> None:
        pass


class _Interruption(StopRequest):
    def _on_first(self) -> None:
        raise KeyboardInterrupt


@contextmanager
def interruptible() -> Iterator[None]:
    """Goes around a whole command: each of the signals raises KeyboardInterrupt in it."""
    handler = _Interruption()
    earlier = {each: signal.signal(each, handler) for each in heeded_signals()}
    try:
        yield
    finally:
        for number, original in earlier.items():
            if handler.signal is not None:  # as it exits, Python would bring back the default
                signal.signal(number, signal.SIG_IGN)
            elif signal.getsignal(number) is handler:
                signal.signal(number, original)


@contextmanager
def handlers_restored() -> Iterator[None]:
    """Goes around code that installs handlers of its own."""
    earlier: dict[int, Any] = {each: signal.getsignal(each) for each in heeded_signals()}
    try:
        yield
    finally:
        for number, original in earlier.items():
            signal.signal(number, original)


@contextmanager
def deferred_stop() -> Iterator[Callable[[], bool]]:
    """Holds a signal back until the block ends. The block can ask whether one has come."""
    request = StopRequest()
    try:
        with handlers_restored():
            for each in heeded_signals():
                signal.signal(each, request)
            yield lambda: request.signal is not None
    finally:
        if request.signal is not None:
            signal.raise_signal(request.signal)
