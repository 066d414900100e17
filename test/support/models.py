"""Tiny real ONNX detectors. They find the extent of pure red, green and blue in their input.

Their boxes depend on every step before them, so a swapped channel, a sheared row or a wrong
resize shows in the result.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

NAMES = ("red", "green", "blue")
SCORES = {"red": 0.9, "green": 0.8, "blue": 0.7}
UNIT = {"mean": "0", "std": "1"}  # as metadata or as options: the input runs from 0 to 1
IMAGENET = {"mean": "0.485,0.456,0.406", "std": "0.229,0.224,0.225"}


class _Graph:
    def __init__(self, prefix=""):
        self.nodes, self.constants, self._prefix = [], [], prefix

    def __call__(self, op, *inputs, output=None, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        output = output or f"{self._prefix}{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [output], output, **attributes))
        return output

    def constant(self, values):
        values = np.asarray(values)
        values = values if values.dtype == np.int64 else values.astype(np.float32)
        self.constants.append(
            numpy_helper.from_array(values, f"{self._prefix}c{len(self.constants)}")
        )
        return self.constants[-1].name

    def save(self, path, *, batch, size, outputs, metadata):
        def info(name, shape):
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [batch, *shape])

        inputs = [info("images", (3, size[1], size[0]))]
        graph = helper.make_graph(
            self.nodes, "colours", inputs, [info(*each) for each in outputs.items()], self.constants
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)
        helper.set_model_props(model, metadata)
        onnx.save(model, path)
        return path


def _find_colours(op, image, size):
    """Boxes [batch, 4, colour] as centre and size in pixels, and presence [batch, 1, colour]."""
    purity = op("Conv", image, (2 * np.eye(3) - 1).reshape(3, 3, 1, 1))
    mask = op("Clip", op("Mul", op("Sub", purity, 0.45), 100.0), 0.0, 1.0)
    mask = op("Floor", op("Add", mask, 0.5))

    def extreme(weights):
        furthest = op("ReduceMax", op("Mul", mask, weights), axes=[2, 3], keepdims=0)
        return op("Unsqueeze", furthest, [1])

    centres, sizes = [], []
    for length, shape in ((size[0], (1, -1)), (size[1], (-1, 1))):
        steps = np.arange(1.0, length + 1).reshape(shape)
        end, start = extreme(steps), op("Sub", float(length), extreme(length + 1 - steps))
        centres.append(op("Mul", op("Add", start, end), 0.5))
        sizes.append(op("Sub", end, start))
    return op("Concat", *centres, *sizes, axis=1), extreme(1.0)


def colour_yolo(path, *, size=(640, 640), batch="batch", metadata=None, poison=False):
    """A YOLOv8 head. Each box comes twice, for NMS to remove. `poison` gives NaN for any blue."""
    op = _Graph()
    boxes, present = _find_colours(op, "images", size)
    scores = op("Mul", present, np.diag(list(SCORES.values())))
    if poison:
        scores = op("Mul", scores, op("Sqrt", op("Sub", 1.0, op("Mul", present, [0.0, 0.0, 2.0]))))
    best = op("Concat", boxes, scores, axis=1)
    second = op("Mul", best, np.array([1, 1, 0.9, 0.9, 0.6, 0.6, 0.6]).reshape(7, 1))
    op("Pad", op("Concat", second, best, axis=2), [0, 0, 0, 0, 0, 10], output="output0")
    metadata = {"names": repr(dict(enumerate(NAMES)))} if metadata is None else metadata
    return op.save(path, batch=batch, size=size, outputs={"output0": (7, 16)}, metadata=metadata)


def colour_detr(path, *, size=(640, 640), queries=100):
    op = _Graph()
    std, mean = np.array([[0.229, 0.224, 0.225], [0.485, 0.456, 0.406]]).reshape(2, 3, 1, 1)
    boxes, present = _find_colours(op, op("Add", op("Mul", "images", std), mean), size)
    padding = [0, 0, 0, 0, queries - 3, 0]
    fractions = op("Div", op("Transpose", boxes, perm=[0, 2, 1]), np.array(size * 2, float))
    op("Pad", fractions, padding, output="pred_boxes")
    lit = op("Mul", op("Transpose", present, perm=[0, 2, 1]), np.eye(3, 4) * [[9], [8], [7]])
    op("Add", op("Pad", lit, padding), [0.0, 0.0, 0.0, 4.0], output="logits")
    outputs = {"logits": (queries, 4), "pred_boxes": (queries, 4)}
    return op.save(
        path, batch="batch", size=size, outputs=outputs, metadata={"names": repr([*NAMES])}
    )


def colour_classifier(path, *, classes=100, normalised=False, metadata=IMAGENET):
    """Class 0, 1 or 2 for a mostly red, green or blue picture. `normalised` overflows FP16."""
    op = _Graph()
    mean = op("Flatten", op("GlobalAveragePool", "images"))
    if normalised:
        large = op("MatMul", mean, 1000 * np.eye(3))
        centred = op("Sub", large, op("ReduceMean", large, axes=[-1]))
        variance = op("ReduceMean", op("Pow", centred, 2.0), axes=[-1])
        mean = op("Div", centred, op("Sqrt", op("Add", variance, 1e-5)))
    op("MatMul", mean, 5 * np.eye(3, classes), output="logits")
    return op.save(
        path, batch="batch", size=(32, 32), outputs={"logits": (classes,)}, metadata=metadata
    )


def scene(width, height, **boxes):
    """A black BGR picture with a filled box (left, top, right, bottom) for each colour given."""
    image = np.zeros((height, width, 3), np.uint8)
    for name, (left, top, right, bottom) in boxes.items():
        image[top:bottom, left:right, 2 - NAMES.index(name)] = 255
    return image


def assert_finds(detections, boxes, *, within=1.0):
    """`detections` are exactly `boxes`, a box by label, each edge to `within` pixels."""
    assert sorted(found.label for found in detections) == sorted(boxes)
    for found in detections:
        np.testing.assert_allclose(found.box, boxes[found.label], atol=within)
