"""What /diagnostics says about each model's cameras and devices."""

import logging
from collections.abc import Mapping
from time import perf_counter

from rclpy.node import Node

from trt_infer_ros.backends.cuda.pinned_access import BY_CPU
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.ros.node.adviser import Adviser
from trt_infer_ros.ros.node.configured import ConfiguredNode
from trt_infer_ros.ros.node.model_health import ON_DEMAND
from trt_infer_ros.ros.node.model_topics import ModelTopics
from trt_infer_ros.ros.node.reloader import ModelChange
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.runtime.loading import CHECKSUM
from trt_infer_ros.runtime.worker import Worker
from trt_infer_ros.settings.options import SECONDARY
from trt_infer_ros.telemetry.findings import Level
from trt_infer_ros.telemetry.health.camera import FAULT_SHOWN_S
from trt_infer_ros.telemetry.health.words import Health
from trt_infer_ros.telemetry.stats import CameraStats
from trt_infer_ros.telemetry.timeline import Summary
from trt_infer_ros.text import one_line
from trt_infer_ros.transport.messages.diagnostics import Status

log = logging.getLogger(__name__)

_UNREAD = {"disabled": "disabled", "idle": "inactive"}  # by the health's word
_MEMORY = ("gpu_memory_mib", "host_memory_mib")


class Diagnostics:
    """Makes the statuses, once a second under the node's lock."""

    def __init__(self, node: Node, configured: ConfiguredNode) -> None:
        self._node_name = node.get_name()
        self._configured = configured
        self._adviser = Adviser(configured)
        self._logged_rivals: set[str] = set()

    def statuses(self, changes: Mapping[str, ModelChange]) -> list[Status]:
        """`changes` are by the name of each model that is loading, or has failed to."""
        configured = self._configured
        statuses = []
        for model, healths in zip(configured.models, configured.update_health(), strict=True):
            statuses += self._statuses_of(model, healths, changes.get(model.lane.name))
        devices = _device_names(*configured.pipeline.lanes)
        for each in self._adviser.current():
            name = f"{self._node_name}: advice {each.key}"
            statuses.append(Status(Level.WARN, name, each.message, devices, {"fix": each.fix}))
        return statuses

    def _statuses_of(
        self, model: ModelTopics, healths: Mapping[int, Health], change: ModelChange | None
    ) -> list[Status]:
        lane = model.lane
        pipeline = self._configured.pipeline
        pause = self._configured.pause
        devices = _device_names(lane)
        statuses = []
        for camera, health in healths.items():
            pause()
            stats = lane.stats[camera]
            level, message = self._camera_message(model, camera, health)
            pause()
            times = stats.times.summary()
            pause()
            values = _camera_values(stats, times, has_deadline=bool(lane.settings.deadline_ms))
            values |= self._how_it_is_read(camera)
            values["health"] = health.word
            name = f"{self._node_name}: {stats.name}"
            statuses.append(Status(level, name, one_line(message), devices, values))
        statuses.append(model_status(self._node_name, pipeline, lane, change))
        unpinned = False
        for source in self._configured.sources:
            if source.shared and source.route.is_shared and not source.shared.is_pinned:
                unpinned = True
        statuses += device_statuses(self._node_name, lane, unpinned=unpinned)
        if second := pipeline.second_stage_of(lane):
            crops = {"crops": str(second.crops), "crops_over_cap": str(second.over_cap)}
            statuses += device_statuses(self._node_name, second.lane, more=crops)
        if model.spatial:
            statuses += model.spatial.statuses(devices, healths)
        return statuses

    def _camera_message(self, model: ModelTopics, camera: int, health: Health) -> tuple[Level, str]:
        """How the camera is read, or else its health. The level is at least that of its health."""
        if health is ON_DEMAND:
            return health.level, health.message
        if health.word in _UNREAD:
            return health.level, _UNREAD[health.word]
        if health.level == Level.ERROR and health.word not in ("no_frames", "unreadable"):
            return health.level, health.message
        if warning := self._reading_warning(model, camera, health):
            return max(health.level, Level.WARN), warning
        return health.level, health.message if health.level else "receiving"

    def _reading_warning(self, model: ModelTopics, camera: int, health: Health) -> str | None:
        source = self._configured.sources[camera]
        stats = model.lane.stats[camera]
        if model.claims and (rival := model.claims.explain_rival(camera)):
            if stats.name not in self._logged_rivals:
                self._logged_rivals.add(stats.name)
                log.warning("%s", rival)
            return rival
        if source.shared and source.shared.refusal:
            return f"reading DDS only, because {source.shared.refusal}"
        if stats.last_fault and perf_counter() - stats.last_fault.at < FAULT_SHOWN_S:
            return f"dropping frames: {stats.last_fault.text}"
        if health.word == "no_frames":
            return health.text
        if stats.arrivals.last_at is None:
            return source.explain_silence(None)
        if loss := source.explain_loss():
            return f"losing frames: {loss}"
        if unread := source.explain_unread_type():
            return f"receiving, but {unread}"
        if problem := stats.arrivals.stamp_problem:
            return f"receiving, but {problem.text}"
        return None

    def _how_it_is_read(self, camera: int) -> dict[str, str]:
        source = self._configured.sources[camera]
        values = {"source": source.way, "duplicates": str(source.route.duplicates)}
        if source.dds:
            values["reliability"] = source.dds.topic.reliability
        reader = self._configured.pipeline.cameras[camera].reader
        if decoder := reader.decoder.runs_on:
            values["decoder"] = decoder
        if reader.encoding and reader.encoding.sample_bytes == 2:
            values["bit_depth"] = str(reader.encoding.bit_depth)
        return values


def _device_names(*lanes: Lane) -> str:
    names = []
    for lane in lanes:
        names += [worker.name for worker in lane.workers]
    return ",".join(dict.fromkeys(names))


def _status_name(node: str, lane: Lane, subject: str) -> str:
    return f"{node}: {lane.name} {subject}" if lane.name else f"{node}: {subject}"


def _camera_values(stats: CameraStats, times: Summary, *, has_deadline: bool) -> dict[str, str]:
    counts = stats.counts()
    values = {
        "received": str(counts.received),
        "published": str(counts.published),
        "in_flight": str(counts.in_flight),
        "dropped_superseded": "0",
    }
    for reason, count in counts.dropped.items():
        values[f"dropped_{reason}"] = str(count)
    values["missed"] = str(counts.missed)
    values["truncated"] = str(counts.truncated)
    values["slow"] = str(counts.slow)
    if has_deadline or counts.late:
        values["late"] = str(counts.late)
    for stage, percentiles in times.items():
        for name, ms in percentiles.items():
            values[f"{stage}_{name}_ms"] = f"{ms:.3f}"
    return values


def model_status(node: str, pipeline: Pipeline, lane: Lane, change: ModelChange | None) -> Status:
    """Which model a lane runs, and its memory on all its devices, with its second stage's."""
    if change:
        level, message = change
    elif lane.failure:
        level = Level.ERROR
        message = f"stopped: {lane.failure}"
    else:
        level = Level.OK
        message = str(lane.model)
    runners = [each.runner for each in lane.workers]
    if lane.standby:
        runners += [each.runner for each in lane.standby.runners]
    values = {"model": lane.settings.model, CHECKSUM: lane.checksum or ""}
    if second := pipeline.second_stage_of(lane):
        runners += [each.runner for each in second.lane.workers]
        values[SECONDARY + CHECKSUM] = second.lane.checksum or ""
    for key in _MEMORY:
        values[key] = f"{sum(each.facts.get(key, 0) for each in runners):.0f}"
    name = _status_name(node, lane, "model")
    return Status(level, name, one_line(message), _device_names(lane), values)


def device_statuses(
    node: str, lane: Lane, *, unpinned: bool = False, more: Mapping[str, str] | None = None
) -> list[Status]:
    """`unpinned` says that CUDA could not register a camera's shared memory."""
    statuses = []
    for worker in lane.workers:
        values = _device_values(worker) | dict(more or {})
        if unpinned:
            values["shared_frames"] = BY_CPU
        level, message = _device_condition(worker)
        name = _status_name(node, lane, worker.name)
        hardware = worker.runner.facts.get("hardware", worker.name)
        statuses.append(Status(level, name, one_line(message), hardware, values))
    for device, cause in lane.unused.items():
        name = _status_name(node, lane, device)
        statuses.append(Status(Level.WARN, name, one_line(cause), device, {}))
    return statuses


def _device_condition(worker: Worker) -> tuple[Level, str]:
    if worker.error:
        return Level.ERROR, f"stopped: {worker.error}"
    if worker.runner.warnings:
        return Level.WARN, " ".join(worker.runner.warnings)
    return Level.OK, "running"


def _device_values(worker: Worker) -> dict[str, str]:
    values = {key: str(value) for key, value in worker.runner.facts.items()}
    values["max_batch"] = str(worker.runner.max_batch)
    values["batches"] = str(worker.batches)
    values["frames"] = str(worker.frames)
    for size, ms in worker.state.cost.measured_ms.items():
        values[f"cost_batch_{size}_ms"] = f"{ms:.3f}"
    return values
