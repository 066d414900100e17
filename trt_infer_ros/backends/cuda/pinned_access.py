"""The two ways for a kernel to get a frame that lies in pinned memory. Neither needs the CPU."""

import logging

from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.memory import DeviceBuffer
from trt_infer_ros.backends.cuda.parameters import Rows
from trt_infer_ros.backends.cuda.stream import Stream
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.geometry import row_groups

log = logging.getLogger(__name__)

BY_CPU = "cpu"  # as a status, beside those of `describe_access`


def describe_access(dma_from: int | None) -> str:
    ways = {None: "in place", 1: "dma"}
    return ways.get(dma_from, f"in place, or dma from {dma_from} frames")


class PinnedAccess:
    """Reads one batch's frames in place, or has their rows copied to the device first, by DMA."""

    def __init__(self, gpu: Gpu, *, copies_staged: bool = False) -> None:
        """With `copies_staged`, a frame that the CPU has staged is copied in any batch."""
        self._gpu, self._copies_staged = gpu, copies_staged
        self.dma_from: int | None = None  # the smallest batch that is copied
        self._is_copied = False
        self._landing: DeviceBuffer | None = None  # where the DMA copies go
        self._used = self._wanted = 0
        self._copies: list[tuple[int, ...]] = []  # the arguments of `Stream.upload_rows`

    def begin(self, frames: int) -> None:
        self._is_copied = self.dma_from is not None and frames >= self.dma_from
        self._used = 0
        self._copies.clear()

    def add(self, frame: Frame, resized_height: int, *, is_staged: bool = False) -> Rows:
        """Where the kernel will find what it reads of this frame."""
        assert frame.device_address
        step, height, encoding = frame.step, frame.height, frame.encoding
        in_place = Rows(frame.device_address, frame.width, height, step)
        if frame.is_on_device or not (self._is_copied or (is_staged and self._copies_staged)):
            return in_place
        groups, first, taken = 1, 0, height
        if encoding.rows_stand_alone:
            groups, first, taken = row_groups(height, resized_height)
        # The last row of a crop has no padding after it.
        length = (taken - 1) * step + frame.width * encoding.pixel_bytes
        if encoding.chroma_step:
            length = encoding.rows(height) * step
        start = self._used
        self._used += -(-((groups - 1) * taken * step + length) // 256) * 256
        self._wanted = max(self._wanted, self._used)
        if not self._landing or self._used > self._landing.size:
            return in_place  # allocating would stall the whole GPU, so that waits until it is idle
        target, source = self._landing.address + start, frame.pixels.ctypes.data + first * step
        self._copies.append((target, taken * step, source, height // groups * step, length, groups))
        return Rows(target, frame.width, groups * taken, step)

    def upload(self, stream: Stream) -> bool:
        for copy in self._copies:
            stream.upload_rows(*copy)
        return bool(self._copies)

    @property
    def outgrown(self) -> bool:
        return self._wanted > (self._landing.size if self._landing else 0)

    def grow(self) -> None:
        if not self.outgrown:
            return
        wanted = self._wanted
        self.free()
        try:
            self._landing = DeviceBuffer(self._gpu, wanted)
        except InferenceError as error:
            log.warning("pinned frames are read in place, for want of memory: %s", error)
            self.dma_from, self._copies_staged = None, False

    def free(self) -> None:
        if self._landing:
            self._landing.free()
        self._landing, self._wanted = None, 0
