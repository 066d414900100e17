"""Frames in shared memory, through a real node."""

import itertools
import time
from collections import Counter
from functools import partial

import cv2
import numpy as np
import pytest
from sensor_msgs.msg import Image
from support.encodings import encode
from support.models import assert_finds, scene
from support.ros import answer_to
from support.shared import send_fields
from vision_msgs.msg import Detection2DArray

from trt_infer_ros import FramePublisher

pytestmark = pytest.mark.ros

BOXES = {"red": (30, 60, 210, 180), "blue": (300, 240, 420, 390)}
PICTURE = scene(640, 480, **BOXES)
_names = (f"shared_{n}" for n in itertools.count())


def test_a_camera_moves_between_dds_and_its_ring_and_no_frame_is_answered_twice(peer, colour_model):
    peer.start_node(model=colour_model)
    assert_finds(peer.detect(encode(PICTURE, "bgr8")), BOXES)
    assert peer.status("image")["source"] == "dds"
    answers, topic = peer.listen(Detection2DArray, "image/detections"), f"{peer.namespace}/image"
    answers.clear()
    peer.unplug()
    for _ in range(3):
        with FramePublisher("image", node=peer.node) as frames:

            def has_left_dds(frames=frames):
                frames.publish(PICTURE, frame_id=next(_names))
                peer.spin(0.02)
                return frames.readers and not peer.node.count_subscribers(topic)

            peer.wait(has_left_dds)
            found = answer_to(peer, partial(frames.publish, PICTURE))
            assert_finds(found, BOXES)
            status = peer.status("image")
            assert status["source"] == "shared memory" and "transport_p50_ms" in status
        peer.wait(lambda: peer.node.count_subscribers(topic))
    times = Counter((each.header.frame_id, each.header.stamp.nanosec) for each in answers)
    assert max(times.values()) == 1
    assert_finds(peer.detect(encode(PICTURE, "rgb8")), BOXES)
    status = peer.status("image", lambda status: status["in_flight"] == "0")
    dropped = sum(status.number(key) for key in status if key.startswith("dropped_"))
    assert status.number("received") == status.number("published") + dropped
    assert status["source"] == "dds" and peer.status("cpu")["shared_frames"] == "cpu"


def test_encodings_sizes_jpeg_and_annotated_pictures(peer, colour_model):
    with FramePublisher(f"{peer.namespace}/image") as frames:
        peer.start_node(model=colour_model)
        pictures = peer.listen(Image, "image/annotated")
        for encoding, size in [("rgb8", (642, 480)), ("nv12", (1920, 1080)), ("yuyv", (640, 480))]:
            picture = scene(*size, **BOXES)
            send = partial(send_fields, frames, picture, encoding, padding=6)
            assert_finds(answer_to(peer, send), BOXES)
        jpeg = cv2.imencode(".jpg", PICTURE, [cv2.IMWRITE_JPEG_QUALITY, 98])[1].tobytes()
        found = answer_to(peer, partial(frames.publish, jpeg, encoding="jpeg"))
        assert_finds(found, BOXES)
        frames.publish(jpeg[:2000], encoding="jpeg")
        peer.status("image", lambda status: status.number("dropped_undecodable") == 1)
        drawn = np.frombuffer(peer.wait(lambda: pictures)[-1].data, np.uint8)
        assert (drawn.reshape(PICTURE.shape) == PICTURE).mean() > 0.9
        assert peer.status("image")["decoder"] == "cpu"


def test_off_keeps_to_dds_and_a_disabled_camera_lets_go_of_its_ring(peer, colour_model):
    with FramePublisher("image", node=peer.node) as frames:
        # ROS reads a bare "off" as false.
        peer.start_node("-r", "__node:=other", model=colour_model, shared_frames="off")
        found = answer_to(peer, partial(frames.publish, PICTURE))
        assert_finds(found, BOXES)
        assert frames.readers == 0
        peer.start_node(model=colour_model, detection_topics="second")
        peer.wait(lambda: frames.readers == 1)
        assert "sent none yet" in peer.status("image").message
        frames.publish(PICTURE, stamp_ns=time.time_ns())
        peer.status("image", lambda status: status["published"] == "1")
        assert peer.set("disabled_topics", "image").successful
        peer.wait(lambda: frames.readers == 0)
        assert peer.set("disabled_topics", "").successful
        peer.wait(lambda: frames.readers == 1)


def test_a_camera_without_stamps_loses_no_frame_as_it_changes_to_shared_frames(peer, colour_model):
    peer.start_node(model=colour_model, reliability="reliable")
    small = scene(64, 48)
    message = Image(width=64, height=48, step=192, encoding="bgr8", data=small.tobytes())
    peer.ask(message)
    answers = peer.listen(Detection2DArray, "image/detections")

    def is_answered(send):
        before = len(answers)
        time.sleep(0.03)
        send()
        return peer.wait(lambda: len(answers) > before)

    with FramePublisher(f"{peer.namespace}/image") as frames:
        peer.wait(lambda: frames.readers)
        assert all(is_answered(partial(peer.camera().publish, message)) for _ in range(5))
        assert all(is_answered(partial(frames.publish, small, stamp_ns=0)) for _ in range(5))
    assert peer.status("image")["duplicates"] == "0"
