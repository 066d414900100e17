"""One GPU, as the owner of everything that is made on it."""

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

from trt_infer_ros.backends.cuda.bindings import CudaError, check, driver
from trt_infer_ros.errors import DeviceError, MissingDependencyError

Handle = TypeVar("Handle")


def gpu_names() -> list[str]:
    """The GPUs that CUDA sees. With none, raises an error that says why."""
    cause = "the NVIDIA driver's library is not installed"
    try:
        cu = driver()
        check(cu.cuInit(0))
        devices = [check(cu.cuDeviceGet(index)) for index in range(check(cu.cuDeviceGetCount()))]
        return [check(cu.cuDeviceGetName(128, each)).split(b"\0")[0].decode() for each in devices]
    except CudaError as error:
        cause = str(error)
    except (RuntimeError, OSError):  # the bindings load the driver's library at the first call
        pass
    except MissingDependencyError:
        if _has_driver():  # without one, installing the bindings would not help
            raise
    raise DeviceError(
        f"there is no usable GPU: {cause}.\n"
        "Check the driver (in a container: --runtime nvidia), or use device:=cpu."
    )


def _has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def check_gpu(index: int) -> str:
    """The name of that GPU, if it exists."""
    names = gpu_names()
    if index >= len(names):
        raise DeviceError(
            f"device 'gpu:{index}' is not available: this machine has {len(names)} "
            f"({', '.join(names)}).\nUse device:=gpu:0."
        )
    return names[index]


class Gpu(ExitStack):
    """Makes the GPU current on the calling thread. Closing it releases what it owns, last first."""

    def __init__(self, index: int, *, current: bool = True) -> None:
        """Without `current`, it is used and closed inside a GpuContext, on any thread."""
        super().__init__()
        self.name = check_gpu(index)
        cu = driver()
        self._device = check(cu.cuDeviceGet(index))
        # TensorRT works in the primary context, so the kernels must too.
        context = check(cu.cuDevicePrimaryCtxRetain(self._device))
        self.callback(cu.cuDevicePrimaryCtxRelease, self._device)
        if current:
            check(cu.cuCtxPushCurrent(context))
            self.callback(cu.cuCtxPopCurrent)
        self.integrated = bool(self._attribute("INTEGRATED"))
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{p}") for p in ("MAJOR", "MINOR"))
        self.architecture = 10 * major + minor

    def own(self, handle: Handle, release: Callable[[Handle], Any]) -> Handle:
        self.callback(release, handle)
        return handle

    def _attribute(self, name: str) -> int:
        cu = driver()
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return check(cu.cuDeviceGetAttribute(attribute, self._device))
