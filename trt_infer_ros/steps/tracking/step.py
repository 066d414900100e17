"""The step that tracks each camera's objects."""

import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from trt_infer_ros.images.region import Region
from trt_infer_ros.models.tasks.selection import Detail
from trt_infer_ros.results.detections import Detections, overlap_matrix
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.steps.tracking.frame_clock import ROUNDING_S, FrameClock
from trt_infer_ros.steps.tracking.tracker import Tracker

log = logging.getLogger(__name__)

WEAKEST_SCORE = 0.1  # down to which the model is asked for detections that may continue a track
LONG_GAPS = 3  # so many at the camera's usual rate bring the warning


class GapCheck:
    """Warns once if a camera's frame period is longer than the memory that the user has set."""

    def __init__(self, memory_s: float) -> None:
        self._clock = FrameClock(memory_s)
        self._long_gaps = 0

    def __call__(self, stamp_s: float) -> None:
        clock = self._clock
        clock.advance(stamp_s)
        longest_s = clock.memory_s + ROUNDING_S
        if clock.gap_s <= longest_s or self._long_gaps == LONG_GAPS:
            return
        is_pause = clock.period_s <= min(longest_s, clock.gap_s / 2)
        if is_pause:
            self._long_gaps = 0
            return
        self._long_gaps += 1
        if self._long_gaps == LONG_GAPS:
            self._warn()

    def _warn(self) -> None:
        log.warning(
            "objects get no ids, or new ones, because a camera's frames are often more than "
            f"track_memory_s ({self._clock.memory_s:g} s) apart.\n"
            "Leave it out, so that it follows the frame period, or raise track_memory_s to "
            f"{math.ceil(4 * self._clock.period_s)}, or as near as it allows. If a node's status "
            "counts frames as missed, give the camera's driver the DDS profile for large frames."
        )


class Tracking:
    """Takes weak detections too, and leaves them out of its result. No two cameras share an id."""

    name = "track"
    detail = Detail.OBJECTS

    def __init__(self, memory_s: float | None) -> None:
        """Without `memory_s`, each camera's memory follows its frame period."""
        ids = itertools.count(1)
        self._trackers = defaultdict[int, Tracker](lambda: Tracker(memory_s=memory_s, ids=ids))
        self._trackers[0]  # made now, so that a missing dependency fails at the start
        self._gap_checks: dict[int, GapCheck] | None = None
        if memory_s is not None:
            self._gap_checks = defaultdict(partial(GapCheck, memory_s))

    def __call__(self, job: Job, result: Detections) -> Detections:
        if self._gap_checks is not None:
            self._gap_checks[job.camera](job.seconds)
        strong = _is_strong(job, result)
        tracker = self._trackers[job.camera]
        tracked = tracker.update(result, job.seconds, strong=strong, image=_view_of(job))
        if strong.all():
            return tracked
        # The list is sorted by score, so max_detections cost a strong box only if the last is one.
        return replace(tracked[strong], truncated=result.truncated and bool(strong[-1]))


def merge_for_tracking(job: Job, parts: Sequence[tuple[Region, Detections]]) -> Detections:
    """A frame's tiles as one result, in which no weak box displaces or stretches a strong one."""
    selection = job.selection
    strong_parts = []
    weak_parts = []
    for region, found in parts:
        is_strong = _is_strong(job, found)
        strong_parts.append((region, found[is_strong]))
        weak_parts.append((region, found[~is_strong]))
    strong = job.model.task.merge(strong_parts, selection)
    weak = job.model.task.merge(weak_parts, selection)
    is_duplicate = overlap_matrix(weak.extents, strong.extents) > selection.iou_threshold
    is_duplicate &= weak.class_ids[:, None] == strong.class_ids
    room = selection.max_detections - len(strong)
    both = Detections.concatenate([strong, weak[~is_duplicate.any(axis=1)].best(room)])
    return replace(both.best(len(both)), truncated=strong.truncated)


def _is_strong(job: Job, found: Detections) -> np.ndarray:
    return found.scores > job.selection.thresholds[found.class_ids]


def _view_of(job: Job) -> Region:
    """The part of the frame in which objects were looked for. Tiles lie within it."""
    return max(job.regions, key=lambda region: region.width * region.height)
