"""Dense layers on a flattened feature map become convolutions on the map itself.

The flattening, which the DLA cannot do, moves behind them. Dense layers on sequences, as in a
transformer, are left alone: the layers around them are on the GPU anyway.
"""

import math
from typing import NamedTuple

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


class _Map(NamedTuple):
    """The 4-D form of a flat tensor."""

    name: str
    shape: tuple[int, ...]


def dense_to_convolutions(edit: GraphEdit) -> str:
    """Changes the dense layers that fit the DLA, and says how many they are."""
    conversion = _Conversion(edit)
    for node in edit.graph.nodes:
        if node.op in _RESHAPES:
            conversion.follow_reshape(node)
        elif node.op in ("Gemm", "MatMul"):
            conversion.convert_dense(node)
        elif node.op in (*_ACTIVATIONS, "Mul", "Add"):
            conversion.convert_elementwise(node)
    if not conversion.count:
        return ""
    return f"{counted(conversion.count, 'dense layer')} changed to convolution"


class _Conversion:
    """Is given the nodes in running order, and keeps each flat tensor's 4-D form."""

    def __init__(self, edit: GraphEdit) -> None:
        self.count = 0  # of the dense layers that are changed
        self._edit = edit
        self._graph = edit.graph
        self._maps: dict[str, _Map] = {}  # by the flat tensor's name
        self._converted: set[str] = set()  # the flat tensors that are now computed in 4-D

    def follow_reshape(self, node: Node) -> None:
        graph = self._graph
        source = node.input()
        result = graph.shape(node.output)
        known = self._maps.get(source)
        if known and source in self._converted and result == known.shape:
            # Back to 4-D, as in squeeze-and-excitation.
            self._edit.aliases[node.output] = known.name
        elif known and result[:1] == known.shape[:1]:
            self._maps[node.output] = known
        elif _is_dla_map(graph, source) and result[:1] == graph.shape(source)[:1]:
            self._maps[node.output] = _Map(source, graph.shape(source))

    def convert_dense(self, node: Node) -> None:
        edit = self._edit
        source = self._maps.get(node.input())
        result = self._graph.shape(node.output)
        if source is None or not _is_flat_dla_layer(self._graph, node):
            return
        if not _fits_the_dla(source.shape, result[1]):
            return
        parameters = _parameters(self._graph, node)
        if parameters is None:
            return
        weight, bias, last = parameters
        inputs = [
            source.name,
            edit.constant(f"{node.name}/weight", weight.reshape(-1, *source.shape[1:])),
            edit.constant(f"{node.name}/bias", bias),
        ]
        as_map = _emit_4d(edit, node, "Conv", inputs, last.output, kernel_shape=source.shape[2:])
        if last is not node:
            edit.replaced[last] = []
        self._maps[last.output] = _Map(as_map, (*result, 1, 1))
        self._converted.add(last.output)
        self.count += 1

    def convert_elementwise(self, node: Node) -> None:
        graph = self._graph
        if node in self._edit.replaced or not _is_flat_dla_layer(graph, node):
            return
        operands = node.reads if node.op in ("Mul", "Add") else [node.input()]
        for name in operands:
            if name not in self._converted or graph.shape(name) != graph.shape(node.output):
                return
        inputs = list(node.proto.input)
        for index, name in enumerate(inputs):
            if name in operands:
                inputs[index] = self._maps[name].name
        as_map = _emit_4d(self._edit, node, node.op, inputs, node.output, **node.attributes)
        self._maps[node.output] = _Map(as_map, self._maps[node.input()].shape)
        self._converted.add(node.output)


def _is_flat_dla_layer(graph: Graph, node: Node) -> bool:
    if len(graph.shape(node.input())) != 2 or len(graph.shape(node.output)) != 2:
        return False
    return not broken_rule(graph, node, int8=False)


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
    if not node.get("transB"):
        weight = weight.T
    weight = weight * node.get("alpha", 1)
    bias = node.input(2)
    last = node
    readers = graph.consumers[node.output]
    only_add_reads = len(readers) == 1 and readers[0].op == "Add"
    if not bias and node.output not in graph.outputs and only_add_reads:
        constants = [name for name in readers[0].reads if name in graph.constants]
        if constants and graph.shape(constants[0]) in ((len(weight),), (1, len(weight))):
            bias = constants[0]
            last = readers[0]
    if not bias:
        return weight, np.zeros(len(weight), weight.dtype), last
    if math.prod(graph.shape(bias)[:-1]) != 1:
        return None
    values = graph.value(bias).reshape(-1)
    if last is node:
        values = values * node.get("beta", 1)
    return weight, np.broadcast_to(values, len(weight)).astype(weight.dtype), last
