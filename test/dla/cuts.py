"""Compares what a model finds before and after its rewrite for the DLA."""

import numpy as np
import onnx

from trt_infer_ros import Detector
from trt_infer_ros.models.heads import CUT_HEADS
from trt_infer_ros.models.photos import photo_frames


def outputs(result):
    return [output.name for output in result.model.graph.output]


def assert_same_objects(found, wanted):
    """Objects whose scores are all but tied may come in either order."""
    assert len(found) == len(wanted) > 0
    assert found.truncated == wanted.truncated
    distances = np.abs(wanted.boxes[:, np.newaxis] - found.boxes).max(axis=2)
    distances += np.abs(wanted.scores[:, np.newaxis] - found.scores)
    distances[wanted.class_ids[:, np.newaxis] != found.class_ids] = np.inf
    twins = found[distances.argmin(axis=1)]
    np.testing.assert_array_equal(twins.class_ids, wanted.class_ids)
    np.testing.assert_allclose(twins.scores, wanted.scores, atol=1e-4)
    for column in ("boxes", "angles", "keypoints"):
        if getattr(wanted, column) is not None:
            np.testing.assert_allclose(getattr(twins, column), getattr(wanted, column), atol=0.02)
    if wanted.masks is not None:
        assert wanted.masks.any()
        assert (twins.masks != wanted.masks).mean() < 1e-4


def same_detections(folder, whole, cut, head=None, **options):
    """The cut model's objects in a photo, once they are checked to be the whole one's."""
    onnx.save(whole, folder / "whole.onnx")
    onnx.save(cut, folder / "cut.onnx")
    photo = photo_frames()[0]
    with Detector(folder / "whole.onnx", device="cpu", head=head, **options) as detector:
        wanted = detector.detect(photo)
        cut_head = CUT_HEADS[detector.model.head.name]
    named = head and cut_head
    with Detector(folder / "cut.onnx", device="cpu", head=named, **options) as detector:
        assert detector.model.head.name == cut_head
        found = detector.detect(photo)
    assert_same_objects(found, wanted)
    return found
