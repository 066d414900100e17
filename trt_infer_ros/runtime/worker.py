"""The thread that owns one device, from loading the model to releasing it."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Protocol

from trt_infer_ros.backends.runner import Batch, FinishedBatch, Runner
from trt_infer_ros.errors import InferenceError, ModelError
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.tasks.selection import Detail, Selection
from trt_infer_ros.runtime.batcher import Batcher
from trt_infer_ros.runtime.cost import CostCurve, measure_cost
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.schedule import DeviceState
from trt_infer_ros.settings import Device, ModelSettings
from trt_infer_ros.telemetry.stats import RecentTimes

log = logging.getLogger(__name__)

FAILURES_TO_RETIRE = 3  # in a row, after which the device stops: a fatal CUDA error lasts
WAKE_MARGIN_S = 0.0004  # a sleep can overrun by this much


class Client(Protocol):
    """What a worker needs of its processor."""

    @property
    def settings(self) -> ModelSettings: ...

    selection: Selection

    def on_batch(self, jobs: list[Job], batch: Batch) -> None: ...


class Worker(threading.Thread):
    """Takes batches from the batcher, runs them on its device, and hands each to the client."""

    runner: Runner
    state: DeviceState

    def __init__(
        self,
        name: str,
        device: Device,
        load: Callable[[], Runner],
        batcher: Batcher,
        client: Client,
        *,
        measure: bool,
    ) -> None:
        # A daemon, so that a build or a hung device does not keep the process alive.
        super().__init__(name=name, daemon=True)
        self._measure = measure
        self._device, self._load, self._batcher, self._client = device, load, batcher, client
        self.ready = threading.Event()  # set once loading has ended, well or badly
        self.error: Exception | None = None
        self.times = RecentTimes()  # a row for each batch
        self.frames = 0
        self._running: deque[tuple[list[Job], Batch]] = deque()
        self._failures = 0
        self._submit_s = 0.0  # how long the latest submit took
        self.hung = False
        self._batches_ended = 0
        self._stalled = 0, 0  # at which count of ended batches, and for how many seconds

    def watch(self, timeout_s: int) -> None:
        """Called each second. Calls are counted, so a suspended process does not seem to hang."""
        busy = not self.error and self.state.busy_until is not None
        at, seconds = self._stalled
        seconds = seconds + 1 if busy and at == self._batches_ended else 0
        self._stalled = self._batches_ended, seconds
        if seconds > timeout_s:
            self.hung = True
            self.error = InferenceError(
                f"{self.name} has hung: it has held one batch for over {timeout_s} s.\n"
                "Start the node again. If the model is really that slow, raise hang_timeout_s."
            )
            log.error("%s", self.error)
            self._batcher.remove(self.state)

    def run(self) -> None:
        try:
            with self._load() as self.runner:
                if real := self.runner.facts.get("device"):  # the GPU may have taken a DLA's place
                    self.name = self.name.replace(str(self._device), real)
                self.state = self._warm_up()
                self._batcher.add(self.state)
                self.ready.set()
                try:
                    self._serve()
                finally:
                    self._batcher.remove(self.state)
        except Exception as error:
            if self.ready.is_set():
                expected = isinstance(error, InferenceError)
                log.error("%s has stopped: %s", self.name, error, exc_info=not expected)
            while self._running:
                jobs, _ = self._running.popleft()
                self._client.on_batch(jobs, _failed(jobs, error))
            self.error = error
        finally:
            self.ready.set()

    def _warm_up(self) -> DeviceState:
        if not self._measure:
            return DeviceState(self._device, CostCurve({1: 0.0}, self.runner.max_batch))
        selection = self.runner.model.selection(self._client.settings)
        try:
            return DeviceState(self._device, measure_cost(self.runner, selection))
        except InferenceError as error:
            raise ModelError(
                f"the model fails on a blank frame on {self.name}: {error}\n"
                "Check input_size, set max_batch:=1, or export the model again."
            ) from error

    def _serve(self) -> None:
        while True:
            if not self._running:
                self.runner.tidy()
                if not (jobs := self._batcher.take(self.state)):
                    return
                self._submit(jobs)
            elif len(self._running) < self.runner.depth and (jobs := self._take_ahead()):
                self._submit(jobs)
            else:
                self._collect()
            jobs = []  # or their frames would stay in memory while this thread waits

    def _take_ahead(self) -> list[Job]:
        """The next batch, taken just in time to be staged while this one runs, so it is fresh."""
        # A batch's cost counts its own submitting, which is already done for the one that runs.
        spare = (self.state.busy_until or 0.0) - 2 * self._submit_s - WAKE_MARGIN_S - perf_counter()
        if spare > 0:
            time.sleep(spare)
        return self._batcher.take(self.state, wait=False)

    def _submit(self, jobs: list[Job]) -> None:
        regions: list[Region] = []
        start, detail = perf_counter(), jobs[0].detail
        try:
            for job in jobs:
                job.stage_ms["queue"] = (start - job.queued_at) * 1e3
                job.device, job.batch_size = self.name, len(jobs)
                regions += job.regions
                detail = max(detail, job.detail)
                if job.split_copy:
                    job.split_copy.finish()
                    job.stage_ms["copy"] += (perf_counter() - start) * 1e3
            self._running.append((jobs, self._start(regions, detail)))
        except Exception as error:
            self._fail(jobs, error)
        self._submit_s = perf_counter() - start

    def _start(self, regions: list[Region], detail: Detail) -> Batch:
        size, selection = self.runner.max_batch, self._client.selection.by_detail[detail]
        if len(regions) <= size:
            return self.runner.submit(regions, selection)
        parts = (regions[first : first + size] for first in range(0, len(regions), size))
        return FinishedBatch.copy_of(
            *(FinishedBatch.copy_of(self.runner.submit(part, selection)) for part in parts)
        )

    def _collect(self) -> None:
        jobs, batch = self._running.popleft()
        try:
            batch.results()
        except Exception as error:
            self._fail(jobs, error)
            return
        self._client.on_batch(jobs, batch)
        stage_ms, busy_ms, _ = batch.timing()
        self._failures = 0
        self.frames += len(jobs)
        self.times.add(stage_ms)
        if self._measure:
            self.state.cost.observe(len(jobs), busy_ms)
        self._report_progress()

    def _fail(self, jobs: list[Job], error: Exception) -> None:
        self._client.on_batch(jobs, _failed(jobs, error))
        self._report_progress()
        if jobs[0].turn is None:  # a lossless source is told of each error, and decides itself
            self._failures += 1
            if self._failures >= FAILURES_TO_RETIRE or not isinstance(error, InferenceError):
                raise error

    def _report_progress(self) -> None:
        self._batches_ended += 1
        still_running = sum(len(jobs) for jobs, _ in self._running)
        self._batcher.finished(self.state, frames_still_running=still_running)


def _failed(jobs: list[Job], error: Exception) -> Batch:
    return FinishedBatch([error for job in jobs for _ in job.regions], {})
