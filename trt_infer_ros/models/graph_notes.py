"""What only a model's graph can tell, as metadata that its engine keeps."""

from collections.abc import Iterator

import onnx
from onnx import numpy_helper

from trt_infer_ros.models.onnx_graph.view import subgraphs
from trt_infer_ros.models.signature import DECISION, LOWEST_SCORE, PROBABILITIES, SCALAR, TOP_K

_KEEPS_VALUES = {"Identity", "Cast", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose"}
_KEEPS_VALUES |= {"Gather", "GatherElements", "GatherND", "Slice", "Split", "Clip", "ReduceMax"}
_GIVES_WHOLE_NUMBERS = {"ArgMax", "ArgMin", "Round", "QuantizeLinear"}
_GIVES_WHOLE_NUMBERS |= {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"}


def graph_notes(graph: onnx.GraphProto) -> dict[str, str]:
    """The metadata entries that the graph's last nodes and its own suppression give."""
    graphs = list(_with_subgraphs(graph))
    writers = {}
    for node in _all_nodes(graphs):
        writers.update(dict.fromkeys(node.output, node))
    notes = {}
    if len(graph.output) == 1:
        kind = graph.output[0].type.tensor_type
        last = _source(graph.output[0].name, writers)
        if last is not None and last.op_type in ("Sigmoid", "Softmax") and len(kind.shape.dim) != 3:
            notes[PROBABILITIES] = "True"
        if last is not None and last.op_type in _GIVES_WHOLE_NUMBERS:
            notes[DECISION] = "True"
        if kind.HasField("shape") and not kind.shape.dim:
            notes[SCALAR] = "True"
    if lowest := _built_in_threshold(graphs, writers):
        notes[LOWEST_SCORE] = f"{lowest:.6g}"
    if top := _top_k(graph, writers):
        notes[TOP_K] = repr(top)
    return notes


def _with_subgraphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and the bodies of its If and Loop nodes."""
    yield graph
    for node in graph.node:
        for body in subgraphs(node):
            yield from _with_subgraphs(body)


def _all_nodes(graphs: list[onnx.GraphProto]) -> Iterator[onnx.NodeProto]:
    for graph in graphs:
        yield from graph.node


def _source(
    name: str, writers: dict[str, onnx.NodeProto], behind: set[str] = _KEEPS_VALUES
) -> onnx.NodeProto | None:
    """The node that computes a tensor's values, behind any that only move, pick or limit them."""
    node = writers.get(name)
    for _ in writers:  # a damaged graph may have a cycle
        if node is None or node.op_type not in behind or not node.input:
            break
        node = writers.get(node.input[0])
    return node


def _constants(
    graphs: list[onnx.GraphProto], writers: dict[str, onnx.NodeProto]
) -> dict[str, onnx.TensorProto]:
    constants = {}
    for graph in graphs:
        for tensor in graph.initializer:
            constants[tensor.name] = tensor
    for name, node in writers.items():
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[name] = node.attribute[0].t
    return constants


def _top_k(graph: onnx.GraphProto, writers: dict[str, onnx.NodeProto]) -> tuple[int, bool] | None:
    """How many rows an end-to-end YOLO keeps, and whether an anchor can fill several.

    It picks its best anchors. A second TopK then picks among all the classes of those.
    """
    picks = []
    for node in graph.node:
        if node.op_type in ("NonMaxSuppression", "NonZero"):
            return None  # it suppresses its boxes
        if node.op_type == "TopK" and len(node.input) == 2:
            picks.append(node)
    if not picks or not graph.output:
        return None
    table = _source(graph.output[0].name, writers)
    if table is None or table.op_type != "Concat":
        return None
    name = picks[-1].input[1]
    if source := _source(name, writers, {"Identity", "Cast", "Reshape", "Unsqueeze"}):
        name = source.output[0]
    limit = _constants([graph], writers).get(name)
    if limit is None or list(limit.dims) not in ([], [1]):
        return None
    return int(numpy_helper.to_array(limit).item()), len(picks) > 1


def _built_in_threshold(graphs: list[onnx.GraphProto], writers: dict[str, onnx.NodeProto]) -> float:
    """The score under which the model's own suppression drops a box; 0 if it has none."""
    constants = _constants(graphs, writers)

    def scalars(names: list[str]) -> list[float]:
        values = []
        for name in names:
            if name in constants and list(constants[name].dims) in ([], [1]):
                values.append(float(numpy_helper.to_array(constants[name]).item()))
        return values

    found: list[float] = []
    nodes = list(_all_nodes(graphs))
    op_types = {node.op_type for node in nodes}
    suppresses = "NonMaxSuppression" in op_types
    # Turned boxes are suppressed by a triangle of their overlaps.
    has_triangle = {"Trilu", "NonZero"} <= op_types
    for node in nodes:
        if node.op_type.startswith("EfficientNMS"):
            for attribute in node.attribute:
                if attribute.name == "score_threshold":
                    found.append(attribute.f)
        elif node.op_type == "NonMaxSuppression":
            found += scalars(node.input[4:])
        elif node.op_type == "NonZero" and suppresses:  # how PyTorch exports scores[scores > x]
            test = _source(node.input[0], writers)
            if test and test.op_type == "Greater":
                found += scalars(test.input[1:])
        elif node.op_type == "Greater" and has_triangle:
            best = _source(node.input[0], writers, _KEEPS_VALUES - {"ReduceMax"})
            if best and best.op_type == "ReduceMax":
                found += scalars(node.input[1:])
    return max((each for each in found if 0 < each < 1), default=0.0)
