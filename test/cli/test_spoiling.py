"""The files that `build`, `bench` and `evaluate` write are never among those that they read."""

import os
import shutil
from pathlib import Path

import cv2
import pytest
from support.models import scene
from support.processing import snapshot
from support.recordings import make_bag

from trt_infer_ros.errors import DeviceError
from trt_infer_ros.tools.cli import build
from trt_infer_ros.tools.cli.main import main


@pytest.fixture(autouse=True)
def inputs(tmp_path, colour_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("m.onnx", "second.onnx"):
        shutil.copy(colour_model, name)
    make_bag(tmp_path / "bag", 1)
    os.mkdir("photos")
    cv2.imwrite("photos/1.png", scene(64, 64))
    os.symlink("m.onnx", "soft.png")
    os.link("m.onnx", "hard.png")
    monkeypatch.setattr(build, "holds_a_simulation", lambda _: True)  # which may be replaced


@pytest.mark.parametrize(
    ("words", "spoilt"),
    [
        ("build --save-onnx=m.onnx", "the model"),
        ("build --save-onnx=soft.png", "the model"),
        ("build --secondary.model=second.onnx --save-onnx=second.onnx", "the secondary.model"),
        ("build --calibration=bag --save-onnx=bag/new.onnx", "the calibration"),
        ("build --check-on=bag --save-onnx=bag/bag_0.mcap", "the frames of --check-on"),
        ("bench --plot=soft.png", "the model"),
        ("bench --plot=hard.png", "the model"),
        ("bench --calibration=photos --plot=photos/1.png", "the calibration"),
        ("evaluate bag --calibration=photos --plot=photos/1.png", "the calibration"),
        ("evaluate photos --plot=soft.png", "the model"),
    ],
)
def test_an_output_that_is_an_input_is_refused(tmp_path, capsys, words, spoilt):
    if "--plot" in words:
        pytest.importorskip("matplotlib")
    before = snapshot(tmp_path)
    assert main([*words.split(), "--model=m.onnx", "--device=cpu"]) == 2
    assert f"would spoil {spoilt}" in capsys.readouterr().err
    assert snapshot(tmp_path) == before


def test_a_build_that_fails_keeps_the_earlier_simulation(monkeypatch):
    def fail(*_):
        raise DeviceError("the build has failed.")

    Path("saved.onnx").write_text("earlier")
    monkeypatch.setattr(build, "_simulation_for", lambda *_: b"new")
    monkeypatch.setattr(build, "build_engine", fail)
    assert main(["build", "m.onnx", "--device=cpu", "--save-onnx=saved.onnx"]) == 2
    assert Path("saved.onnx").read_text() == "earlier"
