"""Publishes one model's list of objects, which joins all its cameras."""

import logging
from collections.abc import Mapping
from time import perf_counter_ns
from typing import NamedTuple

from trt_infer_ros.ros.node.outputs import Outputs
from trt_infer_ros.ros.node.spatial import Spatial
from trt_infer_ros.ros.topics import message_class, private_names
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.runtime.latest_only import LatestOnlyWorker
from trt_infer_ros.steps.fusion.fuser import Fuser
from trt_infer_ros.steps.fusion.topics import list_topics
from trt_infer_ros.telemetry.health.words import ERRORS, Health
from trt_infer_ros.transport.messages.spatial import Boxes3D

log = logging.getLogger(__name__)

QUEUE_DEPTH = 10
REPORTED_AFTER_NS = 10**9  # the list waits for a moment at each start
_UNTRUSTED = (*ERRORS, "frozen", "blurred")


class _Result(NamedTuple):
    camera: int
    boxes: Boxes3D
    arrived_ns: int


class ObjectTopics:
    """The node's lock guards it. The list is made on its own thread, and only for a subscriber."""

    def __init__(self, outputs: Outputs, lane: Lane, spatial: Spatial) -> None:
        self._node = outputs.node
        self._lane = lane
        self._spatial = spatial
        self._topics = list_topics(lane.settings)
        self._publishers = []
        for topic in self._topics:
            kind = message_class(topic.type)
            names = private_names(topic.name.rpartition("/")[2], lane.settings.name)
            self._publishers.append(outputs.publisher(kind, names, QUEUE_DEPTH))
        self._healths: Mapping[int, Health] = {}  # of the cameras that are switched on
        self._worker: LatestOnlyWorker[_Result] | None = None
        self._fuser: Fuser | None = None
        self._published_ns = 0
        self._reported: str | None = None

    def follow(self, healths: Mapping[int, Health]) -> None:
        """Call it when health is judged, which is at least once a second."""
        if not any(each.get_subscription_count() for each in self._publishers):
            self._stop()
            return
        switched_on = {}
        for camera in self._spatial.cameras:
            if healths[camera].word != "disabled":
                switched_on[camera] = healths[camera]
        if _are_idle(self._healths) and not _are_idle(switched_on):
            self._stop()  # what the cameras saw before their rest is stale
        self._healths = switched_on
        if not self._worker:
            self._start()

    def close(self) -> None:
        self._stop()
        for publisher in self._publishers:
            self._node.destroy_publisher(publisher)

    def _start(self) -> None:
        self._published_ns = perf_counter_ns()
        worker = LatestOnlyWorker[_Result]("objects", self._join, lambda _: None)
        self._worker = worker

        def hand_over(camera: int, boxes: Boxes3D) -> None:
            worker.put(camera, _Result(camera, boxes, perf_counter_ns()))

        self._spatial.listeners[self] = hand_over

    def _stop(self) -> None:
        if not self._worker:
            return
        self._spatial.listeners.pop(self, None)
        self._worker.close()
        self._worker = None
        if self._fuser:
            self._fuser.reset()

    def _join(self, result: _Result) -> None:
        if not self._fuser:
            self._fuser = Fuser(self._lane.settings)
        fuser = self._fuser
        fuser.settings = self._lane.settings
        healths = self._healths
        fuser.add(*result)
        if problem := self._find_untrusted(healths) or fuser.find_problem(healths):
            self._report(problem, result.arrived_ns)
            return
        self._published_ns = result.arrived_ns
        self._reported = None
        found = fuser.objects()
        for topic, publisher in zip(self._topics, self._publishers, strict=True):
            if publisher.get_subscription_count():
                publisher.publish(topic.write(found))

    def _find_untrusted(self, healths: Mapping[int, Health]) -> str | None:
        for camera, health in healths.items():
            if health.word in _UNTRUSTED:
                topic = self._lane.settings.image_topics[camera]
                return f"the health of {topic} is {health.word}.\nMend that camera, or disable it."
        return None

    def _report(self, problem: str, now_ns: int) -> None:
        if problem != self._reported and now_ns - self._published_ns > REPORTED_AFTER_NS:
            self._reported = problem
            log.warning("%s is silent: %s", self._publishers[0].topic_name, problem)


def _are_idle(healths: Mapping[int, Health]) -> bool:
    return all(health.word == "idle" for health in healths.values())
