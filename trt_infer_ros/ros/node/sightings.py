"""Keeps one model's latest results, while a call of `~/look` waits for them."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks.selection import Detail
from trt_infer_ros.ros.node.model_topics import ModelTopics
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.json_line import describe_result
from trt_infer_ros.runtime.roles import Sink
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.spatial import Boxes3D

KEPT = 32  # results of each camera, whose 3D boxes may still come


class Sighting(NamedTuple):
    """A frame's result, without its pixels."""

    received_at: float
    number: int  # how many of the camera's frames had come before its result
    model: Model
    header: Header
    size: tuple[int, int]
    result: Any
    boxes: Boxes3D | None = None

    def as_json(self) -> dict[str, Any]:
        age_ns = round((time.perf_counter() - self.received_at) * 1e9)
        line = {"frame": self.number, "time_ns": time.time_ns() - age_ns}
        return line | describe_result(self.model, self.header, self.size, self.result, self.boxes)

    def is_source_of(self, boxes: Boxes3D) -> bool:
        """The stamp alone cannot tell, because some cameras give none."""
        if boxes.header.stamp_ns != self.header.stamp_ns:
            return False
        if not len(boxes.objects):
            return not len(self.result)
        return bool(np.isin(boxes.objects.boxes, self.result.boxes).all())


class Sightings(Sink):
    """It is among its lane's sinks only from `start` to `stop`, so other frames pay nothing.

    The node's lock guards it, and device threads call it as a sink.
    """

    def __init__(self, model: ModelTopics, on_news: Callable[[], None]) -> None:
        self.model = model
        self._on_news = on_news
        self._results: dict[int, deque[Sighting]] = {}
        self._boxes: dict[int, deque[Boxes3D]] = {}
        self._settled: dict[int, tuple[list[Sighting], list[Boxes3D]]] = {}
        self._forget()

    def start(self) -> None:
        self.model.lane.add_sink(self)  # last, so that health has seen the frame
        if self.model.spatial:
            self.model.spatial.listeners[self] = self._note_boxes
        for camera in self._results:
            self.model.health.examine_next(camera)

    def stop(self) -> None:
        self.model.lane.remove_sink(self)
        if self.model.spatial:
            self.model.spatial.listeners.pop(self, None)
        self._forget()

    def _forget(self) -> None:
        for camera in self.model.own_cameras:
            self._results[camera] = deque(maxlen=KEPT)
            self._boxes[camera] = deque(maxlen=KEPT)
        self.settle()

    def wants(self, camera: int) -> Detail:
        return Detail.ALL

    def publish(self, job: Job, result: Any) -> None:
        """The results of the whole batch go out first."""

    def follow_up(self, job: Job, result: Any) -> None:
        number = self.model.lane.stats[job.camera].arrivals.received - 1
        size = job.frame.width, job.frame.height
        results = self._results[job.camera]
        results.append(Sighting(job.received_at, number, job.model, job.header, size, result))
        if len(results) > 1 and not self.is_placed(job.camera):
            results.popleft()  # a label map is large, and only the latest is read
        self.model.health.examine_next(job.camera)
        self._on_news()

    def _note_boxes(self, camera: int, boxes: Boxes3D) -> None:
        self._boxes[camera].append(boxes)
        self._on_news()

    def is_placed(self, camera: int) -> bool:
        """Whether the camera's results should come with 3D boxes."""
        spatial = self.model.spatial
        return spatial is not None and camera in spatial.cameras

    def settle(self) -> None:
        """Fixes what `latest` chooses from, while other threads go on adding."""
        for camera, results in self._results.items():
            self._settled[camera] = list(results.copy()), list(self._boxes[camera].copy())

    def latest(self, camera: int, after: float) -> Sighting | None:
        """Of the frames that arrived after then: the last with 3D boxes, or else the last."""
        results, placed = self._settled[camera]
        fresh = [each for each in results if each.received_at >= after]
        for boxes in reversed(placed):
            for sighting in reversed(fresh):
                if sighting.is_source_of(boxes):
                    return sighting._replace(boxes=boxes)
        return fresh[-1] if fresh else None
