"""What has become of a camera's frames. Always, received = published + dropped + in flight."""

import logging
import math
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

from trt_infer_ros.errors import TrtInferError
from trt_infer_ros.telemetry.slow_frames import SlowFrame, with_slow_frame
from trt_infer_ros.telemetry.stamps import StampProblem
from trt_infer_ros.telemetry.timeline import WINDOW, Timeline
from trt_infer_ros.telemetry.usual import FEWEST_FRAMES, Usual, find_usual
from trt_infer_ros.transport.loss import RecentLoss

log = logging.getLogger(__name__)

REPEAT_FAULT_S = 10
StagesOf = Callable[..., Mapping[str, float]]


class Fault(NamedTuple):
    """When and why a frame was dropped."""

    at: float
    text: str
    reason: str


class LateResult(NamedTuple):
    """A result that missed its deadline, and the model that had its device for longest."""

    at: float
    total_ms: float
    deadline_ms: float
    waited_for: str
    waited_ms: float


@dataclass
class Counts:
    """One model's counts for one camera."""

    received: int
    published: int
    in_flight: int
    truncated: int  # published with only the best max_detections boxes
    late: int  # published after deadline_ms
    dropped: Counter[str]
    missed: int  # sent, and never received
    slow: int = 0  # published, but much later than is usual


class Arrivals:
    """The frames that have come on one topic. Any thread may count them."""

    def __init__(self, topic: str) -> None:
        self.topic = topic
        self.received = 0
        self.missed = 0
        self.loss = RecentLoss()
        self.last_at: float | None = None
        self.thread: int | None = None  # the native id of the one that takes and decodes them
        self.stamp_problem: StampProblem | None = None  # of the latest frame
        self.lock = threading.Lock()

    def count(self, missed: int = 0) -> None:
        """Counts a frame, and those that were lost before it."""
        with self.lock:
            self.received += 1
            self.missed += missed
            self.last_at = perf_counter()
        self.loss.arrive(missed)


class CameraStats:
    """What one model has made of one camera's frames. Any thread may call it."""

    def __init__(self, arrivals: Arrivals, model: str = "") -> None:
        self.arrivals = arrivals
        self.name = f"{model} {arrivals.topic}".lstrip()
        self.steps: Sequence[str] = ()
        self._times = Timeline()
        self._raw_rows = deque[tuple[StagesOf, tuple[Any, ...]]](maxlen=WINDOW)
        self.raw_published_at = -math.inf
        self.last_fault: Fault | None = None
        self.last_late: LateResult | None = None
        # The slowest first. The list is replaced and never changed, so any thread may read it.
        self.slow_frames: list[SlowFrame] = []
        self.objects = deque[int](maxlen=WINDOW)  # in each of the latest results
        self._use_usual(None)
        self._slow = 0
        self._lock = arrivals.lock
        self._published = 0
        self._truncated = 0
        self._late = 0
        self._dropped = Counter[str]()
        self._logged_at: dict[str, float] = {}

    def drop(self, reason: str) -> None:
        with self._lock:
            self._dropped[reason] += 1

    def reject(self, reason: str, error: Exception, *, is_logged: bool = True) -> None:
        """Drops a frame for a fault, which is logged, but not for every frame."""
        now = perf_counter()
        self.last_fault = Fault(now, str(error), reason)
        self.drop(reason)
        if is_logged and now - self._logged_at.get(reason, -math.inf) > REPEAT_FAULT_S:
            self._logged_at[reason] = now
            trace = None if isinstance(error, TrtInferError) else error
            log.warning("dropped a frame of %s (%s): %s", self.name, reason, error, exc_info=trace)

    def publish(
        self, stage_ms: Mapping[str, float], *, truncated: bool, late: LateResult | None = None
    ) -> None:
        with self._lock:
            self._published += 1
            self._truncated += truncated
            self._times.add(stage_ms)
            if late:
                self._late += 1
                self.last_late = late

    def publish_raw(self, stages_of: StagesOf, row: tuple[Any, ...], truncated: bool) -> None:
        """Counts a frame whose stage times `stages_of(*row)` will give, when they are read."""
        with self._lock:
            self._published += 1
            self._truncated += truncated
            self._raw_rows.append((stages_of, row))
            self.raw_published_at = perf_counter()

    def note_slow(self, frame: SlowFrame) -> None:
        with self._lock:
            self._slow += 1
            self.slow_frames = with_slow_frame(self.slow_frames, frame)

    def renew_usual(self) -> None:
        """Works out the usual frame from the latest ones. Until then, none is slow."""
        times = self.times
        if times.count < FEWEST_FRAMES:
            return
        usual = find_usual(times.columns(), self.objects.copy())
        with self._lock:
            if times is self._times:  # they were not cleared meanwhile
                self._use_usual(usual)

    def _use_usual(self, usual: Usual | None) -> None:
        self.usual = usual
        self.total_limit_ms = math.inf
        self.arrival_limit_ms = math.inf
        if usual:
            self.total_limit_ms = usual.total_limit_ms
            self.arrival_limit_ms = usual.arrival_limit_ms

    def clear_times(self) -> None:
        """Forgets the latencies, which were another model's or another run's. Counts go on."""
        with self._lock:
            self._raw_rows.clear()
            self._times = Timeline(self.steps)
            self.objects.clear()
            self._use_usual(None)

    @property
    def times(self) -> Timeline:
        """The latest frames' stage times, with the raw rows worked out."""
        with self._lock:
            while self._raw_rows:
                stages_of, row = self._raw_rows.popleft()
                self._times.add(stages_of(*row))
            return self._times

    @property
    def in_flight(self) -> int:
        with self._lock:
            return self.arrivals.received - self._published - self._dropped.total()

    def counts(self) -> Counts:
        with self._lock:
            received = self.arrivals.received
            return Counts(
                received=received,
                published=self._published,
                in_flight=received - self._published - self._dropped.total(),
                truncated=self._truncated,
                late=self._late,
                dropped=self._dropped.copy(),
                missed=self.arrivals.missed,
                slow=self._slow,
            )
