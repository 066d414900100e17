"""The colour detector of `support.models`, in each family's input and output conventions."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from support.models import NAMES, SCORES, _find_colours, _Graph, scene

FLOAT, HALF = TensorProto.FLOAT, TensorProto.FLOAT16
INT32, INT64 = TensorProto.INT32, TensorProto.INT64
SIZE = (160, 96)
NAMED = {"names": repr(dict(enumerate(NAMES)))}
ULTRALYTICS = NAMED | {"task": "detect", "stride": "32"}
CELLS = [
    (column, row, stride)
    for stride in (8, 16, 32)
    for row in range(SIZE[1] // stride)
    for column in range(SIZE[0] // stride)
]
# Each colour is reported by a cell of another grid.
COLOUR_CELLS = [CELLS.index(cell) for cell in ((17, 3, 8), (2, 5, 16), (4, 1, 32))]


class Colours:
    """Each attribute is a tensor [batch, colour, channels]."""

    def __init__(self, *, convention="unit", half=False, batch="batch", image="images"):
        self.op = op = _Graph()
        self.batch = batch
        self.inputs = {image: (HALF if half else FLOAT, 3, SIZE[1], SIZE[0])}
        if half:
            image = op("Cast", image, to=FLOAT)
        if convention == "bgr255":
            image = op("Gather", op("Div", image, 255.0), [2, 1, 0], axis=1)
        if convention == "bgr_imagenet":
            image = op("Gather", image, [2, 1, 0], axis=1)
        if convention.endswith("imagenet"):
            std, mean = np.array([[0.229, 0.224, 0.225], [0.485, 0.456, 0.406]]).reshape(2, 3, 1, 1)
            image = op("Add", op("Mul", image, std), mean)
        # Any other scale than the family's takes white away from 1, and the colour is lost.
        image = op("Sub", 1.0, op("Abs", op("Sub", image, 1.0)))
        self.image = image
        found = (op("Transpose", each, perm=[0, 2, 1]) for each in _find_colours(op, image, SIZE))
        self.centred, self.present = found
        to_corners = [[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]
        self.corners = op("MatMul", self.centred, to_corners)
        self.fractions = op("Div", self.centred, np.array(SIZE * 2, float))
        scores = np.array(list(SCORES.values()))
        self.score = op("Mul", self.present, scores.reshape(3, 1))
        self.probabilities = op("Mul", self.present, np.diag(scores))
        self.index = op("Mul", self.present, [[0.0], [1.0], [2.0]])
        self.logits = op("Mul", self.present, np.diag(np.log(scores / (1 - scores)) + 9))

    def rows(self, count, *columns, at=(2, 0, 1), output=None):
        """[batch, count, channels]: the colours in the rows `at`, and zeros in the rest."""
        placement = np.zeros((count, 3))
        placement[list(at), range(3)] = 1
        return self.op("MatMul", placement, self.op("Concat", *columns, axis=2), output=output)

    def column(self, count, values, kind, output):
        column = self.op("Squeeze", self.rows(count, values), [2])
        self.op("Cast", column, to=kind, output=output)

    def with_objectness(self):
        """Two factors whose product is the colour's score."""
        return self.op("Mul", self.present, 0.95), self.op("Div", self.probabilities, 0.95)

    def save(self, path, outputs, metadata=None):
        """`outputs` has each one's type and its sizes after the batch."""
        inputs, outputs = (
            [helper.make_tensor_value_info(n, kind, [self.batch, *s]) for n, (kind, *s) in side]
            for side in (self.inputs.items(), outputs.items())
        )
        graph = helper.make_graph(self.op.nodes, "colours", inputs, outputs, self.op.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)
        helper.set_model_props(model, metadata or {})
        onnx.save(model, path)
        return path


def yolov5(path, **options):
    net, anchors = Colours(**options), 3 * len(CELLS)
    net.rows(anchors, net.centred, *net.with_objectness(), output="output")
    return net.save(path, {"output": (FLOAT, anchors, 8)})


def yolov8(path, **options):
    net = Colours(**options)
    rows = net.rows(len(CELLS), net.centred, net.probabilities)
    net.op("Transpose", rows, perm=[0, 2, 1], output="output0")
    return net.save(path, {"output0": (FLOAT, 7, len(CELLS))}, ULTRALYTICS)


def yolov10(path, metadata=ULTRALYTICS | {"end2end": "True"}, **options):
    net = Colours(**options)
    net.rows(300, net.corners, net.score, net.index, output="output0")
    return net.save(path, {"output0": (FLOAT, 300, 6)}, metadata)


def yolox(path, *, decoded=False, **options):
    net = Colours(convention="bgr255", **options)
    op, boxes = net.op, [net.centred]
    if not decoded:
        cells = np.array(CELLS, float)[COLOUR_CELLS]
        in_cells = op("Div", net.centred, cells[:, 2:])
        centres, sizes = (op("Slice", in_cells, [n], [n + 2], [2]) for n in (0, 2))
        boxes = [op("Sub", centres, cells[:, :2]), op("Log", op("Max", sizes, 0.01))]
    net.rows(len(CELLS), *boxes, *net.with_objectness(), at=COLOUR_CELLS, output="output")
    return net.save(path, {"output": (FLOAT, len(CELLS), 8)})


def yolox_decoded(path, **options):
    return yolox(path, decoded=True, **options)


def rtdetr(path, **options):
    net = Colours(**options)
    op = net.op
    net.inputs["orig_target_sizes"] = (INT64, 2)
    sizes = op("Unsqueeze", op("Tile", "orig_target_sizes", [1, 2]), [1])
    fractions = op("Div", net.corners, np.array(SIZE * 2, float))
    net.rows(300, op("Mul", fractions, op("Cast", sizes, to=FLOAT)), output="boxes")
    net.column(300, net.index, INT64, "labels")
    net.column(300, net.score, FLOAT, "scores")
    outputs = {"labels": (INT64, 300), "boxes": (FLOAT, 300, 4), "scores": (FLOAT, 300)}
    return net.save(path, outputs)


def rtdetr_ultralytics(path, **options):
    net = Colours(**options)
    net.rows(300, net.fractions, net.score, net.index, output="output0")
    return net.save(path, {"output0": (FLOAT, 300, 6)}, ULTRALYTICS | {"head": "RTDETRDecoder"})


def rtdetr_ultralytics_scores(path, **options):
    net = Colours(**options)
    net.rows(300, net.fractions, net.probabilities, output="output0")
    return net.save(path, {"output0": (FLOAT, 300, 7)}, ULTRALYTICS)


def rtdetr_hf(path, **options):
    net = Colours(image="pixel_values", **options)
    net.op("Sub", net.rows(300, net.logits), 9.0, output="logits")
    net.rows(300, net.fractions, output="pred_boxes")
    return net.save(path, {"logits": (FLOAT, 300, 3), "pred_boxes": (FLOAT, 300, 4)})


def rfdetr(path, **options):
    """With the unused logit, both outputs end in 4."""
    net = Colours(convention="imagenet", image="input", **options)
    net.rows(300, net.fractions, output="dets")
    net.op("Sub", net.rows(300, net.logits, net.op("Mul", net.score, 0.0)), 9.0, output="labels")
    return net.save(path, {"dets": (FLOAT, 300, 4), "labels": (FLOAT, 300, 4)})


def rfdetr_seg(path, **options):
    """Each mask is the pixels of its colour."""
    net = Colours(convention="imagenet", image="input", **options)
    op = net.op
    net.rows(100, net.fractions, output="dets")
    op("Sub", net.rows(100, net.logits, op("Mul", net.score, 0.0)), 9.0, output="labels")
    cells = op("AveragePool", net.image, kernel_shape=[4, 4], strides=[4, 4])
    weights = np.zeros((100, 3, 1, 1))
    weights[[2, 0, 1], :, 0, 0] = 2 * np.eye(3) - 1
    op("Sub", op("Conv", cells, weights), 0.3, output="masks")
    masks = (FLOAT, 100, SIZE[1] // 4, SIZE[0] // 4)
    return net.save(path, {"dets": (FLOAT, 100, 4), "labels": (FLOAT, 100, 4), "masks": masks})


def rtmdet(path, *, suppresses=False, **options):
    """If it `suppresses`, it has only the rows that some picture of the batch uses."""
    net = Colours(convention="bgr_imagenet", image="input", **options)
    op = net.op
    if not suppresses:
        net.rows(100, net.corners, net.score, output="dets")
        net.column(100, net.index, INT64, "labels")
        return net.save(path, {"dets": (FLOAT, 100, 5), "labels": (INT64, 100)})
    in_use = op("ReduceMax", net.present, axes=[0, 2], keepdims=0)
    used = op("Squeeze", op("NonZero", in_use), [0])
    op("Gather", op("Concat", net.corners, net.score, axis=2), used, axis=1, output="dets")
    classes = op("Squeeze", op("Add", net.index, op("Sub", net.present, 1.0)), [2])  # -1 if unused
    op("Gather", op("Cast", classes, to=INT64), used, axis=1, output="labels")
    return net.save(path, {"dets": (FLOAT, "num_dets", 5), "labels": (INT64, "num_dets")})


def detectnet_v2(path, **options):
    """Two cells report each colour, for NMS to remove one. All other boxes are inside out."""
    net = Colours(image="input_1:0", **options)
    op = net.op
    rows, columns = np.indices((SIZE[1] // 16, SIZE[0] // 16))
    reports = np.zeros((3, *rows.shape))
    reports[[0, 1, 2], [1, 4, 2], [7, 2, 0]] = 1
    reports[[0, 1, 2], [2, 4, 3], [7, 3, 1]] = 0.9
    coverage = op("Mul", op("Unsqueeze", net.score, [3]), reports)
    op("Max", coverage, 0.001, output="output_cov/Sigmoid:0")
    origins = 16 * np.array([columns, rows, columns, rows]) + 0.5
    scales = np.array([-1, -1, 1, 1]).reshape(4, 1, 1) / 35
    sides = op("Mul", op("Sub", op("Unsqueeze", net.corners, [3, 4]), origins), scales)
    trained = np.ceil(reports[:, np.newaxis])
    sides = op("Add", op("Mul", sides, trained), trained - 1)
    op("Reshape", sides, [-1, 12, *rows.shape], output="output_bbox/BiasAdd:0")
    outputs = {"output_cov/Sigmoid:0": 3, "output_bbox/BiasAdd:0": 12}
    return net.save(path, {name: (FLOAT, count, *rows.shape) for name, count in outputs.items()})


def detr(path, **options):
    """With Hugging Face's second input, any zero in which hides every colour."""
    net = Colours(convention="imagenet", image="pixel_values", **options)
    op = net.op
    net.inputs = {"pixel_mask": (INT64, 64, 64)} | net.inputs
    visible = op("ReduceMin", op("Cast", "pixel_mask", to=FLOAT), axes=[1, 2])
    logits = net.rows(100, op("Mul", net.logits, visible), op("Mul", net.score, 0.0))
    op("Add", logits, [0.0, 0.0, 0.0, 9.0], output="logits")
    net.rows(100, net.fractions, output="pred_boxes")
    return net.save(path, {"logits": (FLOAT, 100, 4), "pred_boxes": (FLOAT, 100, 4)})


def efficient_nms(path, *, plugin=False, **options):
    """Without the plugin, its outputs are imitated, with a stale detection after the count."""
    net = Colours(**options)
    op = net.op
    outputs = {
        "num_dets": (INT32, 1),
        "det_boxes": (FLOAT, 10, 4),
        "det_scores": (FLOAT, 10),
        "det_classes": (INT32, 10),
    }
    if plugin:
        node = helper.make_node(
            "EfficientNMS_TRT",
            [net.rows(64, net.centred), net.rows(64, net.probabilities)],
            list(outputs),
            "nms",
            plugin_version="1",
            background_class=-1,
            box_coding=1,
            iou_threshold=0.45,
            max_output_boxes=10,
            score_activation=0,
            score_threshold=0.25,
        )
        op.nodes.append(node)
        return net.save(path, outputs)
    stale = np.eye(10)[:, 3:4]
    three = op("Add", op("Mul", op("ReduceMax", net.present, axes=[1], keepdims=0), 0.0), 3.0)
    op("Cast", three, to=INT32, output="num_dets")
    op("Add", net.rows(10, net.corners), stale * [60, 30, 90, 60], output="det_boxes")
    net.column(10, net.score, FLOAT, "fresh")
    op("Add", "fresh", stale[:, 0], output="det_scores")
    net.column(10, net.index, INT32, "det_classes")
    return net.save(path, outputs)


def assert_colours(detections, boxes, *, within):
    """`detections` are exactly `boxes`, a box by colour, with that colour's class and score."""
    assert [NAMES[found.class_id] for found in detections] == [n for n in NAMES if n in boxes]
    for found in detections:
        np.testing.assert_allclose(found.box, boxes[NAMES[found.class_id]], atol=within)
        np.testing.assert_allclose(found.score, SCORES[NAMES[found.class_id]], atol=0.005)


def scenes():
    """Pictures of several shapes, and the boxes in each."""
    shapes = ((320, 180), (107, 160), (161, 119), (160, 96), (240, 60))
    for number, (width, height) in enumerate(shapes):
        boxes = {
            "red": (4 + number, 6, width // 3, height // 2),
            "green": (width // 2, 3, width - 9, height // 3),
            "blue": (width // 2 + number, height // 2, width, height),
        }
        boxes.pop(NAMES[number % 3] if number else "", None)
        yield scene(width, height, **boxes), boxes
