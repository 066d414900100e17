"""A V4L2 device, in its own encoding: straight into the slots if its driver can, or by one copy."""

import ctypes
import errno
import logging
import math
import mmap
import os
import select
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from trt_infer_ros.ros.camera import csi
from trt_infer_ros.ros.camera import videodev as v
from trt_infer_ros.ros.camera.source import (
    POLL_S,
    CameraError,
    CameraSetupError,
    Capture,
    Captures,
    SourceOptions,
)
from trt_infer_ros.ros.camera.v4l2_clock import DriverClock
from trt_infer_ros.ros.camera.v4l2_format import CAPTURE, Layout, ioctl, negotiate
from trt_infer_ros.transport.shared.publisher import FramePublisher
from trt_infer_ros.transport.shared.ring import Slot

log = logging.getLogger(__name__)

BUFFERS = 4
UDEV_S = 10  # a new device is root's alone until udev gives it its group
_FIXES = {
    errno.ENOENT: "Plug the camera in, or give one that 'v4l2-ctl --list-devices' lists.",
    errno.EACCES: "Add this user to the group video, and log in again.",
    errno.EBUSY: "Stop the other program that uses the camera.",
    errno.ENOSPC: "The USB bus is full: use a smaller size, the encoding jpeg, or another port.",
}


class _Queue:
    """The buffers that the driver fills. `stack` gives them back."""

    memory: int
    description: str

    def __init__(
        self, device: int, layout: Layout, frames: FramePublisher, stack: ExitStack
    ) -> None:
        self._device = device
        self._layout = layout
        self._frames = frames
        self._slots: dict[int, Slot] = {}
        self._maps: dict[int, mmap.mmap] = {}
        stack.callback(self._close)
        request = v.RequestBuffers(BUFFERS, CAPTURE, self.memory)
        if not ioctl(device, v.VIDIOC_REQBUFS, request).count:
            raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
        for index in range(request.count):
            self.enqueue(index)
        ioctl(device, v.VIDIOC_STREAMON, ctypes.c_int(CAPTURE))

    def _buffer(self, index: int = 0) -> Any:
        return v.Buffer(index=index, type=CAPTURE, memory=self.memory)

    def enqueue(self, index: int) -> None:
        raise NotImplementedError

    def take(self, index: int, size: int) -> Slot:
        """A slot that holds the frame of a dequeued buffer."""
        raise NotImplementedError

    def dequeue(self) -> Any:
        """A filled buffer, or None if there is none yet."""
        waiting = select.poll()
        waiting.register(self._device, select.POLLIN)
        with suppress(BlockingIOError):
            if waiting.poll(1000 * POLL_S):
                return ioctl(self._device, v.VIDIOC_DQBUF, self._buffer())
        return None

    def _close(self) -> None:
        """The driver must stop writing before any slot is lent again."""
        with suppress(OSError):  # the camera is unplugged
            ioctl(self._device, v.VIDIOC_STREAMOFF, ctypes.c_int(CAPTURE))
        for mapping in self._maps.values():
            mapping.close()
        with suppress(OSError):
            ioctl(self._device, v.VIDIOC_REQBUFS, v.RequestBuffers(0, CAPTURE, self.memory))
        for slot in self._slots.values():
            self._frames.cancel(slot)


class _SlotQueue(_Queue):
    """The driver writes into the shared slots (V4L2's user pointers)."""

    memory = v.MEMORY_USERPTR
    description = "straight into shared memory"

    def enqueue(self, index: int) -> None:
        if index not in self._slots:
            pages = math.ceil(self._layout.buffer_bytes / mmap.PAGESIZE)
            self._slots[index] = self._frames.reserve(pages * mmap.PAGESIZE)
        data = self._slots[index].data
        buffer = self._buffer(index)
        buffer.m.userptr = data.ctypes.data
        buffer.length = len(data)
        ioctl(self._device, v.VIDIOC_QBUF, buffer)

    def take(self, index: int, size: int) -> Slot:
        return self._slots.pop(index)


class _MappedQueue(_Queue):
    """The driver writes into its own mapped buffers, and each frame is copied to a slot."""

    memory = v.MEMORY_MMAP
    description = "into its own buffers, which costs one copy"

    def enqueue(self, index: int) -> None:
        if index not in self._maps:
            found = ioctl(self._device, v.VIDIOC_QUERYBUF, self._buffer(index))
            self._maps[index] = mmap.mmap(self._device, found.length, offset=found.m.offset)
        ioctl(self._device, v.VIDIOC_QBUF, self._buffer(index))

    def take(self, index: int, size: int) -> Slot:
        slot = self._frames.reserve(size, room=self._layout.buffer_bytes)
        slot.data[:] = np.frombuffer(self._maps[index], np.uint8, size)
        return slot


def read_device(path: Path, options: SourceOptions, frames: FramePublisher) -> Captures:
    """The frames of the V4L2 device at `path`, which is open until the generator is closed."""
    try:
        with ExitStack() as stack:
            device = os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY)
            stack.callback(os.close, device)
            layout = negotiate(device, path, options)
            clock = DriverClock(path, is_csi=csi.is_port(device))
            try:  # a driver may refuse our memory at any of the three steps that start it
                with ExitStack() as attempt:
                    queue: _Queue = _SlotQueue(device, layout, frames, attempt)
                    stack.enter_context(attempt.pop_all())
            except OSError:
                queue = _MappedQueue(device, layout, frames, stack)
            log.info("%s captures %s", path, queue.description)
            yield from _captures(path, queue, layout, clock)
    except OSError as error:
        fix = _FIXES.get(error.errno or 0, "Check the camera's cable, and read 'dmesg'.")
        message = f"cannot read {path}: {error.strerror}.\n{fix}"
        if _is_permanent(error, path):
            raise CameraSetupError(message) from error
        raise CameraError(message) from error


def _is_permanent(error: OSError, path: Path) -> bool:
    """Whether waiting would not cure the error."""
    if isinstance(error, PermissionError):
        with suppress(FileNotFoundError, PermissionError):
            return abs(time.time() - path.stat().st_ctime) > UDEV_S
    return error.errno == errno.ENOSPC


def _captures(path: Path, queue: _Queue, layout: Layout, clock: DriverClock) -> Captures:
    damaged = 0
    while True:
        buffer = queue.dequeue()
        if buffer is None:
            yield None
            continue
        size = layout.frame_bytes or buffer.bytesused
        # The rest of a short frame would be an older frame's pixels.
        is_whole = 0 < size <= min(buffer.bytesused, layout.buffer_bytes)
        if buffer.flags & v.BUF_FLAG_ERROR or not is_whole:
            damaged += 1
            if damaged.bit_count() == 1:  # the 1st, the 2nd, the 4th and so on
                log.warning(
                    "dropped damaged frames of %s: %d so far.\nCheck its cable.", path, damaged
                )
            queue.enqueue(buffer.index)
            yield None
            continue
        captured_ns = clock.captured_ns(buffer)
        slot = queue.take(buffer.index, size)
        yield Capture(
            slot,
            layout.encoding,
            layout.width,
            layout.height,
            layout.step,
            size,
            captured_ns,
            coding=layout.coding,
        )
        queue.enqueue(buffer.index)
