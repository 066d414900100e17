"""The status says when far less is on the DLA, or in INT8, than was predicted."""

import json

import pytest
from backends.test_dla import model  # noqa: F401
from backends.test_dla_fallbacks import SILENT_INSPECTORS

from trt_infer_ros.backends import open_runner
from trt_infer_ros.building.tensorrt.placement import Placement
from trt_infer_ros.building.tensorrt.plan import RECORD_KEY, Plan
from trt_infer_ros.building.tensorrt.shortfall import shortfalls
from trt_infer_ros.images.files import PHOTOS
from trt_infer_ros.settings import Device, Settings

# ruff: noqa: F811 - the fixture is imported

BODY = ["Conv_0", "Conv_1", "Conv_6", "Conv_11"]  # the miniature YOLO's convolutions in INT8
# How the inspector gives a tensor's type, up to TensorRT 10 and from 11 on.
INT8 = {"Format/Datatype": "Thirty-two wide channel vectorized row major Int8 format"}
FP16 = {"Format/Datatype": "Channel major FP16 format where channel % 8 == 0"}
HALF = {"Datatype": "Half"}


def shortfalls_of(model, device, **options):
    with open_runner(Settings.parse({"model": model, **options}), Device(device)) as runner:
        return [text for text in runner.warnings if "were predicted" in text]


def layer(name, tensor, kind="CaskConvolution"):
    return {"Name": name, "LayerType": kind, "Inputs": [tensor]}


@pytest.mark.parametrize("severity", ["VERBOSE", None])
def test_layers_that_leave_the_dla_are_counted_at_every_start(jetson, model, severity):
    world = jetson()
    world.dla_ops.remove("Conv")
    world.placement_severity = severity
    for _ in range(2):
        (text,) = shortfalls_of(model, "dla")
        assert text.startswith("16 layers were predicted to run on the DLA, and at most 6 of them")


@pytest.mark.parametrize("refused", [set(), {"Sigmoid"}])
def test_a_few_that_leave_it_are_no_shortfall(jetson, model, refused):
    jetson().dla_ops -= refused
    assert shortfalls_of(model, "dla") == []


@pytest.mark.parametrize("floats", [FP16, HALF])
def test_convolutions_in_floats_are_counted(jetson, model, floats):
    layers = [layer(f"{name} + PWN(a, b)", floats) for name in BODY[1:]]
    layers += [layer(BODY[0], INT8), layer(f"Input Tensor 0 to {BODY[0]}", floats, "Reformat")]
    jetson().inspector = lambda _: json.dumps({"Layers": layers})
    (text,) = shortfalls_of(model, "gpu", calibration=PHOTOS)
    assert text.startswith("4 convolutions were predicted to run in INT8, and at most 1 of them do")


def test_a_dla_s_subgraph_that_takes_fp16_may_be_int8_inside(jetson, model):
    subgraphs = [layer(f"{{ForeignNode[{a}...{b}]}}", FP16, "DLA") for a, b in (BODY[:2], BODY[2:])]
    jetson().inspector = lambda _: json.dumps({"Layers": subgraphs})
    assert shortfalls_of(model, "dla", calibration=PHOTOS) == []


@pytest.mark.parametrize("inspector", SILENT_INSPECTORS.values(), ids=SILENT_INSPECTORS)
def test_nothing_is_guessed_where_tensorrt_does_not_tell(jetson, model, inspector):
    world = jetson()
    world.placement_severity = None
    world.inspector = inspector
    assert shortfalls_of(model, "dla", calibration=PHOTOS) == []


def test_nodes_are_found_in_the_names_of_fusions_and_not_in_longer_names():
    nodes = ["/0/Conv", "/0/Sigmoid", "/0/Mul", "my layer", "/1/Conv", "7"]
    plan = Plan(b"", {RECORD_KEY: {"predicted": {"on_dla": nodes}}})
    placement = Placement(
        gpu_layers=[
            "CONVOLUTION: /0/Conv + PWN(PWN(/0/Sigmoid), /0/Mul)",
            "CONVOLUTION: /1/Conv_1",
            "SHUFFLE: (Unnamed Layer* 7) [Shuffle]",
        ],
        reasons={"my layer": "Unsupported on DLA"},
    )
    (text,) = shortfalls(plan, [], placement)
    assert "at most 2 of them do (33%)" in text
    assert shortfalls(Plan(b"", {RECORD_KEY: {"precision": "int8"}}), [], placement) == []
