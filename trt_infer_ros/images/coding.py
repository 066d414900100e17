"""How a camera's samples stand for colours, which a ROS encoding's name leaves open."""

from functools import cache
from typing import NamedTuple

import numpy as np

# The shares of red and of blue in luma. A shared frame names a matrix by its place here.
YUV_MATRICES = {
    "bt601": (0.299, 0.114),
    "bt709": (0.2126, 0.0722),
    "bt2020": (0.2627, 0.0593),
    "smpte240m": (0.212, 0.087),
    "fcc": (0.30, 0.11),
}


class Yuv(NamedTuple):
    """A YUV matrix and its range. The default is how OpenCV, and so ROS, reads all YUV."""

    matrix: str = "bt601"
    full_range: bool = False

    @property
    def black(self) -> int:
        return 0 if self.full_range else 16


ROS_YUV = Yuv()


class Coding(NamedTuple):
    """What a camera knows of its samples."""

    bit_depth: int | None = None  # the low bits of 16 that it fills
    yuv: Yuv = ROS_YUV


UNSTATED = Coding()


@cache
def yuv_to_rgb(yuv: Yuv) -> np.ndarray:
    """The 4x4 matrix that takes (Y, U, V, 1) to (R, G, B, 1), all in levels from 0 to 255."""
    red, blue = YUV_MATRICES[yuv.matrix]
    luma = np.array([red, 1 - red - blue, blue])
    u = ([0, 0, 1] - luma) / (2 - 2 * blue)
    v = ([1, 0, 0] - luma) / (2 - 2 * red)
    levels = [[255], [255], [255]] if yuv.full_range else [[219], [224], [224]]
    from_rgb = np.eye(4)
    from_rgb[:3, :3] = np.array([luma, u, v]) * levels / 255
    from_rgb[:3, 3] = yuv.black, 128, 128
    return np.linalg.inv(from_rgb)


@cache
def yuv_factors(yuv: Yuv) -> tuple[int, ...]:
    """The same in the kernel's fixed point. Mirrors YuvFactors in common.cuh."""
    if yuv == ROS_YUV:  # OpenCV's, which are rounded to three places
        return 16, 1220542, 1673527, -409993, -852492, 2116026
    red, green, blue, _ = np.rint(yuv_to_rgb(yuv) * (1 << 20)).astype(int).tolist()
    return yuv.black, red[0], red[2], green[1], green[2], blue[1]
