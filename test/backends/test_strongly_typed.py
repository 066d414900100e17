"""Real plans through the strongly typed path. TensorRT-RTX builds them without a GPU."""

import onnx
import pytest
from dla.graphs import yolo

from trt_infer_ros.building.tensorrt.api import Api
from trt_infer_ros.building.tensorrt.build import build_plan
from trt_infer_ros.building.tensorrt.prepare import prepare_graph
from trt_infer_ros.building.tensorrt.recipe import Recipe
from trt_infer_ros.errors import DeviceError, ModelError
from trt_infer_ros.images.files import PHOTOS
from trt_infer_ros.settings import Device, Settings


@pytest.fixture(scope="module")
def api():
    return Api(pytest.importorskip("tensorrt_rtx"))


def recipe(path, folder, device="gpu", **options):
    settings = Settings.parse({"model": path, "cache_dir": folder, "max_batch": 4, **options})
    return Recipe.of(path, settings, Device(device))


@pytest.fixture(params=["miniature", "yolo11n"])
def model(request, tmp_path):
    if request.param == "yolo11n":
        return request.getfixturevalue("samples") / "models/yolo11n.onnx"
    onnx.save(yolo(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_precision_is_given_by_converting_the_graph(api, model, tmp_path, precision):
    wanted = recipe(model, tmp_path, precision=precision, calibration=PHOTOS, min_agreement=0)
    graph = prepare_graph(wanted, strongly_typed=api.strongly_typed).proto.graph
    assert any(node.op_type == "QuantizeLinear" for node in graph.node) == (precision == "int8")
    halves = any(weight.data_type == onnx.TensorProto.FLOAT16 for weight in graph.initializer)
    assert halves == (precision != "fp32")
    plan = build_plan(api, wanted, Device("gpu"))
    assert plan.record["precision"] == precision
    assert "names" in plan.metadata
    assert len(plan.data) > 1000


def test_a_build_without_dla_cores_refuses_a_dla(api, model, tmp_path):
    with pytest.raises(DeviceError, match="cannot build for dla:0"):
        build_plan(api, recipe(model, tmp_path, "dla"), Device("dla"))


def test_an_operator_that_tensorrt_lacks_is_named(api, tmp_path):
    proto = yolo()
    proto.graph.node[2].op_type = "Unheard"
    onnx.save(proto, tmp_path / "odd.onnx")
    with pytest.raises(ModelError, match="Unheard"):
        build_plan(api, recipe(tmp_path / "odd.onnx", tmp_path, precision="fp32"), Device("gpu"))
