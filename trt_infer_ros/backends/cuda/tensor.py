"""A borrowed view of a tensor on the device, in any of TensorRT's layouts."""

import math
import struct
from dataclasses import dataclass

import numpy as np

_TYPE_CODES = {"float32": 0, "float16": 1, "int8": 2, "uint8": 3, "int32": 4, "int64": 5}


@dataclass(frozen=True, kw_only=True)
class TensorView:
    """Strides count scalars. Axis 1 may be stored in blocks of `block` adjacent channels, as in
    CHW16 or DLA_HWC4; its stride is then the distance between blocks."""

    address: int = 0
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block: int = 1
    scale: float = 1.0  # what one step of an INT8 tensor is worth

    def size(self, frames: int | None = None) -> int:
        """Bytes taken by the first `frames` of the batch, padding included."""
        lengths = (frames or self.shape[0], _groups(self.shape[1], self.block), *self.shape[2:])
        axes = list(zip(lengths, self.strides, strict=True))
        last = sum((length - 1) * stride for length, stride in axes)
        scalars = max(last + self.block, *(length * stride for length, stride in axes))
        return scalars * self.dtype.itemsize

    def padded_size(self) -> int:
        """Bytes that hold a picture in any format that we ask a DLA for, whatever its strides."""
        if len(self.shape) != 4:
            return 0
        frames, channels, height, width = self.shape
        chw16_row = _groups(channels, 16) * 16 * width
        hwc4_row = _groups(channels, 4) * 4 * _groups(width, 64) * 64
        row = max(chw16_row, hwc4_row)
        return frames * height * row * self.dtype.itemsize

    def read(self, memory: np.ndarray, frame: int) -> np.ndarray:
        """One frame's values, from a host copy of the tensor."""
        values = self._blocks(memory, frame).reshape(-1, *self.shape[2:])[: self.shape[1]]
        return values * np.float32(self.scale) if self.dtype == np.int8 else values

    def write(self, memory: np.ndarray, frame: int, values: np.ndarray) -> None:
        """Puts one frame's values into a host copy of the tensor."""
        if self.dtype == np.int8:
            values = np.clip(np.rint(values / np.float32(self.scale)), -128, 127)
        elif self.dtype == np.uint8:
            values = np.rint(values)
        blocks = self._blocks(memory, frame)
        for channel, plane in enumerate(values):
            blocks[divmod(channel, self.block)] = plane

    def argument(self, axis: int = 1, first: int = 0) -> bytes:
        """The kernels' `Tensor`: channels along `axis` from `first`, and a grid of items."""
        row, column = _last_two(self.strides, without=axis, default=0)
        steps = self.strides[0], self.strides[axis], row, column
        code = _TYPE_CODES[self.dtype.name]
        shift = self.block.bit_length() - 1
        return struct.pack("<Q4q3if", self.address, *steps, code, shift, first, self.scale)

    def grid(self, axis: int) -> tuple[int, int]:
        """The rows and columns of items, when the channels lie along `axis`."""
        return _last_two(self.shape, without=axis, default=1)

    def suits_kernels(self, axis: int = 1) -> bool:
        """Whether the kernels can read it, when the channels lie along `axis`."""
        blocks_fit = self.block == 1 or axis == 1
        return self.dtype.name in _TYPE_CODES and len(self.shape) <= 4 and blocks_fit

    def _blocks(self, memory: np.ndarray, frame: int) -> np.ndarray:
        """One frame as [blocks, channels of a block, ...]."""
        shape = (_groups(self.shape[1], self.block), self.block, *self.shape[2:])
        steps = [step * self.dtype.itemsize for step in (self.strides[1], 1, *self.strides[2:])]
        offset = frame * self.strides[0] * self.dtype.itemsize
        return np.ndarray(shape, self.dtype, memory.data, offset, steps)


def _groups(count: int, size: int) -> int:
    """How many groups of `size` hold `count` things."""
    return math.ceil(count / size)


def _last_two(values: tuple[int, ...], *, without: int, default: int) -> tuple[int, int]:
    """The values of the last two axes, leaving out the batch and the axis `without`."""
    kept = [default, default]
    for axis, value in enumerate(values):
        if axis not in (0, without):
            kept.append(value)
    return kept[-2], kept[-1]
