"""What /diagnostics says about each camera and device, and the advice drawn from it."""

import logging
import math
from time import perf_counter

from rclpy.node import Node

from trt_infer_ros.backends.cuda.pinned_access import BY_CPU
from trt_infer_ros.building.dla.modules import read_module
from trt_infer_ros.ros.camera_graph import explain_unread_type
from trt_infer_ros.ros.node.configured import ConfiguredNode
from trt_infer_ros.runtime.worker import Worker
from trt_infer_ros.telemetry.advice import Figures, advise
from trt_infer_ros.telemetry.checks import runtime_findings
from trt_infer_ros.telemetry.findings import Finding, Level
from trt_infer_ros.telemetry.health.camera import FAULT_SHOWN_S
from trt_infer_ros.telemetry.health.words import Health
from trt_infer_ros.telemetry.stats import CameraStats
from trt_infer_ros.text import one_line
from trt_infer_ros.transport.messages.diagnostics import Status

log = logging.getLogger(__name__)

ADVICE_PERIOD_S = 10
_UNREAD = {"disabled": "disabled", "idle": "inactive"}  # by the health's word


class Diagnostics:
    """Makes the statuses, once a second on the executor's thread."""

    def __init__(self, node: Node, configured: ConfiguredNode) -> None:
        self._node, self._configured = node, configured
        self._module = read_module()
        self._advice: list[Finding] = []
        self._advised_at, self._seconds_taking = -math.inf, 0.0
        self._logged: set[str] = set()

    def statuses(self, model_change: tuple[Level, str] | None) -> list[Status]:
        processor, node = self._configured.processor, self._node.get_name()
        devices = ",".join(worker.name for worker in processor.workers)
        statuses = []
        healths = self._configured.health.update()
        for camera, (stats, health) in enumerate(zip(processor.stats, healths, strict=True)):
            level, message = self._camera_message(camera, health)
            values = _camera_values(stats) | self._how_it_is_read(camera) | {"health": health.word}
            name = f"{node}: {stats.camera}"
            statuses.append(Status(level, name, one_line(message), devices, values))
        level, message = model_change or (Level.OK, str(processor.model))
        values = {"model": processor.settings.model}
        statuses.append(Status(level, f"{node}: model", one_line(message), devices, values))
        sources = self._configured.shared.values()
        unpinned = any(each.route.is_shared and not each.is_pinned for each in sources)
        statuses += [_device_status(node, each, unpinned=unpinned) for each in processor.workers]
        statuses += _unused_statuses(f"{node}: ", processor.unused)
        if second := processor.own_steps.second_stage:
            statuses += _unused_statuses(f"{node}: secondary ", second.processor.unused)
            crops = {"crops": str(second.crops), "crops_over_cap": str(second.over_cap)}
            for worker in second.processor.workers:
                status = _device_status(node, worker, unpinned=False)
                name, values = f"{node}: secondary {worker.name}", {**status.values, **crops}
                statuses.append(status._replace(name=name, values=values))
        if spatial := self._configured.spatial:
            statuses += spatial.statuses(devices, healths)
        for each in self._current_advice():
            name = f"{node}: advice {each.key}"
            statuses.append(Status(Level.WARN, name, each.message, devices, {"fix": each.fix}))
        return statuses

    def _camera_message(self, camera: int, health: Health) -> tuple[Level, str]:
        """How the camera is read, or else its health. The level is at least that of its health."""
        if health.word in _UNREAD:
            return health.level, _UNREAD[health.word]
        if health.level == Level.ERROR and health.word not in ("no_frames", "unreadable"):
            return health.level, health.message
        if warning := self._reading_warning(camera, health):
            return max(health.level, Level.WARN), warning
        return health.level, health.message if health.level else "receiving"

    def _reading_warning(self, camera: int, health: Health) -> str | None:
        configured = self._configured
        stats = configured.processor.stats[camera]
        if rival := configured.claims.explain_rival(camera):
            self._log_once(f"rival {camera}", rival)
            return rival
        shared = configured.shared.get(camera)
        if shared and shared.refusal:
            return f"reading DDS only, because {shared.refusal}"
        if stats.last_fault and perf_counter() - stats.last_fault.at < FAULT_SHOWN_S:
            return f"dropping frames: {stats.last_fault.text}"
        if health.word == "no_frames":
            return health.text
        if stats.last_received_at is None:
            return configured.explain_silence(camera, None)
        if loss := configured.explain_loss(camera):
            return f"losing frames: {loss}"
        if camera in configured.subscribers:
            compressed = configured.readers[camera].compressed
            if unread := explain_unread_type(self._node, stats.camera, compressed=compressed):
                return f"receiving, but {unread}"
        return f"receiving, but {stats.doubt.text}" if stats.doubt else None

    def _log_once(self, key: str, text: str) -> None:
        if key not in self._logged:
            self._logged.add(key)
            log.warning("%s", text)

    def _how_it_is_read(self, camera: int) -> dict[str, str]:
        shared = self._configured.shared.get(camera)
        values = {"source": "shared memory" if shared and shared.route.is_shared else "dds"}
        values["duplicates"] = str(shared.route.duplicates if shared else 0)
        if subscriber := self._configured.subscribers.get(camera):
            values["reliability"] = subscriber.topic.reliability
        reader = self._configured.readers[camera]
        if decoder := reader.decoder.runs_on:
            values["decoder"] = decoder
        if (encoding := reader.encoding) and encoding.sample_bytes == 2:
            values["bit_depth"] = str(encoding.bit_depth)
        return values

    def _current_advice(self) -> list[Finding]:
        elapsed = perf_counter() - self._advised_at
        if elapsed < ADVICE_PERIOD_S:
            return self._advice
        subscribers = self._configured.subscribers.values()
        taking = max((subscriber.seconds_taking for subscriber in subscribers), default=0.0)
        findings = runtime_findings()
        findings += advise(Figures(take_share=max(taking - self._seconds_taking, 0) / elapsed))
        for camera in self._configured.subscribers:  # those that are read from DDS
            times = self._configured.processor.stats[camera].times.summary()
            findings += advise(Figures(stage_ms={stage: ms["p50"] for stage, ms in times.items()}))
        for worker in self._configured.processor.workers:
            findings += advise(self._figures(worker))
        self._advised_at, self._seconds_taking = perf_counter(), taking
        self._advice = list({finding.key: finding for finding in findings}.values())
        for finding in self._advice:
            self._log_once(finding.key, f"{finding.message}\n{finding.fix}")
        return self._advice

    def _figures(self, worker: Worker) -> Figures:
        facts, processor = worker.runner.facts, self._configured.processor
        gpus = [each.state.cost for each in processor.workers if each.state.device.kind == "gpu"]
        # Left to itself, the batcher already avoids batches that do not pay.
        forced = processor.settings.batch_timeout_ms is not None
        return Figures(
            device=facts["device"],
            precision=facts["precision"],
            memory=facts.get("memory"),
            stage_ms={stage: ms["p50"] for stage, ms in worker.times.summary().items()},
            cost_curve=worker.state.cost.measured_ms,
            batch_size=worker.runner.max_batch if forced else 1,
            gpu_ms=gpus[0].seconds(1) * 1e3 if gpus else None,
            dla_subgraphs=facts.get("dla_subgraphs"),
            gpu_fallback_layers=tuple(worker.runner.gpu_fallback_layers),
            is_xavier=bool(self._module and self._module.is_xavier),
        )


def _camera_values(stats: CameraStats) -> dict[str, str]:
    counts = stats.counts()
    dropped = {"superseded": 0} | counts.dropped
    numbers = {name: getattr(counts, name) for name in ("received", "published", "in_flight")}
    numbers |= {f"dropped_{reason}": count for reason, count in dropped.items()}
    numbers |= {"missed": counts.missed, "truncated": counts.truncated}
    values = {key: str(n) for key, n in numbers.items()}
    for stage, percentiles in stats.times.summary().items():
        values |= {f"{stage}_{name}_ms": f"{ms:.3f}" for name, ms in percentiles.items()}
    return values


def _unused_statuses(prefix: str, unused: dict[str, str]) -> list[Status]:
    return [
        Status(Level.WARN, prefix + device, one_line(cause), device, {})
        for device, cause in unused.items()
    ]


def _device_status(node: str, worker: Worker, *, unpinned: bool) -> Status:
    """`unpinned` says that CUDA could not register a camera's shared memory."""
    runner = worker.runner
    level, message = Level.OK, "running"
    if worker.error:
        level, message = Level.ERROR, f"stopped: {worker.error}"
    elif runner.warnings:
        level, message = Level.WARN, " ".join(runner.warnings)
    counts = {"max_batch": runner.max_batch, "batches": worker.times.count, "frames": worker.frames}
    values = {key: str(value) for key, value in (runner.facts | counts).items()}
    if unpinned:
        values["shared_frames"] = BY_CPU
    values |= {f"cost_batch_{n}_ms": f"{ms:.3f}" for n, ms in worker.state.cost.measured_ms.items()}
    hardware = runner.facts.get("hardware", worker.name)
    return Status(level, f"{node}: {worker.name}", one_line(message), hardware, values)
