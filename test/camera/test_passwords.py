"""A camera's password opens the camera, and shows nowhere. Each secret here holds Zq7."""

import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from camera.reading import is_red

from trt_infer_ros.errors import SetupError
from trt_infer_ros.passwords import hide, reveal
from trt_infer_ros.ros.camera.sources import full_source
from trt_infer_ros.ros.camera.video import escape_password
from trt_infer_ros.storage import share_dir
from trt_infer_ros.text import printable
from trt_infer_ros.tools.cli.main import main
from trt_infer_ros.tools.cli.stderr_filter import filtered_stderr

ODD = "Zq7@Zq7/Zq7:Zq7 Zq7#Zq7?Zq7"
MASKED = {
    "rtsp://me:Zq7@cam:554/a": "rtsp://me:***@cam:554/a",
    "RTSPS://me@home:Zq7@Zq7/Zq7:Zq7#Zq7@[::1]/a": "RTSPS://me@home:***@[::1]/a",
    "rtsp://me:12/Zq7@cam/a": "rtsp://me:***@cam/a",
    "rtsp://me:Zq7 Zq7@cam/a": "rtsp://me:***@cam/a",
    "rtsp:/me:Zq7@cam/a": "rtsp:/me:***@cam/a",
    "https://Zq7@cam/a": "https://***@cam/a",
    "http://cam/a?user=me&pwd=Zq7&Zq7&size=2": "http://cam/a?user=me&pwd=***&size=2",
    "rtsp://cam/a?Token=Zq7&api_key=Zq7&auth=Zq7": "rtsp://cam/a?Token=***&api_key=***&auth=***",
    "rtsp://cam/user=me_password=Zq7_Zq7": "rtsp://cam/user=me_password=***",
    "rtsp://cam:554/a?pass=Zq7@Zq7": "rtsp://cam:***",
    'gst:rtspsrc user-pw="Zq7 ! Zq7" latency=0 ! a': "gst:rtspsrc user-pw=*** latency=0 ! a",
    "gst:srtsrc passphrase=Zq7 ! a": "gst:srtsrc passphrase=*** ! a",
}


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize("source", MASKED)
def test_each_form_is_masked_in_an_argument_and_in_a_message(source):
    assert hide(source) == MASKED[source]
    assert reveal(MASKED[source]) == source
    assert reveal(hide(f"--source={source}").removeprefix("--source=")) == source
    message = f"cannot open {source} today"
    expected = f"cannot open {MASKED[source]} today"
    assert printable(message) == str(SetupError(message)) == expected
    assert printable(repr(source)).endswith("'")


@pytest.mark.parametrize(
    "word",
    [
        "rtsp://cam:554/a?channel=1",
        "rtsp://[::1]:554/a",
        "hf://owner/repo@main/key=1.onnx",
        "file:///data/a:b@c",
        "camera:/image:=left",
        "rostopic://image:=left",
        "runs/key=3/token=a.jpg",
        "run:3@night/out",
        "--output=2026-05-01T10:00@192.168.1.5.jsonl",
        "--classes=key,password",
    ],
)
def test_other_text_stays_as_it_is(word):
    assert hide(word) == printable(word) == word


def test_what_follows_an_address_and_a_colon_is_no_password():
    message = "cannot reach https://hub.example: put the file in /home/jo@corp/models"
    assert printable(message) == message


@pytest.mark.parametrize(
    "word",
    [
        "gst:rtspsrc user-pw = Zq7 ! a",
        "rtsp//me:Zq7@cam/a",
        "rtsp:///me:Zq7@cam/a",
        "me:Zq7@cam.local:554/a",
        "cam:554/a?pwd=Zq7",
    ],
)
def test_a_source_that_is_spelt_otherwise_is_masked_too(word):
    assert hide(word) == word.replace("Zq7", "***")


@pytest.mark.parametrize(
    "words",
    [
        "{}",
        "camera {} {}",
        "camera --sorce={}",
        "camera . --size {}",
        "camera . --calibration {}",
        "camera ftp+{}",
        "camera env:{}",
        "camera me:Zq7@127.0.0.1/a",
        "camera rtsp://me:Zq7 --loop",
        "detect {}",
        "detect . --model {}",
        "detect . camera_source:={}",
        "process {} --output out.jsonl",
        "make-bag {} out",
        "make-bag . out --hz {}",
        "inspect {}",
    ],
)
def test_no_verb_s_complaint_holds_a_password(words, closed_port, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    address = f"rtsp://me:{ODD},'\\Zq7@{closed_port}/a?pwd=Zq7 Zq7"
    try:
        status = main([word.replace("{}", address) for word in words.split()])
    except SystemExit as stopped:
        status = stopped.code
    said = "".join(capfd.readouterr())
    assert status == 2 and said and "Zq7" not in said


@pytest.mark.parametrize("settings", ["user-pw=a Zq7", "location=rtsp://{}/a?pwd=a Zq7"])
def test_gstreamer_s_complaint_holds_no_piece_of_a_password(gst, reading, closed_port, settings):
    with pytest.raises(SetupError, match="in double quotes") as raised:
        next(reading.open(f"gst:rtspsrc {settings.format(closed_port)} ! rtpjpegdepay"))
    assert "Zq7" not in str(raised.value)


@pytest.mark.parametrize("rtsp", [ODD], indirect=True)
def test_a_password_with_odd_characters_opens_its_camera(rtsp, reading, monkeypatch):
    address = rtsp.address.replace("//", f"//me:{ODD}@") + "/h264"
    monkeypatch.setenv("CAMERA", address)
    for source in (hide(address), "env:CAMERA"):
        assert is_red(next(reading.open(source)).bgr)
    with pytest.raises(SetupError, match="cannot be opened"):
        next(reading.open(address.replace(ODD, "wrong")))


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://10.0.0.1:554/live@a.sdp",
        "rtsp://me:a%40b@10.0.0.1/live@a.sdp",
        "rtsp://cam:554/a?user=me@home.org",
    ],
)
def test_a_well_formed_address_reaches_ffmpeg_as_it_is(address):
    assert escape_password(address) == address


def test_an_unset_variable_is_named(monkeypatch):
    monkeypatch.delenv("CAMERA", raising=False)
    with pytest.raises(SetupError, match="'CAMERA' holds no source"):
        full_source("env:CAMERA")


def test_what_a_library_writes_itself_is_masked(capfd):
    with filtered_stderr("rtsp://me:Zq7@cam/a"):
        os.write(2, b"cannot open rtsp://me:Zq7")
        os.write(2, b"@cam/a \xff\nlast words")
    said = capfd.readouterr().err
    assert said.startswith("cannot open rtsp://me:***@cam/a") and said.endswith("\nlast words")


def command_lines(process):
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    return " ".join(word for each in family for word in each.cmdline())


def logs_in(folder):
    return "".join(file.read_text() for file in folder.rglob("*.log"))


@pytest.mark.ros
def test_the_camera_hides_it_from_ps_and_from_gstreamer_s_own_log(gst, peer, closed_port):
    source = f"gst:rtspsrc location=rtsp://me:Zq7@{closed_port}/é?pwd=Zq7 ! rtpjpegdepay"
    environment = os.environ | {"GST_DEBUG": "rtspsrc:5,GST_PIPELINE:5"}
    camera = peer.run("-m", "trt_infer_ros", "camera", source, "--retry", env=environment)
    peer.wait(lambda: "reconnecting, because" in peer.log)
    assert "me:***@" in command_lines(camera) and "me:***@" in peer.log
    assert "Zq7" not in command_lines(camera) + peer.log
    os.killpg(camera.pid, signal.SIGINT)
    assert camera.wait(60) == 0


@pytest.mark.ros
@pytest.mark.parametrize("rtsp", ["Zq7"], indirect=True)
def test_a_launch_keeps_it_out_of_ps_its_console_and_its_log(rtsp, peer, colour_model, tmp_path):
    address = rtsp.address.replace("//", "//me:Zq7@") + "/h264"
    environment = os.environ | {"ROS_LOG_DIR": str(tmp_path / "logs")}
    arguments = {"camera_source": address, "camera_sorce": address, "respawn": "true"}
    launch = peer.launch("cpu", env=environment, model=colour_model, **arguments)
    peer.wait(lambda: "publishing" in peer.log)
    assert "Zq7" not in command_lines(launch)
    (camera,) = (p for p in psutil.Process(launch.pid).children() if "--topic=image" in p.cmdline())
    camera.kill()
    peer.wait(lambda: peer.log.count("publishing") == 2)
    assert "process has died" in logs_in(tmp_path / "logs")
    assert "Zq7" not in peer.log + logs_in(tmp_path / "logs")


@pytest.mark.ros
@pytest.mark.parametrize(
    ("name", "argument"),
    [("cpu", "image_topics:="), ("cpu", "camera_source="), ("replay", "bag:=")],
)
def test_nor_does_a_launch_show_it_for_a_wrong_argument(name, argument, closed_port, tmp_path):
    file = share_dir() / f"launch/{name}.launch.py"
    word = f"{argument}rtsp://me:Zq7,Zq7@{closed_port}/a"
    done = subprocess.run(
        [sys.executable, "-m", "trt_infer_ros.ros.launch_file", file, word],
        env=os.environ | {"ROS_LOG_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    said = done.stdout + done.stderr + logs_in(tmp_path)
    assert done.returncode and "me:***@" in said and "Zq7" not in said
