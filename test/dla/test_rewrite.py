import numpy as np
import onnx
import pytest
from dla import graphs
from dla.graphs import Net, picture, run
from onnx import helper

from trt_infer_ros.building.dla import rewrite
from trt_infer_ros.building.dla.predict import predict
from trt_infer_ros.building.dla.rewrite import rewrite_for_dla
from trt_infer_ros.building.dla.rewrites.static import make_static
from trt_infer_ros.errors import ModelError


def tensors(model):
    return {name for node in model.graph.node for name in node.output}


def checked(model, shape):
    """Rewrites a model, and holds the result to all that a builder relies on."""
    original = model.SerializeToString()
    result = rewrite_for_dla(model, shape, cut_head=False)
    assert model.SerializeToString() == original
    onnx.checker.check_model(result.model, full_check=True)
    assert all(change.applied and change.difference < 1e-4 for change in result.changes)
    x = picture(shape)
    for old, new in zip(run(model, x), run(result.model, x), strict=True):
        assert old.shape == new.shape
        np.testing.assert_allclose(new, old, atol=1e-4)
    assert [o.name for o in result.model.graph.output] == [o.name for o in model.graph.output]
    assert set(result.scale_sources) == tensors(result.model) - tensors(model)
    assert set(result.scale_sources.values()) <= tensors(model)
    names = [node.name for node in result.model.graph.node]
    assert all(names) and len(set(names)) == len(names)
    return result


def gpu_ops(result):
    return [node.op for node in predict(result.model, int8=False).nodes if node.device == "gpu"]


@pytest.mark.parametrize("attributes", [{}, {"mode": "linear"}, {"mode": "nearest"}])
def test_resize_by_sizes_goes_from_split_to_whole(attributes):
    model, shape = graphs.resized_by_sizes(**attributes), (2, 3, 16, 24)
    assert len(predict(make_static(model, shape), int8=False).subgraphs) == 2
    after = predict(checked(model, shape).model, int8=False)
    assert (len(after.subgraphs), after.handovers, after.dla_share) == (1, (), 1)


def test_resize_by_a_fraction_is_left_alone():
    assert gpu_ops(checked(graphs.resized_by_sizes(), (1, 3, 15, 15))) == ["Resize"]


@pytest.mark.parametrize("size", [(1, 1), (7, 7), (20, 12), (13, 19), (80, 22)])
@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax"])
def test_global_pools_become_legal_chains(op, size):
    net = Net((2, 3, *size))
    axes = {"axes": [-1, -2]} if op.startswith("Reduce") else {}
    model = net.model(getattr(net, op)(net.conv("x", 3, 4), **axes))
    assert gpu_ops(checked(model, net.shape)) == []


@pytest.mark.parametrize(
    ("op", "side", "stride", "pad", "stays"),
    [
        ("MaxPool", 9, 1, 4, True),
        ("MaxPool", 13, 1, 6, True),
        ("MaxPool", 17, 3, 5, True),
        ("AveragePool", 12, 12, 0, True),
        ("AveragePool", 24, 1, 0, True),
        ("AveragePool", 9, 1, 4, False),
    ],
)
def test_large_windows(op, side, stride, pad, stays):
    net = Net((1, 3, 24, 24))
    window = {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
    model = net.model(getattr(net, op)(net.conv("x", 3, 4), **window))
    assert gpu_ops(checked(model, net.shape)) == ([] if stays else [op])


def test_a_mean_over_channels_is_left_alone():
    net = Net(opset=18)
    model = net.model(net.ReduceMean(net.conv("x", 3, 4), [1]))
    assert gpu_ops(checked(model, net.shape)) == ["ReduceMean"]


def test_a_stack_of_dense_layers_joins_the_convolutions():
    net = Net((2, 3, 4, 6))
    x = net.Flatten(net.conv("x", 3, 5))
    x = net.Relu(net.Gemm(x, net.weights(9, 120), net.weights(9), transB=1, alpha=0.5, beta=2.0))
    x = net.Add(net.weights(7), net.MatMul(net.Dropout(x), net.weights(9, 7)))
    result = checked(net.model(x), net.shape)
    assert gpu_ops(result) == ["Flatten"]
    assert [each.convolutions for each in predict(result.model, int8=False).subgraphs] == [3]


def test_squeeze_and_excitation_stays_whole():
    net = Net(opset=18)
    x = net.conv("x", 3, 8)
    gate = net.Relu(net.MatMul(net.ReduceMean(x, [2, 3], keepdims=0), net.weights(8, 2)))
    gate = net.Sigmoid(net.Gemm(gate, net.weights(2, 8)))
    model = net.model(net.Mul(x, net.Reshape(gate, [1, 8, 1, 1])))
    assert gpu_ops(checked(model, net.shape)) == []


def test_dense_layers_on_sequences_are_left_alone():
    net = Net()
    model = net.model(
        net.MatMul(net.Reshape(net.conv("x", 3, 8), [1, 8, 256]), net.weights(256, 4))
    )
    assert gpu_ops(checked(model, net.shape)) == ["Reshape", "MatMul"]


def test_nameless_unsorted_nodes_and_metadata():
    model = graphs.resized_by_sizes()
    nodes = list(model.graph.node)[::-1]
    for index, node in enumerate(nodes):
        node.name = "same" if index % 2 else ""
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    helper.set_model_props(model, {"names": "['a']"})
    result = rewrite_for_dla(model, (1, 3, 8, 8), cut_head=False)
    onnx.checker.check_model(result.model)
    assert [change.difference for change in result.changes] == [0, 0]
    assert len({node.name for node in result.model.graph.node} - {""}) == 4
    assert result.model.metadata_props == model.metadata_props


def test_what_only_a_branch_reads_is_kept():
    net = Net()
    outer = net.conv("x", 3, 4)
    result = helper.make_tensor_value_info("inner", 1, [1, 4, 16, 16])
    branch = helper.make_graph([helper.make_node("Neg", [outer], ["inner"])], "b", [], [result])
    choice = net.Greater(net.ReduceMax("x", keepdims=0), 0.5)
    model = net.model(net.If(choice, then_branch=branch, else_branch=branch))
    assert outer in tensors(checked(model, net.shape).model)


def test_a_branch_follows_an_identity_that_is_removed():
    net = Net()
    outer = net.Identity(net.conv("x", 3, 4))
    result = helper.make_tensor_value_info("inner", 1, [1, 4, 16, 16])
    branch = helper.make_graph([helper.make_node("Neg", [outer], ["inner"])], "b", [], [result])
    choice = net.Greater(net.ReduceMax("x", keepdims=0), 0.5)
    model = net.model(net.If(choice, then_branch=branch, else_branch=branch))
    assert outer not in tensors(checked(model, net.shape).model)


def test_a_rewrite_that_changes_the_results_is_undone(monkeypatch):
    def wrong(edit):
        node = edit.graph.nodes[-1]
        edit.emit(node, "Abs", [node.input()], node.output)

    monkeypatch.setitem(rewrite._REWRITES, "resize", wrong)
    net = Net()
    result = rewrite_for_dla(net.model(net.Neg("x")), net.shape, cut_head=False)
    assert [node.op_type for node in result.model.graph.node] == ["Neg"]
    assert not result.changes[-1].applied
    assert result.changes[-1].difference > 1


def test_a_model_with_a_plugin_only_has_its_shapes_fixed():
    net = Net(("batch", 3, 16, 16))
    model = net.model(net.Plugin(net.GlobalMaxPool(net.conv("x", 3, 4)), domain="vendor"))
    result = rewrite_for_dla(model, (1, 3, 16, 16), cut_head=True)
    assert [(change.rewrite, change.difference) for change in result.changes] == [("shapes", None)]
    assert gpu_ops(result) == ["GlobalMaxPool", "vendor.Plugin"]


def test_a_shape_that_the_model_cannot_take_is_an_error():
    net = Net()
    with pytest.raises(ModelError, match=r"fixed as .*\n.*max_batch"):
        rewrite_for_dla(net.model(net.Relu("x")), (4, 3, 16, 16), cut_head=False)
    net = Net(("batch", 3, 16, 16))
    with pytest.raises(ModelError, match=r"does not run at this input size.*\n.*max_batch"):
        rewrite_for_dla(net.model(net.Reshape("x", [1, 768])), (4, 3, 16, 16), cut_head=False)
