"""Counts and latencies in bounded memory. Always, received = published + dropped + in flight."""

import logging
import math
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from trt_infer_ros.errors import TrtInferError
from trt_infer_ros.runtime.job import STAGES
from trt_infer_ros.telemetry.stamps import Doubt
from trt_infer_ros.transport.loss import RecentLoss

log = logging.getLogger(__name__)

REPEAT_FAULT_S = 10
WINDOW = 1000  # frames: enough for a 99th percentile
PERCENTILES = {"p50": 0.5, "p95": 0.95, "p99": 0.99, "max": 1.0}
Summary = dict[str, dict[str, float]]  # by stage, then by percentile


def percentiles(values: np.ndarray) -> dict[str, float]:
    """By nearest rank, so that each figure is a time that some frame really took."""
    return _nearest_ranks(np.sort(values))


def _nearest_ranks(ordered: np.ndarray) -> dict[str, float]:
    return {
        name: float(ordered[math.ceil(share * len(ordered)) - 1])
        for name, share in PERCENTILES.items()
    }


class RecentTimes:
    """The stage times of the latest frames."""

    def __init__(self, steps: Sequence[str] = ()) -> None:
        publish = STAGES.index("publish")
        self._stages = (*STAGES[:publish], *steps, *STAGES[publish:])
        self._rows = np.full((WINDOW, len(self._stages)), np.nan, np.float32)
        self.count = 0

    def add(self, stage_ms: Mapping[str, float]) -> None:
        self._rows[self.count % WINDOW] = [stage_ms.get(stage, math.nan) for stage in self._stages]
        self.count += 1

    def summary(self) -> Summary:
        """Percentiles by stage, for the stages that were measured."""
        # One sort for all stages, which frees the GIL while it runs and puts the NaNs last.
        ordered = np.sort(self._rows[: self.count].T)
        columns = zip(self._stages, ordered, (~np.isnan(ordered)).sum(axis=1).tolist(), strict=True)
        return {stage: _nearest_ranks(times[:known]) for stage, times, known in columns if known}


class Fault(NamedTuple):
    """When and why a frame was dropped."""

    at: float
    text: str
    reason: str


@dataclass
class Counts:
    """What has become of one camera's frames."""

    received: int = 0
    published: int = 0
    in_flight: int = 0
    truncated: int = 0  # published with only the best max_detections boxes
    dropped: Counter[str] = field(default_factory=Counter)
    missed: int = 0  # sent, and never received


class CameraStats:
    """One camera's counts and stage times. Any thread may call it."""

    def __init__(self, camera: str, steps: Sequence[str] = ()) -> None:
        self.camera, self._steps = camera, steps
        self._lock = threading.Lock()
        self._logged: dict[str, float] = {}
        self.doubt: Doubt | None = None  # about the latest frame's stamp
        self._counts = Counts()
        self.loss = RecentLoss()
        self.times = RecentTimes(self._steps)
        self.last_received_at: float | None = None
        self.last_fault: Fault | None = None

    def receive(self, *, missed: int = 0) -> None:
        with self._lock:
            self.loss.arrive(missed)
            self._counts.missed += missed
            self._counts.received += 1
            self._counts.in_flight += 1
            self.last_received_at = perf_counter()

    def drop(self, reason: str) -> None:
        with self._lock:
            self._counts.in_flight -= 1
            self._counts.dropped[reason] += 1

    def reject(self, reason: str, error: Exception) -> None:
        """Drops a frame for a fault, which is logged, but not for every frame."""
        now = perf_counter()
        self.last_fault = Fault(now, str(error), reason)
        self.drop(reason)
        if now - self._logged.get(reason, -math.inf) > REPEAT_FAULT_S:
            self._logged[reason] = now
            trace = None if isinstance(error, TrtInferError) else error
            text = f"dropped a frame of {self.camera} ({reason})"
            log.warning("%s: %s", text, error, exc_info=trace)

    def clear_times(self) -> None:
        """Forgets the latencies, which were another model's or another run's. Counts go on."""
        self.times = RecentTimes(self._steps)

    def publish(self, stage_ms: Mapping[str, float], *, truncated: bool) -> None:
        with self._lock:
            self._counts.in_flight -= 1
            self._counts.published += 1
            self._counts.truncated += truncated
            self.times.add(stage_ms)

    def progress(self) -> tuple[int, int]:
        """The frames that were received, and those in flight."""
        return self._counts.received, self._counts.in_flight

    def counts(self) -> Counts:
        with self._lock:
            return replace(self._counts, dropped=self._counts.dropped.copy())
