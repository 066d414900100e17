"""Building for a DLA core."""

from typing import Any

from trt_infer_ros.building.tensorrt.api import Api
from trt_infer_ros.building.tensorrt.placement import Placement
from trt_infer_ros.building.tensorrt.prepare import BuildGraph
from trt_infer_ros.errors import DeviceError
from trt_infer_ros.models.onnx_graph.view import POOLS, Node
from trt_infer_ros.text import some

CORE_SRAM_KIB = 1024
SMALLEST_POOL_KIB = 4
_POOLS_MOVED = "no engine worked with the pools on the DLA"


def configure_dla(
    api: Api, builder: Any, config: Any, network: Any, graph: BuildGraph, *, core: int
) -> None:
    """Sets the builder's device, memory pools and tensor formats for one DLA core."""
    trt = api.trt
    options = graph.options
    # With no such core, TensorRT ignores the setting and builds a GPU engine.
    if core >= builder.num_DLA_cores:
        raise DeviceError(f"TensorRT {api.version} cannot build for dla:{core}.\nUse device:=gpu.")
    config.default_device_type = trt.DeviceType.DLA
    config.DLA_core = core
    if options.allow_gpu_fallback:
        config.set_flag(trt.BuilderFlag.GPU_FALLBACK)
    _set_memory_pools(trt, config, graph)
    _pin_to_gpu(trt, config, network, graph)
    if options.plain:
        return
    if not options.allow_gpu_fallback:
        config.set_flag(trt.BuilderFlag.DIRECT_IO)  # a reformat would run on the GPU
    _set_io_formats(api, network, graph)


def pinned_to_gpu(graph: BuildGraph) -> dict[str, str]:
    """The nodes that are kept off the DLA whatever TensorRT thinks, with our reasons.

    A node that only our rules reject, and that borders a subgraph, is left for TensorRT to judge:
    it may join that subgraph. Any other could only form an island too small to pay.
    """
    if graph.options.pools_on_gpu:
        return dict.fromkeys(_pooling_nodes(graph), _POOLS_MOVED)
    if not graph.prediction or graph.options.plain or not graph.options.allow_gpu_fallback:
        return {}
    planned = graph.planned
    tensors = {}
    for node in planned.nodes:
        tensors[node.name] = {*planned.variable_inputs(node), *node.writes}
    on_dla: set[str] = set()  # the tensors that the DLA reads or writes
    for name in graph.prediction.names_on("dla"):
        on_dla |= tensors[name]
    pinned = {}
    for placed in graph.prediction.nodes:
        if placed.device != "gpu":
            continue
        if placed.name in graph.prediction.pinned_to_gpu or on_dla.isdisjoint(tensors[placed.name]):
            pinned[placed.name] = placed.reason
    return pinned


def _pooling_nodes(graph: BuildGraph) -> list[str]:
    return [node.name for node in graph.planned.nodes if node.op in POOLS]


def _pin_to_gpu(trt: Any, config: Any, network: Any, graph: BuildGraph) -> None:
    pinned = pinned_to_gpu(graph)
    producers: dict[str, str] = {}
    for node in graph.proto.graph.node:
        producers.update(dict.fromkeys(node.output, node.name))
    owner = ""
    # The parser puts helper layers, such as broadcasts, just before the one that ends a node.
    for index in reversed(range(network.num_layers)):
        layer = network.get_layer(index)
        if layer.num_outputs:
            owner = producers.get(layer.get_output(0).name, owner)
        if owner in pinned:
            config.set_device_type(layer, trt.DeviceType.GPU)


def _set_memory_pools(trt: Any, config: Any, graph: BuildGraph) -> None:
    assert graph.prediction
    sram, local, weights = graph.options.dla_pools_kib
    # Each subgraph takes its own pool from the core's SRAM, and spills into DRAM if none is left.
    if not sram and not graph.options.plain:
        subgraphs = max(len(graph.prediction.subgraphs), 1)
        halvings = (subgraphs - 1).bit_length()  # a pool's size is a power of two
        sram = max(CORE_SRAM_KIB >> halvings, SMALLEST_POOL_KIB)
    pools = {
        trt.MemoryPoolType.DLA_MANAGED_SRAM: sram,
        trt.MemoryPoolType.DLA_LOCAL_DRAM: local,
        trt.MemoryPoolType.DLA_GLOBAL_DRAM: weights,
    }
    for pool, kib in pools.items():
        if kib:
            config.set_memory_pool_limit(pool, kib * 1024)


def _set_io_formats(api: Api, network: Any, graph: BuildGraph) -> None:
    """Gives the tensors that the DLA reads or writes its own formats, so that none is converted."""
    assert graph.prediction
    trt = api.trt
    nodes = graph.planned.nodes
    on_dla = set(graph.prediction.names_on("dla"))

    def choose(tensor: Any, dtype: Any, layout: Any) -> None:
        if not api.strongly_typed:
            tensor.dtype = dtype
        tensor.allowed_formats = 1 << int(layout)

    image = network.get_input(0)
    readers = [node for node in nodes if image.name in node.reads]
    if all(node.name in on_dla for node in readers):
        quantised = all(node.name in graph.int8 for node in readers)
        # DLA_HWC4 is for one plain convolution that has the input's own precision.
        same_precision = not (quantised and api.strongly_typed)
        direct = len(readers) == 1 and _is_plain_convolution(readers[0]) and same_precision
        layout = trt.TensorFormat.DLA_HWC4 if direct else trt.TensorFormat.DLA_LINEAR
        dtype = trt.int8 if quantised else trt.float16
        choose(image, dtype, layout)
    written = graph.planned_writes(on_dla)
    for index in range(network.num_outputs):
        output = network.get_output(index)
        if output.name in written and len(output.shape) == 4:
            choose(output, trt.float16, trt.TensorFormat.CHW16)


def _is_plain_convolution(node: Node) -> bool:
    return node.op == "Conv" and node.get("group", 1) == 1 and max(node.get("dilations", [1])) == 1


def needs_gpu_error(graph: BuildGraph, placement: Placement, tensorrt_says: str) -> DeviceError:
    """The error for a build that has failed because it may not use the GPU."""
    assert graph.prediction
    illegal = {}
    for node in graph.prediction.nodes:
        if node.device == "gpu" and node.name not in graph.prediction.pinned_to_gpu:
            illegal[node.name] = node.reason
    reasons = placement.reasons or illegal
    layers = [f"{name} ({reason})" for name, reason in reasons.items()]
    cause = some(layers) or "no rule known here is broken"
    pools = _pooling_nodes(graph)
    if pools and not layers:
        cause += f", but the DLA's compiler fails on some pools, and it has {some(pools)}"
    return DeviceError(
        f"allow_gpu_fallback is false, and this model does not run wholly on the DLA: "
        f"{cause}. TensorRT: {tensorrt_says}\n"
        "Set allow_gpu_fallback:=true; 'trt-infer inspect MODEL --device dla:0' lists every layer."
    )
