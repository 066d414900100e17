"""Finds the detector in the ROS graph, and matches its messages to the frames that they answer."""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import vision_msgs.msg as vision
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.impl.implementation_singleton import rclpy_implementation as _rclpy
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message

from trt_infer_ros.errors import FrameError, SetupError
from trt_infer_ros.replay import extras
from trt_infer_ros.replay.located import failure_counts
from trt_infer_ros.replay.recording import FrameLog
from trt_infer_ros.replay.target import Route
from trt_infer_ros.ros.topics import message_class
from trt_infer_ros.telemetry.stages import STAGES
from trt_infer_ros.transport.messages.cdr import Reader
from trt_infer_ros.transport.messages.diagnostics import Status, read_diagnostics
from trt_infer_ros.transport.messages.results import DETECTIONS, READERS, read_detection_array

QUEUE_DEPTH = 1000
IMAGE_QUEUE_DEPTH = 50
UNNAMED = "_NODE_NAME_UNKNOWN_"  # a publisher can be discovered a moment before its node
RESULT_TYPES = {
    "vision_msgs/msg/Detection2DArray": vision.Detection2DArray,
    "vision_msgs/msg/Classification": vision.Classification,
}


def _type_of_extra(name: str) -> str:
    """The message type of a topic under the image topic, such as `masks` or `tensors/logits`."""
    return extras.TYPES[name.partition("/")[0]]


def _private(writer: Any) -> str:
    """The full name of a publisher's node, under which its own topics are."""
    return f"{writer.node_namespace.rstrip('/')}/{writer.node_name}"


def _model_and_topic(status: Status) -> tuple[str, str]:
    """From a name such as `trt_infer: people /image`. An only model may have no name."""
    subject = status.name.partition(": ")[2]
    model, _, topic = subject.rpartition(" ")
    return model, topic


class Listener:
    """Receives raw messages, and notes when each came. The session polls it on the main thread.

    An executor would add its overhead to every latency, so this waits on the subscriptions alone.
    """

    def __init__(self, node: Any, routes: Sequence[Route], *, shared: bool = False) -> None:
        self.node = node
        self.shared = shared
        self.follow(routes)
        self.found_models: dict[str, set[str]] = {}  # each named model's topics, of those played
        self.failures: dict[str, str] = {}  # why a named model has stopped
        self._images = {route.image for route in routes}
        self._depth_status_names: dict[str, int] = {}  # to the route
        self.failures_3d: dict[int, dict[str, int]] = {}  # by route, as the node last counted
        self.statuses: list[Status] = []
        self.score_thresholds: dict[str, float] = {}  # by model
        self.last_answer_s = 0.0
        self.unmatched = 0  # results that answer none of these frames
        self.backlog: deque[Callable[[], None]] = deque()  # a callback for each unread message
        self._camera_statuses: dict[str | None, tuple[float, Status]] = {}
        self._subscriptions: dict[str, Any] = {}
        self._subscribe(DiagnosticArray, "/diagnostics", self._on_diagnostics)

    def follow(self, routes: Sequence[Route]) -> None:
        """Call it before `subscribe_to_detector`. A camera has a route for each of its models."""
        self.routes = routes
        self.logs: Sequence[FrameLog] = ()  # one for each route
        # Each route's status on /diagnostics. None for another package's detector.
        self.status_names: list[str | None] = [None] * len(routes)

    def missing(self) -> str | None:
        """What the ROS graph still lacks before every camera can be played."""
        for route in self.routes:
            if route.model in self.failures:  # it may never have a publisher
                continue
            if cause := self._missing_reader(route) or self._missing_writer(route):
                return cause
        return None

    def is_answered_by_named_model(self) -> bool:
        """Whether the first route's results come from a node that has `models`."""
        writers = self.node.get_publishers_info_by_topic(self.routes[0].detections)
        if not writers:
            return False
        private = f"{_private(writers[0])}/"
        for topic, _ in self.node.get_topic_names_and_types():
            is_labels = topic.startswith(private) and topic.endswith("/label_info")
            if is_labels and topic != f"{private}label_info":
                return True
        return False

    def expects_3d(self, route: Route) -> bool:
        """Of several models, only those that find boxes have results in 3D."""
        if not route.depth or not route.model:
            return bool(route.depth)
        writers = self.node.get_publishers_info_by_topic(route.detections)
        return any(writer.topic_type == DETECTIONS for writer in writers)

    def _missing_reader(self, route: Route) -> str | None:
        if self.shared:  # a node that reads shared frames does not subscribe to their topic
            return None
        readers = self.node.get_subscriptions_info_by_topic(route.image)
        types = [reader.topic_type for reader in readers]
        if not types:
            return f"nothing subscribes to {route.image}"
        if route.image_type not in types:
            return (
                f"{route.image} is subscribed to as {types[0]}, "
                f"and the bag holds {route.image_type}"
            )
        return None

    def _missing_writer(self, route: Route) -> str | None:
        results = self._answering(route)
        writers = self.node.get_publishers_info_by_topic(results)
        if not writers:
            return f"nothing publishes {results}"
        if writers[0].node_name == UNNAMED:
            return (
                f"{results} has a publisher, but no data comes from its process. "
                "Across containers, share /dev/shm and the user id"
            )
        if results == route.detections and writers[0].topic_type not in RESULT_TYPES:
            return f"{results} is {writers[0].topic_type}, not {' or '.join(RESULT_TYPES)}"
        return None

    def _answering(self, route: Route) -> str:
        """The topic whose message answers a frame: `detections`, or else the first map."""
        if self.node.count_publishers(route.detections):
            return route.detections
        for name in self._extra_topics(route):
            if name.partition("/")[0] in extras.MAPS:
                return route.result(name)
        return route.detections

    def _extra_topics(self, route: Route) -> list[str]:
        """The names of the node's further results, under the image topic."""
        prefix = route.result("")
        names = []
        for topic, types in self.node.get_topic_names_and_types():
            if not topic.startswith(prefix):
                continue
            name = topic.removeprefix(prefix)
            is_result = name.startswith("tensors/") or name in extras.TYPES
            if is_result and _type_of_extra(name) in types and self.node.count_publishers(topic):
                names.append(name)
        return sorted(names)

    def subscribe_to_detector(self) -> None:
        """Raises if something is missing. Call it again for topics that are discovered later."""
        if cause := self.missing():
            graph = self.node.get_topic_names_and_types()
            results = [name for name, types in graph if RESULT_TYPES.keys() & types]
            raise SetupError(
                f"no detector was found: {cause}.\n"
                f"Start it with ROS_DOMAIN_ID={os.environ.get('ROS_DOMAIN_ID', 0)}, or name its "
                "topics with --remap and --detection-topics. "
                f"Result topics in sight: {', '.join(results) or 'none'}."
            )
        for camera, route in enumerate(self.routes):
            if route.model in self.failures:
                continue
            answering = self._answering(route)
            writer = self.node.get_publishers_info_by_topic(answering)[0]
            self._subscribe_to_results(route, answering, writer)
            if self.expects_3d(route):  # whether or not it has a publisher: no result is a failure
                on_3d = partial(self._on_3d, route.model)
                self._subscribe(vision.Detection3DArray, route.detections_3d, on_3d)
            if route.depth:
                name = f"{writer.node_name}: {route.subject(route.depth.depth)}"
                self._depth_status_names[name] = camera
            self._subscribe_to_timing(camera, writer)

    def _subscribe_to_results(self, route: Route, answering: str, writer: Any) -> None:
        """`writer` describes the publisher of the topic `answering`."""
        if answering == route.detections:
            kind = RESULT_TYPES[writer.topic_type]
            on_result = partial(self._on_result, route.model, writer.topic_type)
            self._subscribe(kind, answering, on_result, reliability=writer.qos_profile.reliability)
        for name in self._extra_topics(route):
            topic = route.result(name)
            extra_kind = message_class(_type_of_extra(name))
            on_extra = partial(self._on_extra, route.model, name, topic == answering)
            self._subscribe(extra_kind, topic, on_extra, depth=IMAGE_QUEUE_DEPTH)

    def _subscribe_to_timing(self, camera: int, writer: Any) -> None:
        """Does nothing for another package's detector, which has no such topic."""
        route = self.routes[camera]
        private = _private(writer)
        timers = self.node.get_publishers_info_by_topic(f"{private}/timing")
        if not any(each.topic_type == "diagnostic_msgs/msg/DiagnosticArray" for each in timers):
            return
        self._subscribe(DiagnosticArray, f"{private}/timing", self._on_timing)
        labels = f"{private}/label_info"
        if route.model:
            labels = f"{private}/{route.model}/label_info"
        self._subscribe(
            vision.LabelInfo,
            labels,
            partial(self._on_labels, route.model),
            durability=DurabilityPolicy.TRANSIENT_LOCAL,
        )
        self.status_names[camera] = f"{writer.node_name}: {route.subject(route.image)}"

    def take(self, timeout_s: float) -> bool:
        """Moves what has arrived to the backlog, and says whether anything had."""
        subscriptions = self._subscriptions.values()
        before = len(self.backlog)
        wait_set = _rclpy.WaitSet(len(subscriptions), 0, 0, 0, 0, 0, self.node.context.handle)
        for each in subscriptions:
            wait_set.add_subscription(each.handle)
        wait_set.wait(int(timeout_s * 1e9))
        for index, each in enumerate(subscriptions):
            ready = wait_set.is_ready("subscription", index)
            if ready and (taken := each.handle.take_message(each.msg_type, True)):
                self.backlog.append(partial(each.callback, taken[0], time.monotonic()))
        return len(self.backlog) > before

    def read_next(self) -> None:
        """Handles the oldest message of the backlog."""
        with suppress(FrameError, ValueError):  # other nodes write to /diagnostics too
            self.backlog.popleft()()

    def status(self, camera: int, *, since_s: float = 0.0) -> Status | None:
        """The node's latest status of a camera, if it came after `since_s`."""
        at_s, status = self._camera_statuses.get(self.status_names[camera], (0.0, None))
        if at_s < since_s:
            return None
        return status

    def counters(self, camera: int, *, since_s: float = 0.0) -> dict[str, int] | None:
        """The whole numbers in the status that `status` returns."""
        status = self.status(camera, since_s=since_s)
        if status is None:
            return None
        return {key: int(value) for key, value in status.values.items() if value.isdecimal()}

    def _subscribe(self, kind: Any, topic: str, callback: Any, **policies: Any) -> None:
        if topic not in self._subscriptions:
            qos = QoSProfile(**{"depth": QUEUE_DEPTH} | policies)
            subscription = self.node.create_subscription(kind, topic, callback, qos, raw=True)
            self._subscriptions[topic] = subscription

    def _logs_of(self, model: str) -> list[FrameLog]:
        return [log for log in self.logs if log.model == model]

    def _on_result(self, model: str, type_name: str, message: bytes, at_s: float) -> None:
        stamp = Reader(message).header().stamp_ns
        read = READERS[type_name]
        if type_name == DETECTIONS and any(self.status_names):
            read = partial(read_detection_array, first=True)
        self._answer(model, stamp, at_s, lambda: read(message)[1])
        if type_name == DETECTIONS:
            self._keep(model, stamp, "angles", partial(extras.digest_angles, message))

    def _on_3d(self, model: str, message: bytes, at_s: float) -> None:
        stamp = Reader(message).header().stamp_ns
        for log in self._logs_of(model):
            log.locate(stamp, message)

    def _on_extra(
        self, model: str, name: str, is_answer: bool, message: bytes, at_s: float
    ) -> None:
        stamp = Reader(message).header().stamp_ns
        if is_answer:
            self._answer(model, stamp, at_s, tuple)
        self._keep(model, stamp, name, partial(extras.digest, name, message))

    def _answer(self, model: str, stamp: int, at_s: float, read: Callable[[], Any]) -> None:
        if any(log.answer(stamp, at_s, read) for log in self._logs_of(model)):
            self.last_answer_s = at_s
        else:
            self.unmatched += 1

    def _keep(self, model: str, stamp: int, name: str, read: Callable[[], Any]) -> None:
        for log in self._logs_of(model):
            log.keep(stamp, name, read)

    def _on_timing(self, message: bytes, at_s: float) -> None:
        header, (status,) = read_diagnostics(message)
        stage_ms = status.stage_ms()
        values = stage_ms | {"batch_size": float(status.values.get("batch_size", "nan"))}
        steps_ms = [ms for name, ms in stage_ms.items() if name not in STAGES]
        if steps_ms:
            values["other"] = values.get("other", 0.0) + sum(steps_ms)  # so that the stages add up
        model, _ = _model_and_topic(status)
        for log in self._logs_of(model):
            log.time(header.stamp_ns, values)
            if status.values.get("late") == "true":
                log.count_late(header.stamp_ns, status.values.get("waited_for", ""))
            if "cause" in status.values:
                log.count_slow(header.stamp_ns, status.values)

    def _on_labels(self, model: str, message: bytes, at_s: float) -> None:
        self.score_thresholds[model] = deserialize_message(message, vision.LabelInfo).threshold

    def _note_model(self, status: Status) -> None:
        """`status` is that of one model's camera."""
        model, image = _model_and_topic(status)
        if not model or image not in self._images:
            return
        self.found_models.setdefault(model, set()).add(image)
        if status.values.get("health") == "model_failed":
            self.failures[model] = status.message.rstrip(".")
        else:
            self.failures.pop(model, None)

    def _on_diagnostics(self, message: bytes, at_s: float) -> None:
        _, statuses = read_diagnostics(message)
        for status in statuses:
            has_counts = "received" in status.values and "in_flight" in status.values
            if has_counts:
                self._note_model(status)
            if status.name in self.status_names and has_counts:
                self._camera_statuses[status.name] = at_s, status
                self.statuses = statuses
            camera = self._depth_status_names.get(status.name)
            if camera is not None:
                self.failures_3d[camera] = failure_counts(status)
                if located := self.logs[camera].located:
                    located.hear(status)
