import numpy as np
import pytest

from trt_infer_ros.building.precision.ranges import Histogram


def counted(*frames):
    histogram = Histogram()
    for values in frames:
        histogram.add(values.astype(np.float32))
    return histogram


def test_the_order_of_frames_does_not_matter():
    random = np.random.default_rng(0)
    frames = [random.normal(size=1000) * spread for spread in (0.01, 1, 300)]
    rising, falling = counted(*frames), counted(*frames[::-1])
    assert rising.counts.sum() == 3000
    np.testing.assert_array_equal(rising.counts, falling.counts)


def test_a_lone_outlier_is_clipped():
    values = np.random.default_rng(0).normal(size=4_000_000)
    assert 4 < 127 * counted(values, np.array([12.0])).best_scale() < 10


def test_rare_strong_responses_are_kept():
    random = np.random.default_rng(0)
    values = np.concatenate([random.exponential(0.2, 1_000_000), random.uniform(5, 20, 100)])
    assert 127 * counted(values).best_scale() > 14


@pytest.mark.parametrize("spread", [0.1, 2, 10, 500])
def test_a_silu_s_sigmoid_can_be_exactly_one(spread):
    values = np.random.default_rng(0).normal(size=100_000) * spread
    steps = 1 / counted(values).best_scale_before_silu()
    assert steps == pytest.approx(round(steps)) and 1 <= steps <= 127


@pytest.mark.parametrize(("value", "wanted"), [(0.0, 1.0), (3.0, 3.0), (-3.0, 3.0)])
def test_a_constant_tensor_has_a_range(value, wanted):
    assert 127 * counted(np.full(100, value)).best_scale() == pytest.approx(wanted, rel=0.05)
