"""From a camera's JPEG to a frame in the GPU's memory."""

from functools import cached_property
from typing import Any

import numpy as np

from trt_infer_ros.backends.cuda.bindings import check
from trt_infer_ros.backends.cuda.context import DeviceMemory, GpuContext, MemoryPool
from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.jpeg_count import UnitCounter
from trt_infer_ros.backends.cuda.nvjpeg import Nvjpeg
from trt_infer_ros.backends.cuda.stream import Event, PolledEvent, Stream
from trt_infer_ros.images.encodings import Encoding
from trt_infer_ros.images.frame import Frame, Lease
from trt_infer_ros.images.jpeg_baseline import BaselineJpeg
from trt_infer_ros.images.jpeg_layout import END


class DeviceFrame(Frame):
    """A frame in the GPU's memory. Its pixels are downloaded only if they are asked for."""

    is_on_device = True
    width = height = step = 0
    _gpu: GpuContext
    _memory: DeviceMemory

    def __init__(
        self,
        gpu: GpuContext,
        memory: DeviceMemory,
        lease: Lease,
        size: tuple[int, int],
        encoding: Encoding,
    ) -> None:
        fields: dict[str, Any] = {
            "encoding": encoding,
            "lease": lease,
            "device_address": memory.address,
        }
        fields |= {"width": size[0], "height": size[1], "step": size[0] * encoding.pixel_bytes}
        fields |= {
            "chroma": None,
            "staged": None,
            "format_token": None,
            "_gpu": gpu,
            "_memory": memory,
        }
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    @cached_property
    def pixels(self) -> np.ndarray:
        pixels = np.empty((self.height, self.width, self.encoding.pixel_bytes), np.uint8)
        with self._gpu as cu:
            check(cu.cuMemcpyDtoH(pixels.ctypes.data, self.device_address, pixels.nbytes))
        return pixels

    def rows(self, which: range) -> np.ndarray:
        """Downloads only those rows."""
        rows = np.empty((len(which), self.width, self.encoding.pixel_bytes), np.uint8)
        with self._gpu as cu:
            copy = cu.CUDA_MEMCPY2D()
            copy.srcMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE
            copy.srcDevice = self._memory.address + which.start * self.step
            copy.srcPitch = which.step * self.step
            copy.dstMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_HOST
            copy.dstHost = rows.ctypes.data
            copy.dstPitch = copy.WidthInBytes = self.step
            copy.Height = len(which)
            check(cu.cuMemcpy2DUnaligned(copy))
        return rows


class GpuJpegDecoder:
    """Decodes one camera's JPEGs. Any thread may call it, but one at a time."""

    def __init__(self, context: GpuContext) -> None:
        self._context, self._pool = context, MemoryPool(context, DeviceMemory)
        gpu = Gpu(context.index, current=False)
        context.free_with(self, Gpu.close, gpu)
        with context:
            self._stream, self._counted = Stream(gpu), Event(gpu)
            self._done = Event(gpu, sleeps=True) if gpu.integrated else PolledEvent(gpu)
            self._nvjpeg, self._counter = Nvjpeg(gpu), UnitCounter(gpu)

    def __call__(self, jpeg: BaselineJpeg, encoding: Encoding) -> Frame | None:
        """None if the JPEG may be damaged, or nvJPEG refuses it."""
        memory, lease = self._pool.lend(jpeg.width * jpeg.height * jpeg.channels)
        whole, stream = b"".join((jpeg.header, jpeg.data, END)), self._stream
        with self._context:
            self._counter.start(jpeg)
            self._counter.stream.record(self._counted)
            accepted = self._nvjpeg.decode(whole, memory.address, jpeg.width, jpeg.channels, stream)
            stream.follow(self._counted)
            stream.record(self._done)
            self._done.wait()
        if accepted and self._counter.units == jpeg.units:
            return DeviceFrame(self._context, memory, lease, (jpeg.width, jpeg.height), encoding)
        lease.release()
        return None
