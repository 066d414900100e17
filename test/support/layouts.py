"""TensorRT's tensor formats, written from its documentation and apart from the package's code."""

import numpy as np

from trt_infer_ros.backends.cuda.tensor import TensorView

BLOCKS = {"LINEAR": 1, "DLA_LINEAR": 1, "DLA_HWC4": 4, "CHW16": 16, "CHW32": 32}


def pack(values, layout):
    """[N, C, H, W] as the contiguous array that the format stores: [N, C / block, H, W', block]."""
    if layout == "LINEAR":
        return np.ascontiguousarray(values)
    n, c, h, w = values.shape
    block = BLOCKS[layout]
    row = 64 // (values.itemsize * block) if layout.startswith("DLA") else 1
    padded = np.pad(values, ((0, 0), (0, -c % block), (0, 0), (0, -w % row)))
    return np.ascontiguousarray(
        padded.reshape(n, -1, block, h, padded.shape[3]).transpose(0, 1, 3, 4, 2)
    )


def unpack(memory, shape, dtype, layout):
    stored = pack(np.zeros(shape, dtype), layout)
    stored = np.frombuffer(memory, dtype, stored.size).reshape(stored.shape)
    if layout == "LINEAR":
        return stored
    n, c, h, w = shape
    return stored.transpose(0, 1, 4, 2, 3).reshape(n, -1, h, stored.shape[3])[:, :c, :, :w]


def scalar_strides(shape, dtype, layout):
    stored = pack(np.zeros(shape, dtype), layout)
    return tuple(int(np.prod(stored.shape[axis + 1 :])) for axis in range(len(shape)))


def view_of(shape, dtype, layout, **fields):
    strides = scalar_strides(shape, dtype, layout)
    return TensorView(
        dtype=np.dtype(dtype), shape=shape, strides=strides, block=BLOCKS[layout], **fields
    )
