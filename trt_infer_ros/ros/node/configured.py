"""What a configured node holds: a processor, its publishers and, while active, its sources."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from rclpy.node import Node

from trt_infer_ros.errors import SettingsError, did_you_mean
from trt_infer_ros.models.model import Model
from trt_infer_ros.ros.camera_graph import explain_silence, published_forms, type_name
from trt_infer_ros.ros.node.claims import ResultClaims
from trt_infer_ros.ros.node.depths import Depths
from trt_infer_ros.ros.node.health import HealthTopics
from trt_infer_ros.ros.node.publishers import Publishers
from trt_infer_ros.ros.node.spatial import Spatial
from trt_infer_ros.ros.node.subscriber import ImageSubscriber
from trt_infer_ros.ros.rcl.allocator import release_free_memory
from trt_infer_ros.ros.topics import camera_topics
from trt_infer_ros.runtime.frame_reader import FrameReader, encoding_override
from trt_infer_ros.runtime.processor import Processor
from trt_infer_ros.runtime.shared_source import SharedSource
from trt_infer_ros.settings import Settings
from trt_infer_ros.settings.parsers import shortened
from trt_infer_ros.telemetry.health.words import Health
from trt_infer_ros.transport.loss import NOTABLE_LOSS
from trt_infer_ros.transport.route import Route
from trt_infer_ros.transport.shared.address import group_id, socket_path
from trt_infer_ros.transport.shared.protocol import MAX_HELD

log = logging.getLogger(__name__)

SILENT_AFTER_S = 3


class ConfiguredNode:
    """Everything between configuring and cleaning up. Only the executor's thread calls it."""

    def __init__(self, node: Node, settings: Settings, cancelled: Callable[[], bool]) -> None:
        self._node = node
        self.topics = camera_topics(node, settings)
        self.subscribers: dict[int, ImageSubscriber] = {}
        self.shared: dict[int, SharedSource] = {}
        self.active = False
        # Whatever can be wrong without the model is found before minutes are spent on it.
        self.disabled(settings)
        for camera in range(len(self.topics)):
            encoding_override(settings, camera)
        group = settings.shared_frames_group
        self._group = None if group is None else group_id(group)
        self.depths: Depths | None = None
        self.spatial: Spatial | None = None
        if settings.depth_topics:
            self.depths = Depths(node, self.topics, settings)
            self.spatial = Spatial(node, self.depths, self.topics, settings)
        self.health = HealthTopics(node, self.topics, self)
        try:
            self._start(settings, cancelled)
        except Exception as error:
            self.health.close(None if isinstance(error, InterruptedError) else error)
            raise

    def _start(self, settings: Settings, cancelled: Callable[[], bool]) -> None:
        node = self._node
        spatial = [self.spatial] if self.spatial else []
        processor = Processor(settings, [each.image for each in self.topics], steps=spatial)
        processor.start(cancelled)
        gpu = processor.gpu if processor.has_one_gpu and settings.jpeg_decoder == "auto" else None
        self.readers = [
            FrameReader(n, processor.stats[n], settings, compressed=topics.compressed, gpu=gpu)
            for n, topics in enumerate(self.topics)
        ]
        with ExitStack() as on_failure:
            on_failure.callback(processor.close)
            model = processor.model
            self.claims = ResultClaims(node, self.topics, self._result_names(model))
            on_failure.callback(self.claims.close)
            self._publishers = Publishers(node, self.topics, model, settings.class_id_format)
            on_failure.callback(self._publishers.close)
            if self.depths:
                self.depths.open()
                on_failure.callback(self.depths.close)
            if self.spatial:
                self.spatial.open(model, self.health.update)
            on_failure.pop_all()
        processor.sinks = [self._publishers, self.health, *spatial]
        self._route_changed = node.create_guard_condition(self._subscribe)
        self._install(processor)
        release_free_memory()

    def _result_names(self, model: Model) -> list[list[str]]:
        """For each camera."""
        names = [[each.name for each in model.topics()] for _ in self.topics]
        if self.spatial:
            for camera in self.spatial.cameras:
                names[camera].append("detections_3d")
        return names

    @property
    def failure(self) -> Exception | None:
        """Why no more frames can be answered, if none can."""
        errors = [each.topic.error for each in self.subscribers.values()]
        errors += [each.error for each in self.shared.values()]
        return self.processor.failure or next(filter(None, errors), None)

    def explain_silence(self, camera: int, timeout_s: float | None) -> str:
        """No frame has come for `timeout_s`. It is None if there has been none at all."""
        shared = self.shared.get(camera)
        if shared and shared.refusal:
            return f"none comes over DDS, and its shared frames are refused: {shared.refusal}"
        if shared and shared.is_connected:
            since = "yet" if timeout_s is None else f"for over {timeout_s:.1f} s"
            return (
                f"stopped: its camera offers shared frames, but has sent none {since}.\n"
                "Check the camera, its cable and its driver."
            )
        reliable = self.processor.settings.reliability == "reliable"
        topic = self.topics[camera].image
        return explain_silence(self._node, topic, reliable=reliable, timeout_s=timeout_s)

    def explain_loss(self, camera: int) -> str | None:
        """The cause and the remedy, if frames are lost on their way to the node."""
        subscriber = self.subscribers.get(camera)
        if subscriber and subscriber.explains_loss:
            return subscriber.topic.explain_loss()
        loss = self.processor.stats[camera].loss
        if loss.share <= NOTABLE_LOSS:
            return None
        return (
            f"the camera has held back {loss}, because the node still had {MAX_HELD}.\n"
            "Free some CPU time, or lower the camera's rate."
        )

    def troubles(self, camera: int) -> list[Health]:
        """What is wrong with the camera's transport and depth."""
        troubles = []
        if loss := self.explain_loss(camera):
            troubles.append(Health("losing_frames", loss))
        if self.spatial:
            troubles += self.spatial.troubles(camera)
        return troubles

    def disabled(self, settings: Settings) -> set[int]:
        """The cameras that `disabled_topics` names, as given in image_topics or in full."""
        cameras = {
            name: camera
            for camera, topics in enumerate(self.topics)
            for name in (topics.given, topics.image)
        }
        for name in settings.disabled_topics:
            if name not in cameras:
                raise SettingsError(
                    f"disabled_topics names '{shortened(name)}', which is not a camera of this "
                    f"node.{did_you_mean(name, cameras)}\nUse names from image_topics."
                )
        return {cameras[name] for name in settings.disabled_topics}

    def activate(self) -> None:
        self.active = True
        try:
            self._subscribe()
        except Exception:
            self.deactivate()
            raise
        routes = (
            f"{each.image} -> {' + '.join(self._publishers.names(camera))}"
            for camera, each in enumerate(self.topics)
        )
        log.info("ready: %s", ", ".join(routes))

    def deactivate(self) -> None:
        self.active = False
        self._subscribe()
        self.processor.drain()

    def tend(self) -> None:
        """Call it once a second."""
        self.processor.watch()
        for camera, subscriber in list(self.subscribers.items()):
            switch = self._should_switch(camera, subscriber.silent_for)
            if switch or subscriber.topic.needs_renewing():
                self.subscribers.pop(camera).close()
            else:
                subscriber.tend()
            if switch:
                self._switch(camera)
        if self.depths:
            self.depths.tend()
        self.health.tend()
        self._subscribe()

    def adjust(self, settings: Settings) -> None:
        """Applies the settings that need no new model."""
        before = self.processor.settings
        self.processor.reselect(settings)
        warning = self.processor.model.threshold_warning(settings)
        if warning and warning != self.processor.model.threshold_warning(before):
            log.warning("%s", warning)
        self._publishers.publish_labels(self.processor.model, self.processor.published)
        self._subscribe()

    def replace(self, new: Processor, settings: Settings) -> None:
        """Sends new frames to `new`, while the old processor finishes those that it has."""
        new.reselect(settings)
        retired = self.processor
        self._publishers.use(new.model)
        self._install(new)
        self._subscribe()
        retired.finish()
        release_free_memory()

    def close(self) -> None:
        failure = self.failure
        self.active = False
        self._subscribe(is_closing=True)
        self.processor.close()
        self.health.close(failure)
        self._publishers.close()
        self.claims.close()
        if self.spatial:
            self.spatial.close()
        if self.depths:
            self.depths.close()
        self._node.destroy_guard_condition(self._route_changed)
        self.readers.clear()  # their decoders hold GPU memory

    def _install(self, processor: Processor) -> None:
        self._publishers.publish_labels(processor.model, processor.published)
        self.processor = processor
        log.info("model: %s", processor.model)
        for worker in processor.workers:
            log.info("%s: %s", worker.name, worker.runner)
        for worker in processor.own_steps.workers:
            log.info("secondary: %s, on %s: %s", worker.runner.model, worker.name, worker.runner)

    def _subscribe(self, *, is_closing: bool = False) -> None:
        """A camera that is disabled or shared has no subscription, so that DDS sends nothing."""
        disabled = self.disabled(self.processor.settings)
        wanted = {*range(len(self.topics))} - disabled if self.active else set()
        if not is_closing:
            self.health.watch(wanted, active=self.active)
        if self.depths:
            self.depths.subscribe(wanted)
        for camera, topics in enumerate(self.topics):
            is_wanted = camera in wanted
            route = self._update_shared_source(
                camera, is_wanted and self.processor.settings.shared_frames != "off"
            )
            if route:
                route.has_other_publishers = self._node.count_publishers(topics.image) > 1
            if not is_wanted or (route and not route.needs_dds):
                if subscriber := self.subscribers.pop(camera, None):
                    subscriber.close()
                    self.processor.stats[camera].loss.clear()
            elif camera not in self.subscribers:
                if self._should_switch(camera):
                    self._switch(camera)
                self.subscribers[camera] = ImageSubscriber(
                    self._node, topics, self.readers[camera], lambda: self.processor, route
                )

    def _update_shared_source(self, camera: int, is_wanted: bool) -> Route | None:
        """Starts or stops looking for the camera in shared memory."""
        if not is_wanted:
            if source := self.shared.pop(camera, None):
                source.close()
            return None
        if camera not in self.shared:
            clock: Any = self._node.get_clock()
            self.shared[camera] = SharedSource(
                socket_path(self.topics[camera].image, self._node.context.get_domain_id()),
                self.readers[camera],
                lambda: self.processor,
                Route(self._route_changed.trigger),
                group=self._group,
                simulated_ns=lambda: clock.now().nanoseconds if clock.ros_time_is_active else None,
            )
        return self.shared[camera].route

    def _should_switch(self, camera: int, silent_for: float = 0.0) -> bool:
        """Whether to read the other type. DDS lets a node have only one on a topic.

        With publishers of both, it switches after a silence: a killed camera stays in the graph.
        """
        forms = published_forms(self._node, self.topics[camera].image)
        current = self.readers[camera].compressed
        return (not current) in forms and (current not in forms or silent_for > SILENT_AFTER_S)

    def _switch(self, camera: int) -> None:
        """Changes to the other type of image. The camera must have no subscription."""
        reader = self.readers[camera]
        reader.compressed = not reader.compressed
        log.info("reading %s as %s", reader.stats.camera, type_name(compressed=reader.compressed))
