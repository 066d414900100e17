"""What one head makes of a model's outputs for the shipped photos."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from trt_infer_ros.models.heads import YoloV8Transposed, YoloXDecoded
from trt_infer_ros.models.heads.base import BoxCoding, Candidates, Head, ScoreCoding
from trt_infer_ros.models.heads.shapes import cells_at
from trt_infer_ros.models.heads.values import (
    ENOUGH_BOXES,
    SLACK,
    are_centres,
    are_indices,
    are_probabilities,
    is_dense,
)
from trt_infer_ros.models.tasks import task_named
from trt_infer_ros.models.tasks.candidates import LARGEST_FRACTION
from trt_infer_ros.results.detections import overlap

Outputs = Mapping[str, np.ndarray]  # one frame's, as float32

LARGEST_BOX = 4  # times the input's longer side
SMALLEST_SPREAD = 1 / 16  # of that side, over which all the boxes of a model must reach
MOST_OBJECTS = 20  # that a model can plausibly find in one of the photos
NEAR_CERTAIN = 0.9
MOST_SPANS = 6  # runs of channels that a message describes


@dataclass(frozen=True, kw_only=True)
class Trial:
    """Whether a head can read a model, judged by values that no right reading gives."""

    fault: str | None = None
    in_fractions: bool = False  # its boxes are fractions of the input's size
    scale_unknown: bool = False  # the photos gave no box to tell that by
    shown: bool = False  # the values show this family, where its shapes do not
    objects: int = 0  # the most that one photo has over the head's threshold

    @property
    def evidence(self) -> int:
        """1 if it finds a plausible number of objects, 0 if none, and -1 if too many."""
        if self.objects > MOST_OBJECTS:
            return -1
        return min(self.objects, 1)


def try_head(head: Head, size: tuple[int, int], photos: Sequence[Outputs]) -> Trial:
    """`size` is the width and height of the input."""
    faults = [head.fault(outputs) for outputs in photos]
    if all(faults):
        return Trial(fault=faults[0])
    task = task_named(head.task)
    if not task.has_candidates:
        return Trial()
    for outputs in photos:
        if fault := _channel_fault(head, outputs) or _grid_fault(head, size, outputs):
            return Trial(fault=fault)
    try:
        with np.errstate(all="ignore"):
            decoded = [head.decode(outputs, size, 0.0) for outputs in photos]
        boxes, scores, _ = map(np.concatenate, zip(*decoded, strict=True))
    except (ValueError, LookupError, TypeError) as error:
        return Trial(fault=f"decoding fails with {error!r}")
    for column in task.columns:
        if not hasattr(decoded[0], column):
            return Trial(fault=f"its task is '{task.name}', and it gives no {column}")
    if scores.max(initial=0) > 1 + SLACK:
        return Trial(fault=f"a score is {scores.max():.4g}, and none can be over 1")
    found = boxes[scores > head.score_threshold]
    in_fractions = 0 < float(np.abs(boxes).max(initial=0)) <= LARGEST_FRACTION < min(size)
    # Where there are many weak boxes, they show the scale even if the photos hold no object.
    judged = boxes if is_dense(boxes) else found
    if in_fractions:
        judged = judged * max(size)
    if task.has_boxes and (fault := _box_fault(judged, max(size))):
        return Trial(fault=fault)
    shown = all(map(head.is_shown_by, photos))
    certain = 0
    for candidates in decoded:
        certain = max(certain, int((candidates.scores > NEAR_CERTAIN).sum()))
    if head.iou_threshold < 1 and 2 * certain > _anchors(head, photos[0]) >= ENOUGH_BOXES:
        fault = f"most anchors score over {NEAR_CERTAIN}, as if the background were a class"
        return Trial(fault=fault, shown=shown)
    objects = max(_count_objects(each, head.score_threshold) for each in decoded)
    unknown = task.has_boxes and not boxes.any()
    return Trial(in_fractions=in_fractions, scale_unknown=unknown, shown=shown, objects=objects)


def _count_objects(candidates: Candidates, threshold: float) -> int:
    """Boxes that mostly overlap count as one. It stops at one over MOST_OBJECTS."""
    boxes = candidates.boxes[candidates.scores > threshold]
    count = 0
    while len(boxes) and count <= MOST_OBJECTS:
        count += 1
        others = boxes[1:]
        with np.errstate(all="ignore"):
            boxes = others[overlap(boxes[0], others) < 0.45]
    return count


def _anchors(head: Head, outputs: Outputs) -> int:
    return sum(each.scores.of(outputs)[..., 0].size for each in head.layouts())


def _grid_fault(head: Head, size: tuple[int, int], outputs: Outputs) -> str | None:
    """What the shapes would have shown, had the input's size been fixed."""
    has_one = isinstance(head, YoloV8Transposed | YoloXDecoded)
    if has_one and _anchors(head, outputs) / 3 in cells_at(*size):
        return "it has three anchors to a cell, not one"
    return None


def _channel_fault(head: Head, outputs: Outputs) -> str | None:
    """Looks at every anchor, so it needs no object in the photo."""
    for layout in head.layouts():
        boxes = layout.boxes.of(outputs)
        scores = layout.scores_of(outputs)
        if layout.score_coding == ScoreCoding.SCORE_THEN_CLASS:
            if not are_indices(scores[..., 1]):
                return "its classes are not whole numbers"
        elif layout.score_coding in (ScoreCoding.PROBABILITY, ScoreCoding.OBJECTNESS):
            count = head.num_classes
            if layout.score_coding == ScoreCoding.OBJECTNESS:
                count += 1
            scores = scores[..., :count]
            if not are_probabilities(scores):
                return f"its scores run from {scores.min():.4g} to {scores.max():.4g}, not 0 to 1"
        boxes = boxes[..., :4].reshape(-1, 4)
        is_centred = layout.box_coding == BoxCoding.CENTRE_PIXELS
        if is_centred and is_dense(boxes) and not are_centres(boxes):
            return "its boxes are not centres and sizes"
    return None


def _box_fault(boxes: np.ndarray, side: int) -> str | None:
    if not len(boxes):
        return None
    reach = np.abs(boxes).max(axis=1)
    if not np.median(reach) <= LARGEST_BOX * side:
        return f"its boxes reach {np.median(reach):.4g} pixels, in an input of {side}"
    if is_dense(boxes) and reach.max() < SMALLEST_SPREAD * side:
        return f"its boxes all lie within {reach.max():.3g} pixels of a corner"
    if (boxes[:, 2:] < boxes[:, :2]).any(axis=1).mean() > 0.5:
        return "its boxes end before they start"
    return None


def describe_values(outputs: Outputs) -> str:
    """The range of each output; for a table, of each run of channels that look alike."""
    parts = []
    for name, values in outputs.items():
        if not values.size:
            parts.append(f"{name} is empty")
        elif values.ndim != 2 or min(values.shape) < 5:
            parts.append(f"{name} holds {_span(values)}")
        else:
            parts.append(f"{name} holds, in channels {_describe_channels(values)}")
    return ". ".join(parts)


def _describe_channels(table: np.ndarray) -> str:
    """The range of each run of channels that are probabilities, and of each run that are not."""
    channels = table if len(table) < table.shape[1] else table.T
    spans: list[str] = []
    first = 0
    for _, group in groupby(channels, are_probabilities):
        if len(spans) == MOST_SPANS:
            spans.append("...")
            break
        run = list(group)
        numbers = str(first)
        if len(run) > 1:
            numbers += f"-{first + len(run) - 1}"
        spans.append(f"{numbers}: {_span(run)}")
        first += len(run)
    return "; ".join(spans)


def _span(values: np.ndarray | list[np.ndarray]) -> str:
    return f"{np.min(values):.3g} to {np.max(values):.3g}"
