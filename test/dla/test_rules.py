import numpy as np
import pytest
from dla.graphs import Net

from trt_infer_ros.building.dla.rules import broken_rule
from trt_infer_ros.models.onnx_graph.view import Graph

FLOOR = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def fault(build, shape=(2, 4, 64, 64), int8=False, opset=17):
    net = Net(shape, opset)
    result = build(net)
    graph = Graph(net.model(result))
    return broken_rule(graph, graph.producer[result], int8=int8)


def scaled(net, scale, **attributes):
    return net.Resize("x", "", [1.0, 1.0, scale, scale], **attributes)


def pooled(net, side, **attributes):
    return net.MaxPool("x", kernel_shape=[side, side], **attributes)


def deconvolved(net, side, **attributes):
    return net.ConvTranspose("x", net.weights(4, 1, side, side), **attributes)


# Each rule at its limit, just beyond it, and a word of the reason.
LIMITS = [
    (lambda n: n.conv("x", 4, 1, 32), lambda n: n.conv("x", 4, 1, 33), "kernel of 33"),
    (lambda n: n.conv("x", 4, 1, 1, 8), lambda n: n.conv("x", 4, 1, 1, 9), "stride of 9"),
    (
        lambda n: n.conv("x", 4, 1, 3, pads=[2] * 4),
        lambda n: n.conv("x", 4, 1, 3, pads=[3] * 4),
        "padding of 3",
    ),
    (
        lambda n: n.conv("x", 4, 1, 2, dilations=[1, 32]),
        lambda n: n.conv("x", 4, 1, 2, dilations=[1, 33]),
        "dilation of 33",
    ),
    (lambda n: n.conv("x", 4, 8192), lambda n: n.conv("x", 4, 8193), "8193"),
    (lambda n: n.conv("x", 4, 1), lambda n: n.Conv("x", n.Relu("x")), "constant weights"),
    (lambda n: deconvolved(n, 22), lambda n: deconvolved(n, 23), "23 to 32"),
    (lambda n: deconvolved(n, 4), lambda n: deconvolved(n, 4, pads=[1] * 4), "no padding"),
    (lambda n: deconvolved(n, 2), lambda n: deconvolved(n, 2, group=2), "no groups"),
    (lambda n: pooled(n, 8, auto_pad="SAME_UPPER"), lambda n: pooled(n, 9), "window of 9"),
    (lambda n: pooled(n, 2, strides=[16, 16]), lambda n: pooled(n, 2, strides=[17, 1]), "stride"),
    (lambda n: scaled(n, 32, **FLOOR), lambda n: scaled(n, 33, **FLOOR), "scale of 33"),
    (lambda n: scaled(n, 4, mode="linear"), lambda n: scaled(n, 5, mode="linear"), "scale of 5"),
    (lambda n: scaled(n, 2), lambda n: scaled(n, 1.5), "whole numbers"),
    (lambda n: scaled(n, 2), lambda n: scaled(n, 2, nearest_mode="floor"), "half_pixel"),
    (lambda n: scaled(n, 2), lambda n: n.Resize("x", "", "", [2, 4, 128, 128]), "sizes"),
    (lambda n: n.Clip("x", 0.0, 6.0), lambda n: n.Clip("x", -1.0, 1.0), "-1..1"),
    (lambda n: n.LRN("x", size=9), lambda n: n.LRN("x", size=11), "3, 5, 7 or 9"),
    (lambda n: n.Softmax("x", axis=1), lambda n: n.Softmax("x", axis=0), "batch"),
    (lambda n: n.Mul("x", n.weights(4, 1, 1)), lambda n: n.Mul("x", n.weights(64)), "per channel"),
    (
        lambda n: n.Mul("x", n.GlobalMaxPool("x")),
        lambda n: n.Mul("x", n.conv("x", 4, 1)),
        "broadcasts",
    ),
    (lambda n: n.MatMul("x", n.weights(64, 2)), lambda n: n.MatMul("x", "x"), "attention"),
    (lambda n: n.Concat("x", "x", axis=-3), lambda n: n.Concat("x", "x", axis=2), "channels"),
    (
        lambda n: n.Slice("x", [0], [9], [2], [1]),
        lambda n: n.Slice("x", [0], [9], [2], [2]),
        "step of 1",
    ),
    (lambda n: n.Slice("x", [0], [1], [1]), lambda n: n.Slice("x", [0], [1], [0]), "batch"),
    (lambda n: n.Reshape("x", [2, 8, 32, 64]), lambda n: n.Reshape("x", [2, 4, -1]), "4-D"),
    (
        lambda n: n.Reshape(n.Relu("x"), [2, 8, 32, 64]),
        lambda n: n.Reshape(n.Concat("x", "x", axis=1), [2, 16, 32, 64]),
        "beside",
    ),
    (lambda n: n.Transpose("x", perm=[0, 2, 3, 1]), lambda n: n.Transpose("x"), "batch"),
    (lambda n: n.Abs("x"), lambda n: n.Abs(n.Cast("x", to=6)), "int32"),
    (lambda n: n.Sigmoid("x"), lambda n: n.HardSigmoid("x"), "no HardSigmoid"),
    (lambda n: n.Relu("x"), lambda n: n.Relu("x", domain="vendor"), "no vendor.Relu"),
]


@pytest.mark.parametrize(("legal", "illegal", "reason"), LIMITS, ids=[row[2] for row in LIMITS])
def test_each_rule_at_its_limit(legal, illegal, reason):
    assert fault(legal) is None
    assert reason in fault(illegal)


def test_dynamic_shapes_and_large_batches_are_refused():
    assert "static" in fault(lambda n: n.Relu("x"), ("batch", 3, 8, 8))
    assert "batch of 4097" in fault(lambda n: n.Relu("x"), (4097, 3, 8, 8))


def test_a_long_softmax_must_be_the_only_axis():
    assert fault(lambda n: n.Softmax("x", axis=1), (1, 8192, 1, 1)) is None
    assert "1024" in fault(lambda n: n.Softmax("x", axis=1), (1, 1025, 2, 1))


def test_int8_fits_a_convolution_that_fp16_does_not():
    def wide(net):
        return net.conv("x", 512, 1, 3)

    assert fault(wide, (1, 512, 8, 200), int8=True) is None
    assert "20 banks" in fault(wide, (1, 512, 8, 200), int8=False)


def test_old_opsets_keep_their_parameters_in_attributes():
    assert fault(lambda n: n.Clip("x", min=0.0, max=6.0), opset=9) is None
    assert fault(lambda n: n.Upsample("x", np.array([1, 1, 2, 2], "f")), opset=9) is None
