"""Frames in, results out: everything that the node does, without ROS."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from trt_infer_ros import backends
from trt_infer_ros.backends.cuda.context import GpuContext
from trt_infer_ros.backends.cuda.stager import Stager
from trt_infer_ros.errors import TrtInferError, naming_model
from trt_infer_ros.models.prompts import check_builtin_prompts, check_prompts
from trt_infer_ros.runtime.camera import Camera
from trt_infer_ros.runtime.device import DeviceThread
from trt_infer_ros.runtime.feeder import Feeder
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.lane import DRAIN_TIMEOUT_S, Lane
from trt_infer_ros.runtime.loading import (
    Cancelled,
    LoadedModel,
    Loader,
    OpenRunner,
    open_with_checksum,
)
from trt_infer_ros.runtime.placement import choose_devices
from trt_infer_ros.runtime.roles import Sink, Source, Step
from trt_infer_ros.settings import Device, Settings
from trt_infer_ros.steps.chain import StepChain, fitted_to
from trt_infer_ros.steps.second_stage import SecondStage, classifier_settings
from trt_infer_ros.telemetry.stats import Arrivals

log = logging.getLogger(__name__)


class Candidate(NamedTuple):
    """A model that is loaded and checked, and not yet running."""

    loaded: LoadedModel
    steps: StepChain | None  # only for a lane that has none yet

    def close(self) -> None:
        self.loaded.close()
        if self.steps and self.steps.second_stage:
            self.steps.second_stage.lane.close()


class Pipeline:
    """Joins cameras, a lane for each model, and a thread for each device. Any thread may feed it.

    Each lane gets the steps that its settings ask for, then `steps`, and then `sinks`.
    With `live` false, the cost of a batch is not measured: only newest-only sources need it.
    """

    def __init__(
        self,
        settings: Settings,
        topics: Sequence[str] = (),
        *,
        steps: Sequence[Step] = (),
        sinks: Sequence[Sink] = (),
        live: bool = True,
        load: OpenRunner = open_with_checksum,
    ) -> None:
        """`topics` name the cameras, in the place of `image_topics`."""
        self.settings = settings
        self.gpu: GpuContext | None = None  # if a device reads frames by their device addresses
        self.has_one_gpu = False  # whether no model needs the frames anywhere else
        self.cameras = [
            Camera(index, topic, settings)
            for index, topic in enumerate(topics or settings.image_topics)
        ]
        arrivals = [each.arrivals for each in self.cameras]
        self.lanes = [
            Lane(each, arrivals, self._thread_for, is_live=live) for each in settings.each_model()
        ]
        for lane in self.lanes:
            lane.use_steps(steps)
            lane.use_sinks(sinks)
        self._is_live = live
        self._open_runner = load
        resolved: dict[tuple[Device, ...], list[Device]] = {}  # so that a warning comes once
        for lane in self.lanes:
            if lane.settings.device not in resolved:
                resolved[lane.settings.device] = backends.resolve_devices(lane.settings)
        self._devices = {lane: resolved[lane.settings.device] for lane in self.lanes}
        self._chains: dict[Lane, StepChain] = {}
        self._threads: dict[str, DeviceThread] = {}
        self._threads_lock = threading.Lock()
        self._stager: Stager | None = None
        self._is_closed = False

    def start(self, cancelled: Cancelled = lambda: False) -> None:
        """Loads each model. Of several live ones, one that fails leaves the others running."""
        unplaced = self._unplaced_lanes()
        try:
            for lane in self.lanes:
                if lane not in unplaced:
                    self._start_lane(lane, cancelled)
            self._place(unplaced, cancelled)
            for lane in unplaced:
                self._start_lane(lane, cancelled)
            if failure := self.failure:
                raise failure
            if not any(lane.failure or lane.model.takes_prompts for lane in self.lanes):
                check_prompts(self.settings, takes_prompts=False)  # as the default for all
        except BaseException:
            self.close()
            raise

    def _unplaced_lanes(self) -> list[Lane]:
        """Those for which a DLA core may be better than the GPU."""
        if len(self.lanes) == 1 or not self._is_live:
            return []
        lanes = []
        for lane in self.lanes:
            if lane.settings.device == (Device("auto"),) and self._devices[lane][0].kind == "gpu":
                lanes.append(lane)
        if lanes and len(backends.available_devices()) > 1:
            return lanes
        return []

    def _place(self, lanes: Sequence[Lane], cancelled: Cancelled) -> None:
        if not lanes:
            return

        def load(settings: Settings) -> LoadedModel:
            return self._load(settings, settings.device, cancelled, measure=True)

        models = [lane.settings for lane in lanes]
        chosen = choose_devices(models, backends.available_devices(), self.lanes, load)
        for lane in lanes:
            if lane.name in chosen:
                self._devices[lane] = [chosen[lane.name]]

    def _start_lane(self, lane: Lane, cancelled: Cancelled) -> None:
        try:
            with naming_model(lane.name), ExitStack() as on_failure:
                check_builtin_prompts(lane.settings)
                candidate = self.load(lane, lane.settings, cancelled)
                on_failure.callback(candidate.close)
                self.install(lane, candidate, lane.settings)
                on_failure.pop_all()
        except TrtInferError as error:
            if len(self.lanes) == 1 or not self._is_live:
                raise
            log.error("going on without %s", error)
            lane.fail(error)
            self.adjust(self.settings)

    def load(self, lane: Lane, settings: Settings, cancelled: Cancelled) -> Candidate:
        """Loads a model for that lane, while its present one runs. Any thread may call it."""
        if hang := self.hang_of(lane):
            raise hang
        devices = self._devices[lane]
        loaded = self._load(settings, devices, cancelled, measure=self._is_live)
        candidate = Candidate(loaded, None)
        try:
            settings = fitted_to(loaded.model, settings)
            chain = self._chains.get(lane)
            if not chain:
                start_classifier = partial(self._start_classifier, settings, devices[0], cancelled)
                chain = StepChain(settings, start_classifier)
                candidate = Candidate(loaded, chain)
            chain.check(loaded.model)
        except BaseException:
            candidate.close()
            raise
        return candidate

    def _load(
        self, settings: Settings, devices: Sequence[Device], cancelled: Cancelled, *, measure: bool
    ) -> LoadedModel:
        if devices[0].kind == "dla":  # it may have been chosen for `auto`
            settings = replace(settings, device=tuple(devices))
        return Loader(settings, devices, self._open_runner, measure=measure).load(cancelled)

    def _start_classifier(self, detector: Settings, device: Device, cancelled: Cancelled) -> Lane:
        settings = classifier_settings(detector, device)
        devices = backends.resolve_devices(settings)
        lane = Lane(settings, [Arrivals("crops")], self._thread_for, is_live=False)
        lane.is_unattended = self._is_live
        with naming_model("secondary"):
            loaded = self._load(settings, devices, cancelled, measure=False)
        try:
            lane.install(loaded, settings)
        except BaseException:
            loaded.close()
            raise
        return lane

    def install(
        self, lane: Lane, candidate: Candidate, settings: Settings, *, on_trial: bool = False
    ) -> None:
        """Raises SettingsError, and changes nothing, if the settings do not suit the model."""
        settings = fitted_to(candidate.loaded.model, settings)
        candidate.loaded.model.check(settings)
        if candidate.steps:
            self._chains[lane] = candidate.steps
            candidate.steps.attach(lane)
        lane.install(candidate.loaded, settings, on_trial=on_trial)
        self._find_gpu()
        self.adjust(self.settings)

    def adjust(self, settings: Settings) -> None:
        """Applies the cameras' own settings, and what has changed in their lanes."""
        self.settings = settings
        for camera in self.cameras:
            camera.reader.max_age_ms = settings.max_age_ms
            lanes = [lane for lane in self.lanes if camera.index in lane.stats]
            camera.connect(lanes, self._listener_for(lanes), is_only_model=len(self.lanes) == 1)

    def _listener_for(self, lanes: Sequence[Lane]) -> DeviceThread | None:
        """The most urgent lane's device that never leaves its sockets for a whole batch."""
        for lane in sorted(lanes, key=lambda each: -each.settings.priority):
            for worker in lane.workers:
                thread = self._threads[worker.name]
                if worker.runner.waits_by != "blocking" and not thread.hang:
                    return thread
        return None

    def _find_gpu(self) -> None:
        contexts = [each.runner.context for lane in self.all_lanes for each in lane.workers]
        indexes = {each.index if each else None for each in contexts}
        has_one_gpu = len(indexes) == 1 and None not in indexes
        gpu = self.gpu
        for lane in self.lanes:
            gpu = gpu or lane.gpu
        if (gpu, has_one_gpu) == (self.gpu, self.has_one_gpu):
            return
        self.gpu = gpu
        self.has_one_gpu = has_one_gpu
        if gpu and not self._stager:
            self._stager = Stager(gpu, split=len(self.cameras) == len(self.lanes) == 1)
        decodes_on_gpu = has_one_gpu and self.settings.jpeg_decoder == "auto"
        # A model on the CPU reads the camera's own pixels, whatever copy the GPU has.
        uploads = len(indexes - {None}) == 1
        for camera in self.cameras:
            camera.use_gpu(gpu, self._stager, is_only_one=uploads)
            camera.reader.decode_on(gpu if decodes_on_gpu else None)

    def _thread_for(self, device: str) -> DeviceThread:
        with self._threads_lock:
            if device not in self._threads:
                self._threads[device] = DeviceThread(device)
            return self._threads[device]

    def ahead_of(self, lane: Lane) -> list[str]:
        """The models that have a higher priority on one of that lane's devices."""
        devices = {worker.name for worker in lane.workers}
        names = []
        for other in self.lanes:
            if other.failure or other.settings.priority <= lane.settings.priority:
                continue
            if any(worker.name in devices for worker in other.workers):
                names.append(other.name)
        return names

    def hang_of(self, lane: Lane) -> Exception | None:
        """Why no other model can take that lane's devices, if none can."""
        for worker in lane.workers:
            if hang := self._threads[worker.name].hang:
                return hang
        return None

    def second_stage_of(self, lane: Lane) -> SecondStage | None:
        chain = self._chains.get(lane)
        return chain.second_stage if chain else None

    @property
    def all_lanes(self) -> list[Lane]:
        """The models' lanes, and then those of their second stages."""
        lanes = list(self.lanes)
        for lane in self.lanes:
            if second := self.second_stage_of(lane):
                lanes.append(second.lane)
        return lanes

    @property
    def failure(self) -> Exception | None:
        """Why nothing can run any more, once every lane has failed and has no way back."""
        # In this order: a lane that goes back loses its failure first, and then its standby.
        if all(not lane.standby and lane.failure for lane in self.lanes):
            return self.lanes[0].failure
        return None

    def watch(self) -> None:
        """Stops using devices that hang. Call it once a second."""
        for thread in list(self._threads.values()):
            thread.watch(self.settings.hang_timeout_s)

    def offer(self, job: Job) -> None:
        """Queues a camera's newest frame in the place of an older one, and waits for no device."""
        Feeder(self.cameras, self.lanes).offer(job)

    def consume(self, source: Source, done: Callable[[Job], None] | None = None) -> None:
        """Reads a source to its end, and returns once each of its frames is answered or dropped.

        `done` then gets a job for each lane that reads the frame, with its `result` or its `error`,
        which is then not logged. Each lane's jobs come in the source's order if it is lossless.
        If `done` raises, reading ends, and the error is raised here.
        """
        Feeder(self.cameras, self.lanes).consume(source, done)

    def drain(self, timeout_s: float | None = DRAIN_TIMEOUT_S) -> None:
        """Drops the frames that wait, and waits for the batches that run."""
        for lane in self.lanes:
            lane.drain(timeout_s)

    def close(self, timeout_s: float | None = DRAIN_TIMEOUT_S) -> None:
        """Releases the devices. It does not wait for one that is still loading, or has hung."""
        with self._threads_lock:
            if self._is_closed:
                return
            self._is_closed = True
        for lane in self.all_lanes:
            lane.close(timeout_s)
        for thread in self._threads.values():
            thread.close(timeout_s)
        if self._stager:
            self._stager.close()
        self.gpu = None
        self._stager = None
        for camera in self.cameras:
            camera.use_gpu(None, None, is_only_one=False)
            camera.reader.decode_on(None)  # its decoder holds GPU memory
