"""Reads a source as the camera node does, without ROS."""

import os
import time
from contextlib import ExitStack, closing
from typing import NamedTuple

import numpy as np

from trt_infer_ros import FramePublisher
from trt_infer_ros.images.compressed import decode_compressed
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.ros.camera.reconnect import reconnecting
from trt_infer_ros.ros.camera.source import Capture, SourceOptions
from trt_infer_ros.ros.camera.sources import find_source

PATIENCE_S = 120
CALIBRATION = """\
image_width: 640
image_height: 480
camera_name: front
camera_matrix: {rows: 3, cols: 3, data: [500., 0, 320.5, 0, 501, 240.5, 0, 0, 1]}
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [-0.25, 0.125, 1e-3, 0, 0]}
rectification_matrix: {rows: 3, cols: 3, data: [1, 0, 0, 0, 1, 0, 0, 0, 1]}
projection_matrix: {rows: 3, cols: 4, data: [490, 0, 320, 0, 0, 491, 240, 0, 0, 0, 1, 0]}
"""


class Seen(NamedTuple):
    capture: Capture
    data: bytes

    @property
    def bgr(self):
        names = "width", "height", "step", "encoding"
        fields = {name: getattr(self.capture, name) for name in names}
        fields["yuv"] = self.capture.coding.yuv
        is_jpeg = self.capture.encoding == "jpeg"
        frame = decode_compressed(self.data) if is_jpeg else Frame.from_buffer(self.data, **fields)
        return frame.rgb()[..., ::-1].astype(int)


class Reading(ExitStack):
    def __init__(self):
        super().__init__()
        self.frames = self.enter_context(FramePublisher(f"/camera_test_{os.getpid()}/image"))

    def open(self, source, *, retry=False, timeout_s=PATIENCE_S, **options):
        """Yields each frame. `source` is a text, or a function of the options and the publisher."""
        options = SourceOptions(timeout_s=timeout_s, **options)
        if callable(source):
            bound = lambda frames: source(options, frames)  # noqa: E731
        else:
            bound = find_source(str(source), options)
        captures = reconnecting(bound, self.frames, timeout_s=timeout_s, retry=retry)
        self.captures = self.enter_context(closing(captures))
        return self._seen(captures)

    def _seen(self, captures):
        deadline = time.monotonic() + PATIENCE_S
        for capture in captures:
            assert time.monotonic() < deadline
            if capture:
                yield self.take(capture)

    def take(self, capture):
        data = capture.slot.data[: capture.size].tobytes()
        self.frames.cancel(capture.slot)
        return Seen(capture, data)

    def until(self, condition):
        """Drops frames until the condition holds."""
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline
            if capture := next(self.captures):
                self.take(capture)


def is_red(bgr):
    """Loosely, since jpegenc writes limited-range YUV as it is."""
    return np.abs(bgr - [0, 0, 255]).max() < 30
