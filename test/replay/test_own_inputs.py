"""No output of `replay` or `accept` replaces a file that the same command reads."""

import shutil
from pathlib import Path

import cv2
import pytest
from support.models import scene

from trt_infer_ros.tools.cli.main import main


@pytest.fixture
def inputs(tmp_path, small_bag, small_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(small_bag, "bag")
    shutil.copy(small_model, "model.onnx")
    shutil.copy(Path(__file__).with_name("report_v1.json"), "good.json")
    Path("model.onnx.data").write_text("weights")
    Path("labels.xml").write_text("red\ngreen\nblue\n")
    Path("robot.yaml").write_text("/**: {ros__parameters: {secondary: {model: model.onnx}}}")
    Path("link").symlink_to("model.onnx")
    Path("split").hardlink_to(next(Path("bag").glob("*.mcap")))
    Path("photos").mkdir()
    cv2.imwrite("photos/a.png", scene(160, 160, red=(0, 0, 64, 64)))
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    yield
    assert {file: file.read_bytes() for file in before} == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("bag --report split", "overwrite the bag"),
        ("bag --html bag/metadata.yaml", "overwrite the bag"),
        ("bag/metadata.yaml --trace split", "overwrite the bag"),
        ("bag --model model.onnx --report link", "overwrite the model"),
        ("bag --model model.onnx --report model.onnx.data", "overwrite the model"),
        ("bag --labels labels.xml --junit labels.xml", "overwrite the labels"),
        ("bag --secondary.labels labels.xml --html labels.xml", "overwrite the secondary.labels"),
        ("bag --params-file robot.yaml --junit model.onnx", "overwrite the secondary.model"),
        ("bag --params-file robot.yaml --report robot.yaml", "overwrite the params file"),
        ("bag --calibration photos --html photos/a.png", "overwrite the calibration"),
        ("bag --baseline good.json --trace good.json", "overwrite the baseline"),
        ("bag --baseline good.json --report good.json --html good.failed.json", "are both"),
    ],
)
def test_a_replay_keeps_its_inputs(inputs, refusal, words, cause):
    assert cause in refusal(*words.split())


def test_a_report_may_be_kept_in_its_bag_s_folder(inputs, refusal):
    Path("bag/good.json").write_text("{}")
    assert "no preset" in refusal("bag", "--report=bag/good.json", "--launch=none")


@pytest.mark.parametrize(
    "words",
    [
        "--report link",
        "--labels labels.xml --report labels.xml",
        "--check-on bag --report split",
        "--check-on photos --report photos/a.png",
    ],
)
def test_accept_keeps_its_inputs(inputs, capsys, words):
    usual = "accept", "--device=cpu", "--reference=cpu", "--model=model.onnx"
    assert main([*usual, *words.split()]) == 2
    assert "--report would overwrite the" in capsys.readouterr().err
