import numpy as np
import onnx
import pytest
from onnx import TensorProto
from precision.graphs import SIDE, Net, classifier, detector, pictures
from precision.simulation import relative_error, run
from support.models import colour_classifier

from trt_infer_ros.building.precision.fp16 import to_fp16
from trt_infer_ros.building.precision.int8_nodes import int8_nodes
from trt_infer_ros.building.precision.qdq import insert_qdq
from trt_infer_ros.building.precision.ranges import measure_scales

(PICTURE,) = pictures(1, seed=2)


def quantised(proto):
    return insert_qdq(proto, measure_scales(proto, pictures()), int8_nodes(proto))


@pytest.mark.parametrize("keep_io", [True, False])
@pytest.mark.parametrize("int8", [False, True])
def test_the_result_is_valid_and_close(keep_io, int8):
    proto = quantised(detector(cut=True)) if int8 else detector(cut=True)
    proto.metadata_props.add(key="names", value="['cat']")
    before = proto.SerializeToString()
    half = to_fp16(proto, keep_io=keep_io)
    onnx.checker.check_model(half, full_check=True)
    assert proto.SerializeToString() == before
    assert half.metadata_props == proto.metadata_props
    assert sum(node.op_type == "Cast" for node in half.graph.node) == (2 if keep_io else 0)
    weights = next(tensor for tensor in half.graph.initializer if tensor.name == "constant0")
    assert weights.data_type == TensorProto.FLOAT16
    dtype = np.float32 if keep_io else np.float16
    found = run(half, PICTURE.astype(dtype))
    assert found.dtype == dtype
    assert relative_error(found, run(proto, PICTURE)) < (0.03 if int8 else 0.002)


def test_sizes_are_still_counted_exactly():
    net = Net()
    size = net.op("Cast", "size", net.op("Size", "count", "images"), to=TensorProto.FLOAT)
    odd = net.op("Add", "odd", size, net.constant(4097))
    one = net.op("Sub", "one", odd, net.constant(3 * SIDE * SIDE + 4096))
    proto = net.model({net.op("Mul", "out", "images", one): [3, SIDE, SIDE]})
    np.testing.assert_allclose(run(to_fp16(proto), PICTURE)[0], PICTURE, atol=1e-3)


CONVERSIONS = {
    "fp16": to_fp16,
    "fp16 throughout": lambda proto: to_fp16(proto, keep_io=False),
    "int8": quantised,
    "int8 and fp16": lambda proto: to_fp16(quantised(proto)),
    "int8 from fp16": lambda proto: quantised(to_fp16(proto, keep_io=False)),
}


@pytest.mark.parametrize("conversion", CONVERSIONS)
@pytest.mark.parametrize("network", [detector, classifier])
def test_a_strongly_typed_builder_makes_a_plan(network, conversion):
    trt = pytest.importorskip("tensorrt_rtx")
    proto = CONVERSIONS[conversion](network())
    logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
    builder = trt.Builder(logger)
    definition = builder.create_network(0)
    parser = trt.OnnxParser(definition, logger)
    assert parser.parse(proto.SerializeToString()), parser.get_error(0)
    layers = [definition.get_layer(index) for index in range(definition.num_layers)]
    stem = next(layer for layer in layers if layer.type == trt.LayerType.CONVOLUTION)
    assert stem.get_output(0).dtype == (trt.float16 if "fp16" in conversion else trt.float32)
    assert any(layer.type == trt.LayerType.QUANTIZE for layer in layers) == ("int8" in conversion)
    assert builder.build_serialized_network(definition, builder.create_builder_config()).nbytes


def test_the_squares_of_a_layer_normalisation_stay_in_fp32(tmp_path):
    half = to_fp16(onnx.load(colour_classifier(tmp_path / "normed.onnx", normalised=True)))
    inferred = onnx.shape_inference.infer_shapes(half, strict_mode=True).graph
    types = {info.name: info.type.tensor_type.elem_type for info in inferred.value_info}
    (mean,) = (n for n in inferred.node if n.op_type == "ReduceMean" and "Pow" in n.input[0])
    pooled = next(node for node in inferred.node if node.op_type == "GlobalAveragePool")
    assert types[mean.input[0]] == types[mean.output[0]] == onnx.TensorProto.FLOAT
    assert types[pooled.output[0]] == onnx.TensorProto.FLOAT16
