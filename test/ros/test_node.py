"""Frames in and results out, through a real node over real DDS."""

import array
import signal

import cv2
import numpy as np
import pytest
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import serialize_message
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CompressedImage, Image
from support import expected
from support.encodings import encode, fields_of
from support.models import assert_finds, colour_classifier, colour_yolo, scene
from support.ros import Status, detections_of, image_message
from vision_msgs.msg import Classification, Detection2DArray, LabelInfo

from trt_infer_ros.images.frame import Frame
from trt_infer_ros.telemetry.stages import MEASURED

pytestmark = pytest.mark.ros

BOXES = {"red": (30, 60, 210, 180), "blue": (300, 240, 420, 390)}
SCENE = encode(scene(640, 480, **BOXES), "bgr8")


def test_cameras_of_mixed_size_and_encoding_share_batches(peer, colour_model):
    cameras = {
        "a": (1920, 1080, "bgr8", 0),
        "b": (641, 479, "rgb8", 5),
        "c": (427, 640, "rgba8", 12),
        "d": (1280, 720, "bgra8", 0),
    }
    topics = "[a, b, c, d, dead]"
    peer.start_node(model=colour_model, image_topics=topics, batch_timeout_ms=300)
    timings = peer.listen(DiagnosticArray, "trt_infer/timing")
    boxes, frames = {}, {}
    for shift, (topic, (width, height, encoding, padding)) in enumerate(cameras.items()):
        boxes[topic] = {"red": (30 + 6 * shift, 60, 210, 180), "blue": BOXES["blue"]}
        frames[topic] = encode(scene(width, height, **boxes[topic]), encoding, padding=padding)
        assert_finds(peer.detect(frames[topic], topic), boxes[topic])

    def fire_together():
        for topic, frame in frames.items():
            peer.camera(topic).publish(image_message(frame, topic))
        peer.spin(0.2)
        return any(Status(each.status[0])["batch_size"] == "4" for each in timings)

    peer.wait(fire_together)
    for topic in cameras:
        answers = peer.listen(Detection2DArray, f"{topic}/detections")
        peer.wait(lambda answers=answers, topic=topic: answers[-1].header.frame_id == topic)
        for answer in answers:
            assert_finds(detections_of(answer), boxes[topic])
    assert peer.status("dead").message.startswith("no publisher")


def test_one_camera_may_change_its_size_and_encoding(peer, colour_model):
    peer.start_node(model=colour_model, bit_depth=12)
    for step, encoding in enumerate(["nv12", "yuyv", "bayer_grbg16", "nv24", "8UC3", "rgb16"]):
        picture = scene(640 + 32 * step, 480, **BOXES)
        fields = fields_of(picture, encoding, padding=step, big_endian=True, bit_depth=12)
        message = Image(**fields | {"data": array.array("B", fields["data"])}, is_bigendian=1)
        message.header.frame_id = encoding
        assert_finds(detections_of(peer.ask(message)), BOXES, within=2)


def test_results_carry_the_source_header_and_an_empty_scene_is_answered(peer, colour_model):
    peer.start_node(model=colour_model)
    message = image_message(SCENE, "caméra/optical")
    answer = peer.ask(message)
    assert [each.header for each in answer.detections] == [message.header] * 2
    assert [each.results[0].hypothesis.score for each in answer.detections] == pytest.approx(
        [0.9, 0.7]
    )
    assert peer.detect(encode(scene(64, 48), "mono8")) == []


def test_a_failed_inference_is_counted_and_never_published_as_empty(peer, tmp_path):
    peer.start_node(model=colour_yolo(tmp_path / "poisoned.onnx", poison=True))
    fine = encode(scene(640, 480, red=BOXES["red"]), "bgr8")
    peer.detect(fine)
    peer.camera().publish(image_message(SCENE, "poisoned"))
    status = peer.status("image", lambda each: "dropped_inference_failed" in each)
    assert "not a number" in status.message
    assert len(peer.detect(fine)) == 1
    assert "poisoned" not in [each.header.frame_id for each in peer.received["image/detections"]]


def test_malformed_frames_are_counted_by_reason_and_cost_no_other(peer, colour_model):
    peer.start_node(model=colour_model, reliability="reliable")
    peer.detect(SCENE)
    short = Image(width=640, height=480, step=1920, encoding="rgb8", data=bytes(30))
    no_step = Image(width=2, height=2, step=0, encoding="mono8", data=bytes(4))
    depth = Image(width=1, height=1, step=4, encoding="32FC1", data=bytes(4))
    vast = Image(width=100_000, height=100_000, step=100_000, encoding="mono8")
    for bad in (short, no_step, Image(encoding="rgb8"), depth, vast):
        peer.camera().publish(bad)
        assert_finds(peer.detect(SCENE), BOXES)
    status = peer.status("image", lambda each: "dropped_too_large" in each)
    reasons = ("malformed", "unsupported_encoding", "too_large")
    assert [status[f"dropped_{reason}"] for reason in reasons] == ["3", "1", "1"]
    dropped = sum(int(value) for key, value in status.items() if key.startswith("dropped_"))
    assert int(status["received"]) == int(status["published"]) + dropped + int(status["in_flight"])
    assert "'32FC1' is depth" in peer.log
    assert "Traceback" not in peer.log


def test_a_frame_that_waits_behind_unreadable_bytes_is_answered(peer, colour_model):
    node = peer.start_node(model=colour_model, reliability="reliable")
    peer.detect(SCENE)
    answers = peer.listen(Detection2DArray, "image/detections")
    message = image_message(encode(scene(64, 48), "bgr8"), "behind")
    node.send_signal(signal.SIGSTOP)
    for each in (serialize_message(message)[:8], message):
        peer.camera().publish(each)
    node.send_signal(signal.SIGCONT)
    peer.wait(lambda: answers[-1].header.frame_id == "behind")
    status = peer.status("image", lambda each: "dropped_malformed" in each)
    assert (status["dropped_malformed"], status["missed"]) == ("1", "0")


def test_each_stage_is_timed_and_they_add_up(peer, colour_model):
    peer.start_node(model=colour_model)
    timings = peer.listen(DiagnosticArray, "trt_infer/timing")
    peer.wait(lambda: peer.detect(SCENE) and timings)
    message = image_message(SCENE)
    peer.ask(message)
    timing = Status(
        peer.wait(lambda: [t for t in timings if t.header == message.header])[0].status[0]
    )
    stages = [timing.number(f"{stage}_ms") for stage in (*MEASURED, "other")]
    assert min(stages) >= 0
    assert sum(stages) == pytest.approx(timing.number("total_ms"), abs=0.01)
    assert timing.number("age_ms") > timing.number("total_ms") > timing.number("inference_ms") > 0
    assert (timing["device"], timing["batch_size"]) == ("cpu", "1")
    assert {"take_ms", "transport_ms"} <= timing.keys()

    status = peer.status("image")
    for stage in (*MEASURED, "other", "total"):
        figures = [float(status[f"{stage}_{name}_ms"]) for name in ("p50", "p95", "p99", "max")]
        assert figures == sorted(figures)
    assert peer.status("cpu")["precision"] == "fp32"


def test_a_stamp_that_is_not_credible_gives_no_age_and_no_stall(peer, colour_model):
    peer.start_node(model=colour_model, use_sim_time=True)
    for seconds in (0, 2_000_000_000, 5):
        message = image_message(SCENE)
        message.header.stamp.sec, message.header.stamp.nanosec = seconds, 0
        assert len(peer.ask(message).detections) == 2
    assert "age_p50_ms" not in peer.status("image", lambda each: each.number("published") >= 3)


def test_age_follows_a_clock_that_is_switched_on_runs_fast_and_pauses(peer, colour_model):
    peer.start_node(model=colour_model)
    assert peer.set("use_sim_time", True).successful
    clock = peer.node.create_publisher(Clock, "/clock", 1)
    ticks = peer.node.create_timer(0.001, lambda: clock.publish(Clock(clock=Time(sec=100))))
    timings = peer.listen(DiagnosticArray, "trt_infer/timing")

    def age_on_arrival(stamp):
        message = image_message(SCENE)
        message.header.stamp = stamp
        peer.ask(message)
        peer.spin(0.1)
        found = [Status(each.status[0]) for each in timings if each.header == message.header]
        return [s.number("age_ms") - s.number("total_ms") for s in found if "age_ms" in s][:1]

    earlier, after_the_tick = Time(sec=99, nanosec=800_000_000), Time(sec=100, nanosec=50_000_000)
    assert peer.wait(lambda: age_on_arrival(earlier)) == [pytest.approx(200, abs=0.01)]
    assert peer.status("image").number("published")
    ticks.cancel()
    assert peer.wait(lambda: age_on_arrival(after_the_tick)) == [pytest.approx(0, abs=0.01)]
    assert "this node's clock" not in peer.log


def test_names_and_types_follow_remapping(peer, colour_model):
    peer.start_node("-r", "image:=front/compressed", model=colour_model, class_id_format="index")
    png = array.array("B", cv2.imencode(".png", SCENE.pixels)[1].tobytes())
    answer = peer.ask(
        CompressedImage(format="rgb8; png compressed bgr8", data=png), "front/compressed"
    )
    assert_finds(detections_of(answer), {"0": BOXES["red"], "2": BOXES["blue"]})


def test_labels_annotated_pictures_and_own_result_topics(peer, colour_model):
    peer.start_node(model=colour_model, detection_topics="found", classes="[blue]")
    pictures = peer.listen(Image, "image/annotated")
    peer.wait(lambda: peer.detect(SCENE, results="found") and pictures)
    assert_finds(peer.detect(SCENE, results="found"), {"blue": BOXES["blue"]})
    drawn = np.frombuffer(pictures[0].data, np.uint8).reshape(480, 640, 3)
    changed = (drawn != SCENE.pixels).any(axis=2)
    assert changed[300, 300] and not changed[120, 30]

    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    (labels,) = peer.wait(lambda: peer.listen(LabelInfo, "trt_infer/label_info", latched))
    assert [(c.class_id, c.class_name) for c in labels.class_map] == [
        (0, "red"),
        (1, "green"),
        (2, "blue"),
    ]


def test_a_classifier_publishes_a_classification(peer, tmp_path):
    peer.start_node(model=colour_classifier(tmp_path / "classifier.onnx"))
    green = Frame.from_array(scene(50, 40, green=(0, 0, 50, 40)))
    (best,) = peer.ask(image_message(green), kind=Classification).results
    assert (best.class_id, best.score) == ("1", pytest.approx(1, abs=0.01))


@pytest.mark.parametrize("name", ["yolo11n", pytest.param("detr-resnet-50", marks=pytest.mark.hub)])
def test_the_sample_photos_give_the_expected_boxes(peer, samples, name):
    peer.start_node(model=expected.model_setting(samples, name))
    wanted = expected.expected_boxes(samples, name)
    for file, photo in expected.photos(samples).items():
        found = peer.detect(Frame.from_array(photo))
        expected.assert_matches(found, wanted.pop(file), threshold=expected.THRESHOLDS[name])
    assert not wanted
