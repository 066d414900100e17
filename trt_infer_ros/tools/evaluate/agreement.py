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
        """Compares two lists of results, frame by frame. `wanted` is the reference's."""
        reference_boxes = 0
        boxes = 0
        matched = 0
        for expected, result in zip(wanted, found, strict=True):
            in_reference, in_result, in_both = task_named(task).compare(expected, result)
            reference_boxes += in_reference
            boxes += in_result
            matched += in_both
        return cls(len(wanted), reference_boxes, boxes, matched, task)

    @property
    def share(self) -> float | None:
        """The fraction of the reference's results that were matched. None if it has none."""
        if not self.reference_boxes:
            return None
        return self.matched / self.reference_boxes

    @property
    def good(self) -> bool:
        return (self.share or 0) >= GOOD_SHARE

    def as_dict(self) -> dict[str, Any]:
        counts = asdict(self)
        del counts["task"]
        return counts | {"share": self.share}

    def __str__(self) -> str:
        task = task_named(self.task)
        text = f"{self.matched} of {self.reference_boxes} {task.measure}"
        if task.has_candidates:
            text += f" ({self.boxes} boxes in all)"
        return f"{text} on {self.frames} frames"


class Measured(NamedTuple):
    """What one way of running a model made of some frames, one at a time."""

    results: list[Any]
    task: str
    facts: dict[str, Any]
    stage_p50_ms: dict[str, float]

    def against(self, reference: "Measured") -> Agreement:
        """How well these results agree with those of `reference`, on the same frames."""
        return Agreement.between(reference.results, self.results, self.task)


def measure(detector: Detector, frames: Iterable[Frame], *, timed: int = FEWEST_TIMED) -> Measured:
    """Runs and times each frame. The last is repeated until there are `timed` timings."""
    results = []
    times = []
    for frame in frames:
        results.append(detector.detect(frame))
        times.append(detector.stage_ms)
    while len(times) < timed:
        detector.detect(frame)
        times.append(detector.stage_ms)
    medians = {}
    for stage in times[0]:
        medians[stage] = statistics.median(each.get(stage, 0) for each in times)
    return Measured(results, detector.model.head.task, detector.facts, medians)


def measure_reference(
    settings: Settings, frames: Iterable[Frame], device: Device, timed: int = 0
) -> Measured:
    """Runs the frames through the detector of `open_reference`."""
    with open_reference(settings, device) as reference:
        return measure(reference, frames, timed=timed)


def open_reference(settings: Settings, device: Device) -> Detector:
    """An uncalibrated detector, so that a poor calibration cannot agree with itself.

    On the CPU that is FP32, and spares an engine build.
    """
    plain = replace(settings, device=(device,), precision="auto", calibration=None, max_batch=1)
    return Detector(settings=plain)
