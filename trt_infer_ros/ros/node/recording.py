"""The node's side of the flight recorder: ~/record, and the topics that it keeps beside frames."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from rclpy.callback_groups import CallbackGroup
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from std_srvs.srv import Trigger

from trt_infer_ros.bags.contents import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, TRANSFORMS
from trt_infer_ros.errors import SetupError
from trt_infer_ros.incidents.contents import CameraNames, Kept
from trt_infer_ros.incidents.recorder import Recorder
from trt_infer_ros.incidents.rules import check_classes
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.ros.node.depths import Depths
from trt_infer_ros.ros.node.model_topics import ModelTopics
from trt_infer_ros.ros.topics import CameraTopics, message_class, resolve_topic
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


class _Polled(CallbackGroup):
    """The executor leaves these subscriptions alone.

    A CameraInfo comes with its frame, and the executor would take the GIL from that frame.
    """

    def can_execute(self, entity: Any) -> bool:
        return False

    def beginning_execution(self, entity: Any) -> bool:
        return False

    def ending_execution(self, entity: Any) -> None:
        return


class Recording:
    """The node's lock guards it. Without record_dir, it only refuses requests."""

    def __init__(
        self, node: Node, pipeline: Pipeline, models: Sequence[ModelTopics], depths: Depths | None
    ) -> None:
        self._node = node
        self._pipeline = pipeline
        self._models = {model.lane.name: model for model in models}
        self._depths = depths
        self._recorder: Recorder | None = None
        self._group = _Polled()
        self._subscriptions: list[tuple[Any, Callable[[bytes], None]]] = []
        self._service = node.create_service(Trigger, "~/record", self._on_request)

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
        infos: set[str] = set()
        for camera in cameras:
            infos.update(camera.infos)
        for topic in sorted(infos):
            self._subscribe(topic, CAMERA_INFO)
        with suppress(ImportError):  # a computer without TF's messages
            self._subscribe("/tf", TRANSFORMS)
            self._subscribe("/tf_static", TRANSFORMS, is_latched=True)
        for name, model in self._models.items():
            for index in model.own_cameras:
                if cameras[index].depth:
                    self._subscribe(self._result_name(name, index, "detections_3d"), BOXES_3D)

    def check_rules(self) -> None:
        """Call it once the models have loaded."""
        if not self._recorder:
            return
        rules = self._pipeline.settings.record_on
        lanes = list(self._pipeline.lanes)
        has_deadline = any(lane.settings.deadline_ms for lane in lanes)
        if Rule("late") in rules and rules != USUAL_RULES and not has_deadline:
            log.warning("record_on has late, and no result can be late.\nSet deadline_ms.")
        for lane in self._pipeline.lanes:
            if second := self._pipeline.second_stage_of(lane):
                lanes.append(second.lane)
        if all(lane.has_model for lane in lanes):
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
        if self._depths and camera in self._depths.camera_settings:
            settings = self._depths.camera_settings[camera]
            return CameraNames(image, settings.depth_topic, settings.info_topics.names)
        beside = InfoTopics.choose(image, image.removesuffix("/compressed"))
        return CameraNames(image, None, beside.names)

    def _result_name(self, model: str, camera: int, name: str) -> str:
        topic = self._models[model].cameras[camera].result(name)
        if topic.startswith("/"):
            return topic
        return resolve_topic(self._node, topic)

    def _subscribe(self, topic: str, type_name: str, *, is_latched: bool = False) -> None:
        assert self._recorder
        qos = QoSProfile(depth=QUEUE_DEPTH, reliability=ReliabilityPolicy.BEST_EFFORT)
        if is_latched:
            qos = QoSProfile(depth=QUEUE_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        keep = partial(_keep, self._recorder, topic, type_name, is_latched)
        subscription = self._node.create_subscription(
            message_class(type_name), topic, lambda _: None, qos, callback_group=self._group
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
    message = Kept(topic, type_name, recorder.now_ns(), data, len(data) + 200)
    if is_latched:
        recorder.keep_standing(data, message)
        return
    recorder.keep(message)
    if type_name == CAMERA_INFO:  # some drivers send it only once
        recorder.keep_standing(topic, message)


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
    recorder.keep(Kept(topic, type_name, recorder.now_ns(), data, size))
