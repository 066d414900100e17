"""A camera in the ROS graph: its type of image, our QoS for it, and why it sends nothing."""

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from trt_infer_ros.health.findings import Level

# By ROS's name for the type: whether it is compressed.
IMAGE_TYPES = {"sensor_msgs/msg/Image": False, "sensor_msgs/msg/CompressedImage": True}
SILENT_AFTER_S = 3
QUEUE_DEPTH = 5
RELIABLE_QUEUE_DEPTH = 16  # frames wait there behind one whose lost parts are being sent again


def type_name(*, compressed: bool) -> str:
    return "CompressedImage" if compressed else "Image"


def camera_qos(*, reliable: bool) -> QoSProfile:
    """For a subscription to a camera's images, depth or CameraInfo."""
    if reliable:
        return QoSProfile(depth=RELIABLE_QUEUE_DEPTH, reliability=ReliabilityPolicy.RELIABLE)
    return QoSProfile(depth=QUEUE_DEPTH, reliability=ReliabilityPolicy.BEST_EFFORT)


def published_forms(node: Node, topic: str) -> set[bool]:
    """Whether the topic's publishers compress: one answer, both, or none without a camera."""
    types = {each.topic_type for each in node.get_publishers_info_by_topic(topic)}
    return {IMAGE_TYPES[each] for each in types if each in IMAGE_TYPES}


def offered_reliability(node: Node, topic: str) -> set[bool]:
    """Whether the topic's publishers are reliable: one answer, both, or none without a camera."""
    return {
        each.qos_profile.reliability != ReliabilityPolicy.BEST_EFFORT
        for each in node.get_publishers_info_by_topic(topic)
        if each.topic_type in IMAGE_TYPES
    }


def explain_unread_type(node: Node, topic: str, *, compressed: bool) -> str | None:
    """A warning if the topic also has a publisher of the type that is not being read."""
    if (not compressed) not in published_forms(node, topic):
        return None
    return (
        f"the topic is also published as {type_name(compressed=not compressed)}, which is not "
        "read. Give each type a topic of its own."
    )


def explain_silence(
    node: Node, topic: str, *, reliable: bool, silent_for: float | None
) -> tuple[Level, str]:
    """`silent_for` is the seconds since the last frame, or None if there has been none."""
    publishers = node.get_publishers_info_by_topic(topic)
    offers = offered_reliability(node, topic)
    if publishers and not offers:
        return Level.ERROR, (
            f"wrong type: {topic} carries {publishers[0].topic_type}, not Image or "
            "CompressedImage. Correct image_topics."
        )
    if reliable and offers == {False}:
        return Level.ERROR, (
            f"incompatible QoS: {topic} is published with best-effort reliability, and "
            "this node asks for reliable. Set reliability:=auto."
        )
    if silent_for is not None:
        where = "still there" if publishers else "gone"
        return Level.WARN, f"stopped: no frame for {silent_for:.0f} s; its publisher is {where}."
    if not publishers:
        return Level.WARN, f"no publisher on {topic}. Start the camera, or set image_topics."
    return Level.WARN, (
        "matched but silent: a publisher is there, but no frame has arrived. If it is sending, "
        "start it with 'trt-infer share'; across containers, share /dev/shm and the user id."
    )
