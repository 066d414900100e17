"""Publishes and logs each change of a camera's health."""

import logging
from collections.abc import Mapping

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.duration import Duration

from trt_infer_ros.ros.camera_graph import count_publishers
from trt_infer_ros.ros.node.outputs import LATCHED, Outputs
from trt_infer_ros.ros.topics import CameraTopics
from trt_infer_ros.telemetry.findings import Level
from trt_infer_ros.telemetry.health.words import Health
from trt_infer_ros.transport.messages.diagnostics import Status, write_status
from trt_infer_ros.transport.shared.claim import claim

log = logging.getLogger(__name__)

LAST_WORD_WAIT = Duration(seconds=0.2)
LOADING = Health("starting", "the model is loading.\nWait: a first start builds an engine.")
STOPPED = Health("idle", "the node has stopped.\nStart or configure it again.")
_LOG_LEVELS = {Level.OK: logging.INFO, Level.WARN: logging.WARNING, Level.ERROR: logging.ERROR}
_ORDINARY = ("starting", "disabled", "idle")  # these are logged as information


def final_health(failure: Exception | None) -> Health:
    """What a node says last, as it stops."""
    if failure:
        return Health("model_failed", str(failure))
    return STOPPED


class HealthTopics:
    """A latched topic for each camera. The node's lock guards it."""

    def __init__(
        self, outputs: Outputs, cameras: Mapping[int, CameraTopics], *, is_logged: bool = True
    ) -> None:
        self._node = outputs.node
        self._cameras = cameras
        self._is_logged = is_logged
        self._current: dict[int, Health] = {}
        self._speakers = dict.fromkeys(cameras, 1)  # the publishers on each topic
        self._publishers = {}
        self._holds = []
        for camera, topics in cameras.items():
            publisher = outputs.publisher(DiagnosticStatus, topics.names("health"), LATCHED)
            self._publishers[camera] = publisher
            # Where another node watches the camera, this one is silent until its model runs.
            if hold := claim(self._node.context.get_domain_id(), publisher.topic_name):
                self._holds.append(hold)
                self.report(camera, LOADING)

    def report(self, camera: int, health: Health) -> None:
        """Does nothing unless that is a change."""
        before = self._current.get(camera)
        if before and (health == before or health.is_like(before)):
            return
        self._current[camera] = health
        self._send(camera)
        if self._is_logged:
            level = logging.INFO if health.word in _ORDINARY else _LOG_LEVELS[health.level]
            # The log has a model's error already.
            text = health.word if health.word == "model_failed" else health.message
            log.log(level, "health of %s: %s", self._cameras[camera].title, text)

    def tend(self) -> None:
        """Call it once a second. Neither another node's 'ok' nor its farewell may stand."""
        for camera, health in self._current.items():
            speakers = count_publishers(self._node, self._publishers[camera].topic_name)
            has_one_left = speakers < self._speakers[camera]
            if has_one_left or (speakers > 1 and health.level > Level.OK):
                self._send(camera)
            self._speakers[camera] = speakers

    def close(self, failure: Exception | None = None) -> None:
        """Subscribers are told that nobody watches any more."""
        for camera in self._current:
            self.report(camera, final_health(failure))
        for publisher in self._publishers.values():
            publisher.wait_for_all_acked(LAST_WORD_WAIT)
            self._node.destroy_publisher(publisher)
        for hold in self._holds:
            hold.close()

    def _send(self, camera: int) -> None:
        health = self._current[camera]
        name = f"{self._node.get_name()}: {self._cameras[camera].title}"
        hardware = self._node.get_fully_qualified_name()
        status = Status(health.level, name, health.message, hardware, {})
        self._publishers[camera].publish(write_status(status))
