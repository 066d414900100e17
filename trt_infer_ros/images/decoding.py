"""The one way from a picture's bytes to its pixels, for topics, bags and files alike."""

import cv2
import numpy as np

from trt_infer_ros.images.file_header import (
    claimed_size,
    exif_orientation,
    picture_format,
    refuse_unsupported_format,
    safe_for_opencv,
)
from trt_infer_ros.images.frame import check_size
from trt_infer_ros.images.jpeg import decode_jpeg
from trt_infer_ros.images.jpeg_layout import read_layout

# For each EXIF orientation: whether to swap rows and columns, then their directions.
_UPRIGHT = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def decode_picture(data: bytes | memoryview, flags: int) -> np.ndarray:
    """As `cv2.imdecode`, with the flags COLOR or ANYCOLOR, ANYDEPTH and IGNORE_ORIENTATION.

    Raises FrameError for an unsupported format or a size beyond the limits, before anything is
    decoded; and ValueError, with the reason, for what is not a whole picture.
    """
    name = picture_format(data)
    if not name:
        refuse_unsupported_format(data)
        raise ValueError("its format is unknown")
    size = claimed_size(data)
    if not size:
        raise ValueError(f"its {name} header is damaged")
    check_size(*size)
    try:
        if name == "JPEG":
            return _read_jpeg(data, flags)
        whole = np.frombuffer(safe_for_opencv(data), np.uint8)
        image = None
        if len(whole):
            image = cv2.imdecode(whole, flags)
    except cv2.error:
        image = None
    if image is None:
        raise ValueError(f"OpenCV cannot decode it as {name}")
    return image


def _read_jpeg(data: bytes | memoryview, flags: int) -> np.ndarray:
    layout = read_layout(data)
    image = decode_jpeg(layout)
    if image.dtype == np.uint16 and not flags & cv2.IMREAD_ANYDEPTH:
        raise ValueError("it is a JPEG of more than 8 bits")
    if image.ndim == 2 and flags & cv2.IMREAD_COLOR:
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
    if flags & cv2.IMREAD_IGNORE_ORIENTATION:
        return image
    swap, down, across = _UPRIGHT.get(exif_orientation(layout.exif), (False, 1, 1))
    if swap:
        image = image.swapaxes(0, 1)
    return np.ascontiguousarray(image[::down, ::across])
