"""Reading ONNX files: their weights, and their inputs and outputs."""

from dataclasses import replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper as external
from onnx import helper

from trt_infer_ros.errors import ModelError
from trt_infer_ros.models.backbone import has_convolutional_stem
from trt_infer_ros.models.graph_notes import graph_notes
from trt_infer_ros.models.model import image_input, input_size
from trt_infer_ros.models.onnx_graph.view import metadata_of, names_of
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
        file = _find_weights(path, _location(tensor))
        place = external.ExternalDataInfo(tensor)
        length = -1  # to the file's end
        if place.length:
            length = min(place.length, file.stat().st_size)
        with file.open("rb") as weights:
            weights.seek(place.offset or 0)
            tensor.raw_data = weights.read(length)
        if len(tensor.raw_data) < (place.length or 0):
            raise ValueError(f"its weights, {file}, are cut short")
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def weight_files(path: Path) -> list[Path]:
    """The files beside a model that hold its weights, in the order of their names."""
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
        tensors = filter(external.uses_external_data, external._get_all_tensors(proto))
        locations = {_location(tensor) for tensor in tensors}
        return [_find_weights(path, location) for location in sorted(locations)]
    except (DecodeError, ValueError):  # `load_onnx` reports it
        return []


def _find_weights(path: Path, location: Path) -> Path:
    file = path.parent / location
    if not file.is_file():
        file = path.resolve().parent / location
    if not file.is_file():
        raise ValueError(f"its weights, {path.parent / location}, are missing")
    return file


def _location(tensor: onnx.TensorProto) -> Path:
    """The file of a tensor's weights, relative to the model's folder."""
    for entry in tensor.external_data:
        if entry.key == "location":
            location = Path(entry.value)
            if location.is_absolute() or ".." in location.parts:
                break
            return location
    raise ValueError(f"the weights of '{tensor.name}' are not in the model's folder")


def read_signature(proto: onnx.ModelProto) -> Signature:
    """The inputs, outputs and metadata as the file declares them."""
    weights = set(names_of(proto.graph.initializer))
    inputs = []
    for info in proto.graph.input:
        if info.name not in weights:
            inputs.append(read_tensor(info))
    return Signature(
        inputs=tuple(inputs),
        outputs=tuple(map(read_tensor, proto.graph.output)),
        metadata=metadata_of(proto),
    )


def resolved_signature(proto: onnx.ModelProto, settings: ModelSettings) -> Signature:
    """The signature, with the output sizes that exporters leave open worked out where needed."""
    declared = read_signature(proto)
    notes = graph_notes(proto.graph)
    if declared.image:
        notes[CNN_STEM] = str(has_convolutional_stem(proto.graph, declared.image.name))
    declared = replace(declared, metadata={**declared.metadata, **notes})
    shapes = declared.output_shapes
    are_fixed = all(shape and None not in shape[1:] for shape in shapes)
    # YOLOv8 leaves only its anchors open, which its head does not need.
    is_yolov8 = len(shapes) == 1 and shapes[0][1:] == (4 + declared.named_classes, None)
    if are_fixed or is_yolov8:
        return declared
    fixed = _with_fixed_inputs(proto, declared, settings)
    inferred = read_signature(onnx.shape_inference.infer_shapes(fixed, data_prop=True))
    outputs = tuple(map(_with_inferred_sizes, declared.outputs, inferred.outputs))
    return Signature(declared.inputs, outputs, declared.metadata)


def _with_fixed_inputs(
    proto: onnx.ModelProto, declared: Signature, settings: ModelSettings
) -> onnx.ModelProto:
    """A copy for shape inference: its inputs have fixed sizes, and its outputs have none."""
    image = image_input(declared)
    width, height = input_size(declared, settings, (640, 640))
    batch = image.planar_shape[0] or 1
    channels = image.planar_shape[1] or 3
    sizes = (batch, channels, height, width)
    if image.is_channels_last:
        sizes = (batch, height, width, channels)
    open_batches = set()
    for tensor in declared.other_inputs:
        if tensor.shape and not tensor.shape[0]:
            open_batches.add(tensor.name)

    fixed = onnx.ModelProto()
    fixed.CopyFrom(proto)
    del fixed.graph.value_info[:]
    for info in fixed.graph.input:
        dims = info.type.tensor_type.shape.dim
        if info.name == image.name:
            for dim, size in zip(dims, sizes[-len(dims) :], strict=True):
                dim.dim_value = size
        elif info.name in open_batches:
            dims[0].dim_value = batch
    for output in fixed.graph.output:
        output.type.tensor_type.ClearField("shape")
    return fixed


def _with_inferred_sizes(declared: Tensor, inferred: Tensor) -> Tensor:
    if len(declared.shape) != len(inferred.shape):
        return declared if declared.shape else inferred
    shape = list(declared.shape)
    for axis in range(1, len(shape)):
        shape[axis] = shape[axis] or inferred.shape[axis]
    return replace(declared, shape=tuple(shape))


def _size(dim: onnx.TensorShapeProto.Dimension) -> int | None:
    # YOLOv7's exporter writes the sizes of EfficientNMS's outputs as names.
    size = dim.dim_value
    if dim.dim_param.isdecimal():
        size = int(dim.dim_param)
    return size if size > 0 else None


def read_tensor(info: onnx.ValueInfoProto) -> Tensor:
    """An input or an output as the file declares it."""
    kind = info.type.tensor_type
    shape = tuple(map(_size, kind.shape.dim))
    dtype = "unknown"
    if kind.elem_type in helper.get_all_tensor_dtypes():
        dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type).name
    return Tensor(info.name, shape, dtype)
