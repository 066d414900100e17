"""The report counts the causes that the node gives on ~/timing."""

from types import SimpleNamespace

from trt_infer_ros.replay.listener import Listener
from trt_infer_ros.replay.report import as_json, read_report
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.diagnostics import Status, write_diagnostics


def test_slow_frames_are_counted_by_cause_and_advised_on(made_up, track, tmp_path):
    log = track([10] * 5)
    listener = Listener(SimpleNamespace(create_subscription=lambda *_, **__: None), [])
    listener.logs = [log]
    frames = (1, "unknown", 5), (2, "crowd", 30), (3, "crowd", 8), (99, "loading", 4)
    for stamp, cause, ms in frames:
        values = {"cause": cause, "slow_by": str(ms), "slow_stage": "tracking"}
        values |= {"cause_text": f"text {stamp}", "cause_fix": "Do less."}
        status = Status(0, "trt_infer: /image", "", "cpu", values)
        listener._on_timing(write_diagnostics(Header.at(stamp), [status]), 0.0)
    report, _ = made_up(log)
    counts = {cause: each["count"] for cause, each in report["slow_frames"].items()}
    assert list(counts.items()) == [("crowd", 2), ("unknown", 1)]
    assert report["slow_frames"]["crowd"]["place"] == 1
    assert report["cameras"][0]["slow_frames"] == report["slow_frames"]
    (advice,) = [each for each in report["advice"] if each["key"].startswith("slow_")]
    assert (advice["key"], advice["fix"]) == ("slow_crowd", "Do less.")
    assert advice["message"] == (
        "Slow frames (crowd): 2 of 5. The slowest took 30.0 ms longer than usual, most of it in "
        "tracking: text 2."
    )
    (tmp_path / "report.json").write_text(as_json(report))
    assert read_report(tmp_path / "report.json")["slow_frames"] == report["slow_frames"]


def test_a_quiet_run_has_no_slow_frames(made_up, track):
    assert made_up(track([10] * 5))[0]["slow_frames"] == {}
