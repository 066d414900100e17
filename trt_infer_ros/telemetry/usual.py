"""A camera's usual frame, and the limits beyond which one of its frames is slow."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trt_infer_ros.telemetry.stages import NOT_SUMMED

FEWEST_FRAMES = 20  # from which the usual one is known
# A slow frame exceeds the median by the largest of these three.
LEAST_GROWTH_MS = 3.0
LEAST_GROWTH_SHARE = 0.5
LEAST_GROWTH_DEVIATIONS = 8  # median ones, which a spell of slow frames hardly widens
WIDEST_SPREAD = 2  # medians: however unsteady a camera is, three times the usual is slow
CAMERA = "camera"  # the stage from a frame's stamp until it is sent
WAY_IN = (CAMERA, "transport", "take")  # the stages before `total` begins


class Usual(NamedTuple):
    """The medians of a camera's latest frames."""

    stage_ms: dict[str, float]
    objects: float
    total_limit_ms: float
    arrival_limit_ms: float  # of the age on arrival; without a stamp, of the transport

    def growth_ms(self, stage_ms: Mapping[str, float]) -> dict[str, float]:
        """By how much each stage of a frame exceeds the usual one, for stages that add up."""
        growth = {}
        for stage, ms in stage_ms.items():
            if stage in WAY_IN:
                growth[stage] = ms - self.stage_ms.get(stage, ms)
            elif stage != "total" and stage not in NOT_SUMMED:
                growth[stage] = ms - self.stage_ms.get(stage, 0.0)
        return growth


def with_camera_stage(stage_ms: Mapping[str, float]) -> dict[str, float]:
    """A frame's stages, with the time before it was sent, if its stamp tells that."""
    stages = dict(stage_ms)
    if "age" in stages:
        in_transit_ms = stages.get("transport", 0.0) + stages.get("take", 0.0)
        stages[CAMERA] = stages["age"] - stages["total"] - in_transit_ms
    return stages


def find_usual(columns: Mapping[str, np.ndarray], objects: Sequence[int]) -> Usual:
    """`columns` has each stage's time for each frame, with NaN where it was not measured."""
    age_on_arrival = columns["age"] - columns["total"]
    in_transit = np.nan_to_num(columns["transport"]) + np.nan_to_num(columns["take"])
    stages = dict(columns)
    stages[CAMERA] = age_on_arrival - in_transit
    medians = {}
    for stage, times in stages.items():
        if (median := _median(times)) is not None:
            medians[stage] = median
    arrival = np.where(np.isnan(age_on_arrival), columns["transport"], age_on_arrival)
    usual_objects = statistics.median(objects or [0])
    return Usual(medians, usual_objects, _limit_ms(columns["total"]), _limit_ms(arrival))


def _median(times: np.ndarray) -> float | None:
    known = np.sort(times[~np.isnan(times)])
    if not len(known):
        return None
    return float(known[len(known) // 2])


def _limit_ms(times: np.ndarray) -> float:
    median = _median(times)
    if median is None:
        return math.inf
    deviation = _median(np.abs(times - median)) or 0.0
    spread_ms = min(LEAST_GROWTH_DEVIATIONS * deviation, WIDEST_SPREAD * median)
    return median + max(LEAST_GROWTH_MS, LEAST_GROWTH_SHARE * median, spread_ms)
