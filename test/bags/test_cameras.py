"""Which of a bag's image topics `process` and calibration take for cameras."""

import logging

import numpy as np
import pytest

from trt_infer_ros.bags import BagWriter
from trt_infer_ros.bags.contents import IMAGE
from trt_infer_ros.building.precision.frames import CalibrationFrames
from trt_infer_ros.errors import SetupError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.tools.process.recordings import open_recording
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_image

pytest.importorskip("mcap")


def bag_of(path, encodings):
    frame = Frame.from_array(np.zeros((4, 4), np.uint16), "mono16")
    with BagWriter(path) as bag:
        for topic, encoding in encodings.items():
            message = bytes(write_image(Header(), frame))
            assert message.count(b"mono16\0") == 1
            if len(encoding) == 5:  # it fills the same place, with one more byte of padding
                message = message.replace(b"\7\0\0\0mono16\0\0", b"\6\0\0\0%b\0\0\0" % encoding)
            bag.write(topic, IMAGE, 1, message)
    return path


def test_depth_and_results_are_no_cameras(tmp_path, caplog):
    caplog.set_level(logging.INFO, "trt_infer_ros")
    cameras = {"/depth_camera/image": b"mono8", "/depth_camera/ir/image": b"mono16"}
    others = {
        "/camera/aligned_depth_to_color/image_raw": b"mono16",
        "/tof/range": b"32FC1",
        "/stereo/z": b"16UC1",
        "/depth_camera/image/annotated": b"mono8",
    }
    bag = bag_of(tmp_path / "bag", cameras | others)
    with open_recording(bag) as recording:
        assert sorted(recording.topics) == sorted(cameras)
    assert "are not cameras" in caplog.text
    assert len(list(CalibrationFrames(bag, 9).all())) == 2


@pytest.mark.parametrize("encoding", [b"mono16", b"16UC1"])
def test_depth_alone_is_refused_unless_it_is_asked_for(tmp_path, encoding):
    bag = bag_of(tmp_path / "bag", {"/camera/depth/image_raw": encoding})
    with pytest.raises(SetupError, match=r"holds depth, on .* but no pictures"):
        open_recording(bag)
    with open_recording(bag, ["/camera/depth/image_raw"]) as recording:
        assert recording.count == 1


def test_infrared_in_16uc1_is_left_for_camera_encodings(tmp_path):
    bag = bag_of(tmp_path / "bag", {"/ir/image": b"16UC1", "/depth/image": b"16UC1"})
    with open_recording(bag) as recording:
        assert recording.topics == ["/ir/image"]
