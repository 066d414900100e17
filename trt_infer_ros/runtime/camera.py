"""One camera, whose frames are each decoded and uploaded once, for all the models that read it."""

import threading
from collections.abc import Callable, Sequence
from time import perf_counter

from trt_infer_ros.backends.cuda.context import GpuContext
from trt_infer_ros.backends.cuda.stager import Staged, Stager
from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.region import Region
from trt_infer_ros.runtime.bursts import BurstPacer
from trt_infer_ros.runtime.device import DeviceThread
from trt_infer_ros.runtime.frame_reader import FrameReader
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.runtime.rate import RateLimit
from trt_infer_ros.runtime.receiver import Arrival, Receiver
from trt_infer_ros.runtime.shared_stream import SharedStream, StreamFormat
from trt_infer_ros.settings import Settings
from trt_infer_ros.transport.messages.image import ImageFields
from trt_infer_ros.transport.route import Route
from trt_infer_ros.transport.shared.reader import Register, RingReader


class Camera(Receiver):
    """Any thread may give it frames. The thread that owns the pipeline calls `connect`."""

    def __init__(self, index: int, topic: str, settings: Settings) -> None:
        super().__init__(topic)
        self.index = index
        self.reader = FrameReader(index, self.arrivals, settings, self._clear_times)
        self.lanes: Sequence[Lane] = ()  # the most urgent first
        self.listener: DeviceThread | None = None  # the thread that may read its shared frames
        self.direct_lane: Lane | None = None  # if nothing stands between it and each frame
        self._rates: dict[float, RateLimit] = {}
        self._limits: Sequence[RateLimit | None] = ()  # for each lane; empty if none has one
        self._gpu: GpuContext | None = None
        self._stager: Stager | None = None
        self._has_one_gpu = False
        self._needs_whole_frames = False
        self._bursts = BurstPacer()
        self._lock = threading.Lock()  # two threads meet as a camera changes to shared memory
        self._format: StreamFormat | None = None  # of the latest frame, if a device can read it
        self._stream: SharedStream | None = None

    def connect(
        self, lanes: Sequence[Lane], listener: DeviceThread | None, *, is_only_model: bool
    ) -> None:
        """Call it again whenever those lanes' models or settings have changed."""
        lanes = sorted(lanes, key=lambda lane: -lane.settings.priority)
        rates = [lane.settings.for_camera("max_rate_hz", self.index) for lane in lanes]
        self._rates = {hz: self._rates.get(hz) or RateLimit(hz) for hz in rates if hz}
        self.lanes = lanes
        self._limits = [self._rates.get(hz) for hz in rates] if self._rates else ()
        self._needs_whole_frames = any(lane.cuts_frames or lane.takes_crops for lane in lanes)
        self.listener = None if self._needs_whole_frames else listener
        is_filtered = self._limits or self.reader.max_age_ms
        is_direct = is_only_model and lanes and not is_filtered
        self.direct_lane = lanes[0] if is_direct else None
        if listener:
            listener.wake()  # which ends a direct run

    def use_gpu(self, gpu: GpuContext | None, stager: Stager | None, *, is_only_one: bool) -> None:
        """`is_only_one` says that no model needs the frames anywhere else."""
        self._gpu = gpu
        self._stager = stager
        self._has_one_gpu = is_only_one

    @property
    def register(self) -> Register | None:
        return self._gpu.registered if self._gpu else None

    def wants_only_newest(self, arrival: Arrival) -> bool:
        """Decoding takes milliseconds, so it is spent only on the newest of a backlog."""
        keeps_up = arrival.is_reliable and self._bursts.decoding_keeps_up
        return arrival.is_compressed and not keeps_up

    def skip(self, reason: str) -> None:
        for lane in self.lanes:
            lane.stats[self.index].drop(reason)

    def refuse(self, error: Exception, lanes: Sequence[Lane] | None = None) -> None:
        reason = error.reason if isinstance(error, FrameError) else "malformed"
        for place, lane in enumerate(lanes or self.lanes):
            lane.stats[self.index].reject(reason, error, is_logged=place == 0)

    def receive(self, arrival: Arrival) -> None:
        job = None
        self.arrivals.thread = threading.get_native_id()
        with self._lock:
            self._format = None
            if lanes := self.lanes_due(arrival.received_at):
                try:
                    job = self.reader.read(arrival)
                except Exception as error:  # whatever one frame does, the next must not pay for it
                    self.refuse(error, lanes)
        if arrival.lease and not (job and job.frame.lease is arrival.lease):
            arrival.lease.release()
        if not job:
            return
        image = arrival.message
        if job.frame.device_address and arrival.lease and isinstance(image, ImageFields):
            is_steady = not self.reader.reads_pixels_of(image, job.frame)
            self._format = StreamFormat.of(job.frame) if is_steady else None
        if arrival.is_reliable:
            self._bursts.wait_for_turn(job)
        self.offer(job, lanes)

    def lanes_due(self, now: float) -> Sequence[Lane]:
        """Those that a frame arriving `now` is for. The others count it as over their rate."""
        limits = self._limits
        if not limits:
            return self.lanes
        allowed = {limit: not limit or limit.allows(now) for limit in set(limits)}
        due = []
        for lane, limit in zip(self.lanes, limits, strict=True):
            if allowed[limit]:
                due.append(lane)
            else:
                lane.stats[self.index].drop("rate_limited")
        return due

    def offer(self, job: Job, lanes: Sequence[Lane]) -> None:
        """Gives a frame that has been counted to those lanes, in the place of any that waits."""
        if len(lanes) == 1 and job.frame.device_address and not self._needs_whole_frames:
            lanes[0].prepare(job)
            lanes[0].offer(job)
            return
        for lane, own in self.jobs_for(job, lanes, is_live=True):
            lane.offer(own)

    def jobs_for(self, job: Job, lanes: Sequence[Lane], *, is_live: bool) -> list[tuple[Lane, Job]]:
        """A job for each lane, with the frame where the GPU can read it."""
        jobs = [(lanes[0], job)]
        for lane in lanes[1:]:
            jobs.append((lane, job.copy()))
        for lane, own in jobs:
            lane.prepare(own)
        if self._stager and not job.frame.is_on_device:
            on_gpu = [(lane, own) for lane, own in jobs if lane.gpu and own.regions]
            self._stage(self._stager, on_gpu, is_live=is_live)
        return jobs

    def _stage(self, stager: Stager, jobs: Sequence[tuple[Lane, Job]], *, is_live: bool) -> None:
        """Without a staged copy, each device's thread copies what it reads."""
        if not jobs:
            return
        frame = jobs[0][1].frame
        start = perf_counter()
        is_cut = any(lane.takes_crops or not _is_whole(job) for lane, job in jobs)
        is_copied_twice = len(jobs) > 1 and not frame.device_address
        if self._has_one_gpu and (is_cut or is_copied_twice):
            if staged := stager.whole(frame):
                for _, job in jobs:
                    _use_staged(job, staged, "upload", start)
                staged.lease.release()
            return
        if not is_live or frame.device_address:
            return
        for lane, job in jobs:
            height = lane.model.preprocessing.geometry(frame).height
            if _is_whole(job) and (staged := stager.rows(frame, height)):
                _use_staged(job, staged, "copy", start)
                staged.lease.release()

    def take_over(self, ring: RingReader, route: Route) -> Callable[[], None] | None:
        listener = self.listener
        if not (self._format and listener and route.is_settled) or listener.hang:
            return None
        self._stream = SharedStream(self, listener, ring, route, self._format)
        self._format = None
        return self._wait_for_stream

    def _wait_for_stream(self) -> None:
        if self._stream:
            self._stream.wait()
            self._stream = None

    def hand_back(self) -> None:
        if stream := self._stream:
            stream.end()

    def _clear_times(self) -> None:
        for lane in self.lanes:
            lane.stats[self.index].clear_times()


def _is_whole(job: Job) -> bool:
    return len(job.regions) == 1 and job.regions[0].is_whole


def _use_staged(job: Job, staged: Staged, stage: str, start: float) -> None:
    staged.lease.hold()
    job.staging = staged.lease
    job.split_copy = staged.copy
    job.regions = [Region(staged.frame, *region[1:]) for region in job.regions]
    job.queued_at = perf_counter()
    job.stage_ms[stage] = (job.queued_at - start) * 1e3
