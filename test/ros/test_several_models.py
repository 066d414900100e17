"""A real node with several models."""

import shutil

import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import Image
from support.archives import unpacked_onnx
from support.checkout import ROOT
from support.encodings import encode
from support.models import colour_classifier, colour_yolo, scene
from support.ros import image_message
from vision_msgs.msg import Classification, Detection2DArray, LabelInfo

pytestmark = pytest.mark.ros

PICTURE = encode(scene(64, 64, red=(8, 8, 24, 40), blue=(40, 8, 56, 40)), "bgr8")
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def labels_of(peer, model):
    found = peer.detect(PICTURE, results=f"image/{model}/detections")
    return sorted(each.label for each in found)


def status_of(peer, model, subject="image", condition=lambda _: True):
    subject = f"{peer.namespace}/image" if subject == "image" else subject
    return peer.status(f"{model} {subject}", condition)


def test_each_model_has_its_own_topics_statuses_settings_and_fate(peer, tmp_path):
    boxes = colour_yolo(tmp_path / "boxes.onnx", size=(64, 64))
    own = {"kind.model": colour_classifier(tmp_path / "colours.onnx"), "kind.deadline_ms": 0.1}
    own |= {
        "kind.mean": 0,
        "kind.std": 0.25,
        "kind.classes": "0,1",
        "b.classes": "blue",
        "lost.model": "absent.onnx",
    }
    peer.start_node(model=boxes, models="a,b,kind,lost", stale_timeout_s=600, **own)
    timings = peer.listen(DiagnosticArray, "trt_infer/timing")
    health = {
        name: peer.listen(DiagnosticStatus, f"image/{name}health", LATCHED)
        for name in ("", "a/", "kind/", "lost/")
    }
    assert (labels_of(peer, "a"), labels_of(peer, "b")) == (["blue", "red"], ["blue"])
    assert peer.ask(image_message(PICTURE), results="image/kind/detections", kind=Classification)
    assert len(peer.node.get_subscriptions_info_by_topic(f"{peer.namespace}/image")) <= 2
    assert peer.wait(lambda: peer.listen(LabelInfo, "trt_infer/b/label_info", LATCHED))
    assert "kind can miss its deadline of 0.1 ms" in peer.log
    late = peer.wait(lambda: [s for t in timings for s in t.status if ": kind " in s.name])
    assert {each.key: each.value for each in late[0].values}["late"] == "true"
    assert status_of(peer, "kind").number("late") >= 1
    assert any(each.message.startswith("late: a result took") for each in health["kind/"])
    assert "host_memory_mib" in status_of(peer, "a", "model")
    assert status_of(peer, "lost", "model").level == 2 and status_of(peer, "a", "cpu").level == 0
    assert health["lost/"][-1].message.startswith("model_failed: lost: ")
    assert health[""][-1].message == health["lost/"][-1].message
    assert not any(each.message.startswith("model_failed") for each in health["a/"])

    assert peer.set("classes", "red").successful is True
    assert (labels_of(peer, "a"), labels_of(peer, "b")) == (["red"], ["blue"])
    assert "Set a.model instead" in peer.set("model", str(boxes)).reason
    assert "cannot change" in peer.set("a.priority", 3).reason
    assert peer.set("b.classes", "cat").reason.startswith("b: the model has no class")
    assert peer.set("b.model", "absent.onnx").successful
    status_of(peer, "b", "model", lambda status: "keeping" in status.message)
    assert peer.set("lost.model", str(boxes)).successful
    status_of(peer, "lost", "model", lambda status: status.level == 0)
    assert [labels_of(peer, name) for name in ("a", "b", "lost")] == [["red"], ["blue"], ["red"]]
    peer.wait(lambda: not health[""][-1].message.startswith("model_failed"))


def test_the_example_runs_three_models_from_one_file(peer, samples, tmp_path, monkeypatch):
    import cv2

    folder = tmp_path / "robot"
    folder.mkdir()
    file = shutil.copy(ROOT / "examples/three_models.yaml", folder)
    shutil.copy(samples / "models/yolo11n.onnx", folder)
    shutil.copy(unpacked_onnx(samples, "yolov8n-seg"), folder / "yolov8n-seg.onnx")
    shutil.copy(unpacked_onnx(samples, "deeplabv3-mnv2-voc"), folder / "deeplab.onnx")
    monkeypatch.chdir(folder)
    peer.launch("cpu", params_file=file)
    photo = cv2.imread(str(sorted((samples / "coco/images").iterdir())[0]))
    message = image_message(encode(photo, "bgr8"))
    answers = [
        peer.listen(Detection2DArray, "front/image/people/detections"),
        peer.listen(Image, "front/image/parts/masks"),
        peer.listen(Image, "front/image/floor/labels"),
    ]
    camera = peer.camera("front/image")
    peer.wait(lambda: camera.publish(message) or peer.spin(0.5) or all(answers))
    assert [each[0].header for each in answers] == [message.header] * 3
    assert peer.ask(message, "rear/image", results="rear/image/people/detections")
