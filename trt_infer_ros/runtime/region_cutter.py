"""Decides which regions of a frame are run, and gets the frame to where the GPU can read them."""

from time import perf_counter

from trt_infer_ros.backends.cuda.context import GpuContext
from trt_infer_ros.backends.cuda.stager import Stager
from trt_infer_ros.results.tiling import cut
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.settings import Settings
from trt_infer_ros.settings.values import Rectangle, Tiles


class RegionCutter:
    """Works on the camera's thread. Without a `gpu`, the devices cut the regions on the CPU."""

    def __init__(self, gpu: GpuContext | None) -> None:
        self._upload = Stager(gpu) if gpu else None

    def __call__(self, job: Job, settings: Settings) -> None:
        """Raises FrameError for a picture that the region of interest misses."""
        frame, camera = job.frame, job.camera
        if settings.has_regions:
            roi, tiles, turn = (settings.for_camera(n, camera) for n in ("roi", "tiles", "rotate"))
            job.regions = cut(
                frame, roi or Rectangle(), tiles or Tiles(), settings.tile_overlap, turn or 0
            )
        is_cut = len(job.regions) > 1 or not job.regions[0].is_whole or settings.secondary.model
        if not (is_cut and self._upload) or frame.is_on_device:
            return
        start = perf_counter()
        staged = self._upload.whole(frame)
        if not staged:
            return
        job.regions = [region._replace(frame=staged.frame) for region in job.regions]
        job.staging, job.queued_at = staged.lease, perf_counter()
        job.stage_ms["upload"] = (job.queued_at - start) * 1e3

    def close(self) -> None:
        if self._upload:
            self._upload.close()
