"""The node's 3D results: a step that places objects, and a sink that publishes them."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2
from vision_msgs.msg import Detection3DArray

from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks.selection import Detail
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.ros.node.depth_source import DepthSource
from trt_infer_ros.ros.node.transforms import Transforms, subscribe_to_mounts
from trt_infer_ros.ros.topics import CameraTopics, depth_topics, message_class
from trt_infer_ros.runtime.chain import Sink
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.latest_only import LatestOnlyWorker
from trt_infer_ros.settings import Settings
from trt_infer_ros.steps.spatial.camera_axes import Mounts
from trt_infer_ros.steps.spatial.locator import DepthCamera, Locator
from trt_infer_ros.telemetry.findings import Level
from trt_infer_ros.telemetry.health.words import Health, most_serious
from trt_infer_ros.text import one_line
from trt_infer_ros.transport.messages.arrays import write_keypoints
from trt_infer_ros.transport.messages.diagnostics import Status
from trt_infer_ros.transport.messages.spatial import Boxes3D, write_boxes

RETRY_S, FAULT_SHOWN_S = 0.02, 3
_UNTRIED = Health("starting", "no frame is placed in 3D yet.\nWait for the first result.")


class Spatial(Sink):
    """The executor's thread opens, activates and closes it. Device threads run it as a step."""

    name = "locate"
    detail = Detail.IMAGES

    def __init__(self, node: Node, cameras: list[CameraTopics], settings: Settings) -> None:
        self._node, self._cameras, self._settings = node, cameras, settings
        self._topics = depth_topics(node, cameras, settings)
        self._sources: dict[int, DepthSource] = {}
        self._locators: dict[int, Locator] = {}

    @property
    def cameras(self) -> list[int]:
        """Those that have depth."""
        return list(self._topics)

    def open(self, model: Model, on_change: Callable[[], object]) -> None:
        """`on_change` is called on the executor's thread, when a camera's trouble has changed."""
        self._on_change = on_change
        self._words: dict[int, str] = {}
        node, settings = self._node, self._settings
        frame = (settings.target_frame or "").lstrip("/")
        self._transforms = Transforms(node, frame) if frame else None
        target = (frame, self._transforms.lookup) if self._transforms else None
        kinds = {
            "detections_3d": Detection3DArray,
            "markers": message_class("visualization_msgs/msg/MarkerArray"),
        }
        kinds |= {"keypoints_3d": PointCloud2} if "keypoints" in model.task.columns else {}
        self._publishers = {
            camera: {
                name: node.create_publisher(kind, self._cameras[camera].result(name), 10)
                for name, kind in kinds.items()
            }
            for camera in self._topics
        }
        mounts = Mounts()
        self._mounts_subscription = subscribe_to_mounts(node, mounts)
        for camera, topics in self._topics.items():
            image = self._cameras[camera].image
            own = DepthCamera.from_settings(settings, camera, (image, *topics))
            self._locators[camera] = Locator(own, partial(self._publish, camera), mounts, target)
        self._drawing = LatestOnlyWorker[tuple[Any, Boxes3D]]("markers", _draw, lambda _: None)
        # Publishes results whose transform came late, and drops those that have waited too long.
        self._timer = node.create_timer(
            RETRY_S, self._flush, clock=Clock(clock_type=ClockType.STEADY_TIME)
        )

    def subscribe(self, cameras: set[int]) -> None:
        """Subscribes to the depth of these cameras, and unsubscribes from the others'."""
        for camera, topics in self._topics.items():
            if camera not in cameras:
                if source := self._sources.pop(camera, None):
                    source.close()
            elif camera in self._sources:
                self._sources[camera].follow_publisher()
            else:
                self._locators[camera].reset()
                self._sources[camera] = DepthSource(
                    self._node, topics, self._locators[camera], self._settings
                )

    def tend(self) -> None:
        """Call it once a second."""
        for source in self._sources.values():
            source.tend()

    def troubles(self, camera: int) -> list[Health]:
        """What is wrong with a camera's 3D at present."""
        if not (source := self._sources.get(camera)):
            return []
        troubles = [_health_of(self._locators[camera])]
        if loss := source.explain_loss():
            troubles.append(Health("losing_frames", f"of {source.topic}, {loss}"))
        return troubles

    def __call__(self, job: Job, result: Detections) -> Detections:
        if locator := self._locators.get(job.camera):
            return locator.place(job.header, job.regions[0], result, round(job.received_at * 1e9))
        return result

    def wants(self, camera: int) -> Detail:
        return Detail.OBJECTS

    def publish(self, job: Job, result: Detections) -> None:
        """The 2D results of the whole batch go out first."""

    def follow_up(self, job: Job, result: Detections) -> None:
        if locator := self._locators.get(job.camera):
            locator.flush()

    def _flush(self) -> None:
        for camera, locator in self._locators.items():
            locator.flush()
            if (word := _health_of(locator).word) != self._words.get(camera):
                self._words[camera] = word
                self._on_change()

    def _publish(self, camera: int, boxes: Boxes3D) -> None:
        publishers, names = self._publishers[camera], boxes.objects.names
        by_index = self._settings.class_id_format == "index"
        class_ids = [str(index) for index in range(len(names))] if by_index else names
        publishers["detections_3d"].publish(write_boxes(boxes, class_ids))
        if boxes.keypoints is not None and publishers["keypoints_3d"].get_subscription_count():
            publishers["keypoints_3d"].publish(write_keypoints(boxes.header, boxes.keypoints))
        if publishers["markers"].get_subscription_count():
            self._drawing.put(camera, (publishers["markers"], boxes))

    def statuses(self, hardware: str, healths: Sequence[Health]) -> list[Status]:
        """`healths` are those of the cameras."""
        statuses = []
        for camera, locator in self._locators.items():
            level, message = self._condition(camera, healths[camera])
            is_shared = camera in self._sources and self._sources[camera].is_shared
            values = {key: str(count) for key, count in locator.counts.copy().items()}
            values["source"] = "shared memory" if is_shared else "dds"
            name = f"{self._node.get_name()}: {self._topics[camera][0]}"
            statuses.append(Status(level, name, message, hardware, values))
        return statuses

    def _condition(self, camera: int, health: Health) -> tuple[Level, str]:
        """It is never better than the camera's health, of which the depth's troubles are a part."""
        level, message = self._own_condition(camera)
        if health.level > level:
            return health.level, f"its camera says {health.message}"
        return level, one_line(message)

    def _own_condition(self, camera: int) -> tuple[Level, str]:
        trouble = most_serious(self.troubles(camera))
        if trouble.word == "losing_frames":
            return trouble.level, f"losing frames: {trouble.text}"
        if trouble.level > Level.OK:
            return trouble.level, trouble.message
        fault = self._locators[camera].last_fault
        located_at = self._locators[camera].last_located_at
        if fault and fault[0] > min(located_at or 0, perf_counter() - FAULT_SHOWN_S):
            return Level.WARN, f"frames get no 3D: {fault[1]}"
        return Level.OK, "locating"

    def close(self) -> None:
        self.subscribe(set())
        self._node.destroy_timer(self._timer)
        self._drawing.close()
        if self._mounts_subscription:
            self._node.destroy_subscription(self._mounts_subscription)
        if self._transforms:
            self._transforms.close()
        for publisher in (each for own in self._publishers.values() for each in own.values()):
            self._node.destroy_publisher(publisher)


def _health_of(locator: Locator) -> Health:
    if trouble := locator.trouble:
        return Health(*trouble)
    return Health("ok") if locator.has_tried else _UNTRIED


def _draw(work: tuple[Any, Boxes3D]) -> None:
    from trt_infer_ros.ros.node.markers import as_markers  # loaded only if someone subscribes

    publisher, boxes = work
    publisher.publish(as_markers(boxes))
