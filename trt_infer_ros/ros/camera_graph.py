"""A camera in the ROS graph: its type of image, our QoS for it, and why it sends nothing."""

from rclpy.node import Node
from rclpy.qos import QoSCompatibility, QoSProfile, ReliabilityPolicy, qos_check_compatible

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.ros.qos import PREFIX, SUBSCRIPTION, overridden, overrides_of

# By ROS's name for the type: whether it is compressed.
IMAGE_TYPES = {"sensor_msgs/msg/Image": False, "sensor_msgs/msg/CompressedImage": True}
QUEUE_DEPTH = 5
RELIABLE_QUEUE_DEPTH = 16  # frames wait there behind one whose lost parts are being sent again


def type_name(*, compressed: bool) -> str:
    """The message type's name, without its package."""
    if compressed:
        return "CompressedImage"
    return "Image"


def count_publishers(node: Node, full_name: str) -> int:
    """For a count each second. rclpy's own expands and checks the name each time."""
    return node.handle.get_count_publishers(full_name)


def camera_qos(*, reliable: bool) -> QoSProfile:
    """For a subscription to a camera's images, depth or CameraInfo."""
    if reliable:
        return QoSProfile(depth=RELIABLE_QUEUE_DEPTH, reliability=ReliabilityPolicy.RELIABLE)
    return QoSProfile(depth=QUEUE_DEPTH, reliability=ReliabilityPolicy.BEST_EFFORT)


def chosen_reliability(node: Node, topic: str, reliability: str) -> str:
    """How a topic of pictures or depth is read. Its override wins over the `reliability` given."""
    policy = overrides_of(node, topic, SUBSCRIPTION).get("reliability")
    if policy is None:
        return reliability
    name = policy.name.lower()
    if name not in ("reliable", "best_effort"):
        raise SettingsError(
            f"{PREFIX}.{topic}.{SUBSCRIPTION}.reliability cannot be {name} for a camera.\n"
            "Use reliable or best_effort, or leave it out to have the node choose."
        )
    return name


def published_forms(node: Node, topic: str) -> set[bool]:
    """Whether the topic's publishers compress: one answer, both, or none without a camera."""
    types = {each.topic_type for each in node.get_publishers_info_by_topic(topic)}
    return {IMAGE_TYPES[each] for each in types if each in IMAGE_TYPES}


def offered_reliability(node: Node, topic: str) -> set[bool]:
    """Whether the topic's publishers are reliable: one answer, both, or none without a camera."""
    offers = set()
    for publisher in node.get_publishers_info_by_topic(topic):
        if publisher.topic_type in IMAGE_TYPES:
            offers.add(publisher.qos_profile.reliability != ReliabilityPolicy.BEST_EFFORT)
    return offers


def explain_unread_type(node: Node, topic: str, *, compressed: bool) -> str | None:
    """A warning if the topic also has a publisher of the type that is not being read."""
    if (not compressed) not in published_forms(node, topic):
        return None
    return (
        f"the topic is also published as {type_name(compressed=not compressed)}, which is not "
        "read. Give each type a topic of its own."
    )


def explain_silence(node: Node, topic: str, *, reliable: bool, timeout_s: float | None) -> str:
    """No frame has come for `timeout_s`. It is None if there has been none at all."""
    publishers = node.get_publishers_info_by_topic(topic)
    offers = offered_reliability(node, topic)
    if publishers and not offers:
        return (
            f"wrong type: {topic} carries {publishers[0].topic_type}, not Image or "
            "CompressedImage.\nCorrect image_topics."
        )
    if mismatch := _explain_overrides(node, topic, reliable=reliable):
        return mismatch
    if reliable and offers == {False}:
        return (
            f"incompatible QoS: {topic} is published with best-effort reliability, and "
            "this node asks for reliable.\nSet reliability:=auto."
        )
    if timeout_s is not None:
        where = "still there" if publishers else "gone"
        return (
            f"stopped: no frame for over {timeout_s:.1f} s; its publisher is {where}.\n"
            "Check the camera, its cable and its driver."
        )
    if not publishers:
        return f"no publisher on {topic}.\nStart the camera, or set image_topics."
    return (
        "matched but silent: a publisher is there, but no frame has arrived.\nIf it is sending, "
        "start it with 'trt-infer share'; across containers, share /dev/shm and the user id."
    )


def _explain_overrides(node: Node, topic: str, *, reliable: bool) -> str | None:
    """The cause and the remedy, if the topic has overrides and suits none of its publishers."""
    if not overrides_of(node, topic, SUBSCRIPTION):
        return None
    qos = overridden(node, topic, SUBSCRIPTION, camera_qos(reliable=reliable))
    reason = ""
    for publisher in node.get_publishers_info_by_topic(topic):
        compatibility, reason = qos_check_compatible(publisher.qos_profile, qos)
        if compatibility != QoSCompatibility.ERROR:
            return None
    if not reason:
        return None
    return (
        f"incompatible QoS: {reason.replace('ERROR: ', '').rstrip(';')}.\n"
        f"Correct {PREFIX}.{topic}.{SUBSCRIPTION}, or the camera's QoS."
    )
