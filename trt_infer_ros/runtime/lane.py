"""One model's way through the node: its queue, its devices, its steps and its sinks."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from trt_infer_ros.backends.cuda.context import GpuContext
from trt_infer_ros.errors import FrameError, InferenceError
from trt_infer_ros.images.tiling import cut
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks.selection import Detail, Selection
from trt_infer_ros.runtime.batcher import Batcher
from trt_infer_ros.runtime.delivery import MERGE, Delivery
from trt_infer_ros.runtime.device import DeviceThread
from trt_infer_ros.runtime.job import Job, JobBatch
from trt_infer_ros.runtime.loading import LoadedModel
from trt_infer_ros.runtime.roles import BoxOutput, Sink, Step
from trt_infer_ros.runtime.schedule import CameraState, Scheduler
from trt_infer_ros.runtime.worker import Worker
from trt_infer_ros.settings import Settings
from trt_infer_ros.settings.values import Rectangle, Tiles
from trt_infer_ros.telemetry.activities import LOADING
from trt_infer_ros.telemetry.stats import Arrivals, CameraStats

log = logging.getLogger(__name__)

DRAIN_TIMEOUT_S = 10
POLL_S = 0.001


class Lane:
    """Any thread may offer it frames. It outlasts its model, which `install` replaces."""

    model: Model
    selection: Selection  # what the devices report: with tracking, weak detections too
    published: Selection  # what reaches the sinks
    selections: tuple[Selection, Selection]  # those two, for a thread that needs them to agree

    def __init__(
        self,
        settings: Settings,
        cameras: Sequence[Arrivals],
        thread_for: Callable[[str], DeviceThread],
        *,
        is_live: bool,
    ) -> None:
        """`cameras` are all of the node's. `thread_for` gives a device's thread, by its name."""
        self.name = settings.name
        self.settings = settings
        self.stats = {index: CameraStats(cameras[index], self.name) for index in settings.cameras}
        self.workers: list[Worker] = []
        self.standby: LoadedModel | None = None  # the old model, while a new one is on trial
        self.unused: dict[str, str] = {}  # why a device that was asked for has no worker, by name
        self.failure: Exception | None = None  # why it can run nothing, if it cannot
        self.gpu: GpuContext | None = None  # if a device reads frames by their device addresses
        self.lowest_score: float | None = None  # down to which a step needs detections
        self.takes_crops = False  # whether a step reads parts of the frame on the GPU
        self.is_unattended = False  # whether no caller will act on a lossless batch's error
        self.cuts_frames = settings.has_regions
        self.on_failure: Callable[[Exception], None] = lambda _: None
        self.added_sinks: list[Sink] = []  # for a while; a `BoxOutput` does not stand for them
        # For a model of this lane, what may publish its boxes in the place of the sinks.
        self.box_output: Callable[[Model], BoxOutput | None] = lambda _: None
        self.batcher = _make_batcher(settings)
        self.delivery = Delivery(self.stats, self.batcher.hold, self.on_sink_failure)
        self.delivery.deadline_ms = settings.deadline_ms
        self._thread_for = thread_for
        self._is_live = is_live
        self._has_images = False
        self._loaded: LoadedModel | None = None
        self._sinks_lock = threading.Lock()
        self.use_steps(())

    @property
    def has_model(self) -> bool:
        return hasattr(self, "model")

    @property
    def checksum(self) -> str | None:
        """The SHA-256 of its model, if it has one."""
        return self._loaded.checksum if self._loaded else None

    @property
    def is_idle(self) -> bool:
        """Whether it holds no frame."""
        for worker in self.workers:
            worker.state.wake()  # in case Ctrl-C came between a batch and its notice
        is_running = any(each.state.busy_until is not None for each in self.workers)
        return not (self.batcher.waiting or is_running) and self.delivery.is_idle

    @property
    def can_run_directly(self) -> bool:
        """Whether it has no batch or device to choose, and no step."""
        return len(self.stats) == len(self.workers) == 1 and not self.delivery.steps

    def use_steps(self, steps: Sequence[Step]) -> None:
        self.delivery.steps = steps
        for stats in self.stats.values():
            stats.steps = [MERGE, *(step.name for step in steps)]
            stats.clear_times()

    def use_sinks(self, sinks: Sequence[Sink]) -> None:
        self.delivery.sinks = sinks

    def add_sink(self, sink: Sink) -> None:
        """Puts it last, unless it is there already. Any thread may call it."""
        with self._sinks_lock:
            if sink not in self.delivery.sinks:
                self.use_sinks([*self.delivery.sinks, sink])
                self.added_sinks.append(sink)

    def remove_sink(self, sink: Sink) -> None:
        """Any thread may call it."""
        with self._sinks_lock:
            self.use_sinks([each for each in self.delivery.sinks if each is not sink])
            self.added_sinks = [each for each in self.added_sinks if each is not sink]

    @contextmanager
    def extra_sink(self, sink: Sink) -> Iterator[None]:
        self.add_sink(sink)
        try:
            yield
        finally:
            self.remove_sink(sink)

    @LOADING.running()
    def install(self, loaded: LoadedModel, settings: Settings, *, on_trial: bool = False) -> None:
        """Runs this model from the next batch on. Frames wait meanwhile, and none is lost.

        With `on_trial`, the model that runs now stays loaded as `standby`, unless there is one.
        Raises SettingsError, and changes nothing, if the settings do not suit the model.
        """
        loaded.model.check(settings)
        retired = self.workers
        self._finish_batches(retired, DRAIN_TIMEOUT_S)
        self.model = loaded.model
        self._has_images = self.model.task.has_images
        self.adjust(settings)
        for stats in self.stats.values():
            stats.clear_times()
        workers = []
        for each in loaded.runners:
            thread = self._thread_for(each.name)
            workers.append(Worker(self, each, thread.wake, is_live=self._is_live))
            thread.add(workers[-1])
        contexts = [each.runner.context for each in workers if each.runner.context]
        self.gpu = contexts[0] if contexts else None
        self.workers = workers
        self.unused = loaded.unused
        self.failure = None
        stands_by = on_trial and not self.standby
        if stands_by:
            self.standby = self._loaded
        elif loaded is self.standby:
            self.standby = None
        self._loaded = loaded
        self.batcher.open([each.state for each in workers])
        if stands_by:
            self._set_aside(retired)
        else:
            self._release(retired, DRAIN_TIMEOUT_S)

    def _set_aside(self, workers: Sequence[Worker]) -> None:
        idle = []
        for worker in workers:
            if self._thread_for(worker.name).remove(worker, DRAIN_TIMEOUT_S):
                idle.append(worker)
        if len(idle) < len(workers):  # a device hangs, so that model cannot run again
            self.standby = None
            for worker in idle:
                worker.runner.close()

    def close_standby(self) -> None:
        """Gives up the way back to the old model, and frees its memory."""
        standby = self.standby
        self.standby = None
        # Freeing memory would wait for a device that has hung.
        if standby and not any(self._thread_for(each.name).hang for each in standby.runners):
            standby.close()

    def adjust(self, settings: Settings) -> None:
        """Applies new prompts, thresholds, classes and regions, from the next batch on."""
        if self.has_model:
            self.model.check(settings)
            published = self.model.selection(settings)
            selection = published
            if self.lowest_score:
                selection = published.down_to(self.lowest_score)
            self.selections = selection, published
            self.selection = selection
            self.published = published
            self.model = published.model or self.model
        self.settings = settings
        self.cuts_frames = settings.has_regions
        self.delivery.deadline_ms = settings.deadline_ms

    def prepare(self, job: Job) -> None:
        """Chooses the job's regions and its detail. A job that cannot run is marked as dropped."""
        job.lane = self.name
        if self.cuts_frames:
            self._cut(job)
        if self._has_images and self.delivery.sinks and len(job.regions) == 1:
            job.detail = self._detail_wanted(job)

    def _cut(self, job: Job) -> None:
        settings = self.settings
        roi = settings.for_camera("roi", job.camera) or Rectangle()
        tiles = settings.for_camera("tiles", job.camera) or Tiles()
        rotation = settings.for_camera("rotate", job.camera) or 0
        try:
            job.regions = cut(job.frame, roi, tiles, settings.tile_overlap, rotation)
        except FrameError as error:
            job.regions = ()
            job.drop(error.reason, error)

    def _detail_wanted(self, job: Job) -> Detail:
        detail = Detail.OBJECTS if job.regions[0].is_whole else Detail.IMAGES
        for sink in self.delivery.sinks:
            detail = max(detail, sink.wants(job.camera))
        for step in self.delivery.steps:
            detail = max(detail, getattr(step, "detail", Detail.ALL))
        if self.lowest_score and self.settings.class_thresholds and detail == Detail.IMAGES:
            return Detail.ALL  # a weak mask could be painted over one that is published
        return detail

    def offer(self, job: Job) -> None:
        """Queues a camera's newest frame in the place of an older one, and waits for no device."""
        if job.drop_reason:
            self.delivery.finish_dropped(job)
            return
        displaced = self.batcher.offer(job)
        if job.split_copy:  # while the device's thread wakes
            job.split_copy.begin()
        if displaced:
            displaced.drop("stopped" if displaced is job else "superseded")
            self.delivery.finish_dropped(displaced)

    def append(self, jobs: list[Job]) -> None:
        """Queues frames that must all run, and be answered in this order. It never waits."""
        size = min((each.runner.max_batch for each in self.workers), default=1)
        for first in range(0, len(jobs), size):
            batch = JobBatch(jobs[first : first + size], is_lossless=True)
            self.delivery.reserve(batch)
            try:
                self.batcher.append(batch)
            finally:  # also after Ctrl-C, or every later batch would wait for this one
                if not batch.is_queued:
                    self.delivery.drop_batch(batch, "stopped", self.failure)

    def on_worker_stopped(self) -> None:
        errors = [each.error for each in self.workers if each.error]
        if errors and len(errors) == len(self.workers):
            self.fail(errors[0])

    def on_sink_failure(self, error: Exception) -> None:
        if not self.failure:
            trace = None if isinstance(error, InferenceError) else error
            log.error("%s has stopped: %s", self.name or "the model", error, exc_info=trace)
            self.fail(error)

    def fail(self, error: Exception) -> None:
        """It drops every frame from now on, until a model is installed."""
        self.failure = error
        self.batcher.close()
        self._drop_waiting()
        self.on_failure(error)

    def _drop_waiting(self) -> None:
        for batch in self.batcher.flush():
            error = self.failure if batch.is_lossless else None
            self.delivery.drop_batch(batch, "stopped", error)

    def drain(self, timeout_s: float | None = DRAIN_TIMEOUT_S) -> None:
        """Drops the frames that wait, and waits for the batches that run."""
        self._drop_waiting()
        self._wait_for(self.workers, timeout_s)

    def _finish_batches(self, workers: Sequence[Worker], timeout_s: float | None) -> None:
        for worker in workers:
            self.batcher.remove(worker.state)
        self._wait_for(workers, timeout_s)

    def _wait_for(self, workers: Sequence[Worker], timeout_s: float | None) -> None:
        def are_idle() -> bool:
            return all(each.error or each.state.busy_until is None for each in workers)

        started_at = time.monotonic()
        self.batcher.wait_until(are_idle, timeout_s)
        while self.delivery.is_waiting_for_step:
            if timeout_s is not None and time.monotonic() - started_at > timeout_s:
                return
            time.sleep(POLL_S)

    def _release(self, workers: Sequence[Worker], timeout_s: float | None) -> None:
        for worker in workers:
            if self._thread_for(worker.name).remove(worker, timeout_s):
                worker.runner.close()

    def close(self, timeout_s: float | None = DRAIN_TIMEOUT_S) -> None:
        """Releases its devices. It does not wait for one that has hung."""
        self.batcher.close()
        self.drain(timeout_s)
        self._release(self.workers, timeout_s)
        self.close_standby()
        self.gpu = None


def _make_batcher(settings: Settings) -> Batcher:
    timeout_ms = settings.batch_timeout_ms
    tolerance_ms = settings.sync_tolerance_ms
    scheduler = Scheduler(
        timeout_s=None if timeout_ms is None else timeout_ms / 1e3,
        sync_tolerance_ns=None if tolerance_ms is None else round(tolerance_ms * 1e6),
    )
    cameras = {}
    for index in settings.cameras:
        cameras[index] = CameraState(settings.for_camera("camera_devices", index))
    return Batcher(cameras, scheduler)
