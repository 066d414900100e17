"""Transforms into the target frame, from tf2, and the fixed mounts of the cameras."""

import numpy as np
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.subscription import Subscription
from rclpy.time import Time

from trt_infer_ros.errors import FrameError, MissingDependencyError
from trt_infer_ros.ros.qos import SUBSCRIPTION, overridden
from trt_infer_ros.ros.topics import message_class
from trt_infer_ros.steps.spatial.camera_axes import Mounts
from trt_infer_ros.steps.spatial.depth_pairing import STALE_TRANSFORM_NS, Moment
from trt_infer_ros.telemetry.stamps import LOOP_NS
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.spatial import as_matrix, frame_of

QUEUE_DEPTH = 100  # as tf2 has it


def _qos(node: Node, topic: str, durability: DurabilityPolicy) -> QoSProfile:
    default = QoSProfile(depth=QUEUE_DEPTH, durability=durability)
    return overridden(node, node.resolve_topic_name(topic), SUBSCRIPTION, default)


def subscribe_to_mounts(node: Node, mounts: Mounts) -> Subscription | None:
    """Feeds `mounts` from /tf_static. None on a computer without TF's messages."""
    try:
        kind = message_class("tf2_msgs/msg/TFMessage")
    except ImportError:
        return None
    qos = _qos(node, "/tf_static", DurabilityPolicy.TRANSIENT_LOCAL)
    return node.create_subscription(kind, "/tf_static", mounts.read, qos, raw=True)


class Transforms:
    """Listens under the node's lock. Any thread may look up, and none waits."""

    def __init__(self, node: Node, target: str) -> None:
        try:
            import tf2_ros
        except ImportError as error:
            raise MissingDependencyError(
                f"target_frame and ground_frame need tf2_ros: {error}.\n"
                "sudo apt install ros-$ROS_DISTRO-tf2-ros-py"
            ) from error
        self._target = target
        self._lookup_error = tf2_ros.TransformException
        self._buffer = tf2_ros.Buffer()
        self._listener = tf2_ros.TransformListener(
            self._buffer,
            node,
            qos=_qos(node, "/tf", DurabilityPolicy.VOLATILE),
            static_qos=_qos(node, "/tf_static", DurabilityPolicy.TRANSIENT_LOCAL),
        )
        self._newest: dict[str, Moment] = {}  # each frame's picture that arrived last
        self._first_used: dict[tuple[str, str], Moment] = {}  # the latest between two frames

    def lookup(self, header: Header, arrived_ns: int, ground: str = "") -> np.ndarray:
        """4x4, from the header's frame at its stamp; without one, the latest.

        It leads to the target frame, unless the `ground` frame is named.
        """
        target = ground or self._target
        option = "ground_frame" if ground else "target_frame"
        source = frame_of(header)
        stamp_ns = header.stamp_ns
        self._note_picture(source, Moment(stamp_ns, arrived_ns))
        try:
            found = self._buffer.lookup_transform(
                target, source, Time(nanoseconds=max(stamp_ns, 0))
            )
        except self._lookup_error as error:
            raise FrameError(
                "without_transform",
                f"there is no transform from '{source}' to '{target}' at that stamp: "
                f"{str(error).strip().rstrip('.')}.\nPublish it on /tf or /tf_static, or correct "
                f"{option}.",
            ) from None
        if stamp_ns <= 0:
            found_ns = Time.from_msg(found.header.stamp).nanoseconds
            self._check_fresh(source, target, found_ns, arrived_ns)
        translation = found.transform.translation
        rotation = found.transform.rotation
        position = (translation.x, translation.y, translation.z)
        quaternion = (rotation.x, rotation.y, rotation.z, rotation.w)
        return as_matrix(position + quaternion)

    def _note_picture(self, source: str, picture: Moment) -> None:
        newest = self._newest.get(source, picture)
        if picture.arrived_ns < newest.arrived_ns:
            return  # a slow model asks about a picture that a faster one has long passed
        if 0 < picture.stamp_ns < newest.stamp_ns - LOOP_NS:
            self._buffer.clear()  # a bag has started again, and tf2 would ignore its old data
        self._newest[source] = picture

    def _check_fresh(self, source: str, target: str, stamp_ns: int, arrived_ns: int) -> None:
        """tf2 gives its latest transform however old that is. A static one has no stamp."""
        first = self._first_used.get((source, target))
        if not first or first.stamp_ns != stamp_ns:
            self._first_used[source, target] = Moment(stamp_ns, self._newest[source].arrived_ns)
        elif stamp_ns and arrived_ns - first.arrived_ns > STALE_TRANSFORM_NS:
            raise FrameError(
                "without_transform",
                f"the transform from '{source}' to '{target}' has stopped coming.\n"
                "Check its publisher, and have the camera's driver stamp its pictures.",
            )

    def close(self) -> None:
        self._listener.unregister()
