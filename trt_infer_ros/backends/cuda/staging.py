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
        self._pinned = None if memory == "pageable" else PinnedBuffer(gpu, size)
        self._device: DeviceBuffer | None = None
        try:
            self._device = None if memory == "mapped" else DeviceBuffer(gpu, size)
        except InferenceError:
            self.free()
            raise
        self.array = self._pinned.array if self._pinned else np.zeros(size, np.uint8)
        readable = self._device or self._pinned
        assert readable
        self.address = readable.address
        self._host_address = self.array.ctypes.data

    def upload(self, stream: Stream, size: int) -> bool:
        """Whether there was anything to copy."""
        if self._device and size:
            stream.upload(self.address, self._host_address, size)
        return bool(self._device and size)

    def free(self) -> None:
        for buffer in (self._pinned, self._device):
            if buffer:
                buffer.free()
