"""Shared frames that a device's thread reads itself."""

import os
import queue
import threading
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from support.encodings import encode
from support.models import assert_finds, colour_yolo, scene

import trt_infer_ros
from trt_infer_ros import FramePublisher
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.runtime.roles import Sink
from trt_infer_ros.runtime.shared_source import SharedSource
from trt_infer_ros.settings import Settings
from trt_infer_ros.transport.messages.results import DetectionArrayWriter
from trt_infer_ros.transport.route import Route
from trt_infer_ros.transport.shared.address import socket_path

PACKAGE = str(Path(trt_infer_ros.__file__).parent)
RED, GREEN = {"red": (8, 8, 24, 40)}, {"green": (32, 16, 56, 48)}
MACHINES = ["emulated", pytest.param("real", marks=[pytest.mark.gpu, pytest.mark.tensorrt])]
_numbers = count()


class Rig(Sink):
    def __init__(self, options):
        self.calls, self.jobs, self.threads = [], queue.Queue(), []
        self._write = DetectionArrayWriter(["red", "green", "blue"])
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
        self._write(job.header, result)
        self.calls.append(("", "published"))

    def follow_up(self, job, result):
        self.jobs.put(job)

    def ask(self, boxes, size=(64, 64), encoding="bgr8", **header):
        """The frame's job, and the name of the thread that read it."""
        self.wait(lambda: self.lane.is_idle)
        threading.Event().wait(0.05)  # for the socket to change hands
        self.calls.clear()
        frame = encode(scene(*size, **boxes), encoding)
        pixels = frame.pixels
        if frame.chroma is not None:
            pixels = np.vstack([pixels[..., 0], frame.chroma.reshape(-1, size[0])])
        self.camera.publish(pixels, encoding=encoding, **header)
        job = self.jobs.get(timeout=60)
        is_hot = job.frame.format_token is not None
        return job, is_hot

    def close(self):
        self.source.close()
        self.pipeline.close()
        self.camera.close()


@pytest.fixture
def rig(request, machine, tmp_path):
    if machine == "emulated":
        request.getfixturevalue("jetson")(kernels=request.getfixturevalue("cpu_kernels"))
    model = colour_yolo(tmp_path / "model.onnx", size=(64, 64))
    options = {"model": model, "device": "gpu", "cache_dir": tmp_path, "optimization_level": 0}
    with closing(Rig(options | {"precision": "fp32"})) as rig:
        yield rig


@pytest.mark.parametrize("machine", ["emulated"])
def test_a_frame_needs_few_calls_and_one_thread_from_its_notice_to_its_result(rig):
    for _ in range(12):
        rig.ask(RED)
    names = [name for _, name in rig.calls]
    calls = rig.calls[names.index("on_readable") : names.index("published")]
    assert {thread for thread, _ in calls} == {"gpu:0"}
    launch = max(place for place, (_, name) in enumerate(calls) if name == "submit")
    assert launch <= 8 and len(calls) <= 60, " ".join(name for _, name in calls)


@pytest.mark.parametrize("machine", MACHINES)
def test_every_check_and_count_holds_as_formats_and_settings_change(rig):
    formats = [((64, 64), "bgr8"), ((128, 128), "rgb8"), ((64, 64), "nv12"), ((64, 64), "bgr8")]
    for size, encoding in formats:
        ways = []
        for number, boxes in enumerate((RED, GREEN, RED, GREEN)):
            job, is_hot = rig.ask(boxes, size, encoding, frame_id=f"camera{number}")
            assert_finds(job.result, boxes)
            assert job.header.frame_id == f"camera{number}".encode()
            assert job.stage_ms["age"] >= job.stage_ms["total"] > job.stage_ms["inference"] > 0
            ways.append(is_hot)
        assert ways == [False, True, True, True]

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
    assert (counts.received, counts.published, counts.in_flight, counts.missed) == (18, 17, 0, 0)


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


class Stall:
    name = "stall"

    def __init__(self, entered, go_on):
        self._entered, self._go_on = entered, go_on

    def __call__(self, job, result):
        self._entered.set()
        self._go_on.wait(60)
        return result
