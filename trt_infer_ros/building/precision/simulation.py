"""A DLA's INT8 arithmetic as an ONNX graph, which any CPU can run."""

from collections.abc import Set

import onnx

from trt_infer_ros.building.precision.int8_nodes import int8_nodes, with_scales
from trt_infer_ros.building.precision.qdq import QdqEdit
from trt_infer_ros.building.precision.scales import Scales, unify_for_dla
from trt_infer_ros.models.onnx_graph.edit import add_metadata
from trt_infer_ros.models.onnx_graph.view import CONVOLUTIONS, metadata_of
from trt_infer_ros.models.signature import SIMULATED


def simulate(proto: onnx.ModelProto, scales: Scales) -> onnx.ModelProto:
    """A copy that rounds as a DLA does with these scales. Its FP16 layers keep their own type."""
    nodes = with_scales(proto, scales, int8_nodes(proto))
    simulated = round_every_tensor(proto, unify_for_dla(proto, scales, nodes), nodes)
    add_metadata(simulated, SIMULATED, "True")
    return simulated


def round_every_tensor(proto: onnx.ModelProto, scales: Scales, nodes: Set[str]) -> onnx.ModelProto:
    """A copy with a Q/DQ pair on all that `nodes` read and write, and on their weights."""
    edit = QdqEdit(proto)
    graph = edit.graph
    for node in graph.activation_nodes:
        for index, name in enumerate(node.proto.input):
            writer = graph.producer.get(name)
            is_int8 = node.name in nodes or (writer is not None and writer.name in nodes)
            if is_int8 and name in scales:
                edit.round_input(node, index, scales[name])
        if node.name in nodes and node.op_type in CONVOLUTIONS:
            edit.round_weights(node)
    return edit.apply()


def is_simulated(proto: onnx.ModelProto) -> bool:
    """Whether `simulate` has made this model."""
    return SIMULATED in metadata_of(proto)
