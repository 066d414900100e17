"""Copies a frame to where the GPU can read it, on its camera's thread."""

import logging
from time import perf_counter

import numpy as np

from trt_infer_ros.backends.cuda.context import GpuContext, MemoryPool, PinnedMemory
from trt_infer_ros.backends.cuda.split_copy import SplitCopy
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.preprocessing import Preprocessing
from trt_infer_ros.images.region import Region
from trt_infer_ros.runtime.job import Job

log = logging.getLogger(__name__)


class Stager:
    """Any thread may call it, so cameras' copies run side by side and hold up no device.

    With `split`, it leaves the job a `SplitCopy` to make. That suits a lone camera, whose
    device would only wait.
    """

    def __init__(
        self, gpu: GpuContext, preprocessing: Preprocessing, *, split: bool = False
    ) -> None:
        self._pool = MemoryPool(gpu, PinnedMemory)
        self._preprocessing, self._split = preprocessing, split
        self._has_memory = True

    def __call__(self, job: Job) -> None:
        """Gives the job's frame a `staged` copy. Without one, the device's thread copies it."""
        frame, (region, *others) = job.frame, job.regions
        if (
            frame.device_address
            or job.staging
            or others
            or not region.is_whole
            or not self._has_memory
        ):
            return
        start = perf_counter()
        planes = frame.planes_read(self._preprocessing.geometry(frame).height)
        try:
            memory, lease = self._pool.lend(sum(plane.size for plane in planes))
        except InferenceError as error:
            log.warning("frames are copied on the device's thread, for want of memory: %s", error)
            self._has_memory = False
            return
        free, pairs, copies = np.asarray(memory), [], []
        for plane in planes:
            copy, free = free[: plane.size], free[plane.size :]
            pairs.append((copy.reshape(plane.shape), plane))
            copies.append(copy.reshape(-1, *plane.shape[2:]))
        chroma = copies[1] if len(copies) > 1 else None
        staged = Frame(copies[0], frame.encoding, chroma, lease, memory.address)
        job.regions = [
            Region.whole(Frame(frame.pixels, frame.encoding, frame.chroma, staged=staged))
        ]
        if self._split:
            job.split_copy = SplitCopy(pairs, lease)
        else:
            SplitCopy(pairs, lease).finish()
        job.staging, job.queued_at = lease, perf_counter()
        job.stage_ms["copy"] = (job.queued_at - start) * 1e3

    def close(self) -> None:
        self._pool.clear()
