"""Frames that reliable DDS holds back behind a damaged one, and then delivers all at once."""

import threading
from time import perf_counter

from trt_infer_ros.runtime.job import Job

LONGEST_PERIOD_S = 0.2
FAST_DECODING_S = 0.016  # a period seems longer than it is after frames were skipped


class BurstPacer:
    """Keeps one camera's frames of a burst from replacing each other. One thread calls it.

    They go on at twice the camera's rate or faster, so no queue can build up.
    """

    def __init__(self) -> None:
        self.decoding_keeps_up = False  # with that rate
        self._answered = threading.Event()
        self._sent_at = 0.0
        self._offered_at = 0.0

    def wait_for_turn(self, job: Job) -> None:
        """Returns when the frame before it is answered, or has had half a period for that."""
        sent_at = job.received_at - job.stage_ms.get("transport", 0.0) / 1e3
        allowed_s = min(sent_at - self._sent_at, LONGEST_PERIOD_S) / 2
        self._answered.wait(self._offered_at + allowed_s - perf_counter())
        self._answered = answered = threading.Event()
        job.done = lambda _: answered.set()
        self._sent_at = sent_at
        self._offered_at = perf_counter()
        self.decoding_keeps_up = job.stage_ms["decode"] / 1e3 < min(allowed_s, FAST_DECODING_S)
