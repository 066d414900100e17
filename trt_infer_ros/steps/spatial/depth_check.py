"""Whether a depth image as a whole can be believed."""

import numpy as np

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.depth import FURTHEST_M, DepthImage
from trt_infer_ros.steps.spatial.surfaces import Surfaces

SMALLEST_SHARE = 0.005  # of the pixels, that must have depth where no object has
# Millimetres that are read as metres leave nothing near. A real view nearly always has something.
FAR_M = 100
FAR_WITH_BACKGROUND_M = 50
BACKGROUND_M = 250
CLOSEST_M = 0.03  # no depth camera measures a whole view that is nearer


def check_depth(depth: DepthImage, surfaces: Surfaces, topic: str) -> None:
    """Raises FrameError if it is blank, or if it has no `scale` and its unit is in doubt."""
    metres, share = depth.survey()
    has_objects = len(surfaces.indices) > 0
    if share >= SMALLEST_SHARE and depth.scale is None:
        nearest_object = surfaces.points[:, 2].min(initial=np.inf)
        _check_unit(depth, metres, nearest_object, topic)
    elif has_objects and depth.scale is None:
        _check_unit(depth, np.sort(surfaces.points[:, 2], axis=None), np.inf, topic)
    if not has_objects and is_blank_depth(metres, share):
        raise FrameError(
            "with_blank_depth",
            f"the depth on {topic} is blank: it has no distances between 0 and {FURTHEST_M} m.\n"
            "Check that the sensor is uncovered and within its range, and any depth_scale.",
        )


def is_blank_depth(metres: np.ndarray, share: float) -> bool:
    """Takes a depth image's survey."""
    return bool(share < SMALLEST_SHARE or metres[0] >= FURTHEST_M)


def _check_unit(depth: DepthImage, metres: np.ndarray, nearest_object: float, topic: str) -> None:
    """`metres` are sorted."""
    outliers = len(metres) // 100
    nearest = min(metres[outliers], nearest_object)
    median = metres[len(metres) // 2]
    is_far = nearest >= FAR_M or (nearest > FAR_WITH_BACKGROUND_M and median > BACKGROUND_M)
    if is_far and depth.is_float:
        raise FrameError(
            "without_depth_scale",
            f"the depth on {topic} looks like millimetres: 32FC1 means metres, and nothing is "
            f"nearer than {nearest:.0f}.\nSet depth_scale to 0.001 if it is, or to 1 for metres.",
        )
    furthest = metres[-1 - outliers]
    if furthest < CLOSEST_M:
        raise FrameError(
            "without_depth_scale",
            f"the depth on {topic} seems to have another unit: nothing is further than "
            f"{furthest * 1000:.0f} mm.\nSet depth_scale to the metres for one unit.",
        )
