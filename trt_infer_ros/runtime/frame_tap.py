"""Copies of a few frames that a lane answers, for another thread to work on."""

import math
import queue
from typing import Any, NamedTuple

from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks.selection import Detail, Selection
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.roles import Sink

SPACING_S = 0.25  # between one camera's samples: the very next frame would show nothing new


class Sample(NamedTuple):
    """A frame with pixels of its own, and what was published for it."""

    camera: int
    regions: list[Region]
    selection: Selection
    result: Any


class FrameTap(Sink):
    """A sink that holds at most one sample of each camera, and only of that model's frames."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._samples = queue.SimpleQueue[Sample]()
        self._waiting: set[int] = set()  # the cameras that have a sample in the queue
        self._sampled_at: dict[int, float] = {}

    def wants(self, camera: int) -> Detail:
        return Detail.OBJECTS

    def publish(self, job: Job, result: Any) -> None:
        """The results of the whole batch go out first."""

    def follow_up(self, job: Job, result: Any) -> None:
        if job.model is not self._model or job.camera in self._waiting:
            return
        if job.received_at - self._sampled_at.get(job.camera, -math.inf) < SPACING_S:
            return
        self._sampled_at[job.camera] = job.received_at
        self._waiting.add(job.camera)
        copy = _copy_of(job.frame)
        regions = [region._replace(frame=copy) for region in job.regions]
        self._samples.put(Sample(job.camera, regions, job.selection, result))

    def take(self, timeout_s: float) -> Sample | None:
        """The oldest sample; None if there is none in that time."""
        try:
            sample = self._samples.get(timeout=timeout_s)
        except queue.Empty:
            return None
        self._waiting.remove(sample.camera)
        return sample


def _copy_of(frame: Frame) -> Frame:
    chroma = None if frame.chroma is None else frame.chroma.copy()
    return Frame(frame.pixels.copy(), frame.encoding, chroma)
