"""A model that is changed while the node runs: its checksum, its trial, and a respawn."""

import os
import signal
from pathlib import Path

import psutil
import pytest
import rclpy
from rcl_interfaces.srv import GetParameters
from rclpy.parameter import Parameter
from support.encodings import encode
from support.models import colour_yolo, scene
from support.ros import image_message
from support.scripted import fail, until

from trt_infer_ros.errors import InferenceError
from trt_infer_ros.ros.node import kept, lifecycle, reloader
from trt_infer_ros.ros.node.diagnostics import model_status
from trt_infer_ros.ros.node.sightings import Sightings
from trt_infer_ros.runtime import frame_tap
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.storage import file_sha256
from trt_infer_ros.transport.messages.cdr import Header

pytestmark = [pytest.mark.ros, pytest.mark.node_in_process]

SCENE = encode(scene(64, 64, red=(4, 4, 24, 24), blue=(32, 32, 60, 60)), "bgr8")


@pytest.fixture
def old(tmp_path):
    return str(colour_yolo(tmp_path / "old.onnx", size=(64, 64)))


@pytest.fixture
def german(tmp_path):
    names = {"names": "{0: 'rot', 1: 'gr', 2: 'blau'}"}
    return str(colour_yolo(tmp_path / "german.onnx", size=(64, 64), metadata=names))


class Node(lifecycle.InferenceNode):
    """Runs in the test's own process, which gives it frames and does its regular work."""

    def set(self, values):
        parameters = [Parameter(name, value=value) for name, value in values.items()]
        return self.set_parameters_atomically(parameters)

    def load(self, values):
        assert self.set(values).successful
        until(lambda: self.poll() or not any(each.is_loading for each in self._changes._reloaders))

    def poll(self):
        self._changes.poll()

    def shown(self, *names):
        return [self.get_parameter(name).value for name in names]

    def labels(self):
        """Of the first model, for one frame."""
        jobs = []
        pipeline = self.configured.pipeline
        pipeline.cameras[0].arrivals.count()
        pipeline.offer(Job(0, Header(1), SCENE, done=jobs.append))
        until(lambda: len(jobs) == len(pipeline.lanes))
        self.poll()
        (job,) = (each for each in jobs if each.lane == self.lane.name)
        return [each.label for each in job.result or ()]

    @property
    def lane(self):
        return self.configured.pipeline.lanes[0]

    @property
    def status(self):
        change = self._changes.states.get(self.lane.name)
        return model_status("node", self.configured.pipeline, self.lane, change)


@pytest.fixture
def start(tmp_path, monkeypatch, old):
    """Each start ends the node before it as a crash would, and so is a respawn."""
    monkeypatch.setattr(lifecycle, "send_logs_to", lambda _: None)
    monkeypatch.setattr(kept, "get_logging_directory", lambda: tmp_path)
    monkeypatch.setattr(reloader, "SETTLE_S", 0)
    monkeypatch.setattr(frame_tap, "SPACING_S", 0)
    monkeypatch.setattr("trt_infer_ros.runtime.comparison.PATIENCE_S", 0)
    monkeypatch.setattr("trt_infer_ros.ros.node.configured.freeze_objects", lambda: None)
    context = rclpy.Context()
    rclpy.init(args=[], context=context)
    nodes = []

    def start(**values):
        if nodes:
            nodes.pop().destroy_node()
        values = {"model": old, "device": "cpu"} | values
        overrides = [Parameter(name, value=value) for name, value in values.items()]
        namespace = f"/test_{os.getpid()}_new_model"
        nodes.append(Node(context=context, namespace=namespace, parameter_overrides=overrides))
        nodes[0].start()
        return nodes[0]

    yield start
    nodes.pop().destroy_node()
    rclpy.shutdown(context=context)


SEVERAL = pytest.mark.parametrize(("models", "prefix"), [("", ""), ("a,b", "a.")])


@SEVERAL
def test_a_model_that_fails_its_first_batches_gives_way(start, old, german, caplog, models, prefix):
    node = start(models=models)
    names = [prefix + name for name in ("model", "classes", "max_detections")]
    before = node.shown(*names)
    node.load({f"{prefix}model": german, f"{prefix}max_detections": 5})
    assert node.set({f"{prefix}classes": "rot"}).successful
    assert node.set({"score_threshold": 0.8}).successful
    node.lane.workers[0].runner.submit = lambda *_: fail()
    until(lambda: node.failure or node.labels())
    assert not node.failure and node.labels() == ["red"]
    assert node.shown(*names, "score_threshold") == [*before, 0.8]
    assert node.configured.pipeline.settings.each_model()[0].model == old
    assert node.status.level == 1 and "CUDA_ERROR_LAUNCH_FAILED" in node.status.message
    assert f"keeping {old}, because {german} cannot be used: it failed on its" in caplog.text
    assert start(models=models).labels() == ["red"]


def test_the_way_back_is_the_last_model_that_passed(start, old, german):
    node = start()
    node.load({"model": german})
    until(lambda: node.labels() and not node.lane.standby)
    node.load({"model": old})
    node.load({"max_detections": 1})
    node.lane.workers[0].runner.submit = lambda *_: fail()
    until(node.labels)
    assert node.labels() == ["rot", "blau"]
    assert node.shown("model", "max_detections") == [german, 300]


def test_a_model_that_fails_on_only_one_of_its_devices_gives_way(start, old, german):
    node = start(device="cpu,cpu")
    node.load({"model": german})
    node.lane.workers[0].give_up(InferenceError("it is lost"))
    node.poll()
    assert node.shown("model") == [old]
    for worker in node.lane.workers:
        node.lane.batcher.open([worker.state])
        assert node.labels() == ["red", "blue"]


def test_a_model_that_fails_later_still_ends_the_node(start, german):
    node = start()
    node.load({"model": german})
    until(lambda: node.labels() and not node.lane.standby)
    node.lane.workers[0].runner.submit = lambda *_: fail()
    until(lambda: node.labels() or node.failure)
    assert "CUDA_ERROR_LAUNCH_FAILED" in str(node.failure)


def test_a_model_that_hangs_its_device_is_not_kept(start, old, german):
    node = start()
    node.load({"model": german})
    node.configured.pipeline._threads["cpu"]._give_up(30)
    node.poll()
    assert "has hung" in str(node.failure)
    assert start().shown("model") == [old]


@SEVERAL
def test_a_blind_model_gives_way_unless_it_is_forced(start, models, prefix):
    node = start(models=models)
    node.load({f"{prefix}mean": -1})
    until(node.labels)
    assert "finds nothing in 3 frames" in node.status.message
    assert node.shown(f"{prefix}mean") == [""]
    assert node.set({f"{prefix}force_model": True}).successful
    node.load({f"{prefix}mean": -1})
    until(lambda: node.labels() or not node.lane.standby)
    assert node.labels() == [] and node.status.level == 0
    assert start(models=models).shown(f"{prefix}mean", "force_model") == [-1, False]


@SEVERAL
def test_a_refused_model_in_the_old_one_s_file_does_not_run_after_a_respawn(
    start, old, monkeypatch, models, prefix, caplog
):
    node = start(models=models)
    good = Path(old).read_bytes()
    monkeypatch.setattr("support.models.SCORES", dict.fromkeys("rgb", 0.01))
    colour_yolo(old, size=(64, 64))
    node.load({f"{prefix}model": old})
    until(node.labels)
    assert "finds nothing in 3 frames" in node.status.message
    caplog.clear()
    caplog.set_level("INFO", "trt_infer_ros")
    for _ in range(2):
        node = start(models=models)
        assert "Put the earlier file back" in str(node.lane.failure) and node.failure
    assert "ready:" not in caplog.text
    Path(old).write_bytes(good)
    assert start(models=models).labels() == ["red", "blue"]


def test_the_status_shows_the_checksum_of_the_model_that_runs(start, old, german, tmp_path):
    checksums = {name: file_sha256(tmp_path / name) for name in (old, german)}
    node = start(model_sha256=checksums[old])
    node.load({"model": german})
    assert f"has the SHA-256 {checksums[german]}" in node.status.message
    assert node.status.values["model_sha256"] == checksums[old]
    node.load({"model": german, "model_sha256": checksums[german]})
    assert node.status.values["model_sha256"] == checksums[german]


@SEVERAL
def test_a_kept_model_that_cannot_load_gives_way(start, german, caplog, models, prefix):
    start(models=models).load({f"{prefix}model": german, f"{prefix}classes": ["blau"]})
    assert start(models=models).labels() == ["blau"]
    os.unlink(german)
    assert start(models=models).labels() == ["red", "blue"]
    assert "not keeping" in caplog.text and "neither a file" in caplog.text


def test_a_kept_model_with_which_no_frame_is_ever_answered_gives_way(start, old, german):
    start().load({"model": german})
    assert start().labels() == ["rot", "blau"]
    models = [start().shown("model") for _ in range(kept.MOST_STARTS + 1)]
    assert models == [[german]] * kept.MOST_STARTS + [[old]]


@pytest.mark.parametrize("is_loadable", [True, False])
def test_a_camera_that_was_switched_off_stays_off_although_the_model_gives_way(
    start, old, german, is_loadable
):
    start().load({"model": german, "disabled_topics": ["image"], "on_demand": True})
    if not is_loadable:
        os.unlink(german)
    for _ in range(kept.MOST_STARTS + 2):
        node = start()
        assert node.shown("disabled_topics", "on_demand") == [["image"], True]
        assert not node.configured.sources[0].is_started
    assert node.shown("model") == [old]


def test_a_change_is_kept_as_soon_as_it_is_confirmed(start):
    assert start().set({"classes": "blue"}).successful
    assert start().labels() == ["blue"]


def test_a_model_that_is_still_loading_is_not_kept(start, old, german, monkeypatch):
    monkeypatch.setattr(reloader, "SETTLE_S", 60)
    node = start()
    assert node.set({"model": german}).successful
    assert node.set({"score_threshold": 0.8}).successful
    node.poll()
    assert start().shown("model", "score_threshold") == [old, 0.8]


@SEVERAL
def test_an_incident_names_the_model_that_answers(start, old, german, tmp_path, models, prefix):
    node = start(models=models, record_dir=str(tmp_path / "incidents"))
    recorded_settings = node.configured._recording._recorder._settings
    assert node.set({f"{prefix}model": german}).successful  # it takes over only in a poll
    assert node.set({"score_threshold": 0.8}).successful
    first = recorded_settings().each_model()[0]
    assert (first.model, first.score_threshold) == (old, 0.8)
    node.load({})
    assert recorded_settings().each_model()[0].model == german


def test_a_look_changes_the_sinks_under_the_lock_that_a_comparison_takes(start, monkeypatch):
    node = start()
    locked = []
    monkeypatch.setattr(
        node.lane, "use_sinks", lambda _: locked.append(node.lane._sinks_lock.locked())
    )
    look = Sightings(node.configured.models[0], lambda: None)
    look.start()
    look.stop()
    assert locked == [True, True]


def test_a_launch_refuses_a_blind_model_and_keeps_a_good_one_over_a_respawn(
    peer, old, german, tmp_path
):
    def labels():
        return [found.label for found in peer.detect(SCENE)]

    environment = os.environ | {"ROS_LOG_DIR": str(tmp_path)}
    launch = peer.launch("cpu", model=old, respawn="true", env=environment)
    labels()
    assert peer.set("mean", -1).successful
    peer.wait(lambda: peer.camera().publish(image_message(SCENE)) or "finds nothing" in peer.log)
    assert peer.set("model", german, "classes", ["blau"]).successful
    peer.wait(lambda: list(tmp_path.glob("trt_infer_kept_*.json")) and labels() == ["blau"])
    psutil.Process(launch.pid).children()[0].kill()
    peer.wait(lambda: peer.log.count("ready:") == 2)
    assert labels() == ["blau"]
    assert f"keeping model='{german}', classes=['blau']" in peer.log
    (value,) = peer.call(GetParameters, "trt_infer/get_parameters", names=["model"]).values
    assert value.string_value == german
    os.killpg(launch.pid, signal.SIGINT)
    assert launch.wait(60) == 0
    assert not list(tmp_path.glob("trt_infer_kept_*"))
    assert "Traceback" not in peer.log
