"""Models that state their INT8 scales in QuantizeLinear and DequantizeLinear nodes."""

import copy
from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from trt_infer_ros.building.precision.scales import INT8_MAX, Scales, propagate
from trt_infer_ros.errors import ModelError
from trt_infer_ros.models.onnx_graph.edit import GraphEdit, with_opset
from trt_infer_ros.models.onnx_graph.view import CONVOLUTIONS, Graph, Node

QUANTIZE = "QuantizeLinear"
DEQUANTIZE = "DequantizeLinear"
# A pruned channel still needs a scale, and one that survives conversion to FP16.
_MIN_SCALE = 2.0**-20


def has_qdq(proto: onnx.ModelProto) -> bool:
    """Whether the model has a QuantizeLinear or a DequantizeLinear node."""
    return any(node.op_type in (QUANTIZE, DEQUANTIZE) for node in proto.graph.node)


class QdqEdit(GraphEdit):
    """Puts Q/DQ pairs before the inputs of nodes. All readers of a tensor share one pair."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        graph = Graph(proto)
        is_half = graph.inputs[0].type.tensor_type.elem_type == TensorProto.FLOAT16
        opset = 19 if is_half else 13
        super().__init__(with_opset(graph, opset))
        self._dtype = np.float16 if is_half else np.float32
        self._paired: set[str] = set()

    def round_input(self, node: Node, index: int, scale: np.ndarray | float, **axis: Any) -> None:
        """Makes the node read that input through a Q/DQ pair."""
        name = node.input(index)
        middle = f"{name}/quantized"
        rounded = f"{name}/dequantized"
        steps = self.replaced.setdefault(node, [copy.deepcopy(node.proto)])
        steps[-1].name = node.name
        steps[-1].input[index] = rounded
        if name in self._paired:
            return
        self._paired.add(name)
        scale = np.asarray(np.maximum(scale, _MIN_SCALE), self._dtype)
        zero = np.zeros(scale.shape, np.int8)
        parameters = [self.constant(f"{name}/scale", scale), self.constant(f"{name}/zero", zero)]
        for op, source, result in (QUANTIZE, name, middle), (DEQUANTIZE, middle, rounded):
            step = helper.make_node(op, [source, *parameters], [result], f"{name}/{op}", **axis)
            steps.insert(-1, step)

    def round_weights(self, convolution: Node) -> None:
        """Each output channel has a scale of its own, as TensorRT gives it."""
        if convolution.input(1) in self.graph.constants:
            axis = 0 if convolution.op_type == "Conv" else 1
            scales = weight_scales(self.graph.value(convolution.input(1)), axis)
            self.round_input(convolution, 1, scales, axis=axis)


def weight_scales(weights: np.ndarray, axis: int = 0) -> np.ndarray:
    """An INT8 scale for each channel along `axis`."""
    channels = np.moveaxis(weights, axis, 0).reshape(weights.shape[axis], -1)
    return np.maximum(np.abs(channels).max(axis=1) / INT8_MAX, _MIN_SCALE)


def insert_qdq(proto: onnx.ModelProto, scales: Scales, nodes: Set[str]) -> onnx.ModelProto:
    """For a GPU: a copy in which the convolutions among `nodes` have INT8 inputs and weights.

    Outputs get no Q/DQ pair and skip connections are quantised, so that TensorRT can fuse each
    convolution with its addition and activation. It moves the pairs across pools and joins itself.
    """
    edit = QdqEdit(proto)
    graph = edit.graph
    for node in graph.activation_nodes:
        if node.name not in nodes:
            continue
        x = node.input(0)
        if node.op_type in CONVOLUTIONS and x in scales and node.input(1) in graph.constants:
            edit.round_input(node, 0, scales[x])
            edit.round_weights(node)
        elif node.op_type == "Add" and len(node.activations) == 2:
            shared = [len(graph.value_readers(name)) > 1 for name in node.activations]
            skip = 0 if shared == [True, False] else 1
            if node.input(skip) in scales:
                edit.round_input(node, skip, scales[node.input(skip)])
    return edit.apply()


def strip_qdq(proto: onnx.ModelProto) -> tuple[onnx.ModelProto, Scales]:
    """The float model and its scales, for a DLA, which takes no Q/DQ nodes."""
    edit = GraphEdit(Graph(proto))
    sources: dict[str, str] = {}  # for the output of each Q or DQ, the float tensor behind it
    scales: Scales = {}
    for node in edit.graph.nodes:
        if node.op_type not in (QUANTIZE, DEQUANTIZE):
            continue
        if node.input() in edit.constants:
            edit.replace_with_constant(node.output, _fold(node, edit.constants))
            continue
        source = sources.get(node.input(), node.input())
        sources[node.output] = source
        if node.op_type == QUANTIZE and node.output not in edit.outputs:
            scales[source] = max(scales.get(source, 0), _activation_scale(node, edit.constants))
        elif node.op_type == QUANTIZE or node.input() not in sources:
            raise _refused(node, "passes integers to or from the outside")
        if node.output in edit.outputs:
            name = f"{node.output}/Identity"
            edit.replaced[node] = [helper.make_node("Identity", [source], [node.output], name)]
        else:
            edit.aliases[node.output] = source
    model = edit.apply()
    activations = Graph(model).activations
    scales = {name: scale for name, scale in scales.items() if name in activations}
    return model, propagate(model, scales)


def _scale_and_zero_point(
    node: Node, constants: Mapping[str, TensorProto]
) -> tuple[np.ndarray, np.ndarray]:
    names = [name for name in node.proto.input[1:] if name]
    if not all(name in constants for name in names):
        raise _refused(node, "computes its scale while it runs")
    has_zero_point = len(names) > 1
    if has_zero_point:
        kind = constants[names[1]].data_type
    elif node.op_type == QUANTIZE and node.get("output_dtype"):
        kind = node.get("output_dtype")
    else:
        kind = TensorProto.UINT8
    integers = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT32)
    if kind not in integers or node.get("block_size"):
        raise _refused(node, f"quantises to {TensorProto.DataType.Name(kind)} or in blocks")
    scale = numpy_helper.to_array(constants[names[0]])
    if has_zero_point:
        return scale, numpy_helper.to_array(constants[names[1]])
    return scale, np.zeros((), helper.tensor_dtype_to_np_dtype(kind))


def _activation_scale(node: Node, constants: Mapping[str, TensorProto]) -> float:
    scale, zero = _scale_and_zero_point(node, constants)
    if scale.size != 1:
        raise _refused(node, "has a scale for each channel of an activation")
    # A wider range would be wrong: exporters remove a ReLU when the asymmetric range does its job.
    symmetric_zero = 0 if zero.dtype == np.int8 else 128
    if zero.item() != symmetric_zero:
        raise _refused(node, f"is asymmetric ({zero.dtype}, zero point {zero.item()})")
    return float(scale.item())


def _fold(node: Node, constants: Mapping[str, TensorProto]) -> np.ndarray:
    """The output of a Q or DQ node whose input is constant weights."""
    values = numpy_helper.to_array(constants[node.input()])
    scale, zero = _scale_and_zero_point(node, constants)
    shape = [1] * values.ndim
    if scale.size > 1:
        shape[node.get("axis", 1)] = -1
    scale = scale.reshape(shape)
    zero = zero.reshape(shape)
    if node.op_type == DEQUANTIZE:
        return np.asarray((values.astype(np.float32) - zero) * scale, scale.dtype)
    limits = np.iinfo(zero.dtype)
    levels = np.rint(values / scale) + zero
    return np.asarray(np.clip(levels, limits.min, limits.max), zero.dtype)


def _refused(node: Node, cause: str) -> ModelError:
    return ModelError(
        f"a DLA cannot run this model: the {node.op_type} of '{node.input()}' {cause}.\n"
        "Export it with symmetric INT8 scales, or give the float model and set calibration."
    )
