"""Publishes and logs each change of a camera's health."""

import logging
import math
from collections.abc import Sequence
from functools import partial
from time import perf_counter
from typing import Any, Protocol

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from trt_infer_ros.models.tasks.selection import Detail
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.ros.topics import CameraTopics
from trt_infer_ros.runtime.chain import Sink
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.processor import Processor
from trt_infer_ros.telemetry.findings import Level
from trt_infer_ros.telemetry.health.camera import CameraWatch, FramePeriod
from trt_infer_ros.telemetry.health.words import Health
from trt_infer_ros.transport.messages.diagnostics import Status, write_status
from trt_infer_ros.transport.shared.claim import claim

log = logging.getLogger(__name__)

LAST_WORD_WAIT = Duration(seconds=0.2)

LOADING = Health("starting", "the model is loading.\nWait: a first start builds an engine.")
DISABLED = Health("disabled", "it is in disabled_topics.\nTake it out of them to see again.")
INACTIVE = Health("idle", "the node is inactive.\nActivate it.")
STOPPED = Health("idle", "the node has stopped.\nStart or configure it again.")
_LOG_LEVELS = {Level.OK: logging.INFO, Level.WARN: logging.WARNING, Level.ERROR: logging.ERROR}
_ORDINARY = ("starting", "disabled", "idle")  # these are logged as information


class Evidence(Protocol):
    """What only the node knows of its cameras."""

    processor: Processor

    @property
    def failure(self) -> Exception | None: ...

    def explain_silence(self, camera: int, timeout_s: float | None) -> str: ...

    def troubles(self, camera: int) -> Sequence[Health]: ...


class HealthTopics(Sink):
    """The executor's thread owns it, and device threads call it as a sink."""

    def __init__(self, node: Node, cameras: Sequence[CameraTopics], evidence: Evidence) -> None:
        self._node = node
        self._cameras = cameras
        self._evidence = evidence
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._publishers = [
            node.create_publisher(DiagnosticStatus, each.health, latched) for each in cameras
        ]
        self._speakers = [1] * len(cameras)  # the publishers on each topic
        self._periods = [FramePeriod() for _ in cameras]
        self._watches: dict[int, CameraWatch] = {}  # of the cameras that are read
        self._unwatched = LOADING  # the health of the others
        self._current: dict[int, Health] = {}
        self._judged_at = perf_counter()
        self._due_at = math.inf
        self._news = node.create_guard_condition(self.update)
        # Where another node watches the camera, this one is silent until its model runs.
        domain = node.context.get_domain_id()
        self._holds = [claim(domain, each.topic_name) for each in self._publishers]
        for camera, hold in enumerate(self._holds):
            if hold:
                self._report(camera, LOADING)

    def watch(self, cameras: set[int], *, active: bool) -> None:
        """Says which cameras are being read, once the model is loaded."""
        unwatched = DISABLED if active else INACTIVE
        if (cameras, unwatched) == (self._watches.keys(), self._unwatched):
            return
        stats = self._evidence.processor.stats
        self._unwatched = unwatched
        watches = {camera: self._watches[camera] for camera in cameras & self._watches.keys()}
        for camera in cameras - watches.keys():
            watches[camera] = CameraWatch(stats[camera], self._periods[camera], perf_counter())
        self._watches = watches
        self.update()

    def wants(self, camera: int) -> Detail:
        return Detail.OBJECTS

    def publish(self, job: Job, result: Any) -> None:
        """The results of the whole batch go out first."""

    def follow_up(self, job: Job, result: Any) -> None:
        watch = self._watches.get(job.camera)
        has_objects = isinstance(result, Detections) and result.scores.size > 0
        if watch and watch.note_result(job, perf_counter(), has_objects=has_objects):
            self._news.trigger()

    def update(self) -> list[Health]:
        """Judges each camera now, and reports what has changed. Call it once a second."""
        self._judged_at = perf_counter()
        healths = [self._judge(camera) for camera in range(len(self._cameras))]
        for camera, health in enumerate(healths):
            self._report(camera, health)
        self._due_at = self._next_deadline()
        return healths

    def check_deadlines(self) -> float:
        """Judges if a frame or a result is overdue. Returns the seconds until one can be.

        A timer would wake the executor twice a second, which costs as much as all the rest.
        """
        now = perf_counter()
        if self._due_at <= now:
            self._due_at = self._next_deadline()  # frames have mostly put it off
        if self._due_at <= now:
            self.update()
        return max(self._due_at - now, 0)

    def _next_deadline(self) -> float:
        deadlines = [at for watch in self._watches.values() for at in watch.deadlines()]
        return min((at for at in deadlines if at > self._judged_at), default=math.inf)

    def tend(self) -> None:
        """Call it once a second. Neither another node's 'ok' nor its farewell may stand."""
        for camera, health in self._current.items():
            speakers = self._node.count_publishers(self._publishers[camera].topic_name)
            has_one_left = speakers < self._speakers[camera]
            if has_one_left or (speakers > 1 and health.level > Level.OK):
                self._send(camera)
            self._speakers[camera] = speakers

    def close(self, failure: Exception | None = None) -> None:
        """Subscribers are told that nobody watches any more."""
        self._node.destroy_guard_condition(self._news)
        for camera in self._current:
            self._report(camera, _failed(failure) if failure else STOPPED)
        for publisher in self._publishers:
            publisher.wait_for_all_acked(LAST_WORD_WAIT)
            self._node.destroy_publisher(publisher)
        for hold in self._holds:
            if hold:
                hold.close()

    def _judge(self, camera: int) -> Health:
        evidence = self._evidence
        if failure := evidence.failure:
            return _failed(failure)
        if not (watch := self._watches.get(camera)):
            return self._unwatched
        return watch.judge(
            perf_counter(),
            stale_timeout_s=evidence.processor.settings.stale_timeout_s,
            explain_silence=partial(evidence.explain_silence, camera),
            others=evidence.troubles(camera),
        )

    def _report(self, camera: int, health: Health) -> None:
        before = self._current.get(camera)
        if before and health.is_like(before):
            return
        self._current[camera] = health
        self._send(camera)
        level = logging.INFO if health.word in _ORDINARY else _LOG_LEVELS[health.level]
        # The log has a model's error already.
        text = health.word if health.word == "model_failed" else health.message
        log.log(level, "health of %s: %s", self._cameras[camera].image, text)

    def _send(self, camera: int) -> None:
        health = self._current[camera]
        name = f"{self._node.get_name()}: {self._cameras[camera].image}"
        status = Status(
            health.level, name, health.message, self._node.get_fully_qualified_name(), {}
        )
        self._publishers[camera].publish(write_status(status))


def _failed(error: Exception) -> Health:
    return Health("model_failed", str(error))
