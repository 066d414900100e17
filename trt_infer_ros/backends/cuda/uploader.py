"""Puts a whole frame in the GPU's memory once, for all its regions and crops."""

import numpy as np

from trt_infer_ros.backends.cuda.bindings import check
from trt_infer_ros.backends.cuda.context import DeviceMemory, GpuContext, MemoryPool
from trt_infer_ros.backends.cuda.jpeg import DeviceFrame
from trt_infer_ros.images.frame import Frame


class Uploader:
    """Any thread may call it, and waits for its own copy."""

    def __init__(self, gpu: GpuContext) -> None:
        self._gpu, self._pool = gpu, MemoryPool(gpu, DeviceMemory)

    def __call__(self, frame: Frame) -> Frame:
        """The copy, whose lease the caller must release."""
        planes = [np.ascontiguousarray(p) for p in (frame.pixels, frame.chroma) if p is not None]
        memory, lease = self._pool.lend(sum(plane.nbytes for plane in planes))
        with self._gpu as cu:
            for plane, start in zip(planes, (0, planes[0].nbytes), strict=False):
                check(cu.cuMemcpyHtoD(memory.address + start, plane.ctypes.data, plane.nbytes))
            # A copy from pageable memory can return before it has finished.
            check(cu.cuStreamSynchronize(0))
        return DeviceFrame(self._gpu, memory, lease, (frame.width, frame.height), frame.encoding)

    def close(self) -> None:
        self._pool.clear()
