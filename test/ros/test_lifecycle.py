"""Starting, managing, failing and stopping."""

import os
import signal
import sys

import pytest
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image
from support.encodings import encode
from support.models import scene
from support.ros import image_message

from trt_infer_ros.models.builtin import GRAPH_VERSION
from trt_infer_ros.storage import cached

pytestmark = pytest.mark.ros

SCENE = encode(scene(320, 240, red=(10, 10, 90, 90), blue=(200, 100, 300, 200)), "bgr8")


def transition(peer, label):
    return peer.call(
        ChangeState, "trt_infer/change_state", transition=Transition(label=label)
    ).success


def state(peer):
    return peer.call(GetState, "trt_infer/get_state").current_state.label


def labels(peer):
    return [found.label for found in peer.detect(SCENE)]


def test_a_manager_can_take_it_through_its_states_twice(peer, colour_model):
    peer.start_node(model="missing.onnx", autostart=False)
    assert not transition(peer, "configure")
    assert state(peer) == "unconfigured"
    assert peer.set("model", str(colour_model)).successful
    for _ in range(2):
        assert transition(peer, "configure")
        assert peer.status("image").message == "inactive"
        assert transition(peer, "activate")
        assert labels(peer) == ["red", "blue"]
        assert transition(peer, "deactivate")
        peer.wait(lambda: peer.camera().get_subscription_count() == 0)
        assert transition(peer, "cleanup")
    assert transition(peer, "shutdown")
    assert "Traceback" not in peer.log


def test_it_starts_itself(peer, colour_model):
    peer.start_node(model=colour_model)
    assert labels(peer) == ["red", "blue"]
    assert state(peer) == "active"


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"model": "missing.onnx"}, "neither a file nor a built-in"),
        ({"model": __file__}, "not a whole ONNX model"),
        ({"head": "yolov9000"}, "there is no head 'yolov9000'"),
        ({"device": "gpu:63"}, "device:="),
        ({"score_treshold": 0.5}, "Did you mean 'score_threshold'"),
        ({"image_topics": "camera-1"}, "not a valid topic name"),
        ({"image_topics": "'/cam/{foo}'"}, "not a valid topic name"),
        ({"detection_topics": "image"}, "both pictures and results"),
        ({"camera_encodings": "rgb"}, "Did you mean 'rgb8'"),
        ({"autostart": "soon"}, "Use true or false"),
    ],
)
def test_a_bad_set_up_ends_with_status_2_and_a_message(peer, colour_model, parameters, message):
    node = peer.start_node(**{"model": colour_model} | parameters)
    assert node.wait(60) == 2
    assert message in peer.log
    assert "Traceback" not in peer.log


@pytest.mark.parametrize("signals", [[signal.SIGINT], [signal.SIGINT] * 2, [signal.SIGTERM]])
def test_a_signal_ends_it_cleanly(peer, colour_model, signals):
    node = peer.start_node(model=colour_model)
    labels(peer)
    assert peer.set("model", str(colour_model)).successful
    for _ in range(3):  # so that it is both loading and inferring
        peer.camera().publish(image_message(SCENE))
    for number in signals:
        node.send_signal(number)
    assert node.wait(60) == 0
    assert "Traceback" not in peer.log


def test_a_signal_ends_it_cleanly_while_the_model_loads(peer, tmp_path):
    def hold_the_lock():
        node = peer.start_node(cache_dir=tmp_path)
        peer.wait(lambda: "waiting for another process" in peer.log)
        node.send_signal(signal.SIGINT)
        assert node.wait(60) == 0
        return b""

    cached(
        tmp_path / f"models/detr-resnet-50-640x640-1d5f47bd-v{GRAPH_VERSION}.onnx", hold_the_lock
    )
    assert "Traceback" not in peer.log


def test_a_missing_backend_names_the_interpreter_and_a_broken_cv_bridge_does_no_harm(
    peer, colour_model, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{os.environ['PYTHONPATH']}")
    (tmp_path / "cv_bridge.py").write_text("raise AttributeError('_ARRAY_API not found')")
    peer.start_node(model=colour_model)
    assert labels(peer) == ["red", "blue"]
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('not in this interpreter')")
    assert peer.start_node(model=colour_model).wait(60) == 2
    assert f"{sys.executable} -m pip install onnxruntime" in peer.log


def test_each_kind_of_silence_is_explained(peer, colour_model):
    peer.start_node(
        model=colour_model, reliability="reliable", image_topics="[image, qos, mute, info]"
    )
    peer.node.create_publisher(Image, "qos", qos_profile_sensor_data)
    peer.node.create_publisher(CameraInfo, "info", 1)
    peer.camera("mute")
    labels(peer)
    causes = "stopped", "incompatible QoS", "matched but silent", "wrong type"
    for topic, cause in zip(("image", "qos", "mute", "info"), causes, strict=True):
        status = peer.status(topic, lambda each: each["health"] == "no_frames")
        assert status.level == 2 and status.message.startswith(cause)


def test_frames_are_received_into_memory_that_is_already_mapped(peer, colour_model):
    node = peer.start_node(model=colour_model)
    frame = encode(scene(1920, 1080), "bgr8")

    def page_faults_after(frames):
        for _ in range(frames):
            peer.detect(frame)
        with open(f"/proc/{node.pid}/stat") as stat:
            return int(stat.read().rpartition(")")[2].split()[7])

    before = page_faults_after(10)
    pages_in_a_frame = frame.pixels.size / os.sysconf("SC_PAGE_SIZE")
    assert (page_faults_after(20) - before) / 20 < pages_in_a_frame / 2
