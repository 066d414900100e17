"""Every verb against closed pipes, full disks and awkward file names."""

import json
import os
import resource
import shutil
import subprocess
import sys

import cv2
import pytest
from support.models import scene

from trt_infer_ros.bags.make import make_bag
from trt_infer_ros.images.files import PHOTOS

LONG, ESCAPES = "x" * 300, "a\x1b[2J\x1b]0;title\x07\x9b\r\udcff"
ACCEPT = "accept", "--model=model.onnx", "--device=cpu", "--reference=cpu", "--check-on=in"


def fill_the_disk():
    """For the calling process only."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))


@pytest.fixture
def run(tmp_path, colour_model):
    (tmp_path / "in").mkdir()
    cv2.imwrite(str(tmp_path / "in/red.png"), scene(640, 480, red=(30, 60, 210, 180)))
    cv2.imwrite(str(tmp_path / "in/void.png"), scene(64, 48))
    shutil.copy(colour_model, tmp_path / "model.onnx")

    def run(*words, **how):
        how = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | how
        line = [sys.executable, "-B", "-m", "trt_infer_ros", *words]  # a full disk cuts a .pyc
        done = subprocess.run(line, cwd=tmp_path, timeout=300, **how)
        done.said = ((done.stdout or b"") + (done.stderr or b"")).decode()
        assert "Traceback" not in done.said and "Exception ignored" not in done.said, done.said
        return done

    return run


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (ACCEPT, 0),
        ((*ACCEPT, "--classes=green", "--json"), 1),
        (("detect", "in", "absent.jpg", "--model=model.onnx", "--device=cpu"), 2),
        (("detect", "--colour"), 2),
        (("--help",), 0),
    ],
)
def test_a_closed_pipe_does_not_change_the_status(run, closed_pipe, tmp_path, words, status):
    assert run(*words, stdout=closed_pipe, stderr=closed_pipe).returncode == status
    assert (tmp_path / "trt-infer-acceptance.json").exists() == (words[0] == "accept")


def test_nor_does_it_change_the_doctor_s(run, closed_pipe):
    status = run("doctor").returncode
    assert run("doctor", stdout=closed_pipe).returncode == status
    assert run("doctor", "--json", stdout=closed_pipe).returncode == status


def test_streams_that_the_shell_has_closed(run):
    assert run(*ACCEPT, preexec_fn=lambda: os.closerange(1, 3)).returncode == 0


@pytest.mark.parametrize("words", [["--version"], ["detect", "--help"], ["inspect", "model.onnx"]])
def test_output_to_a_full_disk_is_an_error(run, words):
    with open("/dev/full", "w") as full:
        done = run(*words, stdout=full)
    assert done.returncode == 2 and "No space left on device.\nMake room" in done.said


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("old.json", (*ACCEPT, "--report")),
        ("old.png", ("bench", "model.onnx", "--device=cpu", "--batch=1", "--seconds=.1", "--plot")),
    ],
)
def test_a_failed_write_keeps_the_earlier_file(run, tmp_path, name, words):
    (tmp_path / name).write_text("earlier")
    done = run(*words, name, preexec_fn=fill_the_disk)
    assert done.returncode == 2 and f"cannot write {name}" in done.said
    assert (tmp_path / name).read_text() == "earlier"


@pytest.mark.parametrize(
    "words",
    [
        ("detect", LONG),
        ("inspect", LONG),
        ("make-bag", "in", LONG),
        ("doctor", "--root", LONG),
        (*ACCEPT, "--report", LONG),
        ("bench", "--plot", f"{LONG}.png"),
    ],
)
def test_a_name_that_is_too_long(run, words):
    done = run(*words)
    assert done.returncode == 2 and len(done.said.splitlines()) == 2


@pytest.mark.parametrize(
    "words",
    [
        ("detect", "in", f"{ESCAPES}.jpg", "--model=model.onnx", "--device=cpu"),
        ("inspect", ESCAPES),
        ("doctor", ESCAPES),
        ("detect", ESCAPES + LONG),
        (ESCAPES,),
        pytest.param(("node", "--device=cpu", "--model", ESCAPES[:-1]), marks=pytest.mark.ros),
    ],
)
def test_a_name_s_escape_codes_never_reach_the_terminal(run, tmp_path, words):
    shutil.copy(tmp_path / "in/red.png", tmp_path / f"in/{ESCAPES}.png")
    done = run(*words)
    assert done.returncode == 2 and "title" in done.said
    assert done.said.replace("\n", "").isprintable(), done.said


@pytest.mark.usefixtures("no_gpu")
def test_bench_transfer_advises_nothing_that_it_refuses(run):
    done = run("bench", "transfer", "--json")
    assert done.returncode == 2 and "no usable GPU" in done.said
    assert "device:=cpu" not in done.said and "trt-infer bench MODEL" in done.said


@pytest.mark.ros
@pytest.mark.parametrize("words", [("demo",), ("replay", "bag")])
def test_no_room_for_the_logs_of_ros(run, words):
    run("make-bag", "in", "bag")
    done = run(*words, "--model=model.onnx", "--device=cpu", preexec_fn=fill_the_disk)
    assert done.returncode == 2 and "set ROS_LOG_DIR" in done.said


@pytest.mark.ros
def test_the_log_of_a_launch_can_be_made_printable_too():
    program = """import logging, launch.logging, trt_infer_ros.text
logging.setLogRecordFactory(trt_infer_ros.text.PrintableRecord)
launch.logging.get_logger("node").error("%s\\x1b[2J", "100%")"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.endswith("100%?[2J\n"), done.stderr


NOISY_DDS = """
import os, sys, rclpy
from trt_infer_ros.tools.cli.main import main
init = rclpy.init
rclpy.init = lambda *args, **more: (os.write(1, b"[SHM Error]\\n"), init(*args, **more))[1]
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.ros
@pytest.mark.parametrize("words", [("demo",), ("replay", "bag", "--launch=cpu")])
def test_what_dds_prints_stays_out_of_the_json(tmp_path, colour_model, words):
    make_bag(PHOTOS, tmp_path / "bag", frames=2)
    flags = "--model", colour_model, "--device=cpu", "--json"
    command = sys.executable, "-c", NOISY_DDS, *words, *flags
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert json.loads(done.stdout)["stage_ms"] and "[SHM Error]" in done.stderr
