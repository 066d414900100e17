"""A robot's parameter file, and several models, in the verbs that need no ROS."""

import argparse
import json
import os
from pathlib import Path

import cv2
import pytest
from support.models import scene

from trt_infer_ros.detector import Detector
from trt_infer_ros.errors import DeviceError, SettingsError
from trt_infer_ros.settings import Device, Settings
from trt_infer_ros.tools.cli import build
from trt_infer_ros.tools.cli.flags import settings_from
from trt_infer_ros.tools.cli.main import main

ROBOT = """/robot/front:
  ros__parameters:
    use_sim_time: false
    model: {model}
    device: cpu
    image_topics: [/front, /rear]
    depth_topics: [/front/depth, none]
    camera_devices: [cpu, auto]
    models: [people, floor]
    people: {{tracking: true, tiles: [2x1, 1x1], deadline_ms: 60000}}
    floor: {{image_topics: [/rear], min_agreement: 0.5}}
"""
ACCEPT = "accept", "--params-file=robot.yaml", "--reference=cpu", "--check-on=in"


@pytest.fixture(autouse=True)
def robot(tmp_path, monkeypatch, colour_model):
    monkeypatch.chdir(tmp_path)
    Path("robot.yaml").write_text(ROBOT.format(model=colour_model))
    Path("in").mkdir()
    cv2.imwrite("in/a.png", scene(320, 240, red=(10, 10, 90, 90))[..., ::-1])


@pytest.fixture
def report(capsys):
    def report(*words, status=0):
        assert main([*words, "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return report


@pytest.fixture
def built(monkeypatch):
    """The model, device and batch of each Detector that `build` opens."""
    built = []

    class Noted(Detector):
        def __init__(self, *, settings):
            built.append((settings.name, str(settings.device[0]), settings.max_batch))
            super().__init__(settings=settings)

    monkeypatch.setattr("trt_infer_ros.tools.build.Detector", Noted)
    return built


def settings_of(content, *flags):
    Path("a.yaml").write_text(content)
    parser = argparse.ArgumentParser()
    build.configure(parser)
    return settings_from(parser.parse_args(["--params-file=a.yaml", *flags]))


def section(key, values):
    return f"{key}: {{ros__parameters: {{{values}}}}}\n"


def test_a_file_s_values_are_read_as_the_node_reads_them():
    values = 'classes: ["tv, monitor", no], mean: [0, 0.5, 1], labels: null, max_batch: 2, fps: 3'
    assert settings_of(section("/**", values), "--max-batch=4") == Settings(
        classes=("tv, monitor", "no"), mean=(0, 0.5, 1), max_batch=4
    )
    with pytest.raises(SettingsError, match="Did you mean 'max_batch'"):
        settings_of(section("/**", "max_bach: 2"))


def test_a_file_for_several_nodes_needs_a_node_s_name():
    shared = section("/**", "wait: spin") + section("camera", "device: /dev/video0, fps: 30")
    front = section("/a/*", "max_detections: 9") + section("/a/front", "max_batch: 2")
    rear = section("/b/rear", "max_batch: 3")
    assert settings_of(shared + front) == Settings(wait="spin", max_detections=9, max_batch=2)
    with pytest.raises(SettingsError, match=r"for several nodes.*\n.*--params-node"):
        settings_of(shared + front + rear)
    assert settings_of(shared + front + rear, "--params-node=b/rear").max_batch == 3
    with pytest.raises(SettingsError, match="but this node is /b/reer"):
        settings_of(front + rear, "--params-node=b/reer")


def test_the_file_may_be_a_pipe(report, colour_model):
    reader, writer = os.pipe()
    os.write(writer, section("/**", f"model: {colour_model}, device: cpu").encode())
    os.close(writer)
    assert report("build", f"--params-file=/dev/fd/{reader}")["model"] == str(colour_model)
    os.close(reader)


def test_each_model_is_built_for_its_own_cameras(report, built):
    parts = report("build", "--params-file=robot.yaml")["models"]
    assert [(part["name"], part["passed"]) for part in parts] == [("people", True), ("floor", True)]
    assert built == [("people", "cpu", 4), ("floor", "cpu", 1)]
    report("build", "--params-file=robot.yaml", "--models=floor", "floor.max_batch:=3")
    assert built[2:] == [("floor", "cpu", 3)]


def test_a_model_of_only_the_second_camera_is_checked_on_frames(report, capsys):
    words = "build", "--params-file=robot.yaml", "--models=floor", "--check-on=in"
    (part,) = report(*words)["models"]
    assert part["passed"] and part["engines"][0]["agreement"]["matched"] == 1
    assert main(words) == 0
    assert "host_memory_mib: " in capsys.readouterr().out


def test_models_nested_under_models_are_refused_with_the_right_layout():
    with pytest.raises(SettingsError, match=r"\nWrite 'models: \[people, ...]', and indent"):
        settings_of(section("/**", "models: {people: {model: a.onnx}}"))


@pytest.mark.parametrize(
    "fault", ["people.model:=absent.onnx", "people.device:=cpu,dla:7", "people.classes:=unicorn"]
)
def test_the_build_goes_on_after_a_model_that_fails(built, capsys, fault):
    assert main(["build", "--params-file=robot.yaml", fault]) == 1
    printed = capsys.readouterr().out
    assert "error:" in printed and printed.endswith("FAILED: people\n")
    assert built[-1] == ("floor", "cpu", 1)


def test_a_model_without_a_device_is_built_for_the_gpu_and_the_dla(
    jetson, report, built, colour_model, monkeypatch
):
    jetson()
    words = "build", str(colour_model), "models:=a,b", "b.device:=dla:1", "--image-topics=x,y"
    report(*words)
    assert built == [("a", "gpu:0", 2), ("a", "dla:0", 1), ("b", "dla:1", 1)]

    def not_on_dla(settings, device, check_on):
        if device == Device("dla"):
            raise DeviceError("no layer fits.")
        return {"passed": True}

    monkeypatch.setattr(build, "build_engine", not_on_dla)
    on_dla = report(*words)["models"][0]["engines"][1]
    assert (on_dla["optional"], on_dla["error"]) == (True, "no layer fits.")
    report(*words, "a.device:=dla:0", status=1)


def test_a_camera_s_region_applies_only_to_the_user_s_own_frames(report, colour_model, monkeypatch):
    regions = []

    class Noted(Detector):
        def __init__(self, *, settings):
            regions.append(settings.roi)
            super().__init__(settings=settings)

    monkeypatch.setattr("trt_infer_ros.tools.build.Detector", Noted)
    words = "build", str(colour_model), "--device=cpu", "--roi=99x99+0+0"
    report(*words)
    report(*words, "--check-on=in")
    assert regions == [(), ((99, 99, 0, 0),)]


def test_each_model_is_accepted_by_its_own_limits(report):
    whole = report(*ACCEPT)
    assert whole == json.loads(Path("trt-infer-acceptance.json").read_text())
    people, floor = whole["models"]
    assert (whole["format_version"], people["name"], floor["name"]) == (2, "people", "floor")
    assert (people["limits"]["deadline_ms"], floor["limits"]["min_agreement"]) == (60000, 0.5)
    assert floor["devices"][0]["agreement"]["matched"] == 1
    faults = "people.deadline_ms:=0.1", "floor.classes:=green"
    parts = report(*ACCEPT, *faults, status=1)["models"]
    assert [part["devices"][0]["missed"] for part in parts] == [["deadline_ms"], ["min_agreement"]]


def test_acceptance_goes_on_after_a_model_that_fails(capsys):
    assert main([*ACCEPT, "--people.model", "absent.onnx"]) == 1
    printed = capsys.readouterr().out
    assert "people: FAILED" in printed and "floor: Passed" in printed


def test_one_model_s_file_gives_the_first_format(report, colour_model):
    Path("robot.yaml").write_text(
        section("/**", f"model: {colour_model}, device: cpu, tracking: true, roi: 9x9+900+900")
    )
    whole = report(*ACCEPT)
    assert list(whole)[:5] == ["format_version", "passed", "model", "reference", "devices"]
    assert whole["format_version"] == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("detect in --models a,b", "--models is for several models, and 'trt-infer detect'"),
        ("bench models:=a", "one model at a time"),
        ("inspect m.onnx --a.device cpu", "one model at a time"),
        ("build --params-file robot.yaml --save-onnx a.onnx", "as in --models people"),
        ("build --params-file robot.yaml --people.modle x", "Did you mean 'people.model'"),
        ("build --params-file absent.yaml", "absent.yaml does not exist"),
        (" ".join(ACCEPT) + " --report robot.yaml", "would overwrite the params file"),
    ],
)
def test_what_cannot_be_done_is_refused(capsys, words, message):
    assert main(words.split()) == 2
    assert message in capsys.readouterr().err


def test_each_of_a_node_s_models_can_be_a_detector(colour_model):
    given = {"model": colour_model, "device": "cpu", "image_topics": "a,b", "models": "p,q"}
    picture = scene(320, 240, red=(10, 10, 90, 90))
    for settings in Settings.parse(given | {"q.image_topics": "b"}).each_model():
        with Detector(settings=settings) as detector:
            assert [each.label for each in detector.detect(picture)] == ["red"]
