"""Judges whether one model's empty result can be trusted, for each of its cameras."""

import math
from collections.abc import Callable, Collection, Sequence
from time import perf_counter
from typing import Any

from trt_infer_ros.images.region import Region
from trt_infer_ros.models.tasks.selection import Detail
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.ros.node.image_source import ImageSource
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.runtime.roles import Sink
from trt_infer_ros.telemetry.health.camera import CameraWatch, FramePeriod
from trt_infer_ros.telemetry.health.words import Health

DISABLED = Health("disabled", "it is in disabled_topics.\nTake it out of them to see again.")
INACTIVE = Health("idle", "the node is inactive.\nActivate it.")
ON_DEMAND = Health("idle", "on_demand is true, and nobody asks.\nCall ~/look.")


class ModelHealth(Sink):
    """The node's lock guards it, and device threads call it as a sink."""

    def __init__(self, lane: Lane, on_news: Callable[[], None]) -> None:
        """Any thread calls `on_news`, which must have the node call `judge` again."""
        self._lane = lane
        self._on_news = on_news
        self._periods = {camera: FramePeriod() for camera in lane.stats}
        self.watches: dict[int, CameraWatch] = {}  # of the cameras that are read
        self.ahead: Sequence[str] = ()  # the models that go first on its devices
        self._unwatched = INACTIVE  # the health of the others
        self._resting: Collection[int] = ()
        self._looked_at = -math.inf  # closely, at any camera's picture

    def watch(
        self, cameras: Collection[int], *, active: bool, resting: Collection[int] = ()
    ) -> None:
        """Says which cameras are being read, and which are `resting` until somebody asks."""
        self._unwatched = DISABLED if active else INACTIVE
        self._resting = resting
        own = self._periods.keys() & cameras
        if own == self.watches.keys():
            return
        watches = {}
        for camera in own:
            watches[camera] = self.watches.get(camera) or CameraWatch(
                self._lane.stats[camera], self._periods[camera], perf_counter()
            )
        self.watches = watches

    def examine_next(self, camera: int) -> None:
        """Has the camera's next picture judged. Any thread may ask."""
        if watch := self.watches.get(camera):
            watch.pictures.examine_next()

    def wants(self, camera: int) -> Detail:
        return Detail.OBJECTS

    def publish(self, job: Job, result: Any) -> None:
        """The results of the whole batch go out first."""

    def follow_up(self, job: Job, result: Any) -> None:
        has_objects = isinstance(result, Detections) and result.scores.size > 0
        self.note_result(job.camera, job.regions[0], job.received_at, job.published_at, has_objects)

    def note_result(
        self,
        camera: int,
        picture: Region,
        received_at: float,
        published_at: float,
        has_objects: bool,
    ) -> float:
        """As `follow_up`, for a frame with a job or without. Returns when it needs another."""
        watch = self.watches.get(camera)
        if not watch:
            return published_at
        looks = watch.pictures.looks
        is_first = published_at > self._looked_at  # of its batch, to get a close look
        if watch.note_result(picture, received_at, published_at, has_objects, is_its_turn=is_first):
            self._on_news()
        if watch.pictures.looks != looks:
            self._looked_at = perf_counter()
        return watch.next_note_at

    def judge(
        self,
        camera: int,
        source: ImageSource,
        others: Sequence[Health],
        stale_timeout_s: float | None,
    ) -> Health:
        """`others` are the troubles that only the node knows."""
        watch = self.watches.get(camera)
        if not watch:
            return ON_DEMAND if camera in self._resting else self._unwatched
        return watch.judge(
            perf_counter(),
            stale_timeout_s=stale_timeout_s,
            explain_silence=source.explain_silence,
            others=others,
            ahead=self.ahead,
        )

    def note_stall(self, judged_at: float, now: float) -> None:
        """The node has stood still at some time between those two."""
        for watch in self.watches.values():
            watch.note_stall(judged_at, now)

    def next_deadline(self, after: float) -> float:
        """When a frame or a result will be overdue. Any thread may ask."""
        soonest = math.inf
        for watch in self.watches.values():
            for at in watch.deadlines():
                if after < at < soonest:
                    soonest = at
        return soonest
