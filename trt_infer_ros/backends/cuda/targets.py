"""Pinned memory for results of a frame's own size, which kernels/image.cuh writes into."""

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
BLOCK, THREADS = (128, 1), (1 << 17, 1)  # for a frame: at 1080p, a run of bytes each


def pack_grid(view: TensorView, channel_axis: int, size: tuple[int, int]) -> bytes:
    """The kernels' `Grid`, for an output that spans an input of `size` (width, height)."""
    rows, columns = view.grid(channel_axis)
    down, across = Axis.spanning(rows, size[1]), Axis.spanning(columns, size[0])
    channels = view.shape[channel_axis] if channel_axis else 1
    return struct.pack("<2fi2fi3i", *down, rows, *across, columns, channels, *size)


class Targets:
    """An image for each frame of a batch. The memory grows when a batch needs more than any did."""

    def __init__(self, gpu: Gpu, *, max_batch: int, dtype: np.dtype) -> None:
        self._gpu, self._dtype = gpu, dtype
        self._host = PinnedBuffer(gpu, max_batch * TARGET.itemsize)
        self._device = DeviceBuffer(gpu, self._host.size)
        self._records = self._host.array.view(TARGET)
        self._memory: PinnedBuffer | None = None
        self._images: list[np.ndarray] = []
        self._shapes: Sequence[tuple[int, int]] | None = None
        self._uploaded = b""
        self.pointer = pointer(self._device.address)

    def prepare(self, shapes: Sequence[tuple[int, int]]) -> None:
        """Each frame's rows and columns; or no shapes, if nobody wants the images."""
        # The records still hold, unless a kernel has written a fault into them.
        if shapes == self._shapes and self._host.array.data == self._uploaded:
            return
        self._shapes = None  # until all of this has succeeded
        self._lay_out(shapes)
        self._shapes, self._uploaded = shapes, self._host.array.tobytes()

    def _lay_out(self, shapes: Sequence[tuple[int, int]]) -> None:
        steps = [-(-width * self._dtype.itemsize // RUN_BYTES) * RUN_BYTES for _, width in shapes]
        sizes = [height * step for (height, _), step in zip(shapes, steps, strict=True)]
        self._host.array[:] = 0
        self._images = []
        if not shapes:
            return
        if not self._memory or self._memory.size < sum(sizes):
            outgrown, self._memory = self._memory, PinnedBuffer(self._gpu, sum(sizes))
            if outgrown:
                outgrown.free()
        memory, start = self._memory, 0
        for index, (shape, step, size) in enumerate(zip(shapes, steps, sizes, strict=True)):
            strides = step, self._dtype.itemsize
            self._images.append(np.ndarray(shape, self._dtype, memory.array.data, start, strides))
            self._records["pixels"][index] = memory.address + start
            start += size

    def upload(self, stream: Stream) -> None:
        stream.copy(self._device.address, self._host.address, self._host.size)

    def download(self, stream: Stream) -> None:
        """Only the faults: the images are on the host already."""
        stream.copy(self._host.address, self._device.address, self._host.size)

    def faults(self, index: int) -> int:
        return int(self._records["faults"][index])

    def image(self, index: int) -> np.ndarray:
        """A view, which the next batch overwrites. It is empty if the image was not wanted."""
        return self._images[index] if self._images else np.empty((0, 0), self._dtype)
