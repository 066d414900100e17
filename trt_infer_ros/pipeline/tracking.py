"""The step that tracks each camera's objects."""

import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trt_infer_ros.images.detections import Detections, overlap_matrix
from trt_infer_ros.images.region import Region
from trt_infer_ros.pipeline.job import Job
from trt_infer_ros.steps.tracker import ROUNDING_S, Tracker
from trt_infer_ros.tasks.selection import Detail

log = logging.getLogger(__name__)

WEAKEST_SCORE = 0.1  # down to which the model is asked for detections that may continue a track
LONG_GAPS = 3  # so many are a camera's rate, and fewer are pauses
STEADY_MEMORIES = 10  # so long without one, and the count starts again


class GapCheck:
    """Warns once if a camera's frames keep coming too far apart for any track to last."""

    def __init__(self, memory_s: float) -> None:
        self._memory_s = memory_s
        self._last_s, self._steady_s = math.inf, 0.0
        self._long_gaps_s: list[float] = []

    def __call__(self, stamp_s: float) -> None:
        gap_s, self._last_s = max(stamp_s - self._last_s, 0.0), stamp_s
        if gap_s <= self._memory_s + ROUNDING_S:
            self._steady_s += gap_s
        elif len(self._long_gaps_s) < LONG_GAPS:  # or it has warned
            if self._steady_s > STEADY_MEMORIES * self._memory_s:
                self._long_gaps_s.clear()
            self._steady_s = 0.0
            self._long_gaps_s.append(gap_s)
            if len(self._long_gaps_s) == LONG_GAPS:
                self._warn()

    def _warn(self) -> None:
        log.warning(
            "objects get no ids, or new ones, because a camera's frames are often more than "
            f"track_memory_s ({self._memory_s:g} s) apart.\n"
            "If the model or the camera is that slow, raise track_memory_s to "
            f"{math.ceil(4 * min(self._long_gaps_s))}, or as near as it allows. If a node's status "
            "counts frames as missed, give the camera's driver the DDS profile for large frames."
        )


class Tracking:
    """Takes weak detections too, and leaves them out of its result. No two cameras share an id."""

    name = "track"
    detail = Detail.OBJECTS

    def __init__(self, memory_s: float) -> None:
        ids = itertools.count(1)
        self._trackers = defaultdict[int, Tracker](lambda: Tracker(memory_s=memory_s, ids=ids))
        self._trackers[0]  # made now, so that a missing dependency fails at the start
        self._gap_checks = defaultdict[int, GapCheck](lambda: GapCheck(memory_s))

    def __call__(self, job: Job, result: Detections) -> Detections:
        self._gap_checks[job.camera](job.seconds)
        strong = _is_strong(job, result)
        tracked = self._trackers[job.camera].update(result, job.seconds, strong=strong)
        if strong.all():
            return tracked
        # The list is sorted by score, so max_detections cost a strong box only if the last is one.
        return replace(tracked[strong], truncated=result.truncated and bool(strong[-1]))


def merge_for_tracking(job: Job, parts: Sequence[tuple[Region, Detections]]) -> Detections:
    """A frame's tiles as one result, in which no weak box displaces or stretches a strong one."""
    task, selection = job.model.task, job.selection
    strong = task.merge([(at, each[_is_strong(job, each)]) for at, each in parts], selection)
    weak = task.merge([(at, each[~_is_strong(job, each)]) for at, each in parts], selection)
    is_duplicate = overlap_matrix(weak.extents, strong.extents) > selection.iou_threshold
    is_duplicate &= weak.class_ids[:, None] == strong.class_ids
    room = selection.max_detections - len(strong)
    both = Detections.concatenate([strong, weak[~is_duplicate.any(axis=1)].best(room)])
    return replace(both.best(len(both)), truncated=strong.truncated)


def _is_strong(job: Job, found: Detections) -> np.ndarray:
    return found.scores > job.selection.thresholds[found.class_ids]
