"""Several models' cameras, limits and reports, without a node."""

import argparse
import json
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from trt_infer_ros.bags import Bag
from trt_infer_ros.errors import SettingsError, SetupError
from trt_infer_ros.replay.advice import gather_advice
from trt_infer_ros.replay.launch_description import ARGUMENTS
from trt_infer_ros.replay.launched_detector import LaunchedDetector
from trt_infer_ros.replay.model_cameras import ModelCameras
from trt_infer_ros.replay.overall import baseline_of, combine
from trt_infer_ros.replay.report import as_json, read_report
from trt_infer_ros.replay.target import AttachedDetector, Route
from trt_infer_ros.telemetry.findings import Level
from trt_infer_ros.tools.cli import replay
from trt_infer_ros.transport.messages.diagnostics import Status


def test_a_missed_deadline_names_the_model_that_was_waited_for(made_up, track):
    log = track([10] * 4)
    log.has_deadline = True
    for stamp, rival in ((1, "floor"), (2, "floor"), (3, ""), (99, "another camera's")):
        log.count_late(stamp, rival)
    report, _ = made_up(log)
    (failed,) = [check for check in report["checks"] if not check["passed"]]
    assert failed["message"] == (
        "3 of 4 results missed deadline_ms, over the limit of 1.0%: 2 waited for floor"
    )
    assert made_up(log, max_late=0.75)[0]["passed"]


def test_a_run_that_is_too_short_for_a_model_s_rate_is_no_loss(made_up, track):
    report, _ = made_up(track([None] * 4, counters={"received": 4, "dropped_rate_limited": 4}))
    (failed,) = [check for check in report["checks"] if not check["passed"]]
    assert failed["key"] == "answered" and "play for longer" in failed["message"]


@pytest.mark.parametrize("key", ["load of cpu", "deadline of people"])
def test_a_shortfall_of_the_warm_up_is_no_advice_for_a_run_that_kept_up(made_up, track, key):
    status = Status(Level.WARN, f"trt_infer: advice {key}", "too slow", "cpu", {"fix": "wait"})
    kept_up, _ = made_up(track([10, 10]))
    assert gather_advice(kept_up, [status]) == []
    lossy, _ = made_up(track([10, None]))
    assert key in [each.key for each in gather_advice(lossy, [status])]


@pytest.mark.ros
def test_the_warm_up_pauses_for_a_model_that_an_urgent_one_leaves_no_time(monkeypatch):
    from trt_infer_ros.replay.session import Session

    logs = [SimpleNamespace(model=name, topic="/image") for name in ("people", "floor")]
    listener = SimpleNamespace(
        routes=logs, logs=logs, backlog=[], missing=list, subscribe_to_detector=list, shared=False
    )
    session = Session([], LaunchedDetector(), listener, timeout_s=5)
    events = []
    monkeypatch.setattr(session, "_new_logs", list)
    monkeypatch.setattr(session, "_require_depth", list)
    monkeypatch.setattr(session, "_send", lambda _: events.append("play"))
    monkeypatch.setattr(session, "_settle", lambda: events.append("pause"))
    monkeypatch.setattr(session, "_is_warm", lambda camera: camera == 0 or "pause" in events)
    monkeypatch.setattr(session, "_is_warm_in_3d", lambda _: True)
    session.warm_up()
    assert events[:4] == ["play", "pause", "play", "pause"]


def test_a_report_of_several_models_is_saved_and_read(made_up, track, tmp_path):
    fast, _ = made_up(track([10]), max_p99_ms=20)
    slow, _ = made_up(track([30]), max_p99_ms=20)
    assert combine({"": fast}) is fast
    fast["warnings"] = ["of the bag"]
    slow["warnings"] = ["of the bag", "its own"]
    report = combine({"people": fast, "floor": slow})
    assert not report["passed"]
    assert report["warnings"] == ["of the bag", "floor: its own"]
    file = tmp_path / "report.json"
    file.write_text(as_json(report))
    assert read_report(file) == json.loads(json.dumps(report))
    del slow["cameras"]
    file.write_text(as_json(report))
    with pytest.raises(SetupError, match="damaged: 'cameras' of 'floor'"):
        read_report(file)


def test_a_model_is_compared_with_the_baseline_of_its_name(made_up, track):
    old, _ = made_up(track([10]))
    assert baseline_of("people", old, is_only_model=True) is old
    assert baseline_of("", combine({"people": old}), is_only_model=True) is old
    with pytest.raises(SetupError, match="of a model without a name, and not of people"):
        baseline_of("people", old, is_only_model=False)
    with pytest.raises(SetupError, match="is of floor, and not of people"):
        baseline_of("people", combine({"floor": old}), is_only_model=True)


def test_the_lists_of_a_file_follow_the_cameras_that_are_played(write_bag):
    settings = {
        "image_topics": "/a,/b,/c",
        "models": "people,floor",
        "rotate": "0,90,180",
        "floor.image_topics": "/c,/b,/a",
        "floor.max_rate_hz": "3,2,1",
    }
    cameras = ModelCameras(settings)
    with Bag(write_bag(dict.fromkeys(["/b", "/c", "/d"], (160, 160)), frames=1)) as bag:
        sources = cameras.choose(bag, (), for_3d={})
    assert cameras.arguments(sources, ["/played_b", "/played_c"]) == {
        "rotate": "90,180",
        "people.image_topics": "/played_b,/played_c",
        "floor.image_topics": "/played_b,/played_c",
        "floor.max_rate_hz": "2.0,3.0",
    }


@pytest.mark.parametrize(
    ("wanted", "flags", "rotate"),
    [
        (["/a", "/b"], {}, "0,180"),
        (["/b"], {}, "180"),
        (["/a", "/b"], {"rotate": "90,270"}, "90,270"),  # a flag is for the played ones already
    ],
)
def test_an_only_model_s_lists_follow_them_too(
    write_bag, tmp_path, monkeypatch, wanted, flags, rotate
):
    file = tmp_path / "robot.yaml"
    file.write_text("trt_infer: {ros__parameters: {image_topics: [/b, /a], rotate: [180, 0]}}")
    launched = MagicMock()
    monkeypatch.setattr("trt_infer_ros.replay.launched_detector.Launched", launched)
    detector = LaunchedDetector(params_file=file, flags=flags)
    with Bag(write_bag(dict.fromkeys(["/a", "/b"], (160, 160)), frames=1)) as bag:
        sources = detector.cameras(bag, wanted)
        with detector.running(sources, detector.routes(sources)):
            _, arguments = launched.call_args.args
    assert arguments.get("rotate") == rotate


def test_flags_choose_a_file_s_node_and_some_of_its_models(tmp_path):
    ours = {"models": ["a", "b"], "a": {"model": "a.onnx"}, "b": {"model": "b.onnx"}}
    sections = {
        "/left/trt_infer": {"ros__parameters": ours},
        "/right/trt_infer": {"ros__parameters": {"model": "c.onnx"}},
    }
    file = tmp_path / "robot.yaml"
    file.write_text(json.dumps(sections))
    flags = {"models": "b"}
    node = LaunchedDetector(params_file=file, params_node="/left/trt_infer", flags=flags)
    assert node.settings == {"models": "b", "b.model": "b.onnx"}


@pytest.mark.ros
def test_the_topics_of_a_running_node_s_models_can_be_named():
    routes = [Route("type", "/image", "/objects")]
    found = {"a": {"/image"}, "b": {"/image"}}
    detector = AttachedDetector(model_detection_topics={"b": ["/mine"]})
    results = [route.detections for route in detector.found_routes(routes, found)]
    assert results == ["/image/a/detections", "/mine"]
    detector = AttachedDetector(models=["b"], detection_topics=["/objects"])
    assert detector.found_routes(routes, found) == [Route("type", "/image", "/objects", model="b")]
    with pytest.raises(SettingsError, match="names one model's results"):
        AttachedDetector(detection_topics=["/objects"]).found_routes(routes, found)
    with pytest.raises(SettingsError, match="no model 'c'"):
        AttachedDetector(models=["c"]).found_routes(routes, found)


@pytest.mark.ros
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--peple.max-p99-ms=20"], "no model 'peple'. Did you mean 'people'?"),
        (["--people.max-p99=20"], "people.max_p99"),
        (["--people.max-loss=2"], "--people.max-loss cannot be '2'"),
        (["--people.max-stage-ms=quue=2"], "no stage 'quue'"),
        (["--people.max-stage-ms", "queue=1", "quue=2"], "no stage 'quue'"),
        (["--people.max-changed=0.1"], "no effect without --baseline"),
        (["--floor.image-topics=/other"], "floor reads /other"),
        (["--attach", "--people.model=x"], "--people.model has no effect with --attach"),
    ],
)
def test_bad_input_for_one_model_is_refused(refusal, small_bag, flags, words):
    assert words in refusal(small_bag, "--models=people,floor", *flags)


def test_the_verb_has_a_flag_for_each_argument_of_the_launch_file():
    parser = argparse.ArgumentParser()
    replay.configure(parser)
    assert set(ARGUMENTS) <= vars(parser.parse_args(["bag"])).keys()


@pytest.mark.ros
def test_the_launch_file_passes_on_each_model_s_arguments(peer, small_bag):
    own = {"people.model": "x.onnx", "floor.max_p99_ms": 20}
    assert peer.launch("replay", bag=small_bag, models="people", **own).wait(60) != 0
    assert "the replay has no model 'floor'" in peer.log
    assert "ignored" not in peer.log
