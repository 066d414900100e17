"""What the host has done to some threads, beyond what it usually does."""

import mmap
import os
import subprocess
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from trt_infer_ros.telemetry import host_counters
from trt_infer_ros.telemetry.host_counters import HostCounters


def test_the_host_s_counters_see_new_pages_and_a_busy_core():
    def spin():
        os.sched_setaffinity(0, {core})
        while not is_done:
            time.sleep(0)
            sum(range(10_000))

    core, is_done = min(os.sched_getaffinity(0)), False
    threads = set(threading.enumerate())
    spinner = threading.Thread(target=spin)
    with closing(HostCounters()) as host:
        time.sleep(0.1)
        host.tick()
        spinner.start()
        host.mark([spinner.native_id])
        start = time.perf_counter()
        with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as loop:
            try:
                os.sched_setaffinity(loop.pid, {core})
                with mmap.mmap(-1, 2100 * mmap.PAGESIZE) as memory:  # the usual few are taken off
                    np.frombuffer(memory, np.uint8)[:] = 1
                time.sleep(0.3)
            finally:
                loop.kill()
                is_done = True
                events = host.unusual_since(start, [spinner.native_id])
                spinner.join()
    assert events.core_wait_ms > 20 and events.minor_faults >= 2000
    assert set(threading.enumerate()) <= threads


def test_the_usual_waits_for_a_core_are_no_evidence_about_a_frame(monkeypatch, waits_ms):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(host_counters, "perf_counter", lambda: clock.now)

    def run(seconds, wait_ms):
        clock.now += seconds
        waits_ms[1] += wait_ms

    def wait_of_a_slow_frame(wait_ms):
        start = clock.now
        run(0.1, wait_ms)
        return host.unusual_since(start, [1]).core_wait_ms

    with closing(HostCounters()) as host:
        host.mark([1])
        for wait_ms in [0] * 12 + [80] * 8:  # the machine is busy at times
            run(1, wait_ms)
            host.tick()
        run(0.5, 40)
        assert wait_of_a_slow_frame(0) == pytest.approx(0)
        assert wait_of_a_slow_frame(90) == pytest.approx(90)
        run(0.3, 24)
        host.tick()
        run(0.5, 40)
        assert wait_of_a_slow_frame(30) == pytest.approx(30), "slow frames do not raise the rate"


def test_a_queued_frame_is_not_given_the_waits_from_before_it_came(monkeypatch, waits_ms):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(host_counters, "perf_counter", lambda: clock.now)
    with closing(HostCounters()) as host:
        host.mark([1])
        clock.now = 1
        host.tick()
        clock.now, waits_ms[1] = 2, 500  # the frame before has ended
        host.mark([1])
        clock.now, waits_ms[1] = 2.1, 510
        assert host.unusual_since(1.9, [1]).core_wait_ms == pytest.approx(50 + 10)
