"""The ray that each pixel looks along, with the lens's distortion undone."""

from functools import lru_cache

import cv2
import numpy as np

from trt_infer_ros.transport.messages.spatial import Intrinsics

# Depth is measured along the axis, so it says too little about a ray that is nearly square to it.
WIDEST_ANGLE = np.radians(85)
TABLE_SIDE = 81  # the rays across a table, and down it
MARGIN = 0.1  # of the picture, that a table goes on for: keypoints can lie outside
NEWTON_STEPS = 5
SOLVED = 1e-4  # the error of a ray, as a share of the focal length
SAME_ROOT = 0.01  # how far apart two roots may be and still cancel, as a share of their value
# The places of the radial factor's terms, among the coefficients.
_NUMERATOR = [0, 1, 4]
_DENOMINATOR = [5, 6, 7]
_ANGLES = np.linspace(0, np.radians(89.5), 512)


def rays_at(camera: Intrinsics, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Metres to the right and down for each metre of depth; NaN where the lens has no such ray.

    `x` and `y` have the same two dimensions, and are measured from the picture's top left corner.
    """
    if not camera.distortion or not x.size:
        across = (x - 0.5 - camera.cx) / camera.fx
        down = (y - 0.5 - camera.cy) / camera.fy
        return across, down
    cells = (TABLE_SIDE - 1) / (1 + 2 * MARGIN)
    columns = ((x / camera.width + MARGIN) * cells).astype(np.float32)
    rows = ((y / camera.height + MARGIN) * cells).astype(np.float32)
    table = _table(camera)
    rays = cv2.remap(table, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    ahead = np.where(rays[..., 2] > np.cos(WIDEST_ANGLE), rays[..., 2], np.float32(np.nan))
    return rays[..., 0] / ahead, rays[..., 1] / ahead


@lru_cache(maxsize=32)
def _table(camera: Intrinsics) -> np.ndarray:
    """Unit rays on a coarse grid over the picture. Unlike slopes, they interpolate well."""
    shares = np.linspace(-MARGIN, 1 + MARGIN, TABLE_SIDE)
    across = (shares * camera.width - 0.5 - camera.cx) / camera.fx
    down = (shares * camera.height - 0.5 - camera.cy) / camera.fy
    distorted = np.stack(np.meshgrid(across, down), axis=2).reshape(-1, 2)
    undistort = _undistort_fisheye if camera.is_fisheye else _undistort_pinhole
    with np.errstate(all="ignore"):
        rays = _at_unit_depth(undistort(distorted, np.array(camera.distortion)))
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    return rays.reshape(TABLE_SIDE, TABLE_SIDE, 3).astype(np.float32)


def _undistort_fisheye(distorted: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    radii = _ANGLES * np.polyval([*coefficients[::-1], 1], _ANGLES**2)
    return _invert_radially(distorted, radii, beyond=np.nan)


def _undistort_pinhole(distorted: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Newton's method: OpenCV's own iteration does not converge at a wide lens's edges."""
    coefficients = _without_shared_roots(coefficients)
    on_axis = np.column_stack([np.tan(_ANGLES), np.zeros_like(_ANGLES)])
    radial = coefficients * np.isin(np.arange(len(coefficients)), _NUMERATOR + _DENOMINATOR)
    landed, _ = _distort(on_axis, radial)
    radii = landed[:, 0]
    widest = _ANGLES[_count_rising(radii) - 1]
    slopes = _invert_radially(distorted, radii, beyond=widest)
    for _ in range(NEWTON_STEPS):
        found, jacobians = _distort(slopes, coefficients)
        (a, b), (c, d) = jacobians.transpose(1, 2, 0)
        x, y = (distorted - found).T
        determinants = a * d - b * c
        steps = np.column_stack([d * x - b * y, a * y - c * x])
        slopes += steps / determinants[:, None]
    found, _ = _distort(slopes, coefficients)
    errors = np.linalg.norm(found - distorted, axis=1)
    is_solved = (errors < SOLVED) & (np.linalg.norm(slopes, axis=1) <= np.tan(widest))
    return np.where(is_solved[:, None], slopes, np.nan)


def _without_shared_roots(coefficients: np.ndarray) -> np.ndarray:
    """A fitted rational model is often 0/0 on a thin ring in the picture. The lens is not."""
    # In this order of coefficients, each root is the inverse of a squared radius.
    zeros = np.roots([1, *coefficients[_NUMERATOR]])
    poles = np.roots([1, *coefficients[_DENOMINATOR]])
    for index, pole in enumerate(poles):
        nearest = np.abs(zeros - pole).argmin()
        if pole.imag == 0 and abs(zeros[nearest] - pole) < SAME_ROOT * pole.real:
            zeros[nearest] = poles[index] = 0
    reduced = coefficients.astype(float)
    reduced[_NUMERATOR] = np.poly(zeros)[1:].real
    reduced[_DENOMINATOR] = np.poly(poles)[1:].real
    return reduced


def _invert_radially(distorted: np.ndarray, radii: np.ndarray, *, beyond: float) -> np.ndarray:
    """The slopes of rays, from the distorted radius that each of `_ANGLES` has."""
    count = _count_rising(radii)
    lengths = np.linalg.norm(distorted, axis=1, keepdims=True)
    angles = np.interp(lengths, radii[:count], _ANGLES[:count], right=beyond)
    return distorted * np.tan(angles) / np.maximum(lengths, 1e-12)


def _count_rising(radii: np.ndarray) -> int:
    """Outside the view that it was fitted to, a polynomial can fold back."""
    is_rising = np.append(np.diff(radii) > 0, False)
    return int(is_rising.argmin()) + 1


def _distort(slopes: np.ndarray, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where rays land [n, 2], and how that changes with their slopes [n, 2, 2]."""
    no_motion = np.zeros(3)
    points = _at_unit_depth(slopes)
    found, jacobian = cv2.projectPoints(points, no_motion, no_motion, np.eye(3), coefficients)
    return found.reshape(-1, 2), jacobian[:, 3:5].reshape(-1, 2, 2)


def _at_unit_depth(slopes: np.ndarray) -> np.ndarray:
    return np.column_stack([slopes, np.ones(len(slopes))])
