"""Finds a new model that is blind: it finds nothing in frames where the old one finds objects.

One of the two answers the lane's frames. The other is idle, and runs a few of the same frames
here, on the caller's thread. So the two are never judged on different scenes.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter

import numpy as np

from trt_infer_ros.backends.runner import FinishedBatch, Runner
from trt_infer_ros.errors import ModelError
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks.selection import Detail, Selection
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.runtime.frame_tap import FrameTap, Sample
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.runtime.loading import Cancelled
from trt_infer_ros.settings import Settings

MISSES_TO_REFUSE = 3  # frames
SAMPLES_BEFORE = 4  # of one camera, for which a new model's start may be put off
SAMPLES_AFTER = 12  # of one camera, for which the old model is kept in an empty scene
PATIENCE_S = 1.0  # for the next frame, before a new model starts
HIGHEST_USUAL_THRESHOLD = 0.5
POLL_S = 0.1


class BlindModelError(ModelError):
    """A new model finds nothing where the old one finds its classes."""


def compare_before_start(lane: Lane, new: Runner, settings: Settings, cancelled: Cancelled) -> bool:
    """While the old model answers. Returns whether the new one has found anything.

    Raises BlindModelError. Without frames, it soon returns.
    """
    arrivals = [stats.arrivals.last_at or -math.inf for stats in lane.stats.values()]
    if perf_counter() - max(arrivals) > PATIENCE_S:
        return False
    wanted = new.model.selection(settings)
    is_same_file = settings.model == lane.settings.model
    misses = _Misses(lane.model, wanted.model or new.model, is_same_file=is_same_file)
    # A threshold that was raised, or a class that was left out, is not the model's fault.
    everything = replace(wanted, wanted=np.ones_like(wanted.wanted))
    lenient = everything.down_to(new.model.head.score_threshold)

    def judge(sample: Sample) -> bool:
        if _run(new, sample, lenient):
            return True
        misses.note(sample.result, sample.selection, wanted.thresholds)
        return False

    if not misses.are_possible:
        return False
    return _judge_samples(lane, new, judge, cancelled, most=SAMPLES_BEFORE, patience_s=PATIENCE_S)


def compare_after_start(lane: Lane, old: Runner, settings: Settings, cancelled: Cancelled) -> None:
    """While the new model answers. `settings` are the old one's. Raises BlindModelError."""
    new = lane.model
    selection = old.model.selection(settings)
    is_same_file = settings.model == lane.settings.model
    misses = _Misses(selection.model or old.model, new, is_same_file=is_same_file)
    # What the new one would find under a raised threshold is not known: such a class is left out.
    usual = max(new.head.score_threshold, min(selection.score_threshold, HIGHEST_USUAL_THRESHOLD))

    def judge(sample: Sample) -> bool:
        if any(any(stats.objects.copy()) for stats in lane.stats.values()):
            return True
        thresholds = sample.selection.thresholds
        thresholds = np.where(thresholds > np.float32(usual), np.inf, thresholds)
        if found := _run(old, sample, selection):
            misses.note(found, selection, thresholds)
        return False

    if misses.are_possible:
        _judge_samples(lane, old, judge, cancelled, most=SAMPLES_AFTER, patience_s=math.inf)


class _Misses:
    """Counts the frames in which only the old model has found something that both look for."""

    def __init__(self, old: Model, new: Model, *, is_same_file: bool) -> None:
        self._old = old
        self._new_ids: dict[str, int] = {}  # by a class's name
        for index, name in enumerate(new.names):
            # A class without a name is its index, which means nothing to another model.
            if is_same_file or not name.isdecimal():
                self._new_ids.setdefault(name.lower(), index)
        self._frames = 0
        self._names: set[str] = set()

    @property
    def are_possible(self) -> bool:
        if not self._old.task.has_candidates:
            return False
        return any(name.lower() in self._new_ids for name in self._old.names)

    def note(self, found: Detections, selection: Selection, new_thresholds: np.ndarray) -> None:
        """Takes the old model's result for a frame in which the new one has found nothing."""
        names = set()
        for each in self._old.task.confident(found, selection):
            index = self._new_ids.get(each.label.lower())
            if index is not None and each.score > new_thresholds[index]:
                names.add(each.label)
        if not names:
            return
        self._names |= names
        self._frames += 1
        if self._frames >= MISSES_TO_REFUSE:
            raise BlindModelError(
                f"it finds nothing in {self._frames} frames where the old model finds "
                f"{', '.join(sorted(self._names)[:5])}.\n"
                "Check its file, mean, std and channel_order. If it is right, set force_model to "
                "true, and then the model again."
            )


def _judge_samples(
    lane: Lane,
    idle: Runner,
    judge: Callable[[Sample], bool],
    cancelled: Cancelled,
    *,
    most: int,
    patience_s: float,
) -> bool:
    """True once `judge` is. False once a camera has given `most` samples, or none comes."""
    idle.bind_thread()
    model = lane.model
    tap = FrameTap(model)
    counts = Counter[int]()
    give_up_at = perf_counter() + patience_s
    with lane.extra_sink(tap):
        while lane.model is model and not cancelled() and perf_counter() < give_up_at:
            sample = tap.take(POLL_S)
            if not sample:
                continue
            if judge(sample):
                return True
            counts[sample.camera] += 1
            if counts[sample.camera] >= most:
                break
            give_up_at = perf_counter() + patience_s
    return False


def _run(runner: Runner, sample: Sample, selection: Selection) -> Detections | None:
    """The result of the first region that has objects. Raises InferenceError."""
    runner.grow_buffers()
    for region in sample.regions:
        batch = runner.submit([region], selection.by_detail[Detail.OBJECTS])
        (result,) = FinishedBatch.copy_of(batch).results()
        if isinstance(result, Exception):
            raise result
        if len(result):
            return result
    return None
