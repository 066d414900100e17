"""When a batch waits for a more urgent model on its device."""

from types import SimpleNamespace

import numpy as np
import pytest

from trt_infer_ros.runtime.cost import CostCurve
from trt_infer_ros.runtime.rivals import Rivals
from trt_infer_ros.runtime.schedule import CameraState, DeviceState
from trt_infer_ros.settings import Device


def worker(priority, ms, *, due_in_ms=None):
    camera = CameraState(period=0.033)
    camera.last_arrival = -np.inf if due_in_ms is None else 100 + due_in_ms / 1e3 - camera.period

    class Worker(SimpleNamespace):
        __hash__ = object.__hash__

    return Worker(
        priority=priority,
        running=[],
        runner=SimpleNamespace(max_batch=1),
        state=DeviceState(Device("gpu"), CostCurve({1: ms}, 1)),
        lane=SimpleNamespace(batcher=SimpleNamespace(waiting=1, cameras=[camera])),
    )


@pytest.mark.parametrize(
    ("batch_ms", "due_in_ms", "is_held"),
    [
        (10, 2, True),
        (10, -1, True),
        (10, 7, False),
        (1, 2, False),
        (10, -5, False),
        (900, 20, False),
    ],
)
def test_a_long_batch_does_not_start_just_before_an_urgent_frame(batch_ms, due_in_ms, is_held):
    urgent, long = worker(1, 1, due_in_ms=due_in_ms), worker(0, batch_ms, due_in_ms=1)
    rivals = Rivals([urgent, long])
    assert (rivals.delay_of_launch(long, 100) > 0) == is_held
    assert rivals.delay_of_launch(urgent, 100) == 0


def test_an_urgent_model_that_never_rests_holds_a_batch_back_only_briefly():
    urgent, long = worker(1, 1), worker(0, 10)
    rivals, held_ms = Rivals([urgent, long]), 0
    while True:
        now = 100 + held_ms / 1e3
        urgent.running = [SimpleNamespace(ends_at=now + 0.001)]
        if rivals.delay_of_launch(long, now) <= 0:
            break
        held_ms += 1
    assert 5 < held_ms < 20
