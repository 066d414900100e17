"""One lane's model on one device: it launches batches and collects them, and never waits long."""

import logging
import math
from collections import defaultdict, deque
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple, Protocol

from trt_infer_ros.backends.runner import Batch, FinishedBatch, Timing
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks.selection import Detail, Selection
from trt_infer_ros.runtime.batcher import Batcher
from trt_infer_ros.runtime.delivery import Delivery
from trt_infer_ros.runtime.job import Job, JobBatch
from trt_infer_ros.runtime.loading import LoadedRunner
from trt_infer_ros.runtime.naps import SHORTEST_NAP_S, SingleNap, nap_before
from trt_infer_ros.runtime.schedule import DeviceState
from trt_infer_ros.settings import Settings
from trt_infer_ros.telemetry.timeline import Timeline

log = logging.getLogger(__name__)

FAILURES_TO_RETIRE = 3  # in a row, after which it stops: a fatal CUDA error lasts
WAKE_MARGIN_S = 0.0004  # a sleep can overrun by this much
LONE_BATCH_LEAD_S = 100e-6  # with none behind it, each moment that its end goes unseen is latency
NAP_SHARE = 0.03  # of the time that a batch has taken so far
TIMES_REMEMBERED = 8  # for each batch size; a batch is first looked at after the shortest


class Owner(Protocol):
    """What a worker needs of its lane."""

    name: str
    model: Model
    settings: Settings
    published: Selection
    selections: tuple[Selection, Selection]
    batcher: Batcher
    delivery: Delivery
    is_unattended: bool

    def on_worker_stopped(self) -> None: ...


class Running(NamedTuple):
    """A batch that the device has."""

    batch: JobBatch
    handle: Batch
    launched_at: float
    ends_at: float  # at the earliest
    can_poll: bool


class Worker:
    """Only its device's thread calls it. Each method that works says when to call it again."""

    def __init__(
        self, lane: Owner, loaded: LoadedRunner, wake: Callable[[], None], *, is_live: bool
    ) -> None:
        """`wake` makes its device's thread look for work."""
        self.lane = lane
        self.name = loaded.name
        self.runner = loaded.runner
        self.state = DeviceState(loaded.device, loaded.cost, wake=wake)
        self.priority = lane.settings.priority
        self.error: Exception | None = None
        self.times = Timeline()  # a row for each of its own batches
        self.frames = 0
        self.batches = 0
        self.batches_ended = 0  # well or badly, and not those that were run directly
        self.running = deque[Running]()
        self.nap = SingleNap()  # for frames that are run directly
        # Told of each batch that ends, if other models share the device.
        self.on_collected: Callable[[Worker, Running], None] | None = None
        self._model = lane.model  # the sinks know this one, and not each runner's copy of it
        self._is_live = is_live
        self._failures = 0
        self._submit_s = 0.0  # how long the latest submit took
        self._overlap_s = 0.0  # the latest upload and reading, which need not hold up the device
        self._device_s = defaultdict[int, deque[float]](lambda: deque(maxlen=TIMES_REMEMBERED))

    def launch(self, now: float) -> float:
        """Starts a batch if one is due, and then returns 0."""
        if not self.lane.batcher.waiting:
            return math.inf
        if self.running:
            if len(self.running) >= self.runner.depth:
                return math.inf
            if (early_s := self._too_early_by(now)) > 0:
                return early_s
        batch = self.lane.batcher.take(self.state, now)
        if not isinstance(batch, JobBatch):
            return batch
        try:
            self._submit(batch)
        except Exception as error:
            self._fail(batch, error)
        return 0.0

    def adopt(self, job: Job, handle: Batch, launched_at: float) -> None:
        """Takes over a frame that its runner was given directly, and has yet to answer."""
        self.state.busy_until = launched_at
        batch = JobBatch([job], selection=self.lane.published)
        self.running.append(Running(batch, handle, launched_at, launched_at, can_poll=True))

    def finish_published(self, job: Job, handle: Batch, collected_at: float) -> None:
        """Takes over such a frame once its result is out, for all that follows that."""
        batch = JobBatch([job], selection=self.lane.published, collected_at=collected_at)
        (job.result,) = handle.results()
        self._describe_jobs(batch)
        self.lane.delivery.note_published(batch)
        self._account_for(batch, handle, regions=1, is_read_late=True)

    def usual_device_s(self, regions: int) -> float:
        """The shortest time that such a batch has lately taken the device."""
        return min(self._device_s[regions], default=0.0)

    def _too_early_by(self, now: float) -> float:
        """The next batch is taken just in time to be staged while this one runs, so it is fresh."""
        # A batch's cost counts its own submitting, which is done for the one that runs.
        lead_s = 2 * self._submit_s + self._overlap_s + WAKE_MARGIN_S
        return (self.state.busy_until or 0.0) - lead_s - now

    def _submit(self, batch: JobBatch) -> None:
        start = perf_counter()
        regions: list[Region] = []
        detail = Detail.OBJECTS
        for job in batch.jobs:
            job.stage_ms["queue"] = (start - job.queued_at) * 1e3
            regions += job.regions
            if job.detail > detail:
                detail = job.detail
            if job.split_copy:
                job.split_copy.finish()
                job.stage_ms["copy"] += (perf_counter() - start) * 1e3
        selection, batch.selection = self.lane.selections
        selection = selection.by_detail[detail]
        if 0 < len(regions) <= self.runner.max_batch:
            self._note_launch(batch, self.runner.submit(regions, selection), start, len(regions))
        else:
            handle = self._run_in_parts(regions, selection)
            self.running.append(Running(batch, handle, start, perf_counter(), can_poll=False))

    def _note_launch(self, batch: JobBatch, handle: Batch, start: float, regions: int) -> None:
        ends_at = perf_counter()
        self._submit_s = ends_at - start
        can_poll = self.runner.waits_by != "blocking"
        if can_poll:
            if self.running:
                ends_at = max(ends_at, self.running[-1].ends_at)
            ends_at += self.usual_device_s(regions)
        self.running.append(Running(batch, handle, start, ends_at, can_poll))

    def _run_in_parts(self, regions: list[Region], selection: Selection) -> Batch:
        size = self.runner.max_batch
        parts = []
        for first in range(0, len(regions), size):
            handle = self.runner.submit(regions[first : first + size], selection)
            parts.append(FinishedBatch.copy_of(handle))
        return FinishedBatch.copy_of(*parts)

    def collect(self, now: float, *, may_block: bool) -> float:
        """Delivers the oldest batch if it has ended, and then returns 0.

        With `may_block`, it leaves the end of the wait to the driver where the runner prefers that.
        """
        running = self.running[0]
        if running.can_poll:
            if wait_s := self._poll(running, now, may_block):
                return wait_s
        elif self.lane.batcher.waiting and len(self.running) < self.runner.depth:
            early_s = self._too_early_by(now)
            if early_s > 0:  # the next is launched before this thread blocks
                return early_s
        self.running.popleft()
        try:
            results = running.handle.results()
        except Exception as error:
            self._fail(running.batch, error)
            return 0.0
        batch = running.batch
        self._describe_jobs(batch)
        if self.on_collected:
            self.on_collected(self, running)
        self.lane.delivery.publish(batch, results)
        self._account_for(batch, running.handle, len(results))
        return 0.0

    def _poll(self, running: Running, now: float, may_block: bool) -> float:
        """The seconds until the next look at the batch; 0 if its results may be asked for."""
        waits_by = self.runner.waits_by
        if waits_by == "spinning":
            return 0.0 if running.handle.is_done() else math.ulp(0.0)
        is_alone = waits_by == "polling" and len(self.running) == 1
        lead_s = LONE_BATCH_LEAD_S if is_alone else 0.0
        if (nap_s := nap_before(running.ends_at - lead_s - now)) > 0:
            return nap_s
        if (waits_by == "sleeping" and may_block) or running.handle.is_done():
            return 0.0
        if is_alone and now < running.ends_at:
            return math.ulp(0.0)  # a nap would overrun its end
        return max(SHORTEST_NAP_S, NAP_SHARE * (now - running.launched_at))

    def _describe_jobs(self, batch: JobBatch) -> None:
        for job in batch.jobs:
            job.lane = self.lane.name
            job.model = batch.selection.model or self._model
            job.selection = batch.selection
            job.device = self.name
            job.batch_size = len(batch.jobs)

    def _account_for(
        self, batch: JobBatch, handle: Batch, regions: int, *, is_read_late: bool = False
    ) -> None:
        try:
            timing = handle.timing()
            if is_read_late:  # reading the results was no part of the frame's time
                timing.stage_ms["postprocess"] -= timing.read_ms
        except InferenceError:  # the next batch will fail too, and say why
            timing = Timing({}, 0.0)
        frames = len(batch.jobs)
        self._failures = 0
        self._overlap_s = (timing.stage_ms.get("upload", 0.0) + timing.read_ms) / 1e3
        self.frames += frames
        self.batches += 1
        self.times.add(timing.stage_ms)
        self._device_s[regions].append(timing.device_ms / 1e3)
        if self._is_live:
            self.state.cost.observe(frames, timing.busy_ms)
        self.lane.delivery.finish(batch, timing.stage_ms)
        if not self.running:
            self.runner.grow_buffers()
        self._report_progress(batch.collected_at - timing.read_ms / 1e3)

    def _fail(self, batch: JobBatch, error: Exception) -> None:
        self.lane.delivery.drop_batch(batch, "inference_failed", error)
        self._report_progress()
        if batch.is_lossless and not self.lane.is_unattended:
            return  # its source is told of each error, and decides itself
        self._failures += 1
        if self._failures >= FAILURES_TO_RETIRE or not isinstance(error, InferenceError):
            raise error

    def _report_progress(self, ended_at: float | None = None) -> None:
        """The next batch has had the device since `ended_at`, while this one was published."""
        self.batches_ended += 1
        frames = 0
        for running in self.running:
            frames += len(running.batch.jobs)
        self.lane.batcher.finished(self.state, frames, ended_at or perf_counter())

    def stop(self, error: Exception) -> None:
        """It takes no more batches, and those that it has are dropped."""
        is_expected = isinstance(error, InferenceError)
        who = f"{self.lane.name} on {self.name}" if self.lane.name else self.name
        log.error("%s has stopped: %s", who, error, exc_info=None if is_expected else error)
        self.lane.batcher.remove(self.state)
        self.drop_running("inference_failed", error)
        self.give_up(error)

    def drop_running(self, reason: str, error: Exception | None = None) -> None:
        """Counts the frames of the batches that it will never collect, and gives them back."""
        while self.running:
            self.lane.delivery.drop_batch(self.running.popleft().batch, reason, error)
        self._report_progress()

    def give_up(self, error: Exception) -> None:
        """Any thread may call this one, for a device that has hung."""
        self.lane.batcher.remove(self.state)
        self.error = error
        self.lane.on_worker_stopped()
