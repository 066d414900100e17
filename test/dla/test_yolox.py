"""YOLOX's Focus and its cut."""

import numpy as np
import pytest
from dla.cuts import outputs, same_detections
from dla.graphs import Net, focus, picture, run, yolox

from trt_infer_ros.building.dla.predict import predict
from trt_infer_ros.building.dla.rewrite import rewrite_for_dla
from trt_infer_ros.building.precision.int8_nodes import int8_nodes, int8_tensors
from trt_infer_ros.models.onnx_graph.view import Graph

SHAPE = (2, 3, 64, 128)


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize("order", [((0, 0), (1, 0), (0, 1), (1, 1)), ((1, 1), (0, 1), (0, 0))])
def test_a_focus_becomes_one_convolution_with_the_concat_s_names(order, merged):
    net = Net(SHAPE)
    model = net.model(focus(net, "x", order, merged))
    result = rewrite_for_dla(model, SHAPE, cut_head=False)
    (node,) = Graph(result.model).nodes
    assert (node.op, node.name, node.output) == ("Conv", "focus", "focus:0")
    np.testing.assert_array_equal(run(result.model, picture(SHAPE)), run(model, picture(SHAPE)))


@pytest.mark.parametrize(
    ("starts", "ends", "steps"),
    [([0, 0], [32, 128], [2, 2]), ([0, 0], [64, 128], [2, 4]), ([2, 0], [64, 128], [2, 2])],
    ids=["half the rows", "another step", "a late start"],
)
def test_other_slices_are_left_alone(starts, ends, steps):
    net = Net(SHAPE)
    part = net.Slice("x", starts, ends, [2, 3], steps)
    result = rewrite_for_dla(net.model(net.Concat(part, part, axis=1)), SHAPE, cut_head=False)
    assert [change.rewrite for change in result.changes] == ["shapes"]


@pytest.mark.parametrize("decoded", [False, True])
@pytest.mark.parametrize("strides", [(8, 16, 32), (8, 16, 32, 64)])
@pytest.mark.parametrize("classes", [1, 80])
def test_it_is_wholly_on_the_dla_and_finds_the_same(classes, strides, decoded, tmp_path):
    model = yolox(classes, strides=strides, decoded=decoded)
    result = rewrite_for_dla(model, SHAPE, cut_head=True)
    assert outputs(result) == [f"map{stride}:0" for stride in strides]
    prediction = predict(result.model, int8=True)
    assert len(prediction.subgraphs) == 1
    assert not prediction.handovers
    head = "yolox_decoded" if decoded else "yolox"
    same_detections(tmp_path, model, result.model, head, score_threshold=0.1)


@pytest.mark.parametrize("decoded", [False, True])
def test_a_half_precision_export_is_cut(decoded):
    result = rewrite_for_dla(yolox(decoded=decoded, dtype=np.float16), SHAPE, cut_head=True)
    assert len(outputs(result)) == 3


def test_int8_takes_the_same_nodes_and_the_focus_and_needs_no_new_scale():
    model = yolox()
    cut = rewrite_for_dla(model, SHAPE, cut_head=True).model
    before = int8_nodes(model)
    after = int8_nodes(cut)
    assert after == before | {"focus"}
    assert not [name for name in after if name.startswith(("boxes", "obj", "classes", "map"))]
    assert set(int8_tensors(cut, after)) == set(int8_tensors(model, before))


@pytest.mark.parametrize(
    ("strides", "shape", "reason"),
    [
        ((32, 16, 8), SHAPE, "does not list the cells as YOLOX's does"),
        ((8, 16, 32, 64), (2, 3, 96, 128), "not the input divided by 8, 16, 32"),
    ],
    ids=["coarsest first", "a stride that does not divide the input"],
)
def test_other_grids_are_left_uncut(strides, shape, reason):
    model = yolox(size=shape[:1:-1], strides=strides)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    result = rewrite_for_dla(model, shape, cut_head=True)
    assert len(outputs(result)) == 1
    assert reason in result.changes[-1].summary
