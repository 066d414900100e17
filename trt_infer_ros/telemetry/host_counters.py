"""What the operating system has done to a frame's threads, beyond what it usually does."""

import resource
import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Collection
from itertools import repeat
from time import perf_counter
from typing import NamedTuple

from trt_infer_ros.telemetry.thread_files import ThreadFiles

SECONDS_REMEMBERED = 30
SAMPLES_REMEMBERED = 256
SHORTEST_SPAN_S = 0.1  # that gives a rate
MARK_EVERY_S = 0.01  # at most


class HostEvents(NamedTuple):
    """What has happened in some span of time."""

    core_wait_ms: float = 0.0
    minor_faults: float = 0.0
    major_faults: float = 0.0
    kernel_ms: float = 0.0

    def scaled(self, factor: float) -> "HostEvents":
        return HostEvents(*(count * factor for count in self))


class _Sample(NamedTuple):
    at: float
    waits_ns: dict[int, int]  # by thread
    usage: resource.struct_rusage

    def since(self, earlier: "_Sample", threads: Collection[int]) -> HostEvents:
        wait_ns = 0
        for thread in self.waits_ns.keys() & earlier.waits_ns.keys() & set(threads):
            wait_ns += self.waits_ns[thread] - earlier.waits_ns[thread]
        return HostEvents(
            core_wait_ms=wait_ns / 1e6,
            minor_faults=self.usage.ru_minflt - earlier.usage.ru_minflt,
            major_faults=self.usage.ru_majflt - earlier.usage.ru_majflt,
            kernel_ms=(self.usage.ru_stime - earlier.usage.ru_stime) * 1e3,
        )


class HostCounters:
    """They are read between frames, so that one frame's waits are not blamed on the next.

    `threads` are always the native ids of those that a frame has passed through. Any thread may
    call it.
    """

    def __init__(self) -> None:
        self._files = ThreadFiles()
        self._lock = threading.Lock()
        self._samples = deque[_Sample](maxlen=SAMPLES_REMEMBERED)
        self._marked_at = 0.0
        self._calm_from = self._sample()  # no frame has been slow since
        self._calm_spans = deque[tuple[_Sample, _Sample]](maxlen=SECONDS_REMEMBERED)
        self._calm_rates: _CalmRates | None = None  # of those spans, once a slow frame needs them

    def tick(self) -> None:
        """Call it once a second."""
        with self._lock:
            sample = self._sample()
            if sample.at - self._calm_from.at >= SHORTEST_SPAN_S:
                self._calm_spans.append((self._calm_from, sample))
                self._calm_rates = None
            self._calm_from = sample

    def mark(self, threads: Collection[int]) -> None:
        """Call it when a frame's work is done."""
        with self._lock:
            is_new = self._files.follow(threads)
            if is_new or perf_counter() - self._marked_at >= MARK_EVERY_S:
                self._marked_at = self._sample().at

    def unusual_since(self, start: float, threads: Collection[int]) -> HostEvents:
        """The events since the last sample before `start`, less those likely up to `start`.

        On a busy machine, ordinary frames wait for a core too. That is no evidence about this one.
        """
        with self._lock:
            latest = self._calm_from = self._sample()
            samples = list(self._samples)
            if self._calm_spans and not self._calm_rates:
                self._calm_rates = _CalmRates(self._calm_spans)
            rates = self._calm_rates
        place = bisect_right(samples, start, key=lambda sample: sample.at)
        if not (rates and 0 < place < len(samples)):
            return HostEvents()
        earlier = samples[place - 1]
        following = samples[place]
        early_s = start - earlier.at
        if following is latest:
            early = rates.of(threads).scaled(early_s)
        else:  # those threads were still busy with another frame
            early = following.since(earlier, threads).scaled(early_s / (following.at - earlier.at))
        pairs = zip(latest.since(earlier, threads), early, strict=True)
        return HostEvents(*(max(count - before, 0.0) for count, before in pairs))

    def _sample(self) -> _Sample:
        waits_ns = self._files.waits_ns()
        usage = resource.getrusage(resource.RUSAGE_SELF)
        self._samples.append(_Sample(perf_counter(), waits_ns, usage))
        return self._samples[-1]

    def close(self) -> None:
        with self._lock:
            self._files.close()


class _CalmRates:
    """What a second usually brings. It is a low estimate, since rare work adds to it."""

    def __init__(self, spans: Collection[tuple[_Sample, _Sample]]) -> None:
        rates = []
        self._waits_ms = []  # for each span, by thread
        for first, last in spans:
            seconds = last.at - first.at
            rates.append(last.since(first, ()).scaled(1 / seconds))
            waits_ms = {}
            for thread in last.waits_ns.keys() & first.waits_ns.keys():
                waits_ms[thread] = (last.waits_ns[thread] - first.waits_ns[thread]) / 1e6 / seconds
            self._waits_ms.append(waits_ms)
        ranked = [sorted(history) for history in zip(*rates, strict=True)]
        self._low = HostEvents(*(history[len(spans) // 4] for history in ranked))

    def of(self, threads: Collection[int]) -> HostEvents:
        own = set(threads)
        history = sorted(sum(map(waits.get, own, repeat(0.0))) for waits in self._waits_ms)
        high_ms = history[len(history) * 3 // 4]  # waits come in spells
        return self._low._replace(core_wait_ms=high_ms)
