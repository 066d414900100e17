"""The launched node on a real GPU."""

import array
import time
from contextlib import suppress
from functools import partial
from itertools import cycle

import cv2
import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import CompressedImage, Image
from support import expected
from support.checkout import ROOT
from support.encodings import encode
from support.models import assert_finds, scene
from support.ros import Status, answer_to, detections_of, image_message
from support.shared import send_fields
from vision_msgs.msg import Detection2DArray

from benchmarks.driver import Way, running_driver
from trt_infer_ros import Detector, FramePublisher
from trt_infer_ros.images.coding import Yuv
from trt_infer_ros.storage import default_cache_dir

pytestmark = [pytest.mark.ros, pytest.mark.gpu, pytest.mark.tensorrt]

CAMERAS = ["a", "b", "c", "d"]


def test_gpu_launch_builds_fp16_and_gives_the_cpu_s_boxes_at_1080p(peer, samples):
    model = expected.model_setting(samples, "yolo11n")
    options = {"image_topics": ",".join(CAMERAS), "max_batch": 8, "optimization_level": 0}
    peer.ros2_launch("gpu", samples, model=model, **options)
    peer.wait(lambda: "ready:" in peer.log, timeout=800)
    with Detector(model, device="cpu") as cpu:
        for index, photo in enumerate(expected.photos(samples).values()):
            frame = encode(cv2.resize(photo, (1920, 1080)), "bgr8")
            found = peer.detect(frame, CAMERAS[index % 4])
            assert expected.worst_overlap(cpu.detect(frame), found, threshold=0.25) >= 0.9
    status = peer.status("gpu:0")
    path = [status[key] for key in ("precision", "launch", "preprocess", "postprocess")]
    assert path == ["fp16", "graph", "gpu", "gpu"]


def test_gpu_launch_gives_the_cpu_s_boxes_from_an_unchanged_driver_under_share(
    peer, samples, tmp_path
):
    plan = samples / "models/yolo11n-fp16-batch1to8-sm90-trt8.6.plan"
    pictures = [cv2.resize(each, (1920, 1080)) for each in expected.photos(samples).values()]
    answers = peer.listen(Detection2DArray, "image/detections")
    way = Way(shares=True, has_profile=False)
    with running_driver(tmp_path, f"{peer.namespace}/image", pictures, way) as driver:
        peer.ros2_launch("gpu", samples, model=plan, class_id_format="index")
        peer.wait(lambda: "ready:" in peer.log)
        print(30, 150, file=driver.stdin)
        peer.wait(lambda: len({each.header.frame_id for each in answers}) == len(pictures))
        status = peer.status("image")
        assert status["health"] == "ok"
        assert (status.level, status["source"], status["missed"]) == (0, "shared memory", "0")
        assert peer.status("gpu:0")["shared_frames"].startswith(("in place", "dma"))
        peer.wait(lambda: not peer.node.count_subscribers(f"{peer.namespace}/image"))
    with Detector(expected.model_setting(samples, "yolo11n"), device="cpu") as cpu:
        for number, answer in {int(each.header.frame_id): each for each in answers}.items():
            wanted = [
                each._replace(label=str(each.class_id)) for each in cpu.detect(pictures[number])
            ]
            assert expected.worst_overlap(wanted, detections_of(answer), threshold=0.25) >= 0.9


PRETENDING = """import sys
if "node" in sys.orig_argv or "trt_infer_ros.child" in " ".join(sys.orig_argv):
    from support.gpu_as_dla import pretend_the_gpu_is_a_dla
    pretend_the_gpu_is_a_dla()
"""


@pytest.mark.parametrize("name", ["yolo11n", pytest.param("detr-resnet-50", marks=pytest.mark.hub)])
def test_orin_dla_launch_runs_the_dla_s_engine_on_the_gpu(
    peer, samples, tmp_path, name, record_property
):
    (tmp_path / "sitecustomize.py").write_text(PRETENDING)
    cache = default_cache_dir() / "gpu_as_dla"
    cache.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (cache / "models").symlink_to(default_cache_dir() / "models")
    model = expected.model_setting(samples, name)
    options = {"model": model, "cache_dir": cache, "optimization_level": 0}
    peer.ros2_launch("orin_dla", samples, python_path=[tmp_path, ROOT / "test"], **options)
    peer.wait(lambda: "ready:" in peer.log, timeout=800)
    wanted = found = 0
    with Detector(model, device="cpu") as cpu:
        for photo in expected.photos(samples).values():
            answer = peer.detect(encode(photo, "bgr8"))
            for box in cpu.detect(photo):
                wanted += 1
                found += expected.worst_overlap([box], answer, threshold=-1) >= 0.7
    status = peer.status("dla:0")
    record_property("found", f"{found} of {wanted}; {dict(status)}")
    assert found >= (0.98 if name == "yolo11n" else 0.85) * wanted > 50
    path = [status[key] for key in ("precision", "bindings", "preprocess", "postprocess")]
    assert path == ["fp16" if name == "yolo11n" else "int8", "zero-copy", "gpu", "gpu"]
    assert status.number("deviation") < 0.3 and "simpler" not in status.message


def test_a_model_is_swapped_on_the_gpu(peer, colour_model):
    peer.launch("gpu", model=colour_model, max_batch=3, optimization_level=0, precision="fp32")
    boxes = {"red": (10, 10, 100, 100)}
    frame = encode(scene(640, 480, **boxes), "bgr8")
    assert_finds(peer.detect(frame), boxes)
    assert peer.set("channel_order", "bgr").successful
    peer.wait(lambda: peer.detect(frame)[0].label == "blue")
    assert "dropped_inference_failed" not in peer.status("image")


def test_two_workers_serve_four_cameras_in_order(peer, colour_model):
    options = {"max_batch": 3, "optimization_level": 0, "precision": "fp32", "max_detections": 1}
    peer.launch(
        "gpu", model=colour_model, image_topics=",".join(CAMERAS), device="gpu,gpu", **options
    )
    timings = peer.listen(DiagnosticArray, "trt_infer/timing")
    boxes = {topic: {"red": (10 * n, 10, 100, 100)} for n, topic in enumerate(CAMERAS)}
    frames = {
        t: encode(scene(640, 480, blue=(200, 200, 300, 300), **b), "bgr8") for t, b in boxes.items()
    }
    for topic in CAMERAS:
        peer.detect(frames[topic], topic)
    messages = {topic: image_message(frame) for topic, frame in frames.items()}
    for number in range(200):
        for topic, message in messages.items():
            message.header.frame_id = f"{number:03}"
            peer.camera(topic).publish(message)
        time.sleep(0.004)
    for topic in CAMERAS:
        status = peer.status(topic, lambda each: each["in_flight"] == "0")
        assert status["truncated"] == status["published"]
        answers = [
            a
            for a in peer.listen(Detection2DArray, f"{topic}/detections")
            if a.header.frame_id.isdigit()
        ]
        numbers = [answer.header.frame_id for answer in answers]
        assert len(numbers) > 20 and numbers == sorted(set(numbers))
        for answer in answers:
            assert_finds(detections_of(answer), boxes[topic])
    assert {Status(each.status[0])["device"] for each in timings} == {"gpu:0", "gpu:0#2"}


@pytest.mark.parametrize("memory", ["auto", "mapped"])
def test_shared_frames_and_gpu_jpeg_give_the_cpu_s_boxes(peer, samples, memory):
    plan = samples / "models/yolo11n-fp16-batch1to8-sm90-trt8.6.plan"
    options = {"model": plan, "device": "gpu", "memory": memory, "class_id_format": "index"}
    peer.start_node(image_topics="image,jpeg", max_batch=2, **options)
    peer.wait(lambda: "ready:" in peer.log)
    pictures = peer.listen(Image, "jpeg/annotated")
    with (
        Detector(expected.model_setting(samples, "yolo11n"), device="cpu") as cpu,
        FramePublisher(f"{peer.namespace}/image") as frames,
    ):

        def check(found, frame):
            wanted = [each._replace(label=str(each.class_id)) for each in cpu.detect(frame)]
            assert expected.worst_overlap(wanted, found, threshold=0.25) >= 0.9

        encodings = cycle(["rgb8", "nv12", "yuyv", "bayer_rggb8", "bgra8"])
        for photo, encoding in zip(expected.photos(samples).values(), encodings, strict=False):
            photo = cv2.resize(photo, (1920, 1080))
            send = partial(send_fields, frames, photo, encoding, padding=64)
            check(answer_to(peer, send), encode(photo, encoding))
            jpeg = cv2.imencode(".jpg", photo)[1]
            decoded = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
            check(answer_to(peer, partial(frames.publish, jpeg, encoding="jpeg")), decoded)
            message = CompressedImage(format="jpeg", data=array.array("B", jpeg.tobytes()))
            message.header.stamp = peer.node.get_clock().now().to_msg()
            check(detections_of(peer.ask(message, "jpeg")), decoded)
        assert [peer.status(camera)["decoder"] for camera in ("image", "jpeg")] == ["gpu"] * 2
        assert peer.status("gpu:0")["shared_frames"].startswith(("in place", "dma"))
        coding = {"bit_depth": 10, "yuv": Yuv("bt709", full_range=True)}
        frames.describe(yuv_matrix="bt709", full_range=True)  # the depth is left to the node
        for encoding in ("nv12", "bgr16"):
            send = partial(send_fields, frames, photo, encoding, **coding)
            check(answer_to(peer, send), encode(photo, encoding, **coding))
        frames.publish(jpeg[: len(jpeg) // 2].tobytes() + b"\xff\xd9", encoding="jpeg")
        peer.status("image", lambda status: status.number("dropped_undecodable") == 1)
    drawn = np.frombuffer(pictures[-1].data, np.uint8).reshape(decoded.shape)
    assert np.median(cv2.absdiff(drawn, decoded)) <= 1 and "on the CPU" not in peer.log
