"""All that the node has for one model besides its lane: its publishers, its 3D and its health."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from trt_infer_ros.models.model import Model
from trt_infer_ros.ros.node.box_output import RosBoxOutput
from trt_infer_ros.ros.node.claims import ResultClaims
from trt_infer_ros.ros.node.depths import Depths
from trt_infer_ros.ros.node.health_topics import HealthTopics
from trt_infer_ros.ros.node.image_source import ImageSource
from trt_infer_ros.ros.node.model_health import ModelHealth
from trt_infer_ros.ros.node.objects import ObjectTopics
from trt_infer_ros.ros.node.outputs import Outputs
from trt_infer_ros.ros.node.publishers import Publishers
from trt_infer_ros.ros.node.spatial import Spatial
from trt_infer_ros.ros.node.timing import TimingTopic
from trt_infer_ros.ros.topics import CameraTopics, check_result_topics
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.runtime.roles import Sink
from trt_infer_ros.telemetry.health.words import Health


class ModelTopics:
    """The node's lock guards it. Its health is published before its model has loaded."""

    def __init__(
        self,
        outputs: Outputs,
        lane: Lane,
        cameras: Sequence[CameraTopics],
        on_news: Callable[[], None],
    ) -> None:
        """`cameras` are all of the node's. Any thread calls `on_news` when health may change."""
        self.lane = lane
        self.cameras = [each.of_model(lane.settings, index) for index, each in enumerate(cameras)]
        self.own_cameras = {camera: self.cameras[camera] for camera in lane.stats}
        self.health = ModelHealth(lane, on_news)
        self.health_topics = HealthTopics(outputs, self.own_cameras)
        self.healths: dict[int, Health] = {}  # by camera, as last judged
        self.claims: ResultClaims | None = None
        self.spatial: Spatial | None = None
        self.recorder: Sink | None = None  # set before `prepare`
        self._outputs = outputs
        self._on_news = on_news
        self._publishers: Publishers | None = None
        self._objects: ObjectTopics | None = None
        self._opened = ExitStack()

    def prepare(self, model: Model, depths: Depths | None, timing: TimingTopic) -> None:
        """Opens the topics for the first model, before it runs. Later ones have the same."""
        if self._publishers:
            return
        outputs = self._outputs
        settings = self.lane.settings
        spatial = None
        if depths and model.task.has_boxes:
            spatial = Spatial(outputs, depths, self.cameras, settings, self._can_see)
        names = [each.name for each in model.topics()]
        check_result_topics(outputs.remapping, self.own_cameras.values(), names)
        claimed = {camera: list(names) for camera in self.own_cameras}
        for camera in spatial.cameras if spatial else ():
            claimed[camera].append("detections_3d")
        with ExitStack() as opened:
            claims = ResultClaims(outputs.remapping, self.own_cameras, claimed)
            opened.callback(claims.close)
            publishers = Publishers(outputs, self.own_cameras, model, settings)
            opened.callback(publishers.close)
            sinks: list[Sink] = [publishers, timing, self.health]
            if spatial and spatial.cameras:
                spatial.open(model, self._on_news)
                opened.callback(spatial.close)
                self._objects = ObjectTopics(outputs, self.lane, spatial)
                opened.callback(self._objects.close)
                sinks.append(spatial)
                self.lane.use_steps([*self.lane.delivery.steps, spatial])
                self.spatial = spatial
            self._opened = opened.pop_all()
        if self.recorder:
            sinks.append(self.recorder)
        self.claims = claims
        self._publishers = publishers
        self.lane.use_sinks(sinks)
        self.lane.box_output = partial(self._box_output, publishers, timing)

    def _can_see(self, camera: int) -> bool:
        """On any thread. It does not wait for the executor to judge the camera's health."""
        watch = self.health.watches.get(camera)
        return watch is not None and not watch.pictures.trouble and not self.lane.failure

    def _box_output(
        self, publishers: Publishers, timing: TimingTopic, model: Model
    ) -> RosBoxOutput | None:
        (camera,) = self.own_cameras
        found = publishers.for_boxes(camera, model)
        if not found:
            return None
        writer, boxes, pictures = found
        output = RosBoxOutput(camera, writer, boxes, [*pictures, timing.publisher], self.health)
        output.is_recorded = self.recorder is not None
        return output

    def publish_labels(self) -> None:
        if self._publishers:
            self._publishers.publish_labels(self.lane.model, self.lane.published)

    def routes(self) -> list[str]:
        """Each camera, and where its results go."""
        if not self._publishers:
            return []
        return [
            f"{topics.image} -> {' + '.join(self._publishers.names(camera))}"
            for camera, topics in self.own_cameras.items()
        ]

    def update_health(
        self, sources: Sequence[ImageSource], stale_timeout_s: float | None
    ) -> dict[int, Health]:
        """Judges each of its cameras now, and reports what has changed."""
        healths = {}
        for camera in self.own_cameras:
            healths[camera] = self._judge(camera, sources[camera], stale_timeout_s)
            self.health_topics.report(camera, healths[camera])
        if self._objects:
            self._objects.follow(healths)
        self.healths = healths
        return healths

    def _judge(self, camera: int, source: ImageSource, stale_timeout_s: float | None) -> Health:
        if failure := self.lane.failure or source.error:
            return Health("model_failed", str(failure))
        troubles = []
        if loss := source.explain_loss():
            troubles.append(Health("losing_frames", loss))
        if self.spatial:
            troubles += self.spatial.troubles(camera)
        return self.health.judge(camera, source, troubles, stale_timeout_s)

    def close(self, failure: Exception | None) -> None:
        """Call it once the lane is closed."""
        self.health_topics.close(self.lane.failure or failure)
        self._opened.close()
