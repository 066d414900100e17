"""The geometry of boxes that are turned about their centres, clockwise on screen."""

import cv2
import numpy as np

from trt_infer_ros.images.geometry import Geometry

TINY = 1e-7  # mirrors kernels/suppress.cu


def corner_points(boxes: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """float32 [n, 4, 2]: the top left, top right, bottom right and bottom left, once turned."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    halves = (boxes[:, 2:] - boxes[:, :2]) / 2
    cos = np.cos(angles)
    sin = np.sin(angles)
    across = np.stack([cos, sin], axis=1) * halves[:, :1]
    down = np.stack([-sin, cos], axis=1) * halves[:, 1:]
    offsets = np.stack([-across - down, across - down, across + down, down - across], axis=1)
    return (centres[:, np.newaxis] + offsets).astype(np.float32)


def to_source(boxes: np.ndarray, angles: np.ndarray, at: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """From the input's pixels, unclipped. Undoing a stretch keeps the width's line and the area."""
    scale = np.array([at.source_width / at.width, at.source_height / at.height], np.float32)
    centres = ((boxes[:, :2] + boxes[:, 2:]) / 2 - np.array([at.left, at.top], np.float32)) * scale
    x = np.cos(angles) * scale[0]
    y = np.sin(angles) * scale[1]
    longer = np.hypot(x, y)
    halves = (boxes[:, 2:] - boxes[:, :2]) / 2 * np.stack([longer, scale.prod() / longer], axis=1)
    return np.hstack([centres - halves, centres + halves]), np.arctan2(y, x)


def gaussians(boxes: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """[n, 5]: the centre of each box, then the variances across and down, and the covariance."""
    long, short = ((boxes[:, 2:] - boxes[:, :2]) ** 2 / 12).T
    cos = np.cos(angles)
    sin = np.sin(angles)
    spread = long * cos**2 + short * sin**2, long * sin**2 + short * cos**2
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return np.column_stack([centres, *spread, (long - short) * cos * sin])


def gaussian_overlap(one: np.ndarray, others: np.ndarray) -> np.ndarray:
    """ProbIoU (Llerena et al., 2021), by which these models are trained and suppressed.

    It is 1 less the Hellinger distance between two Gaussians.
    """
    x, y = (others[:, :2] - one[:2]).T
    xx, yy, xy = ((others[:, 2:] + one[2:]) / 2).T
    spread = np.maximum(xx * yy - xy**2, TINY)
    own = _determinant(one)
    theirs = _determinant(others)
    distance = (yy * x**2 - 2 * xy * x * y + xx * y**2) / (8 * spread)
    distance += np.log(spread / (np.sqrt(own) * np.sqrt(theirs))) / 2
    return 1 - np.sqrt(1 - np.exp(-np.maximum(distance, 0)))


def _determinant(gaussian: np.ndarray) -> np.ndarray:
    variances: np.ndarray = gaussian[..., 2] * gaussian[..., 3]
    return np.maximum(variances - gaussian[..., 4] ** 2, TINY)


def polygon_overlaps(one: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The exact intersection over union of one box's corners with each of several."""
    overlaps = np.zeros(len(others))
    is_near = (others.min(axis=1) < one.max(axis=0)) & (others.max(axis=1) > one.min(axis=0))
    for index in np.flatnonzero(is_near.all(axis=1)):
        areas = cv2.contourArea(one), cv2.contourArea(others[index])
        # OpenCV's clipping is unsure of edges that coincide.
        is_equal = np.allclose(one, others[index], atol=0.01)
        shared = areas[0] if is_equal else cv2.intersectConvexConvex(one, others[index])[0]
        overlaps[index] = shared / max(sum(areas) - shared, TINY)
    return overlaps
