"""Tiny real ONNX models for the other tasks, which find pure red, green and blue as those do."""

import lzma

import numpy as np

from support.archives import unpacked_onnx
from support.models import NAMES, SCORES, UNIT, _find_colours, _Graph

SIZE, ANGLE = (160, 160), 0.5
METADATA = {"names": repr(dict(enumerate(NAMES)))}


def _purity(op):
    """[batch, 3, height, width]: over 0 where a pixel has that colour."""
    return op("Sub", op("Conv", "images", (2 * np.eye(3) - 1).reshape(3, 3, 1, 1)), 0.5)


def colour_objects(path, task, *, end_to_end=False, metadata=None):
    """Keypoints are each box's corners at top left and bottom right, and every angle is ANGLE."""
    op, outputs = _Graph(), {}
    boxes, present = _find_colours(op, "images", SIZE)
    to_corners = np.array([[1, 0, -0.5, 0], [0, 1, 0, -0.5], [1, 0, 0.5, 0], [0, 1, 0, 0.5]])
    if task == "segment":
        op("AveragePool", _purity(op), kernel_shape=[2, 2], strides=[2, 2], output="output1")
        extras, count = op("Mul", present, np.eye(3)), 3
        outputs["output1"] = (3, SIZE[1] // 2, SIZE[0] // 2)
    elif task == "pose":
        points = op("MatMul", np.insert(to_corners, [2, 4], 0, axis=0), boxes)
        extras, count = op("Add", points, np.array([0, 0, 0.9, 0, 0, 0.6]).reshape(6, 1)), 6
    else:
        extras, count = op("Mul", present, ANGLE), 1
    if end_to_end:
        boxes = boxes if task == "obb" else op("MatMul", to_corners, boxes)
        scores, classes = (op("Mul", present, each) for each in ([*SCORES.values()], [0.0, 1, 2]))
        rows = op("Transpose", op("Concat", boxes, scores, classes, extras, axis=1), perm=[0, 2, 1])
        op("Pad", rows, [0, 0, 0, 0, 27, 0], output="output0")
    else:
        scores = op("Mul", present, np.diag(list(SCORES.values())))
        op(
            "Pad",
            op("Concat", boxes, scores, extras, axis=1),
            [0, 0, 0, 0, 0, 522],
            output="output0",
        )
    outputs = {"output0": (30, 6 + count) if end_to_end else (7 + count, 525)} | outputs
    if metadata is None:
        metadata = METADATA | {"task": task, "end2end": str(end_to_end)}
        metadata |= {"kpt_shape": "[2, 3]"} if task == "pose" else {}
    return op.save(path, batch="batch", size=SIZE, outputs=outputs, metadata=metadata)


def colour_labels(path, *, classes=4, metadata=UNIT):
    """Class 0 is the background, then red, green and blue. With one class, it is red."""
    op = _Graph()
    logits = op("Mul", _purity(op), 20.0)
    if classes == 1:
        op("Slice", logits, [0], [1], [1], output="logits")
    else:
        op("Pad", logits, [0, 1, 0, 0, 0, classes - 4, 0, 0], output="logits")
    outputs = {"logits": (classes, *SIZE[::-1])}
    return op.save(path, batch="batch", size=SIZE, outputs=outputs, metadata=metadata)


def colour_classes(path, **metadata):
    """The same classes after an argmax, as floats of [batch, height, width]."""
    op = _Graph()
    logits = op("Pad", op("Sub", _purity(op), 0.45), [0, 1, 0, 0, 0, 0, 0, 0])
    op("Cast", op("ArgMax", logits, axis=1, keepdims=0), to=1, output="classes")
    outputs = {"classes": SIZE[::-1]}
    return op.save(path, batch="batch", size=SIZE, outputs=outputs, metadata=UNIT | metadata)


def colour_depth(path, *, metadata=UNIT):
    """Black is 5 metres away, and red 2."""
    op = _Graph()
    op("Conv", "images", np.array([-3.0, 0, 0]).reshape(1, 3, 1, 1), [5.0], output="depth")
    outputs = {"depth": (1, *SIZE[::-1])}
    return op.save(path, batch="batch", size=SIZE, outputs=outputs, metadata=metadata)


def colour_embedding(path, *, length=512, normalised=False, second="/pool/Mean:0"):
    op = _Graph()
    mean = op("Flatten", op("GlobalAveragePool", "images", output=second or "pooled"))
    features = op("MatMul", mean, np.random.default_rng(0).normal(size=(3, length)))
    op("LpNormalization" if normalised else "Identity", features, output="embedding")
    outputs = {"embedding": (length,)} | ({second: (3, 1, 1)} if second else {})
    return op.save(path, batch="batch", size=(32, 32), outputs=outputs, metadata=UNIT)


def sample_model(samples, folder, name, *, plan=False):
    """Unpacks one of the samples' ONNX files, or its plan for the GPU."""
    path = folder / f"{name}.{'engine' if plan else 'onnx'}"
    if plan:
        path.write_bytes(lzma.decompress((samples / f"plans/{name}.engine.xz").read_bytes()))
    else:
        path.write_bytes(unpacked_onnx(samples, name).read_bytes())
    return path
