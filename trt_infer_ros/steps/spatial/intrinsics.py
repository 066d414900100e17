"""Chooses the parts of a CameraInfo that describe a picture, and refuses those that cannot."""

import math
import re

import numpy as np

from trt_infer_ros.errors import FrameError
from trt_infer_ros.transport.messages.spatial import CameraInfo, Intrinsics

# Each of these has the first so many of OpenCV's 14 coefficients.
PINHOLE_MODELS = "plumb_bob", "rational_polynomial", "radtan", "brown_conrady"
FISHEYE_MODELS = "equidistant", "fisheye", "kannala_brandt"
PINHOLE_COEFFICIENTS = 14
FISHEYE_COEFFICIENTS = 4
# How far a principal point is from the middle, as a share of the picture's side.
CENTRED = 0.04
OFF_CENTRE = 0.07
FAR_OFF = 0.15
SHORTEST_FOCAL = 0.02  # of the picture's width
LARGEST_VALUE = 1e7  # of a focal length or a principal point, in pixels
LONGEST_BASELINE_M = 5
MOST_ZOOM = 1.4  # between K and P, where there is nothing to rectify
USUAL_SIZES = (
    *((320, 240), (424, 240), (640, 360), (640, 400), (640, 480), (800, 600), (848, 480)),
    *((960, 540), (1024, 768), (1280, 720), (1280, 800), (1280, 960), (1280, 1024)),
    *((1440, 1080), (1600, 1200), (1920, 1080), (1920, 1200), (2048, 1536), (2560, 1440)),
)
_RECT = re.compile(r"(?<!di)(?<!cor)(?<!un)rect", re.IGNORECASE)  # but not "direct", and so on


def choose_intrinsics(info: CameraInfo, image_topic: str, rectified: bool | None) -> Intrinsics:
    """P for a rectified picture, and K and D for any other. None goes by the topic's name.

    Raises FrameError where the CameraInfo contradicts itself.
    """
    if rectified is None:
        _check_agreement(info)
        rectified = is_named_rectified(image_topic)
    if rectified:
        camera = _from_matrix(info, "P", other="K")
        camera = camera._replace(origin=_stereo_origin(info, image_topic))
    else:
        camera = _from_matrix(info, "K", other="P")
    return _as_captured(camera, info)


def is_named_rectified(topic: str) -> bool:
    """Whether the name has `rect` in it, as image_proc's rectified topics have."""
    return bool(_RECT.search(topic))


def has_distortion(info: CameraInfo) -> bool:
    """A fisheye has, even if all its coefficients are 0."""
    return any(info.d) or info.distortion_model.lower() in FISHEYE_MODELS


def _from_matrix(info: CameraInfo, name: str, other: str) -> Intrinsics:
    """From the matrix of that name; or, if it is unusable, from an `other` that can stand in."""
    readers = {"K": _from_k, "P": _from_p}
    camera = readers[name](info)
    if not all(map(math.isfinite, (*camera[:6], *camera.distortion))):
        raise _unusable("it holds a value that is not a number.\nCalibrate the camera.")
    fault = _fault_of(camera, info, name)
    if not fault:
        return camera
    if _needs_no_rectifying(info):
        camera = readers[other](info)
        if not _fault_of(camera, info, other):
            return camera
    raise _unusable(fault)


def _from_k(info: CameraInfo) -> Intrinsics:
    model = info.distortion_model.lower()
    if not model and len(info.d) != FISHEYE_COEFFICIENTS:
        model = "plumb_bob"  # as ROS's own parser assumes
    is_fisheye = model in FISHEYE_MODELS
    if any(info.d) and not is_fisheye and model not in PINHOLE_MODELS:
        raise _unusable(
            f"its distortion model {info.distortion_model[:40]!r} is not known.\nCalibrate with "
            "plumb_bob, rational_polynomial or equidistant; or give a rectified picture, and set "
            "rectified:=true."
        )
    count = FISHEYE_COEFFICIENTS if is_fisheye else PINHOLE_COEFFICIENTS
    if any(info.d[count:]):
        raise _unusable(
            f"its D has {len(info.d)} coefficients, and {model} has at most {count}.\n"
            "Correct its distortion_model."
        )
    distortion: tuple[float, ...] = ()
    if is_fisheye or any(info.d):
        padding = (0.0,) * count
        distortion = (*info.d, *padding)[:count]
    camera = _pinhole(info, info.k[:3], info.k[3:6])
    return camera._replace(distortion=distortion, is_fisheye=is_fisheye)


def _from_p(info: CameraInfo) -> Intrinsics:
    return _pinhole(info, info.p[:4], info.p[4:8])


def _stereo_origin(info: CameraInfo, image_topic: str) -> tuple[float, float]:
    """A stereo pair shares the left camera's frame, unless the driver names one for the right.

    An OAK's driver gives the baseline to the left camera, which is still at its frame's origin.
    """
    has_own_frame = _side(info.frame) == "right" or _side(image_topic) == "left"
    if has_own_frame or not (info.p[0] and info.p[5]):
        return 0.0, 0.0
    origin = -info.p[3] / info.p[0], -info.p[7] / info.p[5]
    if not math.hypot(*origin) < LONGEST_BASELINE_M:
        raise _unusable(
            f"its P gives a stereo baseline of {math.hypot(*origin):.0f} m.\n"
            "Make its Tx the baseline in metres times -fx, or 0 for a single camera."
        )
    return origin


def _side(name: str) -> str | None:
    """The last that it names: an earlier one says where on the robot the pair is."""
    sides = re.findall("left|right", name.lower())
    if not sides:
        return None
    return sides[-1]


def _pinhole(info: CameraInfo, x_row: tuple[float, ...], y_row: tuple[float, ...]) -> Intrinsics:
    return Intrinsics(info.width, info.height, x_row[0], y_row[1], x_row[2], y_row[2])


def _needs_no_rectifying(info: CameraInfo) -> bool:
    """If so, K and P describe the same camera, and either can stand in for the other."""
    is_rotated = any(info.r) and not np.allclose(info.r, np.eye(3).ravel(), atol=1e-3)
    return not (has_distortion(info) or is_rotated)


def _check_agreement(info: CameraInfo) -> None:
    if not _needs_no_rectifying(info):
        return
    raw = _from_k(info)
    rectified = _from_p(info)
    if _fault_of(raw, info, "K") or _fault_of(rectified, info, "P"):
        return
    if not 1 / MOST_ZOOM < raw.fx / rectified.fx < MOST_ZOOM:
        raise _unusable(
            f"its focal length is {raw.fx:.0f} in K and {rectified.fx:.0f} in P, with no distortion"
            " to explain that.\nCorrect it; or set rectified to true for P, or to false for K."
        )


def _fault_of(camera: Intrinsics, info: CameraInfo, name: str) -> str | None:
    """Why one of the two matrices cannot be used, and the fix."""
    is_finite = all(abs(value) < LARGEST_VALUE for value in camera[:6])
    if not (is_finite and min(camera.fx, camera.fy) > SHORTEST_FOCAL * camera.width):
        return f"its {name} has no usable focal length.\nCalibrate the camera."
    left, top, width, height = info.roi
    if left + width > info.width or top + height > info.height:
        return None  # the driver gives the size of its window, so the sensor's is not known
    if _is_for_another_size(camera):
        return (
            f"its {name} is for about {2 * camera.cx:.0f}x{2 * camera.cy:.0f}, and its size is "
            f"{info.width}x{info.height}.\nCalibrate at that size; in Gazebo, set the lens's "
            "intrinsics and projection. For a cropped picture, give the full size and the roi."
        )
    return None


def _is_for_another_size(camera: Intrinsics) -> bool:
    """Whether the principal point is the middle of some other picture."""
    size = np.array([camera.cx, camera.cy]) * 2
    offsets = size / [camera.width, camera.height] / 2 - 0.5
    furthest = np.abs(offsets).max()
    if furthest <= CENTRED:
        return False
    if furthest >= 0.5 or offsets.min() > FAR_OFF or offsets.max() < -FAR_OFF:
        return True
    is_scaled = abs(offsets[0] - offsets[1]) < 0.01
    if is_scaled and furthest > OFF_CENTRE:
        return True
    tolerance = min(furthest / 4, 0.06)  # the less likely a real lens is, the less proof is asked
    errors: np.ndarray = np.abs(size / USUAL_SIZES - 1)
    is_that_size = (errors < tolerance).all(axis=1)
    return bool(is_that_size.any())


def _as_captured(camera: Intrinsics, info: CameraInfo) -> Intrinsics:
    """For the window of the sensor that is read, after binning."""
    left, top, width, height = info.roi
    width = width or camera.width
    height = height or camera.height
    window = camera._replace(width=width, height=height, cx=camera.cx - left, cy=camera.cy - top)
    binning_x, binning_y = info.binning
    binned_width = width // max(binning_x, 1)
    binned_height = height // max(binning_y, 1)
    return window.scaled_to(max(binned_width, 1), max(binned_height, 1))


def _unusable(message: str) -> FrameError:
    return FrameError("malformed", message)
