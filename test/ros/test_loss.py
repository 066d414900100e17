"""A real node that loses frames, because it is frozen or because DDS has default settings."""

import os
import signal
import time

import cv2
import pytest
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image
from support.encodings import encode
from support.models import colour_yolo, scene
from support.ros import image_message
from vision_msgs.msg import Detection2DArray

from benchmarks.driver import Way, running_driver

pytestmark = pytest.mark.ros

PICTURE = scene(64, 48, red=(8, 8, 40, 32))
PERIOD_S = 0.05


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return colour_yolo(tmp_path_factory.mktemp("models") / "small.onnx", size=(64, 64))


def message_of(kind):
    if kind is Image:
        return image_message(encode(PICTURE, "bgr8"))
    return CompressedImage(format="jpeg", data=cv2.imencode(".jpg", PICTURE)[1].tobytes())


def send_steadily(camera, message, frames):
    """On the beat, even if this process is kept waiting."""
    for _ in range(frames):
        time.sleep(PERIOD_S - time.time() % PERIOD_S)
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(time.time_ns(), 10**9)
        camera.publish(message)


def lose_some(peer, node, camera, message):
    """A frozen node's queue overflows. Repeated, as a busy machine can blur Cyclone's rhythm."""

    def is_warned():
        send_steadily(camera, message, 12)
        node.send_signal(signal.SIGSTOP)
        send_steadily(camera, message, 14)
        node.send_signal(signal.SIGCONT)
        send_steadily(camera, message, 12)
        return "trt-infer share" in peer.log and "of the last" in peer.log

    peer.wait(is_warned)


@pytest.mark.parametrize("kind", [Image, CompressedImage])
def test_loss_from_a_best_effort_camera_is_a_warning_and_one_line(peer, model, kind):
    node = peer.start_node(model=model, stale_timeout_s=60)
    camera = peer.camera(
        kind=kind, qos=QoSProfile(depth=5, reliability=ReliabilityPolicy.BEST_EFFORT)
    )
    peer.ask(message := message_of(kind))
    lose_some(peer, node, camera, message)
    peer.spin(0.2)
    camera.publish(message)
    status = peer.status("image", lambda status: status.message.startswith("losing frames"))
    assert status.level == 1 and "publish reliably" in status.message
    assert status.number("missed") > 1 and status["reliability"] == "best_effort"
    assert status["health"] == "losing_frames" and peer.log.count("of the last") == 1


def test_a_silence_amid_heavy_loss_is_blamed_on_dds_until_the_camera_goes(peer, model):
    node = peer.start_node(model=model, reliability="best_effort")
    message = message_of(Image)
    peer.ask(message)
    camera = peer.camera()

    def is_blamed():
        lose_some(peer, node, camera, message)
        status = peer.status("image", lambda each: each["health"] == "no_frames")
        return "trt-infer share" in status.message and "cable" not in status.message

    peer.wait(is_blamed)
    peer.unplug()
    peer.status("image", lambda each: "its publisher is gone" in each.message)


def test_a_reliable_camera_is_read_reliably_after_loss_and_no_frame_is_answered_twice(peer, model):
    node = peer.start_node(model=model)
    peer.ask(message := message_of(Image))
    assert peer.status("image")["reliability"] == "best_effort"

    def is_reliable():
        lose_some(peer, node, peer.camera(), message)
        return "reliably from now on" in peer.log

    peer.wait(is_reliable)
    send_steadily(peer.camera(), message, 30)
    topic = f"{peer.namespace}/image"

    def readers():
        found = peer.node.get_subscriptions_info_by_topic(topic)
        return [each.qos_profile.reliability for each in found]

    peer.wait(lambda: readers() == [ReliabilityPolicy.RELIABLE])
    peer.ask(message_of(Image))
    stamps = [str(each.header) for each in peer.listen(Detection2DArray, "image/detections")]
    assert len(stamps) > 30 and len(set(stamps[-30:])) == 30

    assert peer.set("disabled_topics", "image").successful
    peer.wait(lambda: not readers())
    assert peer.set("disabled_topics", "").successful
    assert peer.wait(readers) == [ReliabilityPolicy.RELIABLE], "it need not lose frames again"

    peer.unplug()
    peer.camera(qos=QoSProfile(depth=5, reliability=ReliabilityPolicy.BEST_EFFORT))
    assert peer.ask(message_of(Image)).detections


def test_a_1080p_driver_with_default_settings_on_the_node_s_one_core_is_answered(
    peer, model, tmp_path
):
    node = peer.start_node(model=model)
    answers = peer.listen(Detection2DArray, "image/detections")
    pictures = [scene(1920, 1080, red=(0, 0, 600, 600))]
    way = Way(shares=False, has_profile=False)
    with running_driver(tmp_path, f"{peer.namespace}/image", pictures, way) as driver:
        peer.wait(lambda: "ready:" in peer.log and peer.node.count_publishers("image"))
        for pid in (node.pid, driver.pid):
            for thread in os.listdir(f"/proc/{pid}/task"):
                os.sched_setaffinity(int(thread), [min(os.sched_getaffinity(0))])
        print(5, 1000, file=driver.stdin)

        def the_last_20_were_sent_in_a_row():
            stamps = [a.header.stamp.sec + a.header.stamp.nanosec / 1e9 for a in answers[-20:]]
            return len(stamps) == 20 and stamps[-1] - stamps[0] < 19.5 / 5

        try:
            peer.wait(the_last_20_were_sent_in_a_row)
        finally:
            driver.kill()
