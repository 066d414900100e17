"""SIGTERM and SIGHUP are Ctrl-C, in every verb."""

import signal
import subprocess
import sys

import pytest

from trt_infer_ros import signals
from trt_infer_ros.signals import STOP_SIGNALS, deferred_stop, interruptible


@pytest.fixture(autouse=True)
def default_handlers():
    earlier = {each: signal.signal(each, signal.SIG_DFL) for each in STOP_SIGNALS}
    yield
    for number, handler in earlier.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("first", STOP_SIGNALS)
def test_the_first_signal_interrupts_and_no_other_cuts_the_clean_up_short(first):
    cleaned = []
    with pytest.raises(KeyboardInterrupt), interruptible():
        try:
            signal.raise_signal(first)
        finally:
            for each in STOP_SIGNALS:
                signal.raise_signal(each)
                cleaned.append(each)
    assert len(cleaned) == 3
    assert {signal.getsignal(each) for each in STOP_SIGNALS} == {signal.SIG_IGN}  # until the exit


def test_a_clean_up_that_hangs_can_be_interrupted(monkeypatch):
    monkeypatch.setattr(signals, "CLEAN_UP_S", -1)
    reached = []
    with pytest.raises(KeyboardInterrupt), interruptible(), deferred_stop() as stopping:
        signal.raise_signal(signal.SIGTERM)
        reached.append(stopping())
        signal.raise_signal(signal.SIGTERM)
        reached.append("too far")
    assert reached == [True]


def test_an_ignored_signal_stays_ignored_and_the_others_are_given_back():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with interruptible(), deferred_stop() as stopping:
        signal.raise_signal(signal.SIGHUP)
        assert not stopping()
    handlers = [signal.getsignal(each) for each in (signal.SIGHUP, signal.SIGTERM)]
    assert handlers == [signal.SIG_IGN, signal.SIG_DFL]


@pytest.mark.ros
@pytest.mark.parametrize(("hang_up", "stops"), [(signal.SIG_DFL, True), (signal.SIG_IGN, False)])
def test_the_node_and_the_camera_stop_on_sighup_unless_it_is_ignored(hang_up, stops):
    from trt_infer_ros.ros.node.main import watch_for_stop

    signal.signal(signal.SIGHUP, hang_up)
    with interruptible():
        stop = watch_for_stop()
        try:
            signal.raise_signal(signal.SIGHUP)
        except KeyboardInterrupt:
            pytest.fail("the signal was not left to the node")
    assert stop() == stops


def test_make_bag_leaves_no_half_bag(tmp_path):
    program = """import signal, sys
from trt_infer_ros.bags import BagWriter
from trt_infer_ros.tools.cli.main import main
from trt_infer_ros.images.files import PHOTOS
BagWriter.write = lambda *_: signal.raise_signal(signal.SIGTERM)
sys.exit(main(["make-bag", str(PHOTOS), "bag"]))"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 130
    assert list(tmp_path.iterdir()) == []
