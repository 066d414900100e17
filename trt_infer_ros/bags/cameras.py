"""Which of a bag's image topics are cameras."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from trt_infer_ros.bags.bag import Bag
from trt_infer_ros.bags.contents import Topic
from trt_infer_ros.errors import FrameError, SetupError
from trt_infer_ros.text import printable, some
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields

_MOST_TRIED = 10  # messages
_RESULTS = ("annotated", "masks", "labels", "depth", "relative_depth", "tensors")
_DEPTH_ENCODING = re.compile(r"16UC1|32FC1|64FC1|.*Depth")
_DEPTH_WORDS = ("depth", "disparity")
_PICTURE_WORDS = re.compile(r"ir|infra\d*|infrared|thermal|intensity|amplitude")


def camera_topics(bag: Bag) -> list[Topic]:
    """The image topics, without depth and the results of an earlier run. Never empty."""
    images = bag.image_topics()
    encodings = {topic.name: _encoding(bag, topic) for topic in images}
    possible = []
    for topic in images:
        if not _is_result(topic, images) and not _is_named_depth(topic.name, encodings[topic.name]):
            possible.append(topic)
    if not possible:
        names = some([printable(topic.name) for topic in images])
        raise SetupError(
            f"the bag holds depth, on {names}, but no pictures.\nRecord the camera's own topic too."
        )
    cameras = [topic for topic in possible if not _DEPTH_ENCODING.match(encodings[topic.name])]
    return cameras or possible  # infrared may come as 16UC1, and its frames' error says what to set


def holds_depth(bag: Bag, topic: Topic) -> bool:
    """By its encoding alone."""
    return bool(_DEPTH_ENCODING.match(_encoding(bag, topic)))


def _is_result(topic: Topic, others: Sequence[Topic]) -> bool:
    for other in others:
        if not topic.name.startswith(f"{other.name}/"):
            continue
        below = topic.name.removeprefix(f"{other.name}/")
        below_model = below.split("/")[1:2]  # of several models, each has its name in between
        if below.startswith(_RESULTS) or set(below_model) & set(_RESULTS):
            return True
    return False


def _is_named_depth(name: str, encoding: str) -> bool:
    """Only the name tells depth in mono16 from infrared: /depth_camera/ir/image is a camera."""
    if not (encoding.startswith("mono16") or _DEPTH_ENCODING.match(encoding)):
        return False
    for word in reversed(re.split("[/_]", name.lower())):
        if any(each in word for each in _DEPTH_WORDS):
            return True
        if _PICTURE_WORDS.fullmatch(word):
            return False
    return False


def _encoding(bag: Bag, topic: Topic) -> str:
    """That of the first message that can be read. Without one, the name may tell."""
    for message in islice(bag.messages([topic.name]), _MOST_TRIED):
        with suppress(FrameError):
            if topic.compressed:
                return CompressedFields.read(message.data).format
            return ImageFields.read(message.data).encoding
    if topic.name.endswith("/compressedDepth"):
        return "compressedDepth"
    return ""
