"""Small bags, and reading what `trt-infer process` makes of them."""

import json

import cv2
import pytest
import yaml

from support.encodings import encode
from support.models import scene
from trt_infer_ros.bags import BagWriter
from trt_infer_ros.bags.contents import COMPRESSED_IMAGE, IMAGE
from trt_infer_ros.transport.messages.cdr import Header, Writer
from trt_infer_ros.transport.messages.image import write_compressed_image, write_image

START_NS, STEP_NS = 1_700_000_000 * 10**9, 10**8


def picture(number):
    left = 4 * (number % 20)
    return scene(160, 120, red=(left, 16, left + 40, 64))


def header_of(number):
    return Header.at(START_NS + number * STEP_NS, b"cam")


def make_bag(path, frames=12, *, jpeg=True, bad=()):
    with BagWriter(path) as bag:
        for number in range(frames):
            header, time_ns = header_of(number), START_NS + number * STEP_NS + 5
            data = write_image(header, encode(picture(number), "rgb8"))
            bag.write("/cam/image", IMAGE, time_ns, data[:99] if number in bad else data)
            bag.write(
                "/notes", "std_msgs/msg/String", time_ns + 1, Writer().string(b"hi").message()
            )
            if jpeg:
                data = cv2.imencode(".jpg", picture(number + 1), [cv2.IMWRITE_JPEG_QUALITY, 99])[1]
                data = write_compressed_image(header, data.tobytes(), "jpeg")
                bag.write("/rear/compressed", COMPRESSED_IMAGE, time_ns + 2, data)
    return path


def read_independently(path):
    """By topic: each message with its time, decoded by the definitions in the bag alone."""
    highlevel, topics = pytest.importorskip("rosbags.highlevel"), {}
    with highlevel.AnyReader(list(path.glob("*.mcap"))) as reader:
        for link, time_ns, data in reader.messages():
            topics.setdefault(link.topic, []).append(
                (time_ns, reader.deserialize(data, link.msgtype))
            )
    return topics


def offers_in(path):
    """By topic: the QoS that Humble's rosbag2 reads, which needs every field, and numbers."""
    info = yaml.safe_load((path / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    topics = [entry["topic_metadata"] for entry in info["topics_with_message_count"]]
    listed = {topic["name"]: topic["offered_qos_profiles"] for topic in topics}
    with next(path.glob("*.mcap")).open("rb") as file:
        channels = pytest.importorskip("mcap.reader").make_reader(file).get_summary().channels
    assert listed == {c.topic: c.metadata["offered_qos_profiles"] for c in channels.values()}
    offers = {name: yaml.safe_load(text) or [] for name, text in listed.items()}
    for offer in (offer for each in offers.values() for offer in each):
        for name in ("history", "depth", "reliability", "durability", "liveliness"):
            assert isinstance(offer[name], int)
        for name in ("deadline", "lifespan", "liveliness_lease_duration"):
            assert offer[name].keys() == {"sec", "nsec"}
        assert isinstance(offer["avoid_ros_namespace_conventions"], bool)
    return offers


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def frames_in(path):
    if path.suffix == ".mp4":
        return cv2.VideoCapture(str(path)).get(cv2.CAP_PROP_FRAME_COUNT)
    if path.suffix:
        return len(lines_of(path) if path.suffix == ".jsonl" else json.loads(path.read_text()))
    return len(read_independently(path)["/cam/image/detections"])
