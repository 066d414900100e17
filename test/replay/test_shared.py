"""Bags through the real node, as shared frames. Limits are wide: the machine may be busy."""

import json
from pathlib import Path

import cv2
import pytest
from support.encodings import encode
from support.models import scene

from trt_infer_ros import FramePublisher
from trt_infer_ros.bags import BagWriter
from trt_infer_ros.bags.contents import COMPRESSED_IMAGE, IMAGE
from trt_infer_ros.errors import SetupError
from trt_infer_ros.replay import assert_replay_passes
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_compressed_image, write_image
from trt_infer_ros.transport.shared.address import socket_path

pytestmark = pytest.mark.ros

PATIENT = {"max_slip_ms": 5000, "max_loss": 1}
DAMAGED = 3


def jpeg_message(picture, format="rgb8; jpeg compressed bgr8"):
    jpeg = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 98])[1].tobytes()
    return write_compressed_image(Header(), jpeg, format)


@pytest.fixture(scope="module")
def mixed_bag(tmp_path_factory):
    """A red box moves 16 pixels a frame. One raw frame is cut short."""
    with BagWriter(tmp_path_factory.mktemp("bags") / "bag") as bag:
        for place in range(6):
            picture = scene(160, 160, red=(16 * place, 16, 16 * place + 64, 96))
            raw = write_image(Header(0, 0, b"\xff" * 300), encode(picture, "rgb8"))
            time_ns = 10**18 + place * 10**9 // 4
            bag.write("/raw", IMAGE, time_ns, raw[:1000] if place == DAMAGED else raw)
            bag.write("/jpeg/compressed", COMPRESSED_IMAGE, time_ns, jpeg_message(picture))
    return bag.path


def test_a_launch_plays_raw_and_jpeg_and_accounts_for_every_frame(
    mixed_bag, small_model, peer, tmp_path
):
    file = tmp_path / "report.json"
    arguments = {"bag": mixed_bag, "model": small_model, "device": "cpu", "report": file}
    assert peer.launch("replay", shared_frames="true", **arguments, **PATIENT).wait(300) == 0
    report = json.loads(file.read_text())
    assert (report["format_version"], report["shared_frames"]) == (1, True)
    assert "played as shared frames" in peer.log
    for camera in report["cameras"]:
        lost = int(camera["topic"] == "/raw")
        assert (camera["sent"], camera["lost_in_transport"]) == (6, lost)
        assert camera["answered"] + camera["dropped_by_node"] == 6 - lost
        assert camera["stage_ms"]["take"]["max"] == 0 < camera["stage_ms"]["inference"]["p50"]
        frames = report["detections"][camera["topic"]]
        assert len(frames) == camera["answered"] > 0
        for place, ((label, _, *box),) in frames.items():
            left = 16 * int(place)
            assert (label, box) == ("red", pytest.approx([left, 16, left + 64, 96], abs=1))
    (warning,) = report["warnings"]
    assert warning.startswith("'/raw': 1 frames could not be shared")
    assert "camera_source" not in json.dumps(report["advice"])


def test_an_attached_node_gives_the_same_boxes_either_way(small_bag, small_model, peer, tmp_path):
    node, topic = peer.start_node(model=small_model), f"{peer.namespace}/image"
    options = {"attach": True, "remap": {"/image": topic}, "pid": node.pid, **PATIENT}
    shared = assert_replay_passes(small_bag, shared_frames=True, report=tmp_path / "r", **options)
    assert shared["received"] == shared["sent"] == 6 and not socket_path(topic).exists()
    over_dds = assert_replay_passes(
        small_bag, shared_frames=False, baseline=tmp_path / "r", max_regression=1e6, **options
    )
    assert over_dds["shared_frames"] is False
    assert "played over DDS, and in the baseline as shared frames" in over_dds["warnings"][0]

    with FramePublisher(topic), pytest.raises(SetupError, match="another camera already offers"):
        assert_replay_passes(small_bag, shared_frames=True, **options)


def test_detectors_that_read_no_shared_frames_are_named(small_bag, small_model, peer):
    ours, theirs = (f"{peer.namespace}/{name}" for name in ("image", "rgb"))
    peer.start_node(model=small_model, shared_frames="off")
    peer.run(Path(__file__).with_name("foreign_detector.py"), theirs, f"{theirs}/detections")
    peer.status("image")
    peer.wait(lambda: peer.node.count_subscribers(theirs))
    for topic, words in ((ours, "shared_frames:=auto"), (theirs, "another package's")):
        with pytest.raises(SetupError, match=f"(?s)no node reads the shared frames.*{words}"):
            assert_replay_passes(
                small_bag, attach=True, remap={"/image": topic}, shared_frames=True, timeout=8
            )


def test_parameters_that_turn_them_off_are_refused(replay, small_bag, tmp_path):
    (tmp_path / "robot.yaml").write_text("/**: {ros__parameters: {shared_frames: off}}")
    done = replay("--shared-frames", small_bag, "--params-file", tmp_path / "robot.yaml")
    assert done.returncode == 2 and "turns shared_frames off" in done.stderr


@pytest.mark.parametrize("format", ["png", "bayer_rggb8; jpeg compressed bayer_rggb8"])
def test_pictures_that_would_be_misread_are_refused(replay, tmp_path, format):
    picture = scene(32, 32)
    png = write_compressed_image(Header(), cv2.imencode(".png", picture)[1].tobytes(), "png")
    with BagWriter(tmp_path / "bag") as bag:
        message = png if format == "png" else jpeg_message(picture[..., 0], format)
        bag.write("/image/compressed", COMPRESSED_IMAGE, 1, message)
    done = replay(bag.path, "--shared-frames")
    assert done.returncode == 2
    assert "cannot be played as shared frames" in done.stderr and format in done.stderr
