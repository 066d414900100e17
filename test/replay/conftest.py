import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import pytest
from support.encodings import encode
from support.models import colour_yolo, scene

from trt_infer_ros.bags import BagWriter
from trt_infer_ros.bags.contents import COMPRESSED_IMAGE, IMAGE
from trt_infer_ros.replay.checks import Limits
from trt_infer_ros.replay.pace import Pace
from trt_infer_ros.replay.recording import FrameLog, Recording, SentFrame
from trt_infer_ros.replay.report import make_report
from trt_infer_ros.replay.run import conclude
from trt_infer_ros.results.detections import Detection
from trt_infer_ros.tools.cli.main import main
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_compressed_image, write_image

HERE = Path(__file__).parent
RED = Detection("red", -1, 0.9, (10.0, 10.0, 50.0, 50.0))


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    return colour_yolo(tmp_path_factory.mktemp("models") / "small.onnx", size=(160, 160))


@pytest.fixture(scope="session")
def write_bag(tmp_path_factory):
    """Every stamp is zero. A red box moves 8 pixels a frame, so its place tells the frame's."""

    def write(sizes, *, frames=6, hz=4, shift=0):
        with BagWriter(tmp_path_factory.mktemp("bags") / "bag") as bag:
            for place in range(frames):
                for topic, size in sizes.items():
                    left = 8 * place + shift
                    picture = scene(*size, red=(left, 16, left + 64, 96), blue=(0, 100, 80, 150))
                    if topic.endswith("/compressed"):
                        png = cv2.imencode(".png", picture)[1].tobytes()
                        kind, data = COMPRESSED_IMAGE, write_compressed_image(Header(), png, "png")
                    else:
                        kind, data = IMAGE, write_image(Header(), encode(picture, "rgb8"))
                    bag.write(topic, kind, 10**18 + place * 10**9 // hz, data)
        return bag.path

    return write


@pytest.fixture(scope="session")
def small_bag(write_bag):
    return write_bag({"/image": (160, 160)})


@pytest.fixture(scope="session")
def replay():
    """Runs the command. `faults` names what faults/sitecustomize.py is to do to its processes."""

    def run(*words, faults=None):
        environment = dict(os.environ)
        if faults:
            path = os.pathsep.join([str(HERE / "faults"), environment["PYTHONPATH"]])
            environment |= {"PYTHONPATH": path, "REPLAY_FAULTS": json.dumps(faults)}
        command = [sys.executable, "-m", "trt_infer_ros", "replay", *map(str, words)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if "--json" in words:
            assert done.stdout, done.stderr
            done.report = json.loads(done.stdout)
            done.failed = {c["key"]: c["message"] for c in done.report["checks"] if not c["passed"]}
        return done

    return run


@pytest.fixture
def refusal(capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("the replay started"))

    def run(*words):
        assert main(["replay", *map(str, words)]) == 2
        output = capsys.readouterr()
        assert not output.out and output.err.count("\n") >= 2  # the cause, and the fix
        return output.err

    return run


@pytest.fixture
def made_up():
    """Makes a judged report and its recording from invented figures, at 10 Hz."""

    def make(*tracks, baseline=None, **limits):
        recording = Recording(list(tracks), score_threshold=0.25)
        sources = [
            SimpleNamespace(
                bag=SimpleNamespace(path="bag"),
                topic=SimpleNamespace(name=each.topic, type=IMAGE, count=len(each)),
                fingerprint="same",
            )
            for each in tracks
        ]
        node = {"attached": False, "launch": "detect", "settings": {}}
        report = make_report(recording, sources, Pace(), node)
        stored = json.loads((HERE / "report_v1.json").read_text())
        report |= {"machine": stored["machine"], "limits": vars(Limits(**limits))}
        return conclude(report, recording, Limits(**limits), baseline), recording

    return make


@pytest.fixture
def track():
    """A latency of None is a frame that got no answer. `inference` is the share that it takes."""

    def make(latencies, *, topic="/image", slips=(), found=(RED,), inference=0.6, counters=None):
        made = FrameLog(topic, len(latencies))
        made.counters = counters
        for row, ms in enumerate(latencies):
            sent_s = row / 10 + (slips[row] / 1e3 if row < len(slips) else 0)
            made.add(SentFrame(row + 1, row, row / 10, sent_s))
            if ms is not None:
                made.answer(row + 1, sent_s + ms / 1e3, lambda: found)
            if ms is not None and inference:
                stages = {"queue": 0.1 * ms, "inference": inference * ms, "batch_size": 1}
                total = (inference + 0.1) * ms
                made.time(row + 1, stages | {"total": total, "age": ms - 0.5, "take": 0.2})
        return made

    return make
