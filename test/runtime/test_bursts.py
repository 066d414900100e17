"""Frames that reliable DDS delivers all at once."""

import threading

import numpy as np
import pytest

from trt_infer_ros.images.frame import Frame
from trt_infer_ros.runtime import bursts
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.transport.messages.cdr import Header


def test_a_frame_gives_the_one_before_it_half_a_period_unless_that_has_passed(monkeypatch):
    now, waits = [100.0], []
    monkeypatch.setattr(bursts, "perf_counter", lambda: now[0])
    monkeypatch.setattr(
        threading.Event, "wait", lambda event, s: waits.append(0 if event.is_set() else max(s, 0))
    )
    pacer, frame = bursts.BurstPacer(), Frame.from_array(np.zeros((2, 2), np.uint8))

    def arrives(transport_ms):
        stage_ms = {"transport": transport_ms, "decode": 0.1}
        pacer.wait_for_turn(job := Job(0, Header(), frame, now[0], stage_ms=stage_ms))
        return job

    arrives(120)
    arrives(80).finish()
    arrives(40)
    now[0] += 0.04
    arrives(40)
    assert waits == pytest.approx([0, 0.02, 0, 0])
