"""Objects as upright boxes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.geometry import Geometry
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.tasks.base import (
    Matches,
    ResultTable,
    ResultTopic,
    Task,
    run_head,
)
from trt_infer_ros.models.tasks.candidates import checked_candidates, suppress
from trt_infer_ros.models.tasks.selection import Selection
from trt_infer_ros.results.detections import Detection, Detections, count_matches, overlap
from trt_infer_ros.results.draw import annotate
from trt_infer_ros.results.tiling import match_across
from trt_infer_ros.transport.messages.results import DETECTIONS, DetectionArrayWriter

MIN_OVERLAP = 0.7  # of two boxes that count as the same
LOWEST_CONFIDENT = 0.4  # a score, whatever the head's threshold


class Boxes(Task[Detections]):
    """Object detection. Its GPU decoder is `BoxDecoder`. Tasks with more columns derive from it."""

    name = "detect"
    has_candidates = True
    has_boxes = True
    measure = f"reference boxes found at IoU {MIN_OVERLAP}"

    def decode(
        self,
        model: Any,
        outputs: Mapping[str, np.ndarray],
        geometry: Geometry,
        selection: Selection,
    ) -> Detections:
        candidates = run_head(model, outputs, selection)
        found = checked_candidates(candidates, model)
        placed = geometry.to_source(found.boxes)
        visible = (placed[:, 2:] > placed[:, :2]).all(axis=1)
        passes = found.scores > selection.thresholds[found.class_ids]
        kept, truncated = suppress(found, visible & passes, selection)
        found = self.to_source(replace(found, truncated=truncated)[kept], geometry)
        return self.complete(found, candidates, kept, model, geometry)

    def to_source(self, found: Detections, geometry: Geometry) -> Detections:
        """From the pixels of the model's input to those of the picture."""
        return replace(found, boxes=geometry.to_source(found.boxes))

    def complete(
        self, found: Detections, candidates: Any, kept: np.ndarray, model: Any, geometry: Geometry
    ) -> Detections:
        """Adds what is worth making only for the `kept` ones among the head's `candidates`."""
        return found

    def to_frame(self, found: Detections, region: Region) -> Detections:
        """From the pixels of a region's upright picture to those of its frame."""
        corners = region.to_frame(found.boxes.reshape(-1, 2, 2))
        return replace(found, boxes=np.hstack([corners.min(1), corners.max(1)]))

    def merge(self, parts: Sequence[tuple[Region, Detections]], selection: Selection) -> Detections:
        """An object that several regions see comes out once; one that they cut, whole."""
        moved = [self.to_frame(found, region) for region, found in parts]
        if len(moved) == 1:
            return moved[0]
        together = Detections.concatenate(moved)
        if not len(together):
            return together
        views = np.array([_corners_of(region) for region, _ in parts])
        seen_in = np.repeat(np.arange(len(parts)), [len(each) for each in moved])
        sightings = match_across(
            together.extents, together.scores, together.class_ids, views, seen_in
        )
        single = []
        joined = []
        for sighting in sightings:
            if len(sighting.boxes) == 1:
                single.append(sighting)
            else:
                joined.append(self.join(together[sighting.boxes]))
        single_indices = np.array([each.boxes[0] for each in single], int)
        found = Detections.concatenate([together[single_indices], *joined])
        # A fragment suppresses no whole object, whatever it scores.
        ranks = found.scores.astype(float)
        for index, sighting in enumerate(single):
            if sighting.is_cut:
                ranks[index] -= 2
        unlimited = replace(selection, max_detections=len(found))
        kept, _ = suppress(replace(found, scores=ranks), np.ones(len(found), bool), unlimited)
        return replace(found, truncated=together.truncated)[kept].best(selection.max_detections)

    def join(self, pieces: Detections) -> Detections:
        """One object from its pieces, of which the first is the best."""
        box = np.hstack([pieces.boxes[:, :2].min(axis=0), pieces.boxes[:, 2:].max(axis=0)])
        return replace(pieces[[0]], boxes=box[np.newaxis])

    def draw(self, frame: Frame, result: Detections) -> np.ndarray:
        return annotate(frame, result)

    def compare(self, wanted: Detections, found: Detections) -> Matches:
        matched = count_matches(wanted, found, MIN_OVERLAP, self.overlaps)
        return Matches(len(wanted), len(found), matched)

    def confident(self, result: Detections, selection: Selection) -> Detections:
        threshold = selection.score_threshold
        return result[result.scores > max(threshold + (1 - threshold) / 5, LOWEST_CONFIDENT)]

    def overlaps(self, wanted: Detections, index: int, found: Detections) -> np.ndarray:
        """How much each of `found` is like one of `wanted`, from 0 to 1."""
        return overlap(wanted.boxes[index], found.boxes)

    def topics(self, model: Any, class_ids: Sequence[str]) -> Sequence[ResultTopic]:
        return [ResultTopic("detections", DETECTIONS, DetectionArrayWriter(class_ids))]

    def is_same(self, one: Detections, other: Detections) -> bool:
        return _has_best_of(one, other) and _has_best_of(other, one)

    def is_truncated(self, result: Detections) -> bool:
        return result.truncated

    def as_json(self, result: Detections) -> dict[str, Any]:
        rows = []
        for index, detection in enumerate(result):
            row = detection_as_json(detection)
            row.update(self.details(result, index))
            row.update(_step_fields(result, index))
            rows.append(row)
        return {"detections": rows}

    def details(self, result: Detections, index: int) -> dict[str, Any]:
        """One object's further columns, for JSON."""
        return {}

    def as_table(self, result: Detections) -> ResultTable:
        table = detections_as_table(result)
        more: dict[str, list[object]] = {}
        if result.angles is not None:
            more["degrees"] = np.degrees(result.angles).round().astype(int).tolist()
        if result.secondary_ids is not None:
            more["secondary"] = [_secondary_text(result, index) for index in range(len(result))]
        rows = []
        for row, *further in zip(table.rows, *more.values(), strict=True):
            rows.append((*row, *further))
        return ResultTable((*table.columns, *more), rows)


def _corners_of(region: Region) -> tuple[int, int, int, int]:
    return region.left, region.top, region.left + region.width, region.top + region.height


def _secondary_text(result: Detections, index: int) -> str:
    secondary = result.secondary(index)
    if not secondary:
        return ""
    label, score = secondary
    return f"{label} {score:.2f}"


def _step_fields(result: Detections, index: int) -> dict[str, Any]:
    """What steps have added to one object."""
    added: dict[str, Any] = {}
    if result.track_ids is not None:
        added["track_id"] = int(result.track_ids[index])
    if second := result.secondary(index):
        added["secondary"] = {"label": second[0], "score": round(second[1], 4)}
    return added


def detection_as_json(found: Detection) -> dict[str, Any]:
    """One object's label, class, score and box, rounded for JSON."""
    row: dict[str, Any] = {"label": found.label}
    if found.class_id >= 0:
        row["class_id"] = found.class_id
    row["score"] = round(found.score, 4)
    row["cxcywh"] = [round(value, 2) for value in found.cxcywh]
    return row


def detections_as_table(detections: Iterable[Detection]) -> ResultTable:
    """Each object's label, score and corners."""
    rows = []
    for detection in detections:
        left, top, right, bottom = map(round, detection.box)
        rows.append((detection.label, detection.score, left, top, right, bottom))
    return ResultTable(("found", "score", "left", "top", "right", "bottom"), rows)


def _has_best_of(wanted: Detections, found: Detections) -> bool:
    """Whether most of the five best boxes have a match. Weak ones may vanish by rounding."""
    have_match = []
    for each in wanted.best(5):
        if each.score > 0.04:
            same_class = found.class_ids == each.class_id
            same_score = np.abs(found.scores - each.score) < 0.1
            same_box = overlap(np.array(each.box), found.boxes) > MIN_OVERLAP
            have_match.append(bool((same_class & same_score & same_box).any()))
    return 2 * sum(have_match) >= len(have_match)
