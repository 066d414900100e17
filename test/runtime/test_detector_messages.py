"""A Detector in a node of one's own."""

import pickle

import cv2
import numpy as np
import pytest
from support.encodings import encode
from support.models import assert_finds, colour_classifier, scene
from support.rgbd import camera_info, flat

from trt_infer_ros import Detector, SettingsError
from trt_infer_ros.errors import FrameError
from trt_infer_ros.transport.messages.arrays import write_array
from trt_infer_ros.transport.messages.cdr import Header

pytest.importorskip("rclpy")
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from support.ros import detections_of, image_message

pytestmark = pytest.mark.ros

BOXES = {"red": (400, 220, 440, 260)}
PICTURE = scene(640, 480, **BOXES)
INFO = deserialize_message(camera_info(), CameraInfo)


@pytest.fixture(scope="module")
def detector(colour_model):
    with Detector(colour_model, device="cpu") as detector:
        yield detector


def picture(encoding="bgr8"):
    return image_message(encode(PICTURE, encoding), "cam")


def depth_for(image, values):
    depth = deserialize_message(write_array(Header(), values), Image)
    depth.header = image.header
    return depth


def test_it_reads_images_and_compressed_images(detector):
    png = CompressedImage(format="png", data=cv2.imencode(".png", PICTURE)[1].tobytes())
    messages = [picture("bgr8"), picture("rgb8"), png]
    for found in (*map(detector.detect, messages), *detector.detect_batch(iter(messages))):
        assert_finds(found, BOXES)


def test_depth_in_each_form_gives_positions(detector):
    image = picture()
    millimetres = flat(2000, np.uint16)
    for depth in (depth_for(image, millimetres), millimetres, flat(2.0), flat(2.0, float)):
        for given in (image, PICTURE):
            (position,) = detector.detect(given, depth=depth, camera_info=INFO).positions
            assert position == pytest.approx([100 / 525 * 2, 0, 2], abs=0.1)


def test_an_object_without_depth_has_no_position_and_no_empty_3d_message(detector):
    image = picture()
    depth = flat(2.0)
    depth[200:280, 380:460] = 0
    found = detector.detect(image, depth=depth, camera_info=INFO)
    assert np.isnan(found.positions).all()
    assert list(detector.messages(found, image.header)) == ["detections"]


def test_what_cannot_be_trusted_is_refused(detector):
    image = picture()
    later = depth_for(picture(), flat(2.0))
    later.header.stamp.sec += 5
    for depth, info, cause in (
        (flat(2.0, shape=(100, 640)), INFO, "not registered"),
        (flat(2.0), CameraInfo(), "CameraInfo"),
        (later, INFO, "ms from the picture"),
        (image, INFO, "not depth"),
        (flat(2, np.uint8), INFO, "array of uint8"),
        (INFO, INFO, "depth is of type CameraInfo"),
        (flat(2.0), np.eye(3), "camera_info is of type ndarray"),
    ):
        with pytest.raises(FrameError, match=cause) as caught:
            detector.detect(image, depth=depth, camera_info=info)
        assert "_topics" not in str(caught.value)
    with pytest.raises(SettingsError, match="Give both"):
        detector.detect(image, depth=flat(2.0))
    with pytest.raises(FrameError, match="one image"):
        detector.detect_batch(image)


def test_a_result_s_messages_are_the_node_s(detector):
    image = picture()
    found = pickle.loads(pickle.dumps(detector.detect(image, depth=flat(2.0), camera_info=INFO)))
    messages = detector.messages(found, image.header)
    assert_finds(detections_of(messages["detections"]), BOXES)
    assert [each.header for each in messages.values()] == [image.header] * 2
    (box,) = messages["detections_3d"].detections
    assert box.bbox.center.position.x == pytest.approx(found.positions[0, 0])
    fewer = detector.messages(found[found.scores > 1], image.header)
    assert list(fewer) == ["detections"] and not fewer["detections"].detections
    with pytest.raises(FrameError, match="header is of type Image"):
        detector.messages(found, image)


def test_a_classifier_gives_its_own_message_and_takes_no_depth(tmp_path):
    image = picture()
    model = colour_classifier(tmp_path / "colours.onnx")
    with Detector(model, device="cpu", mean=0, std=0.25, class_id_format="index") as classifier:
        message = classifier.messages(classifier.detect(image), image.header)["detections"]
        assert type(message).__name__ == "Classification" and message.header == image.header
        with pytest.raises(SettingsError, match="no objects to place"):
            classifier.detect(image, depth=flat(2.0), camera_info=INFO)
