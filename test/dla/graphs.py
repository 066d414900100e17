"""Small ONNX models with seeded weights."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper


class Net:
    """`net.Relu(x)` adds a node and returns its result. Arrays among the inputs are constants."""

    def __init__(self, shape=(1, 3, 16, 16), opset=17, dtype=np.float32):
        self.shape, self.opset, self.dtype = shape, opset, dtype
        self.nodes, self.constants = [], []
        self.random = np.random.default_rng(1)

    def __getattr__(self, op):
        def add(*inputs, name=None, results=1, **attributes):
            name = name or f"{op}_{len(self.nodes)}"
            outputs = [f"{name}:{index}" for index in range(results)]
            names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
            self.nodes.append(helper.make_node(op, names, outputs, name, **attributes))
            return outputs if results > 1 else outputs[0]

        return add

    def constant(self, values):
        name = f"constant_{len(self.constants)}"
        if not isinstance(values, np.ndarray):
            values = np.asarray(values)
            values = values.astype(self.dtype if values.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(values, name))
        return name

    def weights(self, *shape):
        return (self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(self.dtype)

    def conv(self, x, before, after, side=1, stride=1, **attributes):
        weights, bias = self.weights(after, before, side, side), self.weights(after)
        attributes = {"pads": [side // 2] * 4, "strides": [stride] * 2, **attributes}
        return self.Conv(x, weights, bias, **attributes)

    def model(self, *outputs, **metadata):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        graph = helper.make_graph(
            self.nodes,
            "net",
            [helper.make_tensor_value_info("x", kind, self.shape)],
            [helper.make_tensor_value_info(name, kind, None) for name in outputs],
            self.constants,
        )
        domains = {node.domain for node in self.nodes} - {""}
        opsets = [
            helper.make_opsetid("", self.opset),
            *(helper.make_opsetid(d, 1) for d in domains),
        ]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        helper.set_model_props(model, metadata)
        return model


def run(model, x):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {session.get_inputs()[0].name: x})


def picture(shape, dtype=np.float32):
    """Not the values that a rewrite checks itself on."""
    return np.random.default_rng(7).normal(size=shape).astype(dtype)


def resized_by_sizes(**attributes):
    """As PyTorch exports `interpolate(x, size=skip.shape[2:])`."""
    net = Net(("batch", 3, "height", "width"))
    skip = net.conv("x", 3, 8)
    small = net.conv(skip, 8, 8, 3, stride=2)
    attributes = attributes or {
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "floor",
    }
    large = net.Resize(small, "", "", net.Shape(skip), name="up", **attributes)
    return net.model(net.conv(large, 8, 8, 3))


def yolo(classes=5, size=(96, 64), joined=False, score="Sigmoid", dtype=np.float32):
    """YOLOv8 in miniature, with its real tail. Older exports have boxes and classes `joined`."""
    width, height = size
    net = Net(("batch", 3, height, width), dtype=dtype)
    x = net.conv("x", 3, 8, 5, stride=4)
    boxes, scores, centres, strides = [], [], [], []
    for stride in (8, 16, 32):
        x = net.conv(x, 8, 8, 3, stride=2)
        x = net.Mul(x, net.Sigmoid(x))
        scores.append(net.conv(x, 8, classes, name=f"classes{stride}"))
        boxes.append(net.conv(x, 8, 64, name=f"boxes{stride}"))
        rows, columns = height // stride, width // stride
        centres += [(c + 0.5, r + 0.5) for r in range(rows) for c in range(columns)]
        strides += [float(stride)] * (rows * columns)

    def anchors(maps, channels):
        return net.Concat(*(net.Reshape(each, [0, channels, -1]) for each in maps), axis=2)

    if joined:
        levels = [net.Concat(*pair, axis=1) for pair in zip(boxes, scores, strict=True)]
        box, cls = net.Split(anchors(levels, 64 + classes), [64, classes], axis=1, results=2)
    else:
        box, cls = anchors(boxes, 64), anchors(scores, classes)
    bins = net.Softmax(net.Transpose(net.Reshape(box, [0, 4, 16, -1]), perm=[0, 2, 1, 3]), axis=1)
    sides = net.Conv(bins, np.arange(16, dtype=dtype).reshape(1, 16, 1, 1))
    before, after = net.Split(net.Reshape(sides, [0, 4, -1]), [2, 2], axis=1, results=2)
    grid = np.array(centres, dtype).T[np.newaxis].copy()
    low, high = net.Sub(grid, before), net.Add(grid, after)
    box = net.Concat(net.Div(net.Add(low, high), 2.0), net.Sub(high, low), axis=1)
    output = net.Concat(net.Mul(box, strides), getattr(net, score)(cls), axis=1, name="output")
    model = net.model(output)
    shape = ["batch", 4 + classes, len(strides)]
    kind = TensorProto.FLOAT16 if dtype == np.float16 else TensorProto.FLOAT
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(output, kind, shape))
    helper.set_model_props(model, {"names": repr([f"class {i}" for i in range(classes)])})
    return model


def focus(net, x, order=((0, 0), (1, 0), (0, 1), (1, 1)), merged=False):
    """As PyTorch exports it, with a Slice for each axis; a simplifier leaves them `merged`."""
    end = np.iinfo(np.int64).max

    def part(row, column):
        if merged:
            return net.Slice(x, [row, column], [end, end], [2, 3], [2, 2])
        return net.Slice(net.Slice(x, [row], [end], [2], [2]), [column], [end], [3], [2])

    return net.Concat(*(part(*each) for each in order), axis=1, name="focus")


def _declared(net, outputs, **metadata):
    """The model, with each output's sizes after the batch."""
    model = net.model(*outputs, **metadata)
    for info, sizes in zip(model.graph.output, outputs.values(), strict=True):
        kind = info.type.tensor_type.elem_type
        info.CopyFrom(helper.make_tensor_value_info(info.name, kind, ["batch", *sizes]))
    return model


def _cells(size, strides):
    """The column, row and stride of each."""
    width, height = size
    return np.array(
        [(c, r, s) for s in strides for r in range(height // s) for c in range(width // s)], float
    )


def yolox(classes=5, size=(128, 64), strides=(8, 16, 32), decoded=False, dtype=np.float32):
    """YOLOX in miniature, with its real Focus and tail. It lists its grids as `strides` are."""
    net = Net(("batch", 3, size[1], size[0]), dtype=dtype)
    x = net.Conv(focus(net, "x"), net.weights(8, 12, 3, 3) / 255, pads=[1] * 4, strides=[2, 2])
    maps = {}
    for stride in sorted(strides):
        x = net.conv(x, 8, 8, 3, stride=2)
        x = net.Mul(x, net.Sigmoid(x))
        boxes = net.conv(x, 8, 4, name=f"boxes{stride}")
        objectness = net.Sigmoid(net.conv(x, 8, 1, name=f"objectness{stride}"))
        scores = net.Sigmoid(net.conv(x, 8, classes, name=f"classes{stride}"))
        maps[stride] = net.Concat(boxes, objectness, scores, axis=1, name=f"map{stride}")
    flat = (net.Reshape(maps[stride], [0, 5 + classes, -1]) for stride in strides)
    table = net.Transpose(net.Concat(*flat, axis=2), perm=[0, 2, 1])
    cells = _cells(size, strides).astype(dtype)
    if decoded:
        offsets, logs, scores = net.Split(table, [2, 2, 1 + classes], axis=2, results=3)
        centres = net.Mul(net.Add(offsets, cells[:, :2]), cells[:, 2:])
        table = net.Concat(centres, net.Mul(net.Exp(logs), cells[:, 2:]), scores, axis=2)
    return _declared(net, {table: (len(cells), 5 + classes)})


EXTRAS = {"detect": 0, "segment": 6, "pose": 15, "obb": 1}


def yolo26(task="detect", classes=5, top=None, every_class=True, size=(96, 64), dtype=np.float32):
    """YOLO26 in miniature. With `top` it is end-to-end, and lists that many objects."""
    net = Net(("batch", 3, size[1], size[0]), dtype=dtype)
    cells = _cells(size, (8, 16, 32)).T.astype(dtype)
    centres = cells[:2] + 0.5
    count = EXTRAS[task]
    x = stem = net.conv("x", 3, 8, 5, stride=4)
    flat = {"boxes": [], "classes": [], "extras": []}
    for stride in (8, 16, 32):
        x = net.conv(x, 8, 8, 3, stride=2)
        x = net.Mul(x, net.Sigmoid(x))
        for role, channels, bias in (
            ("boxes", 4, 2),
            ("classes", classes, -3),
            ("extras", count, 0),
        ):
            if channels:
                weights = net.weights(channels, 8, 1, 1) * (4 if role == "classes" else 1)
                level = net.Conv(x, weights, np.full(channels, bias, dtype), name=f"{role}{stride}")
                flat[role].append(net.Reshape(level, [0, channels, -1]))
    before, after = net.Split(net.Concat(*flat["boxes"], axis=2), [2, 2], axis=1, results=2)
    scores = net.Sigmoid(net.Concat(*flat["classes"], axis=2))
    extras = [net.Concat(*flat["extras"], axis=2)] if count else []
    shift = net.Div(net.Sub(after, before), 2.0)
    if task == "obb":
        across = net.Concat(*net.Split(shift, [1, 1], axis=1, results=2)[::-1], axis=1)
        sine = net.Mul(net.Sin(*extras), [[-1.0], [1.0]])
        shift = net.Add(net.Mul(shift, net.Cos(*extras)), net.Mul(across, sine))
    if top and task != "obb":
        boxes = net.Concat(net.Sub(centres, before), net.Add(centres, after), axis=1)
    else:
        boxes = net.Concat(net.Add(centres, shift), net.Add(before, after), axis=1)
    boxes = net.Mul(boxes, cells[2])
    if task == "pose":
        places, seen = net.Split(net.Reshape(*extras, [0, 5, 3, -1]), [2, 1], axis=2, results=2)
        points = net.Concat(net.Mul(net.Add(places, centres), cells[2]), net.Sigmoid(seen), axis=2)
        extras = [net.Reshape(points, [0, count, -1])]
    if top:
        outputs = {
            _best_objects(net, boxes, scores, extras, classes, top, every_class): (top, 6 + count)
        }
    else:
        outputs = {
            net.Concat(boxes, scores, *extras, axis=1): (4 + classes + count, cells.shape[1])
        }
    if task == "segment":
        outputs[net.conv(stem, 8, count, name="prototypes")] = count, size[1] // 4, size[0] // 4
    names = repr([f"class {index}" for index in range(classes)])
    metadata = {"kpt_shape": "[5, 3]"} if task == "pose" else {}
    return _declared(net, outputs, task=task, names=names, end2end=str(bool(top)), **metadata)


def _best_objects(net, boxes, scores, extras, classes, top, every_class):
    """The best anchors, and then the best among all their classes."""

    def rows(table, places):
        by_anchor = net.Transpose(table, perm=[0, 2, 1])
        return net.GatherND(by_anchor, net.Unsqueeze(places, [2]), batch_dims=1)

    best, anchors = net.TopK(net.ReduceMax(scores, axes=[1], keepdims=0), [top], results=2)
    if every_class:
        best, pairs = net.TopK(net.Flatten(rows(scores, anchors)), [top], results=2)
        class_ids = net.Unsqueeze(net.Mod(pairs, classes), [2])
        anchors = net.GatherElements(anchors, net.Div(pairs, classes), axis=1)
    else:
        class_ids = rows(net.ArgMax(scores, axis=1), anchors)
    class_ids = net.Cast(class_ids, to=helper.np_dtype_to_tensor_dtype(np.dtype(net.dtype)))
    more = (rows(each, anchors) for each in extras)
    return net.Concat(rows(boxes, anchors), net.Unsqueeze(best, [2]), class_ids, *more, axis=2)
