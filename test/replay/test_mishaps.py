"""A replay's status and files when pipes close, writes fail, and processes are stopped."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
from support.encodings import encode
from support.models import scene
from support.ros import Peer

from trt_infer_ros.bags import Bag, BagWriter
from trt_infer_ros.bags.contents import IMAGE
from trt_infer_ros.errors import SetupError
from trt_infer_ros.replay import assert_replay_passes
from trt_infer_ros.replay.report import read_report
from trt_infer_ros.replay.ros_node import LARGEST_BYTES, SMALLEST_BYTES, segment_for
from trt_infer_ros.replay.source import BagCamera
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_image

pytestmark = pytest.mark.ros

VERSION_1 = Path(__file__).with_name("report_v1.json")
PASSED = '<?xml version="1.0"?><testsuites><testsuite errors="0" tests="3"/></testsuites>'
FAILING = "--max-p99-ms=0.0001"


@pytest.fixture(scope="module")
def attached(small_bag, small_model, tmp_path_factory):
    """The words of a short replay at one node, which all these tests share."""
    peer = Peer(tmp_path_factory.mktemp("node"))
    peer.start_node(model=small_model)
    remap = f"--remap=/image:={peer.namespace}/image"
    yield str(small_bag), "--attach", remap, "--max-slip-ms=5000", "--max-loss=1", "--hz=10"
    peer.close()


@pytest.fixture
def junit(tmp_path):
    (tmp_path / "junit.xml").write_text(PASSED)
    return tmp_path / "junit.xml"


@pytest.fixture
def playing(peer, attached):
    """Starts a long replay, and gives its process and its player's."""

    def start(*words):
        process = peer.run("-m", "trt_infer_ros", "replay", *attached, "--duration=1000", *words)
        peer.wait(lambda: "warmed up" in peer.log)
        return process, *psutil.Process(process.pid).children()

    return start


def error_in(junit):
    return ElementTree.parse(junit).find(".//error").text


@pytest.mark.parametrize(("words", "status"), [((), 0), ((FAILING, "--json"), 1)])
def test_the_verdict_survives_a_closed_pipe(attached, words, status):
    reader, writer = os.pipe()
    os.close(reader)
    line = [sys.executable, "-m", "trt_infer_ros", "replay", *attached, *words]
    assert subprocess.run(line, stdout=writer, stderr=writer, timeout=300).returncode == status
    os.close(writer)


def test_only_a_passing_run_replaces_its_baseline(replay, attached, tmp_path):
    good, link = Path(shutil.copy(VERSION_1, tmp_path / "good.json")), tmp_path / "link.json"
    link.symlink_to(good)
    words = *attached, "--baseline", link, "--report", good, "--max-regression=1e6"
    done = replay(*words, FAILING, "--max-stage-ms=upload=5")
    assert done.returncode == 1 and good.read_bytes() == VERSION_1.read_bytes()
    assert "good.failed.json" in done.stderr and "has no such stage" in done.stdout
    assert not read_report(tmp_path / "good.failed.json")["passed"]

    done = replay(*words, "--max-changed=1")
    report = read_report(good)
    assert done.returncode == 0 and report["passed"] and report["node"]["attached"]
    assert f"of {report['answered']} compared frames" in done.stdout


def test_a_file_that_cannot_be_written_costs_no_other(replay, attached, junit, tmp_path):
    files = "--report=/dev/full", "--html", tmp_path / "page", "--junit", junit
    done = replay(*attached, *files, "--json")
    assert done.returncode == 2 and done.report["passed"]
    assert "PASSED" in (tmp_path / "page").read_text()
    assert "No space left" in error_in(junit) and "No space left" in done.stderr


def test_a_test_does_not_pass_when_its_file_was_lost(attached, small_bag):
    remap = attached[2].partition("=")[2]
    with pytest.raises(SetupError, match="No space left"):
        assert_replay_passes(small_bag, attach=True, remap=remap, hz=10, report="/dev/full")


@pytest.mark.parametrize("words", ["--colour", "--hz=-1", "--html=.", "--hz=1 --rate=1", "--hz"])
def test_a_bad_flag_leaves_no_earlier_verdict(replay, small_bag, junit, words):
    assert replay(small_bag, *words.split(), "--junit", junit).returncode == 2
    assert "no verdict" in error_in(junit)


def test_asking_for_help_changes_no_file(replay, junit):
    assert replay("--junit", junit, "--help").returncode == 0 and junit.read_text() == PASSED


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("{bag} --baseline {file} --junit {file}", "--junit would overwrite the baseline"),
        ("{bag} --report {file} --html {file}", "--report and --html are both"),
        ("{file} --trace {file}", "--trace would overwrite the bag"),
        ("--junit {file}", "required: BAG"),
    ],
)
def test_a_slip_overwrites_no_other_file(replay, small_bag, tmp_path, words, cause):
    file = Path(shutil.copy(VERSION_1, tmp_path))
    done = replay(*words.format(bag=small_bag, file=file).split())
    assert done.returncode == 2 and cause in done.stderr
    assert file.read_bytes() == VERSION_1.read_bytes()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_replay_leaves_no_earlier_verdict(playing, junit, number):
    process, _ = playing("--junit", junit)
    process.send_signal(number)
    assert process.wait(120) and "no verdict" in error_in(junit)


def test_a_frozen_player_ends_the_replay(playing, junit):
    process, player = playing("--junit", junit, "--timeout=5")
    player.suspend()
    assert process.wait(120) == 1 and not player.is_running()
    assert "the player of '/image' has done nothing for 5 s" in error_in(junit)


def test_a_player_that_waits_for_its_next_frame_is_not_frozen(replay, attached):
    done = replay(*attached, "--hz=0.15", "--duration=7", "--timeout=5")
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif("cyclone" in os.environ.get("RMW_IMPLEMENTATION", ""), reason="it has none")
def test_small_frames_get_small_shared_memory(playing):
    process, player = playing()
    for each in (psutil.Process(process.pid), player):
        own = [Path(file.path) for file in each.open_files() if file.path.endswith("_el")]
        sizes = [Path(str(lock).removesuffix("_el")).stat().st_size for lock in own]
        assert SMALLEST_BYTES <= max(sizes) < 2 * SMALLEST_BYTES + (1 << 20)


def test_a_large_frame_late_in_the_bag_still_gets_room(tmp_path):
    with BagWriter(tmp_path / "bag") as made:
        for place, size in enumerate([(64, 64)] * 50 + [(1920, 1080)]):
            made.write("/image", IMAGE, place, write_image(Header(), encode(scene(*size), "rgb8")))
    with Bag(made.path) as bag:
        assert segment_for(BagCamera.open(bag, bag.topics["/image"])) == LARGEST_BYTES
