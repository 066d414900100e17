"""A head from the user's own package. The one used here is the example in docs/models.md."""

import re
import sys
from pathlib import Path

import pytest
from support import heads
from support.heads import FLOAT, Colours, assert_colours, scenes

from trt_infer_ros import Detector
from trt_infer_ros.errors import ModelError, SettingsError
from trt_infer_ros.models.heads import head_named, name_of
from trt_infer_ros.models.heads.external import installed_heads

PAGE = Path(__file__).parents[2] / "docs/models.md"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts the example on the path as `my_heads`; returns what registers entry points."""
    (tmp_path / "my_heads.py").write_text(
        re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.S)[0]
    )
    monkeypatch.syspath_prepend(tmp_path)

    def register(*lines):
        folder = tmp_path / "my_heads-1.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text("Name: my_heads\nVersion: 1.0\n")
        (folder / "entry_points.txt").write_text("\n".join(["[trt_infer_ros.heads]", *lines]))
        installed_heads.cache_clear()

    yield register
    sys.modules.pop("my_heads", None)
    installed_heads.cache_clear()


@pytest.fixture
def model(tmp_path):
    net = Colours()
    net.rows(50, net.corners, output="corners")
    net.rows(50, net.probabilities, output="probabilities")
    outputs = {"corners": (FLOAT, 50, 4), "probabilities": (FLOAT, 50, 3)}
    return net.save(tmp_path / "model.onnx", outputs)


@pytest.mark.parametrize("head", ["my_heads:Corners", "corners", None])
def test_by_import_path_by_name_or_recognised(install, model, head):
    if head != "my_heads:Corners":
        install("corners = my_heads:Corners")
    with Detector(model, device="cpu", head=head) as detector:
        for picture, boxes in scenes():
            assert_colours(detector.detect(picture), boxes, within=1.5)
    assert name_of(detector.model.head) == "my_heads:Corners"


def test_a_broken_package_stops_only_the_model_that_names_it(install, tmp_path, caplog):
    install("broken = my_missing_heads:Head")
    with Detector(heads.yolov5(tmp_path / "yolo.onnx"), device="cpu") as detector:
        assert detector.model.head.name == "yolov5"
    assert "my_missing_heads" in caplog.text
    with pytest.raises(SettingsError, match="cannot be imported: ModuleNotFoundError"):
        head_named("broken")


def test_two_heads_that_are_both_certain_are_not_chosen_between(install, tmp_path):
    install("twin = trt_infer_ros.models.heads.yolov5:YoloV5")
    with pytest.raises(ModelError, match=r"head:=yolov5 or .*head:=twin"):
        Detector(heads.yolov5(tmp_path / "yolo.onnx"), device="cpu")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("my_heads:Absent", "cannot be imported: AttributeError"),
        ("my_heads:", "is not a head"),
        ("my_heads:Preprocessing", "is not a head"),
        ("my_heads:Head", "lacks name, preprocessing, score_threshold, decode, read"),
    ],
)
def test_what_is_not_a_head_is_refused(install, path, cause):
    with pytest.raises(SettingsError, match=cause):
        head_named(path)
