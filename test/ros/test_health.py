"""What a real node says of a camera that cannot see, and of a second node on it."""

import signal
from itertools import pairwise

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import DurabilityPolicy, QoSProfile
from support.encodings import encode
from support.models import scene
from support.ros import image_message
from vision_msgs.msg import Detection2DArray

pytestmark = pytest.mark.ros

LATCHED = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
RED = scene(160, 120, red=(20, 20, 80, 80))
NOISE = np.random.default_rng(0)


def health_becomes(peer, word, picture=None):
    """Sends the picture, with a camera's noise, until the latest health is that word."""
    healths = peer.listen(DiagnosticStatus, "image/health", LATCHED)

    def is_there():
        if picture is not None:
            noisy = picture ^ NOISE.integers(0, 2, picture.shape, np.uint8)
            peer.camera().publish(image_message(encode(noisy, "bgr8")))
            peer.spin(0.03)
        return healths and healths[-1].message.partition(":")[0] == word

    peer.wait(is_there)
    return healths[-1]


def test_a_camera_s_health_from_the_node_s_start_to_its_end(peer, colour_model):
    node = peer.start_node(model=colour_model)
    assert ord(health_becomes(peer, "ok", RED).level) == 0
    for word, level in (("dark", 0), ("blinded", 255)):
        assert ord(health_becomes(peer, word, np.full_like(RED, level)).level) == 2
    assert peer.detect(encode(RED, "bgr8"))
    health_becomes(peer, "ok", RED)

    health = health_becomes(peer, "no_frames")
    assert ord(health.level) == 2 and "stopped" in health.message
    status = peer.status("image")
    assert (status.level, status["health"]) == (2, "no_frames")
    assert health.name == f"trt_infer: {peer.namespace}/image"

    assert peer.set("disabled_topics", "image").successful
    assert ord(health_becomes(peer, "disabled").level) == peer.status("image").level == 1
    node.send_signal(signal.SIGINT)
    assert node.wait(60) == 0
    peer.processes.clear()
    assert "stopped" in health_becomes(peer, "idle").message

    messages = [each.message for each in peer.received["image/health"]]
    assert all(f"health of {peer.namespace}/image: {each}" in peer.log for each in messages)
    assert all(a != b for a, b in pairwise(messages))
    assert "starting: the model is loading" in peer.log


def test_a_second_node_cannot_take_the_first_one_s_results(peer, colour_model):
    first = peer.start_node(model=colour_model, stale_timeout_s=600)
    health_becomes(peer, "ok", RED)
    assert peer.start_node(model=colour_model).wait(120) == 2
    assert f"already answers {peer.namespace}/image on {peer.namespace}/image/detec" in peer.log
    peer.processes.reverse()
    healths = peer.received["image/health"]
    heard = len(healths)
    peer.spin(0.5)
    of_a_start = "starting", "model_failed", "idle"
    assert not any(each.message.startswith(of_a_start) for each in healths[heard:])

    other = {"detection_topics": "faces", "stale_timeout_s": 0.5}
    peer.start_node("-r", "__node:=other", model=colour_model, **other)
    assert peer.detect(encode(RED, "bgr8"), results="faces")
    peer.wait(lambda: sum("no frame for over 0.5" in each.message for each in healths) >= 3)
    first.kill()
    first.wait()
    peer.start_node(model=colour_model)  # as a respawn does, while the graph still has the first
    assert peer.detect(encode(RED, "bgr8"))
    assert "publishes on" not in peer.log


def test_another_publisher_of_the_results_is_named(peer, colour_model):
    peer.start_node(model=colour_model, stale_timeout_s=600)
    peer.node.create_publisher(Detection2DArray, "image/detections", 1)
    health_becomes(peer, "ok", RED)
    status = peer.status("image", lambda status: "publishes on" in status.message)
    assert status.level == 1 and status.message.startswith(f"{peer.namespace}/peer")


def test_a_node_that_stood_still_does_not_blame_its_camera_at_once(peer, colour_model):
    node = peer.start_node(model=colour_model, stale_timeout_s=2)
    health_becomes(peer, "ok", RED)
    healths = peer.received["image/health"]
    peer.detect(encode(RED, "bgr8"))
    node.send_signal(signal.SIGSTOP)
    peer.spin(2.5)
    heard = len(healths)
    node.send_signal(signal.SIGCONT)
    health_becomes(peer, "no_frames")
    assert not healths[heard].message.startswith("no_frames")
