"""One camera's 3D results in a run, and what the node said of the frames that got none."""

import math
from dataclasses import dataclass, field
from typing import Any

from trt_infer_ros.transport.messages.cdr import Reader
from trt_infer_ros.transport.messages.diagnostics import Status
from trt_infer_ros.transport.messages.spatial import frame_of

POSE_WITH_COVARIANCE = 43  # numbers


@dataclass
class Located:
    """Part of a `FrameLog`, for a camera with depth."""

    boxes: dict[int, list[list[Any]]] = field(default_factory=dict)  # by place in the bag
    frame: str | None = None  # that they are in
    counts_before: dict[str, int] = field(default_factory=dict)  # of `failures`, at the start
    failures: dict[str, int] = field(default_factory=dict)  # the node's counts in this run
    complaint: str | None = None

    def keep(self, place: int, message: bytes) -> None:
        """From a Detection3DArray: each object's label, score, centre and size."""
        reader = Reader(message)
        self.frame = frame_of(reader.header())
        boxes = []
        for _ in range(reader.uint32()):
            reader.header()
            hypotheses = []
            for _ in range(reader.uint32()):
                label = reader.text()
                score = reader.doubles(1 + POSE_WITH_COVARIANCE)[0]
                hypotheses.append((label, score))
            centre = reader.doubles(7)[:3]
            size = reader.doubles(3)
            reader.string()
            label, score = hypotheses[0] if hypotheses else ("", 0.0)
            numbers = [score, *centre, *size]
            if all(map(math.isfinite, numbers)):
                boxes.append([label, *(round(number, 3) for number in numbers)])
        self.boxes[place] = boxes

    def hear(self, status: Status) -> None:
        """Keeps the complaint that came with the first failure: a later one is of the bag's end."""
        had_failed = bool(self.failures)
        self.failures = {}
        for reason, count in failure_counts(status).items():
            in_this_run = count - self.counts_before.get(reason, 0)
            if in_this_run > 0:
                self.failures[reason] = in_this_run
        is_first_failure = bool(self.failures) and not had_failed
        if status.level and (is_first_failure or not self.complaint):
            self.complaint = status.message.rstrip(".")


def failure_counts(status: Status) -> dict[str, int]:
    """By reason, from the node's status of a depth topic."""
    counts = {}
    for key, value in status.values.items():
        if key.startswith("frames_") and key != "frames_located" and value.isdecimal():
            counts[key.removeprefix("frames_")] = int(value)
    return counts
