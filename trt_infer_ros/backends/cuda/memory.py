"""Buffers that own their memory. `address` is where a kernel finds each."""

import ctypes

import numpy as np

from trt_infer_ros.backends.cuda.bindings import check, driver
from trt_infer_ros.backends.cuda.gpu import Gpu


class DeviceBuffer:
    """Memory on the GPU, filled with zeros. It is freed with its `Gpu` at the latest."""

    def __init__(self, gpu: Gpu, size: int) -> None:
        cu = driver()
        self.size = size
        self.address = int(check(cu.cuMemAlloc(max(size, 1))))
        gpu.callback(self.free)
        # The padding in TensorRT's formats must be zero, and nothing else writes it.
        check(cu.cuMemsetD8(self.address, 0, size))
        check(cu.cuStreamSynchronize(0))

    def free(self) -> None:
        if self.address:
            driver().cuMemFree(self.address)
            self.address = 0


class PinnedBuffer:
    """Page-locked host memory that is also mapped for the GPU. The CPU uses it as `array`."""

    def __init__(self, gpu: Gpu, size: int) -> None:
        cu = driver()
        self.size = size
        self._host = int(check(cu.cuMemHostAlloc(size, cu.CU_MEMHOSTALLOC_DEVICEMAP)))
        gpu.callback(self.free)
        self.address = int(check(cu.cuMemHostGetDevicePointer(self._host, 0)))
        self.array = np.frombuffer((ctypes.c_uint8 * size).from_address(self._host), np.uint8)
        self.array[:] = 0

    def free(self) -> None:
        if self._host:
            self.array = np.empty(0, np.uint8)
            driver().cuMemFreeHost(self._host)
            self._host = self.address = 0
