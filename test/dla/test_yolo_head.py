import numpy as np
import pytest
from dla.cuts import outputs
from dla.graphs import picture, run, yolo

from trt_infer_ros.building.dla.predict import predict
from trt_infer_ros.building.dla.rewrite import rewrite_for_dla
from trt_infer_ros.models.heads import find_head
from trt_infer_ros.models.heads.yolov8_maps import decode_maps
from trt_infer_ros.models.onnx_file import read_signature

SHAPE = (2, 3, 64, 96)
MAPS = [f"{kind}{stride}:0" for stride in (8, 16, 32) for kind in ("boxes", "classes")]


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize("classes", [1, 5, 64, 80])
def test_the_cut_model_decodes_to_the_original_output(classes, joined):
    model = yolo(classes, joined=joined)
    for node in model.graph.node:
        node.name = ""
    result = rewrite_for_dla(model, SHAPE, cut_head=True)
    assert outputs(result) == MAPS
    assert find_head(read_signature(result.model), None).num_classes == classes
    assert all(node.device == "dla" for node in predict(result.model, int8=True).nodes)
    x = picture(SHAPE)
    decoded = [decode_maps(maps, (96, 64)) for maps in zip(*run(result.model, x), strict=True)]
    np.testing.assert_allclose(decoded, run(model, x)[0], atol=1e-3)


def test_a_half_precision_export_is_cut():
    assert outputs(rewrite_for_dla(yolo(dtype=np.float16), SHAPE, cut_head=True)) == MAPS


def test_the_head_is_cut_only_on_request():
    assert outputs(rewrite_for_dla(yolo(), SHAPE, cut_head=False)) == ["output:0"]


@pytest.mark.parametrize("score", ["Identity", "HardSigmoid"])
def test_other_scores_are_left_uncut(score):
    result = rewrite_for_dla(yolo(score=score), SHAPE, cut_head=True)
    assert outputs(result) == ["output:0"]
    assert not result.changes[-1].applied
    assert "does not decode" in result.changes[-1].summary


def test_a_tail_with_a_further_branch_is_left_uncut():
    model = yolo()
    model.graph.output.add().CopyFrom(model.graph.output[0])
    model.graph.output[1].name = "boxes8:0"
    model.graph.output[1].type.tensor_type.ClearField("shape")
    result = rewrite_for_dla(model, SHAPE, cut_head=True)
    assert outputs(result) == ["output:0", "boxes8:0"]
    assert "left uncut" in result.changes[-1].summary
