"""`trt-infer process` on many recordings."""

import json
import os
import signal
import time

import cv2
import pytest
from support.models import colour_yolo, scene
from support.recordings import frames_in, make_bag


def test_many_recordings_resume_and_one_failure_costs_only_itself(command, tmp_path, model):
    for day in ("mon", "tue"):
        make_bag(tmp_path / day / "run", 3)
    words = (
        "process",
        "mon/run",
        "late",
        "tue/run",
        "--model",
        model,
        "--output=out",
        "--format=jsonl",
    )
    assert "late does not exist" in command(*words, status=1).stderr
    outputs = sorted((tmp_path / "out").glob("*.jsonl"))
    assert [path.name for path in outputs] == ["mon-run.jsonl", "tue-run.jsonl"]
    make_bag(tmp_path / "late", 2)
    note = tmp_path / "out/.tue-run.jsonl.trt-infer.json"
    note.write_text(
        json.dumps({"asked": json.loads(note.read_text())["asked"]})
    )  # as if it was killed
    lines = command(*words).stdout.splitlines()
    assert ["finished already" in line for line in lines] == [True, False, False]
    assert "with other options" in command(*words, "--score-threshold=0.5", status=1).stderr


def test_a_changed_model_or_source_is_not_finished_already(command, tmp_path, model):
    (tmp_path / "photos").mkdir()
    cv2.imwrite(str(tmp_path / "photos/1.png"), scene(64, 64))
    (tmp_path / "m.onnx").write_bytes(model.read_bytes())
    words = "process", "photos", "--model=m.onnx", "--output=photos/out", "--format=bag"
    command(*words)
    assert "finished already" in command(*words).stdout
    cv2.imwrite(str(tmp_path / "photos/2.png"), scene(64, 64))
    assert "has changed" in command(*words, status=1).stderr
    assert "2 frames" in command(*words, "--overwrite").stdout
    colour_yolo(tmp_path / "m.onnx", size=(96, 96))
    assert "has changed" in command(*words, status=1).stderr


CRASHING = """
import os
from trt_infer_ros.models.heads import YoloV8

class Crashing(YoloV8):
    def decode(self, outputs, size, threshold):
        found = super().decode(outputs, size, threshold)
        if found.boxes.tolist()[-1:] == [[0, 0, 160, 160]] and found.class_ids[-1] == 2:
            os._exit(1)
        return found
"""


def test_a_worker_of_a_ray_cluster_dies_alone(command, tmp_path, model, monkeypatch):
    pytest.importorskip("ray")
    (tmp_path / "crashing.py").write_text(CRASHING)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps it to localhost
    cv2.imwrite(str(tmp_path / "fatal.png"), scene(64, 64, blue=(0, 0, 64, 64)))
    sources = make_bag(tmp_path / "a", 3), "fatal.png", make_bag(tmp_path / "b", 5)
    words = "process", *sources, "--model", model, "--head=crashing:Crashing", "--output=out"
    assert "its worker has failed" in command(*words, "--ray=local", status=1).stderr
    assert [frames_in(tmp_path / "out" / name) for name in "ab"] == [3, 5]


SLOW = """
import time
from trt_infer_ros.models.heads import YoloV8

class Slow(YoloV8):
    def decode(self, outputs, size, threshold):
        time.sleep(0.05)
        return super().decode(outputs, size, threshold)
"""


def test_a_closed_terminal_lets_ray_s_workers_close_their_outputs(
    command, tmp_path, model, monkeypatch
):
    pytest.importorskip("ray")
    (tmp_path / "slow.py").write_text(SLOW)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    words = "process", make_bag(tmp_path / "a", 600, jpeg=False), "--model", model, "--output=out"
    before = "import signal; os.setsid(); signal.signal(signal.SIGHUP, signal.SIG_DFL)"
    flags = "--head=slow:Slow", "--format=json", "--ray=local"
    running = command(*words, *flags, before=before, wait=False)
    output = tmp_path / "out/a.json"
    while not (output.exists() and output.stat().st_size > 100):
        assert running.poll() is None, running.stderr.read()
        time.sleep(0.05)
    os.killpg(running.pid, signal.SIGHUP)
    assert running.wait() == 130 and 0 < frames_in(output) < 600
