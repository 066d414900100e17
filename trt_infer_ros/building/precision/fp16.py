"""FP16 graphs, for the TensorRT releases that take their precision from the model's types."""

import onnx

from trt_infer_ros.building.precision.qdq import has_qdq
from trt_infer_ros.models.onnx_graph.edit import GraphEdit, with_opset
from trt_infer_ros.models.onnx_graph.view import SIZE_OPS, Graph, Node
from trt_infer_ros.models.onnx_runtime import load_runtime


def to_fp16(proto: onnx.ModelProto, *, keep_io: bool = True) -> onnx.ModelProto:
    """A copy that computes in FP16. With `keep_io`, its inputs and outputs keep their types."""
    converter = load_runtime("Converting to FP16", "onnxruntime.transformers.float16")
    # Q/DQ nodes take FP16 from opset 19.
    opset = 19 if has_qdq(proto) else 11
    graph = with_opset(Graph(proto), opset)
    # This copy has no Constant nodes. The converter would round a Resize's scales in one.
    model = GraphEdit(graph).apply()
    model.graph.value_info.extend(graph.model.graph.value_info)  # a plugin's types are only here
    model = converter.convert_float_to_float16(
        model,
        keep_io_types=keep_io,
        # TensorRT has FP16 forms of these, and a DLA has no others.
        op_block_list=set(converter.DEFAULT_OP_BLOCK_LIST) - {"Min", "Max"},
        node_block_list=[*_size_arithmetic(graph), *variance_steps(graph)],
    )
    return _without_double_casts(model)


def variance_steps(graph: Graph) -> set[str]:
    """The nodes that square, average and divide in a layer normalisation from before opset 17.

    The squares overflow in FP16, and the layer then gives zeros, with no NaN to show the fault.
    """
    names: set[str] = set()
    for node in graph.activation_nodes:
        if node.op_type == "Pow":
            names.update(_variance_chain(graph, node))
    return names


def _variance_chain(graph: Graph, square: Node) -> list[str]:
    """The names of the nodes from `square` to the division; none if other nodes follow it."""
    names = [square.name]
    node = square
    for op_type in ("ReduceMean", "Add", "Sqrt", "Div"):
        readers = graph.value_readers(node.output)
        if len(readers) != 1 or readers[0].op_type != op_type:
            return []
        node = readers[0]
        names.append(node.name)
    return names


def _size_arithmetic(graph: Graph) -> list[str]:
    """The nodes that compute from sizes alone. FP16 rounds whole numbers above 2048."""
    sizes: set[str] = set()
    names = []
    for node in graph.nodes:
        if node.op_type in SIZE_OPS:
            sizes.update(node.writes)
        elif not node.activations and not sizes.isdisjoint(node.proto.input):
            sizes.update(node.writes)
            names.append(node.name)
    return names


def _without_double_casts(model: onnx.ModelProto) -> onnx.ModelProto:
    """Joins neighbouring FP32 nodes directly: the converter casts down and up between them."""
    floats = _tensors_of_type(model, onnx.TensorProto.FLOAT)
    halves = _tensors_of_type(model, onnx.TensorProto.FLOAT16)
    edit = GraphEdit(Graph(model))
    casts = {}
    for node in edit.graph.nodes:
        if node.op_type == "Cast":
            casts[node.output] = node.input()
    for result, middle in casts.items():
        if result in floats and middle in halves and casts.get(middle) in floats:
            edit.aliases[result] = casts[middle]
    return edit.apply()


def _tensors_of_type(model: onnx.ModelProto, kind: int) -> set[str]:
    names = set()
    for info in model.graph.value_info:
        if info.type.tensor_type.elem_type == kind:
            names.add(info.name)
    return names
