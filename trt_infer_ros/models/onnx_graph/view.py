"""A read-only view of an ONNX model: its nodes in order, their neighbours, constants and shapes."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trt_infer_ros.errors import ModelError

Shape = tuple[int, ...]
CONVOLUTIONS = frozenset({"Conv", "ConvTranspose"})
POOLS = frozenset({"MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"})
SIZE_OPS = frozenset({"Shape", "Size"})  # they read a tensor's sizes, and none of its values
_STANDARD_DOMAINS = ("", "ai.onnx")
_SHAPE_DATA_LIMIT = 64  # a constant with more values is a weight, which shape inference never reads


class Node:
    """One operation in a `Graph`. Tensors are given by their names."""

    def __init__(self, name: str, proto: onnx.NodeProto, activations: list[str]) -> None:
        self.name = name  # unique, even where the file's is empty or repeated
        self.proto = proto
        self.op_type = proto.op_type
        self.op = proto.op_type
        if proto.domain not in _STANDARD_DOMAINS:
            self.op = f"{proto.domain}.{proto.op_type}"
        self.reads = tuple(dict.fromkeys(tensors_read(proto)))
        self.writes = tuple(name for name in proto.output if name)
        self.activations = activations  # those that it reads; x * x has two

    def input(self, index: int = 0) -> str:
        """The name of an input, or "" for an optional one that is left out."""
        return self.proto.input[index] if index < len(self.proto.input) else ""

    @property
    def output(self) -> str:
        return self.proto.output[0]

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return {each.name: helper.get_attribute_value(each) for each in self.proto.attribute}

    def get(self, attribute: str, default: Any = None) -> Any:
        """An attribute's value, with bytes as text."""
        value = self.attributes.get(attribute, default)
        return value.decode(errors="replace") if isinstance(value, bytes) else value


class Graph:
    """A model's nodes in execution order. To change the model, use a `GraphEdit`.

    A constant is in `constants` and is not a node, however it was exported. An activation is a
    tensor that is computed from the values of an input, and not only from weights and sizes.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.opset = 0
        for opset in model.opset_import:
            if opset.domain in _STANDARD_DOMAINS:
                self.opset = max(self.opset, opset.version)
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self.inputs = [each for each in model.graph.input if each.name not in self.constants]
        self.outputs = names_of(model.graph.output)
        self.activations = set(names_of(self.inputs))
        self.nodes: list[Node] = []
        self.producer: dict[str, Node] = {}
        self.consumers: dict[str, list[Node]] = defaultdict(list)
        self._node_names: set[str] = set()
        for proto in _in_execution_order(list(model.graph.node)):
            self._add(proto)
        self.activation_nodes = [node for node in self.nodes if node.activations]

    def _add(self, proto: onnx.NodeProto) -> None:
        constant = None
        if proto.op_type == "Constant" and names_of(proto.attribute) == ["value"]:
            constant = proto.attribute[0].t
        elif proto.op_type == "Identity" and proto.input:
            constant = self.constants.get(proto.input[0])
        if constant is not None and proto.output[0] not in self.outputs:
            self.constants[proto.output[0]] = constant
            return
        name = unique(proto.name or "_".join([proto.op_type, *proto.output[:1]]), self._node_names)
        activations = []
        if proto.op_type not in SIZE_OPS:
            activations = [tensor for tensor in tensors_read(proto) if tensor in self.activations]
        node = Node(name, proto, activations)
        self.nodes.append(node)
        self.producer.update(dict.fromkeys(node.writes, node))
        for tensor in node.reads:
            self.consumers[tensor].append(node)
        if node.activations:
            self.activations.update(node.writes)

    def value(self, name: str) -> np.ndarray:
        """The values of a constant."""
        return numpy_helper.to_array(self.constants[name])

    def parents(self, node: Node) -> list[Node]:
        """The nodes whose outputs it reads."""
        return [self.producer[name] for name in node.reads if name in self.producer]

    def variable_inputs(self, node: Node) -> list[str]:
        """All that the node reads, except constants."""
        return [name for name in node.reads if name not in self.constants]

    def value_readers(self, activation: str) -> list[Node]:
        """The consumers of an activation, except those that read only its sizes."""
        return [node for node in self.consumers[activation] if node.activations]

    def downstream(self, tensors: Iterable[str], through: Callable[[Node], bool]) -> set[str]:
        """`tensors`, and the activations that they lead to through nodes that pass the test."""
        found = set(tensors)
        for node in self.activation_nodes:
            if not found.isdisjoint(node.activations) and through(node):
                found.update(node.writes)
        return found

    def upstream(self, tensors: Iterable[str], through: Callable[[Node], bool]) -> set[str]:
        """`tensors`, and the activations that lead to them through nodes that pass the test."""
        found = set(tensors)
        for node in reversed(self.activation_nodes):
            if not found.isdisjoint(node.writes) and through(node):
                found.update(node.activations)
        return found

    def silu_input(self, node: Node) -> str | None:
        """x, if the node is the product in x * sigmoid(x)."""
        if node.op_type == "Mul":
            for x, gate in (node.proto.input, node.proto.input[::-1]):
                sigmoid = self.producer.get(gate)
                if sigmoid and sigmoid.op_type == "Sigmoid" and sigmoid.input() == x:
                    return x
        return None

    def is_static(self, name: str) -> bool:
        """Whether all the tensor's sizes are known."""
        return name in self._shapes

    def shape(self, name: str) -> Shape:
        """A tensor's sizes; empty for a scalar, and for a tensor that is not static."""
        return self._shapes.get(name, ())

    def dtype(self, name: str) -> int:
        """A tensor's type, as a `TensorProto.DataType`."""
        if name not in self.types:
            return onnx.TensorProto.UNDEFINED
        return self.types[name].tensor_type.elem_type

    def numpy_dtype(self, name: str) -> np.dtype:
        return helper.tensor_dtype_to_np_dtype(self.dtype(name))

    @cached_property
    def _shapes(self) -> dict[str, Shape]:
        shapes = {}
        for name, kind in self.types.items():
            if not kind.tensor_type.HasField("shape"):
                continue
            dims = kind.tensor_type.shape.dim
            if all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims):
                shapes[name] = tuple(dim.dim_value for dim in dims)
        return shapes

    @cached_property
    def types(self) -> dict[str, onnx.TypeProto]:
        """From shape inference on a copy without weights. With them it takes seconds each time."""
        light = helper.make_model(
            helper.make_graph([node.proto for node in self.nodes], "shapes", self.inputs, []),
            opset_imports=self.model.opset_import,
            functions=self.model.functions,
        )
        for name, tensor in self.constants.items():
            light.graph.input.append(
                helper.make_tensor_value_info(name, tensor.data_type, list(tensor.dims))
            )
            if math.prod(tensor.dims) <= _SHAPE_DATA_LIMIT:
                light.graph.initializer.append(tensor)
                light.graph.initializer[-1].name = name
        try:
            inferred = onnx.shape_inference.infer_shapes(light).graph
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise ModelError(f"the ONNX graph is not valid: {error}\nExport it again.") from error
        return {each.name: each.type for each in (*inferred.input, *inferred.value_info)}


def names_of(parts: Iterable[Any]) -> list[str]:
    """The names of a graph's nodes, tensors or attributes."""
    return [part.name for part in parts]


def metadata_of(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def unique(wanted: str, taken: set[str]) -> str:
    """`wanted`, numbered if it is in `taken`, to which it is then added."""
    name = wanted
    number = 0
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    taken.add(name)
    return name


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """The bodies of an If or a Loop."""
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def tensors_read(node: onnx.NodeProto) -> Iterator[str]:
    """A node's inputs, and the outer tensors that the bodies of an If or a Loop use."""
    for name in node.input:
        if name:  # an optional input that is left out has none
            yield name
    for body in subgraphs(node):
        own = {*names_of(body.input), *names_of(body.initializer)}
        for inner in body.node:
            own.update(inner.output)
        for inner in body.node:
            for name in tensors_read(inner):
                if name not in own:
                    yield name


def _in_execution_order(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """ONNX requires this order, but some graph editors break it, and TensorRT accepts that."""
    made_by = {}
    for index, node in enumerate(nodes):
        made_by.update(dict.fromkeys(node.output, index))
    needs: dict[int, list[int]] = {}
    is_ordered = True
    for index, node in enumerate(nodes):
        needs[index] = [made_by[name] for name in tensors_read(node) if name in made_by]
        if max(needs[index], default=-1) >= index:
            is_ordered = False
    if is_ordered:
        return nodes
    try:
        return [nodes[index] for index in TopologicalSorter(needs).static_order()]
    except CycleError:
        raise ModelError("the ONNX graph has a cycle.\nExport it again.") from None
