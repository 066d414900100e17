"""One YOLOv8 with other ends, as other exporters write them. The right boxes stay the same."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from support.archives import unpacked_onnx
from support.heads import CELLS, COLOUR_CELLS, FLOAT, ULTRALYTICS, Colours
from support.models import _Graph


def dense_colours(path):
    """The colour detector with a weak box at every other anchor, as a trained YOLOv8 has."""
    net = Colours()
    background = np.array([[(x + 0.5) * s, (y + 0.5) * s, s, s, 0, 1e-4, 0] for x, y, s in CELLS])
    background[COLOUR_CELLS] = 0
    boxes = net.op("Mul", net.centred, net.present)
    rows = net.rows(len(CELLS), boxes, net.probabilities, at=COLOUR_CELLS)
    net.op("Transpose", net.op("Add", rows, background), perm=[0, 2, 1], output="output0")
    return onnx.load(net.save(path, {"output0": (FLOAT, 7, len(CELLS))}, ULTRALYTICS))


def dense_yolox(path, *, batch="batch"):
    """The colour detector as a YOLOX. Its other cells point at centres nearby, as if trained."""
    net = Colours(convention="bgr255", batch=batch)
    op = net.op
    cells = np.array(CELLS, float)
    background = np.tile([0, 0, 1.5, 1.5, 1e-4, 0.1, 0.3, 0.1], (len(CELLS), 1))
    background[:, :2] = 1.5 - cells[:, :2] % 3
    background[COLOUR_CELLS] = 0
    in_cells = op("Div", net.centred, cells[COLOUR_CELLS, 2:])
    centres = op("Sub", op("Slice", in_cells, [0], [2], [2]), cells[COLOUR_CELLS, :2])
    sizes = op("Log", op("Max", op("Slice", in_cells, [2], [4], [2]), 0.01))
    rows = net.rows(len(CELLS), centres, sizes, *net.with_objectness(), at=COLOUR_CELLS)
    # The background's sizes follow the picture's brightness.
    brightness = op("Div", op("ReduceMean", "images", axes=[1, 2, 3]), 255.0)
    growth = np.zeros_like(background)
    growth[:, 2:4] = background[:, 2:4]
    grown = op("Mul", op("Squeeze", brightness, [3]), growth)
    op("Add", op("Add", rows, background), grown, output="output")
    return net.save(path, {"output": (FLOAT, len(CELLS), 8)})


def sample_model(samples, name):
    return onnx.load(unpacked_onnx(samples, name))


class Export:
    """Each attribute is a tensor [batch, anchors, channels] of `source`'s one output."""

    def __init__(self, source, *, batch="batch", size, classes, anchors):
        self.proto = onnx.ModelProto()
        self.proto.CopyFrom(source)
        self.batch, self.size, self.classes, self.anchors = batch, size, classes, anchors
        graph = self.proto.graph
        self.metadata = {entry.key: entry.value for entry in source.metadata_props}
        self.image, self.raw = graph.input[0].name, graph.output[0].name
        self.input = self.image, FLOAT, [batch, 3, size[1], size[0]]
        self.op, self.before = op, _ = _Graph("after/"), _Graph("before/")
        self.rows = op("Transpose", self.raw, perm=[0, 2, 1])
        self.centred = op("Slice", self.rows, [0], [4], [2])
        self.scores = op("Slice", self.rows, [4], [4 + classes], [2])
        centres, halves = (op("Slice", self.centred, [n], [n + 2], [2]) for n in (0, 2))
        halves = op("Mul", halves, 0.5)
        self.corners = op("Concat", op("Sub", centres, halves), op("Add", centres, halves), axis=2)
        self.best = op("ReduceMax", self.scores, axes=[2])
        self.index = op("Cast", op("ArgMax", self.scores, axis=2), to=FLOAT)

    def join(self, *parts, axis=2):
        return self.op("Concat", *parts, axis=axis)

    def thrice(self, rows):
        return self.join(rows, *[self.op("Mul", rows, 0.0)] * 2, axis=1)

    def in_fractions(self, boxes):
        return self.op("Div", boxes, np.array(self.size * 2, float))

    def take(self, kind, *sizes):
        """Gives the model another input, from which the caller's nodes must make `self.image`."""
        self.input = "pixels", kind, list(sizes)
        return "pixels"

    def save(self, path, outputs=None, metadata=None, *, batched=True):
        """`outputs` has each one's tensor, then its sizes; by default, the source's own."""
        outputs = outputs or {"out": (self.raw, 4 + self.classes, self.anchors)}
        graph = self.proto.graph
        del graph.input[:], graph.output[:], graph.value_info[:]
        graph.input.append(helper.make_tensor_value_info(*self.input))
        for name, (tensor, *sizes) in outputs.items():
            kind = TensorProto.INT64 if name == "labels" else FLOAT
            self.op("Cast", tensor, to=kind, output=name)
            shape = [self.batch, *sizes] if batched else sizes
            graph.output.append(helper.make_tensor_value_info(name, kind, shape))
        needed, nodes = set(outputs), []
        for node in reversed([*self.before.nodes, *graph.node, *self.op.nodes]):
            if needed & set(node.output):
                needed |= set(node.input)
                nodes.insert(0, onnx.NodeProto.FromString(node.SerializeToString()))
        del graph.node[:]
        graph.node.extend(nodes)
        constants = (*self.before.constants, *self.op.constants)
        graph.initializer.extend(each for each in constants if each.name in needed)
        helper.set_model_props(self.proto, metadata or {})
        onnx.save(self.proto, path)
        return path


def transposed(e, path):
    return e.save(path, {"out": (e.rows, e.anchors, 4 + e.classes)})


def transposed_fractions(e, path):
    return e.save(
        path, {"out": (e.join(e.in_fractions(e.centred), e.scores), e.anchors, 4 + e.classes)}
    )


def fractions(e, path):
    rows = e.op("Transpose", e.join(e.in_fractions(e.centred), e.scores), perm=[0, 2, 1])
    return e.save(path, {"out": (rows, 4 + e.classes, e.anchors)}, e.metadata)


def deepstream_v8(e, path):
    return e.save(path, {"out": (e.join(e.corners, e.best, e.index), e.anchors, 6)})


def deepstream_v5(e, path):
    return e.save(path, {"out": (e.thrice(e.join(e.corners, e.best, e.index)), 3 * e.anchors, 6)})


def boxes_and_scores(e, path):
    return e.save(path, {"a": (e.corners, e.anchors, 4), "b": (e.scores, e.anchors, e.classes)})


def centres_and_scores(e, path):
    return e.save(path, {"a": (e.scores, e.anchors, e.classes), "b": (e.centred, e.anchors, 4)})


def yolov9(e, path):
    """Its auxiliary output comes first. Here that one finds nothing."""
    sizes = 4 + e.classes, e.anchors
    return e.save(path, {"first": (e.op("Mul", e.raw, 0.0), *sizes), "1876": (e.raw, *sizes)})


def channels_last(e, path):
    pixels = e.take(FLOAT, e.batch, e.size[1], e.size[0], 3)
    e.before("Transpose", pixels, perm=[0, 3, 1, 2], output=e.image)
    return e.save(path)


def uint8(e, path):
    pixels = e.take(TensorProto.UINT8, e.batch, 3, e.size[1], e.size[0])
    e.before("Div", e.before("Cast", pixels, to=FLOAT), 255.0, output=e.image)
    return e.save(path)


def open_uint8_channels_last(e, path):
    pixels = e.take(TensorProto.UINT8, e.batch, "height", "width", 3)
    scaled = e.before("Div", e.before("Cast", pixels, to=FLOAT), 255.0)
    e.before("Transpose", scaled, perm=[0, 3, 1, 2], output=e.image)
    return e.save(path, metadata={"imgsz": str(list(e.size[::-1]))})


def torchvision(e, path):
    """One picture without a batch axis in, and as many rows as there are boxes out."""
    op = e.op
    e.before("Unsqueeze", e.take(FLOAT, 3, e.size[1], e.size[0]), [0], output=e.image)
    only_best = op("Mul", e.scores, op("Cast", op("Equal", e.scores, e.best), to=FLOAT))
    by_class = op("Transpose", only_best, perm=[0, 2, 1])
    kept = op("NonMaxSuppression", e.corners, by_class, [100], [0.45], [0.25])
    labels, anchors = (op("Gather", kept, np.array(n), axis=1) for n in (1, 2))
    boxes = op("Gather", op("Reshape", e.corners, [-1, 4]), anchors)
    scores = op("Gather", op("Reshape", e.best, [-1]), anchors)
    outputs = {"boxes": (boxes, "n", 4), "labels": (labels, "n"), "scores": (scores, "n")}
    return e.save(path, outputs, batched=False)


# Each layout, and the head that reads it.
READ = {
    transposed: "yolov8_transposed",
    transposed_fractions: "yolov8_transposed",
    fractions: "yolov8",
    deepstream_v8: "deepstream",
    deepstream_v5: "deepstream",
    boxes_and_scores: "boxes_and_scores",
    centres_and_scores: "centres_and_scores",
    yolov9: "yolov8",
    channels_last: "yolov8",
    uint8: "yolov8",
    open_uint8_channels_last: "yolov8",
    torchvision: "torchvision",
}


def grey(e, path):
    pixels = e.take(FLOAT, e.batch, 1, e.size[1], e.size[0])
    e.before("Concat", *[pixels] * 3, axis=1, output=e.image)
    return e.save(path, metadata=e.metadata | {"channels": "1"})


def landmarks(e, path):
    """YOLOv5-face: an objectness, five points in pixels, and one class."""
    points = [e.op("Slice", e.centred, [0], [2], [2])] * 5
    return e.save(
        path, {"out": (e.thrice(e.join(e.centred, e.best, *points, e.best)), 3 * e.anchors, 16)}
    )


def first_places_only(e, path, places, metadata):
    """An open batch, of which only the first places are filled in."""
    rows = e.op("Slice", e.raw, [0], [places], [0])
    rest = e.op("Mul", e.op("Slice", e.raw, [places], [1 << 30], [0]), 0.0)
    return e.save(path, {"out": (e.join(rows, rest, axis=0), 4 + e.classes, e.anchors)}, metadata)
