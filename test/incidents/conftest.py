import json
import time
from time import perf_counter
from types import SimpleNamespace

import numpy as np
import pytest
from support.encodings import encode
from support.models import colour_yolo, scene

from trt_infer_ros.images.frame import Frame, Lease
from trt_infer_ros.incidents import recorder as recording
from trt_infer_ros.incidents import window
from trt_infer_ros.incidents.contents import CameraNames
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.settings import Settings
from trt_infer_ros.transport.messages.cdr import Header

BLUE = (0, 100, 80, 150)


class Frames(list):
    lossless = True


class Rig:
    """A real pipeline and recorder. A frame's memory is spoiled when its lease ends."""

    def __init__(self, folder, model, *, most_bytes=recording.MOST_BYTES, **options):
        self.folder = folder
        usual = {"model": model, "device": "cpu", "image_topics": "/cam", "record_dir": folder}
        settings = Settings.parse({name: str(value) for name, value in (usual | options).items()})
        self.pipeline = Pipeline(settings, live=False)
        self.pipeline.start()
        self.recorder = recording.Recorder(
            "/robot/trt_infer",
            [CameraNames(topic) for topic in settings.image_topics],
            lambda: self.pipeline.settings,
            lambda model, camera, name: "/".join(
                filter(None, [settings.image_topics[camera], model, name])
            ),
            most_bytes=most_bytes,
        )
        for lane in self.pipeline.lanes:
            lane.use_sinks([self.recorder])
        self.sent = 0

    def send(self, *, camera=0, encoding="bgr8", **boxes):
        """Returns a copy of the frame, once the recorder has given it back."""
        picture = scene(160, 160, blue=BLUE, **boxes)
        picture[-8:] = np.random.default_rng(self.sent).integers(90, 120, picture[-8:].shape)
        kept = encode(picture, encoding)
        pixels = kept.pixels.copy()
        state = SimpleNamespace(is_back=False)

        def give_back():
            pixels.fill(0)
            state.is_back = True

        frame = Frame(pixels, kept.encoding, kept.chroma, Lease(give_back))
        self.sent += 1
        job = Job(camera, Header(self.sent, 0, b"camera"), frame)
        self.pipeline.consume(Frames([job]), lambda _: None)
        self.wait(lambda: state.is_back)
        time.sleep(0.01)
        return kept

    def wait(self, condition):
        deadline = perf_counter() + 60
        while not condition():
            assert perf_counter() < deadline
            time.sleep(0.002)

    def incidents(self):
        return sorted(self.folder.glob("2*Z_robot_trt_infer"))

    def close(self):
        """Each incident's folder, with its incident.json."""
        self.pipeline.close()
        self.recorder.close()
        return [
            (each, json.loads((each / "incident.json").read_text())) for each in self.incidents()
        ]


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return colour_yolo(tmp_path_factory.mktemp("models") / "tiny.onnx", size=(160, 160))


@pytest.fixture
def make_rig(tmp_path, tiny_model, monkeypatch):
    """Unless a test says otherwise, an incident stays open until the rig is closed."""
    monkeypatch.setattr(window, "AFTER_S", 600)
    monkeypatch.setattr(window, "LONGEST_S", 600)
    monkeypatch.setattr(recording, "IDLE_S", 0.01)

    def make(**options):
        return Rig(tmp_path / "incidents", tiny_model, **{"record_seconds": 60} | options)

    return make
