"""NVIDIA's JPEG decoder, by ctypes."""

import ctypes
import sys
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from trt_infer_ros.backends.cuda.bindings import CudaError
from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.stream import Stream
from trt_infer_ros.errors import MissingDependencyError, how_to_install

_DEFAULT = 0  # a backend
_HARDWARE = 3  # the backend that uses the GPU's JPEG engine
_SMOOTH_CHROMA = 1 << 5  # upsamples as libjpeg does
_OUTPUTS = {1: 2, 3: 6}  # by channels: Y alone, or interleaved BGR
_BAD_INPUT = (2, 3, 4, 9, 10)  # the statuses that are about one JPEG, and not about the GPU


class _Image(ctypes.Structure):
    _fields_ = (("planes", c_void_p * 4), ("steps", c_size_t * 4))


def _candidates() -> Iterator[str]:
    """Always by version: a Jetson's plain libnvjpeg.so is another library."""
    for version in (13, 12):
        name = f"libnvjpeg.so.{version}"
        for folder in sys.path:
            yield from map(str, Path(folder, "nvidia").glob(f"*/lib/{name}"))
        yield from (name, f"/usr/local/cuda/lib64/{name}")


@cache
def _library() -> Any:
    for name in _candidates():
        try:
            library = ctypes.CDLL(name)
        except OSError:
            continue
        if hasattr(library, "nvjpegCreateEx"):
            return library
    note = "That is for CUDA 13. On CUDA 12 install nvidia-nvjpeg-cu12; on JetPack, libnvjpeg-12-6."
    raise MissingDependencyError(
        "nvJPEG is not installed.\n" + how_to_install("nvidia-nvjpeg", note)
    )


class Nvjpeg:
    """Decodes with the GPU's JPEG engine if it has one. One thread at a time may use it."""

    def __init__(self, gpu: Gpu) -> None:
        self._library = library = _library()
        self._handle = c_void_p()
        self._state = c_void_p()
        self._channels = 0  # that batches are set up for
        for backend, flags in (
            (_HARDWARE, _SMOOTH_CHROMA),
            (_DEFAULT, _SMOOTH_CHROMA),
            (_DEFAULT, 0),
        ):
            status = library.nvjpegCreateEx(backend, None, None, flags, byref(self._handle))
            if status == 0:
                break
        _check(status)
        self.has_engine = backend == _HARDWARE
        gpu.callback(library.nvjpegDestroy, self._handle)
        _check(library.nvjpegJpegStateCreate(self._handle, byref(self._state)))
        gpu.callback(library.nvjpegJpegStateDestroy, self._state)

    def decode(self, jpeg: bytes, address: int, width: int, channels: int, stream: Stream) -> bool:
        """Starts on `stream`, during which `jpeg` must live. False if nvJPEG refuses the JPEG."""
        library = self._library
        owners = self._handle, self._state
        output = _OUTPUTS[channels]
        size = c_size_t(len(jpeg))
        queue = c_void_p(int(stream.handle))
        image = _Image()
        image.planes[0] = address
        image.steps[0] = width * channels
        if not self.has_engine:
            status = library.nvjpegDecode(*owners, jpeg, size, output, byref(image), queue)
        else:  # before CUDA 13, only batches reach the engine
            if channels != self._channels:
                _check(library.nvjpegDecodeBatchedInitialize(*owners, 1, 1, output))
            batch = byref(c_char_p(jpeg)), byref(size), byref(image)
            status = library.nvjpegDecodeBatched(*owners, *batch, queue)
            self._channels = 0 if status else channels  # a failed batch must be set up again
        if status not in _BAD_INPUT:
            _check(status)
        return status == 0


def _check(status: int) -> None:
    if status:
        raise CudaError(f"nvJPEG reports status {status}")
