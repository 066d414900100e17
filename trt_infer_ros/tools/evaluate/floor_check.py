"""Checks a loaded engine against `min_agreement`."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from trt_infer_ros.building.precision.judge import Judge, Tally
from trt_infer_ros.detector import Detector
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.frame import Frame

MOST_LOST_BY_CHANCE = 5


def tally_against(reference: Detector, detector: Detector, frames: Iterable[Frame]) -> Tally | None:
    """None if the frames have too few results to judge by.

    Both detectors are left at the head's own thresholds, by which calibration judges too.
    """
    for each in reference, detector:
        each.adjust(score_threshold=None, iou_threshold=None, classes=None, class_thresholds=None)
    judge = Judge(reference.model, reference.detect, frames)
    tally = judge.tally(partial(_result_or_error, detector))
    floor = detector.settings.min_agreement
    # A few results cannot show that an engine is good, but they can show that it is blind.
    is_blind = tally.results - tally.kept > MOST_LOST_BY_CHANCE
    if tally.results and (judge.can_judge(floor) or is_blind):
        return tally
    return None


def _result_or_error(detector: Detector, frame: Frame) -> Any:
    try:
        return detector.detect(frame)
    except InferenceError as error:
        return error
