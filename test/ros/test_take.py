import ctypes
import gc
import os
from functools import partial
from types import SimpleNamespace

import psutil
import pytest
from rclpy.duration import Duration
from rclpy.serialization import serialize_message
from rclpy.utilities import get_rmw_implementation_identifier
from sensor_msgs.msg import CompressedImage, Image
from support.encodings import encode
from support.models import scene
from support.ros import image_message

from trt_infer_ros.errors import FrameError
from trt_infer_ros.ros.node.dds_topic import DdsTopic
from trt_infer_ros.ros.rcl import c_image
from trt_infer_ros.ros.rcl import take as taking
from trt_infer_ros.ros.rcl.subscription import NotForExecutors
from trt_infer_ros.transport.loss import RecentLoss
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import (
    CompressedFields,
    ImageFields,
    read_image,
    write_image,
)

pytestmark = pytest.mark.ros


def taker_for(peer, kind=Image):
    group = NotForExecutors()
    subscription = peer.node.create_subscription(
        kind, "image", lambda _: None, 5, callback_group=group
    )
    return taking.MessageTaker(subscription)


@pytest.mark.parametrize("through_rcl", [True, False])
def test_it_takes_what_was_sent_and_when(peer, monkeypatch, through_rcl):
    if not through_rcl:
        monkeypatch.setattr(c_image, "libraries", lambda: None)
    take = taker_for(peer)
    assert take() is None
    sent = [image_message(encode(scene(64, 48, red=(n, 0, 9, 9)), "bgr8")) for n in range(3)]
    sent[1].is_bigendian, sent[1].header.frame_id, sent[1].header.stamp.sec = 1, "räkä/相机", -5
    sent.append(Image())
    taken = []
    for message in sent:
        peer.camera().publish(message)
        taken.append(peer.wait(take))
    gc.collect()
    fields = [each.message if through_rcl else ImageFields.read(each.message) for each in taken]
    assert fields == [ImageFields.read(serialize_message(each)) for each in sent]
    assert 0 <= taken[0].sent_ns / 1e9 - sent[0].header.stamp.sec < 300


def test_a_compressed_image_is_taken_in_the_same_way(peer):
    take, sent = taker_for(peer, CompressedImage), CompressedImage(format="png", data=b"abc")
    sent.header.frame_id = "cam"
    peer.camera(kind=CompressedImage).publish(sent)
    assert peer.wait(take).message == CompressedFields(Header(0, 0, b"cam"), "png", b"abc")


def test_the_layout_decides_how_it_takes_and_the_distribution_s_name_does_not(monkeypatch, caplog):
    monkeypatch.delenv("ROS_DISTRO", raising=False)
    assert c_image.libraries.__wrapped__()

    class Shorter(ctypes.Structure):  # to which ROS's image is one with a field more
        _fields_ = [each for each in c_image.CImage._fields_ if each[0] not in ("height", "width")]

    monkeypatch.setattr(c_image, "CImage", Shorter)
    assert c_image.libraries.__wrapped__() is None
    assert "through rclpy, which is slower" in caplog.text


@pytest.mark.parametrize("status", taking.BAD_MESSAGE)
def test_an_error_for_one_message_as_rmw_zenoh_gives_does_not_end_the_camera(peer, status):
    take, good = taker_for(peer), write_image(Header(), encode(scene(64, 48), "mono8"))
    real, statuses = take._libraries, [status]

    def rcl_take(*arguments):
        result = real.rcl.rcl_take(*arguments)
        return statuses.pop() if statuses else result

    take._libraries = real._replace(rcl=SimpleNamespace(rcl_take=rcl_take))
    queue_up(peer, [good, good])
    assert [each.message for each in iter(take, None)] == [b"", ImageFields.read(good)]


DAMAGE = {
    "no header": lambda data: data[:8],
    "cut short": lambda data: data[:-100],
    "vast frame id": lambda data: data[:12] + b"\xff\xff\xff\x7f" + data[16:],
    "vast data": lambda data: data[: -64 * 48 - 4] + b"\xff\xff\xff\x7f" + data[-64 * 48 :],
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_bytes_that_are_no_image_are_reported_and_cost_no_other_frame(peer, damage):
    take, good = taker_for(peer), write_image(Header(), encode(scene(64, 48), "mono8"))
    peer.camera().publish(damage(good))
    with pytest.raises(FrameError) as refusal:
        read_image(peer.wait(take).message)
    assert refusal.value.reason == "malformed"
    peer.camera().publish(good)
    assert peer.wait(take).message == ImageFields.read(good)
    assert take() is None


def counting_taker_for(peer):
    """Gives each message with the count of those that were lost before it."""
    topic = DdsTopic(peer.node, "unused", print, RecentLoss(), compressed=False, reliability="auto")
    topic.close()
    return partial(topic._take, taker_for(peer))


@pytest.mark.parametrize(
    ("arrived", "lost", "next_reads"),
    [(2, 0, "best_effort"), (2, 1, "reliable"), (200, 1, "best_effort")],
)
def test_a_short_look_that_lost_a_frame_makes_the_next_reliable(peer, arrived, lost, next_reads):
    read = partial(DdsTopic, peer.node, "unused", print, compressed=False, reliability="auto")
    first = read(loss := RecentLoss())
    loss.lose(lost)
    for _ in range(arrived):
        loss.arrive()
    first.close()
    second = read(RecentLoss(), needs_reliability=first.needs_reliability)
    second.close()
    assert second.reliability == next_reads


def queue_up(peer, messages):
    """Everything is with the subscription before any of it is taken."""
    for message in messages:
        peer.camera().publish(message)
    assert peer.camera().wait_for_all_acked(Duration(seconds=10))


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_frame_that_waits_behind_such_bytes_is_kept_and_they_are_counted_once(peer, damage):
    take, good = counting_taker_for(peer), write_image(Header(), encode(scene(64, 48), "mono8"))
    taken = []
    for messages in ([good], [damage(good), good], [damage(good)], [good]):
        queue_up(peer, messages)
        taken += iter(take, None)
    assert [each.message for each, _ in taken if each.message] == [ImageFields.read(good)] * 3
    assert sum(missed + (not each.message) for each, missed in taken) == 2


@pytest.mark.parametrize("through_rcl", [True, False])
def test_frames_that_dds_discards_are_counted_where_it_numbers_them(peer, monkeypatch, through_rcl):
    if not through_rcl:
        monkeypatch.setattr(c_image, "libraries", lambda: None)
    is_told = through_rcl or os.environ["ROS_DISTRO"] >= "kilted"
    take, good = counting_taker_for(peer), write_image(Header(), encode(scene(64, 48), "mono8"))
    queue_up(peer, [good])
    assert take()[1] == 0
    for _ in range(8):
        queue_up(peer, [good])
    discarded = 3 if is_told and "fastrtps" in get_rmw_implementation_identifier() else 0
    assert [missed for _, missed in iter(take, None)] == [discarded, 0, 0, 0, 0]


def test_a_message_is_freed_with_its_last_view(peer):
    take, message = taker_for(peer), image_message(encode(scene(1280, 720), "bgr8"))

    def resident_after(frames):
        for _ in range(frames):
            peer.camera().publish(message)
            peer.wait(take)
        return psutil.Process().memory_info().rss

    before = resident_after(30)
    assert resident_after(60) - before < 20 * len(message.data)
