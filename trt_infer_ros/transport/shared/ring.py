"""The camera's side of shared memory: its slots, and who holds each."""

import mmap
import os
import weakref
from dataclasses import dataclass

import numpy as np

from trt_infer_ros.errors import FrameError
from trt_infer_ros.transport.shared.linux import sealed_file
from trt_infer_ros.transport.shared.protocol import MAX_RING_BYTES


class SlotRing:
    """Equal slots, each at the start of a page. The memory goes when its last user does."""

    def __init__(self, slots: int, slot_size: int) -> None:
        self.slot_size = -(-slot_size // mmap.PAGESIZE) * mmap.PAGESIZE
        self.size = slots * self.slot_size
        if self.size > MAX_RING_BYTES:
            raise FrameError(
                "too_large",
                f"{slots} frames of {slot_size} bytes need over {MAX_RING_BYTES >> 30} GiB.\n"
                "Publish smaller frames, and send or cancel each slot that you reserve.",
            )
        self.descriptor = sealed_file(self.size)
        weakref.finalize(self, os.close, self.descriptor)
        self._bytes = np.frombuffer(mmap.mmap(self.descriptor, self.size), np.uint8)
        self.holders = [0] * slots

    def take(self, size: int) -> "Slot | None":
        """The first free slot, which is the likeliest to be in the CPU's cache."""
        if size > self.slot_size or 0 not in self.holders:
            return None
        index = self.holders.index(0)
        self.holders[index] = 1
        offset = index * self.slot_size
        return Slot(self, index, offset, self._bytes[offset : offset + size])


@dataclass(frozen=True, eq=False)
class Slot:
    """The memory for one frame. It is not lent again while the camera or a reader holds it."""

    ring: SlotRing
    index: int
    offset: int
    data: np.ndarray  # of bytes

    def hold(self) -> None:
        self.ring.holders[self.index] += 1

    def release(self) -> None:
        self.ring.holders[self.index] -= 1
