"""What a configured node holds: a pipeline, each model's topics and each camera's source."""

import logging
import math
from collections.abc import Callable
from time import perf_counter
from typing import Any

from rclpy.node import Node

from trt_infer_ros.errors import SettingsError, did_you_mean
from trt_infer_ros.pipeline import Candidate, Pipeline
from trt_infer_ros.ros.node.depths import Depths
from trt_infer_ros.ros.node.health_topics import HealthTopics, final_health
from trt_infer_ros.ros.node.image_source import ImageSource
from trt_infer_ros.ros.node.look_service import LookService
from trt_infer_ros.ros.node.model_topics import ModelTopics
from trt_infer_ros.ros.node.outputs import Outputs
from trt_infer_ros.ros.node.pauses import Pauses
from trt_infer_ros.ros.node.recording import Recording
from trt_infer_ros.ros.node.switches import CameraSwitches
from trt_infer_ros.ros.node.timing import TimingTopic
from trt_infer_ros.ros.qos import check_overrides, warn_of_unused_overrides
from trt_infer_ros.ros.rcl.allocator import freeze_objects, release_free_memory
from trt_infer_ros.ros.remapping import Remapping
from trt_infer_ros.ros.topics import camera_topics
from trt_infer_ros.runtime.capacity import USUAL_HZ, find_shortfalls
from trt_infer_ros.runtime.placement import demands_of
from trt_infer_ros.runtime.slow_frame_watch import SlowFrameWatch
from trt_infer_ros.settings import Settings
from trt_infer_ros.settings.parsers import shortened
from trt_infer_ros.telemetry.health.words import Health, of_all_models

log = logging.getLogger(__name__)

# A judgement of health that is later than either shows that the node has stood still.
OVERDUE_S = 0.05  # after its deadline
LONGEST_GAP_S = 1.5  # after the one before


class ConfiguredNode:
    """Everything between configuring and cleaning up. The node's lock guards it."""

    def __init__(
        self,
        node: Node,
        settings: Settings,
        cancelled: Callable[[], bool],
        on_news: Callable[[], None],
    ) -> None:
        """Any thread calls `on_news`, which must have the node call `refresh`."""
        self._node = node
        self._on_news = on_news
        self._judged_at = perf_counter()
        self.active = False
        self.pause = Pauses()
        # Whatever can be wrong without a model is found before minutes are spent on it.
        check_overrides(node)
        remapping = Remapping(node, settings)
        self.topics = camera_topics(remapping, settings)
        self.disabled(settings)  # which refuses an unknown name
        self.depths: Depths | None = None
        if settings.has_3d:
            self.depths = Depths(remapping, settings, on_news)
        images = [each.image for each in self.topics]
        self.pipeline = Pipeline(settings, images)
        self.sources = [
            ImageSource(node, topics.given, camera, settings, on_news)
            for topics, camera in zip(self.topics, self.pipeline.cameras, strict=True)
        ]
        outputs = Outputs(remapping)
        self._outputs = outputs
        self.models = [
            ModelTopics(outputs, lane, self.topics, on_news) for lane in self.pipeline.lanes
        ]
        self._timing = TimingTopic(outputs, images)
        self._slow_frame_watch: SlowFrameWatch | None = None
        self._recording = Recording(remapping, self.pipeline, self.models, self.depths)
        self._overall_health: HealthTopics | None = None
        if settings.models:
            self._overall_health = HealthTopics(
                outputs, dict(enumerate(self.topics)), is_logged=False
            )
        pipeline = self.pipeline
        self._looks = LookService(
            node, self.models, lambda: pipeline.settings.look_timeout_s, on_news
        )
        self._switches = CameraSwitches(node, self.topics, lambda: self.disabled(pipeline.settings))
        try:
            self._start(cancelled)
        except Exception as error:
            self._release(None if isinstance(error, InterruptedError) else error)
            raise

    def _start(self, cancelled: Callable[[], bool]) -> None:
        self._recording.open(self.topics)
        self.pipeline.start(cancelled)
        self._slow_frame_watch = SlowFrameWatch(self.pipeline.lanes)
        self._recording.check_rules()
        if self.depths:
            self.depths.open()
        for model in self.models:
            model.lane.on_failure = lambda _: self._on_news()
            if model.lane.has_model:
                model.prepare(model.lane.model, self.depths, self._timing)
                self._recording.add_3d_results(model)
                self._announce(model)
        self._log_unused_overrides()
        self._log_capacity()
        gpus = {lane.gpu.index: lane.gpu for lane in self.pipeline.lanes if lane.gpu}
        for gpu in gpus.values():
            gpu.clear_stream_history()
        freeze_objects()
        release_free_memory()

    def _log_unused_overrides(self) -> None:
        if not all(model.lane.has_model for model in self.models):
            return  # the topics of a model that has failed are not known
        inputs = [each.image for each in self.topics]
        if self.depths:
            for own in self.depths.camera_settings.values():
                inputs += [own.depth_topic, *own.info_topics.names]
        warn_of_unused_overrides(self._node, inputs)

    def _announce(self, model: ModelTopics) -> None:
        model.publish_labels()
        lane = model.lane
        prefix = f"{lane.name} " if lane.name else ""
        log.info("%smodel: %s", prefix, lane.model)
        for worker in lane.workers:
            log.info("%s%s: %s", prefix, worker.name, worker.runner)
        if second := self.pipeline.second_stage_of(lane):
            for worker in second.lane.workers:
                runner = worker.runner
                log.info("%s: %s, on %s: %s", second.lane.name, runner.model, worker.name, runner)

    @property
    def has_plan(self) -> bool:
        """Whether the user has asked for rates and deadlines that could fail to fit together."""
        settings = self.pipeline.settings
        return bool(settings.models or settings.deadline_ms)

    def _log_capacity(self) -> None:
        if not self.has_plan:
            return
        demands = demands_of(self.pipeline.lanes)
        shortfalls = find_shortfalls(demands)
        assumption = f"with cameras at {USUAL_HZ:g} Hz, or at max_rate_hz"
        for finding in shortfalls:
            log.warning("%s, %s\n%s", assumption, finding.message, finding.fix)
        if not shortfalls:
            loads = []
            for device, own in demands.items():
                loads.append(f"{device} is {sum(each.load for each in own):.0%} busy")
            log.info("%s, all rates and deadlines can be met: %s", assumption, ", ".join(loads))

    @property
    def failure(self) -> Exception | None:
        """Why no more frames can be answered, if none can. Any thread may ask."""
        for source in self.sources:
            if error := source.error:
                return error
        return self.pipeline.failure

    def disabled(self, settings: Settings) -> set[int]:
        """The cameras that `disabled_topics` names, as given in image_topics or in full."""
        cameras = {}
        for camera, topics in enumerate(self.topics):
            cameras[topics.given] = camera
            cameras[topics.image] = camera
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
            self.refresh()
        except Exception:
            self.deactivate()
            raise
        routes = []
        for model in self.models:
            if not model.lane.failure:
                routes += model.routes()
        if routes:
            log.info("ready: %s", ", ".join(routes))

    def deactivate(self) -> None:
        self.active = False
        self.refresh()
        self.pipeline.drain()

    def tend(self) -> None:
        """Call it once a second, and then `update_health`."""
        self.pause.begin(sum(each.arrivals.received for each in self.pipeline.cameras))
        self.pipeline.watch()
        if self._slow_frame_watch:
            self._slow_frame_watch.tend()
        for source in self.sources:
            source.tend()
        if self.depths:
            self.depths.tend()
        for model in self.models:
            self.pause()
            model.health.ahead = self.pipeline.ahead_of(model.lane)
            model.health_topics.tend()
        if self._overall_health:
            self._overall_health.tend()
        self._subscribe()

    def refresh(self) -> None:
        """Follows a change of the cameras that are wanted, of their routes or of their health."""
        self._subscribe()
        asked_for = self._looks.cameras
        self._looks.note_results()
        self._looks.answer(self.update_health())
        if self._looks.cameras != asked_for:  # with on_demand, they may rest again
            self._subscribe()
            self.update_health()

    def _subscribe(self) -> None:
        wanted = set()
        if self.active:
            wanted = set(range(len(self.topics))) - self.disabled(self.pipeline.settings)
        resting: set[int] = set()
        if self.pipeline.settings.on_demand:
            resting = wanted - self._looks.cameras
            wanted -= resting
        for model in self.models:
            model.health.watch(wanted, active=self.active, resting=resting)
        if self.depths:
            self.depths.subscribe(wanted)
        clock: Any = self._node.get_clock()
        simulated_ns = (lambda: clock.now().nanoseconds) if clock.ros_time_is_active else None
        for camera, source in zip(self.pipeline.cameras, self.sources, strict=True):
            self.pause()
            camera.reader.simulated_ns = simulated_ns
            if camera.index in wanted:
                source.start()
            elif source.is_started:
                source.stop()

    def update_health(self) -> list[dict[int, Health]]:
        """Judges now, and reports what has changed. Returns each model's, by camera."""
        now = perf_counter()
        if now > min(self.next_deadline() + OVERDUE_S, self._judged_at + LONGEST_GAP_S):
            for model in self.models:
                model.health.note_stall(self._judged_at, now)
        self._judged_at = now
        timeout_s = self.pipeline.settings.stale_timeout_s
        healths = [model.update_health(self.sources, timeout_s) for model in self.models]
        self._recording.follow(healths)
        if self._overall_health:
            for camera in range(len(self.topics)):
                by_model = {}
                for model, own in zip(self.models, healths, strict=True):
                    if camera in own:
                        by_model[model.lane.name] = own[camera]
                self._overall_health.report(camera, of_all_models(by_model))
        return healths

    def next_deadline(self) -> float:
        """When health must be judged again, unless frames and results come. Any thread may ask."""
        deadlines = [model.health.next_deadline(self._judged_at) for model in self.models]
        return min(deadlines, default=math.inf)

    def adjust(self, settings: Settings) -> None:
        """Applies the cameras' own settings, after any change of a lane's."""
        self.pipeline.adjust(settings)
        self.refresh()

    def adjust_model(self, model: ModelTopics, settings: Settings) -> None:
        """Applies those of one model's settings that need no new model."""
        lane = model.lane
        before = lane.settings
        lane.adjust(settings)
        if lane.has_model:
            warning = lane.model.threshold_warning(settings)
            if warning and warning != lane.model.threshold_warning(before):
                log.warning("%s", warning)
            model.publish_labels()

    def replace_model(
        self, model: ModelTopics, candidate: Candidate, settings: Settings, *, on_trial: bool
    ) -> None:
        """Raises SettingsError, and changes nothing, if the settings do not suit the candidate."""
        model.prepare(candidate.loaded.model, self.depths, self._timing)
        self.pipeline.install(model.lane, candidate, settings, on_trial=on_trial)
        self._announce(model)
        self._recording.add_3d_results(model)
        self._log_capacity()
        release_free_memory()

    def close(self) -> None:
        self._release(self.failure)

    def _release(self, failure: Exception | None) -> None:
        self.active = False
        self._looks.close(final_health(failure))
        self._switches.close()
        for source in self.sources:
            source.stop()
        if self.depths:
            self.depths.subscribe(set())
        self.pipeline.close()
        if self._slow_frame_watch:
            self._slow_frame_watch.close()
            self._slow_frame_watch = None
        self._recording.close()
        for model in self.models:
            model.close(failure)
        if self._overall_health:
            self._overall_health.close(failure)
        self._timing.close()
        if self.depths:
            self.depths.close()
        self._outputs.close()
