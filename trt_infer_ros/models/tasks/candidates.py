"""Checks and suppresses a head's candidates: the NumPy reference of the GPU's kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trt_infer_ros.errors import InferenceError
from trt_infer_ros.models.tasks.base import HIGHEST_SCORE, IMPOSSIBLE, NOT_A_NUMBER, UNKNOWN_CLASS
from trt_infer_ros.models.tasks.selection import Selection
from trt_infer_ros.results.detections import Detections, overlap
from trt_infer_ros.results.oriented import gaussian_overlap, gaussians

FURTHEST_EDGE = 100  # times the input's longer side
LARGEST_FRACTION = 2.0  # boxes that lie within it are not in pixels


def checked_candidates(candidates: Any, model: Any) -> Detections:
    """A head's `Candidates`, if they can be right, in the pixels of the model's input."""
    size = model.preprocessing.size
    boxes, scores, class_ids = candidates
    _check_columns(candidates, model.task.columns)
    columns: dict[str, Any] = {}
    for name in ("anchors", "angles", "keypoints"):
        columns[name] = getattr(candidates, name, None)
    if model.boxes_in_fractions and columns["keypoints"] is not None:
        columns["keypoints"] = columns["keypoints"] * np.array([*size, 1], np.float32)
    if model.boxes_in_fractions or model.scale_unknown:
        small = np.abs(boxes).max(axis=1, keepdims=True) <= LARGEST_FRACTION
        sides = np.array(size * 2, np.float32)
        boxes = np.where(small | model.boxes_in_fractions, boxes * sides, boxes)
    furthest = np.abs(boxes).max(initial=0)
    if not np.isfinite(furthest):
        raise InferenceError(NOT_A_NUMBER)
    if furthest > FURTHEST_EDGE * max(size) or scores.max(initial=0) > HIGHEST_SCORE:
        raise InferenceError(IMPOSSIBLE)
    if ((class_ids < 0) | (class_ids >= len(model.names))).any():
        raise InferenceError(UNKNOWN_CLASS.format(last=len(model.names) - 1))
    return Detections(boxes, scores, class_ids, model.names, **columns)


def _check_columns(candidates: Any, names: Sequence[str]) -> None:
    """A column with a row for every anchor would give each object the values of another."""
    _, scores, _ = candidates
    count = len(scores)
    shapes = {name: np.shape(getattr(candidates, name)) for name in names}
    wanted = {
        "angles": (count,),
        "keypoints": (count, *shapes.get("keypoints", ())[1:2], 3),
        "coefficients": (count, *shapes.get("prototypes", ())[:1]),
    }
    for name, shape in shapes.items():
        if shape != wanted.get(name, shape):
            raise InferenceError(
                f"the head gives {name} of shape {list(shape)}, not {list(wanted[name])}.\n"
                "Give a row for each candidate, as values[candidates.anchors] does, in the shape "
                "that docs/models.md shows."
            )


def suppress(
    found: Detections, allowed: np.ndarray, selection: Selection
) -> tuple[np.ndarray, bool]:
    """Greedy suppression within each class: the indices kept, best first, and if any were cut."""
    order = np.argsort(-found.scores, kind="stable")
    order = order[allowed[order]]
    kept: list[int] = []
    shapes = found.boxes
    overlaps: Callable[[np.ndarray, np.ndarray], np.ndarray] = overlap
    if found.angles is not None:
        shapes = gaussians(found.boxes, found.angles)
        overlaps = gaussian_overlap
    while len(order) and len(kept) < selection.max_detections:
        best = order[0]
        order = order[1:]
        kept.append(best)
        if selection.iou_threshold < 1:
            covered = overlaps(shapes[best], shapes[order]) > selection.iou_threshold
            same_class = found.class_ids[order] == found.class_ids[best]
            order = order[~(covered & same_class)]
    return np.array(kept, int), len(order) > 0
