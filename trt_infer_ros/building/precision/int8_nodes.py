"""Which nodes run in INT8: the body, which is the convolutional part before the heads."""

import json
from collections.abc import Sequence, Set

import onnx

from trt_infer_ros.building.precision.scales import Scales
from trt_infer_ros.models.onnx_graph.edit import add_metadata
from trt_infer_ros.models.onnx_graph.view import CONVOLUTIONS, Graph, Node, metadata_of
from trt_infer_ros.models.signature import FP16_NODES, KEEP_FP16

# fmt: off
# Activations, pools and joins. Between INT8 convolutions, they run in INT8 too.
_BETWEEN_CONVOLUTIONS = frozenset({
    "BatchNormalization", "Relu", "LeakyRelu", "PRelu", "Clip", "Sigmoid", "HardSigmoid",
    "HardSwish", "Tanh", "Softplus", "Mish", "Add", "Sum", "Sub", "Mul", "Max", "Concat", "Split",
    "Slice", "Pad", "MaxPool", "Resize", "Upsample", "Identity",
})
# fmt: on
# A mean is much smaller than its input, but a DLA would give both the same range.
_AVERAGES = frozenset({"AveragePool", "GlobalAveragePool", "ReduceMean"})
_PRODUCTS = frozenset({"MatMul", "Gemm", "Einsum", "Attention"})
_REARRANGING = frozenset({"Reshape", "Flatten", "Transpose", "Split", "Slice", "Gather"})


def int8_nodes(proto: onnx.ModelProto) -> set[str]:
    """The body's convolutions, and the activations, pools and joins that follow them.

    These stay out of INT8: the last convolution of each head and all after it, whose rounding
    errors would go straight into the result; attention and its projections; dense layers, also
    when written as convolutions; nodes with a name prefix listed in the metadata `keep_fp16`; and
    those given to `keep_in_fp16`.
    """
    graph = Graph(proto)
    nodes = graph.activation_nodes
    sensitive = _attention_projections(graph)
    sensitive |= {node for node in nodes if _is_dense_convolution(graph, node)}

    def is_body(node: Node) -> bool:
        return node.op_type not in _PRODUCTS and node.op_type != "Softmax" and node not in sensitive

    def is_between(node: Node) -> bool:
        return node.op_type in _BETWEEN_CONVOLUTIONS

    fed = graph.downstream((info.name for info in graph.inputs), is_body)
    convolutions = []
    convolved = set()
    averaged = set()
    for node in nodes:
        if node.op_type in CONVOLUTIONS and node.input() in fed:
            convolutions.append(node)
            convolved.add(node.input())
        elif node.op_type in _AVERAGES:
            averaged.add(node.input())
    features = graph.upstream(convolved | averaged, is_between)
    inner = features | graph.upstream(convolved, is_body)
    chosen = []
    for node in convolutions:
        if is_body(node) and node.output in inner and len(node.activations) == 1:
            chosen.append(node)
    between = features & graph.downstream((node.output for node in chosen), is_between)
    for node in nodes:
        if is_between(node) and not between.isdisjoint(node.writes):
            chosen.append(node)
    prefixes = _fp16_prefixes(proto)
    names = {node.name for node in chosen if not node.name.startswith(prefixes)}
    return names - kept_in_fp16(proto)


def _fp16_prefixes(proto: onnx.ModelProto) -> tuple[str, ...]:
    stated = metadata_of(proto).get(KEEP_FP16, "")
    return tuple(prefix.strip() for prefix in stated.split(",") if prefix.strip())


def kept_in_fp16(proto: onnx.ModelProto) -> set[str]:
    """The nodes that `keep_in_fp16` has noted in the model."""
    return set(json.loads(metadata_of(proto).get(FP16_NODES, "[]")))


def keep_in_fp16(proto: onnx.ModelProto, names: Sequence[str]) -> None:
    """Notes nodes in the model itself, so that the choice lasts through rewrites and saving."""
    if names:
        add_metadata(proto, FP16_NODES, json.dumps(names))


def int8_tensors(proto: onnx.ModelProto, nodes: Set[str]) -> list[str]:
    """The network's input, then each activation that `nodes` read or write."""
    graph = Graph(proto)
    names = [graph.inputs[0].name]
    for node in graph.activation_nodes:
        if node.name in nodes:
            names.extend(node.activations)
            names.extend(node.writes)
    return list(dict.fromkeys(names))


def with_scales(proto: onnx.ModelProto, scales: Scales, nodes: Set[str]) -> set[str]:
    """Those of `nodes` that have a scale for all that they read and write."""
    scaled = set()
    for node in Graph(proto).activation_nodes:
        if node.name in nodes and scales.keys() >= {*node.activations, *node.writes}:
            scaled.add(node.name)
    return scaled


def _attention_projections(graph: Graph) -> set[Node]:
    """The convolutions that make queries, keys and values."""
    factors: list[str] = []
    for node in graph.nodes:
        if node.op_type in _PRODUCTS and len(node.activations) > 1:
            factors.extend(node.activations)
    sources = graph.upstream(factors, _rearranges_or_scales)
    return {node for node in graph.nodes if node.op_type in CONVOLUTIONS and node.output in sources}


def _rearranges_or_scales(node: Node) -> bool:
    return node.op_type in _REARRANGING or (node.op_type == "Mul" and len(node.activations) == 1)


def _is_dense_convolution(graph: Graph, node: Node) -> bool:
    """Whether it convolves a 1x1 map, as in a classifier's last layers or a channel gate."""
    if node.op_type != "Conv" or node.input() not in graph.types:
        return False
    dims = graph.types[node.input()].tensor_type.shape.dim
    return [dim.dim_value for dim in dims[2:]] == [1, 1]
