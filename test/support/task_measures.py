"""Each task's measure, against Ultralytics' own answers or a plain reading of ONNX Runtime's."""

import cv2
import numpy as np
import onnxruntime

from support.expected import expected_boxes
from trt_infer_ros.results.detections import overlap

DEEPLAB = {"head": "semantic", "mean": 0.502, "std": 0.502}
CLEAR = 0.3  # a weaker object may be lost to FP16


def pictures(samples, name):
    """Each photo in which Ultralytics finds something, with what it finds."""
    folder = samples / ("aerial" if "obb" in name else "coco/images")
    found = expected_boxes(samples, name).items()
    return [(cv2.imread(str(folder / file)), objects) for file, objects in found if objects]


def twin(wanted, boxes):
    return int(overlap(np.array(wanted["xyxy"]), np.array(boxes)).argmax())


def coco_mask(rle):
    """From run lengths, perhaps in COCO's text: five bits to a letter, each as a difference."""
    counts = rle["counts"]
    if isinstance(counts, str):
        letters, counts, value, shift = counts.encode(), [], 0, 0
        for bits in (letter - 48 for letter in letters):
            value, shift = value | (bits & 31) << shift, shift + 5
            if not bits & 32:
                value -= (bits & 16) << shift - 4
                counts.append(value + counts[-2] if len(counts) > 2 else value)
                value = shift = 0
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(rle["size"], order="F")


def mask_overlap(one, other):
    return (one & other).sum() / max((one | other).sum(), 1)


def share_of_turned_boxes(wanted, found):
    """Both are rows of centre, size and angle. OpenCV's own rectangles judge the overlap."""

    def rectangle(x, y, width, height, angle):
        return (float(x), float(y)), (float(width), float(height)), float(np.degrees(angle))

    matched, found = 0, np.array(found)
    for row in wanted:
        near = found[np.hypot(*(found[:, :2] - row[:2]).T).argmin()]
        moved = rectangle(*np.add(near, [0.01, 0.013, 0, 0, 0]))  # it is unsure of shared edges
        _, points = cv2.rotatedRectangleIntersection(rectangle(*row), moved)
        shared = 0 if points is None else cv2.contourArea(cv2.convexHull(points))
        matched += shared / (row[2] * row[3] + near[2] * near[3] - shared) >= 0.9
    return matched / len(wanted)


def plain_outputs(model, photo, *, mean=0.0, std=1.0):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    (image,) = session.get_inputs()
    pixels = cv2.resize(photo, image.shape[:1:-1])[..., ::-1].transpose(2, 0, 1)[None]
    return session.run(None, {image.name: ((pixels / 255 - mean) / std).astype(np.float32)})


def plain_labels(model, photo):
    """From the DeepLab with logits at full size: resized to the photo, then the argmax."""
    logits = plain_outputs(model, photo, mean=DEEPLAB["mean"], std=DEEPLAB["std"])[0][0]
    return np.argmax([cv2.resize(plane, photo.shape[1::-1]) for plane in logits], axis=0)


def plain_depth(model, photo):
    return cv2.resize(plain_outputs(model, photo)[0][0, 0], photo.shape[1::-1])
