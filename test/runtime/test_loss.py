"""Counting lost frames, and what `reliability:=auto` makes of the count."""

import socket

import numpy as np
import pytest

from trt_infer_ros.ros.node.reliability import AutoReliability, Mode
from trt_infer_ros.telemetry.machine.transport import count_dropped_datagrams
from trt_infer_ros.transport.loss import GapCounter, RecentLoss

BEST_EFFORT, PROBING, RELIABLE = Mode


def missed_by_rhythm(seconds):
    gaps = GapCounter()
    return sum(gaps.missed(None, round(1e9 * (1000 + each))) for each in seconds)


def steady(count=3000, hz=30):
    return np.arange(count) / hz + np.random.default_rng(0).normal(0, 0.001, count)


def test_numbers_give_the_exact_count():
    gaps = GapCounter()
    assert [gaps.missed(number, 1) for number in (40, 41, 45, 46)] == [0, 0, 3, 0]


@pytest.mark.parametrize("share", [0.02, 0.1, 0.3])
def test_the_rhythm_gives_nearly_the_count(share):
    is_lost = np.random.default_rng(1).random(3000) < share
    assert 0.85 * is_lost.sum() <= missed_by_rhythm(steady()[~is_lost]) <= is_lost.sum()


def with_late_frames():
    seconds = steady()
    seconds[50::50] += 0.031
    return seconds


NO_LOSS = {
    "steady": steady(),
    "on an event": np.random.default_rng(0).exponential(0.05, 3000).cumsum(),
    "half the rate in the dark": np.cumsum(([1 / 30] * 100 + [1 / 15] * 100) * 5),
    "paused": np.cumsum(([1 / 30] * 100 + [2]) * 5),
    "late now and then": with_late_frames(),
    "in bursts": np.cumsum([0.002, 0.002, 0.1] * 300),
}


@pytest.mark.parametrize("camera", NO_LOSS)
def test_a_camera_s_own_rhythm_is_no_loss(camera):
    assert missed_by_rhythm(NO_LOSS[camera]) == 0


def test_the_share_is_of_the_latest_frames_and_one_early_loss_is_little():
    loss = RecentLoss()
    loss.arrive(missed=1)
    assert (loss.share, str(loss)) == (0.01, "1 of the last 2 frames")
    for _ in range(300):
        loss.arrive()
    assert loss.share == 0


def test_a_full_socket_of_this_process_is_noticed():
    before = count_dropped_datagrams()
    with socket.socket(type=socket.SOCK_DGRAM) as own:
        own.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        own.bind(("127.0.0.1", 0))
        for _ in range(50):
            own.sendto(bytes(4000), own.getsockname())
        assert count_dropped_datagrams() - before > 40


def modes(auto, frames, *, loss=0.0, offers=(True,)):
    return [auto.update(frames=each, loss=loss, offers=set(offers)) for each in frames]


def test_it_is_reliable_after_loss_and_for_as_long_as_every_publisher_is():
    auto = AutoReliability(is_numbered=True)
    assert modes(auto, [30], loss=0.02) == [BEST_EFFORT]
    assert modes(auto, [30], loss=0.5, offers=[False]) == [BEST_EFFORT]
    assert modes(auto, [30], loss=0.04) + modes(auto, [30, 0, 0]) == [RELIABLE] * 4
    assert modes(auto, [30], offers=[True, False]) == [BEST_EFFORT]


@pytest.mark.parametrize("is_numbered", [True, False])
def test_a_camera_that_was_only_idle_is_read_with_best_effort(is_numbered):
    auto = AutoReliability(is_numbered=is_numbered)
    assert modes(auto, [0] * 5, offers=[]) == [BEST_EFFORT] * 5
    assert modes(auto, [0] * 5)[1:] == [PROBING] * 4
    assert modes(auto, [30] * 6)[2:] == [BEST_EFFORT] * 4


def test_unnumbered_frames_that_come_only_while_it_probes_are_read_reliably():
    auto = AutoReliability(is_numbered=False)
    assert modes(auto, [0, 0, 30, 30, 30, 0])[-3:] == [PROBING, BEST_EFFORT, RELIABLE]
