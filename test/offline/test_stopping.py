"""Ctrl-C, SIGTERM and SIGHUP each leave `process`'s output closed and readable."""

import os
import signal
import time

import pytest
from support.processing import OUTPUTS, at_frame, snapshot
from support.recordings import frames_in, make_bag

from trt_infer_ros.bags import BagWriter
from trt_infer_ros.signals import STOP_SIGNALS, handlers_restored, interruptible
from trt_infer_ros.tools.process.request import Request
from trt_infer_ros.tools.process.run import process

FRAMES = 100
# It waits in the tenth frame, until the test has sent its signal.
PAUSING = """
import os, signal, time
from trt_infer_ros.tools.process.frames import FrameSource
from trt_infer_ros.tools.process.writer import ResultWriter
signal.signal(signal.SIGHUP, signal.{})
sources, read, write = [], FrameSource.__iter__, ResultWriter._write
def pausing(writer, entry, jobs):
    write(writer, entry, jobs)
    if entry.number == 9:
        open("begun", "w")
        while not os.path.exists("sent") and not sources[0]._stopping():
            time.sleep(0.01)
FrameSource.__iter__ = lambda source: sources.append(source) or read(source)
ResultWriter._write = pausing
"""


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return make_bag(tmp_path_factory.mktemp("source") / "bag", FRAMES, jpeg=False)


@pytest.fixture
def stopped(bag, model, tmp_path):
    """Processes the bag as the command does, and expects a signal to stop that."""

    def stopped(output):
        request = Request(bag, tmp_path / output, {"model": str(model), "device": "cpu"})
        with pytest.raises(KeyboardInterrupt), handlers_restored(), interruptible():
            process(request, overwrite=True)

    earlier = {each: signal.signal(each, signal.SIG_DFL) for each in STOP_SIGNALS}
    yield stopped
    for number, handler in earlier.items():
        signal.signal(number, handler)


def send(*numbers):
    for number in numbers:
        os.kill(os.getpid(), number)


def wait_for(path, running):
    while not path.exists():
        assert running.poll() is None
        time.sleep(0.02)


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("number", STOP_SIGNALS)
def test_what_was_written_opens_after_a_signal(stopped, tmp_path, output, number):
    with at_frame(9, lambda: send(number)):
        stopped(output)
    assert 10 <= frames_in(tmp_path / output) < FRAMES


@pytest.mark.parametrize("first", [[signal.SIGHUP], []])
def test_no_signal_cuts_the_closing_short(stopped, tmp_path, monkeypatch, first):
    close = BagWriter.close
    monkeypatch.setattr(BagWriter, "close", lambda writer: (send(*STOP_SIGNALS), close(writer)))
    with at_frame(9, lambda: send(*first)):
        stopped("out")
    assert frames_in(tmp_path / "out") >= (10 if first else FRAMES)


def test_a_stopped_overwrite_keeps_the_earlier_output(stopped, tmp_path):
    (tmp_path / "out.jsonl").write_text("earlier")
    with at_frame(9, lambda: send(signal.SIGTERM)):
        stopped("out.jsonl")
    assert snapshot(tmp_path) == {tmp_path / "out.jsonl": b"earlier"}


def test_sigterm_ends_a_run_of_many_which_then_resumes(command, bag, model, tmp_path):
    words = "process", bag, make_bag(tmp_path / "next", 2), "--model", model, "--output=out"
    running = command(*words, before=PAUSING.format("SIG_DFL"), wait=False)
    wait_for(tmp_path / "begun", running)
    running.terminate()
    assert "is unfinished" in running.communicate()[1] and running.returncode == 130
    assert 10 <= frames_in(tmp_path / "out/bag") < FRAMES and not (tmp_path / "out/next").exists()
    command(*words)
    assert frames_in(tmp_path / "out/bag") == FRAMES


@pytest.mark.parametrize("under_nohup", [False, True])
def test_a_terminal_that_is_closed(command, bag, model, tmp_path, under_nohup):
    terminal, device = os.openpty()
    attach = (
        f"os.setsid(); tty = os.open({os.ttyname(device)!r}, os.O_RDWR)\n"
        "os.dup2(tty, 1); os.dup2(tty, 2); os.environ['TERM'] = 'xterm'"
    )
    before = PAUSING.format("SIG_IGN" if under_nohup else "SIG_DFL") + attach
    running = command("process", bag, "--model", model, "--output=out", before=before, wait=False)
    wait_for(tmp_path / "begun", running)
    os.close(device)
    os.close(terminal)
    if under_nohup:
        (tmp_path / "sent").touch()
    running.communicate()
    frames = frames_in(tmp_path / "out")
    if under_nohup:
        assert frames == FRAMES
    else:
        assert running.returncode == 130 and 10 <= frames < FRAMES
