"""Slow frames in a real pipeline, whose usual frame is given and whose host is quiet."""

import gc
import multiprocessing
import os
import queue
import runpy
import subprocess
import threading
import time
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from support.scripted import FRAME, Scripted, until

from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.roles import Sink
from trt_infer_ros.runtime.slow_frame_watch import SlowFrameWatch
from trt_infer_ros.settings import Settings
from trt_infer_ros.telemetry import host_counters
from trt_infer_ros.telemetry.activities import Activity
from trt_infer_ros.telemetry.gpu_probe import GpuState
from trt_infer_ros.telemetry.host_counters import HostCounters, HostEvents
from trt_infer_ros.telemetry.slow_frames import KEPT, KEPT_S, SlowFrame
from trt_infer_ros.telemetry.stats import Arrivals, CameraStats
from trt_infer_ros.transport.messages.cdr import Header

USUAL = {"queue": 0.0, "inference": 2.0, "total": 2.0, "transport": 1.0, "age": 13.0}
STALL_S = 0.2
CROWD = Detections(np.zeros((90, 4)), np.ones(90), np.zeros(90, int), ("a",))


def stall():
    time.sleep(STALL_S)


class Host:
    events = HostEvents()
    asked = 0

    def tick(self, *_):
        pass

    close = mark = tick

    def unusual_since(self, start, threads):
        self.asked += 1
        return self.events


class Rig(Sink):
    name = "step"

    def __init__(self, host=None, gpu=None):
        options = {"device": "cpu", "image_topics": "front,rear", "models": "people,floor"}
        options |= {"people.image_topics": "front", "floor.image_topics": "rear"}
        self.on_load = self.during = lambda: None
        self.jobs = queue.Queue()
        self.pipeline = Pipeline(
            Settings.parse(options), steps=[self], sinks=[self], load=self.load
        )
        self.pipeline.start()
        self.stats = self.pipeline.lanes[0].stats[0]
        self.host = host or Host()
        self.watch = SlowFrameWatch(self.pipeline.lanes, self.host, gpu)
        self.learn(USUAL)

    def load(self, *_):
        self.on_load()
        return Scripted(1)

    def learn(self, stage_ms):
        self.stats.clear_times()
        for _ in range(40):
            self.stats.publish(stage_ms, truncated=False)
        self.watch.tend()

    def __call__(self, job, result):
        if job.camera == 0:
            return self.during() or result
        return result

    def publish(self, job, result):
        pass

    def follow_up(self, job, result):
        if job.camera == 0:
            self.jobs.put(job.slow)

    def slow(self, during=lambda: None, **fields):
        self.during = during
        self.pipeline.offer(Job(0, Header(7), FRAME, **fields))
        return self.jobs.get(timeout=60)

    def close(self):
        self.pipeline.close()
        self.watch.close()


@pytest.fixture
def rig():
    with closing(Rig()) as rig:
        yield rig


def test_a_stall_without_evidence_is_unknown_and_names_its_stage(rig):
    slow = rig.slow(stall)
    assert slow[:3] == ("people", "front", 7 * 10**9)
    assert (slow.stage, slow.cause, slow.usual_ms) == ("step", "unknown", 2)
    assert slow.total_ms >= slow.stage_ms >= 200 and slow.text and slow.fix
    assert abs(slow.at_ns - time.time_ns()) < 60e9
    assert list(rig.stats.slow_frames) == [slow] and rig.stats.counts().slow == 1


def test_a_quiet_run_blames_nothing_and_gathers_no_evidence(rig):
    rig.learn(USUAL | {"total": 30_000.0, "age": 30_011.0})
    rig.host.events = HostEvents(1e6, 1e6, 1e6, 1e6)
    for _ in range(100):
        assert rig.slow(age_on_arrival_ms=12.0) is None
    assert rig.host.asked == rig.stats.counts().slow == 0


def test_another_model(rig):
    floor = rig.pipeline.lanes[1].workers[0].runner
    floor.on_collect = lambda: (until(lambda: rig.pipeline.lanes[0].batcher.waiting), stall())
    rig.pipeline.offer(Job(1, Header(), FRAME))
    until(lambda: floor.submitted)
    slow = rig.slow()
    assert (slow.cause, slow.stage) == ("another_model", "queue") and "for floor" in slow.text


def test_garbage_collection(rig):
    class Cycle:
        def __del__(self):
            stall()

    def collect():
        cycle = Cycle()
        cycle.itself = cycle
        del cycle
        gc.collect(1)

    assert rig.slow(collect).cause == "garbage_collection"
    assert rig.slow(stall).cause == "unknown", "an earlier collection is no evidence"


def test_loading(rig):
    has_begun, may_end = threading.Event(), threading.Event()
    rig.on_load = lambda: (has_begun.set(), may_end.wait(60))
    lane = rig.pipeline.lanes[1]
    loading = threading.Thread(target=rig.pipeline.load, args=(lane, lane.settings, lambda: False))
    loading.start()
    assert has_begun.wait(60)
    assert rig.slow(stall).cause == "loading"
    may_end.set()
    loading.join()
    assert rig.slow(stall).cause == "unknown"


def test_a_crowd_is_blamed_until_it_is_usual(rig):
    slow = rig.slow(lambda: stall() or CROWD)
    assert (slow.cause, slow.text) == ("crowd", "it had 90 objects, and 0 are usual")
    rig.stats.renew_usual()
    assert rig.slow(lambda: stall() or CROWD).cause == "unknown"


def test_a_crowd_is_not_blamed_for_a_wait_in_the_queue(rig):
    long_ago = time.perf_counter() - 30
    slow = rig.slow(lambda: CROWD, received_at=long_ago, queued_at=long_ago)
    assert (slow.stage, slow.cause) == ("queue", "unknown")


@pytest.mark.parametrize(("transport_ms", "stage"), [(1.0, "camera"), (9001.0, "transport")])
def test_a_frame_that_arrived_late(rig, transport_ms, stage):
    slow = rig.slow(age_on_arrival_ms=9011.0, stage_ms={"transport": transport_ms})
    assert (slow.cause, slow.stage) == ("arrived_late", stage) and slow.total_ms >= 9000


@pytest.mark.parametrize("transport_ms", [1.0, 151.0])
def test_a_late_arrival_does_not_explain_the_time_in_the_node(rig, transport_ms):
    slow = rig.slow(stall, age_on_arrival_ms=161.0, stage_ms={"transport": transport_ms})
    assert (slow.stage, slow.cause) == ("step", "unknown")


def test_a_late_frame_that_makes_up_the_time_is_not_slow(rig):
    rig.learn(USUAL | {"inference": 30_000.0, "total": 30_000.0, "age": 30_011.0})
    assert rig.slow(age_on_arrival_ms=111.0) is None


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        (HostEvents(core_wait_ms=60_000), "not_scheduled"),
        (HostEvents(major_faults=300_000), "page_faults"),
        (HostEvents(minor_faults=5000, kernel_ms=60_000), "page_faults"),
        (HostEvents(core_wait_ms=20, minor_faults=5000, major_faults=3, kernel_ms=9), "unknown"),
    ],
)
def test_the_host_is_blamed_only_for_what_could_take_that_long(rig, events, cause):
    rig.host.events = events
    assert rig.slow(stall).cause == cause


def stop_this_process():
    script = f"kill -STOP {os.getpid()}; sleep {STALL_S}; kill -CONT {os.getpid()}"
    subprocess.run(["sh", "-c", script], check=True)


def stop_during_a_frame_and_between_two():
    with closing(Rig()) as rig:
        assert rig.slow(stop_this_process).text == "the process was stopped"
        stop_this_process()
        assert rig.slow(stall).cause == "unknown"


def test_a_stop_is_blamed_only_for_the_frame_that_it_has_held_up():
    """In a child, since a shell would take a stopped pytest for a suspended job."""
    this_file = partial(runpy.run_path, __file__, run_name="__main__")
    child = multiprocessing.get_context("spawn").Process(target=this_file)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_only_a_frame_s_own_waits_for_a_core_are_blamed(waits_ms):
    def wait_for_a_core(thread=None):
        waits_ms[thread or threading.get_native_id()] += 60_000

    with closing(Rig(HostCounters())) as rig:
        time.sleep(host_counters.SHORTEST_SPAN_S)
        rig.watch.tend()
        rig.stats.arrivals.thread = camera_thread = threading.get_native_id()
        rig.host.mark([other_thread := 1])
        rig.stats.total_limit_ms = np.inf
        assert rig.slow() is None
        assert rig.slow(wait_for_a_core) is None
        until(lambda: rig.pipeline.lanes[0].is_idle)
        rig.stats.renew_usual()
        assert rig.slow(stall).cause == "unknown", "an earlier frame has waited"
        assert rig.slow(lambda: wait_for_a_core(other_thread) or stall()).cause == "unknown"
        assert rig.slow(lambda: wait_for_a_core() or stall()).cause == "not_scheduled"
        assert rig.slow(lambda: wait_for_a_core(camera_thread) or stall()).cause == "not_scheduled"


@pytest.mark.parametrize(
    ("state", "stage", "cause", "words"),
    [
        (GpuState(400, 1200, ("overheating",)), "inference", "gpu_clock", "MHz, for overheating"),
        (GpuState(400, 1200), "inference", "gpu_clock", "from 1200 to 400 MHz"),
        (GpuState(1200, 1200, (), ("process 9",)), "inference", "another_process", "process 9"),
        (GpuState(1150, 1200, ("power limit",)), "inference", "unknown", ""),
        (GpuState(400, 1200, (), ("process 9",)), "decode", "unknown", ""),
    ],
)
def test_the_gpu_with_faked_readings(state, stage, cause, words):
    probe = SimpleNamespace(state=lambda **_: state, sample_clock=lambda: None, close=lambda: None)
    with closing(Rig(gpu=probe)) as rig:
        rig.learn({"inference": 10_000.0, "total": 10_000.0})
        rig.pipeline.lanes[0].workers[0].name = "gpu:0"
        stage_ms = {"inference": 10_000.0, "decode": 0.0}
        stage_ms[stage] += 20_000
        slow = rig.slow(received_at=time.perf_counter() - 30, stage_ms=stage_ms)
        rig.pipeline.lanes[0].workers[0].name = "cpu"
    assert (slow.stage, slow.cause) == (stage, cause) and words in slow.text


@pytest.mark.parametrize(
    ("stage", "fast_camera_s", "may_read"),
    [("inference", 0, True), ("queue", 0, False), ("queue", -60, True)],
)
def test_beside_a_fast_camera_the_gpu_is_read_only_if_its_own_stages_grew(
    stage, fast_camera_s, may_read
):
    asked = []
    probe = SimpleNamespace(sample_clock=lambda: None, close=lambda: None)
    probe.state = lambda *, may_read: asked.append(may_read) or GpuState()
    with closing(Rig(gpu=probe)) as rig:
        people, floor = rig.pipeline.lanes
        (camera,) = floor.batcher.cameras
        camera.period = 0.003
        camera.last_arrival = time.perf_counter() + 30 + fast_camera_s
        people.workers[0].name = "gpu:0"
        long_ago = time.perf_counter() - 30
        if stage == "queue":
            rig.slow(received_at=long_ago, queued_at=long_ago)
        else:
            rig.slow(received_at=long_ago, stage_ms={stage: 30_000.0})
        people.workers[0].name = "cpu"
    assert asked == [may_read]


def test_the_limits_follow_the_camera_s_spread_and_go_with_its_model():
    stats = CameraStats(Arrivals("/image"))
    for frames, total_ms, limit_ms in ((19, 1, np.inf), (21, 1, 4), (20, 90, 4), (999, 20, 30)):
        for _ in range(frames):
            stats.publish({"total": total_ms}, truncated=False)
        stats.renew_usual()
        assert (stats.total_limit_ms, stats.arrival_limit_ms) == (limit_ms, np.inf)
    for number in range(1000):
        stats.publish({"total": 18 + number % 5 * 2}, truncated=False)
    stats.renew_usual()
    assert stats.total_limit_ms == 22 + 8 * 2
    for number in range(1000):
        stats.publish({"total": 2 + number % 5 * 10}, truncated=False)
    stats.renew_usual()
    assert stats.total_limit_ms == 3 * 22
    stats.clear_times()
    assert stats.total_limit_ms == np.inf


def test_small_delays_do_not_push_out_a_spike_until_it_is_old():
    stats = CameraStats(Arrivals("/image"))

    def note(at_s, total_ms):
        stats.note_slow(SlowFrame("", "/image", 0, at_s * 10**9, total_ms, 1, "", 1, "", "", ""))

    note(0, 500)
    for at_s in range(1, 100):
        note(at_s, 5)
    assert stats.counts().slow == 100 and len(stats.slow_frames) == KEPT
    assert stats.slow_frames[0].total_ms == 500
    note(KEPT_S + 1, 6)
    assert stats.slow_frames[0].total_ms == 6


def test_work_that_overlaps_itself_is_counted_once():
    activity = Activity()
    with activity.running(), activity.running():
        start = time.perf_counter()
        assert activity.ms_between(start, start + 1) == pytest.approx(1000)
    assert activity.ms_between(start + 100, start + 101) == 0


if __name__ == "__main__":
    stop_during_a_frame_and_between_two()
