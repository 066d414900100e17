"""The tasks' topics, read by typed subscribers of a real node."""

import pickle
import subprocess

import cv2
import numpy as np
import pytest
from sensor_msgs.msg import Image, PointCloud2
from support import task_measures as measures
from support import task_models as models
from support.encodings import encode
from support.expected import photos
from support.models import scene
from support.ros import detections_of, image_message
from vision_msgs.msg import Detection2DArray

pytestmark = pytest.mark.ros

PICTURE = scene(320, 240, red=(40, 24, 200, 120), blue=(160, 144, 280, 216))
RED, BLUE = PICTURE[..., 2] > 0, PICTURE[..., 0] > 0
DEVICES = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("gpu", marks=[pytest.mark.gpu, pytest.mark.tensorrt])]
)
BRIDGE = """
import pickle, sys, types, cv_bridge
messages = [types.SimpleNamespace(**each) for each in pickle.load(sys.stdin.buffer)]
arrays = map(cv_bridge.CvBridge().imgmsg_to_cv2, messages)
pickle.dump([(each.tobytes(), each.dtype.name, each.shape) for each in arrays], sys.stdout.buffer)
"""


def ask(peer, topic, picture=PICTURE, kind=Image):
    return peer.ask(image_message(encode(picture, "bgr8")), results=f"image/{topic}", kind=kind)


def boxes_with(peer, answer):
    arrays = peer.received["image/detections"]
    return peer.wait(lambda: [each for each in arrays if each.header == answer.header])[0]


def pixels(message):
    dtype = {"mono8": "u1", "16UC1": "u2", "32FC1": "f4", "bgr8": "u1"}[message.encoding]
    array = np.frombuffer(message.data, dtype).reshape(message.height, message.width, -1)
    return array[..., 0] if array.shape[2] == 1 else array


def keypoints(message):
    fields = [(each.name, each.offset, each.datatype, each.count) for each in message.fields]
    assert fields == [("x", 0, 7, 1), ("y", 4, 7, 1), ("score", 8, 7, 1)] and message.is_dense
    assert (message.point_step, message.row_step) == (12, 12 * message.width)
    return np.frombuffer(message.data, "f4").reshape(message.height, message.width, 3)


def start(peer, model, *, has_boxes=False, **options):
    peer.start_node(model=model, **options)
    if has_boxes:
        peer.listen(Detection2DArray, "image/detections")
        peer.detect(encode(PICTURE, "bgr8"))


IMAGES = {
    "masks": (lambda path: models.colour_objects(path, "segment"), {}, RED + 2 * BLUE),
    "labels": (models.colour_labels, {"head": "semantic"}, RED + 3 * BLUE),
    "labels of 16 bits": (
        lambda path: models.colour_labels(path, classes=300),
        {"head": "semantic"},
        RED + 3 * BLUE,
    ),
    "depth": (models.colour_depth, {"head": "depth"}, 5 - 3 * RED),
    "relative_depth": (models.colour_depth, {"head": "relative_depth"}, 5 - 3 * RED),
    "tensors/depth": (
        models.colour_depth,
        {"head": "raw"},
        5 - 3 * cv2.resize(RED * 1.0, models.SIZE),
    ),
}


@pytest.mark.parametrize("name", IMAGES)
def test_every_image_opens_in_cv_bridge(peer, tmp_path, name):
    (make, options, wanted), topic = IMAGES[name], name.split()[0]
    start(peer, make(tmp_path / "model.onnx"), **options)
    result, annotated = ask(peer, topic), ask(peer, "annotated")
    assert np.isclose(pixels(result), wanted, atol=0.1).mean() > 0.98
    assert (result.encoding == "16UC1") == ("16" in name) and (pixels(annotated) != PICTURE).any()
    assert f"{peer.namespace}/image/{topic}" in peer.log.partition("ready:")[2]
    assert peer.node.count_publishers(f"{peer.namespace}/image/depth") == (name == "depth")

    names, messages = ("height", "width", "step", "encoding", "is_bigendian"), (result, annotated)
    fields = [{n: getattr(m, n) for n in names} | {"data": bytes(m.data)} for m in messages]
    command = "/usr/bin/python3", "-I", "-c", BRIDGE
    done = subprocess.run(command, input=pickle.dumps(fields), capture_output=True, env={})
    if b"No module named 'cv_bridge'" in done.stderr:
        pytest.skip("the system's Python has no cv_bridge")
    for message, (data, dtype, shape) in zip(messages, pickle.loads(done.stdout), strict=True):
        np.testing.assert_array_equal(np.frombuffer(data, dtype).reshape(shape), pixels(message))


def test_keypoints_have_a_row_for_each_detection(peer, tmp_path):
    start(peer, models.colour_objects(tmp_path / "model.onnx", "pose"), has_boxes=True)
    found = keypoints(ask(peer, "keypoints", kind=PointCloud2))
    np.testing.assert_allclose(found[:, 0], [[40, 24, 0.9], [160, 144, 0.9]], atol=0.01)
    assert peer.set("score_threshold", 0.95).successful
    assert keypoints(ask(peer, "keypoints", kind=PointCloud2)).shape == (0, 2, 3)


def test_a_model_replaces_only_one_with_its_topics(peer, tmp_path):
    start(peer, models.colour_labels(tmp_path / "four.onnx"), head="semantic")
    assert peer.set("classes", "3").successful
    assert set(np.unique(pixels(ask(peer, "labels")))) == {3, 255}
    many = str(models.colour_labels(tmp_path / "many.onnx", classes=300))
    assert peer.set("model", many).successful
    peer.wait(lambda: ask(peer, "labels").encoding == "16UC1")
    assert peer.set("head", "raw", "classes", "").successful
    peer.wait(lambda: "cannot replace each other" in peer.log)
    assert pixels(ask(peer, "labels"))[200, 200] == 3


def test_raw_outputs_of_other_names_are_refused_as_a_replacement(peer, tmp_path):
    start(peer, models.colour_embedding(tmp_path / "first.onnx"), head="raw")
    assert pixels(ask(peer, "tensors/embedding")).shape == (1, 512)
    assert pixels(ask(peer, "tensors/pool_Mean_0")).shape == (3, 1)
    assert peer.set("model", str(models.colour_depth(tmp_path / "second.onnx"))).successful
    peer.wait(lambda: "its topics are tensors/depth, not" in peer.log)


def test_a_result_is_not_published_on_a_camera_s_topic(peer, tmp_path):
    model = models.colour_depth(tmp_path / "model.onnx")
    node = peer.start_node(model=model, head="depth", image_topics="cam,cam/depth")
    assert node.wait(60) == 2 and "would carry both pictures and results" in peer.log


@pytest.fixture
def start_sample(peer, samples, tmp_path, device):
    def start_sample(name, **options):
        model = models.sample_model(samples, tmp_path, name, plan=device == "gpu")
        start(peer, model, device=device, **options)

    return start_sample


@DEVICES
def test_real_masks(peer, samples, start_sample, record_property):
    start_sample("yolov8n-seg", has_boxes=True)
    overlaps = []
    for photo, objects in measures.pictures(samples, "yolov8n-seg")[:8]:
        answer, covered = ask(peer, "masks", photo), np.zeros(photo.shape[:2], bool)
        boxes = [each.box for each in detections_of(boxes_with(peer, answer))]
        for each in objects:
            mask = measures.coco_mask(each["mask_rle"]) & ~covered
            covered |= mask
            found = pixels(answer) == 1 + measures.twin(each, boxes)
            overlaps.append(measures.mask_overlap(found, mask))
    record_property("median IoU", float(np.median(overlaps)))
    assert len(overlaps) > 20 and np.median(overlaps) >= 0.97


@DEVICES
def test_real_poses(peer, samples, start_sample):
    start_sample("yolo11n-pose", has_boxes=True)
    errors = []
    for photo, objects in measures.pictures(samples, "yolo11n-pose")[:4]:
        answer = ask(peer, "keypoints", photo, PointCloud2)
        boxes = [each.box for each in detections_of(boxes_with(peer, answer))]
        points = [keypoints(answer)[measures.twin(each, boxes)] for each in objects]
        errors += (
            np.abs(np.subtract(points, [e["keypoints"] for e in objects])).max((1, 2)).tolist()
        )
    assert len(errors) > 4 and np.median(errors) <= 1


@DEVICES
def test_real_oriented_boxes(peer, samples, start_sample):
    start_sample("yolov8n-obb", max_detections=1000)
    for photo, objects in measures.pictures(samples, "yolov8n-obb"):
        boxes = [each.bbox for each in ask(peer, "detections", photo, Detection2DArray).detections]
        rows = [
            (b.center.position.x, b.center.position.y, b.size_x, b.size_y, b.center.theta)
            for b in boxes
        ]
        assert measures.share_of_turned_boxes([e["cx_cy_w_h_angle"] for e in objects], rows) >= 0.95


@DEVICES
def test_real_label_maps(peer, samples, tmp_path, start_sample):
    reference = models.sample_model(samples, tmp_path, "deeplabv3-mnv2-voc")
    start_sample("deeplabv3-mnv2-voc", **measures.DEEPLAB)
    for photo in list(photos(samples).values())[:3]:
        found = pixels(ask(peer, "labels", photo))
        assert (found == measures.plain_labels(reference, photo)).mean() >= 0.99


@DEVICES
@pytest.mark.parametrize("head", ["depth", "raw"])
def test_real_depth(peer, samples, tmp_path, start_sample, head):
    reference = models.sample_model(samples, tmp_path, "fastdepth-224")
    start_sample("fastdepth-224", head=head, std=1)
    photo = cv2.imread(str(samples / "rgbd/desk1.color.jpg"))
    photo = cv2.resize(photo, (224, 224)) if head == "raw" else photo
    found = pixels(ask(peer, "tensors/depth" if head == "raw" else "depth", photo))
    assert (np.abs(found / measures.plain_depth(reference, photo) - 1) <= 0.01).mean() >= 0.99
