"""The memory through which a batch reaches the GPU."""

import numpy as np

from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.memory import DeviceBuffer, PinnedBuffer
from trt_infer_ros.backends.cuda.stream import Stream
from trt_infer_ros.errors import InferenceError


class Staging:
    """Filled by the CPU as `array`, and read by kernels at `address` once `upload` has run.

    mapped: kernels read the pinned memory in place. pinned: it is copied to the device,
    asynchronously. pageable: ordinary memory is copied, which the driver does in two steps.
    """

    def __init__(self, gpu: Gpu, memory: str, size: int) -> None:
        self.size = size
        self._pinned: PinnedBuffer | None = None
        self._device: DeviceBuffer | None = None
        if memory == "pageable":
            self.array = np.zeros(size, np.uint8)
        else:
            self._pinned = PinnedBuffer(gpu, size)
            self.array = self._pinned.array
            self.address = self._pinned.address
        if memory != "mapped":
            try:
                self._device = DeviceBuffer(gpu, size)
            except InferenceError:
                self.free()
                raise
            self.address = self._device.address
        self._host_address = self.array.ctypes.data

    def upload(self, stream: Stream, size: int) -> bool:
        """Whether there was anything to copy."""
        if not (self._device and size):
            return False
        stream.upload(self.address, self._host_address, size)
        return True

    def free(self) -> None:
        for buffer in (self._pinned, self._device):
            if buffer:
                buffer.free()
