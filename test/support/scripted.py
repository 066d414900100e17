"""A device whose pace and faults a test controls."""

import threading
import time
from collections import deque
from functools import cache
from types import SimpleNamespace

import numpy as np

from trt_infer_ros.backends.runner import Runner, Timing
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.signature import Signature, Tensor
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.settings import Settings

FRAME = Frame.from_array(np.zeros((2, 2), np.uint8))
NOTHING = Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int), ())


class Scripted(Runner):
    """Calls `on_collect` wherever a device would be waited for."""

    def __init__(self, depth):
        super().__init__()
        tensors = (Tensor("in", (1, 3, 8, 8), "float32"),), (Tensor("out", (1, 5, 9), "float32"),)
        self.model, self.max_batch = Model.describe(Signature(*tensors), Settings()), 1
        self.on_collect, self._depth = lambda: None, depth
        self.submitted, self.threads = deque(), set()

    depth = property(lambda self: self._depth)

    def submit(self, regions, selection):
        self.threads.add(threading.current_thread())
        self.submitted.append(len(regions))

        @cache
        def results():
            try:
                self.on_collect()
            finally:
                self.submitted.popleft()
            return [NOTHING] * len(regions)

        return SimpleNamespace(results=results, timing=lambda: Timing({"inference": 0.0}, 1.0))

    def layer_ms(self, frames, runs):
        return {}

    def bind_thread(self):
        self.threads = {threading.current_thread()}

    def close(self):
        pass


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def fail():
    raise InferenceError("CUDA reports CUDA_ERROR_LAUNCH_FAILED")
