"""Whether labels that have no names number their classes as the model does."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trt_infer_ros.errors import SetupError
from trt_infer_ros.text import printable
from trt_infer_ros.tools.evaluate.coco import pycocotools
from trt_infer_ros.tools.evaluate.datasets import NAME_THE_CLASSES

SAME_OBJECT = 0.5  # the overlap from which a result lies on an object
FEWEST_JUDGED = 3  # objects of a class; one or two may be the model's own mistakes


def check_class_numbers(
    objects: Sequence[dict[str, Any]], results: Sequence[dict[str, Any]], names: Sequence[str]
) -> None:
    """Refuses them unless the model mostly gives the labelled objects the labels' numbers."""
    found_as: dict[int, Counter[int]] = defaultdict(Counter)
    for labelled, found in _pairs(objects, results):
        found_as[labelled][found] += 1
    start = "the labels have no class names, and their numbers may not be the model's"
    if not found_as:
        raise SetupError(f"{start}: it finds none of their objects.\n{NAME_THE_CLASSES}")
    same = sum(counts[labelled] for labelled, counts in found_as.items())
    mostly_agree = 2 * same > sum(counts.total() for counts in found_as.values())
    for labelled, counts in sorted(found_as.items()):
        other = counts.total() - counts[labelled]
        is_judged = counts.total() >= FEWEST_JUDGED or not mostly_agree
        if is_judged and other > counts[labelled]:
            found = max(counts.keys() - {labelled}, key=counts.__getitem__)
            raise SetupError(
                f"{start}: it takes their class {labelled} for its class {found}, "
                f"{printable(names[found])!r}.\n{NAME_THE_CLASSES}"
            )


def _pairs(
    objects: Sequence[dict[str, Any]], results: Sequence[dict[str, Any]]
) -> Iterator[tuple[int, int]]:
    """Each object's class, with that of the best result that lies on it."""
    by_picture = defaultdict(list)
    for each in sorted(results, key=lambda each: -each["score"]):
        by_picture[each["image_id"]].append(each)
    for labelled in objects:
        if found := by_picture[labelled["image_id"]]:
            boxes = np.array([each["bbox"] for each in found], float)
            overlaps = pycocotools("mask").iou(boxes, np.array([labelled["bbox"]], float), [0])
            lying_on_it = np.flatnonzero(overlaps >= SAME_OBJECT)
            if len(lying_on_it):
                yield labelled["category_id"], found[lying_on_it[0]]["category_id"]
