"""The classes of a whole picture."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trt_infer_ros.images.geometry import Geometry
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.tasks.base import Matches, ResultTopic, run_head
from trt_infer_ros.models.tasks.boxes import Boxes
from trt_infer_ros.models.tasks.candidates import checked_candidates
from trt_infer_ros.models.tasks.selection import Selection
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.transport.messages.results import CLASSIFICATION, ClassificationWriter

CLEAR_LEAD = 0.25


class Classes(Boxes):
    """Classification. The result is `Detections`, whose every box is the picture that was seen."""

    name = "classify"
    has_boxes = False

    def decode(
        self,
        model: Any,
        outputs: Mapping[str, np.ndarray],
        geometry: Geometry,
        selection: Selection,
    ) -> Detections:
        candidates = run_head(model, outputs, selection)
        found = checked_candidates(candidates, model)
        whole = np.array([0, 0, geometry.source_width, geometry.source_height], np.float32)
        found = replace(found, boxes=np.tile(whole, (len(found), 1)))
        order = np.argsort(-found.scores, kind="stable")
        passes = found.scores > selection.thresholds[found.class_ids]
        return found[order[passes[order]]].best(selection.max_detections)

    def merge(self, parts: Sequence[tuple[Region, Detections]], selection: Selection) -> Detections:
        """Each class once, from the region in which it scores best."""
        every = Detections.concatenate([self.to_frame(found, region) for region, found in parts])
        every = every.best(len(every))
        _, firsts = np.unique(every.class_ids, return_index=True)
        return every[np.sort(firsts)].best(selection.max_detections)

    def compare(self, wanted: Detections, found: Detections) -> Matches:
        """Only the best class counts: the others' scores are noise."""
        return super().compare(wanted.best(1), found.best(1))

    def confident(self, result: Detections, selection: Selection) -> Detections:
        """The best class, if the next is too far behind to take its place by rounding."""
        scores = [*result.best(2).scores, 0.0, 0.0]  # a missing class scores 0
        count = 1 if scores[0] - scores[1] > CLEAR_LEAD else 0
        return super().confident(result.best(count), selection)

    def topics(self, model: Any, class_ids: Sequence[str]) -> Sequence[ResultTopic]:
        return [ResultTopic("detections", CLASSIFICATION, ClassificationWriter(class_ids))]
