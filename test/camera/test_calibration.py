"""Calibration files, as ROS, OpenCV and Kalibr write them."""

import cv2
import numpy as np
import pytest
from camera.reading import CALIBRATION

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.ros.camera.calibration import read_calibration

K = [500, 0, 320.5, 0, 501, 240.5, 0, 0, 1]
D = [-0.25, 0.125, 0.001, 0, 0]
SIZE = {"image_width": 640, "image_height": 480}
ONE_CAMERA = {
    "width": 640,
    "height": 480,
    "k": K,
    "r": [1, 0, 0, 0, 1, 0, 0, 0, 1],
    "p": [500, 0, 320.5, 0, 0, 501, 240.5, 0, 0, 0, 1, 0],
}
INI = """\
# oST version 5.0 parameters

[image]

width
640

height
480

[narrow_stereo/left]
; a comment
camera matrix
500.000 0 320.5
0 501 240.5
0 0 1

distortion
-0.25 0.125 1e-3 0 0

rectification
1 0 0
0 1 0
0 0 1

projection
490 0 320 0
0 491 240 0
0 0 1 0
"""
KALIBR = """\
cam0:
  camera_model: pinhole
  distortion_coeffs: [-0.25, 0.125, 0.001, 0.0]
  distortion_model: radtan
  intrinsics: [500.0, 501.0, 320.5, 240.5]
  resolution: [640, 480]
  rostopic: /left/image
"""
TWO_KALIBRS = KALIBR + KALIBR.replace("cam0", "cam1").replace("left", "right").replace("500", "7")


@pytest.fixture
def read(tmp_path):
    def read(text, *topic):
        (tmp_path / "file").write_bytes(text.encode())
        return read_calibration(tmp_path / "file", *topic)

    return read


def from_opencv(suffix=".yml", **entries):
    storage = cv2.FileStorage(suffix, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    for name, value in entries.items():
        storage.write(name, np.array(value, float) if isinstance(value, list) else value)
    return storage.releaseAndGetString()


def from_windows(text):
    return "\ufeff" + text.replace("\n", "\r\n")


@pytest.mark.parametrize("count", [0, 4, 5, 8, 12, 14])
@pytest.mark.parametrize("model", ["plumb_bob", "rational_polynomial", "equidistant"])
def test_ros_s_yaml_may_have_any_number_of_coefficients(read, model, count):
    d = [number / 64 for number in range(count)]
    text = CALIBRATION.replace("5, data: [-0.25, 0.125, 1e-3, 0, 0]", f"{count}, data: {d}")
    found = read(text.replace("plumb_bob", model))
    assert (found["distortion_model"], found["d"], found["p"][0]) == (model, d, 490)


def test_ros_s_ini_reads_as_its_yaml(read):
    assert read(INI) == read(from_windows(INI)) == read(CALIBRATION)
    found = read(INI.replace("1e-3 0 0", "1e-3 0 0 1 2 3"))
    assert (found["distortion_model"], found["d"]) == ("rational_polynomial", [*D, 1, 2, 3])


def test_an_ini_s_numbers_may_be_on_any_lines_and_have_comments(read):
    assert read(INI.replace("1e-3 0 0", "1e-3 0 0\n1 2 3"))["d"] == [*D, 1, 2, 3]
    assert read(INI.replace("width\n", "width ")) == read(INI)
    assert read(INI.replace("\n", " # width in pixels\n")) == read(INI)


@pytest.mark.parametrize("suffix", [".yml", ".xml", ".json"])
def test_opencv_s_storage_is_read_in_each_of_its_formats(read, suffix):
    matrices = {"camera_matrix": np.reshape(K, (3, 3)), "distortion_coefficients": D}
    text = from_opencv(suffix, **SIZE, **matrices, image_points=np.ones((30, 54, 2), "f"))
    assert read(from_windows(text)) == ONE_CAMERA | {"distortion_model": "plumb_bob", "d": D}


@pytest.mark.parametrize(
    ("entries", "model"),
    [
        ({"K": K, "D": D[:4], "fisheye_model": 1, **SIZE}, "equidistant"),
        ({"K": K, "D": D[:4], "distortion_model": "plumb_bob", **SIZE}, "plumb_bob"),
        ({"cameraMatrix": K, "dist_coeffs": D * 2, "cameraResolution": [640, 480]}, "rational_p"),
    ],
)
def test_opencv_s_lenses_and_other_names(read, entries, model):
    found = read(from_opencv(**entries))
    assert found["distortion_model"].startswith(model) and found["d"][:4] == D[:4]
    assert ONE_CAMERA.items() <= found.items()


def test_kalibr_s_cameras_are_told_apart_by_their_topics(read):
    assert read(KALIBR) == ONE_CAMERA | {"distortion_model": "plumb_bob", "d": D}
    fisheye = read(KALIBR.replace("radtan", "equidistant"))
    assert (fisheye["distortion_model"], fisheye["d"]) == ("equidistant", D[:4])
    assert read(TWO_KALIBRS, "/left/image")["k"][0] == 500
    assert read(TWO_KALIBRS, "right/image")["k"][0] == 7


REFUSED = {
    "holds no calibration": "[]",
    "pixels in image_width": CALIBRATION.replace("640", "-640"),
    "9 numbers in the data of camera_matrix": CALIBRATION.replace("500., ", ""),
    "data of projection_matrix": CALIBRATION.replace("490", "nan"),
    "data of rectification_matrix": CALIBRATION.replace("rectification_", ""),
    "is not YAML": CALIBRATION.replace("}", ""),
    "more than one camera": INI + INI,
    "lacks the line 'height'": INI.replace("height", ""),
    "as a fisheye's has": INI.replace("1e-3 0 0", "1e-3 0"),
    "two models of lens": from_opencv(K=K, D=D[:4], **SIZE),
    "which size of picture": f"K: {K}\nD: {D}",
    "column by column": "K: [[500, 0, 0], [0, 501, 0], [320, 240, 1]]",
    "OpenCV's FileStorage": from_opencv(".xml", K=K)[:-40],
    "cannot be read by OpenCV": "%YAML:1.0\n---\na: " + "[" * 1_000_000,
    "holds 2 cameras": TWO_KALIBRS,
    "model omni-radtan": KALIBR.replace("pinhole", "omni"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_or_ambiguous_calibration_is_refused_with_a_fix(read, cause):
    with pytest.raises(SettingsError) as raised:
        read(REFUSED[cause])
    first, _fix = str(raised.value).splitlines()
    assert cause in first
