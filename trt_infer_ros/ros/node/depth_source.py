"""One camera's depth and CameraInfo, from DDS or from shared memory."""

import threading
from contextlib import closing
from functools import partial

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo

from trt_infer_ros.errors import FrameError
from trt_infer_ros.ros.camera_graph import camera_qos, published_forms
from trt_infer_ros.ros.node.dds_topic import DdsTopic, Take
from trt_infer_ros.settings import Settings
from trt_infer_ros.steps.spatial.depth_camera import DepthCamera
from trt_infer_ros.transport.loss import RecentLoss
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields
from trt_infer_ros.transport.route import Route
from trt_infer_ros.transport.shared.address import group_id, socket_path
from trt_infer_ros.transport.shared.reader import RingReader

POLL_S = 0.1


class DepthSource:
    """Feeds a DepthCamera while it lives. The executor's thread owns it."""

    def __init__(self, node: Node, camera: DepthCamera, settings: Settings) -> None:
        self.topic = camera.settings.depth_topic
        self._node = node
        self._camera = camera
        self._reliability = settings.reliability
        qos = camera_qos(reliable=settings.reliability == "reliable")
        self._infos = []
        for name in dict.fromkeys(camera.settings.info_topics.names):  # remapping can make two one
            read = partial(camera.read_info, name)
            self._infos.append(node.create_subscription(CameraInfo, name, read, qos, raw=True))
        self._dds: DdsTopic | None = None
        self._loss = RecentLoss()
        self._route = Route()
        self._ring: RingReader | None = None
        self._stopping = threading.Event()
        self._sharing = threading.Thread(target=self._read_shared, args=(settings,), daemon=True)
        self._sharing.start()
        self.follow_publisher()

    @property
    def is_shared(self) -> bool:
        return self._route.is_shared

    def follow_publisher(self) -> None:
        """Subscribes with the publisher's type, or not at all to a shared camera. Call it often."""
        forms = published_forms(self._node, self.topic)
        compressed = self.topic.endswith("/compressedDepth")
        if forms:
            compressed = forms == {True}
        self._route.has_other_publishers = self._node.count_publishers(self.topic) > 1
        if self._dds and (self._dds.compressed != compressed or not self._route.needs_dds):
            self._unsubscribe()
        if self._route.needs_dds and not self._dds:
            self._dds = DdsTopic(
                self._node,
                self.topic,
                partial(self._receive, CompressedFields if compressed else ImageFields),
                self._loss,
                compressed=compressed,
                reliability=self._reliability,
            )

    def tend(self) -> None:
        """Call it once a second."""
        if self._dds and (self._dds.error or self._dds.needs_renewing()):
            self._unsubscribe()
        elif self._dds:
            self._dds.tend(is_shared=self._route.is_shared)

    def explain_loss(self) -> str | None:
        """The cause and the remedy, if depth is lost on its way to the node."""
        if not self._dds:
            return None
        return self._dds.explain_loss()

    def _unsubscribe(self) -> None:
        if self._dds:
            self._dds.close()
            self._dds = None
            self._loss.clear()

    def _receive(self, kind: type, take: Take, _is_reliable: bool) -> None:
        if found := take():
            taken, missed = found
            if self._route.admits(taken.header, taken.sent_ns, shared=False):
                self._loss.arrive(missed)
                self._camera.read_depth(taken.message, kind)

    def _read_shared(self, settings: Settings) -> None:
        path = socket_path(self.topic, self._node.context.get_domain_id())
        group = None
        if settings.shared_frames_group is not None:
            group = group_id(settings.shared_frames_group)
        while settings.shared_frames != "off" and not self._stopping.wait(POLL_S):
            try:
                if ring := RingReader.connect(path, group=group):
                    with closing(ring):
                        self._ring = ring
                        self._read_ring(ring)
            except FrameError as error:
                self._camera.fault = error.with_traceback(None)
            except EOFError:
                pass
            finally:
                self._ring = None
                self._route.leave_shared()

    def _read_ring(self, ring: RingReader) -> None:
        """Each frame is copied: it is kept for longer than a camera lends its slots."""
        while not self._stopping.is_set() and (frame := ring.receive()):
            image = frame.image._replace(data=bytes(frame.image.data))
            frame.lease.release()
            if self._route.admits(image.header, frame.sent_ns, shared=True):
                self._camera.read_depth(image)

    def close(self) -> None:
        self._stopping.set()
        if ring := self._ring:
            ring.interrupt()
        self._sharing.join()
        self._unsubscribe()
        for subscription in self._infos:
            self._node.destroy_subscription(subscription)
