"""The scenarios for several models in one node: who goes first, and the memory that it saves."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from multiprocessing.connection import Connection
from typing import NamedTuple

import psutil

from benchmarks import names
from benchmarks.contenders import OURS, Contender, Rig, running
from benchmarks.shared_cameras import LEAD_S, START_S, camera_processes
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.replay.ros_node import ros_node
from trt_infer_ros.transport.messages.diagnostics import Status, read_diagnostics

RIVAL_CAMERAS = 8
RIVAL_HZ = 450  # for each camera: more than the GPU can run
MIB = 1 << 20
Figures = Iterator[tuple[str, dict[str, float]]]


class Stream(NamedTuple):
    """Cameras, and the rate at which they are to send."""

    pipes: Sequence[Connection]
    hz: float


class Statuses(dict[str, Status]):
    """The latest of each name on /diagnostics."""

    def __init__(self, node: object) -> None:
        from diagnostic_msgs.msg import DiagnosticArray

        self._subscription = node.create_subscription(  # type: ignore[attr-defined]
            DiagnosticArray, "/diagnostics", lambda _: None, 100, raw=True
        )

    def listen(self, seconds: float) -> None:
        time.sleep(seconds)
        subscription = self._subscription
        while taken := subscription.handle.take_message(subscription.msg_type, True):
            for status in read_diagnostics(taken[0])[1]:
                self[status.name.partition(": ")[2]] = status

    def number(self, name: str, key: str) -> float:
        return float(self[name].values.get(key, 0)) if name in self else 0.0


def _play(streams: Sequence[Stream], seconds: float) -> None:
    start = time.monotonic() + LEAD_S
    for pipes, hz in streams:
        for pipe in pipes:
            pipe.send((start, hz, max(round(hz * seconds), 2)))
    for pipes, _ in streams:
        for pipe in pipes:
            pipe.recv()


def _warm_up(
    pipes: Sequence[Connection], statuses: Statuses, answers: Sequence[str], nodes: list[Contender]
) -> None:
    """Until each of those statuses counts some results."""
    deadline = time.monotonic() + START_S
    while min(statuses.number(name, "published") for name in answers) < 2:
        if time.monotonic() > deadline:
            raise InferenceError(f"some models gave no result in {START_S} s")
        _play([Stream(pipes, 4)], 0.5)
        statuses.listen(0.2)
        for node in nodes:
            node.check()


@contextmanager
def _cameras(rig: Rig, count: int) -> Iterator[tuple[list[str], list[Connection], Statuses]]:
    topics = [f"/benchmark_{os.getpid()}/camera_{number}" for number in range(count)]
    with camera_processes(rig, topics) as pipes, ros_node("listener") as node:
        yield topics, pipes, Statuses(node)


def measure_priority(rig: Rig, frames: int, hz: float, repeats: int) -> Figures:
    """Each figure is from a new node, since a status holds the last 1,000 frames."""
    seconds = frames / hz
    with _cameras(rig, 1 + RIVAL_CAMERAS) as (topics, pipes, statuses):
        urgent = f"urgent {topics[0]}"
        rivals = [f"rival {topic}" for topic in topics[1:]]
        flags = ["--models=urgent,rival", "--urgent.priority=1"]
        flags.append(f"--urgent.image-topics={topics[0]}")
        flags.append(f"--rival.image-topics={','.join(topics[1:])}")
        for label in (names.ALONE, names.BESIDE_RIVAL) * repeats:
            streams = [Stream(pipes[:1], hz)]
            if label == names.BESIDE_RIVAL:
                streams.append(Stream(pipes[1:], RIVAL_HZ))
            with running(rig, OURS, topics, *flags) as node:
                statuses.listen(0)
                statuses.clear()
                _warm_up(pipes, statuses, [urgent, *rivals], [node])
                statuses.listen(1.1)
                before = sum(statuses.number(name, "published") for name in rivals)
                _play(streams, seconds)
                statuses.listen(1.1)
            after = sum(statuses.number(name, "published") for name in rivals)
            figures = {
                names.TOTAL: statuses.number(urgent, "total_p50_ms"),
                "total p95 ms": statuses.number(urgent, "total_p95_ms"),
                "the rival's frames/s": (after - before) / seconds,
            }
            for stage in ("queue", "inference", "other"):
                figures[f"stage {stage} p50"] = statuses.number(urgent, f"{stage}_p50_ms")
            yield label, figures


def _gpu_used_mib(rig: Rig) -> float:
    """Of the whole GPU, since a container hides which process has what."""
    if rig.device != "gpu":
        return 0.0
    nvml = import_module("pynvml")
    nvml.nvmlInit()
    return nvml.nvmlDeviceGetMemoryInfo(nvml.nvmlDeviceGetHandleByIndex(0)).used / MIB


def measure_memory(rig: Rig, frames: int, hz: float) -> Figures:
    """The host's is the proportional set size, in which processes share their libraries."""
    models = {"boxes": rig.model}
    for task in ("masks", "pose"):
        if task not in rig.task_models:
            raise InferenceError(f"give a model with --task-model {task}")
        models[task] = rig.task_models[task]
    with _cameras(rig, 1) as (topics, pipes, statuses):
        for label, groups in (
            (names.SEPARATE_NODES, [[name] for name in models]),
            (names.ONE_NODE, [list(models)]),
        ):
            idle_mib = _gpu_used_mib(rig)
            with ExitStack() as stack:
                nodes = []
                for group in groups:
                    flags = [f"--{name}.model={models[name]}" for name in group]
                    flags.append(f"--models={','.join(group)}")
                    own = replace(rig, model=models[group[0]])
                    nodes.append(stack.enter_context(running(own, OURS, topics, *flags)))
                statuses.listen(0)
                statuses.clear()
                _warm_up(pipes, statuses, [f"{name} {topics[0]}" for name in models], nodes)
                _play([Stream(pipes, hz)], frames / hz)
                host = [psutil.Process(each.process.pid).memory_full_info().pss for each in nodes]
                figures = {names.HOST_MEMORY: sum(host) / MIB}
                figures[names.GPU_MEMORY] = _gpu_used_mib(rig) - idle_mib
                yield label, figures
