"""Copies a frame to where the GPU can read it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trt_infer_ros.backends.cuda.bindings import check
from trt_infer_ros.backends.cuda.context import GpuContext
from trt_infer_ros.backends.cuda.device_frame import DeviceFrame
from trt_infer_ros.backends.cuda.memory import BufferPool, DeviceBuffer, PinnedBuffer
from trt_infer_ros.backends.cuda.split_copy import SplitCopy
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.frame import Frame, Lease, token_for

log = logging.getLogger(__name__)


class Staged(NamedTuple):
    """A frame and its copy for the GPU."""

    frame: Frame  # the same pixels, with `staged` set
    lease: Lease  # of the copy's memory, which the caller must release
    copy: SplitCopy | None = None  # if the copy is still to be made


@dataclass(frozen=True, slots=True, eq=False)
class StagedRows(Frame):
    """The rows of a frame that a resize to `resized_height` reads."""

    resized_height: int = 0


class Stager:
    """Any thread may call it, so cameras' copies run side by side and hold up no device.

    With `split`, `rows` leaves its copy to be made by two threads. That suits a lone camera,
    whose device would only wait.
    """

    def __init__(self, gpu: GpuContext, *, split: bool = False) -> None:
        self._gpu = gpu
        self._split = split
        self._pinned = BufferPool(gpu, PinnedBuffer)
        self._device = BufferPool(gpu, DeviceBuffer)
        self._has_pinned_memory = True
        self._has_device_memory = True

    def rows(self, frame: Frame, resized_height: int) -> Staged | None:
        """Copies the rows that this resize reads to pinned memory. None if there is no memory."""
        if not self._has_pinned_memory:
            return None
        planes = frame.planes_read(resized_height)
        try:
            buffer, lease = self._pinned.lend(bytes_of(planes))
        except InferenceError as error:
            log.warning("frames are copied on the device's thread, for want of memory: %s", error)
            self._has_pinned_memory = False
            return None
        targets = lay_out(planes, buffer.array)
        chroma = None
        if frame.chroma is not None:
            chroma = _ungrouped(targets[1])
        rows = StagedRows(
            _ungrouped(targets[0]),
            frame.encoding,
            chroma,
            lease,
            buffer.address,
            format_token=token_for(frame.width, frame.height, frame.encoding, resized_height),
            resized_height=resized_height,
        )
        if self._split:
            pairs = list(zip(targets, planes, strict=True))
            return Staged(_with_copy(frame, rows), lease, SplitCopy(pairs, lease))
        copy_planes(targets, planes)
        return Staged(_with_copy(frame, rows), lease)

    def whole(self, frame: Frame) -> Staged | None:
        """Copies the whole frame to the GPU's memory, and waits. None if there is no memory."""
        if not self._has_device_memory:
            return None
        planes = [np.ascontiguousarray(frame.pixels)]
        if frame.chroma is not None:
            planes.append(np.ascontiguousarray(frame.chroma))
        try:
            buffer, lease = self._device.lend(bytes_of(planes))
            self._upload(planes, buffer.address)
        except InferenceError as error:
            log.warning("regions are cut on the CPU, as a frame cannot be uploaded: %s", error)
            self._has_device_memory = False
            return None
        copy = DeviceFrame(self._gpu, buffer, lease, (frame.width, frame.height), frame.encoding)
        return Staged(_with_copy(frame, copy), lease)

    def _upload(self, planes: Sequence[np.ndarray], address: int) -> None:
        with self._gpu.current() as cu:
            for plane in planes:
                check(cu.cuMemcpyHtoD(address, plane.ctypes.data, plane.nbytes))
                address += plane.nbytes
            # A copy from pageable memory can return before it has finished.
            check(cu.cuStreamSynchronize(0))

    def close(self) -> None:
        """Frees the spare memory now, and the rest as its frames go."""
        self._pinned.clear()
        self._device.clear()


def source_for(frame: Frame, resized_height: int) -> Frame:
    """The frame's staged copy if that has the rows which this resize reads; or else the frame."""
    copy = frame.staged
    if copy is None:
        return frame
    if isinstance(copy, StagedRows) and copy.resized_height != resized_height:
        return frame
    return copy


def bytes_of(planes: Sequence[np.ndarray]) -> int:
    return sum(plane.nbytes for plane in planes)


def lay_out(planes: Sequence[np.ndarray], memory: np.ndarray) -> list[np.ndarray]:
    """A place in `memory` for each plane, one after the other and without padding."""
    targets = []
    start = 0
    for plane in planes:
        targets.append(memory[start : start + plane.size].reshape(plane.shape))
        start += plane.size
    return targets


def copy_planes(targets: Sequence[np.ndarray], planes: Sequence[np.ndarray]) -> None:
    for target, plane in zip(targets, planes, strict=True):
        target[:] = plane


def _ungrouped(plane: np.ndarray) -> np.ndarray:
    """From [groups, rows, width, bytes] to [rows, width, bytes]."""
    return plane.reshape(-1, *plane.shape[2:])


def _with_copy(frame: Frame, copy: Frame) -> Frame:
    return Frame(
        frame.pixels, frame.encoding, frame.chroma, frame.lease, frame.device_address, staged=copy
    )
