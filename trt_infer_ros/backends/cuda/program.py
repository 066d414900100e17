"""The kernels, compiled by NVRTC for the GPU at hand."""

import math
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from trt_infer_ros.backends.cuda.bindings import CudaError, check, driver, nvrtc
from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.stream import Stream
from trt_infer_ros.errors import MissingDependencyError, how_to_install

KERNELS = Path(__file__).with_name("kernels")
HEADERS = "common.cuh", "colour.cuh", "image.cuh"

_COMPILING = threading.Lock()  # so that models which load side by side share one compilation


def nvrtc_version() -> str:
    """Raises MissingDependencyError if NVRTC cannot be used."""
    try:
        return "{}.{}".format(*check(nvrtc().nvrtcVersion()))
    except (RuntimeError, OSError) as error:  # the bindings load the library at the first call
        cause = str(error).partition("\n")[0]
        note = (
            "That is for CUDA 13. On CUDA 12 install nvidia-cuda-nvrtc-cu12, whose lib folder an "
            "older cuda-python needs in LD_LIBRARY_PATH. On JetPack: apt install 'cuda-nvrtc-*'."
        )
        raise MissingDependencyError(
            f"NVRTC's library cannot be loaded: {cause}.\n"
            + how_to_install("nvidia-cuda-nvrtc", note)
        ) from error


def kernel_source() -> str:
    """The headers and all the kernels, as one file."""
    files = [*(KERNELS / name for name in HEADERS), *sorted(KERNELS.glob("*.cu"))]
    return "".join(f'#line 1 "{file.name}"\n{file.read_text()}' for file in files)


@cache
def compile_kernels(architecture: int) -> bytes:
    """Machine code for every kernel, for `sm_<architecture>`."""
    nvrtc_version()
    rtc = nvrtc()
    program = check(rtc.nvrtcCreateProgram(kernel_source().encode(), b"kernels.cu", 0, [], []))
    try:
        options = [f"--gpu-architecture=sm_{architecture}".encode(), b"--std=c++17", b"-lineinfo"]
        if rtc.nvrtcCompileProgram(program, len(options), options)[0] != 0:
            log = bytearray(check(rtc.nvrtcGetProgramLogSize(program)))
            rtc.nvrtcGetProgramLog(program, log)
            reason = log.decode(errors="replace").strip("\0\n")
            raise CudaError(f"NVRTC cannot compile for sm_{architecture}: {reason}")
        code = bytearray(check(rtc.nvrtcGetCUBINSize(program)))
        check(rtc.nvrtcGetCUBIN(program, code))
        return bytes(code)
    finally:
        rtc.nvrtcDestroyProgram(program)


class Program:
    """All the kernels, loaded on one GPU."""

    def __init__(self, gpu: Gpu) -> None:
        cu = driver()
        with _COMPILING:
            code = compile_kernels(gpu.architecture)
        self._module = gpu.own(check(cu.cuModuleLoadData(code)), cu.cuModuleUnload)

    def kernel(self, name: str, block: tuple[int, int], arguments: Sequence[bytes]) -> "Kernel":
        """`block` is its threads in a block, as (x, y)."""
        function = check(driver().cuModuleGetFunction(self._module, name.encode()))
        return Kernel(function, block, arguments)


class Kernel:
    """A kernel with its arguments fixed, as a captured graph would fix them anyway."""

    def __init__(
        self, function: object, block: tuple[int, int], arguments: Sequence[bytes]
    ) -> None:
        self._function = function
        self._block = block
        self._arguments = [np.frombuffer(argument, np.uint8) for argument in arguments]
        self._pointers = np.array([each.ctypes.data for each in self._arguments], np.uint64)

    def launch(self, stream: Stream, threads: tuple[int, int], frames: int) -> None:
        """Runs at least `threads` (x, y) for each frame; blockIdx.z is the frame."""
        x = math.ceil(threads[0] / self._block[0])
        y = math.ceil(threads[1] / self._block[1])
        shape = x, y, frames, *self._block, 1
        pointers = self._pointers.ctypes.data
        check(driver().cuLaunchKernel(self._function, *shape, 0, stream.handle, pointers, 0))
