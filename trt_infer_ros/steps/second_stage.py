"""The step that runs a classifier on the crops of a frame's objects."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from trt_infer_ros.errors import InferenceError, SettingsError
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks.selection import Detail, wanted_classes
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.settings import Settings
from trt_infer_ros.steps.tracking.frame_clock import FrameClock

if TYPE_CHECKING:
    from trt_infer_ros.runtime.processor import Processor

USUAL_BATCH = 8


class Answer(NamedTuple):
    """The classifier's best class for one object, or -1 if none was over its threshold."""

    class_id: int = -1
    score: float = 0.0
    at_s: float = -math.inf


@dataclass
class _Crops:
    """Some crops, as a source."""

    jobs: Sequence[Job]
    lossless: bool = True

    def __iter__(self) -> Iterator[Job]:
        return iter(self.jobs)


def classifier_settings(settings: Settings, detector_device: object) -> Settings:
    """The second stage's own. Unless they are set, it builds and runs as the detector does."""
    given = settings.secondary.changed()
    for name in ("classes", "max_crops", "refresh_s"):
        given.pop(name, None)
    shared = ("cache_dir", "optimization_level", "memory", "cuda_graph", "gpu_stages", "wait")
    inherited = {name: value for name, value in settings.changed().items() if name in shared}
    usual = {
        "device": str(detector_device),
        "max_batch": min(settings.secondary.max_crops, USUAL_BATCH),
    }
    if any(each.kind == "dla" for each in settings.secondary.device):
        del usual["max_batch"]  # a DLA would pad every batch
    return Settings.parse(inherited | usual | given | {"max_detections": 1})


class SecondStage:
    """Waits for a processor of its own, whose device may be another than the detector's."""

    name = "secondary"
    detail = Detail.OBJECTS

    def __init__(self, settings: Settings, processor: "Processor") -> None:
        self._settings, self.processor = settings.secondary, processor
        self._by_index = settings.class_id_format == "index"
        self._clocks = defaultdict[int, FrameClock](lambda: FrameClock(settings.track_memory_s))
        self._answers = defaultdict[int, dict[int, Answer]](dict)  # by camera, then by track
        self._chosen: dict[tuple[str, ...], np.ndarray] = {}  # by the detector's names
        self._names: Sequence[str] = ()
        self.crops = self.over_cap = 0

    def check(self, detector: Model) -> None:
        """Raises SettingsError unless both models suit it. Its own must have started."""
        model = self.processor.model
        if not model.task.has_candidates or model.task.has_boxes:
            raise SettingsError(
                f"secondary.model is not a classifier: it has a {model.head.name} head.\n"
                "Give a model that has one score for each class."
            )
        chosen = wanted_classes(self._settings.classes, detector.names, "secondary.classes")
        self._chosen[detector.names] = chosen
        self._names = tuple(map(str, range(len(model.names)))) if self._by_index else model.names

    def __call__(self, job: Job, result: Detections) -> Detections:
        now_s = job.seconds
        known = self._recent_answers(job.camera, now_s)
        tracks = [-1] * len(result) if result.track_ids is None else result.track_ids.tolist()
        chosen = np.flatnonzero(self._chosen[job.model.names][result.class_ids]).tolist()
        answers = [Answer()] * len(result)
        for index in chosen:
            answers[index] = known.get(tracks[index], Answer())
        # Those without an answer come first, then the stalest; among equals, the best detection.
        due = [n for n in chosen if now_s - answers[n].at_s >= self._settings.refresh_s]
        due.sort(key=lambda index: answers[index].at_s)
        asked = due[: self._settings.max_crops]
        for index, answer in zip(asked, self._classify(job, result.extents[asked]), strict=True):
            answers[index] = answer
            if tracks[index] >= 0:
                known[tracks[index]] = answer
        self.crops, self.over_cap = self.crops + len(asked), self.over_cap + len(due) - len(asked)
        return replace(
            result,
            secondary_ids=np.array([each.class_id for each in answers], int),
            secondary_scores=np.array([each.score for each in answers], np.float32),
            secondary_names=self._names,
        )

    def _recent_answers(self, camera: int, now_s: float) -> dict[int, Answer]:
        """By track. Those that have outlasted any track's memory are forgotten."""
        clock = self._clocks[camera]
        clock.advance(now_s)
        oldest_s = now_s - 2 * max(clock.memory_s, self._settings.refresh_s)
        known = self._answers[camera]
        for track, answer in list(known.items()):
            if not oldest_s <= answer.at_s <= now_s:
                del known[track]
        return known

    def _classify(self, job: Job, boxes: np.ndarray) -> list[Answer]:
        frame, turn, crops = job.regions[0].frame, job.regions[0].rotation, []
        last = np.array([frame.width, frame.height])
        starts = np.floor(boxes[:, :2]).clip(0, last - 1)
        sizes = np.ceil(boxes[:, 2:]).clip(starts + 1, last) - starts
        for left, top, width, height in np.hstack([starts, sizes]).astype(int).tolist():
            if frame.lease:  # each job releases it
                frame.lease.hold()
            region = Region(frame, left, top, width, height, turn)
            crops.append(Job(0, job.header, frame, regions=[region]))
        self.processor.consume(_Crops(crops), done=lambda _: None)
        for crop in (crop for crop in crops if crop.result is None):
            raise InferenceError(f"the second stage has failed: {crop.error or 'it has stopped.'}")
        best = (next(iter(crop.result), None) for crop in crops)
        return [
            Answer(b.class_id, b.score, job.seconds) if b else Answer(at_s=job.seconds)
            for b in best
        ]
