"""Gives a graph the ends that calibration, the DLA's rewrites and TensorRT's builder expect.

That is one input, of floats as [batch, channels, height, width], and outputs that start with the
batch and have fixed sizes. A model that is already so is left as it is, to the byte.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trt_infer_ros.models.graph_notes import graph_notes
from trt_infer_ros.models.heads import RtmDet, YoloV8
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.onnx_file import read_tensor
from trt_infer_ros.models.signature import PADDED, TAKES_LEVELS, Tensor

PADDED_ROWS = 1000


def to_standard_form(proto: onnx.ModelProto, model: Model) -> Model:
    """Changes `proto`, and notes in its metadata what its ends no longer show."""
    graph = proto.graph
    image = model.input
    if type(model.head) is YoloV8:  # drops YOLOv9's auxiliary outputs
        for info in list(graph.output):
            if info.name != model.head.output:
                graph.output.remove(info)
    fold_constant_inputs(proto, model)
    if image.dtype == "uint8":
        proto.metadata_props.add(key=TAKES_LEVELS, value="True")
    if image.dtype == "uint8" or image.planar_shape != image.shape:
        model = replace(model, input=_make_input_planar(graph, image))
    if not model.batched:
        # It runs one picture at a time, and TensorRT cannot squeeze an axis of open size.
        planar = _input_named(graph, model.input.name)
        planar.type.tensor_type.shape.dim[0].dim_value = 1
        for key, value in (graph_notes(graph) | {PADDED: "True"}).items():
            proto.metadata_props.add(key=key, value=value)
        for info in graph.output:
            _add_batch_axis(graph, info)
    elif isinstance(model.head, RtmDet):
        for info in graph.output:
            _fix_row_count(graph, info)
    return model


def fold_constant_inputs(proto: onnx.ModelProto, model: Model) -> None:
    """Has the graph make its other inputs, so that builds and calibration feed the image alone."""
    graph = proto.graph
    image = model.input
    nodes = []

    def constant(name: str, values: np.ndarray) -> str:
        tensor = numpy_helper.from_array(values)
        nodes.append(helper.make_node("Constant", [], [name], name, value=tensor))
        return name

    def node(op: str, inputs: list[str], name: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    for info in list(graph.input):
        name = info.name
        if name not in model.constants:
            continue
        values = model.constants[name]
        if batch := read_tensor(info).shape[0] or image.planar_shape[0]:
            constant(name, np.stack([values] * batch))
        else:
            sizes = node("Shape", [image.name], f"{name}/image_shape")
            first = constant(f"{name}/axis", np.array([0], np.int64))
            frames = node("Gather", [sizes, first], f"{name}/batch")
            rest = constant(f"{name}/sizes", np.array(values.shape, np.int64))
            shape = node("Concat", [frames, rest], f"{name}/shape", axis=0)
            node("Expand", [constant(f"{name}/value", values[np.newaxis]), shape], name)
        graph.input.remove(info)
    for index, each in enumerate(nodes):
        graph.node.insert(index, each)


def _input_named(graph: onnx.GraphProto, name: str) -> onnx.ValueInfoProto:
    return next(info for info in graph.input if info.name == name)


def _make_input_planar(graph: onnx.GraphProto, image: Tensor) -> Tensor:
    info = _input_named(graph, image.name)
    dtype = "float32" if image.dtype == "uint8" else image.dtype
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    sizes = [size or f"size_{axis}" for axis, size in enumerate(image.planar_shape)]
    planar = Tensor(f"{image.name}/planar", image.planar_shape, dtype)
    info.CopyFrom(helper.make_tensor_value_info(planar.name, kind, sizes))
    del graph.value_info[:]  # some may say uint8

    readers = [node for node in graph.node if image.name in node.input]
    if len(image.shape) == 3:
        first = _constant(graph, f"{image.name}/first", np.array(0, np.int64))
        adapter = helper.make_node("Gather", [planar.name, first], [image.name])
    elif not image.is_channels_last:
        adapter = helper.make_node("Identity", [planar.name], [image.name])
    elif all(map(_moves_channels_first, readers)):  # a DLA is spared both transpositions
        for node in readers:
            node.CopyFrom(helper.make_node("Identity", [planar.name], node.output, node.name))
        return planar
    else:
        adapter = helper.make_node("Transpose", [planar.name], [image.name], perm=[0, 2, 3, 1])
    graph.node.insert(0, adapter)
    return planar


def _moves_channels_first(node: onnx.NodeProto) -> bool:
    if node.op_type != "Transpose" or len(node.attribute) != 1:
        return False
    return list(node.attribute[0].ints) == [0, 3, 1, 2]


def _add_batch_axis(graph: onnx.GraphProto, output: onnx.ValueInfoProto) -> None:
    """An open number of rows becomes PADDED_ROWS: the model's first ones, then zeros."""
    name = output.name
    inner = f"{name}/unbatched"
    _rename_tensor(graph, name, inner)

    def node(op: str, *inputs: str, to: str = "", **attributes: Any) -> str:
        to = to or f"{name}/{op}"
        graph.node.append(helper.make_node(op, inputs, [to], **attributes))
        return to

    kind = output.type.tensor_type
    if not kind.shape.dim:
        node("Reshape", inner, _constant(graph, f"{name}/shape", np.ones(2, np.int64)), to=name)
        output.CopyFrom(helper.make_tensor_value_info(name, kind.elem_type, [1, 1]))
        return
    rows = kind.shape.dim[0].dim_value
    # Exporters leave even a box's four values open.
    rest = [dim.dim_value or 4 for dim in kind.shape.dim[1:]]
    if rows <= 1:
        rows = PADDED_ROWS
    zeros = np.zeros((rows, *rest), helper.tensor_dtype_to_np_dtype(kind.elem_type))
    longer = node("Concat", inner, _constant(graph, f"{name}/zeros", zeros), axis=0)
    cut = node("Gather", longer, _constant(graph, f"{name}/rows", np.arange(rows, dtype=np.int64)))
    shape = np.array([1, rows, *rest], np.int64)
    node("Reshape", cut, _constant(graph, f"{name}/shape", shape), to=name)
    output.CopyFrom(helper.make_tensor_value_info(name, kind.elem_type, shape.tolist()))


def _fix_row_count(graph: onnx.GraphProto, output: onnx.ValueInfoProto) -> None:
    """Likewise for an output that has its batch axis, before the rows."""
    dims = output.type.tensor_type.shape.dim
    if len(dims) < 2 or dims[1].dim_value:
        return
    name = output.name
    inner = f"{name}/open"
    longer = f"{name}/padded"
    _rename_tensor(graph, name, inner)
    before_and_after = np.zeros((2, len(dims)), np.int64)
    before_and_after[1, 1] = PADDED_ROWS
    pads = _constant(graph, f"{name}/pads", before_and_after.ravel())
    rows = _constant(graph, f"{name}/rows", np.arange(PADDED_ROWS, dtype=np.int64))
    graph.node.append(helper.make_node("Pad", [inner, pads], [longer]))
    graph.node.append(helper.make_node("Gather", [longer, rows], [name], axis=1))
    dims[1].dim_value = PADDED_ROWS


def _rename_tensor(graph: onnx.GraphProto, old: str, new: str) -> None:
    """In every node. What the graph says of the old name's shape is dropped."""
    for node in graph.node:
        for names in (node.input, node.output):
            for index, name in enumerate(names):
                if name == old:
                    names[index] = new
    for info in list(graph.value_info):
        if info.name == old:
            graph.value_info.remove(info)


def _constant(graph: onnx.GraphProto, name: str, values: np.ndarray) -> str:
    graph.initializer.append(numpy_helper.from_array(values, name))
    return name
