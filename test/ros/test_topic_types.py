"""The node reads the type that a camera's topic has, whatever its name."""

import array
import itertools

import cv2
import pytest
from sensor_msgs.msg import CompressedImage, Image
from support.encodings import encode
from support.models import assert_finds, scene
from support.ros import Peer, detections_of, image_message

pytestmark = pytest.mark.ros

BOXES = {"red": (30, 60, 210, 180), "blue": (300, 240, 420, 390)}
SCENE = encode(scene(640, 480, **BOXES), "bgr8")
PNG = array.array("B", cv2.imencode(".png", SCENE.pixels)[1].tobytes())
_numbers = itertools.count()


def assert_answered(peer, topic, kind):
    message = image_message(SCENE) if kind is Image else CompressedImage(format="png", data=PNG)
    message.header.frame_id = f"{kind.__name__}_{next(_numbers)}"
    assert_finds(detections_of(peer.ask(message, topic)), BOXES)


def test_cameras_that_start_first_start_later_and_are_replaced(peer, colour_model):
    early = {"early_compressed": CompressedImage, "early/compressed": Image}
    late = {"late_compressed": CompressedImage, "late/compressed": Image}
    for topic, kind in early.items():
        peer.node.create_publisher(kind, topic, 1)
    peer.start_node(model=colour_model, image_topics=f"[{', '.join(early | late)}]")
    for topic, kind in (early | late).items():
        assert_answered(peer, topic, kind)
    for kinds in ((Image, CompressedImage), (CompressedImage, Image)):
        for topic in late:
            peer.unplug(topic)
        for topic, kind in zip(late, kinds, strict=True):
            assert_answered(peer, topic, kind)
    assert "dropped_malformed" not in peer.status("late_compressed")
    assert "Traceback" not in peer.log


def test_a_silent_camera_of_the_other_type_does_not_hold_the_topic(peer, colour_model, tmp_path):
    """A camera that was killed stays in the graph until its lease runs out."""
    other = Peer(tmp_path)
    try:
        other.node.create_publisher(Image, f"{peer.namespace}/image", 1)
        peer.start_node(model=colour_model, stale_timeout_s=60)
        peer.status("image", lambda each: each.message.startswith("matched but silent"))
        assert_answered(peer, "image", CompressedImage)
        peer.node.create_timer(0.2, lambda: peer.camera().publish(CompressedImage(data=PNG)))
        status = peer.status("image", lambda each: each.message.startswith("receiving"))
        assert status.level >= 1 and "also published as Image" in status.message
    finally:
        other.close()
