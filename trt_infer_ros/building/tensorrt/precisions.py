"""Precision on TensorRT 8 and 10, where it is a matter of flags and dynamic ranges."""

from collections.abc import Set
from typing import Any

from trt_infer_ros.building.precision.scales import INT8_MAX
from trt_infer_ros.building.tensorrt.prepare import BuildGraph


def set_precision(trt: Any, config: Any, network: Any, graph: BuildGraph) -> None:
    """Tells the builder in which precision to run the network, and each of its layers."""
    if graph.options.precision == "fp32":
        return
    config.set_flag(trt.BuilderFlag.FP16)
    if graph.fp32 or graph.scales:
        config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
    _compute_in(trt.float32, network, graph.fp32)
    if graph.options.precision == "fp16":
        # The kernel writes either type at the same cost; this spares the engine a conversion.
        network.get_input(0).dtype = trt.float16
        return
    config.set_flag(trt.BuilderFlag.INT8)
    if graph.scales:  # a Q/DQ graph carries its own
        _set_ranges(network, graph)
        _set_layer_precisions(trt, network, graph)


def keep_silus_apart(trt: Any, network: Any, graph: BuildGraph, on_gpu: Set[str]) -> None:
    """Computes the SiLUs of the GPU's FP16 convolutions in FP32.

    In an INT8 build, TensorRT 8 fuses a convolution with its SiLU, and then finds no FP16 kernel
    for the pair. It does not fuse layers of different precisions.
    """
    planned = graph.planned
    for product in planned.activation_nodes:
        writer = planned.producer.get(planned.silu_input(product) or "")
        if writer and writer.op == "Conv" and writer.name in on_gpu - graph.int8:
            sigmoid_and_product = {node.name for node in planned.parents(product)} | {product.name}
            _compute_in(trt.float32, network, sigmoid_and_product - {writer.name})
            _compute_in(trt.float16, network, {writer.name})


def _set_ranges(network: Any, graph: BuildGraph) -> None:
    """FP16 layers get theirs too: TensorRT merges a split's or a join's tensors into one."""
    scales = graph.fp16_scales | graph.scales
    tensors = [network.get_input(0)]
    for layer in network:
        for index in range(layer.num_outputs):
            tensors.append(layer.get_output(index))
    for tensor in tensors:
        if tensor.name in scales:
            limit = INT8_MAX * scales[tensor.name]
            tensor.set_dynamic_range(-limit, limit)


def _set_layer_precisions(trt: Any, network: Any, graph: BuildGraph) -> None:
    # A node may become several layers, of which only one has its name.
    written = graph.planned_writes(graph.fp16)
    fp16_layers = set()
    for layer in network:
        if layer.num_outputs and layer.get_output(0).name in written:
            fp16_layers.add(layer.name)
    _compute_in(trt.float16, network, fp16_layers)
    for layer in network:
        if layer.type == trt.LayerType.CONVOLUTION:
            layer.precision = trt.int8 if layer.name in graph.int8 else trt.float16
    if graph.prediction:
        on_gpu = set(graph.prediction.names_on("gpu"))
    else:
        on_gpu = {node.name for node in graph.planned.nodes}
    keep_silus_apart(trt, network, graph, on_gpu)


def _compute_in(dtype: Any, network: Any, names: Set[str]) -> None:
    for layer in network:
        if layer.name in names:
            layer.precision = dtype
            layer.set_output_type(0, dtype)
