"""Pinned memory for results of a frame's own size, which kernels/image.cuh writes into."""

import math
import struct
from collections.abc import Sequence

import numpy as np

from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.memory import DeviceBuffer, PinnedBuffer
from trt_infer_ros.backends.cuda.parameters import pointer
from trt_infer_ros.backends.cuda.stream import Stream
from trt_infer_ros.backends.cuda.tensor import TensorView
from trt_infer_ros.results.sampling import Axis

# These mirror the kernels.
TARGET = np.dtype([("pixels", "<u8"), ("faults", "<i4"), ("unused", "<i4")])
RUN_BYTES = 16
BLOCK = (128, 1)
THREADS = (1 << 17, 1)  # for a frame: at 1080p, a run of bytes each


def pack_grid(view: TensorView, channel_axis: int, size: tuple[int, int]) -> bytes:
    """The kernels' `Grid`, for an output that spans an input of `size` (width, height)."""
    rows, columns = view.grid(channel_axis)
    down = Axis.spanning(rows, size[1])
    across = Axis.spanning(columns, size[0])
    channels = view.shape[channel_axis] if channel_axis else 1
    return struct.pack("<2fi2fi3i", *down, rows, *across, columns, channels, *size)


class Targets:
    """An image for each frame of a batch. The memory grows when a batch needs more than any did."""

    def __init__(self, gpu: Gpu, *, max_batch: int, dtype: np.dtype) -> None:
        self._gpu = gpu
        self._dtype = dtype
        self._host = PinnedBuffer(gpu, max_batch * TARGET.itemsize)
        self._device = DeviceBuffer(gpu, self._host.size)
        self._bytes = self._host.array
        self._records = self._bytes.view(TARGET)
        self._memory: PinnedBuffer | None = None
        self._images: list[np.ndarray] = []
        self._shapes: Sequence[tuple[int, int]] | None = None
        self._uploaded = b""
        self.pointer = pointer(self._device.address)

    def prepare(self, shapes: Sequence[tuple[int, int]]) -> None:
        """Each frame's rows and columns; or no shapes, if nobody wants the images."""
        # The records still hold, unless a kernel has written a fault into them.
        if shapes == self._shapes and self._bytes.data == self._uploaded:
            return
        self._shapes = None  # until all of this has succeeded
        self._lay_out(shapes)
        self._shapes = shapes
        self._uploaded = self._bytes.tobytes()

    def _lay_out(self, shapes: Sequence[tuple[int, int]]) -> None:
        steps = []
        sizes = []
        for height, width in shapes:
            step = math.ceil(width * self._dtype.itemsize / RUN_BYTES) * RUN_BYTES
            steps.append(step)
            sizes.append(height * step)
        self._bytes[:] = 0
        self._images = []
        if not shapes:
            return
        memory = self._memory_for(sum(sizes))
        start = 0
        for index, (shape, step, size) in enumerate(zip(shapes, steps, sizes, strict=True)):
            strides = step, self._dtype.itemsize
            self._images.append(np.ndarray(shape, self._dtype, memory.array.data, start, strides))
            self._records["pixels"][index] = memory.address + start
            start += size

    def _memory_for(self, size: int) -> PinnedBuffer:
        if self._memory and self._memory.size >= size:
            return self._memory
        larger = PinnedBuffer(self._gpu, size)
        if self._memory:
            self._memory.free()
        self._memory = larger
        return larger

    def upload(self, stream: Stream) -> None:
        stream.copy(self._device.address, self._host.address, self._host.size)

    def download(self, stream: Stream) -> None:
        """Only the faults: the images are on the host already."""
        stream.copy(self._host.address, self._device.address, self._host.size)

    def faults(self, index: int) -> int:
        """What the kernels found wrong with that frame, as the bits in faults.py."""
        return int(self._records["faults"][index])

    def image(self, index: int) -> np.ndarray:
        """A view, which the next batch overwrites. It is empty if the image was not wanted."""
        return self._images[index] if self._images else np.empty((0, 0), self._dtype)
