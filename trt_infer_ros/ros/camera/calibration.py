"""A camera's calibration, from the files of ROS, OpenCV and Kalibr."""

import math
from pathlib import Path
from typing import Any

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.ros.camera.calibration_formats import FIX, model_for, read_tree
from trt_infer_ros.settings.documents import read_text

# ROS's name for each entry, and the names in CameraInfo and in OpenCV's samples and tools.
_OTHER_NAMES = {
    "image_width": ("width",),
    "image_height": ("height",),
    "image_size": ("camera_resolution", "resolution"),
    "camera_matrix": ("k", "mtx", "intrinsic_matrix"),
    "distortion_coefficients": ("d", "dist", "dist_coeffs", "dist_coeff", "distortion_coeffs"),
    "rectification_matrix": ("r",),
    "projection_matrix": ("p",),
}
_MODELS = "plumb_bob", "rational_polynomial", "equidistant"
_IDENTITY = 1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0
_ROI = "x_offset", "y_offset", "width", "height"


def read_calibration(path: Path, topic: str = "image") -> dict[str, Any]:
    """The fields of a sensor_msgs/CameraInfo, without its header.

    `topic` chooses among the cameras of a Kalibr file.
    """
    try:
        return _fields(read_tree(read_text(path), topic))
    except ValueError as error:
        raise SettingsError(f"the calibration file {path} {error}") from None


def frame_size(fields: dict[str, Any]) -> tuple[int, int]:
    """Of the frames that a calibration is for: its region of the sensor, after binning."""
    roi = fields.get("roi", {})
    width = roi.get("width") or fields["width"]
    height = roi.get("height") or fields["height"]
    width //= fields.get("binning_x") or 1
    height //= fields.get("binning_y") or 1
    return width, height


def _fields(tree: dict[str, Any]) -> dict[str, Any]:
    has_rectification = "rectification_matrix" in tree  # a bare R may be the camera's pose
    tree = _with_ros_names(tree)
    k = _numbers(tree, "camera_matrix", 9)
    if k[2] == k[5] == 0 and k[6] and k[7]:
        raise ValueError(
            "has its camera_matrix column by column, as MATLAB does.\nWrite it row by row."
        )
    d = _numbers(tree, "distortion_coefficients")
    fields: dict[str, Any] = {"k": k, "d": d}
    fields["width"], fields["height"] = _size(tree)
    fields["distortion_model"] = _distortion_model(tree, len(d))
    if "projection_matrix" in tree or has_rectification:
        fields["r"] = _numbers(tree, "rectification_matrix", 9)
        fields["p"] = _numbers(tree, "projection_matrix", 12)
    else:  # one camera, whose rectified picture keeps its camera matrix
        fields["r"] = list(_IDENTITY)
        fields["p"] = [*k[0:3], 0.0, *k[3:6], 0.0, *k[6:9], 0.0]
    return fields | _region(tree)


def _with_ros_names(tree: dict[str, Any]) -> dict[str, Any]:
    """Case and underscores do not count: cameraMatrix and Camera_Matrix are camera_matrix."""
    values = {_normalized(key): value for key, value in tree.items()}
    renamed = dict(tree)
    for name, others in _OTHER_NAMES.items():
        for spelling in map(_normalized, (name, *others)):
            if spelling in values:
                renamed.setdefault(name, values[spelling])
    return renamed


def _normalized(key: str) -> str:
    return key.lower().replace("_", "")


def _distortion_model(tree: dict[str, Any], coefficients: int) -> str:
    if model := tree.get("distortion_model"):
        return str(model)
    if tree.get("camera_model") in _MODELS:  # as some releases of camera_calibration write it
        return str(tree["camera_model"])
    if _is_true(tree.get("fisheye_model")):
        return "equidistant"
    if "projection_matrix" in tree:  # ROS's own file, and ROS's own rule
        return "plumb_bob"
    if coefficients == 4 and "fisheye_model" not in tree:
        raise ValueError(
            "has 4 distortion coefficients, which OpenCV writes for two models of lens.\n"
            "Add distortion_model to it: equidistant if cv2.fisheye made it, or else plumb_bob."
        )
    return model_for(coefficients)


def _is_true(value: Any) -> bool:
    return str(value).lower() in ("1", "true", "yes", "on")


def _size(tree: dict[str, Any]) -> tuple[int, int]:
    sides: list[Any]
    if "image_size" in tree and "image_width" not in tree:
        sides = _numbers(tree, "image_size", 2)
    elif "image_width" in tree or "image_height" in tree:
        sides = [tree.get("image_width"), tree.get("image_height")]
    else:
        raise ValueError(
            "does not say which size of picture it is for.\n"
            "Add image_width and image_height to it, as the pictures had when they were taken."
        )
    return _whole(sides[0], "image_width", 1), _whole(sides[1], "image_height", 1)


def _region(tree: dict[str, Any]) -> dict[str, Any]:
    """The binning and the region of interest, where the file has them."""
    fields: dict[str, Any] = {}
    for key in ("binning_x", "binning_y"):
        if key in tree:
            fields[key] = _whole(tree[key], key, 0)
    if isinstance(roi := tree.get("roi"), dict):
        fields["roi"] = {key: _whole(roi.get(key), f"roi's {key}", 0) for key in _ROI}
        fields["roi"]["do_rectify"] = _is_true(roi.get("do_rectify"))
    return fields


def _whole(value: Any, key: str, least: int) -> int:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not (least <= number < 1 << 16 and number.is_integer()):
        raise ValueError(f"needs a whole number of pixels in {key}.\n{FIX}")
    return int(number)


def _flattened(rows: list[Any]) -> list[float]:
    numbers: list[float] = []
    for row in rows:
        if isinstance(row, list):
            numbers += map(float, row)
        else:
            numbers.append(float(row))
    return numbers


def _numbers(tree: dict[str, Any], key: str, count: int | None = None) -> list[float]:
    """A matrix is a list, a list of rows, or a mapping with either as its `data`."""
    data = tree.get(key)
    if isinstance(data, dict):
        data = data.get("data")
    try:
        if isinstance(data, list):
            numbers = _flattened(data)
            if count in (None, len(numbers)) and math.isfinite(sum(numbers)):
                return numbers
    except (TypeError, ValueError):
        pass
    raise ValueError(f"needs a list of {count or 'its'} numbers in the data of {key}.\n{FIX}")
