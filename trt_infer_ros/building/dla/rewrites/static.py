"""Fixes the input's shape and precomputes what depends on it. The DLA has no dynamic shapes."""

import copy

import numpy as np
import onnx
from onnx import helper

from trt_infer_ros.building.dla.reference import UnsupportedGraphError, evaluate
from trt_infer_ros.errors import ModelError
from trt_infer_ros.models.model import image_input
from trt_infer_ros.models.onnx_file import read_signature
from trt_infer_ros.models.onnx_graph.edit import GraphEdit
from trt_infer_ros.models.onnx_graph.view import SIZE_OPS, Graph, Node, Shape

# Q/DQ nodes carry INT8 scales, and the rest give something new on each run.
_NEVER_FOLDED = ("QuantizeLinear", "DequantizeLinear", "Random", "Multinomial", "Bernoulli")


def make_static(proto: onnx.ModelProto, shape: Shape) -> onnx.ModelProto:
    """The model for one input shape, with its constants folded and every node uniquely named."""
    image = image_input(read_signature(proto))
    if any(size not in (None, wanted) for size, wanted in zip(image.shape, shape, strict=True)):
        raise ModelError(
            f"the model's input is fixed as {image}, and cannot be {list(shape)}.\n"
            "Set max_batch and input_size to match, or export the model with dynamic axes."
        )
    edit = GraphEdit(Graph(proto))
    dtype = edit.inputs[0].type.tensor_type.elem_type
    edit.inputs = [helper.make_tensor_value_info(image.name, dtype, shape)]
    # Each round of folding lets shape inference find more shapes.
    while True:
        model = edit.apply_with_shapes()
        edit = GraphEdit(Graph(model))
        _bypass_identities(edit)
        _fold_shapes(edit)
        _fold_constants(edit)
        if not edit.changes_anything:
            return model


def _bypass_identities(edit: GraphEdit) -> None:
    for node in edit.graph.nodes:
        if node.op in ("Identity", "Dropout") and edit.graph.consumers[node.output]:
            edit.aliases[node.output] = edit.aliases.get(node.input(), node.input())


def _fold_shapes(edit: GraphEdit) -> None:
    for node in edit.graph.nodes:
        if node.op in SIZE_OPS and edit.graph.is_static(node.input()):
            sizes = np.array(edit.graph.shape(node.input()), np.int64)
            sizes = sizes[node.get("start") : node.get("end")]
            if node.op == "Size":
                sizes = np.array(sizes.prod())
            edit.replace_with_constant(node.output, sizes)


def _fold_constants(edit: GraphEdit) -> None:
    known = set(edit.constants)
    nodes = []
    for node in edit.graph.nodes:
        if node not in edit.replaced and _is_foldable(node) and known.issuperset(node.reads):
            known.update(node.writes)
            nodes.append(node)
    if not nodes:
        return
    # Only what the rest of the graph reads: a result in between may be a sequence.
    inside = set(nodes)
    results = []
    for node in nodes:
        for name in node.writes:
            if name in edit.outputs or not inside.issuperset(edit.graph.consumers[name]):
                results.append(name)
    part = copy.copy(edit)
    part.inputs = []
    part.outputs = results
    try:
        values = evaluate(part.apply(), {})
    except UnsupportedGraphError:
        return  # TensorRT folds them itself; only the prediction is less exact
    if all(isinstance(value, np.ndarray) for value in values):
        for name, value in zip(results, values, strict=True):
            edit.replace_with_constant(name, value)


def _is_foldable(node: Node) -> bool:
    return onnx.defs.has(node.op) and not node.op.startswith(_NEVER_FOLDED)
