"""The two ways for a kernel to get a frame that lies in pinned memory. Neither needs the CPU."""

import logging
import math

from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.memory import DeviceBuffer
from trt_infer_ros.backends.cuda.parameters import Rows
from trt_infer_ros.backends.cuda.stream import RowCopy, Stream
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.geometry import row_groups

log = logging.getLogger(__name__)

BY_CPU = "cpu"  # as a status, beside those of `describe_access`
ALIGNMENT = 256  # of each frame's copy


def describe_access(dma_from: int | None) -> str:
    """How frames in pinned memory are read, as a status."""
    ways = {None: "in place", 1: "dma"}
    return ways.get(dma_from, f"in place, or dma from {dma_from} frames")


class PinnedAccess:
    """Reads one batch's frames in place, or has their rows copied to the device first, by DMA."""

    def __init__(self, gpu: Gpu, *, copies_staged: bool = False) -> None:
        """With `copies_staged`, staged frames are copied in any batch of several."""
        self._gpu = gpu
        self._copies_staged = copies_staged
        self.dma_from: int | None = None  # the smallest batch that is copied
        self._is_copied = False
        self._is_staged_copied = False
        self._landing: DeviceBuffer | None = None  # where the DMA copies go
        self._used = 0  # of its bytes, by this batch
        self._wanted = 0  # by the largest batch so far
        self.copies: dict[int, RowCopy] = {}  # by the frame's index in the batch

    def begin(self, frames: int) -> None:
        """Starts a batch of that many frames."""
        self._is_copied = self.dma_from is not None and frames >= self.dma_from
        self._is_staged_copied = self._copies_staged and frames > 1
        self._used = 0
        self.copies = {}

    def add(self, index: int, frame: Frame, resized_height: int, *, is_staged: bool) -> Rows:
        """Where the kernel will find what it reads of this frame."""
        assert frame.device_address
        step = frame.step
        encoding = frame.encoding
        in_place = Rows(frame.device_address, frame.width, frame.height, step)
        is_copied = self._is_copied or (is_staged and self._is_staged_copied)
        if frame.is_on_device or not is_copied:
            return in_place
        if encoding.rows_stand_alone:
            groups, first, taken = row_groups(frame.height, resized_height)
        else:
            groups = 1
            first = 0
            taken = frame.height
        # The last row of a crop has no padding after it.
        length = (taken - 1) * step + frame.width * encoding.pixel_bytes
        if encoding.chroma_step:
            length = encoding.rows(frame.height) * step
        target = self._reserve((groups - 1) * taken * step + length)
        if target is None:
            return in_place  # allocating would stall the whole GPU, so that waits until it is idle
        copy = RowCopy(
            offset=first * step,
            source_step=frame.height // groups * step,
            target=target,
            target_step=taken * step,
            length=length,
            rows=groups,
        )
        copy.source = frame.pixels.ctypes.data
        self.copies[index] = copy
        return Rows(target, frame.width, groups * taken, step)

    def _reserve(self, size: int) -> int | None:
        """An address on the device for that many bytes, if there is room."""
        start = self._used
        self._used += math.ceil(size / ALIGNMENT) * ALIGNMENT
        self._wanted = max(self._wanted, self._used)
        if not self._landing or self._used > self._landing.size:
            return None
        return self._landing.address + start

    def upload(self, stream: Stream) -> bool:
        """Whether there was anything to copy."""
        for copy in self.copies.values():
            copy.start(stream)
        return bool(self.copies)

    @property
    def outgrown(self) -> bool:
        """Whether a frame was read in place for want of room, until `grow` is called."""
        room = self._landing.size if self._landing else 0
        return self._wanted > room

    def grow(self) -> None:
        if not self.outgrown:
            return
        wanted = self._wanted
        self.free()
        try:
            self._landing = DeviceBuffer(self._gpu, wanted)
        except InferenceError as error:
            log.warning("pinned frames are read in place, for want of memory: %s", error)
            self.dma_from = None
            self._copies_staged = False

    def free(self) -> None:
        if self._landing:
            self._landing.free()
        self._landing = None
        self._wanted = 0
