"""The checks of 3D results, on invented runs."""

import json
import math
from pathlib import Path

import pytest

from trt_infer_ros.errors import SetupError
from trt_infer_ros.replay.recording import FrameLog, SentFrame
from trt_infer_ros.replay.report import as_json, read_report
from trt_infer_ros.transport.messages.cdr import Header, Writer
from trt_infer_ros.transport.messages.diagnostics import Status

PERSON = ("person", 0.9, 2.0, 0.0, 0.9, 0.4, 0.6, 1.8)


def message_of(boxes, frame):
    writer = Writer().header(Header(0, 0, frame)).uint32(len(boxes))
    for label, score, x, y, z, *size in boxes:
        writer.header(Header()).uint32(1).string(label.encode()).doubles(score, *[0] * 43)
        writer.doubles(x, y, z, 0, 0, 0, 1, *size).string(b"")
    return writer.message()


def track_3d(frames=2, *, missing=0, boxes=(PERSON,), frame=b"odom", has_depth=True):
    log = FrameLog("/image", frames, has_3d=True)
    for row in range(frames):
        log.add(SentFrame(row + 1, row, row / 10, row / 10, has_depth))
        log.answer(row + 1, row / 10 + 0.005, list)
        if row >= missing:
            log.locate(row + 1, message_of(boxes, frame))
    return log


def failures(report):
    return {check["key"]: check["message"] for check in report["checks"] if not check["passed"]}


@pytest.mark.parametrize(("missing", "failed"), [(0, []), (1, []), (2, ["loss_3d"])])
def test_one_frame_in_a_hundred_may_lack_its_3d_result(made_up, missing, failed):
    assert [*failures(made_up(track_3d(100, missing=missing))[0])] == failed


@pytest.mark.parametrize("options", [{"missing": 2}, {"has_depth": False}])
def test_a_run_that_never_ran_3d_passes_under_no_limit(made_up, options):
    report, _ = made_up(track_3d(**options), max_loss=1)
    assert failures(report)["loss_3d"].startswith("none of the 2 answered frames got a 3D result")


def test_the_cause_is_the_status_of_the_first_failure(made_up):
    log = track_3d(missing=1)
    log.located.counts_before = {"without_depth": 4}
    for message, count in (("of the warm-up", 0), ("no transform.", 1), ("the bag has ended", 1)):
        values = {"frames_without_depth": "4", "frames_without_transform": str(count)}
        log.located.hear(Status(2, "trt_infer: /depth", message, "", values))
    message = failures(made_up(log)[0])["loss_3d"]
    assert message.endswith(": 1 without_transform; the node says: no transform")


def test_the_level_of_a_status_decides_nothing(made_up):
    log = track_3d()
    log.located.hear(Status(2, "trt_infer: /depth", "no_frames", "", {"frames_located": "2"}))
    report, _ = made_up(log)
    assert report["passed"] and report["cameras"][0]["status_3d"] is None


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, None),
        ({"boxes": [("person", 0.85, 2.03, 0.02, 0.9, 0.5, 0.6, 1.7)]}, None),
        ({"boxes": [PERSON, ("cup", 0.27, 1, 1, 1, 0.1, 0.1, 0.1)]}, None),  # borderline
        ({"boxes": [("person", 0.9, 2.15, *PERSON[3:])]}, "at (2.00, 0.00, 0.90) m is gone"),
        ({"boxes": [(*PERSON[:7], 0.9)]}, "has moved or changed"),
        ({"boxes": [("dog", *PERSON[1:])]}, "'person' (0.90)"),
        ({"boxes": [PERSON, PERSON]}, "is new"),
        ({"boxes": []}, "changed in 2 of 2"),
        ({"frame": b"map"}, "in the frame 'map', and the baseline's in 'odom'"),
        ({"missing": 2}, "no frame got a 3D result in both runs"),
    ],
)
def test_3d_results_are_compared_with_the_baseline(made_up, tmp_path, options, words):
    (tmp_path / "good.json").write_text(as_json(made_up(track_3d())[0]))
    report, _ = made_up(track_3d(**options), baseline=read_report(tmp_path / "good.json"))
    (check,) = [each for each in report["checks"] if each["key"] == "baseline_detections_3d"]
    assert check["passed"] == (words is None)
    assert (words or "changed in 0 of 2") in check["message"]


def test_3d_that_was_switched_off_fails_its_baseline(made_up, track):
    report, _ = made_up(track([5, 5], found=()), baseline=made_up(track_3d())[0])
    assert [*failures(report)] == ["baseline_detections_3d"]


def test_a_version_1_report_is_a_baseline_for_a_run_in_3d(made_up):
    baseline = read_report(Path(__file__).with_name("report_v1.json"))
    report, _ = made_up(track_3d(), baseline=baseline, max_changed=1, max_regression=1e6)
    assert report["passed"] and "baseline has no 3D results" in report["warnings"][-1]


def test_a_report_stays_json_whatever_the_detector_sends(made_up, tmp_path):
    report, _ = made_up(track_3d(boxes=[PERSON, ("cup", 0.9, *[math.nan] * 6)]))
    saved = json.loads(as_json(report), parse_constant=pytest.fail)
    assert saved["detections_3d"]["/image"]["0"] == [list(PERSON)]
    saved["detections_3d"]["/image"]["0"][0].pop()
    (tmp_path / "damaged.json").write_text(json.dumps(saved))
    with pytest.raises(SetupError, match="is damaged"):
        read_report(tmp_path / "damaged.json")
