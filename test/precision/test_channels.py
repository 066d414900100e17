import numpy as np
import onnx
import pytest
from precision.graphs import SIDE, Net, classifier, detector, pictures
from precision.simulation import relative_error, run

from trt_infer_ros.building.precision.channels import choose_gains, correct_biases, equalise
from trt_infer_ros.building.precision.int8_nodes import int8_nodes
from trt_infer_ros.building.precision.ranges import measure_channels, measure_scales
from trt_infer_ros.building.precision.simulation import round_every_tensor, simulate

(PICTURE,) = pictures(1, seed=2)


def uneven(activation="Relu", groups=8):
    """Its channels differ 50-fold in size, and a grouped convolution without biases undoes that."""
    net = Net()
    sizes = np.geomspace(1, 50, 8)
    spreading = net.random.random((8, 3, 3, 3)) * sizes.reshape(8, 1, 1, 1)
    x = net.op("Conv", "stem", "images", net.constant(spreading), pads=[1] * 4)
    x = net.op(activation, "a", x)
    read = np.repeat(sizes.reshape(groups, -1), 8 // groups, axis=0)
    gathering = net.random.random((8, 8 // groups, 1, 1)) / read[..., None, None]
    x = net.op("Relu", "b", net.op("Conv", "grouped", x, net.constant(gathering), group=groups))
    return net.model({net.conv("head", x): [8, SIDE, SIDE]})


def gains_of(proto):
    return choose_gains(proto, measure_channels(proto, pictures()).peaks)


@pytest.mark.parametrize(
    "proto", [classifier(), detector(), uneven(), uneven("LeakyRelu", 2), uneven(groups=1)]
)
def test_equalising_changes_no_output(proto):
    equalised = equalise(proto, gains_of(proto))
    onnx.checker.check_model(equalised, full_check=True)
    assert relative_error(run(equalised, PICTURE), run(proto, PICTURE)) < 1e-5


def test_only_what_passes_a_gain_on_is_equalised():
    assert list(gains_of(uneven())) == ["stem"]
    assert gains_of(uneven("Tanh")) == gains_of(detector()) == {}


@pytest.mark.parametrize("groups", [1, 2, 8])
def test_equalised_channels_lose_less_to_rounding(groups):
    def error(proto):
        rounded = simulate(proto, measure_scales(proto, pictures()))
        return relative_error(run(rounded, PICTURE), run(proto, PICTURE))

    proto = uneven(groups=groups)
    assert error(equalise(proto, gains_of(proto))) < 0.6 * error(proto)


@pytest.mark.parametrize("groups", [1, 2])
def test_corrected_biases_give_rounded_weights_their_mean_back(groups):
    proto = uneven(groups=groups)
    nodes = int8_nodes(proto)
    corrected = correct_biases(proto, measure_channels(proto, pictures()).means, nodes)

    def shift(model):
        change = run(round_every_tensor(model, {}, nodes), PICTURE) - run(proto, PICTURE)
        return np.abs(change.mean(axis=(2, 3))).sum()

    assert shift(corrected) < 0.2 * shift(proto)
