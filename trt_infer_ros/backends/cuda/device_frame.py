"""A frame that lies in the GPU's memory."""

from functools import cached_property
from typing import Any

import numpy as np

from trt_infer_ros.backends.cuda.bindings import check
from trt_infer_ros.backends.cuda.context import GpuContext
from trt_infer_ros.backends.cuda.memory import DeviceBuffer
from trt_infer_ros.images.encodings import Encoding
from trt_infer_ros.images.frame import Frame, Lease, token_for


class DeviceFrame(Frame):
    """A frame in the GPU's memory. Its pixels are downloaded only if they are asked for."""

    is_on_device = True
    width = height = step = 0
    _gpu: GpuContext
    _memory: DeviceBuffer

    def __init__(
        self,
        gpu: GpuContext,
        memory: DeviceBuffer,
        lease: Lease,
        size: tuple[int, int],
        encoding: Encoding,
    ) -> None:
        width, height = size
        fields: dict[str, Any] = {
            "encoding": encoding,
            "lease": lease,
            "device_address": memory.address,
            "width": width,
            "height": height,
            "step": width * encoding.pixel_bytes,
            "chroma": None,
            "staged": None,
            "format_token": token_for(DeviceFrame, size, encoding),
            "_gpu": gpu,
            "_memory": memory,
        }
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    @cached_property
    def pixels(self) -> np.ndarray:
        pixels = np.empty((self.height, self.width, self.encoding.pixel_bytes), np.uint8)
        with self._gpu.current() as cu:
            check(cu.cuMemcpyDtoH(pixels.ctypes.data, self.device_address, pixels.nbytes))
        return pixels

    def rows(self, which: range) -> np.ndarray:
        """Downloads only those rows."""
        rows = np.empty((len(which), self.width, self.encoding.pixel_bytes), np.uint8)
        with self._gpu.current() as cu:
            copy = cu.CUDA_MEMCPY2D()
            copy.srcMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE
            copy.srcDevice = self._memory.address + which.start * self.step
            copy.srcPitch = which.step * self.step
            copy.dstMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_HOST
            copy.dstHost = rows.ctypes.data
            copy.dstPitch = self.step
            copy.WidthInBytes = self.step
            copy.Height = len(which)
            check(cu.cuMemcpy2DUnaligned(copy))
        return rows
