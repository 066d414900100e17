import weakref

import numpy as np
import pytest
from precision.graphs import DETECTOR_BODY, SIDE, Net, classifier, detector, pictures
from precision.simulation import relative_error, run

from trt_infer_ros.building.precision.fp16 import to_fp16
from trt_infer_ros.building.precision.int8_nodes import int8_tensors
from trt_infer_ros.building.precision.ranges import measure_scales
from trt_infer_ros.building.precision.simulation import simulate
from trt_infer_ros.errors import ModelError


def test_every_int8_tensor_gets_a_scale_and_the_model_is_untouched():
    proto = detector()
    scales = measure_scales(proto, pictures())
    assert list(scales) == int8_tensors(proto, DETECTOR_BODY)
    assert scales["images"] == pytest.approx(1 / 127, rel=0.01)
    assert scales["pool"] == scales["sum"]
    assert proto == detector()


@pytest.mark.parametrize("proto", [detector(cut=True), classifier()], ids=["detector", "resnet"])
def test_the_scales_suit_a_new_picture(proto):
    (picture,) = pictures(1, seed=2)
    rounded = simulate(proto, measure_scales(proto, pictures()))
    assert 0 < relative_error(run(rounded, picture), run(proto, picture)) < 0.05


@pytest.mark.parametrize("batch", ["batch", 3])
def test_the_batch_size_changes_nothing(batch):
    wanted = measure_scales(detector(), pictures())
    assert measure_scales(detector(batch=batch), pictures()) == pytest.approx(wanted, rel=1e-3)


def test_an_fp16_model_is_calibrated():
    wanted = measure_scales(detector(), pictures())
    assert measure_scales(to_fp16(detector(), keep_io=False), pictures()) == pytest.approx(
        wanted, rel=0.1
    )


def test_what_an_activation_discards_takes_no_range():
    net = Net()
    weights = net.constant(np.array([-100, 1]).reshape(2, 1, 1, 1) * np.ones((2, 3, 1, 1)))
    a = net.op("Relu", "a", net.op("Conv", "before_relu", "images", weights))
    b = net.silu("b", net.op("Conv", "before_silu", "images", weights))
    proto = net.model({net.conv("head", net.op("Add", "sum", a, b), 2): [8, SIDE, SIDE]})
    scales = measure_scales(proto, pictures())
    assert scales["before_relu"] * 127 <= 3
    assert scales["before_silu"] * 127 <= 8


def test_frames_are_not_kept():
    alive, most = [], []

    def frames():
        for seed in range(20):
            picture = pictures(1, seed)[0].copy()
            alive.append(weakref.ref(picture))
            most.append(sum(each() is not None for each in alive))
            yield picture

    measure_scales(detector(), frames())
    assert max(most) <= 2


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        ([], "no frames"),
        ([np.full((3, SIDE, SIDE), np.nan, np.float32)], "'images' is not a number"),
        ([np.zeros((3, 5, 5), np.float32)], "ONNX Runtime cannot run"),
    ],
)
def test_bad_frames_are_named(frames, cause):
    with pytest.raises(ModelError, match=cause):
        measure_scales(detector(), frames)


def test_a_model_without_a_body_is_sent_to_fp16():
    net = Net()
    with pytest.raises(ModelError, match="precision:=fp16"):
        measure_scales(net.model({net.conv("head", "images", 3): [8, SIDE, SIDE]}), pictures())
