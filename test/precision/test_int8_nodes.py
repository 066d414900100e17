import pytest
from precision.graphs import CLASSIFIER_BODY, DETECTOR_BODY, SIDE, Net, classifier, detector

from trt_infer_ros.building.precision.int8_nodes import int8_nodes, int8_tensors, with_scales
from trt_infer_ros.models.onnx_file import load_onnx
from trt_infer_ros.models.onnx_graph.edit import name_nodes


@pytest.mark.parametrize("cut", [False, True])
def test_a_detector_keeps_its_last_convolution_and_decoding_out(cut):
    assert int8_nodes(detector(cut=cut)) == DETECTOR_BODY


def test_a_model_s_metadata_can_keep_nodes_out():
    net = Net()
    a = net.op("Relu", "stem/relu", net.conv("stem/conv", "images", 3))
    proto = net.model({net.conv("head", net.op("Relu", "b", net.conv("neck", a))): [8, SIDE, SIDE]})
    proto.metadata_props.add(key="keep_fp16", value="stem/, absent")
    assert int8_nodes(proto) == {"neck", "b"}


@pytest.mark.parametrize("rewritten", [False, True])
def test_a_classifier_keeps_its_mean_and_dense_layers_out(rewritten):
    assert int8_nodes(classifier(rewritten=rewritten)) == CLASSIFIER_BODY


def test_attention_and_its_projections_stay_out_and_the_body_goes_on_after_them():
    net = Net()
    a = net.op("Relu", "a", net.conv("stem", "images", 3))
    values = net.reshape("values", net.conv("qkv", a, side=1), 0, 8, -1)
    scores = net.op("MatMul", "scores", net.op("Transpose", "keys", values, perm=[0, 2, 1]), values)
    mixed = net.op("MatMul", "mixed", values, net.op("Softmax", "weights", scores))
    update = net.conv("projection", net.reshape("map", mixed, 0, 8, SIDE, SIDE), side=1)
    b = net.op("Relu", "b", net.conv("neck", net.op("Add", "sum", a, update)))
    proto = net.model({net.conv("head", b): [8, SIDE, SIDE]})
    assert int8_nodes(proto) == {"stem", "a", "sum", "neck", "b"}


def test_normalising_inside_the_graph_does_not_hide_the_body():
    net = Net()
    x = net.op("Div", "scaled", "images", net.constant(255))
    a = net.op("Relu", "a", net.conv("stem", x, 3))
    proto = net.model({net.conv("head", a): [8, SIDE, SIDE]})
    assert int8_nodes(proto) == {"stem", "a"}
    assert int8_tensors(proto, {"stem", "a"}) == ["images", "scaled", "stem", "a"]


def test_unnamed_and_repeated_nodes_get_names_of_their_own():
    proto = detector()
    for index, node in enumerate(proto.graph.node):
        node.name = ["", "twin", "Conv_stem"][index % 3]
    name_nodes(proto)
    names = [node.name for node in proto.graph.node]
    assert len(set(names) - {""}) == len(names)
    assert names[1:3] == ["twin", "Conv_stem"]
    chosen = int8_nodes(proto)
    assert {node.output[0] for node in proto.graph.node if node.name in chosen} == DETECTOR_BODY


def test_a_missing_scale_takes_out_the_nodes_on_both_sides():
    proto = detector()
    scales = {name: 1.0 for name in int8_tensors(proto, DETECTOR_BODY) if name != "neck"}
    assert with_scales(proto, scales, DETECTOR_BODY) == DETECTOR_BODY - {"neck", "c"}


def test_yolo11_keeps_attention_and_its_last_convolutions_out(samples):
    proto = load_onnx(samples / "models/yolo11n.onnx")
    left = {node.name for node in proto.graph.node if node.op_type == "Conv"} - int8_nodes(proto)
    assert left == {
        *(f"/model.10/m/m.0/attn/{part}/conv/Conv" for part in ("qkv", "pe", "proj")),
        *(f"/model.23/cv{b}.{level}/cv{b}.{level}.2/Conv" for b in (2, 3) for level in range(3)),
        "/model.23/dfl/conv/Conv",
    }


def test_the_order_of_the_nodes_in_the_file_does_not_matter():
    proto = detector()
    proto.graph.node.reverse()
    assert int8_nodes(proto) == DETECTOR_BODY
