import argparse
import json
import sys

import numpy as np
import onnx
import pytest
from dla import graphs

from trt_infer_ros.errors import MissingDependencyError, ModelError, SetupError
from trt_infer_ros.images.files import read_picture
from trt_infer_ros.tools.cli import inspect

DLA = ("--device", "dla:0")


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")

    def run(model, *flags, status=0):
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, tmp_path / "model.onnx")
            model = tmp_path / "model.onnx"
        parser = argparse.ArgumentParser()
        inspect.configure(parser)
        assert inspect.run(parser.parse_args([str(model), *map(str, flags)])) == status
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in flags else output

    return run


def test_any_device_gets_the_description(run):
    text = run(graphs.yolo(), "--score-threshold", "0.4")
    for phrase in ("x float32[?, 3, 64, 96]", "yolov8", "5: class 0", "letterbox to 96x64"):
        assert phrase in text
    assert "score 0.4, IoU 0.45" in text
    assert "DLA" not in text


def test_json_has_the_placement_after_the_rewrites(run):
    report = run(graphs.yolo(), *DLA, "--json", "--max-batch", "2")
    assert (report["dla_subgraphs"], report["dla_share"], report["shape"]) == (1, 1, [2, 3, 64, 96])
    assert all({"name", "op", "device", "reason"} <= set(node) for node in report["nodes"])
    placed = {(node["device"], bool(node["reason"])) for node in report["before"]["nodes"]}
    assert placed == {("dla", False), ("gpu", True)}
    assert "prediction" in report["prediction"]


def test_an_unknown_head_is_reported_and_still_analysed(run):
    flags = (*DLA, "--input-size", "32x16")
    report = run(graphs.resized_by_sizes(), *flags, "--json", status=2)
    assert report["head"] is None
    assert (report["before"]["dla_subgraphs"], report["dla_subgraphs"]) == (2, 1)
    text = run(graphs.resized_by_sizes(), *flags, status=2)
    for phrase in ("not recognised", "prediction", "given by sizes", "Rewritten: 1 DLA subgraph,"):
        assert phrase in text


def test_precision_follows_the_calibration(run, tmp_path):
    assert "FP16 is slow" in run(graphs.yolo(), *DLA)
    report = run(graphs.yolo(), *DLA, "--calibration", tmp_path, "--json")
    assert (report["precision"], len(report["fp16_nodes"])) == ("int8", 3)
    assert {"boxes8", "classes32"} <= set(report["sensitive_nodes"])


def test_a_qdq_model_is_analysed_without_its_qdq_nodes(run):
    net, x = graphs.Net(), "x"
    for _ in range(2):
        scale = net.constant(0.05), net.constant(np.array(0, np.int8))
        x = net.conv(net.DequantizeLinear(net.QuantizeLinear(x, *scale), *scale), 3, 3)
    report = run(net.model(x), *DLA, "--json", status=2)  # it has no head
    assert (report["precision"], report["dla_subgraphs"], report["handovers"]) == ("int8", 1, [])


def test_names_are_plain_text(run, tmp_path):
    name, net = "[/bold] :smile: \x1b[2J $\\oops$", graphs.Net()
    model = net.model(net.Erf(net.conv("x", 3, 4), name=name))
    text = run(model, *DLA, "--nodes", "--picture", tmp_path / "names.svg", status=2)
    assert name.replace("\x1b", "?") in text
    assert "\x1b" not in text
    assert "<svg" in (tmp_path / "names.svg").read_text()


def test_the_picture_shows_both_devices(run, tmp_path):
    run(graphs.yolo(), *DLA, "--json", "--picture", tmp_path / "new/placement.png")
    pixels = read_picture(tmp_path / "new/placement.png")
    for colour in ((0x4B, 0x7A, 0x2B), (0x0D, 0x73, 0xD9)):
        assert (pixels == colour).all(axis=2).mean() > 0.02


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--picture", "a.png"), "Add --device dla:0"),
        ((*DLA, "--picture", "a.bmp"), r"\.png or \.svg"),
        ((*DLA, "--precision", "fp32"), "no FP32"),
        (("--head", "detr"), "cannot read this model"),
    ],
)
def test_bad_flags(run, flags, message):
    with pytest.raises(SetupError, match=message):
        run(graphs.yolo(), *flags)


def test_a_picture_that_cannot_be_written(run, tmp_path):
    with pytest.raises(SetupError, match="cannot write"):
        run(graphs.yolo(), *DLA, "--picture", tmp_path / "model.onnx/a.png")


def test_a_picture_without_matplotlib(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(MissingDependencyError, match="pip install matplotlib"):
        run(graphs.yolo(), *DLA, "--picture", tmp_path / "a.png")


def test_a_plan_is_refused(run, tmp_path):
    (tmp_path / "model.engine").write_bytes(b"ftrt")
    with pytest.raises(ModelError, match="Inspect the ONNX file"):
        run(tmp_path / "model.engine", *DLA)


def test_yolo11n_names_its_gpu_work(run, samples):
    text = run(samples / "models/yolo11n.onnx", *DLA)
    exported, rewritten = text.split("GPU work as exported")[1].split("GPU work after")
    for phrase in ("/model.10/m/m.0/attn", "attention", "dimension of 8400", "8400-anchor head"):
        assert phrase in exported
    assert "attention" in rewritten
    assert "8400" not in rewritten
