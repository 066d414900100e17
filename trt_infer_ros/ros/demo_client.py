"""Launches a node for the demo, and listens to its results."""

import os
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image

from trt_infer_ros.images.frame import Frame
from trt_infer_ros.results.detections import Detection
from trt_infer_ros.ros.confinement import confine_to_this_machine, leave_the_domain
from trt_infer_ros.ros.launched import Launched
from trt_infer_ros.ros.topics import message_class
from trt_infer_ros.settings import Settings
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.diagnostics import Status, read_diagnostics
from trt_infer_ros.transport.messages.image import read_image
from trt_infer_ros.transport.messages.results import DETECTIONS, READERS, read_detection_array


@dataclass(frozen=True)
class DemoResult:
    """The node's results for one frame, with its timing and the device that ran it."""

    detections: list[Detection]  # empty for a task that has no objects
    picture: Frame | None  # as the node drew it, until `stop_pictures`
    stage_ms: dict[str, float]
    device: str


@contextmanager
def demo_client(settings: Settings) -> Iterator["DemoClient"]:
    """Launches a node of its own, on this machine only, in a domain and a namespace of its own."""
    confine_to_this_machine()
    leave_the_domain()
    namespace = f"/trt_infer_demo_{os.getpid()}"
    with Launched("detect", settings.changed() | {"namespace": namespace}) as launched:
        rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        try:
            yield DemoClient(launched, namespace)
        finally:
            rclpy.shutdown()


class DemoClient:
    """Collects a launched node's results. The demo's camera publishes `image` through `node`."""

    def __init__(self, launched: Launched, namespace: str) -> None:
        self._launched = launched
        node = rclpy.create_node("camera", namespace=namespace)
        self.node = node
        self._results: dict[Header, list[Detection]] = {}
        self._pictures: dict[Header, Frame] = {}
        self._timings: dict[Header, Status] = {}
        subscribe = partial(node.create_subscription, qos_profile=10, raw=True)
        subscribe(DiagnosticArray, "trt_infer/timing", self._on_timing)
        self._annotated: Any = subscribe(Image, "image/annotated", self._on_picture)
        self.wait(lambda: node.count_publishers(f"{namespace}/image/annotated"))
        results = f"{namespace}/image/detections"
        self.has_detections = self.wait(lambda: node.count_publishers(results), timeout=2)
        if self.has_detections:
            kind = node.get_publishers_info_by_topic(results)[0].topic_type
            read: Callable[[bytes], Any] = READERS[kind]
            if kind == DETECTIONS:  # the detector's class comes first, then the second stage's
                read = partial(read_detection_array, first=True)
            subscribe(message_class(kind), results, partial(self._on_result, read))
        self.wait(lambda: False, timeout=0.5)  # for the node to see these subscriptions

    def answer(self, header: Header, timeout: float) -> DemoResult | None:
        """The results for the frame with that header, if they come in time."""
        awaited: list[Container[Header]] = [self._timings]
        if self.has_detections:
            awaited.append(self._results)
        if self._annotated:
            awaited.append(self._pictures)
        if not self.wait(lambda: all(header in each for each in awaited), timeout):
            return None
        self._launched.has_answered = True
        status = self._timings.pop(header)
        picture = self._pictures.pop(header, None)
        found = self._results.pop(header, [])
        return DemoResult(found, picture, status.stage_ms(), status.values["device"])

    def stop_pictures(self) -> None:
        """The node then stops drawing, which costs it time."""
        if self._annotated:
            self.node.destroy_subscription(self._annotated)
            self._annotated = None

    def _on_result(self, read: Callable[[bytes], Any], message: bytes) -> None:
        header, detections = read(message)
        self._results[header] = detections

    def _on_picture(self, message: bytes) -> None:
        header, picture = read_image(message)
        self._pictures[header] = picture

    def _on_timing(self, message: bytes) -> None:
        header, (status,) = read_diagnostics(message)
        self._timings[header] = status

    def wait(self, done: Callable[[], object], timeout: float = float("inf")) -> bool:
        """Receives messages until `done`, and returns whether that came in time."""
        deadline = time.monotonic() + timeout
        while not done() and time.monotonic() < deadline:
            self._launched.check()
            rclpy.spin_once(self.node, timeout_sec=min(timeout, 0.1))
        return bool(done())
