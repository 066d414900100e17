"""What /diagnostics says about each camera and device, and the advice drawn from it."""

import logging
import math
from time import perf_counter

from rclpy.node import Node

from trt_infer_ros.cuda.pinned_access import BY_CPU
from trt_infer_ros.dla.modules import read_module
from trt_infer_ros.health.advice import Figures, advise
from trt_infer_ros.health.checks import runtime_findings
from trt_infer_ros.health.findings import Finding, Level
from trt_infer_ros.messages.diagnostics import Status
from trt_infer_ros.pipeline.loss import NOTABLE_LOSS
from trt_infer_ros.pipeline.stats import CameraStats
from trt_infer_ros.pipeline.worker import Worker
from trt_infer_ros.ros.camera_graph import SILENT_AFTER_S, explain_silence, explain_unread_type
from trt_infer_ros.ros.configured import ConfiguredNode
from trt_infer_ros.shared.protocol import MAX_HELD

log = logging.getLogger(__name__)

FAULT_SHOWN_S = 5
ADVICE_PERIOD_S = 10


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
        for camera, stats in enumerate(processor.stats):
            loss = self._explain_loss(camera, stats)
            self._log_loss(stats.camera, loss)
            level, message = self._camera_state(camera, stats, loss)
            values = _camera_values(stats) | self._how_it_is_read(camera)
            statuses.append(Status(level, f"{node}: {stats.camera}", message, devices, values))
        level, message = model_change or (Level.OK, str(processor.model))
        values = {"model": processor.settings.model}
        statuses.append(Status(level, f"{node}: model", _one_line(message), devices, values))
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
            losses = spatial.explain_losses()
            for topic, loss in losses.items():
                self._log_loss(topic, loss)
            statuses += spatial.statuses(devices, losses)
        for each in self._current_advice():
            name = f"{node}: advice {each.key}"
            statuses.append(Status(Level.WARN, name, each.message, devices, {"fix": each.fix}))
        return statuses

    def _camera_state(self, camera: int, stats: CameraStats, loss: str | None) -> tuple[int, str]:
        configured, now, last = self._configured, perf_counter(), stats.last_received_at
        shared = configured.shared.get(camera)
        if camera not in configured.subscribers and not shared:
            return Level.OK, "disabled" if configured.active else "inactive"
        is_receiving = last is not None and now - last < SILENT_AFTER_S
        if shared and (refusal := shared.refusal):
            return Level.WARN, f"reading DDS only, because {_one_line(str(refusal))}"
        if stats.last_fault and now - stats.last_fault[0] < FAULT_SHOWN_S:
            return Level.WARN, f"dropping frames: {_one_line(stats.last_fault[1])}"
        if is_receiving and loss:
            return Level.WARN, f"losing frames: {_one_line(loss)}"
        if is_receiving:
            compressed = configured.readers[camera].compressed
            unread = None
            if camera in configured.subscribers:
                unread = explain_unread_type(self._node, stats.camera, compressed=compressed)
            if doubt := unread or stats.doubt:
                return Level.WARN, f"receiving, but {_one_line(doubt)}"
            return Level.OK, "receiving"
        if shared and shared.is_connected:
            since = "yet" if last is None else f"for {now - last:.0f} s"
            return (
                Level.WARN,
                f"stopped: its camera offers shared frames, but has sent none {since}.",
            )
        reliable = configured.processor.settings.reliability == "reliable"
        silent_for = None if last is None else now - last
        return explain_silence(self._node, stats.camera, reliable=reliable, silent_for=silent_for)

    def _explain_loss(self, camera: int, stats: CameraStats) -> str | None:
        subscriber = self._configured.subscribers.get(camera)
        if subscriber and subscriber.explains_loss:
            return subscriber.topic.explain_loss()
        if stats.loss.share <= NOTABLE_LOSS:
            return None
        return (
            f"the camera has held back {stats.loss}, because the node still had {MAX_HELD}.\n"
            "Free some CPU time, or lower the camera's rate."
        )

    def _log_loss(self, topic: str, loss: str | None) -> None:
        if loss and topic not in self._logged:
            self._logged.add(topic)
            log.warning("%s: %s", topic, loss)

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
            if finding.key not in self._logged:
                self._logged.add(finding.key)
                log.warning("%s\n%s", finding.message, finding.fix)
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


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())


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
        Status(Level.WARN, prefix + device, _one_line(cause), device, {})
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
    return Status(level, f"{node}: {worker.name}", _one_line(message), hardware, values)
