"""One model's 3D results: a step that places objects, and a sink that publishes them."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import perf_counter

from rclpy.clock import Clock, ClockType

from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks.selection import Detail
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.ros.node.depths import Depths
from trt_infer_ros.ros.node.outputs import Outputs
from trt_infer_ros.ros.node.spatial_publishers import SpatialPublishers
from trt_infer_ros.ros.topics import CameraTopics
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.roles import Sink
from trt_infer_ros.settings import Settings
from trt_infer_ros.steps.spatial.locator import RETRY_S, Locator
from trt_infer_ros.telemetry.findings import Level
from trt_infer_ros.telemetry.health.words import Health, most_serious
from trt_infer_ros.text import one_line
from trt_infer_ros.transport.messages.diagnostics import Status
from trt_infer_ros.transport.messages.spatial import Boxes3D

FAULT_SHOWN_S = 3
_UNTRIED = Health("starting", "no frame is placed in 3D yet.\nWait for the first result.")


class Spatial(Sink):
    """It is made and closed under the node's lock. The model's device threads run it as a step.

    `settings` and `cameras` are the model's own. A camera is named by its place in the node's
    `image_topics`.
    """

    name = "locate"
    detail = Detail.IMAGES

    def __init__(
        self,
        outputs: Outputs,
        depths: Depths,
        cameras: Sequence[CameraTopics],
        settings: Settings,
        can_see: Callable[[int], bool] = lambda _: True,
    ) -> None:
        """`can_see` says whether a camera's pictures can be trusted. Any thread calls it."""
        self._can_see = can_see
        # Those of the model's cameras that have depth, or a floor.
        self.cameras = [each for each in settings.cameras if each in depths.camera_settings]
        # By their owners. Any thread calls each with a camera and its published result.
        self.listeners: dict[object, Callable[[int, Boxes3D], None]] = {}
        self._node = outputs.node
        self._outputs = outputs
        self._depths = depths
        self._topics = {camera: cameras[camera] for camera in self.cameras}
        self._settings = settings
        self._locators: dict[int, Locator] = {}
        self._words: dict[int, str] = {}  # of each camera's trouble, as the executor last saw it
        self._timer_at = math.inf  # when the executor will next flush

    def open(self, model: Model, on_change: Callable[[], object]) -> None:
        """`on_change` is called under the node's lock, when a camera's trouble has changed."""
        self._on_change = on_change
        self._publishers = SpatialPublishers(
            self._outputs,
            self._topics,
            self._settings.class_id_format,
            self._can_see,
            has_keypoints="keypoints" in model.task.columns,
        )
        self._wake = self._node.create_guard_condition(self._flush)
        # Publishes results whose transform came late, and drops those that have waited too long.
        steady = Clock(clock_type=ClockType.STEADY_TIME)
        self._timer = self._node.create_timer(RETRY_S, self._flush, clock=steady)
        self._timer.cancel()
        for camera in self.cameras:
            self._locators[camera] = Locator(
                self._depths.cameras[camera],
                partial(self._publish_boxes, camera),
                partial(self._wake_if_needed, camera),
            )

    def _publish_boxes(self, camera: int, boxes: Boxes3D) -> None:
        self._publishers.publish(camera, boxes)
        for listener in list(self.listeners.values()):
            listener(camera, boxes)

    def close(self) -> None:
        """Call it once the model's device threads have finished. Other models go on."""
        for locator in self._locators.values():
            locator.close()
        self._node.destroy_timer(self._timer)
        self._node.destroy_guard_condition(self._wake)
        self._publishers.close()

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

    def _wake_if_needed(self, camera: int) -> None:
        """On any thread. The executor sleeps on while frames are placed without waiting."""
        locator = self._locators[camera]
        has_changed = _health_of(locator).word != self._words.get(camera)
        if has_changed or locator.retry_at < self._timer_at:
            self._wake.trigger()

    def _flush(self) -> None:
        self._timer_at = -math.inf  # a frame that goes on waiting need not wake this thread again
        for locator in self._locators.values():
            locator.flush()
        self._set_timer()
        for camera, locator in self._locators.items():
            self._report_change(camera, locator)

    def _set_timer(self) -> None:
        self._timer_at = math.inf  # first, so that a frame which starts to wait now is not missed
        retry_at = min(locator.retry_at for locator in self._locators.values())
        if retry_at == math.inf:
            self._timer.cancel()
            return
        self._timer_at = retry_at
        delay_s = max(retry_at - perf_counter(), RETRY_S)
        self._timer.timer_period_ns = round(delay_s * 1e9)
        self._timer.reset()

    def _report_change(self, camera: int, locator: Locator) -> None:
        word = _health_of(locator).word
        if word != self._words.get(camera):
            self._words[camera] = word
            self._on_change()

    def troubles(self, camera: int) -> list[Health]:
        """What is wrong with this model's 3D results for a camera at present."""
        locator = self._locators.get(camera)
        source = self._depths.sources.get(camera)
        if not (locator and source):
            return []
        troubles = [_health_of(locator)]
        if source.images and (loss := source.images.explain_loss()):
            troubles.append(Health("losing_frames", f"of {source.images.topic}, {loss}"))
        return troubles

    def statuses(self, hardware: str, healths: Mapping[int, Health]) -> list[Status]:
        """One for each camera that gets 3D. `healths` are those of the cameras."""
        prefix = f"{self._node.get_name()}: "
        if self._settings.name:
            prefix += f"{self._settings.name} "
        statuses = []
        for camera, locator in self._locators.items():
            level, message = self._condition(camera, healths[camera])
            source = self._depths.sources.get(camera)
            values = {key: str(count) for key, count in locator.counts.copy().items()}
            values["source"] = source.images.way if source and source.images else "dds"
            own = self._depths.camera_settings[camera]
            name = prefix + (own.depth_topic or own.info_topics.depth)
            statuses.append(Status(level, name, message, hardware, values))
        return statuses

    def _condition(self, camera: int, health: Health) -> tuple[Level, str]:
        """It is never better than the camera's health, of which the depth's troubles are a part."""
        level, message = self._own_condition(camera)
        if health.level <= level:
            return level, one_line(message)
        if level == Level.OK:
            return health.level, f"its camera says {health.message}"
        return health.level, f"{one_line(message).rstrip('.')}. Its camera says {health.message}"

    def _own_condition(self, camera: int) -> tuple[Level, str]:
        trouble = most_serious(self.troubles(camera))
        if trouble.word == "losing_frames":
            return trouble.level, f"losing frames: {trouble.text}"
        if trouble.level > Level.OK:
            return trouble.level, trouble.message
        locator = self._locators[camera]
        fault = locator.last_fault
        shown_since = min(locator.last_located_at or 0, perf_counter() - FAULT_SHOWN_S)
        if fault and fault.at > shown_since:
            return Level.WARN, f"frames get no 3D: {fault.text}"
        return Level.OK, "locating"


def _health_of(locator: Locator) -> Health:
    if trouble := locator.trouble:
        return Health(*trouble)
    if not locator.has_tried:
        return _UNTRIED
    return Health("ok")
