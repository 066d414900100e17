"""Gives a source's frames to their cameras' lanes, and waits until each is answered."""

import queue
from collections.abc import Callable, Sequence
from itertools import islice

from trt_infer_ros.runtime.camera import Camera
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.runtime.roles import Source

POLL_S = 0.1


class Feeder:
    """For frames that come from the caller's own thread. `Pipeline` describes its two calls."""

    def __init__(self, cameras: Sequence[Camera], lanes: Sequence[Lane]) -> None:
        self._cameras = cameras
        self._lanes = lanes

    def offer(self, job: Job) -> None:
        camera = self._cameras[job.camera]
        camera.arrivals.count()
        camera.offer(job, camera.lanes)

    def consume(self, source: Source, done: Callable[[Job], None] | None) -> None:
        finished = queue.SimpleQueue[None]()
        errors: list[Exception] = []

        def finish(job: Job) -> None:
            try:
                if done:
                    done(job)
            except Exception as error:  # this is a device's thread, which must go on
                errors.append(error)
            finished.put(None)

        jobs = iter(source)
        size = self._batch_size() if source.lossless else 1
        count = 0
        is_whole = False
        try:
            while not errors and (frames := list(islice(jobs, size))):
                for job in frames:
                    job.done = finish
                    job.is_logged = done is None
                    count += len(self._cameras[job.camera].lanes)
                if source.lossless:
                    self._append(frames)
                else:
                    self.offer(frames[0])
            is_whole = True
        finally:  # the frames that were queued are the caller's again only when they are done
            self._wait_for(count, finished, all_queued=is_whole)
        if errors:
            raise errors[0]

    def _batch_size(self) -> int:
        sizes = [min(each.runner.max_batch for each in lane.workers) for lane in self._lanes]
        return max(sizes)

    def _append(self, frames: Sequence[Job]) -> None:
        by_lane: dict[Lane, list[Job]] = {}
        for job in frames:
            camera = self._cameras[job.camera]
            camera.arrivals.count()
            for lane, own in camera.jobs_for(job, camera.lanes, is_live=False):
                by_lane.setdefault(lane, []).append(own)
        for lane, jobs in by_lane.items():
            lane.append(jobs)
        for lane in by_lane:
            lane.batcher.wait_for_room()

    def _wait_for(self, count: int, finished: queue.SimpleQueue[None], *, all_queued: bool) -> None:
        """After Ctrl-C, some of the `count` jobs may never have reached a lane."""
        while count:
            try:
                finished.get(timeout=POLL_S)
                count -= 1
            except queue.Empty:
                if not all_queued and all(lane.is_idle for lane in self._lanes):
                    return
