"""Memory that a GPU can read. `address` is where a kernel finds it.

A buffer starts as zeros. It is freed by `free`, when the last reference to it goes, or when the
`Gpu` that it was made with closes. Any thread may make it or free it.
"""

import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from trt_infer_ros.backends.cuda.bindings import CudaError, check
from trt_infer_ros.images.frame import Lease


class Owner(Protocol):
    """A `Gpu`, for a model's memory; or a `GpuContext`, for frames, which outlive a model."""

    def current(self) -> AbstractContextManager[Any]:
        """Makes the GPU current on this thread for a while, and gives the driver."""

    def keep(self, buffer: "Buffer") -> None:
        """Is told of each new buffer."""


def release_on(owner: Owner, release: Callable[[Any], object], handle: Any) -> None:
    """Releases `handle` from any thread. After a fault or a fork, there is nothing to release."""
    with suppress(CudaError), owner.current():
        release(handle)


class Buffer:
    """What both kinds of memory have. A freed buffer's size and address are 0."""

    size: int
    address: int

    def _register(self, owner: Owner, release: Callable[[int], object], handle: int) -> None:
        self._release = weakref.finalize(self, release_on, owner, release, handle)
        self._release.atexit = False
        owner.keep(self)

    def free(self) -> None:
        self._release()
        self.size = 0
        self.address = 0


class DeviceBuffer(Buffer):
    """Memory on the GPU."""

    def __init__(self, owner: Owner, size: int) -> None:
        self.size = size
        with owner.current() as cu:
            self.address = int(check(cu.cuMemAlloc(max(size, 1))))
            self._register(owner, cu.cuMemFree, self.address)
            # The padding in TensorRT's formats must be zero, and nothing else writes it.
            check(cu.cuMemsetD8(self.address, 0, size))
            check(cu.cuStreamSynchronize(0))


class PinnedBuffer(Buffer):
    """Page-locked host memory, which is also mapped for every GPU."""

    def __init__(self, owner: Owner, size: int) -> None:
        self.size = size
        with owner.current() as cu:
            flags = cu.CU_MEMHOSTALLOC_PORTABLE | cu.CU_MEMHOSTALLOC_DEVICEMAP
            self.host = int(check(cu.cuMemHostAlloc(max(size, 1), flags)))
            self._register(owner, cu.cuMemFreeHost, self.host)
            self.address = int(check(cu.cuMemHostGetDevicePointer(self.host, 0)))
        self.array[:] = 0

    @property
    def array(self) -> np.ndarray:
        """A new view of the bytes, which counts as a reference to this buffer."""
        return np.asarray(self)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {"version": 3, "shape": (self.size,), "typestr": "|u1", "data": (self.host, False)}


Pooled = TypeVar("Pooled", DeviceBuffer, PinnedBuffer)


class BufferPool(Generic[Pooled]):
    """Lends buffers to any thread. It allocates until it has enough for the frames in flight."""

    def __init__(self, owner: Owner, kind: type[Pooled]) -> None:
        self._owner = owner
        self._kind: type[Pooled] = kind
        self._spare: list[Pooled] = []
        self._lock = threading.Lock()

    def lend(self, size: int) -> tuple[Pooled, Lease]:
        """A buffer of at least `size` bytes, and the lease that gives it back."""
        with self._lock:
            spare = self._spare
            buffer = self._take(size)
        if buffer is None or buffer.size < size:
            buffer = self._kind(self._owner, size)

        def give_back() -> None:
            with self._lock:
                spare.append(buffer)

        return buffer, Lease(give_back)

    def _take(self, size: int) -> Pooled | None:
        """The newest buffer that is large enough; or else the oldest, to be replaced."""
        for index in reversed(range(len(self._spare))):
            if self._spare[index].size >= size or index == 0:
                return self._spare.pop(index)
        return None

    def clear(self) -> None:
        """Frees what is not lent now, and the rest as its frames go."""
        with self._lock:
            spare = self._spare
            self._spare = []
        spare.clear()
