"""Draws advice from a running node's measurements, every few seconds."""

import logging
import math
from time import perf_counter

from trt_infer_ros.building.dla.modules import read_module
from trt_infer_ros.ros.node.configured import ConfiguredNode
from trt_infer_ros.runtime.capacity import find_shortfalls
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.runtime.placement import RateMeter, demands_of
from trt_infer_ros.runtime.worker import Worker
from trt_infer_ros.telemetry.advice import Figures, advise
from trt_infer_ros.telemetry.checks import runtime_findings
from trt_infer_ros.telemetry.findings import Finding
from trt_infer_ros.telemetry.timeline import Timeline

log = logging.getLogger(__name__)

PERIOD_S = 10


class Adviser:
    """The node's lock guards it. Each kind of advice is logged once."""

    def __init__(self, configured: ConfiguredNode) -> None:
        self._configured = configured
        self._module = read_module()
        self._advice: list[Finding] = []
        self._advised_at = -math.inf
        self._seconds_taking = 0.0
        self._rates = RateMeter()
        self._logged: set[str] = set()

    def current(self) -> list[Finding]:
        elapsed = perf_counter() - self._advised_at
        if elapsed < PERIOD_S:
            return self._advice
        findings = [*runtime_findings(), *self._on_dds(elapsed)]
        lanes = self._configured.pipeline.lanes
        for lane in lanes:
            for worker in lane.workers:
                findings += advise(self._figures(lane, worker))
        if self._configured.has_plan:
            findings += find_shortfalls(demands_of(lanes, self._rates.read(lanes, elapsed)))
        self._advised_at = perf_counter()
        self._advice = list({finding.key: finding for finding in findings}.values())
        for finding in self._advice:
            if finding.key not in self._logged:
                self._logged.add(finding.key)
                log.warning("%s\n%s", finding.message, finding.fix)
        return self._advice

    def _on_dds(self, elapsed: float) -> list[Finding]:
        findings = []
        taking = 0.0
        cameras = self._configured.pipeline.cameras
        for camera, source in zip(cameras, self._configured.sources, strict=True):
            if source.dds:
                taking = max(taking, source.dds.seconds_taking)
                times = camera.lanes[0].stats[camera.index].times
                findings += advise(Figures(stage_ms=_medians(times)))
        share = max(taking - self._seconds_taking, 0) / elapsed
        self._seconds_taking = taking
        return [*advise(Figures(take_share=share)), *findings]

    def _figures(self, lane: Lane, worker: Worker) -> Figures:
        facts = worker.runner.facts
        gpus = [each.state.cost for each in lane.workers if each.state.device.kind == "gpu"]
        # Left to itself, the batcher already avoids batches that do not pay.
        is_forced = lane.settings.batch_timeout_ms is not None
        return Figures(
            device=facts["device"],
            precision=facts["precision"],
            memory=facts.get("memory"),
            stage_ms=_medians(worker.times),
            cost_curve=worker.state.cost.measured_ms,
            batch_size=worker.runner.max_batch if is_forced else 1,
            gpu_ms=gpus[0].seconds(1) * 1e3 if gpus else None,
            dla_subgraphs=facts.get("dla_subgraphs"),
            gpu_fallback_layers=tuple(worker.runner.gpu_fallback_layers),
            is_xavier=bool(self._module and self._module.is_xavier),
        )


def _medians(times: Timeline) -> dict[str, float]:
    return {stage: ms["p50"] for stage, ms in times.summary().items()}
