"""Changes to an ONNX model."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, version_converter

from trt_infer_ros.errors import ModelError
from trt_infer_ros.models.onnx_graph.view import (
    Graph,
    Node,
    metadata_of,
    names_of,
    subgraphs,
    tensors_read,
    unique,
)


class GraphEdit:
    """Collects changes to a graph. `apply` makes them in a new model, and leaves the old one."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.inputs = list(graph.inputs)
        self.outputs = list(graph.outputs)
        self.constants = dict(graph.constants)
        self.replaced: dict[Node, list[onnx.NodeProto]] = {}  # an empty list removes the node
        self.aliases: dict[str, str] = {}  # nodes that read a key will read its value instead
        self.scale_sources: dict[str, str] = {}  # each new activation, and one of the same range
        # Turns the new model's outputs into the old one's, so that they can be compared.
        self.restore: Callable[[list[np.ndarray]], list[np.ndarray]] = list
        self._nodes = set(names_of(graph.nodes))
        self._tensors = {*graph.producer, *graph.constants, *names_of(graph.inputs)}

    @property
    def changes_anything(self) -> bool:
        return bool(self.replaced or self.aliases) or self.outputs != self.graph.outputs

    def constant(self, name: str, values: np.ndarray) -> str:
        """Adds a constant. Returns its name, which is numbered if `name` is taken."""
        name = unique(name, self._tensors)
        self.constants[name] = numpy_helper.from_array(values, name)
        return name

    def tensor(self, name: str, *, like: str) -> str:
        """A name for a new activation, whose values span the same range as those of `like`."""
        name = unique(name, self._tensors)
        self.scale_sources[name] = like
        return name

    def emit(self, old: Node, op: str, inputs: Sequence[str], output: str, **attrs: Any) -> str:
        """Adds a node in the place of `old`. The first such node gets the name of `old`."""
        name = old.name
        if old in self.replaced:
            name = unique(f"{old.name}/{op}", self._nodes)
        node = helper.make_node(op, inputs, [output], name, **attrs)
        self.replaced.setdefault(old, []).append(node)
        return output

    def replace_with_constant(self, tensor: str, values: np.ndarray) -> None:
        """Gives a tensor fixed values, and removes the node that computed it."""
        self.constants[tensor] = numpy_helper.from_array(values, tensor)
        self.replaced[self.graph.producer[tensor]] = []

    def apply(self) -> onnx.ModelProto:
        """The edited model, sorted, and without the nodes and constants that no output needs."""
        old = self.graph.model
        model = onnx.ModelProto(
            ir_version=max(old.ir_version, 4),  # before 4, every weight is also an input
            opset_import=old.opset_import,
            functions=old.functions,
            metadata_props=old.metadata_props,
            producer_name=old.producer_name,
        )
        needed = set(self.outputs)
        kept = []
        for node in reversed(self.graph.nodes):
            for original in reversed(self.replaced.get(node, [node.proto])):
                if needed.isdisjoint(original.output):
                    continue
                proto = copy.deepcopy(original)
                if node not in self.replaced:
                    proto.name = node.name
                _rename_inputs(proto, self.aliases)
                needed.update(tensors_read(proto))
                kept.append(proto)
        graph = model.graph
        graph.name = old.graph.name or "model"
        graph.node.extend(reversed(kept))
        graph.input.extend(self.inputs)
        declared = {each.name: each for each in old.graph.output}
        for name in self.outputs:
            graph.output.append(declared.get(name, onnx.ValueInfoProto(name=name)))
        graph.sparse_initializer.extend(old.graph.sparse_initializer)
        for name, tensor in self.constants.items():
            if name in needed:
                graph.initializer.add().CopyFrom(tensor)
                graph.initializer[-1].name = name
        return model

    def apply_with_shapes(self) -> onnx.ModelProto:
        """As `apply`, and the model states each static shape and the types of new outputs."""
        model = self.apply()
        graph = Graph(model)
        for output in model.graph.output:
            if graph.is_static(output.name) or not output.HasField("type"):
                output.type.CopyFrom(graph.types[output.name])
        for name in graph.producer:
            if graph.is_static(name) and name not in self.outputs:
                model.graph.value_info.add(name=name, type=graph.types[name])
        return model


def with_opset(graph: Graph, lowest: int) -> Graph:
    """The graph itself if its operator set is at least `lowest`, else a converted copy."""
    if graph.opset >= lowest:
        return graph
    try:
        raised = version_converter.convert_version(graph.model, lowest)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise ModelError(
            f"the model has opset {graph.opset} and cannot be raised to {lowest}: {error}\n"
            f"Export it again with opset {lowest}."
        ) from error
    needed = helper.find_min_ir_version_for([helper.make_opsetid("", lowest)])
    raised.ir_version = max(graph.model.ir_version, needed)
    del raised.metadata_props[:]
    raised.metadata_props.extend(graph.model.metadata_props)
    return Graph(raised)


def add_metadata(proto: onnx.ModelProto, key: str, value: str) -> None:
    """In place. It replaces an earlier value."""
    helper.set_model_props(proto, metadata_of(proto) | {key: value})


def name_nodes(proto: onnx.ModelProto) -> None:
    """Makes the names of nodes unique, in place. Cache keys depend on the exact result."""
    taken = set(names_of(proto.graph.node))
    seen = {""}
    for node in proto.graph.node:
        if node.name in seen:
            # Named after its output, a node is called the same however the graph is rewritten.
            name = f"{node.op_type}_{node.output[0]}"
            while name in taken:
                name += "_"
            node.name = name
            taken.add(name)
        seen.add(node.name)


def _rename_inputs(node: onnx.NodeProto, names: Mapping[str, str]) -> None:
    node.input[:] = [names.get(name, name) for name in node.input]
    for body in subgraphs(node):
        own = {*names_of(body.input), *names_of(body.initializer)}
        outer_names = {old: new for old, new in names.items() if old not in own}
        for inner in body.node:
            _rename_inputs(inner, outer_names)
