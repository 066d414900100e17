"""The Focus that opens YOLOX and early YOLOv5s becomes a convolution.

It moves each 2x2 block of pixels into channels with slices of step 2, which the DLA does not have.
"""

from typing import NamedTuple

import numpy as np

from trt_infer_ros.models.onnx_graph.edit import GraphEdit
from trt_infer_ros.models.onnx_graph.view import Graph, Node
from trt_infer_ros.text import counted

SIDE = 2


class _Part(NamedTuple):
    """One pixel from each block of a tensor, in all its channels."""

    source: str
    row: int
    column: int


def focus_to_convolution(edit: GraphEdit) -> str:
    """The convolution takes the name of the Concat, and writes its tensor."""
    graph = edit.graph
    for node in graph.nodes:
        if not (parts := _joined_parts(graph, node)):
            continue
        source = parts[0].source
        channels = graph.shape(source)[1]
        weights = np.zeros((len(parts), channels, channels, SIDE, SIDE), graph.numpy_dtype(source))
        for filters, part in zip(weights, parts, strict=True):
            filters[:, :, part.row, part.column] = np.eye(channels)
        picker = edit.constant(f"{node.name}/weights", np.concatenate(list(weights)))
        window = {"kernel_shape": [SIDE, SIDE], "strides": [SIDE, SIDE]}
        edit.emit(node, "Conv", [source, picker], node.output, **window)
    if not edit.replaced:
        return ""
    return f"{counted(len(edit.replaced), 'Focus layer')} changed from slices to a 2x2 convolution"


def _joined_parts(graph: Graph, node: Node) -> list[_Part]:
    """What the node joins along the channels, if all of it is parts of one tensor."""
    if node.op != "Concat" or len(graph.shape(node.output)) != 4 or node.get("axis") % 4 != 1:
        return []
    parts = [part for name in node.proto.input if (part := _part(graph, name))]
    is_whole = len(parts) == len(node.proto.input)
    return parts if is_whole and len({part.source for part in parts}) == 1 else []


def _part(graph: Graph, name: str) -> _Part | None:
    slices: list[Node] = []
    while (node := graph.producer.get(name)) and _is_strided_slice(graph, node):
        slices.insert(0, node)
        name = node.input()
    shape = graph.shape(name)
    if len(shape) != 4 or shape[2] % SIDE or shape[3] % SIDE:
        return None
    kept = [range(size) for size in shape]
    for node in slices:
        starts, ends, steps = (graph.value(node.input(index)).tolist() for index in (1, 2, 4))
        axes = graph.value(node.input(3)).tolist() if node.input(3) else range(len(starts))
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            kept[axis] = kept[axis][start:end:step]
    row = kept[2].start
    column = kept[3].start
    wanted = [*map(range, shape[:2]), range(row, shape[2], SIDE), range(column, shape[3], SIDE)]
    is_in_block = 0 <= row < SIDE and 0 <= column < SIDE
    return _Part(name, row, column) if is_in_block and kept == wanted else None


def _is_strided_slice(graph: Graph, node: Node) -> bool:
    if node.op != "Slice" or not node.input(4) or graph.variable_inputs(node) != [node.input()]:
        return False
    return SIDE in graph.value(node.input(4))
