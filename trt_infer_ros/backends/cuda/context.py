"""A GPU as cameras' threads see it: it holds their frames, and outlives any one model."""

import logging
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import numpy as np

from trt_infer_ros.backends.cuda.bindings import CudaError, check
from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.memory import Buffer, PinnedBuffer, release_on
from trt_infer_ros.images.frame import Frame

log = logging.getLogger(__name__)


class GpuContext:
    """A GPU's primary context, for any thread. It stays open while anything refers to it."""

    def __init__(self, index: int) -> None:
        self.index = index
        self._gpu = Gpu(index)
        weakref.finalize(self, self._gpu.close).atexit = False

    def current(self) -> AbstractContextManager[Any]:
        """Makes the GPU current on this thread for a while, and gives the driver."""
        return self._gpu.current()

    def clear_stream_history(self) -> None:
        self._gpu.clear_stream_history()

    def keep(self, buffer: Buffer) -> None:
        """A frame's buffer is not kept: it goes with its last reference."""

    @contextmanager
    def registered(self, memory: np.ndarray) -> Iterator[int | None]:
        """Pins somebody else's pages, and gives their address on every GPU; None if CUDA cannot."""
        host = memory.ctypes.data
        address = None
        with ExitStack() as undo:
            try:
                with self.current() as cu:
                    flags = cu.CU_MEMHOSTREGISTER_PORTABLE | cu.CU_MEMHOSTREGISTER_DEVICEMAP
                    check(cu.cuMemHostRegister(host, memory.nbytes, flags))
                    undo.callback(release_on, self, cu.cuMemHostUnregister, host)
                    address = int(check(cu.cuMemHostGetDevicePointer(host, 0)))
            except CudaError as error:
                log.warning("the CPU copies shared frames, as they cannot be pinned: %s", error)
            yield address


def with_device_address(frame: Frame) -> Frame:
    """The frame with the GPU's address for it, if its pixels view a PinnedBuffer."""
    owner: Any = frame.pixels
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    # A flipped or repeated row is no layout that the GPU reads.
    if not isinstance(owner, PinnedBuffer) or frame.step < frame.width * frame.encoding.pixel_bytes:
        return frame
    address = owner.address + frame.pixels.ctypes.data - owner.host
    return Frame(frame.pixels, frame.encoding, frame.chroma, frame.lease, address)
