"""The depth, CameraInfo and TF of the node's cameras, read once for all models."""

from collections.abc import Callable
from functools import partial

from rclpy.subscription import Subscription

from trt_infer_ros.ros.camera_graph import chosen_reliability
from trt_infer_ros.ros.node.depth_source import DepthSource
from trt_infer_ros.ros.node.transforms import Transforms, subscribe_to_mounts
from trt_infer_ros.ros.remapping import Remapping
from trt_infer_ros.ros.topics import depth_topics, info_topics
from trt_infer_ros.settings import Settings
from trt_infer_ros.steps.spatial.camera_axes import Mounts
from trt_infer_ros.steps.spatial.depth_camera import DepthCamera, DepthSettings, Target


class Depths:
    """One for the node. Open it before any model's `Spatial`, and close it after them.

    The node's lock guards it. A camera is named by its place in `image_topics`.
    """

    def __init__(
        self, remapping: Remapping, settings: Settings, on_change: Callable[[], None]
    ) -> None:
        """Checks the topics' names, and holds nothing until it is opened."""
        self._node = remapping.node
        self._remapping = remapping
        self._settings = settings
        self._on_change = on_change
        self.camera_settings: dict[int, DepthSettings] = {}  # of the cameras that get 3D
        with_depth = depth_topics(remapping, settings)
        for camera, image in enumerate(remapping.images):
            depth = with_depth.get(camera, "")
            if not (depth or settings.ground_frame):
                continue
            if depth:  # a wrong override is refused now, not when the node is activated
                chosen_reliability(self._node, depth, settings.reliability)
            given = settings.for_camera("camera_info_topics", camera)
            topics = (image, depth, info_topics(remapping, image, depth, given))
            self.camera_settings[camera] = DepthSettings.of_camera(settings, camera, topics)
        self.cameras: dict[int, DepthCamera] = {}  # the same cameras, once it is open
        self.sources: dict[int, DepthSource] = {}  # of those that are being read
        self._needs_reliability: dict[int, bool] = {}  # of depth that is not read now
        self._transforms: Transforms | None = None
        self._mounts_subscription: Subscription | None = None

    def open(self) -> None:
        """Starts to listen to TF."""
        target = None
        ground = None
        frame = (self._settings.target_frame or "").lstrip("/")
        floor = (self._settings.ground_frame or "").lstrip("/")
        if frame or floor:
            self._transforms = Transforms(self._node, frame)
            if frame:
                target = Target(frame, self._transforms.lookup)
            if floor:
                ground = Target(floor, partial(self._transforms.lookup, ground=floor))
        mounts = Mounts()
        self._mounts_subscription = subscribe_to_mounts(self._node, mounts)
        for camera, settings in self.camera_settings.items():
            self.cameras[camera] = DepthCamera(settings, mounts, target, ground)

    def subscribe(self, cameras: set[int]) -> None:
        """Subscribes to the depth of these cameras, and unsubscribes from the others'."""
        for camera, depth_camera in self.cameras.items():
            if camera not in cameras:
                if source := self.sources.pop(camera, None):
                    source.close()
                    if source.images:
                        self._needs_reliability[camera] = source.images.needs_reliability
            elif camera in self.sources:
                self.sources[camera].start()
            else:
                depth_camera.reset()
                self.sources[camera] = DepthSource(
                    self._remapping,
                    depth_camera,
                    self._settings,
                    self._on_change,
                    needs_reliability=self._needs_reliability.get(camera, False),
                )

    def tend(self) -> None:
        """Call it once a second."""
        for source in self.sources.values():
            source.tend()

    def close(self) -> None:
        self.subscribe(set())
        if self._mounts_subscription:
            self._node.destroy_subscription(self._mounts_subscription)
        if self._transforms:
            self._transforms.close()
