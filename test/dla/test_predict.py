from dla.graphs import Net
from hypothesis import given, settings
from hypothesis import strategies as st

from trt_infer_ros.building.dla.predict import Handover, predict


def chain(widths):
    """Convolutions to each of these widths, with a layer that the DLA lacks after each."""
    net, x, before = Net(), "x", 3
    for index, width in enumerate(widths):
        x, before = net.Erf(net.conv(x, before, width, name=f"conv{index}")), width
    return net.model(x)


def test_a_skip_connection_does_not_join_the_two_sides_of_a_gpu_layer():
    net = Net()
    first = net.conv("x", 3, 8, name="first")
    last = net.conv(net.Add(first, net.Erf(first, name="erf"), name="add"), 8, 8, name="last")
    prediction = predict(net.model(last), int8=False)
    assert [each.nodes for each in prediction.subgraphs] == [("first",), ("add", "last")]
    assert prediction.handovers == (Handover("first:0", "gpu"), Handover("erf:0", "dla"))
    assert prediction.multiply_adds == 16 * 16 * (3 * 8 + 8 * 8)


def test_the_share_counts_multiply_adds():
    net = Net((1, 4, 4, 4))
    x = net.conv("x", 4, 4, 3)
    assert predict(net.model(net.MatMul(x, x)), int8=False).dla_share == 36 / (36 + 4)


def test_islands_without_a_convolution_are_pinned():
    net = Net()
    model = net.model(net.Relu(net.Erf(net.conv("x", 3, 8)), name="relu"))
    assert predict(model, int8=False).pinned_to_gpu == {"relu"}
    assert len(predict(model, int8=False, pin_islands=False).subgraphs) == 2


def test_small_islands_are_pinned():
    prediction = predict(chain([256, 256, 1]), int8=False)
    assert prediction.pinned_to_gpu == {"conv2"}
    assert "too small" in next(node.reason for node in prediction.nodes if node.name == "conv2")


def test_the_largest_island_stays_however_small():
    net = Net((1, 3, 512, 512))
    x = net.conv("x", 3, 1)
    prediction = predict(net.model(net.MatMul(x, x)), int8=False)
    assert len(prediction.subgraphs) == 1
    assert prediction.dla_share < 0.01


def test_only_the_sixteen_largest_subgraphs_stay():
    prediction = predict(chain([8] * 17), int8=False)
    assert len(prediction.subgraphs) == 16
    assert prediction.pinned_to_gpu == {"conv0"}


def test_sigmoid_is_forced_to_fp16_only_under_int8():
    net = Net()
    model = net.model(net.Sigmoid(net.Relu(net.conv("x", 3, 8)), name="gate"))
    assert predict(model, int8=True).fp16_nodes == ("gate",)
    assert predict(model, int8=False).fp16_nodes == ()


@settings(deadline=None, max_examples=150)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 4), st.integers(0, 4)), min_size=1))
def test_any_graph_can_run_with_each_subgraph_in_one_piece(layers):
    net, tensors = Net(), ["x"]
    for legal, *back in layers[:30]:
        operands = (tensors[max(len(tensors) - 1 - steps, 0)] for steps in back)
        tensors.append((net.Add if legal else net.Pow)(*operands))
    prediction = predict(net.model(tensors[-1]), int8=False, pin_islands=False)

    order = [node.name for node in prediction.nodes]
    for node in net.nodes:
        sources = [name.removesuffix(":0") for name in node.input if name != "x"]
        assert all(order.index(source) < order.index(node.name) for source in sources)
    for subgraph in prediction.subgraphs:
        start = order.index(subgraph.nodes[0])
        assert tuple(order[start : start + len(subgraph.nodes)]) == subgraph.nodes
    if all(legal and back[0] == 0 for legal, *back in layers):
        assert len(prediction.subgraphs) == 1
