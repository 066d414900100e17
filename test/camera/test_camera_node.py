"""The camera node as a process, alone and through the real launch files."""

import os
import signal
from contextlib import closing
from functools import partial

import cv2
import numpy as np
import psutil
import pytest
from camera.reading import CALIBRATION
from support.models import assert_finds, scene

pytest.importorskip("rclpy")
from rclpy.serialization import serialize_message
from sensor_msgs.msg import CameraInfo, Image
from support.ros import detections_of
from vision_msgs.msg import Detection2DArray

from trt_infer_ros.ros.camera.calibration import read_calibration
from trt_infer_ros.ros.camera.publisher import CameraPublisher
from trt_infer_ros.ros.camera.source import Capture
from trt_infer_ros.transport.messages.image import read_image

pytestmark = pytest.mark.ros

BOXES = {"red": (30, 60, 210, 180), "blue": (300, 240, 420, 390)}
PICTURE = scene(640, 480, **BOXES)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    cv2.imwrite(str(tmp_path / "in/a.png"), PICTURE)
    (tmp_path / "front.yaml").write_text(CALIBRATION)
    return tmp_path / "in"


def start_camera(peer, *words):
    namespace = "--ros-args", "-r", f"__ns:={peer.namespace}"
    return peer.run("-m", "trt_infer_ros", "camera", *words, *namespace)


def same_header(some, others):
    return next(((a, b) for a in some for b in others if a.header == b.header), None)


def stamp_s(message):
    return message.header.stamp.sec + message.header.stamp.nanosec / 1e9


def test_a_subscriber_gets_paced_images_each_with_its_camera_info(peer, folder):
    images, infos = peer.listen(Image, "front/raw"), peer.listen(CameraInfo, "front/camera_info")
    flags = "--topic=front/raw", "--loop", "--rate=5", "--frame-id=lens", f"--group={os.getgid()}"
    camera = start_camera(peer, folder, *flags, f"--calibration={folder.parent}/front.yaml")
    image, info = peer.wait(lambda: same_header(images, infos))
    assert (image.encoding, image.header.frame_id) == ("bgr8", "lens")
    assert bytes(image.data) == PICTURE.tobytes()
    assert (info.width, info.height, info.distortion_model) == (640, 480, "plumb_bob")
    assert (info.k[2], info.p[5], info.r[8], info.d[2]) == (320.5, 491, 1, 0.001)
    peer.wait(lambda: len(infos) >= 8)
    assert stamp_s(infos[7]) - stamp_s(infos[0]) > 5 * 0.2
    camera.send_signal(signal.SIGTERM)
    assert camera.wait(60) == 0 and "Traceback" not in peer.log


def test_two_cameras_never_share_a_camera_info_topic(peer):
    def camera(name, focal_length):
        calibration = {"width": 8, "height": 8, "k": [focal_length] * 9}
        return CameraPublisher(peer.node, name, calibration=calibration)

    def heard(*cameras):
        """The focal lengths on each topic."""
        for each in infos.values():
            each.clear()
        for _ in range(3):
            for each in cameras:
                each.publish(Capture(each.frames.reserve(64), "mono8", 8, 8, 8, 64))
            peer.spin(0.1)
        return {topic: {info.k[0] for info in each} for topic, each in infos.items() if each}

    shared, of_left, of_right = "camera_info", "left/camera_info", "right/camera_info"
    infos = {topic: peer.listen(CameraInfo, topic) for topic in (shared, of_left, of_right)}
    with closing(camera("left", 1.0)) as left:
        peer.wait(lambda: heard(left) == {shared: {1}, of_left: {1}})
        with closing(camera("right", 2.0)) as right:
            peer.wait(lambda: heard(left, right) == {of_left: {1}, of_right: {2}})
        peer.wait(lambda: heard(left) == {shared: {1}, of_left: {1}})

        driver = peer.node.create_publisher(CameraInfo, shared, 5)
        peer.wait(lambda: heard(left) == {of_left: {1}})
        peer.node.create_publisher(Image, "left", 5)  # now it looks like our own last run
        peer.wait(lambda: heard(left) == {shared: {1}, of_left: {1}})
        peer.node.destroy_publisher(driver)


def test_a_second_camera_needs_no_discovery_to_leave_the_topic_alone(peer, monkeypatch):
    monkeypatch.setattr(peer.node, "count_publishers", lambda _: 1)
    shared, own = (peer.listen(CameraInfo, name) for name in ("camera_info", "b/camera_info"))
    with (
        closing(CameraPublisher(peer.node, "a", frame_id="a")) as first,
        closing(CameraPublisher(peer.node, "b", frame_id="b")) as second,
    ):
        while len(shared) < 5 or len(own) < 5:
            for camera in (first, second):
                camera.publish(Capture(camera.frames.reserve(64), "mono8", 8, 8, 8, 64))
            peer.spin(0.05)
    assert {info.header.frame_id for info in shared} == {"a"}


def test_a_camera_says_where_its_camera_info_is_when_another_has_its_topic(peer, folder):
    peer.node.create_publisher(CameraInfo, "camera_info", 5)
    peer.listen(Image, "left")  # a camera that nobody reads pauses
    start_camera(peer, folder, "--loop", "--topic=left")
    peer.wait(lambda: f"Read it from {peer.namespace}/left/camera_info" in peer.log)
    assert f"another camera publishes {peer.namespace}/camera_info too" in peer.log


def test_a_calibration_s_binning_and_region_are_published(peer, tmp_path):
    roi = "roi: {x_offset: 8, y_offset: 4, width: 32, height: 16, do_rectify: true}"
    (tmp_path / "a.yaml").write_text(f"{CALIBRATION}binning_x: 4\nbinning_y: 2\n{roi}")
    infos = peer.listen(CameraInfo, "camera_info")
    calibration = read_calibration(tmp_path / "a.yaml")
    with closing(CameraPublisher(peer.node, "image", calibration=calibration)) as camera:
        while not infos:
            camera.publish(Capture(camera.frames.reserve(64), "mono8", 8, 8, 8, 64))
            peer.spin(0.05)
    info = infos[0]
    assert (info.width, info.binning_x, info.binning_y, info.k[0]) == (640, 4, 2, 500)
    assert (info.roi.x_offset, info.roi.height, info.roi.do_rectify) == (8, 16, True)


def test_a_recording_waits_for_its_reader_and_then_ends(peer, folder):
    camera = start_camera(peer, folder, "--wait-for-reader")
    peer.wait(lambda: "waiting for a reader" in peer.log)
    assert "publishing" not in peer.log
    peer.listen(Image, "image")
    assert camera.wait(60) == 0 and "640x480 bgr8" in peer.log


def test_a_calibration_for_another_size_is_a_bad_set_up(peer, folder):
    camera = start_camera(
        peer, folder, "--size=320x240", f"--calibration={folder.parent}/front.yaml"
    )
    assert camera.wait(120) == 2 and "the calibration is for 640x480" in peer.log


def test_frames_of_another_size_are_not_given_the_calibration(peer, folder):
    cv2.imwrite(str(folder / "b.png"), scene(64, 48))
    infos = peer.listen(CameraInfo, "camera_info")
    start_camera(peer, folder, "--loop", f"--calibration={folder.parent}/front.yaml")
    peer.wait(lambda: len({each.width for each in infos}) == 2)
    assert {(each.width, each.k[0]) for each in infos} == {(640, 500), (64, 0)}
    assert "camera_info says uncalibrated" in peer.log


def test_one_launch_is_a_whole_pipeline_and_respawns_its_camera(peer, folder, colour_model):
    parameters = folder.parent / "params.yaml"
    parameters.write_text("/**:\n  ros__parameters:\n    image_topics: [front/raw, rear/raw]\n")
    launch = peer.launch(
        "cpu",
        model=colour_model,
        params_file=parameters,
        respawn="true",
        camera_source=folder,
        camera_loop="true",
        camera_calibration=folder.parent / "front.yaml",
    )
    answers = peer.listen(Detection2DArray, "front/raw/detections")
    infos = peer.listen(CameraInfo, "front/camera_info")
    answer, info = peer.wait(lambda: same_header(answers, infos))
    assert_finds(detections_of(answer), BOXES)
    assert info.k[0] == 500
    peer.status("front/raw", lambda status: status["source"] == "shared memory")
    (camera,) = (p for p in psutil.Process(launch.pid).children() if str(folder) in p.cmdline())
    camera.kill()
    peer.wait(lambda: peer.log.count("from shared memory") == 2)
    os.killpg(launch.pid, signal.SIGINT)
    assert launch.wait(60) == 0 and "Traceback" not in peer.log


def test_a_gstreamer_pipeline_is_one_launch_argument(gst, peer, colour_model):
    source = "gst:videotestsrc is-live=true pattern=red ! video/x-raw, format=(string)NV12"
    camera = {"camera_source": source, "camera_size": "320x240", "camera_rate": 5}
    peer.launch("orin_dla", model=colour_model, device="cpu", **camera)
    answers = peer.listen(Detection2DArray, "image/detections")
    assert_finds(detections_of(peer.wait(lambda: answers)[0]), {"red": (0, 0, 320, 240)})
    images = peer.listen(Image, "image")
    image = peer.wait(lambda: images)[0]
    assert image.encoding == "nv12" and np.ptp(image.data[: 320 * 240]) == 0


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("cpu", {"camera_source": "/dev/video-absent", "respawn": "true"}, "Plug the camera in"),
        ("orin_dla", {"camera_source": "/dev/null", "device": "cpu"}, "not a V4L2 device"),
        (
            "orin_gpu",
            {"camera_source": "/dev/video-absent", "camera_retry": "false", "device": "cpu"},
            "Plug the camera in",
        ),
        ("cpu", {"camera_loop": "maybe"}, "Use true or false"),
        ("replay", {"bag": "bag"}, "a replay takes its frames from its bag"),
    ],
)
def test_a_bad_camera_fails_the_launch(peer, folder, colour_model, name, arguments, message):
    assert (
        peer.launch(name, model=colour_model, **{"camera_source": folder} | arguments).wait(120)
        != 0
    )
    assert message in peer.log and "Traceback" not in peer.log


def test_a_robot_s_preset_waits_for_its_camera_and_brings_back_its_node(peer, colour_model):
    arguments = {"model": colour_model, "device": "cpu", "camera_source": "/dev/video-absent"}
    launch = peer.launch("orin_dla", **arguments)
    peer.wait(lambda: "reconnecting, because" in peer.log and "ready:" in peer.log)
    children = psutil.Process(launch.pid).children()
    (node,) = (each for each in children if "--device=cpu" in each.cmdline())
    node.kill()
    peer.wait(lambda: peer.log.count("ready:") == 2)
    os.killpg(launch.pid, signal.SIGINT)
    assert launch.wait(60) == 0 and "Traceback" not in peer.log


def test_the_camera_follows_the_detector_s_private_topic_and_group():
    from trt_infer_ros.ros.launch_camera import camera_flags

    given = {"camera_source": "0", "camera_format": "jpeg", "camera_retry": "no"}
    parameters = {"image_topics": "[~/in, b]", "shared_frames_group": "video"}
    flags = " ".join(camera_flags(given, parameters, "left"))
    assert flags == "0 --topic=left/in --wait-for-reader --group=video --encoding=jpeg"


def test_a_pipeline_s_yuv_reaches_the_detector_and_other_subscribers_in_its_colours(
    gst, peer, colour_model
):
    green = "videotestsrc is-live=true pattern=solid-color foreground-color=0xff20c040"
    rgb = "video/x-raw,format=RGB,width=64,height=48,framerate=5/1"
    start_camera(
        peer, f"gst:{green} ! {rgb} ! videoconvert ! video/x-raw,format=NV12,colorimetry=1:3:5:1"
    )
    peer.start_node(model=colour_model)
    peer.status("image", lambda status: status["source"] == "shared memory")
    for topic in ("image", "image/annotated"):
        image = peer.wait(partial(peer.listen, Image, topic))[-1]
        _, frame = read_image(serialize_message(image))
        assert np.abs(np.median(frame.rgb(), axis=(0, 1)) - [0x20, 0xC0, 0x40]).max() <= 3
