"""The DLA path, from ONNX to detections, against the stand-in for each TensorRT generation."""

from pathlib import Path

import onnx
import pytest
from dla.graphs import Net, yolo
from support.models import IMAGENET

from trt_infer_ros import Detector
from trt_infer_ros.building.dla.modules import Module
from trt_infer_ros.building.precision.int8_nodes import int8_nodes
from trt_infer_ros.building.precision.qdq import insert_qdq
from trt_infer_ros.building.precision.scales import read_cache
from trt_infer_ros.building.tensorrt.plan import Plan
from trt_infer_ros.errors import DeviceError, SettingsError
from trt_infer_ros.images.files import PHOTOS, read_picture
from trt_infer_ros.models.source import locate_model
from trt_infer_ros.results.detections import count_matches
from trt_infer_ros.settings import Settings
from trt_infer_ros.storage import default_cache_dir

PHOTO = read_picture(PHOTOS / "coffee.jpg")
USUAL_CACHE = default_cache_dir()
EVERY_BOX = {"score_threshold": 0.01, "iou_threshold": 1}
generations = pytest.mark.parametrize("generation", [8, 10, 11])


def saved(proto, folder):
    onnx.save(proto, folder / "model.onnx")
    return folder / "model.onnx"


@pytest.fixture
def model(tmp_path):
    return saved(yolo(size=(96, 64)), tmp_path)


@pytest.fixture
def split_model(tmp_path):
    """A classifier with one layer in its middle that no DLA runs."""
    net = Net((1, 3, 8, 40))
    x = net.conv(net.Erf(net.conv("x", 3, 32, 3), name="odd"), 32, 32, 3)
    pooled = net.Flatten(net.GlobalAveragePool(net.Relu(x)))
    proto = net.model(net.Gemm(pooled, net.weights(100, 32), transB=1))
    onnx.helper.set_model_props(proto, IMAGENET)
    return saved(proto, tmp_path)


def share_found(model, detector):
    with Detector(model, device="cpu", **EVERY_BOX) as cpu:
        wanted = cpu.detect(PHOTO)
    assert len(wanted) > 50
    return count_matches(wanted, detector.detect(PHOTO), 0.95) / len(wanted)


def with_qdq(model, tmp_path):
    """A quantised copy of the model, and the scales that it holds."""
    with Detector(model, device="dla:0", calibration=PHOTOS) as calibrated:
        scales = read_cache(Path(calibrated.facts["calibration"]))
    quantised = tmp_path / "qdq.onnx"
    onnx.save(insert_qdq(onnx.load(model), scales, int8_nodes(onnx.load(model))), quantised)
    return quantised, scales


def assert_in_order(calls, *wanted):
    assert [call for call in calls if call in wanted] == list(wanted)


@generations
def test_fp16_is_built_and_loaded_for_the_core_in_its_own_formats(jetson, model, generation):
    world = jetson(generation)
    with Detector(model, device="dla:1", **EVERY_BOX) as detector:
        assert share_found(model, detector) > 0.97
    assert_in_order(
        world.calls,
        *["OnnxParser.set_flag(ADJUST_FOR_DLA)"] * (generation == 11),
        "OnnxParser.parse",
        *["IBuilderConfig.set_flag(FP16)"] * (generation < 11),
        "IBuilderConfig.default_device_type=DLA",
        "IBuilderConfig.DLA_core=1",
        "IBuilderConfig.set_flag(GPU_FALLBACK)",
        "IBuilderConfig.set_memory_pool_limit(DLA_MANAGED_SRAM, 1048576)",
        "Builder.build_serialized_network",
        "Runtime.DLA_core=1",
        "Runtime.deserialize_cuda_engine",
    )
    formats = [call for call in world.calls if "allowed_formats" in call]
    dla_hwc4, chw16 = (f"ITensor.allowed_formats={1 << bit}" for bit in (10, 4))
    assert formats == [dla_hwc4] + [chw16] * 6
    assert world.driver.captures == 0
    assert detector.model.head.name == "yolov8_maps"
    wanted = {"precision": "fp16", "launch": "enqueue", "memory": "mapped", "bindings": "zero-copy"}
    assert (wanted | {"dla_subgraphs": 1, "gpu_layers": 0}).items() <= detector.facts.items()


def test_fp16_warns_with_the_command_that_fixes_it(jetson, model, caplog):
    jetson()
    Detector(model, device="dla:0").close()
    assert "FP16 is slow on Orin's DLA by design" in caplog.text
    assert f"trt-infer build --model {model} --device dla:0 --calibration" in caplog.text


@generations
def test_calibration_gives_an_int8_body_and_fp16_head(jetson, model, generation, caplog):
    world = jetson(generation)
    with Detector(model, device="dla:0", calibration=PHOTOS, **EVERY_BOX) as detector:
        assert detector.facts["precision"] == "int8"
        assert share_found(model, detector) > 0.9
    assert "slow on Orin" not in caplog.text
    layers = {layer.name: layer for layer in world.network}
    if generation == 11:
        assert world.in_int8 == int8_nodes(onnx.load(model))
        return
    assert "IBuilderConfig.set_flag(INT8)" in world.calls
    assert world.network.get_input(0).dtype.name == "INT8"
    assert (layers["Conv_0"].precision.name, layers["boxes8"].precision.name) == ("INT8", "HALF")
    scales = read_cache(Path(detector.facts["calibration"]))
    assert layers["Conv_0"].get_output(0)._range == pytest.approx(127 * scales["Conv_0:0"])
    assert layers["boxes8"].get_output(0)._range is None


def test_a_qdq_model_becomes_scales(jetson, model, tmp_path):
    world = jetson()
    quantised, scales = with_qdq(model, tmp_path)
    with Detector(quantised, device="dla:0", **EVERY_BOX) as detector:
        assert share_found(model, detector) > 0.9
    assert world.network.get_input(0)._range == pytest.approx(127 * scales["x"])
    with pytest.raises(SettingsError, match="already quantised"):
        Detector(quantised, device="dla:0", precision="fp16")


@pytest.mark.hub
def test_the_built_in_model_is_int8_with_no_calibration_given(jetson, caplog, tmp_path):
    locate_model(Settings(cache_dir=USUAL_CACHE))
    (tmp_path / "models").symlink_to(USUAL_CACHE / "models")
    world = jetson()
    caplog.set_level("INFO")
    with Detector(device="dla:0", cache_dir=tmp_path) as detector:
        assert {found.label for found in detector.detect(PHOTO)} >= {"cup", "spoon"}
    assert (detector.facts["precision"], detector.facts["dla_subgraphs"]) == ("int8", 1)
    backbone = [x for x in world.network if "backbone" in x.name and x.type.name == "CONVOLUTION"]
    precisions = [layer.precision.name for layer in backbone]
    assert precisions == ["HALF", "HALF", "INT8", "INT8", "HALF"] + ["INT8"] * 48
    assert "on the GPU: " in caplog.text and "encoder/0" in caplog.text


def test_both_cores_share_one_build_and_its_stored_placement(jetson, split_model):
    world = jetson()
    Detector(split_model, device="dla:0").close()
    with Detector(split_model, device="dla:1") as detector:
        assert "odd: Unsupported on DLA" in detector.facts["placement"]
    assert world.calls.count("Builder.build_serialized_network") == 1
    assert world.calls[-3:-1] == ["Runtime.DLA_core=1", "Runtime.deserialize_cuda_engine"]
    assert "IBuilderConfig.set_memory_pool_limit(DLA_MANAGED_SRAM, 524288)" in world.calls
    placement = Plan.read(Path(detector.facts["engine"])).record["placement"]
    assert (len(placement["dla_subgraphs"]), placement["gpu_layers"]) == (2, ["SHUFFLE: odd"])


@generations
def test_without_fallback_only_the_decoding_may_leave_the_dla(jetson, model, generation):
    world = jetson(generation)
    Detector(model, device="dla:0", allow_gpu_fallback=False).close()
    assert "IBuilderConfig.set_flag(DIRECT_IO)" in world.calls
    assert "IBuilderConfig.set_flag(GPU_FALLBACK)" not in world.calls


def test_without_fallback_the_offending_layer_is_named(jetson, split_model):
    jetson()
    with pytest.raises(DeviceError, match=r"does not run wholly on the DLA: odd \(.*Erf"):
        Detector(split_model, device="dla:0", allow_gpu_fallback=False)


def builds(world):
    return world.calls.count("Builder.build_serialized_network")


@pytest.mark.parametrize("severity", ["VERBOSE", None])
def test_an_engine_that_lands_wholly_on_the_gpu_is_an_error_that_needs_no_second_build(
    jetson, model, severity
):
    world = jetson()
    world.dla_ops, world.placement_severity = set(), severity
    counts = []
    for _ in range(2):
        with pytest.raises(DeviceError, match="put no layer of this model on the DLA"):
            Detector(model, device="dla:0")
        counts.append(builds(world))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("how", [False, "stale"])
def test_device_buffers_are_bound_where_zero_copy_is_refused_or_misread(jetson, model, how):
    jetson().dla_takes_pinned = how
    with Detector(model, device="dla:0", **EVERY_BOX) as detector:
        assert detector.facts["bindings"] == "device"
        assert share_found(model, detector) > 0.97


def test_memory_pools_and_a_static_batch_follow_the_settings(jetson, model):
    world = jetson()
    with Detector(model, device="dla:0", dla_global_dram_kib=65536, max_batch=2) as detector:
        one, three = detector.detect(PHOTO), detector.detect_batch([PHOTO] * 3)
    assert [list(each) for each in three] == [list(one)] * 3
    assert world.network.get_input(0).shape == (2, 3, 64, 96)
    assert f"IBuilderConfig.set_memory_pool_limit(DLA_GLOBAL_DRAM, {64 << 20})" in world.calls


@pytest.mark.parametrize(
    ("module", "cores", "message"),
    [
        (Module("Orin NX 8 GB", 1), 1, "this Orin NX 8 GB has 1 DLA core.\nUse device:=dla:0 or"),
        (Module("Orin Nano 8 GB", 0), 0, "this Orin Nano 8 GB has no DLA core.\nUse device:=gpu"),
        (Module("AGX Orin", 2), 0, "TensorRT 10.3.0 sees no DLA core on this AGX Orin. Releases"),
        (None, 0, "this machine is not a Jetson"),
    ],
)
def test_a_core_that_is_not_there_is_never_a_gpu_engine(jetson, model, module, cores, message):
    world = jetson(cores=cores, module=module)
    with pytest.raises(DeviceError, match=f"device 'dla:1' is not available: {message}"):
        Detector(model, device="dla:1")
    assert not world.calls


def test_a_jetpack_7_without_a_dla_is_told_which_package_has_one(jetson, model):
    jetson(11, cores=0)
    manual = (Path(__file__).parents[2] / "docs/jetson.md").read_text()
    with pytest.raises(DeviceError) as caught:
        Detector(model, device="dla:0")
    for words in ("SBSA package of 11.4.1", "11.5.0 is not for a Jetson"):
        assert words in str(caught.value)
        assert words in manual


def test_a_core_that_tensorrt_sees_is_used_whatever_the_device_tree_suggests(jetson, model):
    jetson(cores=2, module=Module("Orin NX 8 GB", 1))
    with Detector(model, device="dla:1", **EVERY_BOX) as detector:
        assert share_found(model, detector) > 0.97


def test_fp32_is_refused(jetson, model):
    jetson()
    with pytest.raises(SettingsError, match="a DLA cannot run fp32"):
        Detector(model, device="dla:0", precision="fp32")


@pytest.mark.parametrize(("built", "asked"), [("gpu", "dla:0"), ("dla:0", "gpu")])
@pytest.mark.parametrize("bare", [False, True])
def test_a_prebuilt_plan_runs_only_where_it_was_built_for(
    jetson, model, tmp_path, built, asked, bare
):
    jetson()
    with Detector(model, device=built) as detector:
        plan = Plan.read(Path(detector.facts["engine"]))
    file = tmp_path / "own.plan"
    file.write_bytes(plan.data if bare else plan.to_bytes())
    with Detector(file, device=built) as again:
        assert len(again.detect(PHOTO)) > 0
    with pytest.raises(DeviceError, match="it was built for"):
        Detector(file, device=asked)
