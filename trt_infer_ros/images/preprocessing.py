"""How a model wants its input, and the NumPy reference that the GPU kernel is tested against."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.geometry import Geometry, Size, fit

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """Resize, pad, then (level / 255 - mean) / std for each plane, in `channel_order`.

    The order is rgb or bgr; or grey, for one plane with the average of `mean` and of `std`.
    """

    size: tuple[int, int] = (640, 640)  # width, height
    resize: str = "letterbox"
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    std: tuple[float, float, float] = (1.0, 1.0, 1.0)
    pad_level: int = 114
    channel_order: str = "rgb"

    @cached_property
    def gain(self) -> np.ndarray:
        return (1 / (255 * self._per_plane(self.std))).astype(np.float32)

    @cached_property
    def bias(self) -> np.ndarray:
        return (-self._per_plane(self.mean) / self._per_plane(self.std)).astype(np.float32)

    def _per_plane(self, values: tuple[float, float, float]) -> np.ndarray:
        if self.channel_order == "grey":
            return np.array([np.mean(values)])
        return np.array(values)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.gain), self.size[1], self.size[0]

    def geometry(self, frame: Frame | Size) -> Geometry:
        return fit((frame.width, frame.height), self.size, self.resize)

    def apply(self, frame: Frame, out: np.ndarray | None = None) -> np.ndarray:
        """The network's input for one frame, as float32 [planes, height, width]."""
        if out is None:
            out = np.empty(self.shape, np.float32)
        at = self.geometry(frame)
        if at.width < self.size[0] or at.height < self.size[1]:
            out[:] = (self.pad_level * self.gain + self.bias).reshape(-1, 1, 1)
        plain = frame.resized(at.width, at.height)
        # A cropped picture starts above or left of the input.
        rows = slice(max(at.top, 0), at.top + at.height)
        columns = slice(max(at.left, 0), at.left + at.width)
        picture = out[:, rows, columns]
        seen = plain.pixels[max(-at.top, 0) :, max(-at.left, 0) :]
        seen = seen[: self.size[1], : self.size[0]]
        channels = cv2.split(seen)
        planes = [channels[offset] for offset in plain.encoding.offsets]
        if self.channel_order == "grey":
            planes = [cv2.cvtColor(cv2.merge(planes), cv2.COLOR_RGB2GRAY)]
        elif self.channel_order == "bgr":
            planes.reverse()
        for index, plane in enumerate(planes):
            np.multiply(plane, self.gain[index], out=picture[index], dtype=np.float32)
            picture[index] += self.bias[index]
        return out
