"""Sends the depth, CameraInfo and TF that belong to each picture."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo

from trt_infer_ros.bags.contents import TRANSFORMS
from trt_infer_ros.replay.depth import Scene
from trt_infer_ros.replay.senders import QUEUE_DEPTH, DdsSender, Send, Sender, SharedSender
from trt_infer_ros.replay.source import BagCamera
from trt_infer_ros.replay.target import DepthRoute
from trt_infer_ros.replay.transforms import static_transforms
from trt_infer_ros.ros.topics import message_class
from trt_infer_ros.transport.shared.publisher import FramePublisher

TF_QUEUE_DEPTH = 100  # as tf2's own broadcaster
FURTHEST_NS = 10**15  # between the stamps of a picture and its depth; a stamp must fit its field


class DepthSender:
    """A player's process calls it, for a camera with depth."""

    def __init__(self, depth: Sender, infos: Sequence[Sender], tf: Any) -> None:
        """`tf` is a publisher, or None where the bag has no moving transforms."""
        self._depth = depth
        self._infos = infos
        self._tf = tf

    @contextmanager
    def prepared(self, scene: Scene, period_s: float) -> Iterator[Send]:
        """The function takes the picture's stamp. `period_s` is the time between two pictures."""
        with ExitStack() as stack:
            info_sends = []
            for sender, info in zip(self._infos, scene.camera_infos, strict=True):
                info_sends.append(stack.enter_context(sender.prepared(info)))
            send_depth = None
            if scene.depth:
                send_depth = stack.enter_context(self._depth.prepared(scene.depth))

            def send(stamp_ns: int) -> None:
                self._send_transforms(scene.transforms, stamp_ns)
                for send_info in info_sends:
                    send_info(stamp_ns)
                if send_depth:
                    depth_stamp_ns = stamp_ns + played_offset_ns(scene, period_s)
                    send_depth(max(depth_stamp_ns, 1))

            yield send

    def _send_transforms(self, links: list[Any], stamp_ns: int) -> None:
        if links:
            for link in links:
                link.header.stamp = Time(nanoseconds=stamp_ns).to_msg()
            self._tf.publish(self._tf.msg_type(transforms=links))

    def take_warnings(self) -> list[str]:
        """The warnings since the last call."""
        return [f"of its depth, {warning}" for warning in self._depth.take_warnings()]


def played_offset_ns(scene: Scene, period_s: float) -> int:
    """As recorded, unless the pace is so fast that the depth would be nearer another picture."""
    limit_ns = FURTHEST_NS
    if scene.has_depth:
        limit_ns = int(period_s * 1e9 / 3)
    return min(max(scene.offset_ns, -limit_ns), limit_ns)


@contextmanager
def open_depth_sender(
    node: Any, source: BagCamera, route: DepthRoute, *, shared: bool
) -> Iterator[DepthSender]:
    """Only raw depth can be shared. The rest goes over DDS, as it does from a real camera."""
    recorded = source.depth
    assert recorded
    infos = []
    for name in route.camera_infos:
        infos.append(DdsSender(node.create_publisher(CameraInfo, name, QUEUE_DEPTH)))
    tf = None
    if recorded.tf:
        tf = node.create_publisher(message_class(TRANSFORMS), route.tf, TF_QUEUE_DEPTH)
    if recorded.tf_static:
        _latch(node, route.tf_static, static_transforms(source.bag, recorded.tf_static))
    if shared and not recorded.topic.compressed:
        with FramePublisher(route.depth) as frames:
            yield DepthSender(SharedSender(frames, recorded, is_depth=True), infos, tf)
        return
    depth = node.create_publisher(message_class(recorded.topic.type), route.depth, QUEUE_DEPTH)
    yield DepthSender(DdsSender(depth), infos, tf)


def _latch(node: Any, topic: str, links: list[Any]) -> None:
    for link in links:
        link.header.stamp = node.get_clock().now().to_msg()
    kind = message_class(TRANSFORMS)
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    node.create_publisher(kind, topic, latched).publish(kind(transforms=links))
