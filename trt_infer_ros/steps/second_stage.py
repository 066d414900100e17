"""The step that runs a classifier on the crops of a frame's objects."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from trt_infer_ros.errors import InferenceError, ModelError, SettingsError
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks.selection import Detail, wanted_classes
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.settings import Device, Settings
from trt_infer_ros.steps.tracking.frame_clock import FrameClock

USUAL_BATCH = 8
_OWN_OPTIONS = ("classes", "max_crops", "refresh_s")
_INHERITED = (
    *("cache_dir", "cache_max_mb", "allow_build", "optimization_level"),
    *("memory", "cuda_graph", "gpu_stages", "wait"),
)


class CropClass(NamedTuple):
    """The classifier's best class for one object, or -1 if none was over its threshold."""

    class_id: int = -1
    score: float = 0.0
    at_s: float = -math.inf


def classifier_settings(settings: Settings, detector_device: Device) -> Settings:
    """The second stage's own. Unless they are set, it builds and runs as the detector does."""
    values = {name: text for name, text in settings.changed().items() if name in _INHERITED}
    values["device"] = str(detector_device)
    if all(each.kind != "dla" for each in settings.secondary.device):  # a DLA would pad each batch
        values["max_batch"] = str(min(settings.secondary.max_crops, USUAL_BATCH))
    for name, text in settings.secondary.changed().items():
        if name not in _OWN_OPTIONS:
            values[name] = text
    return replace(
        Settings.parse(values),
        max_detections=1,
        name=f"{settings.name} secondary".lstrip(),
        priority=settings.priority,
        urgency=settings.urgency,
        deadline_ms=settings.deadline_ms,
    )


class SecondStage:
    """Its crops are the frames of a lane of its own, whose device may not be the detector's."""

    name = "secondary"
    detail = Detail.OBJECTS

    def __init__(self, settings: Settings, lane: Lane) -> None:
        self.lane = lane
        self.crops = 0
        self.over_cap = 0
        self._settings = settings.secondary
        self._class_id_format = settings.class_id_format
        self._clocks = defaultdict[int, FrameClock](lambda: FrameClock(settings.track_memory_s))
        self._known = defaultdict[int, dict[int, CropClass]](dict)  # by camera, then by track
        # For each of a detector's names, whether its objects are classified.
        self._chosen = lru_cache(maxsize=4)(
            partial(wanted_classes, self._settings.classes, option="secondary.classes")
        )
        self._names: Sequence[str] = ()

    def check(self, detector: Model) -> None:
        """Raises SettingsError unless both models suit it, and ModelError once it has stopped."""
        if self.lane.failure:
            raise ModelError(
                "its second stage has stopped, and cannot be loaded anew.\nStart the node again."
            )
        model = self.lane.model
        if not model.task.has_candidates or model.task.has_boxes:
            raise SettingsError(
                f"secondary.model is not a classifier: it has a {model.head.name} head.\n"
                "Give a model that has one score for each class."
            )
        self._chosen(detector.names)
        self._names = model.names
        if self._class_id_format == "index":
            self._names = tuple(map(str, range(len(model.names))))

    def __call__(self, job: Job, result: Detections) -> Future[Detections]:
        now_s = job.seconds
        known = self._recent_classes(job.camera, now_s)
        tracks = [-1] * len(result) if result.track_ids is None else result.track_ids.tolist()
        chosen = np.flatnonzero(self._chosen(job.model.names)[result.class_ids]).tolist()
        classes = [CropClass()] * len(result)
        for index in chosen:
            classes[index] = known.get(tracks[index], CropClass())
        # Those without a class come first, then the stalest; among equals, the best detection.
        due = [n for n in chosen if now_s - classes[n].at_s >= self._settings.refresh_s]
        due.sort(key=lambda index: classes[index].at_s)
        asked = due[: self._settings.max_crops]

        def with_classes(found: Sequence[CropClass]) -> Detections:
            for index, crop_class in zip(asked, found, strict=True):
                classes[index] = crop_class
                if tracks[index] >= 0:
                    known[tracks[index]] = crop_class
            self.crops += len(asked)
            self.over_cap += len(due) - len(asked)
            return replace(
                result,
                secondary_ids=np.array([each.class_id for each in classes], int),
                secondary_scores=np.array([each.score for each in classes], np.float32),
                secondary_names=self._names,
            )

        return self._classify(job, result.extents[asked], with_classes)

    def _recent_classes(self, camera: int, now_s: float) -> dict[int, CropClass]:
        """By track. Those that have outlasted any track's memory are forgotten."""
        clock = self._clocks[camera]
        clock.advance(now_s)
        oldest_s = now_s - 2 * max(clock.memory_s, self._settings.refresh_s)
        known = self._known[camera]
        for track, crop_class in list(known.items()):
            if not oldest_s <= crop_class.at_s <= now_s:
                del known[track]
        return known

    def _classify(
        self, job: Job, boxes: np.ndarray, then: Callable[[Sequence[CropClass]], Detections]
    ) -> Future[Detections]:
        future = Future[Detections]()
        crops = _crops(job, boxes)

        def on_last_crop(_: Job | None = None) -> None:
            try:
                result = then([_class_of(crop, job.seconds) for crop in crops])
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(result)
            crops.clear()

        if not crops:
            on_last_crop()
            return future
        crops[-1].done = on_last_crop  # a lane finishes them in their order
        for _ in crops:
            self.lane.stats[0].arrivals.count()
        self.lane.append(crops[:])
        return future


def _crops(job: Job, boxes: np.ndarray) -> list[Job]:
    frame = job.regions[0].frame
    last = np.array([frame.width, frame.height])
    starts = np.floor(boxes[:, :2]).clip(0, last - 1)
    sizes = np.ceil(boxes[:, 2:]).clip(starts + 1, last) - starts
    crops = []
    for left, top, width, height in np.hstack([starts, sizes]).astype(int).tolist():
        if frame.lease:  # each job releases it
            frame.lease.hold()
        region = Region(frame, left, top, width, height, job.regions[0].rotation)
        crops.append(Job(0, job.header, frame, job.received_at, regions=[region], is_logged=False))
    return crops


def second_stage_error(cause: Exception | str) -> InferenceError:
    return InferenceError(f"the second stage has failed: {cause}")


def _class_of(crop: Job, at_s: float) -> CropClass:
    if crop.result is None:
        raise second_stage_error(crop.error or "it has stopped.")
    if not len(crop.result):
        return CropClass(at_s=at_s)
    best = crop.result[0]
    return CropClass(best.class_id, best.score, at_s)
