"""The ONNX graph that the builder is given, and what is known about each of its nodes."""

from collections.abc import Set
from dataclasses import dataclass, field

import onnx

from trt_infer_ros.building.dla.predict import Prediction, predict
from trt_infer_ros.building.dla.rewrite import rewrite_for_dla
from trt_infer_ros.building.precision.fp16 import to_fp16, variance_steps
from trt_infer_ros.building.precision.int8_nodes import (
    int8_nodes,
    int8_tensors,
    kept_in_fp16,
    with_scales,
)
from trt_infer_ros.building.precision.qdq import has_qdq, insert_qdq, strip_qdq
from trt_infer_ros.building.precision.scales import Scales, unify_for_dla
from trt_infer_ros.building.precision.simulation import round_every_tensor
from trt_infer_ros.building.tensorrt.recipe import Options, Recipe
from trt_infer_ros.errors import DeviceError
from trt_infer_ros.models.heads import CUT_HEADS, Classification
from trt_infer_ros.models.onnx_graph.view import Graph


@dataclass(kw_only=True)
class BuildGraph:
    """A model as the builder is given it, with the precision and the device of its nodes."""

    proto: onnx.ModelProto
    planned: Graph  # the same before casts and Q/DQ nodes, as the prediction saw it
    head: str
    options: Options
    int8: set[str] = field(default_factory=set)  # the nodes to run in INT8
    scales: Scales = field(default_factory=dict)  # of the tensors that those nodes touch
    fp16: set[str] = field(default_factory=set)  # the nodes that calibration keeps out of INT8
    fp16_scales: Scales = field(default_factory=dict)  # of the tensors that only those touch
    fp32: set[str] = field(default_factory=set)  # the nodes that FP16 would overflow in
    prediction: Prediction | None = None
    rewrites: list[str] = field(default_factory=list)

    def planned_writes(self, nodes: Set[str]) -> set[str]:
        """The tensors that the named nodes write."""
        written: set[str] = set()
        for node in self.planned.nodes:
            if node.name in nodes:
                written.update(node.writes)
        return written


def prepare_graph(recipe: Recipe, *, strongly_typed: bool) -> BuildGraph:
    """Applies the recipe's calibration, the DLA's rewrites and the precision to its model."""
    proto = recipe.proto
    options = recipe.options
    graph = BuildGraph(proto=proto, planned=Graph(proto), head=recipe.head, options=options)
    scales: Scales = {}
    if recipe.calibration:
        graph.proto, scales = recipe.calibration.apply(proto)
        for name, scale in recipe.calibration.scales.items():
            if name not in scales:
                graph.fp16_scales[name] = scale
    if options.on_dla:
        if has_qdq(graph.proto):
            graph.proto, scales = strip_qdq(graph.proto)
        scales = _rewrite(graph, scales)
    if scales:
        graph.int8 = with_scales(graph.proto, scales, int8_nodes(graph.proto))
        if not graph.int8:
            raise DeviceError(
                f"no layer of {recipe.name} can run in INT8 with these scales.\n"
                "Calibrate it from a bag or pictures, or use precision:=fp16."
            )
        if options.on_dla:
            scales = unify_for_dla(graph.proto, scales, graph.int8)
        for name in int8_tensors(graph.proto, graph.int8):
            if name in scales:
                graph.scales[name] = scales[name]
    graph.fp16 = kept_in_fp16(graph.proto)
    graph.fp32 = variance_steps(graph.planned)
    if strongly_typed and graph.int8:
        # A DLA runs a layer in INT8 only if each tensor that it reads and writes has a scale.
        quantise = round_every_tensor if options.on_dla else insert_qdq
        graph.proto = quantise(graph.proto, graph.scales, graph.int8)
    if strongly_typed and options.precision != "fp32":
        graph.proto = to_fp16(graph.proto, keep_io=not options.on_dla)
    return graph


def _rewrite(graph: BuildGraph, scales: Scales) -> Scales:
    """Rewrites the graph for a DLA; returns the scales, extended to the new tensors."""
    cut_head = graph.head in CUT_HEADS  # not a head derived from one, which decodes its own way
    rewritten = rewrite_for_dla(graph.proto, graph.options.shape, cut_head=cut_head)
    if cut_head and len(rewritten.model.graph.output) > len(graph.proto.graph.output):
        graph.head = CUT_HEADS[graph.head]
    graph.proto = rewritten.model
    if graph.head == Classification.name:
        _drop_last_flatten(graph.proto)
    graph.planned = Graph(graph.proto)
    graph.rewrites = [str(change) for change in rewritten.changes]
    graph.prediction = predict(graph.proto, int8=bool(scales))
    extended = dict(scales)
    for new, old in rewritten.scale_sources.items():
        if old in scales:
            extended[new] = scales[old]
    return extended


def _drop_last_flatten(proto: onnx.ModelProto) -> None:
    """The head reads [batch, classes, 1, 1] as well, which spares a hand-over to the GPU."""
    graph = proto.graph
    if len(graph.node) < 2:
        return
    last = graph.node[-1]
    source = graph.node[-2]
    if last.op_type != "Flatten" or source.op_type != "Conv" or source.output != last.input:
        return
    infos = {info.name: info for info in graph.value_info}
    known = infos.get(last.input[0])
    if known is None:
        return
    map_size = [dim.dim_value for dim in known.type.tensor_type.shape.dim[2:]]
    if map_size == [1, 1]:
        graph.output[0].CopyFrom(known)
        graph.value_info.remove(known)
        del graph.node[-1]
