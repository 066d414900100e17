import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from precision.graphs import SIDE, Net, classifier, detector, pictures
from precision.simulation import relative_error, run

from trt_infer_ros.building.precision.int8_nodes import int8_nodes, with_scales
from trt_infer_ros.building.precision.qdq import has_qdq, insert_qdq, strip_qdq
from trt_infer_ros.building.precision.ranges import measure_scales
from trt_infer_ros.building.precision.simulation import simulate
from trt_infer_ros.errors import ModelError

(PICTURE,) = pictures(1, seed=2)


def quantised(proto):
    return insert_qdq(proto, measure_scales(proto, pictures()), int8_nodes(proto))


def rounded_inputs(proto):
    """For each node, which of its inputs come from a DequantizeLinear."""
    rounded = {node.output[0] for node in proto.graph.node if node.op_type == "DequantizeLinear"}
    found = {n.name: [i for i, x in enumerate(n.input) if x in rounded] for n in proto.graph.node}
    return {name: indices for name, indices in found.items() if indices}


def test_convolutions_and_skip_connections_are_quantised():
    both = [0, 1]
    wanted = {"stem": both, "inner": both, "sum": [0], "neck": both}
    assert rounded_inputs(quantised(detector())) == wanted
    wanted = {"stem": both, "branch": both, "shortcut": both, "sum": [1]}
    assert rounded_inputs(quantised(classifier())) == wanted


def test_weights_are_symmetric_by_channel():
    proto = quantised(detector())
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
    largest = np.abs(values["constant0"]).max(axis=(1, 2, 3))
    np.testing.assert_allclose(values["constant0/scale"] * 127, largest, rtol=1e-6)
    assert values["constant0/zero"].dtype == np.int8
    assert not values["constant0/zero"].any()


@pytest.mark.parametrize("opset", [11, 17])
def test_the_quantised_graph_is_valid_and_close(opset):
    proto = detector(cut=True, opset=opset)
    result = quantised(proto)
    onnx.checker.check_model(result, full_check=True)
    assert has_qdq(result)
    assert not has_qdq(proto)
    assert 0 < relative_error(run(result, PICTURE), run(proto, PICTURE)) < 0.03


@pytest.mark.parametrize(
    ("proto", "covered"),
    [
        (detector(cut=True), {"stem", "a/gate", "a", "inner", "b/gate", "b", "sum", "pool", "up"}),
        (classifier(), {"stem", "a", "shortcut"}),
    ],
    ids=["detector", "resnet"],
)
def test_stripping_gives_the_scales_back_and_fills_the_gaps(proto, covered):
    stripped, scales = strip_qdq(quantised(proto))
    onnx.checker.check_model(stripped, full_check=True)
    assert not has_qdq(stripped)
    assert scales["a"] == measure_scales(proto, pictures())["a"]
    nodes = with_scales(stripped, scales, int8_nodes(stripped))
    assert nodes - {"join"} == covered
    rounded = simulate(stripped, scales)
    assert relative_error(run(rounded, PICTURE), run(proto, PICTURE)) < 0.1


def exported(scale=0.01, zero=0, dtype=np.int8):
    """As ONNX Runtime writes them: integer weights and bias, and a pair on the output."""
    net = Net()

    def pair(name, x, *parameters):
        integers = net.op("QuantizeLinear", f"{name}/q", x, *parameters)
        return net.op("DequantizeLinear", name, integers, *parameters)

    x = pair("x", "images", net.constant(scale), net.constant(zero, dtype))
    integers = net.constant(net.random.integers(0, 256, (8, 3, 1, 1)), np.uint8)
    steps, zeros = net.constant(np.arange(1, 9) / 1000), net.constant(range(120, 128), np.uint8)
    weights = net.op("DequantizeLinear", "w", integers, steps, zeros, axis=0)
    bias = net.op("DequantizeLinear", "b", net.constant(range(8), np.int32), net.constant(0.1))
    y = net.op("Conv", "y", x, weights, bias)
    return net.model(
        {pair("out", y, net.constant(0.02), net.constant(0, np.int8)): [8, SIDE, SIDE]}
    )


@pytest.mark.parametrize(("zero", "dtype"), [(0, np.int8), (128, np.uint8)])
def test_integer_weights_and_a_quantised_output_are_stripped(zero, dtype):
    proto = exported(zero=zero, dtype=dtype)
    stripped, scales = strip_qdq(proto)
    onnx.checker.check_model(stripped, full_check=True)
    assert stripped.graph.output == proto.graph.output
    assert scales == pytest.approx({"images": 0.01, "y": 0.02, "out": 0.02})
    assert relative_error(run(stripped, PICTURE), run(proto, PICTURE)) < 0.03


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"zero": -128}, "asymmetric"),
        ({"dtype": np.uint8}, "asymmetric"),
        ({"dtype": np.int16}, "INT16"),
        ({"scale": [0.1] * 3, "zero": [0] * 3}, "each channel"),
    ],
)
def test_what_a_dla_cannot_do_is_refused(options, cause):
    with pytest.raises(ModelError, match=cause):
        strip_qdq(exported(**options))
