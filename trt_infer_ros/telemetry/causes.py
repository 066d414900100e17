"""From the evidence about a slow frame to its cause, and what to do about it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from trt_infer_ros.telemetry.gpu_probe import GpuState
from trt_infer_ros.telemetry.host_counters import HostEvents
from trt_infer_ros.telemetry.usual import CAMERA, WAY_IN

LEAST_SHARE = 0.5  # of a frame's growth, that a cause must account for
MINOR_FAULT_MS = 0.001
MAJOR_FAULT_MS = 0.2
MANY_FAULTS = 1000  # from which the kernel's extra time is taken to be theirs
CROWD_FACTOR = 2
CROWD_EXTRA = 10
GPU_STAGES = ("upload", "preprocess", "inference", "postprocess", "download")
# On a busy GPU, a frame also waits behind the last one, and for its first kernel to start.
GPU_WAITS = ("queue", "other")
_SAME_FOR_ANY_SCENE = {*WAY_IN, "decode", "queue", "copy", "upload", "preprocess", "inference"}


@dataclass(frozen=True)
class Evidence:
    """What is known of one slow frame. Times are of what overlapped it."""

    growth_ms: float  # of the whole frame
    stage_growth_ms: Mapping[str, float]
    stopped_ms: float  # at most
    host: HostEvents
    gpu: GpuState  # empty unless it ran on the GPU
    usual_gpu_ms: float
    loading_ms: float
    collecting_ms: float
    waited_for: str
    extra_wait_ms: float  # for that model, beyond the usual queue
    objects: int
    usual_objects: float

    def is_explained_by(self, ms: float) -> bool:
        return ms >= LEAST_SHARE * self.growth_ms

    def is_within(self, stages: Iterable[str]) -> bool:
        """Whether the growth of those stages explains the frame's."""
        return self.is_explained_by(sum(self.stage_growth_ms.get(each, 0.0) for each in stages))


class Cause(NamedTuple):
    """One stable word, the evidence for it, and what to do."""

    word: str
    text: str
    fix: str


def _sent_late(evidence: Evidence) -> Cause | None:
    if not evidence.is_within([CAMERA]):
        return None
    return Cause(
        "arrived_late",
        "the camera's driver sent it late",
        "Check the driver's load, its exposure time, and its cable or network.",
    )


def _stopped(evidence: Evidence) -> Cause | None:
    if not evidence.is_explained_by(evidence.stopped_ms):
        return None
    return Cause(
        "not_scheduled",
        "the process was stopped",
        "Find what pauses it: Ctrl-Z, SIGSTOP, a debugger, a profiler or `docker pause`.",
    )


def _loading(evidence: Evidence) -> Cause | None:
    if not evidence.is_explained_by(evidence.loading_ms):
        return None
    return Cause(
        "loading",
        "a model was loading",
        "Change models while the robot is at rest, and build them first with `trt-infer build`.",
    )


def _garbage_collection(evidence: Evidence) -> Cause | None:
    if not evidence.is_explained_by(evidence.collecting_ms):
        return None
    return Cause(
        "garbage_collection",
        f"Python collected garbage for {evidence.collecting_ms:.1f} ms",
        "Keep fewer objects in your own head or step, or call gc.freeze() once they are made.",
    )


def _another_model(evidence: Evidence) -> Cause | None:
    if not evidence.waited_for or not evidence.is_explained_by(evidence.extra_wait_ms):
        return None
    return Cause(
        "another_model",
        f"it waited {evidence.extra_wait_ms:.1f} ms for {evidence.waited_for}",
        f"Give this model a higher priority, or {evidence.waited_for} a lower rate or another "
        "device.",
    )


def _crowd(evidence: Evidence) -> Cause | None:
    is_crowd = evidence.objects >= CROWD_FACTOR * evidence.usual_objects + CROWD_EXTRA
    if not is_crowd or not evidence.is_within(set(evidence.stage_growth_ms) - _SAME_FOR_ANY_SCENE):
        return None
    return Cause(
        "crowd",
        f"it had {evidence.objects} objects, and {evidence.usual_objects:.0f} are usual",
        "Lower max_detections, raise score_threshold, or keep fewer classes.",
    )


def _gpu_clock(evidence: Evidence) -> Cause | None:
    gpu = evidence.gpu
    if not gpu.mhz or not gpu.usual_mhz:
        return None
    if not evidence.is_explained_by(evidence.usual_gpu_ms * (gpu.usual_mhz / gpu.mhz - 1)):
        return None
    text = f"the GPU's clock fell from {gpu.usual_mhz:.0f} to {gpu.mhz:.0f} MHz"
    if gpu.throttled_by:
        return Cause(
            "gpu_clock",
            f"{text}, for {', '.join(gpu.throttled_by)}",
            "Improve its cooling or its power supply, or lower the rate.",
        )
    return Cause(
        "gpu_clock",
        text,
        "Check the power mode, and lock the clocks with jetson_clocks or `nvidia-smi -lgc`.",
    )


def _another_process(evidence: Evidence) -> Cause | None:
    if not evidence.gpu.rivals or not evidence.is_within(GPU_STAGES + GPU_WAITS):
        return None
    return Cause(
        "another_process",
        f"{', '.join(evidence.gpu.rivals)} also used the GPU",
        "Stop it, or run its model in this node, where `priority` decides who goes first.",
    )


def _page_faults(evidence: Evidence) -> Cause | None:
    host = evidence.host
    if evidence.is_explained_by(host.major_faults * MAJOR_FAULT_MS):
        return Cause(
            "page_faults",
            f"{host.major_faults:.0f} pages had to be read from disk or swap",
            "Free some memory, or turn swap off.",
        )
    faults_ms = host.minor_faults * MINOR_FAULT_MS
    if host.minor_faults >= MANY_FAULTS:
        faults_ms += host.kernel_ms
    # On a busy machine, that work has also had to wait for a core, for up to as long again.
    faults_ms += min(host.core_wait_ms, faults_ms)
    if not evidence.is_explained_by(faults_ms):
        return None
    return Cause(
        "page_faults",
        f"the process touched {host.minor_faults:.0f} new pages of memory",
        "Keep the cameras' sizes steady, and reuse large arrays in your own head or step.",
    )


def _no_core(evidence: Evidence) -> Cause | None:
    if not evidence.is_explained_by(evidence.host.core_wait_ms):
        return None
    return Cause(
        "not_scheduled",
        f"the process waited {evidence.host.core_wait_ms:.1f} ms for a CPU core",
        "Free some cores, or give the node its own with taskset, or a higher priority with chrt.",
    )


def _slow_transport(evidence: Evidence) -> Cause | None:
    if not evidence.is_within(WAY_IN):
        return None
    return Cause(
        "arrived_late",
        "it was long on its way from the camera's driver",
        "Start the driver with `trt-infer share`, or check DDS with `trt-infer doctor`.",
    )


# The surest evidence comes first: what was timed during the frame, and then what was counted.
_RULES: tuple[Callable[[Evidence], Cause | None], ...] = (
    _sent_late,
    _stopped,
    _loading,
    _garbage_collection,
    _another_model,
    _crowd,
    _gpu_clock,
    _page_faults,
    _no_core,
    _another_process,
    _slow_transport,
)
UNKNOWN = Cause(
    "unknown",
    "nothing that the node measures shows why",
    "If it recurs, profile that stage, for example with py-spy or Nsight Systems.",
)


def find_cause(evidence: Evidence) -> Cause:
    """The first cause that the evidence shows, or else `UNKNOWN`."""
    for rule in _RULES:
        if cause := rule(evidence):
            return cause
    return UNKNOWN
