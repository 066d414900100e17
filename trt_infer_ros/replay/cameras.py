"""Which of a bag's topics are cameras, and which are each camera's depth, CameraInfo and TF."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from trt_infer_ros.bags import Bag, Topic
from trt_infer_ros.bags.cameras import camera_topics, holds_depth
from trt_infer_ros.bags.contents import CAMERA_INFO, IMAGE_TYPES, TRANSFORMS
from trt_infer_ros.errors import FrameError, SettingsError, SetupError, did_you_mean
from trt_infer_ros.replay.source import BagCamera, RecordedDepth, RecordedInfo, stamped_messages
from trt_infer_ros.settings import OPTIONS
from trt_infer_ros.settings.groups import MAX_CAMERAS
from trt_infer_ros.steps.spatial.camera_infos import InfoTopics
from trt_infer_ros.text import printable
from trt_infer_ros.transport.messages.cdr import Reader
from trt_infer_ros.transport.messages.spatial import frame_of


def open_cameras(bag: Bag, wanted: Sequence[str], settings: Mapping[str, Any]) -> list[BagCamera]:
    """The `wanted` topics, or else the bag's cameras. `settings` are the detector's, as given."""
    depths = [name for name in _read(settings, "depth_topics") if name.lower() != "none"]
    configured = _configured_cameras(bag, settings) if depths else []
    topics = bag.image_topics(wanted) if wanted else configured
    if not topics:
        topics = _all_cameras(bag, depths)
    if len(topics) > MAX_CAMERAS:
        raise SetupError(
            f"{bag.path} has {len(topics)} image topics.\n"
            f"Choose at most {MAX_CAMERAS} with --image-topics."
        )
    sources = [BagCamera.open(bag, topic) for topic in topics]
    if not depths:
        has_3d = _read(settings, "depth_topics") or _read(settings, "ground_frame")
        if _read(settings, "camera_info_topics") and not has_3d:
            raise SettingsError("camera_info_topics has no use alone.\nSet depth_topics too.")
        return sources
    order = configured if set(topics) <= set(configured) else topics
    _require_not_depth(bag, topics, depths)
    _require_one_for_each(order, settings)
    with_depth = []
    for source in sources:
        depth = _open_depth(source, order.index(source.topic), settings)
        with_depth.append(replace(source, depth=depth))
    return with_depth


def require_depth_for_floor(sources: Sequence[BagCamera], settings: Mapping[str, Any]) -> None:
    """CameraInfo and TF are played only with depth, so the node could place nothing without."""
    without_depth = [source.topic for source in sources if not source.depth]
    if without_depth and _read(settings, "ground_frame"):
        raise SettingsError(
            f"a replay cannot test ground_frame on {listed_topics(without_depth)} without depth.\n"
            "Give --ground-frame auto to replay without it, or get the 3D results of the bag "
            "from trt-infer process."
        )


def _require_not_depth(bag: Bag, cameras: Sequence[Topic], depths: Sequence[str]) -> None:
    depth_topics = [find_topic(bag, name) for name in depths]
    both = [topic for topic in cameras if topic in depth_topics]
    if both:
        raise SettingsError(
            f"{listed_topics(both)} is in image_topics too.\nGive depth_topics the depth."
        )


def _require_one_for_each(cameras: Sequence[Topic], settings: Mapping[str, Any]) -> None:
    for name in ("depth_topics", "camera_info_topics"):
        count = len(_read(settings, name))
        if count not in (0, len(cameras)):
            raise SettingsError(
                f"{name} has {count} entries, and the cameras are {listed_topics(cameras)}.\n"
                "Give one for each, in that order, or choose the cameras with --image-topics."
            )


def _configured_cameras(bag: Bag, settings: Mapping[str, Any]) -> list[Topic]:
    """A parameter file's own cameras, which its depth_topics follow. Empty if the bag lacks one."""
    if "image_topics" not in settings:
        return []
    names = _read(settings, "image_topics")
    found = []
    for name in names:
        topic = find_topic(bag, name)
        if topic and topic.type in IMAGE_TYPES:
            found.append(topic)
    if len(found) == len(names) == len(_read(settings, "depth_topics")):
        return found
    return []


def _all_cameras(bag: Bag, depths: Sequence[str]) -> list[Topic]:
    named = {find_topic(bag, name) for name in depths}
    cameras = []
    for topic in camera_topics(bag):
        if topic not in named and not holds_depth(bag, topic):
            cameras.append(topic)
    if not cameras:
        raise SetupError(
            f"{bag.path} holds depth, on {listed_topics(bag.image_topics())}, but no pictures.\n"
            "Record the colour topic too. If these are pictures, give --image-topics and "
            "--camera-encodings mono16."
        )
    return cameras


def _open_depth(source: BagCamera, index: int, settings: Mapping[str, Any]) -> RecordedDepth | None:
    """`index` is the camera's place in the lists of `settings`."""
    bag = source.bag
    name = _read(settings, "depth_topics")[index]
    if name.lower() == "none":
        return None
    depth = find_topic(bag, name)
    if not depth or depth.type not in IMAGE_TYPES:
        raise _missing(bag, [name], IMAGE_TYPES, "depth", "depth_topics")
    given = _read(settings, "camera_info_topics")
    info_topic = given[index] if given else None
    infos = _open_infos(bag, InfoTopics.choose(source.topic.name, depth.name, info_topic))
    target_frame = (_read(settings, "target_frame") or "").lstrip("/")
    ground_frame = (_read(settings, "ground_frame") or "").lstrip("/")
    tf = _tf_topics(source, "target_frame", target_frame)
    if ground_frame:
        tf = _tf_topics(source, "ground_frame", ground_frame)
    return RecordedDepth(
        topic=depth,
        frame_bytes=BagCamera.open(bag, depth).frame_bytes,
        tolerance_ms=_read(settings, "depth_tolerance_ms"),
        infos=infos,
        tf=[name for name in tf if name.endswith("/tf")],
        tf_static=[name for name in tf if name.endswith("/tf_static")],
        index=index,
    )


def _open_infos(bag: Bag, names: InfoTopics) -> list[RecordedInfo]:
    """Either is enough. The picture's is played first, so that the depth's never stands in."""
    infos = []
    for name in reversed(names.names):
        topic = find_topic(bag, name)
        if topic and topic.type == CAMERA_INFO:
            for _, first in islice(stamped_messages(bag, topic), 1):
                infos.append(RecordedInfo(first, is_beside_picture=name == names.picture))
    if not infos:
        raise _missing(bag, names.names, [CAMERA_INFO], "CameraInfo", "camera_info_topics")
    return infos


def _tf_topics(source: BagCamera, option: str, target_frame: str) -> list[str]:
    """A robot in a namespace may have its own, such as /robot/tf."""
    # Without a target, the node still reads from the fixed mounts which way the camera points.
    endings = ["/tf_static"]
    if target_frame:
        endings.append("/tf")
    recorded = []
    for topic in source.bag.topics.values():
        if topic.type == TRANSFORMS and topic.count and topic.name.endswith(tuple(endings)):
            recorded.append(topic.name)
    if recorded:
        # Not before now: importing rclpy loads the middleware, which the verb must choose first.
        from trt_infer_ros.replay.transforms import require_tf2

        require_tf2()
        own = [name for name in recorded if source.topic.name.startswith(_namespace(name))]
        return own or recorded
    if not target_frame:
        return []
    try:
        frame = frame_of(Reader(source.first_message().data).header())
    except FrameError:  # the node will refuse that frame, and the verdict say so
        return []
    if frame != target_frame:
        raise SetupError(
            f"{source.bag.path} has no TF, and {option} {target_frame!r} is not the pictures' "
            f"own frame, {frame!r}.\nRecord /tf and /tf_static too, or leave {option} out."
        )
    return []


def _missing(
    bag: Bag, names: Sequence[str], types: Sequence[str], what: str, setting: str
) -> SetupError:
    fitting = []
    for topic in bag.topics.values():
        if topic.type in types and topic.count:
            fitting.append(topic.name)
    hint = printable(did_you_mean(names[0], fitting))
    listed = " or ".join(map(repr, names))
    return SetupError(
        f"{bag.path} has no {what} on {listed}, so 3D cannot be tested.{hint}\n"
        f"Record it, or correct {setting}. To test without 3D, give --depth-topics none."
    )


def find_topic(bag: Bag, name: str) -> Topic | None:
    """A relative name was recorded under the robot's namespace."""
    topics = {}
    for topic in bag.topics.values():
        if topic.count:
            topics[f"/{topic.name.lstrip('/')}"] = topic
    full = f"/{name.lstrip('/')}"
    if full in topics or name.startswith("/"):
        return topics.get(full)
    found = [topic for recorded, topic in topics.items() if recorded.endswith(full)]
    if len(found) > 1:
        raise SettingsError(
            f"{name!r} could be any of {listed_topics(found)}.\nGive its full name."
        )
    return next(iter(found), None)


def _read(settings: Mapping[str, Any], name: str) -> Any:
    return OPTIONS[name].read(settings.get(name))


def _namespace(topic: str) -> str:
    return f"{topic.rpartition('/')[0]}/"


def listed_topics(topics: Sequence[Topic]) -> str:
    """Their names, for a message."""
    return ", ".join(repr(topic.name) for topic in topics)
