"""YOLO26's heads, plain and end-to-end, give the same objects once they are cut."""

import numpy as np
import pytest
from dla.cuts import outputs, same_detections
from dla.graphs import EXTRAS, Net, yolo26
from support.exports import sample_model

from trt_infer_ros.building.dla.predict import predict
from trt_infer_ros.building.dla.rewrite import rewrite_for_dla
from trt_infer_ros.errors import ModelError
from trt_infer_ros.models.heads import find_head
from trt_infer_ros.models.onnx_file import read_signature

SHAPE = (2, 3, 64, 96)


@pytest.mark.parametrize("top", [None, 40], ids=["plain", "end-to-end"])
@pytest.mark.parametrize("task", EXTRAS)
def test_each_task_is_cut_and_finds_the_same(task, top, tmp_path):
    model = yolo26(task, top=top)
    cut = rewrite_for_dla(model, SHAPE, cut_head=True).model
    assert all(node.device == "dla" for node in predict(cut, int8=True).nodes)
    same_detections(tmp_path, model, cut, score_threshold=0.01)


@pytest.mark.parametrize("top", [None, 40])
@pytest.mark.parametrize("classes", [1, 2, 4, 64])
def test_classes_are_told_from_boxes_however_many_they_are(classes, top):
    result = rewrite_for_dla(yolo26(classes=classes, top=top), SHAPE, cut_head=True)
    assert outputs(result)[:2] == ["boxes8:0", "classes8:0"]
    assert find_head(read_signature(result.model), None).num_classes == classes


@pytest.mark.parametrize("every_class", [True, False], ids=["by class", "agnostic"])
@pytest.mark.parametrize("top", [30, 126])
def test_the_export_s_own_limit_and_its_second_classes_are_kept(top, every_class, tmp_path):
    model = yolo26(top=top, every_class=every_class)
    cut = rewrite_for_dla(model, SHAPE, cut_head=True).model
    found = same_detections(tmp_path, model, cut, score_threshold=0, resize="stretch")
    assert len(found) == top
    assert (len(set(found.anchors)) < top) == every_class


def test_the_best_are_chosen_before_the_classes_are(tmp_path):
    model = yolo26(top=40)
    cut = rewrite_for_dla(model, SHAPE, cut_head=True).model
    best = same_detections(tmp_path, model, cut, score_threshold=0).class_ids[0]
    assert len(same_detections(tmp_path, model, cut, score_threshold=0, classes=[int(best)])) < 40


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("top", [None, 300, 1000])
def test_at_full_size_rounding_does_not_stop_the_cut(top, dtype):
    model = yolo26(classes=80, top=top, size=(640, 640), dtype=dtype)
    result = rewrite_for_dla(model, (1, 3, 640, 640), cut_head=True)
    assert len(outputs(result)) == 6


def test_another_choice_of_objects_is_left_uncut():
    model = yolo26(top=40)
    first = next(node for node in model.graph.node if node.op_type == "ReduceMax")
    first.op_type = "ReduceMin"
    result = rewrite_for_dla(model, SHAPE, cut_head=True)
    assert len(outputs(result)) == 1
    assert "does not decode" in result.changes[-1].summary


@pytest.mark.parametrize("name", ["yolov8n-nms", "yolov8n-obb-nms"])
def test_an_export_that_suppresses_is_left_uncut(samples, name):
    model = sample_model(samples, name)
    result = rewrite_for_dla(model, read_signature(model).inputs[0].shape, cut_head=True)
    assert outputs(result) == ["output0"]
    assert "suppresses its own boxes" in result.changes[-1].summary


def test_four_maps_of_boxes_from_another_network_are_not_read_unasked():
    net = Net(SHAPE)
    model = net.model(net.conv("x", 3, 4), net.conv("x", 3, 7))
    signature = read_signature(rewrite_for_dla(model, SHAPE, cut_head=False).model)
    with pytest.raises(ModelError, match="cannot be told"):
        find_head(signature, None)
