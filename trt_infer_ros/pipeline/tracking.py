"""The step that tracks each camera's objects."""

import itertools
import logging
import math
from collections import defaultdict, deque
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
LONG_GAPS, RECENT_FRAMES = 3, 20  # so many among so many are a rate; fewer are pauses


class Tracking:
    """Takes weak detections too, and leaves them out of its result. No two cameras share an id."""

    name = "track"
    detail = Detail.OBJECTS

    def __init__(self, memory_s: float) -> None:
        ids = itertools.count(1)
        self._trackers = defaultdict[int, Tracker](lambda: Tracker(memory_s=memory_s, ids=ids))
        self._trackers[0]  # made now, so that a missing dependency fails at the start
        self._memory_s, self._has_warned = memory_s, False
        self._stamps_s = defaultdict[int, deque[float]](lambda: deque(maxlen=RECENT_FRAMES))

    def __call__(self, job: Job, result: Detections) -> Detections:
        if not self._has_warned:
            self._check_rate(job)
        strong = _is_strong(job, result)
        tracked = self._trackers[job.camera].update(result, job.seconds, strong=strong)
        if strong.all():
            return tracked
        # The list is sorted by score, so max_detections cost a strong box only if the last is one.
        return replace(tracked[strong], truncated=result.truncated and bool(strong[-1]))

    def _check_rate(self, job: Job) -> None:
        """A gap longer than the memory ends every track, so frames that slow never get ids."""
        stamps_s = self._stamps_s[job.camera]
        stamps_s.append(job.seconds)
        gaps_s = (later - earlier for earlier, later in itertools.pairwise(stamps_s))
        long_s = sorted(gap for gap in gaps_s if gap > self._memory_s + ROUNDING_S)
        if len(long_s) >= LONG_GAPS:
            self._has_warned = True
            log.warning(
                "objects get no ids, or new ones, because a camera's results are often more than "
                f"track_memory_s ({self._memory_s:g} s) apart.\n"
                "If the model or the camera is that slow, set "
                f"track_memory_s:={min(math.ceil(4 * long_s[0]), 600)}. If the camera's status "
                "counts frames as missed, give its driver the DDS profile for large frames."
            )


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
