"""A detector of colours that INT8 blinds, unless a join in its body stays in FP16."""

import cv2
import numpy as np
import onnx
from precision.graphs import Net
from support.models import colour_yolo, scene

SIZE = 64, 64


def fragile_yolo(path, *, sturdy_layers=3):
    """The join gives the picture the range of a tensor that is 1000 times as large."""
    model = onnx.load(colour_yolo(path, size=SIZE))
    net = Net()

    def copy(name, x, weights):
        return net.op("Conv", name, x, net.constant(weights[..., None, None]))

    loud = copy("loud", "images", 1000 * np.eye(3))
    quiet = copy("quiet", "images", np.eye(3))
    x = copy("pick", net.op("Concat", "join", quiet, loud, axis=1), np.eye(3, 6))
    for index in range(sturdy_layers):
        x = net.op("Relu", f"sturdy{index}/relu", copy(f"sturdy{index}", x, np.eye(3)))
    nodes = [*net.nodes, *model.graph.node]
    nodes[len(net.nodes)].input[0] = x
    graph = model.graph
    constants = [*net.constants, *graph.initializer]
    graph.CopyFrom(onnx.helper.make_graph(nodes, "fragile", graph.input, graph.output, constants))
    onnx.save(model, path)
    return path


def write_scenes(folder, count=12, *, empty=False):
    folder.mkdir()
    for n in range(count):
        boxes = {} if empty else {"red": (14, 14 + n, 30, 34 + n), "blue": (34, 20, 40 + n, 44)}
        cv2.imwrite(str(folder / f"{n}.png"), scene(*SIZE, **boxes))
    return folder
