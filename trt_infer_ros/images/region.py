"""The part of a frame that a model sees."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.geometry import Size

_CLOCKWISE = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


class Region(NamedTuple):
    """What a runner takes: a rectangle of a frame, and the rotation that makes it upright."""

    frame: Frame
    left: int
    top: int
    width: int
    height: int
    rotation: int = 0  # degrees clockwise: 0, 90, 180 or 270

    @classmethod
    def whole(cls, frame: Frame) -> "Region":
        return cls(frame, 0, 0, frame.width, frame.height)

    @property
    def is_whole(self) -> bool:
        if self.rotation:
            return False
        return self.width == self.frame.width and self.height == self.frame.height

    @property
    def upright_size(self) -> Size:
        if self.rotation % 180:
            return Size(self.height, self.width)
        return Size(self.width, self.height)

    def picture(self) -> Frame:
        """The upright pixels. Only a whole frame costs no copy."""
        if self.is_whole:
            return self.frame
        plain = self.frame.resized(self.frame.width, self.frame.height)
        part = plain.pixels[self.top : self.top + self.height, self.left : self.left + self.width]
        upright = np.ascontiguousarray(_rotated(part, self.rotation))
        return Frame(np.atleast_3d(upright), plain.encoding)

    def to_frame(self, points: np.ndarray) -> np.ndarray:
        """Points [..., 2] of the upright picture, in the frame's own pixels."""
        x = points[..., 0]
        y = points[..., 1]
        across, down = {
            0: (x, y),
            90: (y, self.height - x),
            180: (self.width - x, self.height - y),
            270: (self.width - y, x),
        }[self.rotation]
        return np.stack([across + self.left, down + self.top], axis=-1).astype(points.dtype)

    @staticmethod
    def paste(parts: Sequence[tuple["Region", np.ndarray]], blank: float) -> np.ndarray:
        """Maps of some regions' upright pictures as one map of their frame, the last on top."""
        first_region, first_values = parts[0]
        frame = first_region.frame
        whole = np.full((frame.height, frame.width), blank, first_values.dtype)
        for (_, left, top, width, height, rotation), values in parts:
            whole[top : top + height, left : left + width] = _rotated(values, -rotation % 360)
        return whole


def _rotated(image: np.ndarray, degrees: int) -> np.ndarray:
    if not degrees:
        return image
    return cv2.rotate(image, _CLOCKWISE[degrees])
