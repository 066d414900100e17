"""A picture or a folder of them, as a camera."""

from pathlib import Path

import cv2
import numpy as np

from trt_infer_ros.images.files import Pictures
from trt_infer_ros.images.listing import list_pictures
from trt_infer_ros.ros.camera.source import Capture, Captures, SourceOptions
from trt_infer_ros.transport.shared.publisher import FramePublisher

DEFAULT_RATE = 10.0


def read_pictures(path: Path, options: SourceOptions, frames: FramePublisher) -> Captures:
    """A folder's pictures in order, each copied into a slot."""
    pictures = Pictures(list_pictures(path))
    duration_s = 1 / (options.rate or DEFAULT_RATE)
    while True:
        for file in pictures.files:
            image = pictures.read(file)
            width, height = options.size or image.shape[1::-1]
            size = 3 * width * height
            slot = frames.reserve(size)
            copy_resized(image, slot.data.reshape(height, width, 3))
            yield Capture(slot, "bgr8", width, height, 3 * width, size, None, duration_s, file.stem)
        if not options.loop:
            return


def copy_resized(image: np.ndarray, target: np.ndarray) -> None:
    """Fills `target` with the picture, resized if their sizes differ."""
    if image.shape == target.shape:
        target[:] = image
    else:
        cv2.resize(image, target.shape[1::-1], target, interpolation=cv2.INTER_AREA)
