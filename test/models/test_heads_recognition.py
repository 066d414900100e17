"""Which head a model gets, from the shapes and metadata that each exporter writes."""

import re

import numpy as np
import onnx
import pytest
from support import heads

from trt_infer_ros.errors import ModelError, SettingsError
from trt_infer_ros.models.heads import find_head, head_named
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.onnx_file import resolved_signature
from trt_infer_ros.models.signature import Signature, Tensor
from trt_infer_ros.settings import Settings

SIZES = Tensor("orig_target_sizes", (None, 2), "int64")


def signature(*outputs, metadata=None, size=(640, 640), other=None):
    """An output is a Tensor, or the shape of a float one."""
    tensors = [
        each if isinstance(each, Tensor) else Tensor(f"out{number}", each, "float32")
        for number, each in enumerate(outputs)
    ]
    inputs = (Tensor("in", (None, 3, size[1], size[0]), "float32"), *filter(None, [other]))
    return Signature(inputs, tuple(tensors), metadata or {})


def names(count):
    return {"names": repr({index: f"class {index}" for index in range(count)})}


def ultralytics(count=80, **more):
    return names(count) | {"task": "detect", "stride": "32"} | more


def listing(classes="int64", items=300):
    boxes, scores = (None, items, 4), (None, items)
    return Tensor("a", scores, classes), Tensor("b", boxes, "float32"), scores


OPEN = {"size": (None, None)}
RT_DETR = {"head": "RTDETRDecoder"}
COUNT = Tensor("count", (None, 1), "int32")
RF_DETR = Tensor("dets", (1, 300, 4), "float32"), Tensor("labels", (1, 300, 91), "float32")
MASKS = Tensor("masks", (1, 300, 108, 108), "float32")
MMDEPLOY = Tensor("dets", (1, None, 5), "float32"), Tensor("labels", (1, None), "int64")
PEOPLENET = (
    Tensor("output_cov/Sigmoid:0", (None, 3, 34, 60), "float32"),
    Tensor("output_bbox/BiasAdd:0", (None, 12, 34, 60), "float32"),
)
MAPS = [(1, 3, side, side, 85) for side in (80, 40, 20)]


@pytest.mark.parametrize(
    ("model", "head", "classes"),
    [
        (signature((1, 25200, 85)), "yolov5", 80),
        (signature((1, 25200, 6)), "yolov5", 1),
        (signature((1, 15120, 7), size=(640, 384)), "yolov5", 2),
        (signature((1, 102000, 85), size=(1280, 1280)), "yolov5", 80),
        (signature(*MAPS, (1, 25200, 85)), "yolov5", 80),
        (signature((None, None, 85), metadata=names(80) | {"stride": "32"}, **OPEN), "yolov5", 80),
        (signature((1, 6, 8400)), "yolov8", 2),
        (signature((1, 1207, 525), size=(160, 160)), "yolov8", 1203),
        (signature((None, None, None), metadata=ultralytics(), **OPEN), "yolov8", 80),
        (signature((1, 84, 8400), metadata=ultralytics(end2end="False")), "yolov8", 80),
        (signature((1, 300, 6), metadata=ultralytics(end2end="True")), "yolov10", 80),
        (signature((1, 300, 6), metadata=ultralytics(1, end2end=True)), "yolov10", 1),
        (signature((1, 300, 6), metadata=ultralytics(2, end2end=True)), "yolov10", 2),
        (signature((None, 300, None), metadata=ultralytics(end2end="True")), "yolov10", 80),
        (signature((1, 300, 6), metadata=ultralytics(args="{'nms': True}")), "yolov10", 80),
        (signature((1, 300, 6), metadata=ultralytics(**RT_DETR)), "rtdetr_ultralytics", 80),
        (signature((1, 300, 84), metadata=ultralytics()), "rtdetr_ultralytics_scores", 80),
        (signature(*listing(), other=SIZES), "rtdetr", 0),
        (signature(*listing("int32")[::-1], other=SIZES), "rtdetr", 0),
        (signature(*RF_DETR), "rfdetr", 91),
        (signature(*RF_DETR, MASKS), "rfdetr_seg", 91),
        (signature(*RF_DETR, (1, 300, 160, 160)), "rfdetr_seg", 91),
        (signature(*PEOPLENET), "detectnet_v2", 3),
        (signature(*PEOPLENET[::-1]), "detectnet_v2", 3),
        (signature((1, 64, 40, 40), (1, 16, 40, 40)), "yolov8_maps", 16),
        (signature(COUNT, *listing("int32", 100)), "efficient_nms", 0),
        (signature(*listing("int32", None), COUNT), "efficient_nms", 0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_recognised(model, head, classes):
    found = find_head(model, None)
    assert (found.name, found.num_classes) == (head, classes)


SIX = "yolov5 yolov10 rtdetr_ultralytics rtdetr_ultralytics_scores"


@pytest.mark.parametrize(
    ("model", "fitting"),
    [
        (signature((1, 8400, 85)), "yolov5 yolox yolox_decoded yolov8_transposed"),
        (signature((1, 300, 6)), SIX),
        (signature((1, 300, 6), metadata=ultralytics()), SIX),
        (signature((1, 300, 6), metadata=ultralytics(2, **RT_DETR)), SIX),
        (signature((1, 300, 80), (1, 300, 4)), "detr rtdetr_hf rfdetr"),
        (signature((1, 100, 4), (1, 100, 4)), "detr rtdetr_hf rfdetr"),
        (signature(*listing()), "rtdetr"),
        (signature(*MMDEPLOY), "rtmdet"),
        (signature((1, 300, 4), (1, 300, 91), MASKS), "rfdetr_seg"),
        (signature((1, 3, 34, 60), (1, 12, 34, 60)), "detectnet_v2"),
    ],
)
def test_an_ambiguous_layout_lists_every_head_that_fits(model, fitting):
    with pytest.raises(ModelError, match="cannot be told") as error:
        find_head(model, None)
    assert re.findall(r"head:=(\w+)", str(error.value)) == fitting.split()
    assert [find_head(model, name).name for name in fitting.split()] == fitting.split()


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (signature((None, 7)), "export.py --weights WEIGHTS.pt --grid --simplify"),
        (signature((1, 57, 8400), metadata={"task": "pose"}), "task is 'pose'"),
        (signature((1, 300, 7), metadata=ultralytics(3, task="obb")), "head:=yolo26_obb"),
        (signature((1, 116, 8400), metadata={"task": "segment"}), "'segment'"),
        (signature((1, 84, 8400), (1, 10)), "add a head"),
        (signature(*MAPS), "add a head"),
    ],
)
def test_a_refusal_lists_the_tensors_and_says_what_to_do(model, advice):
    with pytest.raises(ModelError, match=re.escape(advice)) as error:
        find_head(model, None)
    assert str(model) in str(error.value)


@pytest.mark.parametrize(
    ("outputs", "look", "family"),
    [
        (MAPS, "3 grids of anchors", "YOLOv5"),
        ([(1, 84, 8400), (1, 10)], "each candidate and a list of values", "YOLOv8"),
        (
            [*MMDEPLOY, MASKS],
            "a list of objects and a list of values and a map",
            "MMDeploy's RTMDet",
        ),
        ([*RF_DETR, Tensor("keypoints", (1, 300, 17, 8), "float32")], "a list of boxes", "RF-DETR"),
        ([(1, 80, 128, 128), (1, 2, 128, 128)], "2 maps", "DetectNet_v2"),
    ],
)
def test_a_refusal_describes_the_outputs_and_names_one_family(outputs, look, family):
    with pytest.raises(ModelError) as error:
        find_head(signature(*outputs), None)
    _, fix = str(error.value).splitlines()
    assert look in fix
    assert f"The nearest family is {family}," in fix
    assert "efficient_nms" not in fix


def test_detectnet_s_sides_are_in_35ths_from_half_a_pixel_into_the_cell():
    coverage = np.zeros((3, 34, 60), np.float32)
    sides = np.zeros((12, 34, 60), np.float32)
    coverage[1, 10, 20] = 0.75
    sides[4:8, 10, 20] = 1, 2, 3, 4
    outputs = {PEOPLENET[0].name: coverage, PEOPLENET[1].name: sides}
    head = find_head(signature(*PEOPLENET), None)
    boxes, scores, class_ids = head.decode(outputs, (960, 544), 0.4)
    assert boxes.tolist() == [[285.5, 90.5, 425.5, 300.5]]
    assert (scores.tolist(), class_ids.tolist()) == ([0.75], [1])
    coverage[0] = -4
    assert "not 0 to 1" in head.fault(outputs)


def test_mmdeploy_s_turned_boxes_are_not_read_as_upright_ones():
    head = find_head(signature(*MMDEPLOY), "RTMDet")
    assert "6 values" in head.fault({"dets": np.zeros((9, 6)), "labels": np.zeros(9)})


def test_a_wrong_head_is_answered_with_those_that_fit():
    with pytest.raises(ModelError, match=r"'yolox' cannot read.*\n.*head:=yolov5"):
        find_head(signature((1, 25200, 85)), "yolox")


def test_an_input_that_the_head_does_not_know_is_named():
    with pytest.raises(ModelError, match=r"no value for the model's input orig_target_sizes int64"):
        Model.describe(signature((1, 84, 8400), other=SIZES), Settings())


def test_people_s_spellings():
    spellings = {"YOLOv7": "yolov5", "YOLOv11": "yolov8", "yolo26": "yolov10", "D-FINE": "rtdetr"}
    spellings |= {"RF-DETR": "rfdetr", "EfficientNMS": "efficient_nms", "YOLOX": "yolox"}
    assert {each: head_named(each).name for each in spellings} == spellings
    with pytest.raises(SettingsError, match="Did you mean 'rfdetr'"):
        head_named("rfdter")


def test_sizes_that_the_exporter_wrote_as_names(tmp_path):
    proto = onnx.load(heads.efficient_nms(tmp_path / "model.onnx", plugin=True))
    for output in proto.graph.output:
        for dim in output.type.tensor_type.shape.dim[1:]:
            dim.dim_param = str(dim.dim_value)
    shapes = [each.shape for each in resolved_signature(proto, Settings()).outputs]
    assert shapes == [(None, 1), (None, 10, 4), (None, 10), (None, 10)]
