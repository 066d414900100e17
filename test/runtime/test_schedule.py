"""The scheduler's decisions, on a clock that the test sets."""

import numpy as np
import pytest

from trt_infer_ros.images.frame import Frame
from trt_infer_ros.runtime.cost import CostCurve
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.schedule import CameraState, DeviceState, Scheduler
from trt_infer_ros.settings import Device
from trt_infer_ros.transport.messages.cdr import Header

FRAME = Frame.from_array(np.zeros((2, 2), np.uint8))
SATURATED, ROOMY = {1: 14.3, 2: 27.0}, {1: 0.94, 2: 1.12, 4: 1.51}
NOW, PERIOD = 100.0, 1 / 30


def state(costs, device="gpu", busy_ms=None):
    curve = CostCurve(costs, max(costs))
    return DeviceState(Device.parse(device), curve, busy_ms and NOW + busy_ms / 1e3)


def camera(ago_ms, *, waiting=True, stamp_ms=None, pinned_to=None):
    """A steady 30 Hz camera whose last frame came `ago_ms` ago."""
    made = CameraState(pinned_to and Device.parse(pinned_to))
    last = NOW - ago_ms / 1e3
    stamp = round(last * 1e9 if stamp_ms is None else (NOW + stamp_ms / 1e3) * 1e9)
    for arrival in (last - 2 * PERIOD, last - PERIOD, last):
        job = Job(0, Header.at(stamp), FRAME, arrival, arrival)
        made.note_arrival(job)
    made.waiting, made.waiting_since = job if waiting else None, last
    return made


def decide(asking, cameras, *others, **options):
    return Scheduler(**options).decide(asking, [asking, *others], cameras, NOW)


def test_a_saturated_device_runs_one_frame_though_two_wait():
    newer, older = camera(1), camera(2)
    assert decide(state(SATURATED), [newer, older]).run == [older]


def test_a_device_with_room_waits_for_cameras_that_fire_together_and_batches_them():
    first = camera(0)
    decision = decide(state(ROOMY), [first, camera(33.3, waiting=False)])
    assert not decision.run
    assert decision.ask_again_in == pytest.approx((0.94 - 1.12 + 0.94 / 2) / 1e3)
    second = camera(0)
    assert decide(state(ROOMY), [first, second]).run == [first, second]


@pytest.mark.parametrize(
    ("costs", "other"),
    [(SATURATED, camera(33.3, waiting=False)), (ROOMY, camera(10, waiting=False))],
    ids=["it does not pay", "the other is not due"],
)
def test_no_wait(costs, other):
    first = camera(0)
    assert decide(state(costs), [first, other]).run == [first]


@pytest.mark.parametrize("options", [{}, {"timeout_s": 1.0}, {"sync_tolerance_ns": 10**6}])
def test_none_waits_for_a_dead_or_unheard_camera(options):
    first = camera(0)
    assert decide(
        state(ROOMY), [first, camera(500, waiting=False), CameraState()], **options
    ).run == [first]


def test_a_timeout_batches_whatever_the_cost_but_no_longer_than_it_says():
    due = camera(30, waiting=False)
    assert decide(state(SATURATED), [camera(4), due], timeout_s=0.01) == ((), pytest.approx(0.006))
    assert len(decide(state(SATURATED), [camera(11), due], timeout_s=0.01).run) == 1
    assert len(decide(state(SATURATED), [camera(1), camera(2)], timeout_s=0.01).run) == 2


def test_cameras_stamped_together_stay_together():
    sync, left = {"sync_tolerance_ns": 10**6}, camera(5, stamp_ms=0)
    assert not decide(state(SATURATED), [left, camera(30, waiting=False, stamp_ms=-33)], **sync).run
    apart, right = camera(3, stamp_ms=9), camera(1, stamp_ms=0.5)
    assert decide(state(SATURATED), [left, apart, right], **sync).run == [left, right]


@pytest.mark.parametrize(
    ("gpu_busy_ms", "winner"), [(None, "gpu"), (2, "gpu"), (7, "dla"), (-50, "dla")]
)
def test_a_frame_goes_to_the_device_that_will_finish_it_first(gpu_busy_ms, winner):
    gpu, dla, cameras = state({1: 3.3}, "gpu", gpu_busy_ms), state({1: 8.9}, "dla:0"), [camera(0)]
    takes = {"gpu": decide(gpu, cameras, dla).run, "dla": decide(dla, cameras, gpu).run}
    assert [name for name, run in takes.items() if run] == [winner]


def test_a_slower_device_takes_the_overflow():
    gpu, dla = state({1: 3.3}), state({1: 8.9}, "dla:0")
    cameras = [camera(ago) for ago in (3, 2, 1)]
    assert decide(dla, cameras, gpu).run == [cameras[2]]


def test_a_pinned_camera_keeps_to_its_device_while_that_lives():
    gpu, dla, pinned = state({1: 3.3}), state({1: 8.9}, "dla:1"), [camera(0, pinned_to="dla:1")]
    assert not decide(gpu, pinned, dla).run
    assert decide(dla, pinned, gpu).run == pinned == decide(gpu, pinned).run


def test_the_cost_follows_the_device_but_not_one_outlier():
    curve = CostCurve(ROOMY, 8)
    assert [curve.seconds(n) * 1e3 for n in (3, 8)] == pytest.approx([1.315, 3.02])
    curve.observe(1, 500)
    assert curve.seconds(1) == pytest.approx(0.94e-3)
    for _ in range(9):
        curve.observe(2, 2.24)
    assert curve.seconds(1) == pytest.approx(1.88e-3)


def test_a_nearly_full_device_waits_to_fill_its_batch_unless_another_can_help():
    busy = {1: 9.4, 2: 11.2, 4: 15.1}
    cameras = [camera(2), *(camera(33.3, waiting=False) for _ in range(3))]
    assert decide(state(busy), cameras).ask_again_in == pytest.approx(0.0074)
    assert decide(state(busy), cameras, state(busy)).ask_again_in < 0.001
    cameras = [camera(ago) for ago in range(4)]
    assert len(decide(state(busy), cameras).run) == 4
