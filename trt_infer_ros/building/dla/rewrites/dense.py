"""Dense layers on a flattened feature map become convolutions on the map itself.

The flattening, which the DLA cannot do, moves behind them. Dense layers on sequences, as in a
transformer, are left alone: the layers around them are on the GPU anyway.
"""

import math

import numpy as np

from trt_infer_ros.building.dla.rules import (
    BUFFER_BANKS,
    MAX_KERNEL,
    MAX_SIZE,
    broken_rule,
    buffer_banks,
)
from trt_infer_ros.models.onnx_graph.edit import GraphEdit
from trt_infer_ros.models.onnx_graph.view import Graph, Node
from trt_infer_ros.text import counted

_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_ACTIVATIONS = ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Clip", "BatchNormalization")


def dense_to_convolutions(edit: GraphEdit) -> str:
    graph, count = edit.graph, 0
    maps: dict[str, tuple[str, tuple[int, ...]]] = {}  # a flat tensor's 4-D form, and its shape
    converted: set[str] = set()
    for node in graph.nodes:
        x, result = node.input(), graph.shape(node.output)
        if node.op in _RESHAPES and x in converted and result == maps[x][1]:
            edit.aliases[node.output] = maps[x][0]  # back to 4-D, as in squeeze-and-excitation
        elif node.op in _RESHAPES and x in maps and result[:1] == maps[x][1][:1]:
            maps[node.output] = maps[x]
        elif node.op in _RESHAPES and _is_dla_map(graph, x) and result[:1] == graph.shape(x)[:1]:
            maps[node.output] = x, graph.shape(x)
        elif len(result) != 2 or len(graph.shape(x)) != 2 or broken_rule(graph, node, int8=False):
            continue
        elif node.op in ("Gemm", "MatMul") and x in maps and _fits_the_dla(maps[x][1], result[1]):
            if (parameters := _parameters(graph, node)) is None:
                continue
            weight, bias, last = parameters
            source, shape = maps[x]
            weights = edit.constant(f"{node.name}/weight", weight.reshape(-1, *shape[1:]))
            inputs = [source, weights, edit.constant(f"{node.name}/bias", bias)]
            as_map = _emit_4d(edit, node, "Conv", inputs, last.output, kernel_shape=shape[2:])
            if last is not node:
                edit.replaced[last] = []
            maps[last.output] = as_map, (*result, 1, 1)
            converted.add(last.output)
            count += 1
        elif node.op in (*_ACTIVATIONS, "Mul", "Add") and node not in edit.replaced:
            operands = node.reads if node.op in ("Mul", "Add") else [x]
            if all(each in converted and graph.shape(each) == result for each in operands):
                inputs = [maps[each][0] if each in operands else each for each in node.proto.input]
                as_map = _emit_4d(edit, node, node.op, inputs, node.output, **node.attributes)
                maps[node.output] = as_map, maps[x][1]
                converted.add(node.output)
    return f"{counted(count, 'dense layer')} changed to convolution" if count else ""


def _emit_4d(
    edit: GraphEdit, node: Node, op: str, inputs: list[str], flat: str, **attrs: object
) -> str:
    """The 4-D node, and a Flatten that is dropped again if nothing reads the flat tensor."""
    as_map = edit.emit(node, op, inputs, edit.tensor(f"{flat}/map", like=flat), **attrs)
    edit.emit(node, "Flatten", [as_map], flat)
    return as_map


def _is_dla_map(graph: Graph, name: str) -> bool:
    source = graph.producer.get(name)
    on_dla = source is not None and not broken_rule(graph, source, int8=False)
    return on_dla and len(graph.shape(name)) == 4


def _fits_the_dla(shape: tuple[int, ...], features: int) -> bool:
    banks = buffer_banks(shape, shape[2:], 1, int8=False)
    return max(shape[2:]) <= MAX_KERNEL and features <= MAX_SIZE and banks <= BUFFER_BANKS


def _parameters(graph: Graph, node: Node) -> tuple[np.ndarray, np.ndarray, Node] | None:
    """Weights [out, in], bias [out], and the layer's last node: a MatMul's bias is an Add."""
    weight = graph.value(node.input(1))
    weight = (weight if node.get("transB") else weight.T) * node.get("alpha", 1)
    bias, last = node.input(2), node
    readers = graph.consumers[node.output]
    if not bias and node.output not in graph.outputs and [each.op for each in readers] == ["Add"]:
        constants = [name for name in readers[0].reads if name in graph.constants]
        if constants and graph.shape(constants[0]) in ((len(weight),), (1, len(weight))):
            bias, last = constants[0], readers[0]
    if not bias:
        return weight, np.zeros(len(weight), weight.dtype), last
    if math.prod(graph.shape(bias)[:-1]) != 1:
        return None
    values = graph.value(bias).reshape(-1) * (node.get("beta", 1) if last is node else 1)
    return weight, np.broadcast_to(values, len(weight)).astype(weight.dtype), last
