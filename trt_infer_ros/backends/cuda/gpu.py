"""One GPU, as the owner of everything that is made on it."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from trt_infer_ros.backends.cuda.bindings import CudaError, check, driver
from trt_infer_ros.backends.cuda.memory import Buffer
from trt_infer_ros.errors import DeviceError, MissingDependencyError

Handle = TypeVar("Handle")


def gpu_names() -> list[str]:
    """The GPUs that CUDA sees. With none, raises an error that says why."""
    cause = "the NVIDIA driver's library is not installed"
    try:
        cu = driver()
        check(cu.cuInit(0))
        names = []
        for index in range(check(cu.cuDeviceGetCount())):
            device = check(cu.cuDeviceGet(index))
            padded = check(cu.cuDeviceGetName(128, device))
            names.append(padded.split(b"\0")[0].decode())
        return names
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


class Gpu:
    """Owns what is made on one GPU. Closing it, on any thread, releases all that, last first.

    CUDA works only on a thread where the GPU is current. `with Gpu(0) as gpu` makes it so until
    it closes, `current` for a while, and `bind_thread` for good.
    """

    def __init__(self, index: int, *, urgency: int = 0) -> None:
        """The work of streams with a higher `urgency` goes first. The lowest is 0."""
        self.name = check_gpu(index)
        self.urgency = urgency
        self._cu = cu = driver()
        self._device = check(cu.cuDeviceGet(index))
        self.integrated = bool(self._attribute("INTEGRATED"))
        self.multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        major = self._attribute("COMPUTE_CAPABILITY_MAJOR")
        minor = self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.architecture = 10 * major + minor
        # Whether all pinned memory has one address, for the CPU and for the GPU.
        self.shares_addresses = bool(self._attribute("CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM"))
        self._owned = ExitStack()
        self._buffers: list[Buffer] = []
        # TensorRT works in the primary context, so the kernels must too.
        self._context = check(cu.cuDevicePrimaryCtxRetain(self._device))
        self._is_open = True

    def bind_thread(self) -> None:
        """Makes the GPU current on this thread. There is nothing to undo when the thread ends."""
        check(self._cu.cuCtxSetCurrent(self._context))

    @contextmanager
    def current(self) -> Iterator[Any]:
        """Makes the GPU current on this thread for a while, and gives the driver."""
        check(self._cu.cuCtxPushCurrent(self._context))
        try:
            yield self._cu
        finally:
            self._cu.cuCtxPopCurrent()

    def clear_stream_history(self) -> None:
        """Makes a discrete GPU switch contexts once. Call it after loading, before frames come.

        Once work has run on many streams, as it has in loading, an H100 takes longer to start
        each kernel, until its next switch. That costs a small model a tenth of its time.
        """
        if self.integrated:  # where that was never seen, and a context takes the robot's memory
            return
        cu = self._cu
        no_parameters = [None] if cu.CUDA_VERSION >= 13000 else []
        with suppress(CudaError), self.current():  # without room for a context, it is only slower
            check(cu.cuCtxDestroy(check(cu.cuCtxCreate(*no_parameters, 0, self._device))))

    def callback(self, release: Callable[..., object], *arguments: object) -> None:
        """Calls `release` on closing."""
        self._owned.callback(release, *arguments)

    def own(self, handle: Handle, release: Callable[[Handle], Any]) -> Handle:
        """Gives `handle` back, and releases it on closing."""
        self.callback(release, handle)
        return handle

    def keep(self, buffer: Buffer) -> None:
        """Frees `buffer` on closing."""
        self._buffers.append(self.own(buffer, Buffer.free))

    def allocated_bytes(self, kind: type[Buffer]) -> int:
        """The size of its buffers of that kind which are not yet freed."""
        return sum(buffer.size for buffer in self._buffers if isinstance(buffer, kind))

    def close(self) -> None:
        """It may be called again."""
        if not self._is_open:
            return
        self._is_open = False
        with ExitStack() as undo:
            undo.callback(self._cu.cuDevicePrimaryCtxRelease, self._device)
            with suppress(CudaError):  # after a fault, the host's share must still be released
                undo.enter_context(self.current())
            self._owned.close()

    def __enter__(self) -> "Gpu":
        self._owned.enter_context(self.current())
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _attribute(self, name: str) -> int:
        attribute = getattr(self._cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return check(self._cu.cuDeviceGetAttribute(attribute, self._device))
