"""The depth, CameraInfo and TF of the node's cameras, read once for all models."""

from collections.abc import Callable, Sequence

from rclpy.node import Node
from rclpy.subscription import Subscription

from trt_infer_ros.ros.node.depth_source import DepthSource
from trt_infer_ros.ros.node.transforms import Transforms, subscribe_to_mounts
from trt_infer_ros.ros.topics import CameraTopics, depth_topics
from trt_infer_ros.settings import Settings
from trt_infer_ros.steps.spatial.camera_axes import Mounts
from trt_infer_ros.steps.spatial.depth_camera import DepthCamera, DepthSettings, Target


class Depths:
    """One for the node. Open it before any model's `Spatial`, and close it after them.

    The node's lock guards it. A camera is named by its place in `image_topics`.
    """

    def __init__(
        self,
        node: Node,
        cameras: Sequence[CameraTopics],
        settings: Settings,
        on_change: Callable[[], None],
    ) -> None:
        """Checks the topics' names, and holds nothing until it is opened."""
        self._node = node
        self._settings = settings
        self._on_change = on_change
        self.camera_settings: dict[int, DepthSettings] = {}  # of the cameras that have depth
        for camera, (depth, infos) in depth_topics(node, cameras, settings).items():
            topics = (cameras[camera].image, depth, infos)
            self.camera_settings[camera] = DepthSettings.of_camera(settings, camera, topics)
        self.cameras: dict[int, DepthCamera] = {}  # the same cameras, once it is open
        self.sources: dict[int, DepthSource] = {}  # of those that are being read
        self._transforms: Transforms | None = None
        self._mounts_subscription: Subscription | None = None

    def open(self) -> None:
        """Starts to listen to TF."""
        target = None
        if frame := (self._settings.target_frame or "").lstrip("/"):
            self._transforms = Transforms(self._node, frame)
            target = Target(frame, self._transforms.lookup)
        mounts = Mounts()
        self._mounts_subscription = subscribe_to_mounts(self._node, mounts)
        for camera, settings in self.camera_settings.items():
            self.cameras[camera] = DepthCamera(settings, mounts, target)

    def subscribe(self, cameras: set[int]) -> None:
        """Subscribes to the depth of these cameras, and unsubscribes from the others'."""
        for camera, depth_camera in self.cameras.items():
            if camera not in cameras:
                if source := self.sources.pop(camera, None):
                    source.close()
            elif camera in self.sources:
                self.sources[camera].images.start()
            else:
                depth_camera.reset()
                self.sources[camera] = DepthSource(
                    self._node, depth_camera, self._settings, self._on_change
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
