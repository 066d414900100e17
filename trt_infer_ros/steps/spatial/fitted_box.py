"""Fits an upright box to an object's points."""

import cmath
import math
from typing import NamedTuple

import cv2
import numpy as np

THINNEST_M = 0.01


class FittedBox(NamedTuple):
    """Its x axis lies along its longer level side."""

    centre: np.ndarray
    size: np.ndarray
    yaw: float  # about the z axis, within a quarter turn of 0


def fit_box(points: np.ndarray) -> FittedBox:
    """The box with the shortest outline from above, around [m, 3] points.

    The smallest area would not do: for the two faces at a corner, the diagonal box has it too.
    """
    x, y, z = points.T
    origin = complex(x[0], y[0])  # float32 is too coarse far from a map's origin
    flat = (points[:, :2] - points[0, :2]).astype(np.float32)
    corners = cv2.convexHull(flat).view(np.complex64).ravel()
    angles = np.angle(corners - np.concatenate([corners[1:], corners[:1]]))
    # The corners [corners, sides, 2] along each side of the hull, and across it.
    turned = np.outer(corners, np.exp(-1j * angles)).astype(np.complex64, copy=False)
    along_sides = turned.view(np.float32).reshape(len(corners), -1, 2)
    lows = along_sides.min(axis=0)
    sizes = along_sides.max(axis=0) - lows
    best = (sizes[:, 0] + sizes[:, 1]).argmin()
    yaw = float(angles[best])
    length, width = sizes[best].tolist()
    middle = complex(*lows[best]) + complex(length, width) / 2
    centre = origin + middle * cmath.rect(1, yaw)
    if width > length:
        yaw += math.pi / 2
    bottom = z.min()
    top = z.max()
    size = np.maximum([max(length, width), min(length, width), top - bottom], THINNEST_M)
    position = np.array([centre.real, centre.imag, (bottom + top) / 2])
    return FittedBox(position, size, math.remainder(yaw, math.pi))
