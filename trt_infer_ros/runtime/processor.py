"""Frames in, results out: everything that the node does, without ROS."""

import logging
import math
import queue
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from time import perf_counter
from typing import Any

from trt_infer_ros.backends import open_runner, resolve_devices
from trt_infer_ros.backends.cuda.context import GpuContext
from trt_infer_ros.backends.runner import Batch, FinishedBatch, Runner
from trt_infer_ros.backends.substitute import UnusedDeviceError
from trt_infer_ros.errors import FrameError, InferenceError
from trt_infer_ros.images.frame import Lease
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks.selection import Detail, Selection
from trt_infer_ros.runtime.batcher import Batcher
from trt_infer_ros.runtime.chain import Sink, Source, Step
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.own_steps import OwnSteps
from trt_infer_ros.runtime.region_cutter import RegionCutter
from trt_infer_ros.runtime.schedule import Camera, Scheduler
from trt_infer_ros.runtime.stager import Stager
from trt_infer_ros.runtime.worker import Worker
from trt_infer_ros.settings import Device, RuntimeSettings, Settings
from trt_infer_ros.steps.tracking.step import WEAKEST_SCORE, merge_for_tracking
from trt_infer_ros.telemetry.stats import CameraStats

log = logging.getLogger(__name__)

DRAIN_TIMEOUT_S, POLL_S = 10, 0.1
MERGE = "merge"  # the stage that makes one result of a frame's regions


class Processor:
    """Runs one model on its devices, from sources through steps to sinks. Any thread may feed it.

    It makes the steps that the settings ask for, and runs them before any that it is given.
    With `live` false, the cost of a batch is not measured: only newest-only sources need it.
    """

    selection: Selection  # what the devices report: with tracking, weak detections too
    published: Selection  # what reaches the sinks
    gpu: GpuContext | None = None  # if a device reads frames by their device addresses
    _stager: Stager | None = None
    _cutter: RegionCutter | None = None
    _lease: Lease | None = None  # of its own steps, which a replacement shares

    def __init__(
        self,
        settings: Settings,
        cameras: Sequence[str] = (),
        *,
        steps: Sequence[Step] = (),
        sinks: Sequence[Sink] = (),
        live: bool = True,
        load: Callable[[RuntimeSettings, Device], Runner] = open_runner,
        own_steps: OwnSteps | None = None,
    ) -> None:
        self.settings, self.sinks, self._load = settings, sinks, load
        devices = resolve_devices(settings)
        self.own_steps = own_steps or OwnSteps(
            settings, devices[0], partial(Processor, live=False, load=load)
        )
        self._given_steps, self.steps = steps, [*self.own_steps, *steps]
        step_names = [MERGE, *(step.name for step in self.steps)]
        self.stats = [CameraStats(name, step_names) for name in cameras or settings.image_topics]
        self._publishing = [threading.Lock() for _ in self.stats]
        self._latest_published = [-math.inf] * len(self.stats)
        self._out_of_order: dict[int, tuple[list[Job], Batch]] = {}  # lossless batches, by turn
        self._turn, self._in_turn = 0, threading.Lock()
        timeout, tolerance = settings.batch_timeout_ms, settings.sync_tolerance_ms
        scheduler = Scheduler(
            timeout_s=None if timeout is None else timeout / 1e3,
            sync_tolerance_ns=None if tolerance is None else round(tolerance * 1e6),
        )
        pins: Sequence[Device | None] = settings.camera_devices or [None] * len(self.stats)
        self._batcher = Batcher([Camera(pin) for pin in pins], scheduler)
        self.workers = [
            Worker(name, device, partial(load, settings, device), self._batcher, self, measure=live)
            for name, device in zip(_unique_names(devices), devices, strict=True)
        ]
        self.unused: dict[str, str] = {}  # why a device that was asked for has no worker, by name

    def replacement(self, settings: Settings) -> "Processor":
        """One for other settings, with this one's steps, sinks, counts and order of results."""
        cameras = [each.camera for each in self.stats]
        shared: dict[str, Any] = {
            "steps": self._given_steps,
            "sinks": self.sinks,
            "load": self._load,
        }
        other = Processor(settings, cameras, own_steps=self.own_steps, **shared)
        other.stats, other._publishing = self.stats, self._publishing
        other._latest_published = self._latest_published
        return other

    def start(self, cancelled: Callable[[], bool] = lambda: False) -> None:
        """Loads and warms up each device in turn, so that none disturbs another's timing."""
        self._lease = self.own_steps.hold()
        try:
            for worker in list(self.workers):
                self._start_worker(worker, cancelled)
            self.model: Model = self.workers[0].runner.model
            self.reselect(self.settings)
            self.own_steps.start(self.model, self.settings, cancelled)
            contexts = [worker.runner.context for worker in self.workers]
            self.gpu = next(filter(None, contexts), None)
            contexts += filter(None, (each.runner.context for each in self.own_steps.workers))
            self.has_one_gpu = len({each and each.index for each in contexts}) == 1
            if self.gpu:
                is_lone = len(self.stats) == 1
                self._stager = Stager(self.gpu, self.model.preprocessing, split=is_lone)
            self._cutter = RegionCutter(self.gpu if self.has_one_gpu else None)
        except BaseException:
            self.close()
            raise

    def _start_worker(self, worker: Worker, cancelled: Callable[[], bool]) -> None:
        asked_for = worker.name
        worker.start()
        while not worker.ready.wait(0.1):
            if cancelled():
                raise InterruptedError
        if isinstance(worker.error, UnusedDeviceError):
            log.warning("%s", worker.error)
            self.unused[asked_for] = str(worker.error)
            self.workers.remove(worker)
        elif worker.error:
            raise worker.error
        elif worker.name != asked_for:
            self.unused[asked_for] = (
                f"{asked_for} is not used, because no engine gives the right results on it.\n"
                f"See the status of {worker.name}, which runs in its place."
            )

    @property
    def failure(self) -> Exception | None:
        """Why nothing can run any more, once every device has stopped."""
        errors = [worker.error for worker in self.workers]
        return errors[0] if all(errors) else self.own_steps.failure

    def watch(self) -> None:
        """Stops using devices that hang. Call it once a second."""
        for worker in self.workers:
            worker.watch(self.settings.hang_timeout_s)

    def reselect(self, settings: Settings) -> None:
        """Applies new thresholds and classes, from the next batch on."""
        self.published = published = self.model.selection(settings)
        self.selection = published.down_to(WEAKEST_SCORE) if settings.tracking else published
        self.settings = settings

    def offer(self, job: Job) -> None:
        """Queues a camera's newest frame in the place of an older one, and waits for no device."""
        if not self._admit(job):
            return
        if stage := self._stager:
            stage(job)
        displaced = self._batcher.offer(job)
        if job.split_copy:  # while the device's thread wakes
            job.split_copy.begin()
        if displaced:
            self._drop(displaced, "superseded")

    def consume(self, source: Source, done: Callable[[Job], None] | None = None) -> None:
        """Reads a source to its end, and returns once each of its frames is answered or dropped.

        `done` gets each job then, with its `result` or its `error`, which is then not logged.
        """
        jobs, count, finished = iter(source), 0, queue.SimpleQueue[None]()
        size = min(each.runner.max_batch for each in self.workers) if source.lossless else 1

        def finish(job: Job) -> None:
            if done:
                done(job)
            finished.put(None)

        is_whole = False
        try:
            while batch := list(islice(jobs, size)):
                count += len(batch)
                for job in batch:
                    job.done, job.is_logged = finish, done is None
                (self._queue if source.lossless else self.offer)(*batch)
            is_whole = True
        finally:  # the frames that were queued are the caller's again only when they are done
            self._wait_for(count, finished, all_queued=is_whole)

    def _wait_for(self, count: int, finished: queue.SimpleQueue[None], *, all_queued: bool) -> None:
        """After Ctrl-C, some of the `count` jobs may never have reached the batcher."""
        while count:
            try:
                finished.get(timeout=POLL_S)
                count -= 1
            except queue.Empty:
                if self.failure:
                    self.drain()
                if not all_queued and self._batcher.wait_until_idle(0):
                    return

    def _queue(self, *jobs: Job) -> None:
        admitted: list[Job] = []
        for job in jobs:
            if self._admit(job, before_dropping=partial(self._run_before_dropping, admitted)):
                admitted.append(job)
        self._append(admitted)

    def _run_before_dropping(self, jobs: list[Job]) -> None:
        """Runs the frames ahead of one that is dropped, so that the source is answered in order."""
        self._append(jobs[:])
        jobs.clear()
        self._batcher.wait_until_idle(None)

    def _append(self, jobs: list[Job]) -> None:
        if not jobs or self._batcher.append(jobs):
            self._batcher.wait_for_room()
            return
        for job in jobs:
            self._drop(job, "stopped", self.failure)

    def _admit(self, job: Job, before_dropping: Callable[[], None] = lambda: None) -> bool:
        """False for a frame that is dropped at once."""
        settings, job.model, job.selection = self.settings, self.model, self.published
        if not job.is_counted:
            self.stats[job.camera].receive()
        if (settings.has_regions or settings.secondary.model) and (cut := self._cutter):
            try:
                cut(job, settings)
            except FrameError as error:
                before_dropping()
                self._drop(job, error.reason, error)
                return False
        if self.model.task.has_images and self.sinks and len(job.regions) == 1:
            wanted = [sink.wants(job.camera) for sink in self.sinks]
            wanted += [getattr(step, "detail", Detail.ALL) for step in self.steps]
            job.detail = max(*wanted, Detail.OBJECTS if job.regions[0].is_whole else Detail.IMAGES)
            if settings.tracking and settings.class_thresholds and job.detail == Detail.IMAGES:
                job.detail = Detail.ALL  # a weak mask could be painted over one that is published
        return True

    def on_batch(self, jobs: list[Job], batch: Batch) -> None:
        """A worker calls this once for each batch, when its results are there."""
        if (turn := jobs[0].turn) is None:
            self._deliver(jobs, batch)
            return
        with self._in_turn:  # several devices finish a lossless source's batches in any order
            is_early = turn != self._turn
            self._out_of_order[turn] = jobs, FinishedBatch.copy_of(batch) if is_early else batch
            while self._turn in self._out_of_order:
                self._turn += 1
                self._deliver(*self._out_of_order.pop(self._turn - 1))

    def _deliver(self, jobs: list[Job], batch: Batch) -> None:
        """Every result goes out first: reading the timing can wait."""
        start, results, published = perf_counter(), batch.results(), []
        for job in jobs:
            parts, results = results[: len(job.regions)], results[len(job.regions) :]
            if errors := [each for each in parts if isinstance(each, Exception)]:
                self._drop(job, "inference_failed", errors[0])
            elif self._publish_in_order(job, parts):
                published.append((job, perf_counter()))
        if not published:
            return
        try:
            stage_ms = batch.timing().stage_ms
        except InferenceError:  # the device's next batch will fail too, and say why
            stage_ms = {}
        for job, end in published:
            job.close(stage_ms, published_ms=(end - start) * 1e3, at=end)
            truncated = self.model.task.is_truncated(job.result)
            self.stats[job.camera].publish(job.stage_ms, truncated=truncated)
        try:
            for job, _ in published:
                for sink in self.sinks:
                    sink.follow_up(job, job.result)
        finally:
            for job, _ in published:
                job.finish()

    def _publish_in_order(self, job: Job, parts: list[Any]) -> bool:
        with self._publishing[job.camera]:
            # Another device has answered a newer frame. Holding that one back would only add delay.
            if job.turn is None and job.received_at < self._latest_published[job.camera]:
                self._drop(job, "overtaken")
                return False
            self._latest_published[job.camera] = job.received_at
            try:
                job.result = self._result_of(job, parts)
                for sink in self.sinks:
                    sink.publish(job, job.result)
            except Exception as error:
                self._drop(job, "publish_failed", error)
                return False
        return True

    def _result_of(self, job: Job, parts: list[Any]) -> Any:
        result = parts[0]
        if len(parts) > 1 or not job.regions[0].is_whole:
            start, pairs = perf_counter(), list(zip(job.regions, parts, strict=True))
            if self.settings.tracking and len(parts) > 1:
                result = merge_for_tracking(job, pairs)
            else:
                result = self.model.task.merge(pairs, self.selection)
            job.step_ms[MERGE] = (perf_counter() - start) * 1e3
        for step in self.steps:
            start = perf_counter()
            result = step(job, result)
            job.step_ms[step.name] = (perf_counter() - start) * 1e3
        return result

    def _drop(self, job: Job, reason: str, error: Exception | None = None) -> None:
        job.result, job.error = None, error
        if error and job.is_logged:
            self.stats[job.camera].reject(reason, error)
        else:
            self.stats[job.camera].drop(reason)
        job.finish()

    def drain(self, timeout_s: float | None = DRAIN_TIMEOUT_S) -> None:
        """Drops the frames that wait, and waits for the batches that run."""
        for job in self._batcher.flush():
            self._drop(job, "stopped")
        self._batcher.wait_until_idle(timeout_s)

    def finish(self) -> None:
        """Answers every frame that it has been offered, then closes."""
        self._batcher.wait_until_idle(DRAIN_TIMEOUT_S)
        self.close()
        for stats in self.stats:
            stats.clear_times()

    def close(self, timeout_s: float | None = DRAIN_TIMEOUT_S) -> None:
        """Releases the devices. It does not wait for one that is still loading, or has hung."""
        self._batcher.close()
        self.drain(timeout_s)
        for worker in self.workers:
            if worker.ready.is_set() and not worker.hung:
                worker.join(timeout_s)
        for pool in (self._stager, self._cutter):
            if pool:
                pool.close()
        self.gpu = self._stager = self._cutter = None
        lease, self._lease = self._lease, None
        if lease:
            lease.release()


def _unique_names(devices: Sequence[Device]) -> list[str]:
    """gpu:0, then gpu:0#2 for a second worker on the same device."""
    seen: Counter[Device] = Counter()
    names = []
    for device in devices:
        seen[device] += 1
        names.append(f"{device}#{seen[device]}" if seen[device] > 1 else str(device))
    return names
