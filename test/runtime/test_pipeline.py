"""Workers, batcher and stats together, on devices whose pace and faults the test controls."""

import itertools
import queue
import random
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from support.scripted import FRAME, Scripted, fail, until

from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.frame import Lease
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.settings import Settings
from trt_infer_ros.telemetry.timeline import WINDOW, Timeline
from trt_infer_ros.transport.messages.cdr import Header


class Rig:
    def __init__(self, cameras, devices="cpu", depth=1):
        names = [f"camera{n}" for n in range(cameras)]
        settings = Settings.parse({"device": devices, "image_topics": names})
        self.pipeline = Pipeline(settings, names, sinks=[self], load=lambda *_: Scripted(depth))
        self.pipeline.start()
        self.runners = [worker.runner for worker in self.pipeline.lanes[0].workers]
        self.published, self.returned, self._numbers = [], [], itertools.count()

    def publish(self, job, detections):
        self.published.append((job.camera, job.header.sec))

    def follow_up(self, job, detections):
        assert job.stage_ms["total"] >= job.stage_ms["queue"]

    def send(self, camera):
        number = next(self._numbers)
        frame = replace(FRAME, lease=Lease(lambda: self.returned.append(number)))
        self.pipeline.offer(Job(camera, Header(number), frame))
        return number

    def hold(self, device=0):
        """Each batch of that device now finishes only when something is put in the queue."""
        gate = queue.Queue()
        self.runners[device].on_collect = lambda: gate.get(timeout=60)
        return gate

    def counts(self, camera=0):
        return self.pipeline.lanes[0].stats[camera].counts()


@pytest.fixture
def rig():
    made = []
    yield lambda *arguments, **options: made.append(Rig(*arguments, **options)) or made[0]
    made[0].pipeline.close()
    assert all(len(runner.threads) == 1 for runner in made[0].runners), "one thread owns a device"


def test_the_newest_frame_wins_and_a_fast_camera_starves_no_other(rig):
    rig = rig(2)
    gate = rig.hold()
    first = rig.send(0)
    until(lambda: rig.runners[0].submitted)
    rig.send(1)
    fast, slow = [rig.send(0) for _ in range(5)], rig.send(1)
    for _ in range(3):
        gate.put(None)
    until(lambda: len(rig.published) == 3)
    assert rig.published == [(0, first), (1, slow), (0, fast[-1])]
    assert rig.counts(0).dropped == {"superseded": 4}


def test_the_next_batch_is_submitted_before_this_one_is_collected(rig):
    rig = rig(3, depth=2)
    gate = rig.hold()
    rig.send(0)
    until(lambda: rig.runners[0].submitted)
    rig.send(1), rig.send(2)
    gate.put(None)
    until(lambda: len(rig.runners[0].submitted) == 2 and rig.published)
    gate.put(None), gate.put(None)
    until(lambda: len(rig.published) == 3)


def test_the_time_to_publish_a_batch_does_not_put_off_the_launch_after_the_next(rig):
    rig = rig(2, depth=2)
    gate = rig.hold()
    worker = rig.pipeline.lanes[0].workers[0]
    published_at = []

    def publish_slowly(*_):
        time.sleep(0.2)
        published_at.append(time.perf_counter())

    rig.publish = publish_slowly
    worker.state.cost.seconds = lambda _: 0.0
    with worker.lane.batcher._lock:  # so that both wait
        rig.send(0), rig.send(1)
    gate.put(None)
    until(lambda: worker.batches_ended and not worker.running)
    assert worker.state.busy_until < published_at[0]
    gate.put(None)
    until(lambda: len(published_at) == 2)


def test_a_result_that_was_overtaken_is_dropped_instead_of_going_out_of_order(rig):
    rig = rig(1, "cpu,cpu")
    gate = rig.hold(0)
    until(lambda: rig.send(0) >= 0 and rig.runners[0].submitted)
    newer = rig.send(0)
    until(lambda: (0, newer) in rig.published)
    rig.runners[0].on_collect = lambda: None
    gate.put(None)
    until(lambda: rig.counts().in_flight == 0)
    assert rig.published[-1] == (0, newer)
    assert rig.counts().dropped["overtaken"] == 1


def test_a_failing_device_does_not_stop_the_others_until_it_is_the_last(rig):
    rig = rig(2, "cpu,cpu")
    rig.runners[0].on_collect = fail
    until(lambda: rig.send(0) >= 0 and rig.pipeline.lanes[0].workers[0].error)
    last = rig.send(1)
    until(lambda: (1, last) in rig.published)
    assert rig.counts().dropped["inference_failed"] == 3
    assert rig.pipeline.failure is None
    rig.runners[1].on_collect = fail
    until(lambda: rig.send(0) >= 0 and rig.pipeline.failure)


def test_a_device_that_holds_a_batch_too_long_is_given_up(rig):
    rig = rig(1)
    gate, timeout = rig.hold(), rig.pipeline.settings.hang_timeout_s
    for _ in range(2 * timeout):
        rig.pipeline.watch()
    rig.send(0)
    until(lambda: rig.runners[0].submitted)
    for _ in range(timeout + 1):  # the first only sees the batch
        rig.pipeline.watch()
    assert rig.pipeline.failure is None
    rig.pipeline.watch()
    assert "has hung" in str(rig.pipeline.failure)
    with pytest.raises(InferenceError, match="has hung"):
        rig.pipeline.load(rig.pipeline.lanes[0], rig.pipeline.settings, lambda: False)
    gate.put(None)


@pytest.mark.parametrize("seed", range(3))
def test_every_frame_is_accounted_for_and_in_order_under_overload(rig, seed):
    rig, chance = rig(4, "cpu,cpu,cpu", depth=2), random.Random(seed)
    for runner in rig.runners:
        runner.on_collect = lambda: (
            fail() if chance.random() < 0.02 else time.sleep(chance.random() / 500)
        )
    for _ in range(2000):
        camera = chance.randrange(4)
        rig.send(camera)
        counts = rig.counts(camera)
        assert 0 <= counts.in_flight <= 7
        assert counts.received == counts.published + counts.dropped.total() + counts.in_flight
        time.sleep(chance.random() / 5000)
    until(lambda: not any(rig.counts(camera).in_flight for camera in range(4)))
    for camera in range(4):
        numbers = [number for source, number in rig.published if source == camera]
        assert numbers == sorted(numbers)
        assert len(numbers) == rig.counts(camera).published > 0
    until(lambda: len(rig.returned) >= 2000)
    assert sorted(rig.returned) == list(range(2000)), "each lease is released once"


class Recording:
    lossless = True

    def __init__(self, frames):
        self.frames = frames

    def __iter__(self):
        return (Job(0, Header(number), FRAME) for number in range(self.frames))


def test_a_lossless_source_is_answered_whole_and_in_order_by_uneven_devices(rig):
    rig, chance, errors = rig(1, "cpu,cpu,cpu", depth=2), random.Random(0), {}
    for runner in rig.runners:
        runner.on_collect = lambda: (
            fail() if chance.random() < 0.2 else time.sleep(chance.random() / 500)
        )
    rig.pipeline.consume(Recording(300), lambda job: errors.update({job.header.sec: job.error}))
    assert list(errors) == list(range(300)) and rig.pipeline.failure is None
    assert rig.published == [(0, number) for number, error in errors.items() if not error]
    assert 200 < len(rig.published) < 300
    assert all(worker.frames for worker in rig.pipeline.lanes[0].workers)


def test_a_lossless_source_is_not_left_waiting_for_a_device_that_has_gone(rig):
    rig, errors = rig(1), []
    rig.runners[0].on_collect = fail
    until(lambda: rig.send(0) >= 0 and rig.pipeline.failure)
    rig.pipeline.consume(Recording(3), lambda job: errors.append(job.error))
    assert errors == [rig.pipeline.failure] * 3


def test_an_error_in_done_is_raised_to_the_reader_and_stops_no_device(rig):
    rig = rig(1)
    with pytest.raises(ZeroDivisionError):
        rig.pipeline.consume(Recording(10**9), lambda _: 1 / 0)
    assert rig.pipeline.failure is None and rig.counts().in_flight == 0


def test_a_batch_that_outlasts_its_model_is_counted_and_given_back(rig):
    rig = rig(1)
    rig.runners[0].waits_by = "polling"
    rig.runners[0].submit = lambda *_: SimpleNamespace(is_done=lambda: False)
    number = rig.send(0)
    lane = rig.pipeline.lanes[0]
    until(lambda: lane.workers[0].running)
    lane.close(timeout_s=0)
    until(lambda: rig.returned == [number])
    assert rig.counts().dropped == {"stopped": 1}


def test_percentiles_are_of_the_latest_frames_only():
    times = Timeline()
    for ms in [9999] * 50 + list(range(1, WINDOW + 1)):
        times.add({"total": ms})
    assert times.summary() == {"total": {"p50": 500, "p95": 950, "p99": 990, "max": 1000}}
