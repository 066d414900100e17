"""Shared frames that a device's thread reads itself."""

import gc
import os
import queue
import threading
import weakref
from contextlib import closing
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.encodings import encode
from support.models import assert_finds, colour_yolo, scene
from support.scripted import fail

import trt_infer_ros
from trt_infer_ros import FramePublisher
from trt_infer_ros.backends.tensorrt.batch import GpuBatch
from trt_infer_ros.backends.tensorrt.rerun import GpuRerun
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.runtime import direct, shared_stream
from trt_infer_ros.runtime.frame_tap import FrameTap
from trt_infer_ros.runtime.roles import Sink
from trt_infer_ros.runtime.shared_source import SharedSource
from trt_infer_ros.settings import Settings
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.results import (
    DetectionArrayWriter,
    pack_header,
    read_detection_array,
)
from trt_infer_ros.transport.route import Route
from trt_infer_ros.transport.shared.address import socket_path

PACKAGE = str(Path(trt_infer_ros.__file__).parent)
RED, GREEN = {"red": (8, 8, 24, 40)}, {"green": (32, 16, 56, 48)}
MACHINES = ["emulated", pytest.param("real", marks=[pytest.mark.gpu, pytest.mark.tensorrt])]
# How often these are called depends on how long the device takes.
WAITING = {"nap_before", "boxes", "_poll", "collect", "_work", "_work_for", "_wait", "is_done"}
WAITING |= {"wait_for"}
_numbers = count()


class Rig(Sink):
    def __init__(self, options):
        self.calls, self.jobs, self.threads = [], queue.Queue(), []
        self.write = DetectionArrayWriter(["red", "green", "blue"])
        self.camera = FramePublisher(f"/test_{os.getpid()}_{next(_numbers)}")
        threading.setprofile(self._note_call)
        try:
            self.pipeline = Pipeline(Settings.parse(options), sinks=[self])
            self.pipeline.start()
            self.lane, path = self.pipeline.lanes[0], socket_path(self.camera.topic)
            self.source = SharedSource(path, self.pipeline.cameras[0], Route())
        finally:
            threading.setprofile(None)
        self.wait(lambda: self.source.is_connected)
        self.messages, self.wants_jobs = queue.Queue(), True
        self.pictures = []  # of the frames that got no job
        self.pictures_every_s = 0

    def _note_call(self, frame, event, _):
        code = frame.f_code
        if event == "call" and code.co_filename.startswith((PACKAGE, "<")):
            self.calls.append((threading.current_thread().name, code.co_name))

    def wait(self, condition):
        for _ in range(6000):
            if condition():
                return
            threading.Event().wait(0.01)
        raise AssertionError("timed out")

    def publish(self, job, result):
        self.send(self.write(job.header, result))

    def send(self, message):
        self.calls.append(("", "published"))
        self.messages.put(message)

    def allow_direct_runs(self, monkeypatch):
        monkeypatch.setattr(shared_stream, "FRAMES_BETWEEN_TRIES", 0)
        self.pipeline.cameras[0].hand_back()
        self.lane.box_output = lambda _: SimpleNamespace(
            pack_header=lambda stamp_ns, frame_id: pack_header(*Header.at(stamp_ns, frame_id)),
            publish=lambda header, records: self.send(self.write.from_records(header, records)),
            needs_job=lambda *_: self.wants_jobs,
            follow_up=self.note_picture,
        )

    def note_picture(self, picture, received_at, published_at, has_objects):
        self.pictures.append(picture.frame.pixels.copy())
        return published_at + self.pictures_every_s

    def names_until_published(self):
        """Of the calls from the latest frame's notice on, which are all the device's own."""
        names = [name for _, name in self.calls]
        calls = self.calls[: names.index("published")]
        assert {thread for thread, _ in calls} == {"gpu:0"}
        return [name for _, name in calls if name not in WAITING]

    def follow_up(self, job, result):
        self.jobs.put(job)

    def ask(self, boxes, size=(64, 64), encoding="bgr8", **header):
        """The frame's job, and whether the device's thread read it."""
        self.wait(lambda: not self.lane.stats[0].in_flight)
        threading.Event().wait(0.05)  # for the socket to change hands
        self.calls.clear()
        frame = encode(scene(*size, **boxes), encoding)
        pixels = frame.pixels
        if frame.chroma is not None:
            pixels = np.vstack([pixels[..., 0], frame.chroma.reshape(-1, size[0])])
        self.camera.publish(pixels, encoding=encoding, **header)
        self.message = self.messages.get(timeout=60)
        if not self.wants_jobs:
            return None, None
        job = self.jobs.get(timeout=60)
        is_hot = job.frame.format_token is not None
        return job, is_hot

    def close(self):
        self.source.close()
        self.pipeline.close()
        self.camera.close()


@pytest.fixture
def rig(request, machine, tmp_path, monkeypatch):
    if machine == "emulated":
        request.getfixturevalue("jetson")(kernels=request.getfixturevalue("cpu_kernels"))
    model = colour_yolo(tmp_path / "model.onnx", size=(64, 64))
    options = {"model": model, "device": "gpu", "cache_dir": tmp_path, "optimization_level": 0}
    monkeypatch.setattr(direct, "LONGEST_FRAME_S", 60)  # other tests keep the device busy
    for module in (direct, shared_stream):
        monkeypatch.setattr(module, "FRESH_S", 60)
    monkeypatch.setattr(direct, "LONGEST_PAUSE_S", 0.9)
    monkeypatch.setattr(direct, "SAMPLE_EVERY_S", 600)
    with closing(Rig(options | {"precision": "fp32"})) as rig:
        yield rig


@pytest.mark.parametrize("machine", ["emulated"])
def test_a_frame_needs_few_calls_and_one_thread_from_its_notice_to_its_result(rig, monkeypatch):
    for _ in range(12):
        rig.ask(RED)
    assert len(names := rig.names_until_published()) <= 72, " ".join(names)
    rig.allow_direct_runs(monkeypatch)
    rig.wants_jobs = False
    for _ in range(6):
        rig.ask(RED)
    names = rig.names_until_published()
    assert names.index("launch") == 0 and len(names) <= 14, " ".join(names)


@pytest.mark.parametrize("machine", MACHINES)
def test_a_frame_without_a_job_is_counted_timed_and_given_back(rig, monkeypatch):
    rig.allow_direct_runs(monkeypatch)
    for _ in range(5):
        job, _ = rig.ask(RED)
    stats = rig.lane.stats[0]
    rig.wait(lambda: rig.lane.is_idle)
    stats.clear_times()
    rig.wants_jobs = False
    for boxes in (RED, GREEN, {}, RED | GREEN) * 3:  # more than a camera lends at once
        rig.ask(boxes, frame_id="left")
        header, found = read_detection_array(rig.message)
        assert header.frame_id == b"left" and {each.label for each in found} == set(boxes)
    rig.wait(lambda: stats.counts().published == 17)
    assert stats.times.count == 12 and stats.times.summary().keys() == job.stage_ms.keys()
    assert rig.lane.workers[0].frames == rig.lane.workers[0].batches == 17

    settings = rig.lane.settings.updated({"classes": "green", "deadline_ms": 0.1})
    rig.lane.adjust(settings)
    for _ in range(4):
        rig.ask(RED | GREEN)
        assert [each.label for each in read_detection_array(rig.message)[1]] == ["green"]
    rig.wait(lambda: stats.counts().late == 4)

    monkeypatch.setattr(GpuRerun, "boxes", lambda _: False)  # as if the device took long
    rig.pipeline.adjust(rig.pipeline.settings)
    rig.ask(RED | GREEN)
    rig.ask(RED | GREEN)
    assert "adopt" in rig.names_until_published()
    assert [each.label for each in read_detection_array(rig.message)[1]] == ["green"]
    rig.wait(lambda: stats.counts().published == 23)


@pytest.mark.parametrize("is_direct", [False, True])
@pytest.mark.parametrize("machine", MACHINES)
def test_every_check_and_count_holds_as_formats_and_settings_change(rig, monkeypatch, is_direct):
    if is_direct:
        rig.allow_direct_runs(monkeypatch)
    formats = [((64, 64), "bgr8"), ((128, 128), "rgb8"), ((64, 64), "nv12"), ((64, 64), "bgr8")]
    for size, encoding in formats:
        ways = []
        for number, boxes in enumerate((RED, GREEN) * 3):
            job, is_hot = rig.ask(boxes, size, encoding, frame_id=f"camera{number}")
            assert_finds(job.result, boxes)
            assert rig.message == rig.write(job.header, job.result)
            assert job.stage_ms["other"] > -0.05
            assert job.header.frame_id == f"camera{number}".encode()
            assert job.stage_ms["age"] >= job.stage_ms["total"] > job.stage_ms["inference"] > 0
            ways.append(is_hot)
        assert ways == [False, *[True] * 5]

    stats = rig.lane.stats[0]
    picture = scene(64, 64, **RED)
    rig.pipeline.adjust(rig.pipeline.settings.updated({"max_age_ms": 5000}))
    rig.camera.publish(picture, stamp_ns=job.header.stamp_ns - 6 * 10**9)
    rig.wait(lambda: stats.counts().dropped["too_old"])

    settings = rig.lane.settings.updated({"roi": "32x64+0+0"})
    rig.lane.adjust(settings)
    rig.pipeline.adjust(settings)
    job, is_hot = rig.ask(RED | GREEN)
    assert [each.label for each in job.result] == ["red"] and not is_hot
    rig.wait(lambda: rig.lane.is_idle)
    counts = stats.counts()
    assert (counts.received, counts.published, counts.in_flight, counts.missed) == (26, 25, 0, 0)


@pytest.mark.parametrize("machine", MACHINES)
def test_a_backlog_is_answered_with_its_newest_frame_and_its_wait_is_the_node_s(rig):
    for _ in range(3):
        rig.ask(RED)
    entered, go_on = threading.Event(), threading.Event()
    rig.lane.use_steps([Stall(entered, go_on)])
    for number in range(4):
        rig.camera.publish(scene(64, 64, **RED), frame_id=str(number))
        assert entered.wait(60)
    threading.Event().wait(0.1)
    go_on.set()
    first, last = rig.jobs.get(timeout=60), rig.jobs.get(timeout=60)
    assert (first.header.frame_id, last.header.frame_id) == (b"0", b"3")
    assert last.stage_ms["queue"] >= 100 and rig.lane.stats[0].counts().dropped["superseded"] == 2


def run_directly(rig, monkeypatch):
    rig.allow_direct_runs(monkeypatch)
    for _ in range(5):
        rig.ask(RED)
    assert "from_records" in rig.names_until_published()


def ask_without_job(rig, boxes):
    """Repeated, as a busy machine can end a direct run."""
    rig.wants_jobs = False
    rig.pictures.clear()
    rig.wait(lambda: rig.ask(boxes) and rig.pictures)
    rig.wait(lambda: not rig.lane.stats[0].in_flight)


@pytest.mark.parametrize("machine", ["emulated"])
def test_a_frame_without_a_job_shows_its_own_picture_to_the_output(rig, monkeypatch):
    run_directly(rig, monkeypatch)
    for boxes in (GREEN, RED, {}):
        ask_without_job(rig, boxes)
        assert np.array_equal(rig.pictures[-1], encode(scene(64, 64, **boxes), "bgr8").pixels)


@pytest.mark.parametrize("machine", ["emulated"])
def test_the_output_sees_no_picture_that_it_does_not_need_until_objects_come_or_go(
    rig, monkeypatch
):
    run_directly(rig, monkeypatch)
    rig.pictures_every_s = 600

    def pictures_seen():
        ask_without_job(rig, RED)
        rig.pictures.clear()
        for boxes in (RED, GREEN, {}, {}, RED, RED):
            rig.ask(boxes)
        rig.wait(lambda: not rig.lane.stats[0].in_flight)
        return [each.tobytes() for each in rig.pictures]

    wanted = [scene(64, 64, **boxes).tobytes() for boxes in ({}, RED)]
    for _ in range(20):  # as a busy machine can end a direct run
        if (seen := pictures_seen()) == wanted:
            break
        rig.ask({})
    assert seen == wanted


@pytest.mark.parametrize("machine", ["emulated"])
def test_a_sink_that_is_added_for_a_while_gets_each_direct_frame(rig, monkeypatch):
    run_directly(rig, monkeypatch)
    ask_without_job(rig, RED)
    tap = FrameTap(rig.lane.model)
    with rig.lane.extra_sink(tap):
        rig.ask(GREEN)
        assert_finds(tap.take(60).result, GREEN)
    ask_without_job(rig, RED)


@pytest.mark.parametrize("machine", ["emulated"])
def test_the_worker_times_a_direct_frame_now_and_then(rig, monkeypatch):
    monkeypatch.setattr(direct, "SAMPLE_EVERY_S", 0.01)
    run_directly(rig, monkeypatch)
    rig.wait(lambda: rig.lane.is_idle)
    rig.wants_jobs = False
    times = rig.lane.workers[0].times
    before = times.count
    rig.wait(lambda: rig.ask(RED) and times.count > before + 5)


@pytest.mark.parametrize("machine", ["emulated"])
def test_a_lane_that_has_failed_runs_no_frame_directly(rig, monkeypatch):
    run_directly(rig, monkeypatch)
    rig.lane.fail(InferenceError("it has failed"))
    rig.camera.publish(scene(64, 64, **RED))
    stats = rig.lane.stats[0]
    rig.wait(lambda: stats.counts().received == 6 and not stats.in_flight)
    assert stats.counts().dropped == {"stopped": 1}


@pytest.mark.parametrize("machine", ["emulated"])
def test_a_failure_after_a_direct_result_stops_the_lane_and_not_the_camera(rig, monkeypatch):
    run_directly(rig, monkeypatch)
    rig.wants_jobs = False
    rig.pictures = SimpleNamespace(append=lambda _: fail())
    for _ in range(100):  # as a busy machine can end a direct run
        rig.ask(RED)
        rig.wait(lambda: rig.source.error or not rig.lane.stats[0].in_flight)
        if rig.lane.failure or rig.source.error:
            break
    rig.camera.publish(scene(64, 64, **RED))
    rig.wait(lambda: rig.source.error or rig.lane.stats[0].counts().dropped == {"stopped": 1})
    assert rig.source.error is None


@pytest.mark.parametrize("machine", ["emulated"])
def test_a_direct_frame_whose_times_cannot_be_read_is_still_counted(rig, monkeypatch):
    run_directly(rig, monkeypatch)
    monkeypatch.setattr(GpuBatch, "timing", lambda _: fail())
    rig.camera.publish(scene(64, 64, **RED))
    rig.wait(lambda: rig.lane.stats[0].counts().published == 6 or rig.source.error)
    assert rig.source.error is None


@pytest.mark.parametrize("machine", ["emulated"])
def test_a_camera_s_ring_goes_with_it_and_needs_no_garbage_collection(rig, monkeypatch):
    run_directly(rig, monkeypatch)
    stream = weakref.ref(rig.pipeline.cameras[0]._stream)  # which has views of the ring
    gc.disable()
    try:
        rig.source.close()
        rig.pipeline.close()
        assert stream() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("machine", ["emulated"])
def test_a_format_that_changes_in_a_frame_over_the_rate_is_read_anew(rig, monkeypatch):
    camera = rig.pipeline.cameras[0]
    listener = camera.listener
    camera.listener = None  # as with a roi
    rig.ask(RED)
    threading.Event().wait(0.05)
    camera.listener = listener
    with monkeypatch.context() as patch:
        skipped = threading.Event()
        patch.setattr(camera, "lanes_due", lambda _: camera.skip("rate_limited") or skipped.set())
        rig.camera.publish(scene(64, 64, **RED), encoding="rgb8")
        assert skipped.wait(60)
    job, _ = rig.ask(RED, encoding="rgb8")
    assert_finds(job.result, RED)


@pytest.mark.parametrize("limit", ["total_limit_ms", "arrival_limit_ms"])
@pytest.mark.parametrize("machine", ["emulated"])
def test_a_slow_direct_frame_gets_a_job_that_says_so(rig, monkeypatch, limit):
    run_directly(rig, monkeypatch)
    stats = rig.lane.stats[0]
    rig.wants_jobs = False
    rig.ask(RED | GREEN)
    rig.wait(lambda: not stats.in_flight)
    assert stats.objects[-1] == 2
    slow = SimpleNamespace(total_ms=9.0)
    rig.lane.delivery.explain_slow = lambda *_: slow
    setattr(stats, limit, 0.0)
    rig.ask(RED)
    rig.wait(lambda: stats.counts().published == 7 and rig.lane.is_idle)
    assert rig.jobs.queue[-1].slow is slow and stats.counts().slow == 1


class Stall:
    name = "stall"

    def __init__(self, entered, go_on):
        self._entered, self._go_on = entered, go_on

    def __call__(self, job, result):
        self._entered.set()
        self._go_on.wait(60)
        return result
