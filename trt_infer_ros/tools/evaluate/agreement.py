"""How well one way of running a model agrees with another."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from trt_infer_ros.detector import Detector
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.models.tasks import task_named
from trt_infer_ros.settings import Device, Settings

GOOD_SHARE = 0.9
FEWEST_TIMED = 20


@dataclass(frozen=True)
class Agreement:
    """The sum, over some frames, of the task's own comparison with a reference."""

    frames: int
    reference_boxes: int  # or pixels, or values, for a task without boxes
    boxes: int
    matched: int  # of the reference's, by the task's measure
    task: str = "detect"

    @classmethod
    def between(cls, wanted: Sequence[Any], found: Sequence[Any], task: str) -> "Agreement":
        pairs = zip(wanted, found, strict=True)
        counts = [task_named(task).compare(*pair) for pair in pairs]
        reference, own, matched = (sum(each[n] for each in counts) for n in range(3))
        return cls(len(wanted), reference, own, matched, task)

    @property
    def share(self) -> float | None:
        return self.matched / self.reference_boxes if self.reference_boxes else None

    @property
    def good(self) -> bool:
        return (self.share or 0) >= GOOD_SHARE

    def as_dict(self) -> dict[str, Any]:
        counts = {name: count for name, count in asdict(self).items() if name != "task"}
        return counts | {"share": self.share}

    def __str__(self) -> str:
        task = task_named(self.task)
        in_all = f"({self.boxes} boxes in all) " if task.has_candidates else ""
        agreeing = f"{self.matched} of {self.reference_boxes} {task.measure}"
        return f"{agreeing} {in_all}on {self.frames} frames"


class Measured(NamedTuple):
    """What one way of running a model made of some frames, one at a time."""

    results: list[Any]
    task: str
    facts: dict[str, Any]
    stage_p50_ms: dict[str, float]

    def against(self, reference: "Measured") -> Agreement:
        return Agreement.between(reference.results, self.results, self.task)


def measure(detector: Detector, frames: Iterable[Frame], *, timed: int = FEWEST_TIMED) -> Measured:
    """Where there are fewer frames than are to be `timed`, the last is run again."""
    results, times = [], []
    for frame in frames:
        results.append(detector.detect(frame))
        times.append(detector.stage_ms)
    while len(times) < timed:
        detector.detect(frame)
        times.append(detector.stage_ms)
    medians = {stage: statistics.median(each.get(stage, 0) for each in times) for stage in times[0]}
    return Measured(results, detector.model.head.task, detector.facts, medians)


def measure_reference(
    settings: Settings, frames: Iterable[Frame], device: Device, timed: int = 0
) -> Measured:
    with open_reference(settings, device) as reference:
        return measure(reference, frames, timed=timed)


def open_reference(settings: Settings, device: Device) -> Detector:
    """It stays uncalibrated, so that a poor calibration cannot agree with itself.

    On the CPU that is FP32, and spares an engine build.
    """
    plain = replace(settings, device=(device,), precision="auto", calibration=None, max_batch=1)
    return Detector(settings=plain)
