"""The CDR code against rclpy's own. Padding bytes vary, so messages are compared, not bytes."""

import array

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trt_infer_ros.images.encodings import ENCODINGS
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.transport.messages import diagnostics, image, results
from trt_infer_ros.transport.messages.cdr import Header

serialization = pytest.importorskip("rclpy.serialization")
sensor, vision, diagnostic = (
    pytest.importorskip(f"{name}_msgs.msg") for name in ("sensor", "vision", "diagnostic")
)
pytestmark = pytest.mark.ros

texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=20)
headers = st.builds(
    Header, st.integers(-(2**31), 2**31 - 1), st.integers(0, 2**32 - 1), texts.map(str.encode)
)
coordinates = st.floats(0, 4096, width=32)


@st.composite
def detections(draw):
    names = draw(st.lists(texts, min_size=1, max_size=5))
    row = st.tuples(*[coordinates] * 4, st.floats(0, 1, width=32), st.integers(0, len(names) - 1))
    rows = np.array(draw(st.lists(row, max_size=8)), np.float32).reshape(-1, 6)
    rows = np.tile(rows, (draw(st.sampled_from([1, 1, results.CROWD // 4])), 1))
    return Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(int), names)


def stamped(message, header):
    message.header.stamp.sec, message.header.stamp.nanosec = header.sec, header.nanosec
    message.header.frame_id = header.frame_id.decode()
    return message


def hypothesis_of(found):
    return vision.ObjectHypothesis(class_id=found.label, score=found.score)


@given(
    headers,
    st.sampled_from(["bgr8", "mono8", "rgba8"]),
    *[st.integers(1, 9)] * 2,
    st.integers(0, 5),
)
def test_images_both_ways(header, encoding, width, height, padding):
    row = width * ENCODINGS[encoding].pixel_bytes
    rows = np.random.default_rng(0).integers(0, 256, (height, row + padding), np.uint8)
    sent = sensor.Image(height=height, width=width, encoding=encoding, is_bigendian=padding % 2)
    sent.step, sent.data = row + padding, array.array("B", rows.tobytes())
    read_header, frame = image.read_image(serialization.serialize_message(stamped(sent, header)))
    assert read_header == header
    np.testing.assert_array_equal(frame.pixels.reshape(height, row), rows[:, :row])

    sent.step, sent.data, sent.is_bigendian = row, array.array("B", rows[:, :row].tobytes()), 0
    assert serialization.deserialize_message(image.write_image(header, frame), sensor.Image) == sent


@given(headers, texts, st.binary(max_size=9))
def test_compressed_images(header, format, data):
    written = image.write_compressed_image(header, data, format)
    wanted = stamped(sensor.CompressedImage(format=format, data=data), header)
    assert serialization.deserialize_message(written, sensor.CompressedImage) == wanted


@given(headers, detections())
def test_detection_arrays_both_ways(header, found):
    wanted = stamped(vision.Detection2DArray(), header)
    for each in found:
        item = stamped(vision.Detection2D(), header)
        item.results = [vision.ObjectHypothesisWithPose(hypothesis=hypothesis_of(each))]
        box = item.bbox
        box.center.position.x, box.center.position.y, box.size_x, box.size_y = each.cxcywh
        wanted.detections.append(item)
    written = results.DetectionArrayWriter(found.names)(header, found)
    assert serialization.deserialize_message(written, vision.Detection2DArray) == wanted

    read_header, read = results.read_detection_array(serialization.serialize_message(wanted))
    assert read_header == header
    assert [(each.label, each.score) for each in read] == [
        (each.label, each.score) for each in found
    ]
    np.testing.assert_allclose(
        np.reshape([each.box for each in read], (-1, 4)), found.boxes, atol=1e-6
    )


@given(headers, detections())
def test_classifications_both_ways(header, found):
    wanted = stamped(vision.Classification(results=list(map(hypothesis_of, found))), header)
    written = results.ClassificationWriter(found.names)(header, found)
    assert serialization.deserialize_message(written, vision.Classification) == wanted
    _, read = results.read_classification(serialization.serialize_message(wanted))
    assert [(each.label, each.score) for each in read] == [
        (each.label, each.score) for each in found
    ]


statuses = st.builds(
    diagnostics.Status, st.integers(0, 3), texts, texts, texts, st.dictionaries(texts, texts)
)


@given(headers, st.lists(statuses, max_size=3))
def test_diagnostics_both_ways(header, listed):
    wanted = stamped(diagnostic.DiagnosticArray(), header)
    for level, name, message, hardware, values in listed:
        pairs = [diagnostic.KeyValue(key=key, value=value) for key, value in values.items()]
        fields = {"name": name, "message": message, "hardware_id": hardware, "values": pairs}
        wanted.status.append(diagnostic.DiagnosticStatus(level=bytes([level]), **fields))
    written = diagnostics.write_diagnostics(header, listed)
    assert serialization.deserialize_message(written, diagnostic.DiagnosticArray) == wanted
    assert diagnostics.read_diagnostics(serialization.serialize_message(wanted)) == (header, listed)
