"""Tells when this process went on after a stop, which no counter of Linux does."""

import ctypes
import os
import queue
import select
import signal
import threading
from time import perf_counter

ANSWER_S = 0.05  # for which a question waits, if the witness gets no core
_epoll_wait = ctypes.CDLL(None).epoll_wait  # Python's own hides an interruption


class StopWitness:
    """A thread that sleeps in `epoll_wait`. A stop, a debugger or a freezer interrupts that."""

    def __init__(self) -> None:
        self._resumed_at = 0.0
        self._known_up_to = 0.0
        self._is_closed = False
        self._questions = queue.SimpleQueue[threading.Event]()
        self._wake = os.eventfd(0)
        self._poller = select.epoll()
        self._poller.register(self._wake, select.EPOLLIN | select.EPOLLET)
        self._thread = threading.Thread(target=self._sleep, name="stop witness", daemon=True)
        self._thread.start()

    def resumed_at(self, up_to: float) -> float:
        """When the latest stop ended, of those up to that time at least; or 0. Any thread may ask.

        Times are those of `perf_counter`.
        """
        # A device that had hung may still finish a frame after `close`.
        if self._is_closed or up_to < self._known_up_to:
            return self._resumed_at
        asked_at = perf_counter()
        has_woken = threading.Event()  # by then it has noted a stop that has only just ended
        self._questions.put(has_woken)
        os.eventfd_write(self._wake, 1)
        if has_woken.wait(ANSWER_S):
            self._known_up_to = asked_at
        return self._resumed_at

    def _sleep(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        event = ctypes.create_string_buffer(16)
        while not self._is_closed:
            if _epoll_wait(self._poller.fileno(), event, 1, -1) < 0:
                self._resumed_at = perf_counter()
            while not self._questions.empty():
                self._questions.get().set()

    def close(self) -> None:
        self._is_closed = True
        os.eventfd_write(self._wake, 1)
        self._thread.join()
        self._poller.close()
        os.close(self._wake)
