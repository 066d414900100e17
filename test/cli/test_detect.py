"""What `trt-infer detect` writes, and what it must not."""

import json

import cv2
import pytest
from support.models import scene

from trt_infer_ros.tools.cli.main import main


@pytest.fixture
def detect(tmp_path, colour_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("a.jpg", scene(64, 48, red=(8, 8, 40, 40)))
    return lambda *words: main(["detect", f"--model={colour_model}", "--device=cpu", *words])


def test_no_output_replaces_an_input(detect, tmp_path, capsys):
    cv2.imwrite("a.annotated.jpg", scene(64, 48))
    (tmp_path / "a-2.annotated.jpg").symlink_to("a.jpg")
    inputs = {name: (tmp_path / name).read_bytes() for name in ("a.jpg", "a.annotated.jpg")}
    assert detect(*inputs, f"--output={tmp_path}", "--json") == 0
    outputs = [each["annotated"] for each in json.loads(capsys.readouterr().out)["images"]]
    assert outputs == [f"{tmp_path}/a-3.annotated.jpg", f"{tmp_path}/a.annotated.annotated.jpg"]
    assert {name: (tmp_path / name).read_bytes() for name in inputs} == inputs


@pytest.mark.parametrize("number", ["1e-10", "1e400", "nan", "-1"])
@pytest.mark.parametrize("flag", ["bit-depth", "max-detections", "input-size", "tiles", "rotate"])
def test_an_absurd_number_is_refused_by_its_name(detect, capsys, flag, number):
    assert detect("a.jpg", f"--{flag}={number}") == 2
    assert f"{flag.replace('-', '_')} cannot be" in capsys.readouterr().err
