"""The command, run as a user runs it."""

import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import onnx
import pytest
from dla.graphs import yolo
from support.models import scene
from support.task_models import colour_labels

from trt_infer_ros.building.precision.scales import read_cache
from trt_infer_ros.images.files import PHOTOS
from trt_infer_ros.tools.cli.flags import as_flags
from trt_infer_ros.tools.cli.main import VERBS

RED_BOX = {"label": "red", "score": 0.9, "cxcywh": [120.0, 120.0, 180.0, 120.0]}


@pytest.fixture
def command(tmp_path):
    (tmp_path / "in").mkdir()
    cv2.imwrite(str(tmp_path / "in/red.png"), scene(640, 480, red=(30, 60, 210, 180)))
    cv2.imwrite(str(tmp_path / "in/void.png"), scene(64, 48))

    def run(*words, status=0):
        line = [sys.executable, "-m", "trt_infer_ros", *map(str, words)]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return json.loads(done.stdout) if "--json" in words else done.stdout + done.stderr

    return run


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_has_help(command, verb):
    assert f"usage: trt-infer {verb}" in command(verb, "--help")


def test_detect_reports_and_draws_and_one_bad_file_costs_no_other(command, colour_model, tmp_path):
    (tmp_path / "in/broken.jpg").write_text("not a picture")
    flags = "--model", colour_model, "--device", "cpu", "--output", "out", "--json"
    broken, red, void = command("detect", "in", *flags, status=2)["images"]
    assert "not a picture" in broken["error"]
    assert (red["detections"], void["detections"]) == ([RED_BOX | {"class_id": 0}], [])
    assert cv2.imread(str(tmp_path / red["annotated"])).shape == (480, 640, 3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["inspect", "a.onnx", "colour:=red"], "Write NAME:=VALUE as --name VALUE"),
        (["detcet"], "Did you mean 'detect'"),
        (["detect", "missing.jpg"], "missing.jpg does not exist"),
        (["detect", "in", "--model", "in/red.png"], "not a whole ONNX model"),
        (["build", "--device", "dla:7"], "device 'dla:7' is not available"),
        (["build", "device:=dla:7"], "device 'dla:7' is not available"),
        (["accept", "--device", "cpu", "--reference", "gpu:63"], "set by --reference"),
        (["bench", "--batch", "0"], "whole number from 1"),
        (["bench", "transfer", "--device", "cpu"], "Use --device gpu:N"),
        pytest.param(["demo", "--source", "missing.mp4"], "does not exist", marks=pytest.mark.ros),
        pytest.param(["demo", "--model", "missing.onnx"], "neither a file", marks=pytest.mark.ros),
    ],
)
def test_bad_input_is_status_2_and_a_message(command, words, message):
    assert message in command(*words, status=2)


def test_advice_can_be_added_to_the_command_as_it_is_written(command, colour_model):
    words = "detect", "in/red.png", "--model", colour_model, "--device", "gpu:63"
    assert "device:=" in command(*words, status=2)
    (red,) = command(*words, "device:=cpu", "--json")["images"]
    assert red["detections"] == [RED_BOX | {"class_id": 0}]


@pytest.mark.parametrize("rest", [["--remap", "labels:=/a"], ["--ros-args", "-p", "device:=cpu"]])
def test_what_is_meant_for_ros_is_not_read_as_a_flag(rest):
    assert as_flags(["max_batch:=4", "model", *rest]) == ["--max-batch=4", "model", *rest]


def test_build_checks_the_model_and_its_accuracy(command, colour_model):
    (engine,) = command("build", colour_model, "--device=cpu", "--check-on=in", "--json")["engines"]
    assert (engine["precision"], engine["agreement"]["matched"]) == ("fp32", 1)


def test_build_calibrates_without_a_gpu(command, tmp_path):
    onnx.save(yolo(), tmp_path / "model.onnx")
    flags = "--device=cpu", f"--calibration={PHOTOS}", "--cache-dir=cache", "--json"
    (engine,) = command("build", "model.onnx", *flags)["engines"]
    assert read_cache(tmp_path / engine["calibration"])["Conv_0:0"] > 0


def test_detect_reads_12_bit_pictures(command, colour_model, tmp_path):
    cv2.imwrite(str(tmp_path / "raw.png"), cv2.imread(str(tmp_path / "in/red.png")) * np.uint16(16))
    words = "detect", "raw.png", "--model", colour_model, "--device=cpu"
    assert command(*words, "--json")["images"][0]["detections"] == [RED_BOX | {"class_id": 0}]
    assert command(*words, "--bit-depth=16", "--json")["images"][0]["detections"] == []


def test_bench_gives_each_figure_beside_its_twin(command, colour_model, tmp_path):
    flags = "--device=cpu,cpu", "--batch=1,2", "--seconds=0.1", "--layers", "--together"
    report = command("bench", colour_model, *flags, "--plot=plot.png", "--json")
    one, two = report["rows"]
    assert two["images_per_s"] == 2 * two["batches_per_s"]
    assert two["ms_per_batch"] == 2 * two["ms_per_image"] > two["device_ms"] > 0
    assert (one["batch"], len(report["together"])) == (1, 2)
    assert "batch 1" in report["verdicts"][0]
    assert any(name.startswith("Conv") for name in report["layers"]["cpu fp32 batch 1"])
    assert cv2.imread(str(tmp_path / "plot.png")) is not None


@pytest.mark.gpu
def test_bench_transfer(command):
    rows = {
        (row["what"], row["memory"]): row for row in command("bench", "transfer", "--json")["rows"]
    }
    assert len(rows) == 12 * 3
    assert rows["1080p float64", "mapped"]["size"] == 8 * rows["1080p uint8", "pinned"]["size"]
    assert all(row["ms"] >= row["call_ms"] > 0 for row in rows.values())


@pytest.mark.parametrize(("classes", "status"), [("red", 0), ("green", 1)])
def test_acceptance_passes_only_on_boxes_that_it_has_compared(
    command, colour_model, tmp_path, classes, status
):
    flags = "--device=cpu", "--reference=cpu", "--check-on=in", f"--classes={classes}"
    report = command("accept", "--model", colour_model, *flags, "--json", status=status)
    assert report == json.loads((tmp_path / "trt-infer-acceptance.json").read_text())
    assert report["devices"][0]["agreement"]["matched"] == report["passed"] == (status == 0)


@pytest.mark.ros
def test_the_demo_runs_a_source_through_the_launch_file(command, colour_model):
    flags = "--source=in", "--model", colour_model, "--device=cpu", "--duration=2", "--json"
    report = command("demo", *flags)
    assert [each["detections"] for each in report["images"]][:1] == [[RED_BOX]]
    assert report["stage_ms"]["total"]["p50"] > report["stage_ms"]["inference"]["p50"] > 0


@pytest.mark.ros
def test_the_demo_sends_each_picture_once_as_a_shared_frame(command, colour_model):
    said = command("demo", "--source=in", "--model", colour_model, "--device=cpu")
    assert "/image from shared memory" in said and "2 frames through" in said


@pytest.mark.ros
def test_the_demo_shows_a_task_that_has_no_objects(command, tmp_path):
    flags = "--model", colour_labels(tmp_path / "labels.onnx"), "--head=semantic", "--device=cpu"
    assert "2 frames through" in command("demo", "--source=in", *flags)
    drawn = cv2.imread(str(tmp_path / "trt-infer-demo/red.annotated.jpg"))
    plain = cv2.imread(str(tmp_path / "in/red.png"))
    assert cv2.absdiff(drawn, plain)[plain.any(axis=2)].mean() > 10


@pytest.mark.ros
def test_the_demo_draws_a_track_s_id(command, colour_model, tmp_path):
    (tmp_path / "still").mkdir()
    for number in range(4):
        shutil.copy(tmp_path / "in/red.png", tmp_path / f"still/{number}.png")
    flags = "--model", colour_model, "--device=cpu", "--tracking", "--track-memory-s=60", "--json"
    report = command("demo", "--source=still", *flags)
    first, *_, last = (cv2.imread(str(tmp_path / each["annotated"])) for each in report["images"])
    assert "track" in report["stage_ms"] and (cv2.absdiff(first, last) > 100).sum() > 100


@pytest.mark.ros
@pytest.mark.hub
def test_the_readme_s_demo(command, tmp_path):
    said = command("demo", "--device=cpu")
    assert all(word in said for word in ("person", "spoon", "inference", "p99 ms"))
    assert len(list((tmp_path / "trt-infer-demo").glob("*.jpg"))) == len(list(PHOTOS.glob("*.jpg")))
