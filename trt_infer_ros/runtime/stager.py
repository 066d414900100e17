"""Copies a frame to where the GPU can read it, on its camera's thread."""

from time import perf_counter

from trt_infer_ros.backends.cuda import stager
from trt_infer_ros.backends.cuda.context import GpuContext
from trt_infer_ros.images.preprocessing import Preprocessing
from trt_infer_ros.images.region import Region
from trt_infer_ros.runtime.job import Job


class Stager:
    """Any thread may call it, so cameras' copies run side by side and hold up no device.

    With `split`, it leaves the job a `SplitCopy` to make. That suits a lone camera, whose
    device would only wait.
    """

    def __init__(
        self, gpu: GpuContext, preprocessing: Preprocessing, *, split: bool = False
    ) -> None:
        self._stager = stager.Stager(gpu, split=split)
        self._preprocessing = preprocessing

    def __call__(self, job: Job) -> None:
        """Gives the job's frame a `staged` copy. Without one, the device's thread copies it."""
        frame, (region, *others) = job.frame, job.regions
        if frame.device_address or job.staging or others or not region.is_whole:
            return
        start = perf_counter()
        staged = self._stager.rows(frame, self._preprocessing.geometry(frame).height)
        if not staged:
            return
        job.regions = [Region.whole(staged.frame)]
        job.split_copy = staged.copy
        job.staging, job.queued_at = staged.lease, perf_counter()
        job.stage_ms["copy"] = (job.queued_at - start) * 1e3

    def close(self) -> None:
        self._stager.close()
