"""A robot's parameter file in the verbs that run one model."""

import argparse
import json
from pathlib import Path

import cv2
import pytest
from support.models import scene

from trt_infer_ros.tools.cli import demo
from trt_infer_ros.tools.cli.main import main
from trt_infer_ros.tools.cli.one_model import one_model_settings

ROBOT = """/**:
  ros__parameters:
    model: {model}
    device: cpu
    image_topics: [/front, /rear]
    depth_topics: [/front/depth, none]
    camera_devices: [cpu, auto]
    record_dir: incidents
    rotate: [0, 180]
    models: [reds, rear]
    reds: {{classes: [red], tracking: true}}
    rear: {{image_topics: [/rear], score_threshold: 0.3}}
"""
FILE = "--params-file=robot.yaml"


@pytest.fixture(autouse=True)
def robot(tmp_path, monkeypatch, colour_model):
    monkeypatch.chdir(tmp_path)
    Path("robot.yaml").write_text(ROBOT.format(model=colour_model))
    cv2.imwrite("a.png", scene(320, 240, red=(10, 10, 90, 90), green=(150, 100, 250, 200)))


@pytest.fixture
def report(capsys):
    def report(*words):
        assert main([*words, FILE, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return report


def test_a_flag_wins_even_over_the_model_s_own_value(report):
    def labels(*flags):
        (picture,) = report("detect", "a.png", "--params-model=reds", *flags)["images"]
        return [each["label"] for each in picture["detections"]]

    assert labels() == ["red"]
    assert labels("--classes=green") == ["green"]


def test_inspect_evaluate_and_bench_take_the_model_from_the_file(report, colour_model):
    assert report("inspect", "--params-model=rear")["score_threshold"] == 0.3
    assert report("evaluate", "a.png", "--params-model=rear")["model"] == str(colour_model)
    rows = report("bench", "--params-model=reds", "--seconds=0.001")["rows"]
    assert [(row["device"], row["batch"]) for row in rows] == [("cpu", 1), ("cpu", 2)]


def test_the_demo_gets_the_model_s_first_camera_and_none_of_the_robot_s_topics(colour_model):
    parser = argparse.ArgumentParser()
    demo.configure(parser)

    def launched(name):
        return one_model_settings(parser.parse_args([FILE, f"--params-model={name}"])).changed()

    both = {"model": str(colour_model), "device": "cpu"}
    reds = {"classes": "red", "tracking": "True", "max_batch": "2", "rotate": "0"}
    assert launched("reds") == both | reds
    assert launched("rear") == both | {"score_threshold": "0.3", "max_batch": "1", "rotate": "180"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"detect a.png {FILE}", "\nChoose one, as in --params-model reds"),
        (f"bench {FILE} --params-model raer", "Did you mean 'rear'"),
        ("detect a.png --params-model rear", "Add --params-file"),
        ("inspect", "Give MODEL, or --params-file"),
        (f"bench transfer {FILE}", "runs no model"),
    ],
)
def test_what_cannot_be_done_is_refused(capsys, words, message):
    assert main(words.split()) == 2
    assert message in capsys.readouterr().err
