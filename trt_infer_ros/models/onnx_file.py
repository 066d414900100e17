"""Reading ONNX files, and making the image their only input."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper as external
from onnx import helper, numpy_helper

from trt_infer_ros.errors import ModelError
from trt_infer_ros.models.backbone import has_convolutional_stem
from trt_infer_ros.models.graph_notes import graph_notes
from trt_infer_ros.models.model import Model, image_input, input_size
from trt_infer_ros.models.onnx_graph.view import metadata_of
from trt_infer_ros.models.signature import CNN_STEM, Signature, Tensor
from trt_infer_ros.settings import ModelSettings


def load_onnx(path: Path) -> onnx.ModelProto:
    """The whole model, with any weights that it keeps in files beside it."""
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
        _load_weights(proto, path)
    except (DecodeError, OSError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(
            f"{path} is not a whole ONNX model: {error}\nCopy, download or export it again."
        ) from error
    if not proto.graph.output:
        raise ModelError(f"{path} holds no ONNX graph.\nCopy, download or export it again.")
    return proto


def _load_weights(proto: onnx.ModelProto, path: Path) -> None:
    """onnx refuses weights behind a link, as colcon and the hub's cache lay them out."""
    for tensor in filter(external.uses_external_data, external._get_all_tensors(proto)):
        entry = next((each for each in tensor.external_data if each.key == "location"), None)
        if entry is None or Path(entry.value).is_absolute() or ".." in Path(entry.value).parts:
            raise ValueError(f"the weights of '{tensor.name}' are not in the model's folder")
        beside = (folder / entry.value for folder in (path.parent, path.resolve().parent))
        file = next((each for each in beside if each.is_file()), None)
        if file is None:
            raise ValueError(f"its weights, {path.parent / entry.value}, are missing")
        place = external.ExternalDataInfo(tensor)
        with file.open("rb") as weights:
            weights.seek(place.offset or 0)
            tensor.raw_data = weights.read(
                min(place.length, file.stat().st_size) if place.length else -1
            )
        if len(tensor.raw_data) < (place.length or 0):
            raise ValueError(f"its weights, {file}, are cut short")
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def read_signature(proto: onnx.ModelProto) -> Signature:
    weights = {tensor.name for tensor in proto.graph.initializer}
    return Signature(
        inputs=tuple(_tensor(info) for info in proto.graph.input if info.name not in weights),
        outputs=tuple(map(_tensor, proto.graph.output)),
        metadata=metadata_of(proto),
    )


def resolved_signature(proto: onnx.ModelProto, settings: ModelSettings) -> Signature:
    """The signature, with the output sizes that exporters leave open worked out where needed."""
    declared = read_signature(proto)
    notes = graph_notes(proto.graph)
    if declared.image:
        notes[CNN_STEM] = str(has_convolutional_stem(proto.graph, declared.image.name))
    declared = replace(declared, metadata={**declared.metadata, **notes})
    closed = all(output.shape and None not in output.shape[1:] for output in declared.outputs)
    # YOLOv8 leaves only its anchors open, which its head does not need.
    if closed or [each.shape[1:] for each in declared.outputs] == [
        (4 + declared.named_classes, None)
    ]:
        return declared
    image = image_input(declared)
    width, height = input_size(declared, settings, (640, 640))
    fixed = onnx.ModelProto()
    fixed.CopyFrom(proto)
    del fixed.graph.value_info[:]
    dims = next(i for i in fixed.graph.input if i.name == image.name).type.tensor_type.shape.dim
    channels = image.planar_shape[1] or 3
    picture = (height, width, channels) if image.is_channels_last else (channels, height, width)
    for dim, size in zip(dims, (image.planar_shape[0] or 1, *picture)[-len(dims) :], strict=True):
        dim.dim_value = size
    others = {each.name for each in declared.other_inputs if each.shape and not each.shape[0]}
    for info in (info for info in fixed.graph.input if info.name in others):
        info.type.tensor_type.shape.dim[0].dim_value = image.planar_shape[0] or 1
    for output in fixed.graph.output:
        output.type.tensor_type.ClearField("shape")
    inferred = read_signature(onnx.shape_inference.infer_shapes(fixed, data_prop=True))
    outputs = tuple(map(_better, declared.outputs, inferred.outputs))
    return Signature(declared.inputs, outputs, declared.metadata)


def fold_constant_inputs(proto: onnx.ModelProto, model: Model) -> None:
    """Has the graph make its other inputs, so that builds and calibration feed the image alone."""
    graph, image = proto.graph, model.input
    nodes = []

    def constant(name: str, values: np.ndarray) -> str:
        tensor = numpy_helper.from_array(values)
        nodes.append(helper.make_node("Constant", [], [name], name, value=tensor))
        return name

    def node(op: str, inputs: list[str], name: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    for info in [info for info in graph.input if info.name in model.constants]:
        name, values = info.name, model.constants[info.name]
        if batch := _tensor(info).shape[0] or image.planar_shape[0]:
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


def _better(declared: Tensor, inferred: Tensor) -> Tensor:
    if len(declared.shape) != len(inferred.shape):
        return declared if declared.shape else inferred
    sizes = (a or b for a, b in zip(declared.shape[1:], inferred.shape[1:], strict=True))
    return Tensor(declared.name, (*declared.shape[:1], *sizes), declared.dtype)


def _size(dim: onnx.TensorShapeProto.Dimension) -> int | None:
    # YOLOv7's exporter writes the sizes of EfficientNMS's outputs as names.
    size = int(dim.dim_param) if dim.dim_param.isdecimal() else dim.dim_value
    return size if size > 0 else None


def _tensor(info: onnx.ValueInfoProto) -> Tensor:
    kind = info.type.tensor_type
    shape = tuple(map(_size, kind.shape.dim))
    known = kind.elem_type in onnx.helper.get_all_tensor_dtypes()
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name if known else "unknown"
    return Tensor(info.name, shape, dtype)
