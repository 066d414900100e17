"""Choosing from a frame's objects, and joining those of several."""

from dataclasses import replace

import numpy as np
import pytest

from trt_infer_ros.results.detections import Detections


def found(*scores, names=("cat", "dog")):
    count = len(scores)
    boxes = np.zeros((count, 4), np.float32)
    return Detections(boxes, np.array(scores, np.float32), np.arange(count) % 2, names)


def test_the_best_of_joined_results_have_the_highest_scores():
    both = Detections.concatenate([found(0.5, 0.25), found(0.75, 0.5)])
    best = both.best(3)
    assert [(each.label, each.score) for each in best] == [
        ("cat", 0.75),
        ("cat", 0.5),
        ("dog", 0.5),
    ]
    assert best.truncated and not both.best(4).truncated


def test_results_with_other_class_names_are_not_joined():
    with pytest.raises(ValueError, match="different class names"):
        Detections.concatenate([found(0.5), found(0.75, names=("car", "bus"))])
    both = Detections.concatenate([found(0.5), found(0.75, 0.5, names=["cat", "dog"])])
    assert [each.label for each in both] == ["cat", "cat", "dog"]


@pytest.mark.parametrize("index", [None, np.array(0), np.array([[0], [1]])])
def test_an_index_that_gives_no_row_of_objects_is_refused(index):
    with pytest.raises(IndexError, match="one dimension"):
        found(0.75, 0.5)[index]


def test_results_with_other_second_stage_names_are_not_joined():
    def classified(*names):
        ids, scores = np.array([0]), np.ones(1, np.float32)
        return replace(
            found(0.5), secondary_ids=ids, secondary_scores=scores, secondary_names=names
        )

    with pytest.raises(ValueError, match="different class names"):
        Detections.concatenate([classified("red", "blue"), classified("asleep", "awake")])
    both = Detections.concatenate([classified("red", "blue"), classified("red", "blue")])
    assert both.secondary(1) == ("red", 1.0)
    assert Detections.concatenate([classified("red", "blue"), found(0.5)]).secondary(0) is None
