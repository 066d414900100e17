"""The sample photos, and the boxes that each model's own library finds in them."""

import json

import numpy as np

from trt_infer_ros.images.files import read_picture
from trt_infer_ros.images.listing import list_pictures
from trt_infer_ros.results.detections import overlap

THRESHOLDS = {"yolo11n": 0.25, "detr-resnet-50": 0.5}


def photos(samples):
    return {path.name: read_picture(path) for path in list_pictures(samples / "coco/images")}


def model_setting(samples, name):
    return str(samples / "models/yolo11n.onnx") if name == "yolo11n" else name


def expected_boxes(samples, name):
    return json.loads((samples / f"models/{name}.expected.json").read_text())


def assert_matches(found, expected, *, threshold):
    """Every clear box on either side has a twin of its class within a pixel."""
    ours = [(each.label, each.score, each.cxcywh) for each in found]
    theirs = [(each["label"], each["score"], each["cxcywh"]) for each in expected]
    for side, other in ((ours, theirs), (theirs, ours)):
        for label, score, box in side:
            if score >= threshold + 0.05:
                errors = [
                    np.abs(np.subtract(box, b)).max() for name, _, b in other if name == label
                ]
                assert min(errors, default=np.inf) <= 1, (label, score, box)


def worst_overlap(reference, found, *, threshold):
    """The lowest IoU that a clear reference box has with its best twin in `found`."""
    worst = 1.0
    for each in reference:
        if each.score >= threshold + 0.05:
            twins = np.array([other.box for other in found if other.label == each.label])
            worst = min(worst, overlap(np.array(each.box), twins).max() if len(twins) else 0.0)
    return float(worst)
