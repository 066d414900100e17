"""From a lane's finished batches, through its steps, to its sinks."""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from time import perf_counter
from typing import Any

from trt_infer_ros.images.region import Region
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.runtime.job import Job, JobBatch
from trt_infer_ros.runtime.roles import Sink, Step
from trt_infer_ros.telemetry.slow_frames import SlowFrame
from trt_infer_ros.telemetry.stats import CameraStats, LateResult

MERGE = "merge"  # the stage that makes one result of a frame's regions
Merge = Callable[[Job, Sequence[tuple[Region, Any]]], Any]


def merge_regions(job: Job, parts: Sequence[tuple[Region, Any]]) -> Any:
    """One result of a frame's regions, in the way of the model's task."""
    return job.model.task.merge(parts, job.selection)


class Delivery:
    """Publishes one lane's results in order. No thread ever waits in it.

    Whichever thread finds it free does all the work that is due, the other threads' too. A step
    that needs another lane returns a Future, and the thread that completes that goes on.
    """

    def __init__(
        self,
        stats: Mapping[int, CameraStats],
        on_backlog: Callable[[bool], None],
        on_failure: Callable[[Exception], None],
    ) -> None:
        """`on_backlog` is told whether finished batches queue up behind a step."""
        self.steps: Sequence[Step] = ()
        self.sinks: Sequence[Sink] = ()
        self.merge: Merge = merge_regions
        self.deadline_ms: float | None = None
        self.explain_slow: Callable[[Job, CameraStats], SlowFrame | None] = lambda *_: None
        self.after_frame: Callable[[CameraStats], None] = lambda _: None
        self._stats = stats
        self._on_backlog = on_backlog
        self._on_failure = on_failure
        self._unpublished = deque[JobBatch]()
        self._unfinished = deque[JobBatch]()
        self._newest_published = defaultdict[int, float](lambda: -math.inf)  # by camera
        self._lock = threading.Lock()
        self._has_news = False
        self._has_backlog = False

    @property
    def is_idle(self) -> bool:
        return not (self._unpublished or self._unfinished or self._lock.locked())

    @property
    def is_waiting_for_step(self) -> bool:
        return self._lock.locked() or any(each.awaited for each in self._unpublished.copy())

    def reserve(self, batch: JobBatch) -> None:
        """Gives a lossless batch its place in line, as several devices finish in any order."""
        self._unpublished.append(batch)

    def publish(self, batch: JobBatch, results: Sequence[Any]) -> None:
        """`results` has one for each of the jobs' regions. Call `finish` next."""
        batch.collected_at = perf_counter()
        batch.results = results
        if not batch.is_lossless:
            self._unpublished.append(batch)
        self._advance()

    def note_published(self, batch: JobBatch) -> None:
        """For a batch whose results have gone out another way. Call `finish` next."""
        self._unfinished.append(batch)

    def finish(self, batch: JobBatch, stage_ms: Mapping[str, float]) -> None:
        """Counts the batch's jobs and gives their frames back, once they are published."""
        batch.stage_ms = stage_ms
        self._advance()

    def drop_batch(self, batch: JobBatch, reason: str, error: Exception | None = None) -> None:
        for job in batch.jobs:
            if not job.drop_reason:
                job.drop(reason, error)
        self.publish(batch, ())
        self.finish(batch, {})

    def finish_dropped(self, job: Job) -> None:
        stats = self._stats[job.camera]
        if job.error:
            stats.reject(job.drop_reason, job.error, is_logged=job.is_logged)
        else:
            stats.drop(job.drop_reason)
        job.finish()

    def _advance(self, _: object = None) -> None:
        self._has_news = True
        while self._has_news and self._lock.acquire(blocking=False):
            self._has_news = False
            try:
                if self._unpublished:
                    self._publish_what_is_ready()
                while self._unfinished and self._unfinished[0].stage_ms is not None:
                    self._finish(self._unfinished.popleft())
            finally:
                self._lock.release()

    def _publish_what_is_ready(self) -> None:
        line = self._unpublished
        while line and line[0].results is not None:
            batch = line[0]
            if batch.awaited and not batch.awaited.done():
                break
            batch.publishing = batch.publishing or self._publishing(batch)
            batch.awaited = next(batch.publishing, None)
            if batch.awaited:
                batch.awaited.add_done_callback(self._advance)
            else:
                batch.publishing = None
                self._unfinished.append(line.popleft())
        has_backlog = len(line) > 1 and line[0].awaited is not None and line[1].results is not None
        if has_backlog != self._has_backlog:
            self._has_backlog = has_backlog
            self._on_backlog(has_backlog)

    def _publishing(self, batch: JobBatch) -> Iterator[Future[Any]]:
        """Takes each job through the steps to the sinks. It pauses where a step must wait."""
        results = batch.results or ()
        end = 0
        for job in batch.jobs:
            start = end
            end += len(job.regions)
            parts = results[start:end]
            if not self._is_publishable(job, parts, batch):
                continue
            try:
                result = parts[0]
                if len(parts) > 1 or not job.regions[0].is_whole:
                    result = self._merged(job, parts)
                for step in self.steps:
                    began = perf_counter()
                    result = step(job, result)
                    if isinstance(result, Future):
                        yield result
                        result = result.result()
                    job.step_ms[step.name] = (perf_counter() - began) * 1e3
                job.result = result
                for sink in self.sinks:
                    sink.publish(job, result)
                job.published_at = perf_counter()
            except Exception as error:
                job.drop("publish_failed", error)

    def _is_publishable(self, job: Job, parts: Sequence[Any], batch: JobBatch) -> bool:
        if job.drop_reason:
            return False
        for part in parts:
            if isinstance(part, Exception):
                job.drop("inference_failed", part)
                return False
        # Another device has answered a newer frame. Holding that one back would only add delay.
        if not batch.is_lossless and job.received_at < self._newest_published[job.camera]:
            job.drop("overtaken")
            return False
        self._newest_published[job.camera] = job.received_at
        return True

    def _merged(self, job: Job, parts: Sequence[Any]) -> Any:
        began = perf_counter()
        result = self.merge(job, list(zip(job.regions, parts, strict=True)))
        job.step_ms[MERGE] = (perf_counter() - began) * 1e3
        return result

    def _finish(self, batch: JobBatch) -> None:
        for job in batch.jobs:
            if job.drop_reason:
                self.finish_dropped(job)
                continue
            try:
                job.complete_times(batch.stage_ms or {}, batch.collected_at)
                self._count(job)
                for sink in self.sinks:
                    sink.follow_up(job, job.result)
            except Exception as error:
                self._on_failure(error)
            job.finish()
            self.after_frame(self._stats[job.camera])

    def _count(self, job: Job) -> None:
        total_ms = job.stage_ms["total"]
        if self.deadline_ms and total_ms > self.deadline_ms:
            job.late = LateResult(
                job.published_at, total_ms, self.deadline_ms, job.waited_for, job.waited_ms
            )
        truncated = job.model.task.is_truncated(job.result)
        stats = self._stats[job.camera]
        if isinstance(job.result, Detections):
            job.objects = job.result.scores.size
            stats.objects.append(job.objects)
        arrival_ms = job.age_on_arrival_ms or job.stage_ms.get("transport", 0.0)
        if total_ms > stats.total_limit_ms or arrival_ms > stats.arrival_limit_ms:
            job.slow = self.explain_slow(job, stats)
            if job.slow:
                stats.note_slow(job.slow)
        stats.publish(job.stage_ms, truncated=truncated, late=job.late)
