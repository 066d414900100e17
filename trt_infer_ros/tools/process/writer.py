"""Writes the results on a thread of its own: frame by frame, and in the order of the models."""

import logging
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from trt_infer_ros.errors import InferenceError
from trt_infer_ros.models.tasks.selection import Detail
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.runtime.roles import Sink
from trt_infer_ros.tools.process.bag_depth import BagDepth
from trt_infer_ros.tools.process.destination import DiskWatch
from trt_infer_ros.tools.process.object_lists import ObjectLists
from trt_infer_ros.tools.process.outcome import Outcome, about
from trt_infer_ros.tools.process.outputs.base import Output, ProcessedFrame
from trt_infer_ros.tools.process.recordings import Entry

log = logging.getLogger(__name__)

MOST_WAITING = 16  # frames that have all their results, and are not yet written
MOST_REPORTED = 20  # skipped frames; the rest are only counted


class FrameResults(NamedTuple):
    """One frame, and the finished job of each model that has answered it so far."""

    entry: Entry
    jobs: dict[str, Job]


class ResultWriter(Sink):
    """The sink of every lane. The output does not depend on which model finishes first."""

    def __init__(
        self,
        pipeline: Pipeline,
        outputs: Mapping[str, Output],
        depth: BagDepth | None,
        outcome: Outcome,
        progress: Callable[[int], None],
    ) -> None:
        """`outputs` are by the models' names. `progress` takes the number of frames done."""
        self.failure: BaseException | None = None
        self._outputs = outputs
        self._detail = max(output.detail for output in outputs.values())
        self._depth = depth
        self._lists = ObjectLists()
        self._outcome = outcome
        self._progress = progress
        self._topics = [camera.arrivals.topic for camera in pipeline.cameras]
        self._readers: list[list[Lane]] = []  # of each camera
        for camera in pipeline.cameras:
            self._readers.append([lane for lane in pipeline.lanes if camera.index in lane.stats])
        self._unanswered = {lane.name: deque[FrameResults]() for lane in pipeline.lanes}
        self._incomplete = deque[FrameResults]()
        self._complete = queue.Queue[FrameResults | None](MOST_WAITING)
        self._order_lock = threading.Lock()
        self._count_lock = threading.Lock()
        self._reported = 0

    @contextmanager
    def running(self, disk: DiskWatch) -> Iterator[None]:
        """Afterwards, every complete frame is written. Raises what has stopped the writing."""
        thread = threading.Thread(target=self._write_all, args=[disk], daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._complete.put(None)
            thread.join()
            for results in self._incomplete:  # a stopped run's
                _release_frames(results)
        if self.failure:
            raise self.failure

    def expect(self, entry: Entry) -> None:
        """Call it for each frame, in order, before the pipeline gets it."""
        results = FrameResults(entry, {})
        self._incomplete.append(results)
        for lane in self._readers[entry.camera]:
            self._unanswered[lane.name].append(results)

    def skip(self, entry: Entry, error: Exception) -> None:
        """Counts a frame that could not be read."""
        self._report_skipped(entry, str(error))
        self._count_skipped()

    def wants(self, camera: int) -> Detail:
        return self._detail

    def publish(self, job: Job, result: object) -> None:
        if job.frame.lease:  # until it is written
            job.frame.lease.hold()

    def on_done(self, job: Job) -> None:
        """Takes each lane's jobs in order, from any thread. It waits if the writing is behind."""
        with self._order_lock:
            results = self._unanswered[job.lane].popleft()
            results.jobs[job.lane] = job
            while self._incomplete and self._is_complete(self._incomplete[0]):
                self._complete.put(self._incomplete.popleft())

    def _is_complete(self, results: FrameResults) -> bool:
        return len(results.jobs) == len(self._readers[results.entry.camera])

    def _write_all(self, disk: DiskWatch) -> None:
        while results := self._complete.get():
            try:
                if not self.failure:
                    disk.check()
                    self._write(results.entry, results.jobs)
            except BaseException as error:
                self.failure = error
            _release_frames(results)

    def _write(self, entry: Entry, jobs: Mapping[str, Job]) -> None:
        has_result = False
        for lane in self._readers[entry.camera]:
            job = jobs[lane.name]
            if job.result is None:
                _raise_failure_of(lane)
                self._report_skipped(entry, about(lane.name, job.error))
            else:
                self._write_result(entry, lane, job)
                has_result = True
        if not has_result:
            self._count_skipped()
            return
        self._outcome.frames += 1
        self._progress(self._outcome.frames + self._outcome.skipped)

    def _write_result(self, entry: Entry, lane: Lane, job: Job) -> None:
        result = job.result
        boxes = None
        if self._depth:
            result, boxes = self._depth.place(entry, job)
        objects = None
        if self._depth and boxes:
            objects = self._lists.join(lane, self._depth.locators[lane.name], entry, boxes)
        processed = ProcessedFrame(entry, job.header, job.frame, result, boxes, objects)
        self._outputs[lane.name].write(lane, processed)

    def _count_skipped(self) -> None:
        with self._count_lock:
            self._outcome.skipped += 1

    def _report_skipped(self, entry: Entry, cause: str) -> None:
        with self._count_lock:
            self._reported += 1
            if self._reported > MOST_REPORTED:
                return
        log.warning("skipping frame %d of %s: %s", entry.number, self._topics[entry.camera], cause)


def _raise_failure_of(lane: Lane) -> None:
    """An output without one of its models must not pass for a finished one."""
    if lane.failure and lane.name:
        raise InferenceError(about(lane.name, lane.failure)) from lane.failure
    if lane.failure:
        raise lane.failure


def _release_frames(results: FrameResults) -> None:
    for job in results.jobs.values():
        if job.result is not None and job.frame.lease:
            job.frame.lease.release()
