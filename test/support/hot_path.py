"""A pipeline with one shared camera, whose calls and results are noted."""

import os
import queue
import threading
from contextlib import closing
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import trt_infer_ros
from support.encodings import encode
from support.models import colour_yolo, scene
from trt_infer_ros import FramePublisher
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.runtime import direct, shared_stream
from trt_infer_ros.runtime.roles import Sink
from trt_infer_ros.runtime.shared_source import SharedSource
from trt_infer_ros.settings import Settings
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.results import (
    DetectionArrayWriter,
    pack_header,
)
from trt_infer_ros.transport.route import Route
from trt_infer_ros.transport.shared.address import socket_path

PACKAGE = str(Path(trt_infer_ros.__file__).parent)
RED, GREEN = {"red": (8, 8, 24, 40)}, {"green": (32, 16, 56, 48)}
MACHINES = ["emulated", pytest.param("real", marks=[pytest.mark.gpu, pytest.mark.tensorrt])]
# How often these are called depends on how long the device takes.
WAITING = {
    *("nap_before", "wait_for", "boxes", "is_done"),
    *("_poll", "collect", "_work", "_work_for", "_wait"),
}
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


def open_rig(request, machine, tmp_path, monkeypatch):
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
