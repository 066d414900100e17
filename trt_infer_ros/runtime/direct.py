"""The shortest way from a shared frame to its boxes: one function, and no object for the frame.

After a pause between frames the CPU's caches are cold, and each line of Python costs about a
microsecond. So the commonest node, with one camera and a detector, skips the queue, the job and
the delivery. A frame that needs any of them is handed to its worker, before or after it is
published.
"""

import math
from collections.abc import Callable
from time import perf_counter, sleep

from trt_infer_ros.backends.runner import Rerun
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.region import Region
from trt_infer_ros.runtime.frame_reader import FrameReader
from trt_infer_ros.runtime.job import Job, complete_stages
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.runtime.roles import BoxOutput
from trt_infer_ros.runtime.worker import EARLY_LOOK_S, SHORTEST_NAP_S
from trt_infer_ros.transport.shared.reader import Notice, RingReader

LONGEST_FRAME_S = 0.01  # for a slower model, the host's microseconds do not matter
PATIENCE_S = 0.002  # beyond a frame's usual time, after which the device's loop waits for it

# Makes a frame's job from its notice, its arrival, and its milliseconds of transport and of age.
MakeJob = Callable[[Notice, float, float, float | None], Job]


class DirectRun:
    """For one stream of frames, on the thread of its worker's device."""

    def __init__(
        self,
        lane: Lane,
        rerun: Rerun,
        output: BoxOutput,
        reader: FrameReader,
        ring: RingReader,
        make_job: MakeJob,
    ) -> None:
        (self._worker,) = lane.workers
        (self._stats,) = lane.stats.values()
        self._lane = lane
        self._rerun = rerun
        self._output = output
        self._reader = reader
        self._ring = ring
        self._make_job = make_job
        self._selection = lane.selection
        self.worker_has_frame = False  # whether the latest was left for the device's loop
        self._note_worker()

    @classmethod
    def after_batch(
        cls, lane: Lane, frame: Frame, reader: FrameReader, ring: RingReader, make_job: MakeJob
    ) -> "DirectRun | None":
        """None unless the lane is idle, and its last batch was one frame like `frame`."""
        worker = lane.workers[0]
        if worker.running or worker.error or worker.state.cost.seconds(1) > LONGEST_FRAME_S:
            return None
        rerun = worker.runner.rerun(Region.whole(frame), lane.selection)
        output = lane.box_output(worker.runner.model) if rerun else None
        return cls(lane, rerun, output, reader, ring, make_job) if rerun and output else None

    def _note_worker(self) -> None:
        self._batches_ended = self._worker.batches_ended
        self._usual_s = self._worker.usual_device_s(1)
        deadline_ms = self._lane.settings.deadline_ms
        self._deadline_s = deadline_ms / 1e3 if deadline_ms else math.inf

    def run(self, notice: Notice, address: int, now: float, clock_ns: int) -> bool:
        """Answers the frame. Returns False, having done nothing, once the lane has moved on."""
        worker = self._worker
        lane = self._lane
        if worker.batches_ended != self._batches_ended or lane.selection is not self._selection:
            return False
        if worker.running or lane.batcher.waiting:
            return False
        rerun = self._rerun
        try:
            rerun.launch(address)
        except Exception:  # the usual way will meet it too, and report it
            return False
        launched_at = perf_counter()

        # While the GPU works.
        sequence, _, stamp_ns, sent_ns, frame_id = notice
        stats = self._stats
        stats.arrivals.count(self._ring.note_sequence(sequence))
        transport_ms = (clock_ns - sent_ns) / 1e6
        age_ms = self._reader.age_ms(stamp_ns, clock_ns, transport_ms)
        header = self._output.pack_header(stamp_ns, frame_id)
        ends_at = launched_at + self._usual_s
        sleep(max(ends_at - EARLY_LOOK_S - perf_counter(), 0.0))
        while not (found := rerun.boxes()) and perf_counter() < ends_at + PATIENCE_S:
            sleep(SHORTEST_NAP_S)
        ended_at = perf_counter()

        if found is True or found is False:  # it has failed, or takes long
            job = self._make_job(notice, now, transport_ms, age_ms)
            worker.adopt(job, rerun.as_batch(job.regions, now, launched_at, None), launched_at)
            self.worker_has_frame = True
            return True
        rows, is_truncated = found
        try:
            self._output.publish(header, rows)
        except Exception as error:
            stats.reject("publish_failed", error)
            self._ring.give_back(sequence)
            return True
        published_at = perf_counter()

        is_late = published_at - now > self._deadline_s
        if self._output.needs_job(now, published_at, len(rows) > 0) or is_late:
            job = self._make_job(notice, now, transport_ms, age_ms)
            job.published_at = published_at
            handle = rerun.as_batch(job.regions, now, launched_at, ended_at)
            worker.finish_published(job, handle, ended_at)
            self._note_worker()
            return True
        self._ring.give_back(sequence)
        worker.frames += 1
        worker.batches += 1
        times = now, launched_at, ended_at, published_at
        row = rerun.stages, rerun.stage_ms(), times, transport_ms, age_ms
        stats.publish_raw(_stages_of, row, is_truncated)
        return True


def _stages_of(
    stages: tuple[str, ...],
    device_ms: list[float | None],
    times: tuple[float, float, float, float],
    transport_ms: float,
    age_ms: float | None,
) -> dict[str, float]:
    """A raw row as stage times. This runs when the timeline is read, for many rows at once."""
    received_at, launched_at, ended_at, published_at = times
    stage_ms = {"take": 0.0, "transport": transport_ms}
    for stage, ms in zip(stages, device_ms, strict=True):
        stage_ms[stage] = ms or 0.0
    stage_ms["enqueue"] = (launched_at - received_at) * 1e3
    stage_ms["sync_wait"] = (ended_at - launched_at) * 1e3
    complete_stages(stage_ms, 0.0, (received_at, ended_at, published_at), age_ms)
    return stage_ms
