"""GPU memory for frames, which cameras' threads fill and which outlives any one model."""

import logging
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Generic, TypeVar

import numpy as np

from trt_infer_ros.backends.cuda.bindings import CudaError, check, driver
from trt_infer_ros.backends.cuda.gpu import check_gpu
from trt_infer_ros.images.frame import Frame, Lease

log = logging.getLogger(__name__)


class GpuContext:
    """A GPU's primary context, which any thread may enter."""

    def __init__(self, index: int) -> None:
        check_gpu(index)
        self.index, self._cu = index, driver()
        device = check(self._cu.cuDeviceGet(index))
        self._context = check(self._cu.cuDevicePrimaryCtxRetain(device))
        weakref.finalize(self, self._cu.cuDevicePrimaryCtxRelease, device).atexit = False

    def __enter__(self) -> Any:
        """Gives the driver."""
        check(self._cu.cuCtxPushCurrent(self._context))
        return self._cu

    def __exit__(self, *_: object) -> None:
        self._cu.cuCtxPopCurrent()

    def free_with(self, owner: object, free: Callable[[Any], object], handle: Any) -> None:
        """Frees `handle` when `owner` goes, on whichever thread that happens."""
        weakref.finalize(owner, self._free, free, handle).atexit = False

    def _free(self, free: Callable[[Any], object], handle: Any) -> None:
        with suppress(CudaError), self:  # after a fault or a fork, there is nothing to free
            free(handle)

    @contextmanager
    def registered(self, memory: np.ndarray) -> Iterator[int | None]:
        """Pins somebody else's pages, and gives their address on every GPU; None if CUDA cannot."""
        with ExitStack() as undo:
            host, address = memory.ctypes.data, None
            try:
                with self as cu:
                    flags = cu.CU_MEMHOSTREGISTER_PORTABLE | cu.CU_MEMHOSTREGISTER_DEVICEMAP
                    check(cu.cuMemHostRegister(host, memory.nbytes, flags))
                    undo.callback(self._free, cu.cuMemHostUnregister, host)
                    address = int(check(cu.cuMemHostGetDevicePointer(host, 0)))
            except CudaError as error:
                log.warning("the CPU copies shared frames, as they cannot be pinned: %s", error)
            yield address


class DeviceMemory:
    """Bytes on the GPU, for as long as this object lives."""

    def __init__(self, gpu: GpuContext, size: int) -> None:
        with gpu as cu:
            self.size, self.address = size, int(check(cu.cuMemAlloc(size)))
        gpu.free_with(self, cu.cuMemFree, self.address)


class PinnedMemory:
    """Page-locked bytes that every GPU can read. `np.asarray` views them, and keeps them alive."""

    def __init__(self, gpu: GpuContext, size: int) -> None:
        with gpu as cu:
            flags = cu.CU_MEMHOSTALLOC_PORTABLE | cu.CU_MEMHOSTALLOC_DEVICEMAP
            self.size, self.host = size, int(check(cu.cuMemHostAlloc(size, flags)))
            gpu.free_with(self, cu.cuMemFreeHost, self.host)
            self.address = int(check(cu.cuMemHostGetDevicePointer(self.host, 0)))
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (self.host, False),
        }


def with_device_address(frame: Frame) -> Frame:
    """The frame with the GPU's address for it, if its pixels view PinnedMemory."""
    owner: Any = frame.pixels
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    # A flipped or repeated row is no layout that the GPU reads.
    if not isinstance(owner, PinnedMemory) or frame.step < frame.width * frame.encoding.pixel_bytes:
        return frame
    address = owner.address + frame.pixels.ctypes.data - owner.host
    return Frame(frame.pixels, frame.encoding, frame.chroma, frame.lease, address)


Memory = TypeVar("Memory", DeviceMemory, PinnedMemory)


class MemoryPool(Generic[Memory]):
    """Lends memory to any thread. It allocates until it has enough for the frames in flight."""

    def __init__(self, gpu: GpuContext, kind: type[Memory]) -> None:
        self._gpu = gpu
        self._kind: type[Memory] = kind
        self._free: list[Memory] = []
        self._lock = threading.Lock()

    def lend(self, size: int) -> tuple[Memory, Lease]:
        with self._lock:
            free = self._free
            fitting = (n for n in reversed(range(len(free))) if free[n].size >= size)
            memory = free.pop(next(fitting, 0)) if free else None
        if memory is None or memory.size < size:
            memory = self._kind(self._gpu, size)

        def give_back() -> None:
            with self._lock:
                free.append(memory)

        return memory, Lease(give_back)

    def clear(self) -> None:
        """Frees what is not lent now, and the rest as its frames go."""
        with self._lock:
            spare, self._free = self._free, []
        spare.clear()
