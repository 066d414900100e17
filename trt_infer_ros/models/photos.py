"""The shipped photos that models and engines are tried on."""

from functools import cache

import numpy as np

from trt_infer_ros.images.files import PHOTOS, read_picture
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.preprocessing import Preprocessing

ASTRONAUT_BOX = (8, 13, 361, 509)  # in the first photo, as YOLOv8n finds her


@cache
def photo_frames() -> tuple[Frame, ...]:
    """Two are enough to tell frames apart, and each costs an inference at every start."""
    names = "astronaut.jpg", "coffee.jpg"
    return tuple(Frame.from_array(read_picture(PHOTOS / name)) for name in names)


def photo_inputs(preprocessing: Preprocessing) -> list[np.ndarray]:
    """Each photo as a model's input, float32 [channels, height, width]."""
    return [preprocessing.apply(frame) for frame in photo_frames()]
