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
        parts = _joined_parts(graph, node)
        if not parts:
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
    parts: list[_Part] = []
    for name in node.proto.input:
        part = _part(graph, name)
        if part is None or (parts and part.source != parts[0].source):
            return []
        parts.append(part)
    return parts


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
        starts = graph.value(node.input(1)).tolist()
        ends = graph.value(node.input(2)).tolist()
        steps = graph.value(node.input(4)).tolist()
        axes = list(range(len(starts)))
        if node.input(3):
            axes = graph.value(node.input(3)).tolist()
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
            kept[axis] = kept[axis][start:end:step]
    row = kept[2].start
    column = kept[3].start
    batch, channels, height, width = shape
    wanted = [range(batch), range(channels), range(row, height, SIDE), range(column, width, SIDE)]
    is_in_block = 0 <= row < SIDE and 0 <= column < SIDE
    if not is_in_block or kept != wanted:
        return None
    return _Part(name, row, column)


def _is_strided_slice(graph: Graph, node: Node) -> bool:
    if node.op != "Slice" or not node.input(4) or graph.variable_inputs(node) != [node.input()]:
        return False
    return SIDE in graph.value(node.input(4))
