"""A new model against the old one: before it starts, and on its first frames."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from support.encodings import encode
from support.models import colour_yolo, scene
from support.scripted import fail, until

from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.runtime import comparison, frame_tap
from trt_infer_ros.runtime.comparison import BlindModelError, compare_before_start
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.trial import FRAMES_TO_PASS, Trial
from trt_infer_ros.settings import Settings
from trt_infer_ros.transport.messages.cdr import Header

RED = encode(scene(64, 64, red=(8, 8, 24, 40)), "nv12")
BLUE = encode(scene(64, 64, blue=(8, 8, 24, 40)), "bgr8")
EMPTY = encode(scene(64, 64), "bgr8")
BLIND = {"mean": -1}  # no colour is then pure enough for the model


class Rig:
    def __init__(self, options):
        self.pipeline = Pipeline(Settings.parse(options))
        self.pipeline.start()
        self.lane = self.pipeline.lanes[0]
        self.trial = None

    def send(self, *frames):
        """A frame for each camera, each of which is then finished."""
        for camera, frame in enumerate(frames):
            done = threading.Event()
            self.pipeline.cameras[camera].arrivals.count()
            self.pipeline.offer(Job(camera, Header(1), frame, done=lambda _, e=done: e.set()))
            assert done.wait(60)

    def load(self, options):
        settings = self.lane.settings.updated(options)
        return self.pipeline.load(self.lane, settings, lambda: False), settings

    def compare(self, options, *frames):
        candidate, settings = self.load(options)
        runner = candidate.loaded.runners[0].runner
        self.send(*frames)
        with closing(candidate), ThreadPoolExecutor(1) as thread:
            result = thread.submit(compare_before_start, self.lane, runner, settings, lambda: False)
            until(lambda: self.send(*frames) or result.done())
        return result.result()

    def start(self, options):
        self.trial = Trial(self.lane)
        self.pipeline.install(self.lane, *self.load(options), on_trial=True)
        self.trial.begin(has_found_objects=False)

    def verdict(self, *frames):
        until(lambda: self.send(*frames) or self.trial.has_passed or self.trial.failure)
        return self.trial.failure

    def close(self):
        if self.trial:
            self.trial.stop()
        self.pipeline.close()


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(frame_tap, "SPACING_S", 0)
    monkeypatch.setattr(comparison, "PATIENCE_S", 60)
    usual = {"model": colour_yolo(tmp_path / "old.onnx", size=(64, 64)), "device": "cpu"}
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(Rig(usual | options)))


@pytest.mark.parametrize("options", [{}, {"tracking": True}, {"tiles": "2x1", "rotate": 90}])
def test_a_blind_model_is_found_before_it_starts_and_after(rig, options):
    rig = rig(**options)
    assert rig.compare({}, RED) is True
    with pytest.raises(BlindModelError, match="in 3 frames where the old model finds red"):
        rig.compare(BLIND, RED)
    rig.start(BLIND)
    assert isinstance(rig.verdict(RED), BlindModelError)
    assert not rig.lane.delivery.sinks, "a frame then costs what it did before"


def test_both_models_run_on_a_gpu(jetson, cpu_kernels, rig, tmp_path):
    jetson(kernels=cpu_kernels)
    rig = rig(device="gpu", precision="fp32", cache_dir=tmp_path, optimization_level=0)
    with pytest.raises(BlindModelError):
        rig.compare(BLIND, RED)
    rig.start(BLIND)
    assert isinstance(rig.verdict(RED), BlindModelError)
    rig.trial.stop()
    rig.lane.install(rig.lane.standby, rig.trial.old_settings)
    rig.send(RED)
    assert list(rig.lane.stats[0].objects) == [1] and not rig.lane.standby


def test_an_empty_camera_does_not_hide_what_another_shows(rig):
    rig = rig(image_topics="a,b")
    rig.start(BLIND)
    assert isinstance(rig.verdict(EMPTY, RED), BlindModelError)


@pytest.mark.parametrize(
    ("frame", "options", "names"),
    [
        (EMPTY, BLIND, None),
        (RED, {"score_threshold": 0.95}, None),
        (RED, {"class_thresholds": "red=0.95"}, None),
        (RED, {"classes": "blue"}, None),
        (RED, BLIND | {"classes": "blue"}, None),
        (RED, BLIND, "{0: 'cat', 1: 'dog', 2: 'blue'}"),
        (RED, BLIND, "{0: 'cat', 1: 'dog', 2: 'cow'}"),
    ],
)
def test_a_model_that_has_a_reason_to_find_nothing_passes(rig, tmp_path, frame, options, names):
    rig = rig()
    if names:
        other = colour_yolo(tmp_path / "new.onnx", size=(64, 64), metadata={"names": names})
        options = options | {"model": other}
    rig.compare(options, frame)
    rig.start(options)
    assert rig.verdict(frame) is None


def test_two_models_without_names_share_no_class(rig, tmp_path):
    old = colour_yolo(tmp_path / "a.onnx", size=(64, 64), metadata={})
    new = colour_yolo(tmp_path / "b.onnx", size=(64, 64), metadata={})
    rig = rig(model=old)
    assert rig.compare(BLIND | {"model": new}, RED) is False
    with pytest.raises(BlindModelError):
        rig.compare(BLIND, RED)


def test_a_forced_model_passes(rig):
    rig = rig()
    rig.start(BLIND | {"force_model": True})
    assert rig.verdict(RED) is None


def test_a_model_that_fails_does_not_end_the_pipeline_while_the_old_one_stands_by(rig):
    rig = rig()
    old = rig.lane.model
    rig.start({})
    rig.lane.workers[0].runner.submit = lambda *_: fail()
    assert "CUDA_ERROR_LAUNCH_FAILED" in str(rig.verdict(RED))
    until(lambda: rig.lane.failure)
    assert rig.lane.standby.model is old and not rig.pipeline.failure
    rig.trial.stop()
    rig.lane.close_standby()
    assert rig.pipeline.failure


def test_results_that_are_no_numbers_fail_a_trial_even_on_one_camera(rig, tmp_path):
    rig = rig(image_topics="a,b")
    rig.start({"model": colour_yolo(tmp_path / "new.onnx", size=(64, 64), poison=True)})
    rig.send(RED, BLUE)
    for _ in range(FRAMES_TO_PASS):
        rig.send(RED)
    assert not rig.trial.has_passed
    assert "not a number" in str(rig.verdict(RED, BLUE))


def test_a_model_starts_at_once_where_no_frames_come(rig):
    rig = rig()
    candidate, settings = rig.load(BLIND)
    with closing(candidate):
        runner = candidate.loaded.runners[0].runner
        assert compare_before_start(rig.lane, runner, settings, fail) is False
