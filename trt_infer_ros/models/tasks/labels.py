"""The class of every pixel: semantic segmentation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.geometry import Geometry
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.tasks.base import (
    UNKNOWN_CLASS,
    Matches,
    ResultTable,
    ResultTopic,
    Task,
    run_head,
)
from trt_infer_ros.models.tasks.selection import Selection
from trt_infer_ros.results.draw_maps import annotate_labels
from trt_infer_ros.results.maps import MOST_IN_8_BITS, LabelMap, label_type, pixel_counts
from trt_infer_ros.results.sampling import blank_unseen, input_pixels, nearest

SMALLEST_SHARE = 0.01  # of a picture, under which its objects are too small to compare alone


class Labels(Task[LabelMap]):
    """Its heads give a `LabelMap` that spans the input. Its GPU decoder is `LabelDecoder`."""

    name = "semantic"
    has_images = True
    uncounted_classes = MOST_IN_8_BITS
    measure = "pixels have their class, apart from the background"

    def decode(
        self,
        model: Any,
        outputs: Mapping[str, np.ndarray],
        geometry: Geometry,
        selection: Selection,
    ) -> LabelMap:
        given = run_head(model, outputs, selection).labels
        count = len(model.names)
        if ((given >= count) & (given != MOST_IN_8_BITS)).any():  # 255 is the usual "ignore"
            raise InferenceError(UNKNOWN_CLASS.format(last=count - 1))
        dtype = label_type(count)
        unlabelled = np.iinfo(dtype).max
        by_class = np.where(selection.wanted, np.arange(count), unlabelled)
        lookup = np.append(by_class, unlabelled).astype(dtype)  # the last is for -1 and "ignore"
        labels = lookup[given.astype(np.int64).clip(-1, count)]
        size = model.preprocessing.size
        for axis, pixels in enumerate(input_pixels(geometry)):
            cells = nearest(size[1 - axis], labels.shape[axis]).take(pixels, mode="clip")
            labels = labels.take(cells, axis)
        blank_unseen(labels, size, geometry, unlabelled)
        return LabelMap(labels, model.names)

    def merge(self, parts: Sequence[tuple[Region, LabelMap]], selection: Selection) -> LabelMap:
        first = parts[0][1]
        labels = Region.paste([(region, each.labels) for region, each in parts], first.unlabelled)
        return LabelMap(labels, first.names)

    def draw(self, frame: Frame, result: LabelMap) -> np.ndarray:
        return annotate_labels(frame, result)

    def compare(self, wanted: LabelMap, found: LabelMap) -> Matches:
        """A model that saw only background would otherwise agree on most pixels."""
        background = np.bincount(wanted.labels.ravel()).argmax()
        counted = (wanted.labels != background) | (found.labels != background)
        if counted.mean() < SMALLEST_SHARE:
            counted[:] = True
        same = counted & (wanted.labels == found.labels)
        return Matches(int(counted.sum()), int(counted.sum()), int(same.sum()))

    def topics(self, model: Any, class_ids: Sequence[str]) -> Sequence[ResultTopic]:
        return [ResultTopic.of_arrays("labels", _labels_if_computed)]

    def as_json(self, result: LabelMap) -> dict[str, Any]:
        counts = pixel_counts(result)
        shares = np.array(list(counts.values())) / result.labels.size
        rows = []
        for class_id, share in zip(counts, shares.round(6).tolist(), strict=True):
            rows.append({"label": result.names[class_id], "class_id": class_id, "share": share})
        return {"labels": rows}

    def as_table(self, result: LabelMap) -> ResultTable:
        rows = []
        for entry in self.as_json(result)["labels"]:
            rows.append((entry["label"], 100 * entry["share"]))
        return ResultTable(("found", "% of the pixels"), rows)

    def as_arrays(self, result: LabelMap) -> Mapping[str, np.ndarray]:
        return {"labels": result.labels}


def _labels_if_computed(result: LabelMap) -> np.ndarray | None:
    return result.labels if result.labels.size else None
