"""One camera's depth and CameraInfo."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sensor_msgs.msg import CameraInfo

from trt_infer_ros.errors import FrameError
from trt_infer_ros.ros.camera_graph import camera_qos
from trt_infer_ros.ros.node.image_source import ImageSource
from trt_infer_ros.ros.qos import SUBSCRIPTION, overridden
from trt_infer_ros.ros.remapping import Remapping
from trt_infer_ros.runtime.receiver import Arrival, Receiver
from trt_infer_ros.settings import Settings
from trt_infer_ros.steps.spatial.depth_camera import DepthCamera
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields


class DepthSource(Receiver):
    """Feeds a DepthCamera while it lives. The node's lock guards it."""

    def __init__(
        self,
        remapping: Remapping,
        camera: DepthCamera,
        settings: Settings,
        on_change: Callable[[], None],
        *,
        needs_reliability: bool,
    ) -> None:
        topic = camera.settings.depth_topic
        super().__init__(topic)
        self.on_depth: Callable[[Any, bool], None] | None = None  # for the recorder
        node = remapping.node
        self._node = node
        self._camera = camera
        default = camera_qos(reliable=settings.reliability == "reliable")
        self._infos = []
        for name in dict.fromkeys(camera.settings.info_topics.names):  # remapping can make two one
            read = partial(camera.read_info, name)
            qos = overridden(node, name, SUBSCRIPTION, default)
            given = remapping.given(name)
            self._infos.append(node.create_subscription(CameraInfo, given, read, qos, raw=True))
        self.images: ImageSource | None = None  # for a camera that has depth
        if topic:
            self.images = ImageSource(
                node,
                remapping.given(topic),
                self,
                settings,
                on_change,
                needs_reliability=needs_reliability,
            )
        self.start()

    def start(self) -> None:
        if self.images:
            self.images.start()

    def receive(self, arrival: Arrival) -> None:
        message = arrival.message
        if arrival.lease:  # depth is kept for longer than a camera lends its slots
            assert not isinstance(message, bytes)
            message = message._replace(data=bytes(message.data))
            arrival.lease.release()
        self._camera.read_depth(message, CompressedFields if arrival.is_compressed else ImageFields)
        if self.on_depth:
            self.on_depth(message, arrival.is_compressed)

    def refuse(self, error: FrameError) -> None:
        self._camera.fault = error.with_traceback(None)

    def tend(self) -> None:
        """Call it once a second. The 2D results need no depth, so a fault here stops no node."""
        if not self.images:
            return
        if self.images.error:
            self.images.stop()
        self.images.tend()

    def close(self) -> None:
        if self.images:
            self.images.stop()
        for subscription in self._infos:
            self._node.destroy_subscription(subscription)
