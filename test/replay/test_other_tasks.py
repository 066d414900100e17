"""Replays of the other tasks, and their baselines."""

import numpy as np
import pytest
from support import task_models as models

from trt_infer_ros.replay import extras
from trt_infer_ros.transport.messages.arrays import write_array, write_keypoints
from trt_infer_ros.transport.messages.cdr import Header

pytestmark = pytest.mark.ros

PAIR = [(0, 0, ["cat", 0.9, 0, 0, 100, 100])]
LEFT = np.tile(np.arange(100) < 30, (80, 1))
POSE = np.array([[[10, 10, 0.9], [50, 50, 0.1]]], np.float32)


@pytest.mark.parametrize(
    ("make", "flags", "name"),
    [
        (lambda path: models.colour_objects(path, "segment"), [], "masks"),
        (lambda path: models.colour_objects(path, "pose"), [], "keypoints"),
        (lambda path: models.colour_objects(path, "obb"), [], "angles"),
        (models.colour_labels, ["--head=semantic"], "labels"),
        (models.colour_depth, ["--head=raw", "--shared-frames"], "tensors/depth"),
    ],
)
def test_a_replay_keeps_and_compares_the_result(replay, small_bag, tmp_path, make, flags, name):
    words = small_bag, "--launch=cpu", "--model", make(tmp_path / "model.onnx"), *flags, "--json"
    words += ("--max-slip-ms=5000", "--max-loss=0.5", "--hz=3")  # a busy machine loses none
    again = *words, "--max-regression=1000", "--baseline", tmp_path / "good.json"
    first = replay(*words, "--report", tmp_path / "good.json")
    assert first.report["answered"] == 6 and not first.failed
    assert [list(each) for each in first.report["extras"]["/image"].values()] == [[name]] * 6
    # In the other order, the red box is blue.
    second = replay(*again, "--channel-order=bgr")
    assert "changed in 6 of 6" in second.failed["baseline_detections"]
    if name == "masks":
        assert not replay(*again).failed


@pytest.mark.parametrize(
    ("name", "old", "same", "other", "words"),
    [
        ("masks", LEFT, np.roll(LEFT, 1), np.roll(LEFT, 15), "changed in its masks"),
        ("labels", LEFT, np.roll(LEFT, 0), LEFT * 0, "only 0% of 'labels'"),
        ("depth", 1 + LEFT * 9.0, 1.02 + LEFT * 9, 1.2 + LEFT * 9, "only 31% of 'depth'"),
        ("relative_depth", LEFT * 9.0, 0.2 + LEFT * 9, LEFT * 8.0, "only 69%"),
        ("tensors/a", LEFT * 1.0, LEFT * 1.01, LEFT[:9] * 1.0, "changed its size"),
        (
            "keypoints",
            POSE,
            POSE + [[2], [40]] * np.eye(1, 3),
            np.add(POSE, [9, 0, 0]),
            "in its keypoints",
        ),
        ("angles", np.array([0.1]), np.array([3.2]), np.array([0.4]), "in its angles"),
    ],
)
def test_each_result_changes_by_its_own_measure(name, old, same, other, words):
    def kept(values):
        if name == "angles":
            return {name: extras.pack(values)}
        write = write_keypoints if name == "keypoints" else write_array
        message = write(Header(), values.astype("f4" if old.dtype.kind == "f" else "u1"))
        return {name: extras.digest(name, message)}

    assert extras.difference(kept(old), kept(same), PAIR) is None
    assert words in extras.difference(kept(old), kept(other), PAIR)
    damaged = {name: kept(old)[name] | {"data": "AAAA"}}
    assert "damaged in the baseline" in extras.difference(damaged, kept(old), PAIR)
