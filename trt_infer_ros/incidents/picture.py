"""The recorder's own copy of one frame."""

import cv2
import numpy as np

from trt_infer_ros.images.frame import Frame
from trt_infer_ros.transport.messages.cdr import Header

JPEG_QUALITY = 92


class Picture:
    """It starts as a copy of the camera's bytes. Unless it is exact, only a JPEG is kept later."""

    def __init__(self, camera: int, header: Header, time_ns: int, frame: Frame) -> None:
        self.camera = camera
        self.header = header
        self.time_ns = time_ns  # of its arrival, by the system clock
        self.encoding = frame.encoding
        self.frame: Frame | None = copy_of(frame)
        self.jpeg = b""
        self.is_exact = False

    @property
    def size(self) -> int:
        """The bytes that it holds."""
        size = len(self.jpeg)
        if frame := self.frame:
            size += frame.pixels.nbytes
            if frame.chroma is not None:
                size += frame.chroma.nbytes
        return size


def copy_of(frame: Frame) -> Frame:
    """NumPy frees the GIL while it copies."""
    if frame.is_on_device:  # its pixels are a download, which outlasts the lease
        return Frame(frame.pixels, frame.encoding)
    chroma = None
    if frame.chroma is not None:
        chroma = frame.chroma.copy()
    return Frame(frame.pixels.copy(), frame.encoding, chroma)


def as_jpeg(frame: Frame, quality: int = JPEG_QUALITY) -> bytes:
    """OpenCV frees the GIL while it converts and compresses."""
    pixels: np.ndarray = frame.pixels
    if frame.encoding.name not in ("bgr8", "mono8"):
        pixels = cv2.cvtColor(frame.rgb(), cv2.COLOR_RGB2BGR)
    _, data = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return data.tobytes()
