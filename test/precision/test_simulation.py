import numpy as np
import onnx
import pytest
from precision.graphs import DETECTOR_BODY, detector, pictures
from precision.simulation import relative_error, run

from trt_infer_ros.building.precision.fp16 import to_fp16
from trt_infer_ros.building.precision.int8_nodes import int8_nodes, int8_tensors, keep_in_fp16
from trt_infer_ros.building.precision.qdq import strip_qdq
from trt_infer_ros.building.precision.ranges import measure_scales
from trt_infer_ros.building.precision.scales import unify_for_dla
from trt_infer_ros.building.precision.simulation import simulate
from trt_infer_ros.building.precision.tap import Tap

(PICTURE,) = pictures(1, seed=2)


@pytest.fixture
def scales():
    return measure_scales(detector(), pictures())


def rounded_tensors(proto):
    weights = {each.name for each in proto.graph.initializer}
    return {
        node.input[0] for node in proto.graph.node if node.op_type == "QuantizeLinear"
    } - weights


@pytest.mark.parametrize("opset", [11, 17])
def test_every_tensor_of_an_int8_layer_has_its_pair(scales, opset):
    simulated = simulate(detector(opset=opset), scales)
    onnx.checker.check_model(simulated, full_check=True)
    assert rounded_tensors(simulated) == set(int8_tensors(detector(), DETECTOR_BODY))


def test_a_silu_is_rounded_at_each_of_its_three_steps(scales):
    def rounded(values, name):
        scale = np.float32(unify_for_dla(detector(), scales, DETECTOR_BODY)[name])
        return np.clip(np.rint(values / scale), -128, 127) * scale

    found = Tap(simulate(detector(), scales), ["stem", "a/dequantized"]).read(PICTURE)
    x = rounded(found["stem"], "stem")
    wanted = rounded(x * rounded(1 / (1 + np.exp(-x)), "a/gate"), "a")
    assert np.isclose(found["a/dequantized"], wanted, atol=1e-6).mean() > 0.999


def test_an_fp16_layer_is_not_rounded_even_after_saving_and_stripping(scales):
    proto = detector()
    keep_in_fp16(proto, ["inner", "b/gate", "b"])
    simulated = onnx.load_from_string(simulate(proto, scales).SerializeToString())
    assert rounded_tensors(simulated) == set(scales) - {"inner", "b/gate"}
    assert int8_nodes(strip_qdq(simulated)[0]) == DETECTOR_BODY - {"inner", "b/gate", "b"}


def test_a_model_that_is_stored_in_fp16_is_simulated(scales):
    proto = detector(cut=True)
    found = run(simulate(to_fp16(proto, keep_io=False), scales), PICTURE).astype(np.float32)
    assert 0.002 < relative_error(found, run(proto, PICTURE)) < 0.05
