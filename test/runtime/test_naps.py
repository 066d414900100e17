"""Waiting for one frame, on a clock that the test moves."""

import pytest

from trt_infer_ros.runtime import naps
from trt_infer_ros.runtime.naps import LONGEST_SPIN_S, SingleNap

LOOK_S = 2e-6
USUAL_S = 0.001


class Machine:
    def __init__(self, monkeypatch, wakes_late_s):
        self.now, self.sleeps, self.looks = 0.0, 0, 0
        self.wakes_late_s = wakes_late_s
        self.nap = SingleNap()
        monkeypatch.setattr(naps, "perf_counter", lambda: self.now)
        monkeypatch.setattr(naps, "sleep", self.sleep)

    def sleep(self, seconds):
        self.now += seconds + self.wakes_late_s
        self.sleeps += 1

    def frame(self, takes_s):
        """The answer, and how long after the frame's end it came."""
        self.sleeps = self.looks = 0
        start = self.now

        def look():
            self.now += LOOK_S
            self.looks += 1
            return self.now >= start + takes_s

        answer = self.nap.wait_for(look, start + USUAL_S, start + 3 * USUAL_S)
        return answer, self.now - start - takes_s


@pytest.mark.parametrize("wakes_late_s", [0, 80e-6, 250e-6])
@pytest.mark.parametrize("starts_early_s", [0, 120e-6])
def test_it_learns_to_wake_once_and_just_in_time(monkeypatch, wakes_late_s, starts_early_s):
    machine = Machine(monkeypatch, wakes_late_s)
    for _ in range(60):
        machine.frame(USUAL_S - starts_early_s)
    for _ in range(20):
        answer, late_s = machine.frame(USUAL_S - starts_early_s)
        assert answer and late_s < 10e-6
        assert machine.sleeps == 1 and machine.looks < 8


def test_it_spins_only_briefly_for_a_slow_frame_and_gives_up_on_a_hung_one(monkeypatch):
    machine = Machine(monkeypatch, 50e-6)
    assert machine.frame(2 * USUAL_S)[0]
    assert machine.looks - machine.sleeps < LONGEST_SPIN_S / LOOK_S + 3
    start = machine.now
    assert not machine.frame(60)[0]
    assert machine.now - start == pytest.approx(3 * USUAL_S, abs=100e-6)
