"""What the node tells `trt-infer top`, on ~/overview. Without a subscriber nothing is measured."""

import os
import socket
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import PurePath

from rclpy.node import Node
from std_msgs.msg import String

from trt_infer_ros.ros.node.configured import ConfiguredNode
from trt_infer_ros.ros.node.outputs import lasting_publisher
from trt_infer_ros.ros.node.reloader import ModelChange
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.runtime.worker import Worker
from trt_infer_ros.settings import Device
from trt_infer_ros.telemetry.machine.usage import DeviceUsage, UsageMeter
from trt_infer_ros.telemetry.overview import TOPIC, ModelOverview, NodeOverview, write_overview
from trt_infer_ros.telemetry.recent import RecentFrames, slowest_frames
from trt_infer_ros.telemetry.stats import CameraStats
from trt_infer_ros.text import printable
from trt_infer_ros.transport.messages.cdr import Writer


class OverviewTopic:
    """It lasts as long as the node, so that `top` also lists one that is loading its model."""

    def __init__(self, node: Node) -> None:
        self._name = node.get_fully_qualified_name()
        self._publisher = lasting_publisher(node, String, f"~/{TOPIC}", 1)
        self._watch: _Watch | None = None

    def publish(
        self, configured: ConfiguredNode | None, changes: Mapping[str, ModelChange]
    ) -> None:
        """Call it once a second, under the node's lock."""
        if not self._publisher.get_subscription_count():
            self.close()
            return
        overview = NodeOverview(
            self._name, socket.gethostname(), os.getpid(), "unconfigured", [], [], []
        )
        if not configured:
            self.close()
        elif self._watch and self._watch.configured is configured:
            self._watch.fill(overview, changes)
        else:  # rates need a second to compare with
            self.close()
            self._watch = _Watch(configured)
            return
        self._publisher.publish(Writer().string(write_overview(overview).encode()).message())

    def close(self) -> None:
        """Stops measuring, until `publish` finds a subscriber."""
        if self._watch:
            self._watch.close()
            self._watch = None


class _Watch:
    """What is kept while somebody watches."""

    def __init__(self, configured: ConfiguredNode) -> None:
        self.configured = configured
        now = time.perf_counter()
        self._recent: dict[CameraStats, RecentFrames] = {}
        for lane in configured.pipeline.lanes:
            for stats in lane.stats.values():
                self._recent[stats] = RecentFrames(stats, now)
        self._batches: dict[Worker, int] = {}
        self._counted_at = now
        self._dla_loads()
        # NVML can take a second to open, and the node's own thread must go on judging health.
        self._thread = ThreadPoolExecutor(1, "usage")
        self._meter = self._thread.submit(UsageMeter)
        self._usage: list[DeviceUsage] = []
        self._reading = self._start_reading()

    def fill(self, overview: NodeOverview, changes: Mapping[str, ModelChange]) -> None:
        configured = self.configured
        overview.state = "active" if configured.active else "inactive"
        for model in configured.models:
            lane = model.lane
            described = _describe(lane, changes.get(lane.name))
            for camera, health in model.healths.items():
                configured.pause()
                recent = self._recent[lane.stats[camera]]
                described.cameras.append(recent.overview(health, time.perf_counter()))
            overview.models.append(described)
        configured.pause()
        overview.slow_frames = slowest_frames(self._recent, time.time_ns())
        overview.devices = self._devices()

    def close(self) -> None:
        self._thread.submit(lambda: self._meter.result().close())
        self._thread.shutdown(wait=False)

    def _workers(self) -> list[Worker]:
        workers: list[Worker] = []
        for lane in self.configured.pipeline.all_lanes:
            workers += lane.workers
        return workers

    def _start_reading(self) -> Future[list[DeviceUsage]]:
        devices = {Device.parse(worker.name) for worker in self._workers()}
        if any(each.kind == "dla" for each in devices):
            devices.add(Device("gpu"))  # which prepares a DLA's frames
        devices.add(Device("cpu"))
        ordered = sorted(devices, key=str)
        return self._thread.submit(lambda: list(map(self._meter.result().read, ordered)))

    def _devices(self) -> list[DeviceUsage]:
        if self._reading.done():
            finished = self._reading
            self._reading = self._start_reading()
            self._usage = finished.result()
        loads = self._dla_loads()
        devices = []
        for usage in self._usage:
            devices.append(replace(usage, load_percent=loads.get(usage.name, usage.load_percent)))
        return devices

    def _dla_loads(self) -> dict[str, float]:
        """The system does not tell a DLA's load. This is that of the node's own batches."""
        now = time.perf_counter()
        elapsed_ms = max(now - self._counted_at, 0.001) * 1000
        self._counted_at = now
        before = self._batches
        self._batches = {}
        loads: dict[str, float] = {}
        for worker in self._workers():
            if not worker.name.startswith("dla"):
                continue
            self._batches[worker] = worker.batches
            batches = self._batches[worker] - before.get(worker, self._batches[worker])
            usual_ms = worker.times.summary(batches).get("inference", {}).get("p50", 0.0)
            percent = 100 * batches * usual_ms / elapsed_ms
            loads[worker.name] = min(loads.get(worker.name, 0.0) + percent, 100.0)
        return loads


def _describe(lane: Lane, change: ModelChange | None) -> ModelOverview:
    trouble = ""
    if change:
        _, trouble = change
    elif lane.failure:
        trouble = f"stopped: {lane.failure}"
    file = PurePath(printable(lane.settings.model)).name
    return ModelOverview(lane.name, file, [worker.name for worker in lane.workers], trouble, [])
