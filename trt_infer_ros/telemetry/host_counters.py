"""What the operating system has done to this process lately, beyond what it usually does."""

import resource
import threading
from collections import deque
from time import perf_counter
from typing import NamedTuple

from trt_infer_ros.telemetry.thread_files import ThreadFiles

SECONDS_REMEMBERED = 30
SAMPLES_REMEMBERED = 128
SHORTEST_SPAN_S = 0.1  # that gives a rate
FRESH_S = 0.1  # a sample this close before a frame shows little but that frame


class HostEvents(NamedTuple):
    """What has happened in some span of time."""

    core_wait_ms: float = 0.0  # of the thread that waited longest, or of all in a short span
    minor_faults: float = 0.0
    major_faults: float = 0.0
    kernel_ms: float = 0.0
    stops: float = 0.0


class _Sample(NamedTuple):
    at: float
    waits_ns: dict[str, int]
    usage: resource.struct_rusage
    stop_count: int

    def waits_ms_since(self, earlier: "_Sample") -> list[float]:
        waits_ms = []
        for thread, total_ns in self.waits_ns.items():
            waits_ms.append((total_ns - earlier.waits_ns.get(thread, total_ns)) / 1e6)
        return waits_ms

    def since(self, earlier: "_Sample") -> HostEvents:
        return HostEvents(
            core_wait_ms=max(self.waits_ms_since(earlier), default=0.0),
            minor_faults=self.usage.ru_minflt - earlier.usage.ru_minflt,
            major_faults=self.usage.ru_majflt - earlier.usage.ru_majflt,
            kernel_ms=(self.usage.ru_stime - earlier.usage.ru_stime) * 1e3,
            stops=self.stop_count - earlier.stop_count,
        )


class HostCounters:
    """They are sampled once a second, and after each slow frame. Any thread may call it."""

    def __init__(self) -> None:
        self._files = ThreadFiles()
        self._lock = threading.Lock()
        self._samples = deque[_Sample](maxlen=SAMPLES_REMEMBERED)
        self._rates = deque[list[float]](maxlen=SECONDS_REMEMBERED)  # between slow frames

    def tick(self) -> None:
        """Call it once a second."""
        with self._lock:
            self._files.follow_threads()
            sample = self._sample()
            if len(self._samples) < 2:
                return
            last = self._samples[-2]  # no frame has been slow since
            seconds = sample.at - last.at
            if seconds >= SHORTEST_SPAN_S:
                self._rates.append([count / seconds for count in sample.since(last)])

    def unusual_since(self, start: float) -> HostEvents:
        """The events since the last sample before `start`, less those likely up to `start`.

        On a busy machine, ordinary frames wait for a core too. That is no evidence about this one.
        """
        with self._lock:
            earlier = next((each for each in reversed(self._samples) if each.at <= start), None)
            sample = self._sample()
            rates = list(self._rates)
        if not earlier:
            return HostEvents()
        events = sample.since(earlier)
        if not rates:
            return HostEvents(stops=events.stops)
        seconds = start - earlier.at
        if seconds < FRESH_S:  # a frame passes through several threads
            events = events._replace(core_wait_ms=sum(sample.waits_ms_since(earlier)))
        histories = zip(*rates, strict=True)
        excess = []
        for name, count, history in zip(events._fields, events, histories, strict=True):
            ranked = sorted(history)
            rate = ranked[len(ranked) // 4]
            if name == "core_wait_ms":  # which comes in spells, so the estimate is a high one
                rate = ranked[len(ranked) * 3 // 4]
            excess.append(max(count - rate * seconds, 0.0))
        return HostEvents(*excess)._replace(stops=events.stops)

    def _sample(self) -> _Sample:
        waits_ns = self._files.waits_ns()
        usage = resource.getrusage(resource.RUSAGE_SELF)
        stop_count = self._files.stop_count()
        self._samples.append(_Sample(perf_counter(), waits_ns, usage, stop_count))
        return self._samples[-1]

    def close(self) -> None:
        with self._lock:
            self._files.close()
