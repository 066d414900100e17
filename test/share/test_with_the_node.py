"""An rclpy driver under `trt-infer share`, a real node, and other subscribers."""

import signal
import sys
from collections import Counter
from pathlib import Path

import pytest
from support.models import assert_finds, colour_yolo

pytest.importorskip("rclpy")
from sensor_msgs.msg import Image
from std_msgs.msg import Int32
from support.ros import detections_of
from vision_msgs.msg import Detection2DArray, Detection3DArray

from trt_infer_ros.transport.shared.address import socket_path

pytestmark = pytest.mark.ros

DRIVER = Path(__file__).with_name("driver.py")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return colour_yolo(tmp_path_factory.mktemp("models") / "small.onnx", size=(64, 64))


def start_driver(peer, *words, shares=True):
    prefix = ("-m", "trt_infer_ros", "share", "--", sys.executable) if shares else ()
    return peer.run(*prefix, DRIVER, peer.namespace, *words)


def is_shared(status):
    return status["source"] == "shared memory"


def wait_for_more(peer, messages, count=10):
    wanted = len(messages) + count
    peer.wait(lambda: len(messages) >= wanted)
    return messages[-count:]


def test_images_jpeg_and_depth_leave_dds_and_other_subscribers_still_get_them(peer, model):
    driver = start_driver(peer, "cam")
    peer.start_node(model=model, image_topics="[image, jpeg]", depth_topics="[depth, none]")
    for topic in ("image", "jpeg", "depth"):
        peer.status(topic, is_shared)
        peer.wait(lambda topic=topic: not peer.node.count_subscribers(f"{peer.namespace}/{topic}"))
    for topic in ("image", "jpeg"):
        answer = wait_for_more(peer, peer.listen(Detection2DArray, f"{topic}/detections"))[-1]
        assert_finds(detections_of(answer), {"red": (8, 8, 40, 32)})
    (placed,) = wait_for_more(peer, peer.listen(Detection3DArray, "image/detections_3d"))[
        -1
    ].detections
    assert placed.results[0].pose.pose.position.z == pytest.approx(2, abs=0.01)
    image = wait_for_more(peer, peer.listen(Image, "image"))[-1]
    assert (image.encoding, image.header.frame_id, sum(image.data)) == ("bgr8", "cam", 255 * 768)
    driver.send_signal(signal.SIGINT)
    driver.wait(60)
    assert not socket_path(f"{peer.namespace}/image").exists()


@pytest.mark.parametrize("shares", [False, True], ids=["plain", "under share too"])
def test_a_topic_s_second_publisher_is_answered_too_and_each_frame_once(peer, model, shares):
    start_driver(peer, "first")
    peer.start_node(model=model)
    peer.status("image", is_shared)
    answers = peer.listen(Detection2DArray, "image/detections")
    start_driver(peer, "second", shares=shares)

    def both_are_answered():
        recent = Counter(each.header.frame_id for each in wait_for_more(peer, answers, 20))
        return min(recent["first"], recent["second"]) >= 5

    peer.wait(both_are_answered)
    assert len({str(each.header) for each in answers}) == len(answers)
    assert peer.status("image", is_shared).number("duplicates") > 0


def test_a_driver_s_matched_event_tells_it_that_the_node_has_died(peer, model):
    pytest.importorskip("rclpy.event_handler", reason="Humble has no such event")
    counts = peer.listen(Int32, "matched")
    start_driver(peer, "cam")
    node = peer.start_node(model=model)
    peer.status("image", is_shared)
    peer.wait(lambda: not peer.node.count_subscribers(f"{peer.namespace}/image"))
    wait_for_more(peer, peer.listen(Detection2DArray, "image/detections"))
    assert wait_for_more(peer, counts)[-1].data == 1
    peer.processes.remove(node)
    node.kill()
    node.wait()
    peer.wait(lambda: counts[-1].data == 0)
