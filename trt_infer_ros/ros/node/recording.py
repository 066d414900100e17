"""The node's side of the flight recorder: ~/record, and the topics that it keeps beside frames."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from std_srvs.srv import Trigger

from trt_infer_ros.bags.contents import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, TRANSFORMS
from trt_infer_ros.errors import SetupError
from trt_infer_ros.incidents.contents import BagMessage, CameraNames
from trt_infer_ros.incidents.recorder import Recorder
from trt_infer_ros.incidents.rules import check_classes
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.ros.node.depths import Depths
from trt_infer_ros.ros.node.model_topics import ModelTopics
from trt_infer_ros.ros.qos import SUBSCRIPTION, overridden
from trt_infer_ros.ros.rcl.subscription import NotForExecutors
from trt_infer_ros.ros.remapping import Remapping, resolve_topic
from trt_infer_ros.ros.topics import CameraTopics, message_class
from trt_infer_ros.settings.recorder import USUAL_RULES, Rule
from trt_infer_ros.steps.spatial.camera_infos import InfoTopics
from trt_infer_ros.telemetry.health.words import Health
from trt_infer_ros.transport.messages.image import (
    CompressedFields,
    ImageFields,
    write_compressed_image,
)
from trt_infer_ros.transport.messages.spatial import BOXES_3D

log = logging.getLogger(__name__)

QUEUE_DEPTH = 500  # a quarter of a second of a busy /tf
OFF = "the recorder is off.\nStart the node with record_dir set to a folder."


class Recording:
    """The node's lock guards it. Without record_dir, it only refuses requests."""

    def __init__(
        self,
        remapping: Remapping,
        pipeline: Pipeline,
        models: Sequence[ModelTopics],
        depths: Depths | None,
    ) -> None:
        self._node = remapping.node
        self._remapping = remapping
        self._pipeline = pipeline
        self._models = {model.lane.name: model for model in models}
        self._depths = depths
        self._recorder: Recorder | None = None
        # A CameraInfo comes with its frame, and the executor would take the GIL from that frame.
        self._group = NotForExecutors()
        self._subscriptions: list[tuple[Any, Callable[[bytes], None]]] = []
        self._with_3d: set[str] = set()  # the models whose 3D results are kept
        self._service = self._node.create_service(Trigger, "~/record", self._on_request)

    def open(self, topics: Sequence[CameraTopics]) -> None:
        """Call it before the models load. Raises SetupError if record_dir cannot be written."""
        if not self._pipeline.settings.record_dir:
            return
        cameras = [self._names(camera, each.image) for camera, each in enumerate(topics)]
        self._recorder = Recorder(
            self._node.get_fully_qualified_name(),
            cameras,
            lambda: self._pipeline.settings,
            self._result_name,
            poll=self._poll,
        )
        for model in self._models.values():
            model.recorder = self._recorder
        infos: dict[str, str] = {}
        for camera, each in enumerate(topics):
            infos |= self._infos(camera, each.image)
        for name, topic in sorted(infos.items()):
            self._subscribe(topic, name, CAMERA_INFO)
        with suppress(ImportError):  # a computer without TF's messages
            self._subscribe(self._remapping.resolve("/tf"), "/tf", TRANSFORMS)
            static = self._remapping.resolve("/tf_static")
            self._subscribe(static, "/tf_static", TRANSFORMS, is_latched=True)

    def add_3d_results(self, model: ModelTopics) -> None:
        """Call it when a model has been prepared. Only then is it known to have any."""
        name = model.lane.name
        if not (self._recorder and self._depths and model.spatial) or name in self._with_3d:
            return
        self._with_3d.add(name)
        for camera in model.spatial.cameras:
            if self._depths.camera_settings[camera].depth_topic:
                topic = self._remapping.resolve(*model.cameras[camera].names("detections_3d"))
                self._subscribe(topic, self._result_name(name, camera, "detections_3d"), BOXES_3D)

    def check_rules(self) -> None:
        """Call it once the models have loaded."""
        if not self._recorder:
            return
        rules = self._pipeline.settings.record_on
        has_deadline = any(lane.settings.deadline_ms for lane in self._pipeline.lanes)
        if Rule("late") in rules and rules != USUAL_RULES and not has_deadline:
            log.warning("record_on has late, and no result can be late.\nSet deadline_ms.")
        lanes = self._pipeline.all_lanes
        # Prompts may come to name any class.
        if all(lane.has_model and not lane.model.takes_prompts for lane in lanes):
            names: set[str] = set()
            for lane in lanes:
                names.update(lane.model.names)
            check_classes(rules, names)

    def follow(self, healths: Sequence[Mapping[int, Health]]) -> None:
        """Takes each model's health, and finds the depth sources that are new."""
        if not self._recorder:
            return
        for model, own in zip(self._models, healths, strict=True):
            self._recorder.note_health(model, own)
        if self._depths:
            for camera, source in self._depths.sources.items():
                topic = self._depths.camera_settings[camera].depth_topic
                source.on_depth = partial(_keep_depth, self._recorder, topic)

    def close(self) -> None:
        """Call it once the lanes are closed."""
        if self._recorder:
            self._recorder.close()
        for subscription, _ in self._subscriptions:
            self._node.destroy_subscription(subscription)
        self._node.destroy_service(self._service)

    def _names(self, camera: int, image: str) -> CameraNames:
        depth = None
        if self._depths and camera in self._depths.camera_settings:
            depth = self._depths.camera_settings[camera].depth_topic
        return CameraNames(image, depth, list(self._infos(camera, image)))

    def _infos(self, camera: int, image: str) -> dict[str, str]:
        """A camera's CameraInfo topics, by the names where a replay without remapping looks."""
        if not (self._depths and camera in self._depths.camera_settings):
            (beside,) = InfoTopics.choose(image, "").names
            return {beside: self._remapping.resolve(beside, "camera_info")}
        own = self._depths.camera_settings[camera]
        topics = own.info_topics.names
        if self._pipeline.settings.for_camera("camera_info_topics", camera):
            return {topic: topic for topic in topics}
        names = InfoTopics.choose(image, own.depth_topic).names
        return dict(zip(names, topics, strict=True))

    def _result_name(self, model: str, camera: int, name: str) -> str:
        topic = self._models[model].cameras[camera].result(name)
        if topic.startswith("/"):
            return topic
        return resolve_topic(self._node, topic)

    def _subscribe(
        self, topic: str, name: str, type_name: str, *, is_latched: bool = False
    ) -> None:
        """`topic` is after remapping, and `name` is what the bag calls it."""
        assert self._recorder
        qos = QoSProfile(depth=QUEUE_DEPTH, reliability=ReliabilityPolicy.BEST_EFFORT)
        if is_latched:
            qos = QoSProfile(depth=QUEUE_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        qos = overridden(self._node, topic, SUBSCRIPTION, qos)
        qos.depth = QUEUE_DEPTH  # it is emptied only after a frame
        given = self._remapping.given(topic)
        keep = partial(_keep, self._recorder, name, type_name, is_latched)
        subscription = self._node.create_subscription(
            message_class(type_name), given, lambda _: None, qos, callback_group=self._group
        )
        self._subscriptions.append((subscription, keep))

    def _poll(self) -> None:
        """On the recorder's thread, after a frame."""
        for subscription, keep in self._subscriptions:
            with subscription.handle:
                for _ in range(QUEUE_DEPTH):
                    taken = subscription.handle.take_message(subscription.msg_type, True)
                    if taken is None:
                        break
                    keep(taken[0])

    def _on_request(self, _: Any, response: Any) -> Any:
        if not self._recorder:
            response.message = OFF
            return response
        try:
            response.message = str(self._recorder.request())
            response.success = True
        except SetupError as error:
            response.message = str(error)
        return response


def _keep(recorder: Recorder, topic: str, type_name: str, is_latched: bool, data: bytes) -> None:
    message = BagMessage(topic, type_name, recorder.now_ns(), data, len(data) + 200)
    if is_latched:
        recorder.keep_latched(data, message)
        return
    recorder.keep(message)
    if type_name == CAMERA_INFO:  # some drivers send it only once
        recorder.keep_latched(topic, message)


def _keep_depth(recorder: Recorder, topic: str, depth: Any, is_compressed: bool) -> None:
    """Depth is kept as it came, without a copy."""
    type_name = COMPRESSED_IMAGE if is_compressed else IMAGE
    data: bytes | Callable[[], bytes]
    if isinstance(depth, ImageFields):
        data = depth.write
        size = len(depth.data)
    elif isinstance(depth, CompressedFields):
        data = partial(write_compressed_image, depth.header, bytes(depth.data), depth.format)
        size = len(depth.data)
    else:
        data = depth
        size = len(depth)
    recorder.keep(BagMessage(topic, type_name, recorder.now_ns(), data, size))
