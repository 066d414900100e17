"""Keeps each camera's usual frame up to date, and gathers the evidence about a slow one."""

import gc
import threading
from collections.abc import Mapping, Sequence
from time import perf_counter, time_ns

from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.telemetry.activities import LOADING, Collections
from trt_infer_ros.telemetry.causes import GPU_STAGES, GPU_WAITS, Evidence, find_cause
from trt_infer_ros.telemetry.gpu_probe import GpuProbe, GpuState
from trt_infer_ros.telemetry.host_counters import HostCounters
from trt_infer_ros.telemetry.slow_frames import SlowFrame
from trt_infer_ros.telemetry.stats import CameraStats
from trt_infer_ros.telemetry.stop_witness import StopWitness
from trt_infer_ros.telemetry.usual import LEAST_GROWTH_MS, WAY_IN, Usual, with_camera_stage

RENEW_EVERY = 5  # seconds, for each usual frame and the GPU's usual clock
SPARE_PERIOD_S = 0.008  # NVML takes about 3 ms
STOPPED_AFTER_S = 0.5
NOTABLE_GPU_GROWTH_MS = 0.5  # from which those readings are worth a fast camera's frames


class SlowFrameWatch:
    """While it is tended, each slow frame of those lanes gets its `Job.slow`."""

    def __init__(
        self, lanes: Sequence[Lane], host: HostCounters | None = None, gpu: GpuProbe | None = None
    ) -> None:
        """Make it once the lanes have their models."""
        self._lanes = lanes
        self._host = host or HostCounters()
        self._stops = StopWitness()
        self._gpu = gpu
        contexts = [lane.gpu for lane in lanes if lane.gpu]
        if not gpu and contexts:
            self._gpu = GpuProbe(index=contexts[0].index)
        self._collections = Collections()
        self._seconds = 0
        gc.callbacks.append(self._collections.on_collection)
        for lane in lanes:
            lane.delivery.explain_slow = self._explain
            lane.delivery.after_frame = self._mark

    def tend(self) -> None:
        """Call it once a second."""
        self._host.tick()
        if self._gpu and self._seconds % RENEW_EVERY == 0:
            self._gpu.sample_clock()
        self._seconds += 1
        turn = self._seconds  # so that the cameras are renewed in different seconds
        for lane in self._lanes:
            for stats in lane.stats.values():
                turn += 1
                if not stats.usual or turn % RENEW_EVERY == 0:
                    stats.renew_usual()

    def _mark(self, stats: CameraStats) -> None:
        self._host.mark(_threads_of(stats))

    def _explain(self, job: Job, stats: CameraStats) -> SlowFrame | None:
        usual = stats.usual
        if not usual:
            return None
        stage_ms = with_camera_stage(job.stage_ms)
        growth = usual.growth_ms(stage_ms)
        late_ms = sum(growth.get(stage, 0.0) for stage in WAY_IN)
        total_ms = stage_ms["total"]
        if total_ms <= usual.total_limit_ms and late_ms < LEAST_GROWTH_MS:
            return None  # its stamp is of another kind than the usual frame's
        stage = max(growth, key=growth.__getitem__)
        usual_ms = usual.stage_ms["total"]
        if stage in WAY_IN:
            total_ms += max(late_ms, 0.0)
        else:  # the way in is then no part of the growth, so it cannot explain that
            growth = {each: ms for each, ms in growth.items() if each not in WAY_IN}
        growth_ms = total_ms - usual_ms
        if growth_ms < LEAST_GROWTH_MS:
            return None  # it came late, and made that up
        cause = find_cause(self._gather(job, stats, usual, stage, growth, growth_ms))
        return SlowFrame(
            model=job.lane,
            topic=stats.arrivals.topic,
            stamp_ns=job.header.stamp_ns,
            at_ns=time_ns() - round((perf_counter() - job.published_at) * 1e9),
            total_ms=total_ms,
            usual_ms=usual_ms,
            stage=stage,
            stage_ms=stage_ms[stage],
            cause=cause.word,
            text=cause.text,
            fix=cause.fix,
        )

    def _gather(
        self,
        job: Job,
        stats: CameraStats,
        usual: Usual,
        stage: str,
        growth: Mapping[str, float],
        growth_ms: float,
    ) -> Evidence:
        start = job.received_at
        if stage in WAY_IN:
            start -= (job.stage_ms.get("transport", 0.0) + job.stage_ms.get("take", 0.0)) / 1e3
        host = self._host.unusual_since(start, _threads_of(stats))
        life_ms = (job.published_at - start) * 1e3
        host = host._replace(core_wait_ms=min(host.core_wait_ms, life_ms))  # two can wait at once
        gpu = GpuState()
        if self._gpu and job.device.startswith("gpu") and stage in GPU_STAGES + GPU_WAITS:
            has_grown = sum(growth.get(each, 0.0) for each in GPU_STAGES) > NOTABLE_GPU_GROWTH_MS
            gpu = self._gpu.state(may_read=has_grown or self._has_time_to_spare())
        return Evidence(
            growth_ms=growth_ms,
            stage_growth_ms=growth,
            stopped_ms=(self._stops.resumed_at(job.published_at) - start) * 1e3,
            host=host,
            gpu=gpu,
            usual_gpu_ms=sum(usual.stage_ms.get(each, 0.0) for each in GPU_STAGES),
            loading_ms=LOADING.ms_between(start, job.published_at),
            collecting_ms=self._collections.ms_between(start, job.published_at),
            waited_for=job.waited_for,
            extra_wait_ms=job.waited_ms - usual.stage_ms.get("queue", 0.0),
            objects=job.objects,
            usual_objects=usual.objects,
        )

    def _has_time_to_spare(self) -> bool:
        """Whether no camera is so fast that a wait for the GPU's readings would cost its frames."""
        now = perf_counter()
        for lane in self._lanes:
            for camera in lane.batcher.cameras:
                if camera.period < SPARE_PERIOD_S and now - camera.last_arrival < STOPPED_AFTER_S:
                    return False
        return True

    def close(self) -> None:
        """Call it once the lanes are closed."""
        gc.callbacks.remove(self._collections.on_collection)
        self._host.close()
        self._stops.close()
        if self._gpu:
            self._gpu.close()


def _threads_of(stats: CameraStats) -> tuple[int, int]:
    """Those that the frame in hand has passed through: its camera's, and this one."""
    own = threading.get_native_id()
    return stats.arrivals.thread or own, own
