"""What happened to each frame of a run, in about a hundred bytes a frame."""

import math
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from trt_infer_ros.replay.located import Located
from trt_infer_ros.replay.slow_frames import SlowFrames
from trt_infer_ros.results.detections import Detection
from trt_infer_ros.settings.groups import MAX_CAMERAS
from trt_infer_ros.telemetry.stages import MEASURED, STAGES
from trt_infer_ros.transport.messages.diagnostics import Status

KEPT_FRAMES = 1000  # of each camera, whose detections are kept
# A frame's whole way, in order. These add up to its end-to-end latency.
PATH = ("to_node", *MEASURED, "other", "from_node")
ALL_STAGES = (*PATH, *(stage for stage in STAGES if stage not in PATH))
_FROM_NODE = (*STAGES, "batch_size")


class SentFrame(NamedTuple):
    """A frame that a player sent. Seconds are of CLOCK_MONOTONIC, which all processes share."""

    stamp_ns: int
    place: int
    due_s: float
    sent_s: float
    has_depth: bool = False


def stamp_for(camera: int, now_ns: int, *, after: int) -> int:
    """A stamp that no other frame has: its last few nanoseconds name the camera."""
    return max(now_ns - now_ns % MAX_CAMERAS + camera, after + MAX_CAMERAS)


def as_rows(detections: Iterable[Detection]) -> list[list[Any]]:
    """As the report stores them: label, score and edges. JSON has no NaN or infinity."""
    rows: list[list[Any]] = []
    for detection in detections:
        if all(map(math.isfinite, (detection.score, *detection.box))):
            edges = [round(edge, 1) for edge in detection.box]
            rows.append([detection.label, round(detection.score, 3), *edges])
    return rows


class FrameLog:
    """One camera's frames as one model answered them. NaN stands for what never came."""

    def __init__(
        self, topic: str, frames_in_bag: int, *, has_3d: bool = False, model: str = ""
    ) -> None:
        self.topic = topic
        self.model = model
        self.failure: str | None = None  # why that model has stopped
        self.has_deadline = False
        self.late: Counter[str] = Counter()  # results, by the model that they waited for, if any
        self.slow = SlowFrames()
        self.located = Located() if has_3d else None
        self.answered = 0
        self.timed = 0  # frames whose stage times have come
        self.slowest_s = 0.0
        self.counters: dict[str, int] | None = None  # the node's own, over this run
        self.detections: dict[int, list[list[Any]]] = {}  # by place in the bag
        self.extras: dict[int, dict[str, Any]] = {}  # likewise: digests of its other results
        self._stride = math.ceil(frames_in_bag / KEPT_FRAMES)
        self._kept_rows: dict[int, int] = {}  # by place
        self._stamps = array("q")
        self._columns: dict[str, array[float]] = {}
        for name in ("place", "due_s", "sent_s", "answered_s"):
            self._columns[name] = array("d")
        for name in (*_FROM_NODE, "has_depth", "is_located"):
            self._columns[name] = array("f")

    def keep_every_frame(self) -> None:
        """Otherwise the results of a long bag are only sampled."""
        self._stride = 1

    def __len__(self) -> int:
        return len(self._stamps)

    def __getitem__(self, column: str) -> np.ndarray:
        """A value for each frame: a field of `SentFrame`, a stage's time in ms, or `batch_size`."""
        return np.array(self._columns[column])

    def add(self, frame: SentFrame) -> None:
        """Starts a row for a frame that has been sent."""
        self._stamps.append(frame.stamp_ns)
        for name, column in self._columns.items():
            column.append(getattr(frame, name, math.nan))

    def answer(self, stamp_ns: int, at_s: float, read: Callable[[], Iterable[Detection]]) -> bool:
        """Whether this is the first answer to a frame of this log."""
        row = self._row(stamp_ns)
        if row is None or not math.isnan(self._columns["answered_s"][row]):
            return False
        self._columns["answered_s"][row] = at_s
        self.answered += 1
        self.slowest_s = max(self.slowest_s, at_s - self._columns["sent_s"][row])
        place = int(self._columns["place"][row])
        if place % self._stride == 0 and place not in self.detections:
            if self._kept_rows.get(place, row) != row:  # they are of a frame whose boxes were lost
                self.extras.pop(place, None)
            self._kept_rows[place] = row
            self.detections[place] = as_rows(read())
        return True

    def keep(self, stamp_ns: int, name: str, read: Callable[[], Any]) -> None:
        """Keeps a digest of another result, if it belongs to the answer whose boxes are kept."""
        row = self._row(stamp_ns)
        if row is None:
            return
        place = int(self._columns["place"][row])
        if place % self._stride:
            return
        kept_row = self._kept_rows.setdefault(place, row)
        if row == kept_row and (digest := read()):
            self.extras.setdefault(place, {})[name] = digest

    def locate(self, stamp_ns: int, message: bytes) -> None:
        """`message` is that frame's Detection3DArray."""
        row = self._row(stamp_ns)
        # At a fast pace, the node can pair a picture that has no depth with its neighbour's.
        if row is None or not self.located or not self._columns["has_depth"][row]:
            return
        place = int(self._columns["place"][row])
        if place % self._stride == 0 and place not in self.located.boxes:
            self.located.keep(place, message)
        self._columns["is_located"][row] = 1

    @property
    def answered_in_3d(self) -> int:
        """The answered frames that got a 3D result too."""
        has_both = np.isfinite(self["answered_s"] + self["is_located"])
        return int(np.count_nonzero(has_both))

    def time(self, stamp_ns: int, values: Mapping[str, float]) -> None:
        """`values` are the node's stage times for that frame, and its `batch_size`."""
        row = self._row(stamp_ns)
        if row is not None:
            self.timed += 1
            for name in _FROM_NODE:
                self._columns[name][row] = values.get(name, math.nan)

    def count_late(self, stamp_ns: int, waited_for: str) -> None:
        """Counts a result that missed its model's deadline, if it answers a frame of this log."""
        if self._row(stamp_ns) is not None:
            self.late[waited_for] += 1

    def count_slow(self, stamp_ns: int, values: Mapping[str, str]) -> None:
        """Counts a frame whose timing names a cause, if it is a frame of this log."""
        row = self._row(stamp_ns)
        if row is not None:
            self.slow.add(int(self._columns["place"][row]), values)

    def postpone(self, seconds: Sequence[float]) -> None:
        """Each frame left that much later than it was stamped, which is not the detector's time."""
        for row, late_s in enumerate(seconds):
            self._columns["sent_s"][row] += late_s
            self._columns["age"][row] -= late_s * 1e3

    @property
    def latency_ms(self) -> np.ndarray:
        """For each frame, from sending it to its answer."""
        return (self["answered_s"] - self["sent_s"]) * 1e3

    def stage_ms(self) -> dict[str, np.ndarray]:
        """For each stage, each frame's time in it."""
        ms = {stage: self[stage] for stage in STAGES}
        # An answer can arrive before the node's publish call has returned.
        outside = np.maximum(self.latency_ms - ms["total"], 0)
        by_age = ms["age"] - ms["total"]
        way_in = np.where(np.isnan(ms["age"]), ms["transport"] + ms["take"], by_age)
        way_in = np.maximum(way_in, 0)
        ms["to_node"] = np.where(np.isnan(outside), np.nan, np.fmin(way_in, outside))
        ms["from_node"] = outside - ms["to_node"]
        return {stage: ms[stage] for stage in ALL_STAGES}

    def _row(self, stamp_ns: int) -> int | None:
        row = bisect_left(self._stamps, stamp_ns)
        if row < len(self) and self._stamps[row] == stamp_ns:
            return row
        return None


@dataclass
class Recording:
    """Everything that was observed while the bag was played once."""

    logs: list[FrameLog]
    start_s: float = 0.0
    shared_frames: bool = False
    cpu_percent: float | None = None
    cpu_s: float | None = None
    memory_mib: float | None = None
    score_threshold: float | None = None
    score_thresholds: Mapping[str, float] = field(default_factory=dict)  # by model
    statuses: list[Status] = field(default_factory=list)  # the node's last diagnostics
    warnings: list[str] = field(default_factory=list)

    def by_model(self) -> dict[str, "Recording"]:
        """Each model's part, as if the node had only that one."""
        models = list(dict.fromkeys(log.model for log in self.logs))
        if not any(models):
            return {"": self}
        parts = {}
        for model in models:
            parts[model] = replace(
                self,
                logs=[log for log in self.logs if log.model == model],
                score_threshold=self.score_thresholds.get(model),
                statuses=self._statuses_of(model),
                warnings=list(self.warnings),
            )
        return parts

    def _statuses_of(self, model: str) -> list[Status]:
        """The model's own, without its name, and the node's advice."""
        statuses = []
        for status in self.statuses:
            node, _, subject = status.name.partition(": ")
            if subject.startswith("advice ") and "fix" in status.values:
                statuses.append(status)
            elif subject.startswith((f"{model} ", f"{model}.")):
                own = subject[len(model) + 1 :]
                statuses.append(status._replace(name=f"{node}: {own}"))
        return statuses
