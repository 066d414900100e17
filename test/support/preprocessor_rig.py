"""Runs a preprocessor on the GPU, and compares its result with NumPy's."""

from dataclasses import replace

import numpy as np

from support import encodings
from support.encodings import encode
from support.layouts import unpack, view_of
from trt_infer_ros.backends.cuda.parameters import Parameters
from trt_infer_ros.backends.cuda.preprocessor import HostPreprocessor, KernelPreprocessor


def noise(width, height, encoding="bgr8", **options):
    return encode(encodings.noise(width, height), encoding, **options)


class Rig:
    def __init__(self, device, preprocessing, batch, *, memory="pinned", kernel=True, **tensor):
        self.device, self.preprocessing = device, preprocessing
        self.format = (
            (batch, *preprocessing.shape),
            tensor.pop("dtype", np.float32),
            tensor.pop("layout", "LINEAR"),
        )
        view = view_of(*self.format, **tensor)
        self.view = replace(view, address=device.put(np.zeros(view.size(), np.uint8)))
        self.parameters = Parameters(device.gpu, max_batch=batch, classes=1)
        shared = device.gpu, self.view, preprocessing, memory
        self.preprocessor = (
            KernelPreprocessor(*shared, device.program, self.parameters)
            if kernel
            else HostPreprocessor(*shared)
        )

    def enqueue(self):
        self.parameters.upload(self.device.stream)
        self.preprocessor.enqueue(self.device.stream, self.view.shape[0])

    def check(self, frames, run=None, *, tolerance=0.0, like=None):
        """Asserts that the result is within one grey level of the reference, and returns it raw."""
        self.preprocessor.stage(frames)
        self.preprocessor.upload(self.device.stream)
        (run or self.enqueue)()
        memory = self.device.get(self.view.address, self.view.size())
        found = unpack(memory, *self.format).astype(np.float32) * self.view.scale
        wanted = np.stack([self.preprocessing.apply(frame) for frame in like or frames])
        grey_level = self.preprocessing.gain.reshape(-1, 1, 1)
        assert (np.abs(found - wanted) <= 1.001 * grey_level + tolerance).all()
        return memory
