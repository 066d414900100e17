"""The families on TensorRT: a few on the real one, and all of them on the stand-in."""

import json
from pathlib import Path

import onnx
import pytest
from dla.graphs import EXTRAS, yolo, yolo26, yolox
from onnx import helper
from support import expected, exports, heads
from support.heads import SIZE, assert_colours, scenes
from support.models import NAMES, scene

from trt_infer_ros import Detector
from trt_infer_ros.building.tensorrt.api import installed_api
from trt_infer_ros.building.tensorrt.plan import Plan
from trt_infer_ros.images.files import PHOTOS, read_picture
from trt_infer_ros.models.heads import CUT_HEADS, HEADS, YoloV8
from trt_infer_ros.tools.cli.main import main

PICTURES, BOXES = zip(*scenes(), strict=True)
QUICK = {"device": "gpu", "optimization_level": 0, "max_batch": 3, "precision": "fp32"}
FAMILIES = [name for name in HEADS if hasattr(heads, name)]


class Doubtful(YoloV8):
    def decode(self, outputs, size, threshold):
        found = super().decode(outputs, size, threshold)
        return found._replace(scores=found.scores / 2)


def check(detector):
    for count in (5, 1, 3):
        for found, boxes in zip(detector.detect_batch(PICTURES[:count]), BOXES, strict=False):
            assert_colours(found, boxes, within=2.5)


def as_ultralytics_engine(built, path, **more):
    names = dict(enumerate(NAMES))
    header = json.dumps({"task": "detect", "imgsz": SIZE[::-1], "names": names, **more}).encode()
    plan = bytes(Plan.read(Path(built)).data)
    path.write_bytes(len(header).to_bytes(4, "little", signed=True) + header + plan)
    return path


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_a_second_input_is_built_into_the_engine(tmp_path):
    with Detector(heads.rtdetr(tmp_path / "model.onnx"), **QUICK) as detector:
        assert detector.model.head.name == "rtdetr"
        check(detector)


@pytest.mark.gpu
@pytest.mark.tensorrt
@pytest.mark.parametrize(
    ("family", "export"),
    [("rtmdet", {}), ("rtmdet", {"suppresses": True}), ("rfdetr_seg", {}), ("detectnet_v2", {})],
    ids=["rtmdet", "rtmdet-changing-rows", "rfdetr_seg", "detectnet_v2"],
)
def test_an_export_that_is_decoded_on_the_cpu(tmp_path, family, export):
    model = getattr(heads, family)(tmp_path / "model.onnx", **export)
    with Detector(model, head=family, **QUICK) as detector:
        check(detector)
        assert len(detector.detect(scene(64, 48))) == 0


@pytest.mark.gpu
@pytest.mark.tensorrt
@pytest.mark.parametrize("gpu_stages", [True, False])
@pytest.mark.parametrize(
    "layout", [exports.channels_last, exports.uint8, exports.deepstream_v5, exports.fractions]
)
def test_a_plan_from_elsewhere_keeps_its_own_ends(tmp_path, layout, gpu_stages):
    source = exports.dense_colours(tmp_path / "source.onnx")
    export = exports.Export(source, batch=2, size=SIZE, classes=3, anchors=len(heads.CELLS))
    api = installed_api()
    builder = api.trt.Builder(api.logger)
    network = api.create_network(builder)
    parser = api.create_parser(network, for_dla=False)
    assert parser.parse(layout(export, tmp_path / "model.onnx").read_bytes())
    plan = builder.build_serialized_network(
        network, api.create_config(builder, optimization_level=0)
    )
    (tmp_path / "model.plan").write_bytes(bytes(plan))
    with Detector(tmp_path / "model.plan", device="gpu", gpu_stages=gpu_stages) as detector:
        check(detector)


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_a_plan_from_elsewhere_is_fed_its_second_input(tmp_path):
    api = installed_api()
    builder = api.trt.Builder(api.logger)
    network = api.create_network(builder)
    parser = api.create_parser(network, for_dla=False)
    assert parser.parse(heads.rtdetr(tmp_path / "model.onnx").read_bytes())
    profile = builder.create_optimization_profile()
    for name, shape in (("images", (3, SIZE[1], SIZE[0])), ("orig_target_sizes", (2,))):
        profile.set_shape(name, (1, *shape), (3, *shape), (3, *shape))
    config = api.create_config(builder, optimization_level=0)
    config.add_optimization_profile(profile)
    (tmp_path / "model.plan").write_bytes(bytes(builder.build_serialized_network(network, config)))
    with Detector(tmp_path / "model.plan", device="gpu", max_batch=3) as detector:
        assert detector.model.head.sizes == "orig_target_sizes"
        check(detector)


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_the_nms_plugin_with_an_fp16_input_a_fixed_batch_and_a_foreign_header(tmp_path):
    model = heads.efficient_nms(tmp_path / "model.onnx", plugin=True, half=True, batch=2)
    with Detector(model, **QUICK) as detector:
        assert (detector.model.head.name, detector.facts["precision"]) == ("efficient_nms", "fp16")
        check(detector)
    engine = as_ultralytics_engine(detector.facts["engine"], tmp_path / "model.engine")
    with Detector(engine, device="gpu", max_batch=3) as detector:
        assert detector.model.names == NAMES
        check(detector)


@pytest.mark.parametrize("export", [{}, {"batch": 4, "half": True}], ids=["plain", "b4-fp16"])
# The stand-in has no integer outputs, which EfficientNMS's count is known by.
@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "efficient_nms"])
def test_every_family_builds_and_its_plan_remembers_the_head(jetson, family, export, tmp_path):
    jetson()
    model = getattr(heads, family)(tmp_path / "model.onnx", **export)
    with Detector(model, **QUICK, head=family) as detector:
        check(detector)
    with Detector(detector.facts["engine"], device="gpu") as detector:
        assert detector.model.head.name == family
        check(detector)


@pytest.mark.parametrize(
    ("family", "metadata"),
    [
        ("yolov8", {"head": "Detect", "end2end": False, "args": {"nms": False}}),
        ("yolov10", {"head": "Detect", "end2end": True}),
        ("yolov10", {"args": {"nms": True}}),
        ("rtdetr_ultralytics", {"head": "RTDETRDecoder", "end2end": False}),
    ],
)
def test_an_ultralytics_engine_tells_its_head_and_names(jetson, family, metadata, tmp_path):
    jetson()
    with Detector(getattr(heads, family)(tmp_path / "model.onnx", batch=1), **QUICK) as built:
        engine = as_ultralytics_engine(built.facts["engine"], tmp_path / "a.engine", **metadata)
    with Detector(engine, device="gpu", max_batch=4) as detector:
        assert (detector.model.head.name, detector.model.names) == (family, NAMES)
        check(detector)


@pytest.fixture
def two_inputs(tmp_path):
    """A convolutional model whose first input is a mask, and whose second is the image."""
    proto, op = yolo(), helper.make_node
    graph = proto.graph
    graph.input.insert(0, helper.make_tensor_value_info("mask", heads.INT64, ["batch", 8, 8]))
    constants = {"start": [0], "end": [4], "axis": [2]}
    graph.node.extend(
        [
            *(op("Constant", [], [name], value_ints=values) for name, values in constants.items()),
            op("Cast", ["mask"], ["weights"], to=heads.FLOAT),
            op("ReduceMin", ["weights"], ["visible"], axes=[1, 2]),
            op("Transpose", [graph.output[0].name], ["rows"], perm=[0, 2, 1]),
            op("Mul", ["rows", "visible"], ["logits"]),
            op("Slice", ["rows", *constants], ["pixels"]),
            op("Sigmoid", ["pixels"], ["boxes"]),
        ]
    )
    del graph.output[:], proto.metadata_props[:]
    for name, channels in (("logits", 9), ("boxes", 4)):
        shape = ["batch", 126, channels]
        graph.output.append(helper.make_tensor_value_info(name, heads.FLOAT, shape))
    onnx.save(proto, tmp_path / "two.onnx")
    return tmp_path / "two.onnx"


@pytest.mark.parametrize("generation", [10, 11])
@pytest.mark.parametrize("device", ["gpu", "dla:0"])
def test_a_second_input_passes_calibration(jetson, two_inputs, device, generation):
    world = jetson(generation)
    with Detector(two_inputs, device=device, head="detr", calibration=PHOTOS) as detector:
        assert detector.facts["precision"] == "int8"
    assert world.network.get_input(0).name == "x"


def test_a_second_input_can_be_inspected_for_the_dla(two_inputs, capsys):
    assert main(["inspect", str(two_inputs), "--head", "detr", "--device", "dla:0", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [each["name"] for each in report["inputs"]] == ["mask", "x"]
    assert report["dla_share"] > 0.9


def test_a_derived_head_keeps_its_own_decoding_on_the_dla(jetson, tmp_path):
    jetson()
    onnx.save(yolo(), tmp_path / "model.onnx")
    with Detector(tmp_path / "model.onnx", device="dla:0", head=f"{__name__}:Doubtful") as detector:
        assert isinstance(detector.model.head, Doubtful)


ON_GPU = [pytest.mark.gpu, pytest.mark.tensorrt]


@pytest.fixture(params=["stand-in", pytest.param("real", marks=ON_GPU)])
def on_dla(request, tmp_path):
    """The options for a DLA, which the stand-in plays in one run and the GPU in the other."""
    if request.param == "real":
        request.getfixturevalue("gpu_as_dla")
    else:
        request.getfixturevalue("jetson")(kernels=request.getfixturevalue("cpu_kernels"))
    return {"device": "dla:0", "optimization_level": 0, "max_batch": 1, "cache_dir": tmp_path}


def assert_agrees(detector, cpu, pictures, share):
    counts = [cpu.model.task.compare(cpu.detect(each), detector.detect(each)) for each in pictures]
    wanted, found, matched = map(sum, zip(*counts, strict=True))
    assert matched >= share * max(wanted, found) > 0


@pytest.mark.parametrize(
    "real", [False, pytest.param(True, marks=ON_GPU)], ids=["stand-in", "real"]
)
def test_yolox_is_recognised_in_a_plan_that_does_not_name_it(request, tmp_path, real):
    if not real:
        request.getfixturevalue("jetson")()
    with Detector(exports.dense_yolox(tmp_path / "model.onnx", batch=1), **QUICK) as built:
        assert built.model.head.name == "yolox"
    (tmp_path / "bare.plan").write_bytes(bytes(Plan.read(Path(built.facts["engine"])).data))
    with Detector(tmp_path / "bare.plan", device="gpu") as detector:
        assert detector.model.head.name == "yolox"
        check(detector)


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_yolox_nano_is_recognised_in_a_bare_fp16_plan(samples, tmp_path):
    model = samples / "models/yolox_nano.onnx"
    with Detector(model, device="gpu", optimization_level=0, precision="fp16") as built:
        (tmp_path / "bare.plan").write_bytes(bytes(Plan.read(Path(built.facts["engine"])).data))
    with (
        Detector(tmp_path / "bare.plan", device="gpu") as bare,
        Detector(model, device="cpu") as cpu,
    ):
        assert bare.model.head.name == "yolox"
        assert_agrees(bare, cpu, expected.photos(samples).values(), 0.9)


def test_the_cut_yolox_nano_gives_the_uncut_one_s_boxes(samples, on_dla):
    model = samples / "models/yolox_nano.onnx"
    with Detector(model, **on_dla) as cut, Detector(model, device="cpu") as cpu:
        assert (cut.model.head.name, cut.facts["postprocess"]) == ("yolox_maps", "gpu")
        assert not Plan.read(Path(cut.facts["engine"])).record["plain"]
        assert_agrees(cut, cpu, expected.photos(samples).values(), 0.9)


@pytest.mark.parametrize("generation", [10, 11])
def test_a_cut_yolox_builds_in_int8_with_the_uncut_one_s_scales(jetson, tmp_path, generation):
    jetson(generation)
    onnx.save(yolox(), tmp_path / "model.onnx")
    options = {"device": "dla:0", "head": "yolox", "calibration": PHOTOS, "score_threshold": 0.1}
    with Detector(tmp_path / "model.onnx", **options) as detector:
        assert (detector.model.head.name, detector.facts["precision"]) == ("yolox_maps", "int8")


@pytest.mark.parametrize("top", [None, 40], ids=["plain", "end-to-end"])
@pytest.mark.parametrize("task", EXTRAS)
def test_a_cut_yolo26_gives_the_uncut_one_s_objects_from_its_plan(on_dla, tmp_path, task, top):
    model = tmp_path / "model.onnx"
    onnx.save(yolo26(task, top=top), model)
    with Detector(model, **on_dla) as built:
        plan = built.facts["engine"]
    with (
        Detector(plan, device="dla:0", score_threshold=0.01) as cut,
        Detector(model, device="cpu", score_threshold=0.01) as cpu,
    ):
        assert cut.model.head.name == CUT_HEADS[cpu.model.head.name]
        assert cut.facts["postprocess"] == "gpu"
        # Random weights give many scores that are nearly tied, which FP16 reorders.
        assert_agrees(cut, cpu, [read_picture(PHOTOS / "astronaut.jpg")], 0.8)
