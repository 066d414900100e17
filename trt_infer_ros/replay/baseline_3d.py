"""Compares a run's 3D results with those of an earlier report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trt_infer_ros.replay.checks import BORDERLINE, MAX_SCORE_CHANGE, Check
from trt_infer_ros.replay.report import Report

KEY = "baseline_detections_3d"
NOISE_M = 0.05  # any object may change by this much
MAX_SHIFT = 0.05  # of its centre, as a share of its longest side
MAX_GROWTH = 0.2  # of any side, likewise

Box3D = Sequence[Any]  # label, score, the centre's x, y and z, and the size's


def compare_3d(
    now: dict[str, Any], then: dict[str, Any], report: Report, baseline: Report, allowed: float
) -> Check | None:
    """`now` and `then` are a camera's figures in each report. None if the baseline has no 3D."""
    topic = now["topic"]
    old = baseline.get("detections_3d", {}).get(topic)
    new = report.get("detections_3d", {}).get(topic)
    if old is None:
        return None
    if new is None:
        return Check(KEY, topic, False, "the baseline has 3D results, and this run has no 3D", 0)
    shared = [place for place in new if place in old]
    if not shared:
        return Check(KEY, topic, False, "no frame got a 3D result in both runs", 0)
    if now["frame_3d"] != then.get("frame_3d"):
        frames = f"{now['frame_3d']!r}, and the baseline's in {then.get('frame_3d')!r}"
        return Check(KEY, topic, False, f"the 3D results are in the frame {frames}", 0)
    changes = []
    for place in shared:
        if change := difference(old[place], new[place], baseline["node"]["score_threshold"]):
            changes.append(f"in frame {place}, {change}")
    summary = f"3D results changed in {len(changes)} of {len(shared)} compared frames"
    passed = len(changes) / len(shared) <= allowed
    return Check(KEY, topic, passed, "; ".join([summary, *changes[:1]]), len(shared))


def difference(old: Sequence[Box3D], new: Sequence[Box3D], threshold: float | None) -> str | None:
    """In words, the first object on either side that has no match of its own on the other."""
    if old == new:
        return None
    labels = np.array([box[0] for box in new], object)
    numbers = np.array([box[1:] for box in new], float).reshape(-1, 7)
    free = np.ones(len(new), bool)
    unmatched = []
    for box in sorted(old, key=lambda box: -box[1]):
        candidates = free & (labels == box[0])
        shifts = np.where(candidates, _shifts(box, numbers), np.inf)
        if np.isfinite(shifts).any():
            free[shifts.argmin()] = False
        else:
            unmatched.append((box, "is gone, or has moved or changed"))
    for index in np.flatnonzero(free).tolist():
        unmatched.append((new[index], "is new"))
    for (label, score, x, y, z, *_), fate in unmatched:
        if threshold is None or abs(score - threshold) > BORDERLINE:
            return f"{label!r} ({score:.2f}) at ({x:.2f}, {y:.2f}, {z:.2f}) m {fate}"
    return None


def _shifts(box: Box3D, others: np.ndarray) -> np.ndarray:
    """The distance to each other object; infinite where it is too unlike to be the same."""
    longest = max(box[5:])
    shifts = np.linalg.norm(others[:, 1:4] - box[2:5], axis=1)
    is_alike = np.abs(others[:, 0] - box[1]) <= MAX_SCORE_CHANGE
    is_alike &= shifts <= max(NOISE_M, MAX_SHIFT * longest)
    growth = np.abs(others[:, 4:] - box[5:]).max(axis=1)
    is_alike &= growth <= max(NOISE_M, MAX_GROWTH * longest)
    return np.where(is_alike, shifts, np.inf)
