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
    same = 0
    total = 0
    for labelled, counts in found_as.items():
        same += counts[labelled]
        total += counts.total()
    mostly_agree = 2 * same > total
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
        found = by_picture[labelled["image_id"]]
        if not found:
            continue
        boxes = np.array([each["bbox"] for each in found], float)
        labelled_box = np.array([labelled["bbox"]], float)
        overlaps = pycocotools("mask").iou(boxes, labelled_box, [0])
        matches = np.flatnonzero(overlaps >= SAME_OBJECT)
        if len(matches):
            best = found[matches[0]]
            yield labelled["category_id"], best["category_id"]
