"""Reads each format of calibration into dictionaries and lists, as a ROS YAML file has them.

Each function raises ValueError with a phrase to follow the file's name, then the fix.
"""

import re
from functools import partial
from typing import Any

import cv2

from trt_infer_ros.child import run_in_child
from trt_infer_ros.errors import DeviceError
from trt_infer_ros.settings.documents import load_yaml

FIX = "Give one camera's file, as camera_calibration, OpenCV's FileStorage or Kalibr writes it."

# By the key in an INI file, the key in a YAML file.
_INI_KEYS = {
    "width": "image_width",
    "height": "image_height",
    "camera matrix": "camera_matrix",
    "distortion": "distortion_coefficients",
    "rectification": "rectification_matrix",
    "projection": "projection_matrix",
}
_INI_HEADING = re.compile(rf"^[ \t]*(\[.*\]|{'|'.join(_INI_KEYS)})", re.MULTILINE)
_KALIBR_MODELS = {"radtan": "plumb_bob", "none": "plumb_bob", "equidistant": "equidistant"}
_LONGEST_LIST = 64  # longer ones are the corners and poses of the calibration's own pictures
_DEEPEST = 4


def read_tree(text: str, topic: str) -> dict[str, Any]:
    """The format is told from the text, whatever the file's name."""
    text = text.lstrip("\n")
    if re.search(r"^[ \t]*\[image\][ \t]*([#;].*)?$", text, re.MULTILINE):
        return _read_ini(text)
    tree = _read_opencv(text) if _is_opencv(text) else load_yaml(text)
    if not isinstance(tree, dict):
        raise ValueError(f"holds no calibration.\n{FIX}")
    cameras = {}
    for name, camera in tree.items():
        if re.fullmatch(r"cam\d+", name) and isinstance(camera, dict):
            cameras[name] = camera
    if cameras:
        return _from_kalibr(_camera_of(topic, cameras))
    return tree


def model_for(coefficients: int) -> str:
    """The distortion model of a file that names none, by its number of coefficients."""
    return "rational_polynomial" if coefficients > 5 else "plumb_bob"


def _read_ini(text: str) -> dict[str, Any]:
    """A key's numbers reach to the next key or section, on any number of lines."""
    parts = _INI_HEADING.split(re.sub("[#;].*", "", text))
    headings = parts[1::2]
    if headings.count("camera matrix") > 1:
        raise ValueError(
            "holds more than one camera.\n"
            "Give camera_calibration's left.yaml or right.yaml, or delete the other's sections."
        )
    values = dict(zip(headings, parts[2::2], strict=True))
    tree: dict[str, Any] = {}
    for key, name in _INI_KEYS.items():
        if key not in values:
            raise ValueError(f"lacks the line '{key}'.\n{FIX}")
        if key in ("width", "height"):
            tree[name] = values[key]
        else:
            tree[name] = values[key].split()
    coefficients = len(tree["distortion_coefficients"])
    if coefficients == 4 and "oST version" in text:  # which writes 5 or more for other lenses
        raise ValueError(
            "has 4 distortion coefficients, as a fisheye's has, and cannot name its model.\n"
            "Give the ost.yaml that camera_calibration wrote beside it."
        )
    tree["distortion_model"] = model_for(coefficients)
    return tree


def _is_opencv(text: str) -> bool:
    if text.startswith(("%YAML:", "<?xml")):
        return True
    return text.startswith(("%YAML", "{")) and "opencv-matrix" in text


def _read_opencv(text: str) -> Any:
    try:  # OpenCV's parser crashes on some damaged files
        tree = run_in_child(partial(_parse_storage, text), "the calibration")
    except DeviceError:
        tree = None
    if tree is None:
        raise ValueError("cannot be read by OpenCV's FileStorage.\nSave it again with that.")
    return tree


def _parse_storage(text: str) -> Any:
    storage = cv2.FileStorage()
    try:
        storage.open(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        return _plain_data(storage.root(), _DEEPEST)
    except cv2.error:
        return None


def _plain_data(node: Any, depth: int) -> Any:
    if node.isMap() and depth:
        return {key: _plain_data(node.getNode(key), depth - 1) for key in node.keys()}  # noqa: SIM118
    if node.isSeq() and depth and node.size() <= _LONGEST_LIST:
        return [_plain_data(node.at(index), depth - 1) for index in range(node.size())]
    if node.isInt():
        return int(node.real())
    if node.isReal():
        return node.real()
    if node.isString():
        return node.string()
    return None


def _camera_of(topic: str, cameras: dict[str, Any]) -> dict[str, Any]:
    """Kalibr notes the topic that it has calibrated each camera from."""
    if len(cameras) == 1:
        return next(iter(cameras.values()))
    ending = "/" + topic.lstrip("/")
    names = []
    for name, camera in cameras.items():
        calibrated_topic = "/" + str(camera.get("rostopic")).lstrip("/")
        if calibrated_topic.endswith(ending):
            names.append(name)
    if len(names) != 1:
        raise ValueError(
            f"holds {len(cameras)} cameras, and the topic {topic} does not tell which this is.\n"
            "Use that camera's rostopic as the topic, or give a copy with only its section."
        )
    return cameras[names[0]]


def _from_kalibr(camera: dict[str, Any]) -> dict[str, Any]:
    projection = str(camera.get("camera_model"))
    lens = str(camera.get("distortion_model"))
    if projection != "pinhole" or lens not in _KALIBR_MODELS:
        raise ValueError(
            f"has Kalibr's model {projection}-{lens}, which a CameraInfo cannot hold.\n"
            "Calibrate as pinhole-radtan or pinhole-equi, or with camera_calibration."
        )
    intrinsics = camera.get("intrinsics")
    if not isinstance(intrinsics, list) or len(intrinsics) != 4:
        raise ValueError(f"needs a list of 4 numbers in intrinsics.\n{FIX}")
    fx, fy, cx, cy = intrinsics
    coefficients = camera.get("distortion_coeffs")
    if lens == "none":
        coefficients = [0, 0, 0, 0]
    if lens != "equidistant" and isinstance(coefficients, list) and len(coefficients) == 4:
        coefficients = [*coefficients, 0]  # plumb_bob's k3
    return {
        "image_size": camera.get("resolution"),
        "camera_matrix": [fx, 0, cx, 0, fy, cy, 0, 0, 1],
        "distortion_model": _KALIBR_MODELS[lens],
        "distortion_coefficients": coefficients,
    }
