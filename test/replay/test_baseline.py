import json
from pathlib import Path

import numpy as np
import pytest

from trt_infer_ros.errors import SetupError
from trt_infer_ros.replay.baseline import difference, require_same_bag
from trt_infer_ros.replay.checks import Limits
from trt_infer_ros.replay.report import as_json, read_report
from trt_infer_ros.replay.run import judge
from trt_infer_ros.results.detections import overlap

# Saved by release 0.1.0. Users keep such files, so this one must never be made again.
VERSION_1 = Path(__file__).with_name("report_v1.json")
CAR = ["car", 0.8, 100, 100, 200, 200]


def failed(report):
    return {check["key"]: check["message"] for check in report["checks"] if not check["passed"]}


@pytest.mark.parametrize(
    ("latencies", "regressed"),
    [([10] * 20, False), ([12.4] * 20, False), ([12.6] * 20, True), ([10] * 17 + [30] * 3, True)],
)
def test_latency_regressions(made_up, track, latencies, regressed):
    report, _ = made_up(track(latencies), baseline=made_up(track([10] * 20))[0])
    assert [*failed(report)] == ["baseline_latency"] * regressed
    assert all("inference grew most" in message for message in failed(report).values())


@pytest.mark.parametrize(
    ("new", "words"),
    [
        ([CAR], None),
        ([["car", 0.78, 101, 99, 202, 200]], None),
        ([CAR, ["dog", 0.27, 0, 0, 9, 9]], None),
        ([CAR, ["dog", 0.4, 0, 0, 9, 9]], "'dog' (0.40) at [0, 0, 9, 9] is new"),
        ([CAR, CAR], "is new"),
        ([], "is gone"),
        ([["bus", *CAR[1:]]], "is gone"),
        ([["car", 0.5, *CAR[2:]]], "has changed"),
        ([["car", 0.8, 130, 100, 230, 200]], "has changed"),
    ],
)
def test_what_counts_as_a_change(new, words):
    found = difference([CAR], new, 0.25)
    assert words in found if words else found is None


def test_a_classifiers_results_are_compared_by_label():
    cat, dog = ([[label, 0.9, 0, 0, 0, 0]] for label in ("cat", "dog"))
    assert difference(cat, cat, None) is None and difference(cat, dog, None)


def test_frames_that_either_run_lost_are_not_changes(made_up, track):
    baseline, _ = made_up(track([5, None, 5, 5]))
    assert made_up(track([5, 5, None, 5]), baseline=baseline, max_loss=0.5)[0]["passed"]
    report, _ = made_up(track([None, 5, None, None]), baseline=baseline, max_loss=1)
    assert failed(report) == {"baseline_detections": "no frame was answered in both runs"}


def test_a_share_of_the_frames_may_change(made_up, track):
    baseline, _ = made_up(track([5] * 4))
    baseline["detections"]["/image"]["2"] = []
    assert made_up(track([5] * 4), baseline=baseline, max_changed=0.25)[0]["passed"]
    report, _ = made_up(track([5] * 4), baseline=baseline)
    assert "1 of 4 compared frames; in frame 2" in failed(report)["baseline_detections"]


@pytest.mark.parametrize("options", [{}, {"inference": None}])
@pytest.mark.parametrize("latencies", [[5, None], [None]])
def test_a_saved_report_reads_back(made_up, track, tmp_path, options, latencies):
    report, _ = made_up(track(latencies, topic='/"é"\n', **options))
    (tmp_path / "report").write_text(as_json(report))
    assert read_report(tmp_path / "report") == report


def test_a_version_1_report_is_still_a_baseline():
    stored, changed = read_report(VERSION_1), read_report(VERSION_1)
    require_same_bag(stored, stored["bag"])
    assert all(check.passed for check in judge(changed, Limits(), stored))
    changed["detections"]["/image"]["0"] = []
    (check,) = [check for check in judge(changed, Limits(), stored) if not check.passed]
    assert check.key == "baseline_detections"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format_version": 3}, "format version 3, and this release reads up to 2"),
        ({"format_version": "1"}, "not a replay report"),
        ({"cameras": None}, "damaged: 'cameras'"),
        ({"node": {}}, "damaged: 'score_threshold'"),
        ({"detections": {"/image": {"0": [["car", 0.5]]}}}, "damaged"),
    ],
)
def test_reports_that_cannot_be_used(tmp_path, change, words):
    (tmp_path / "report").write_text(json.dumps(read_report(VERSION_1) | change))
    with pytest.raises(SetupError, match=words):
        read_report(tmp_path / "report")


def test_a_passing_check_says_how_many_frames_it_compared(made_up, track):
    baseline, _ = made_up(track([5, None, 5, 5]))
    report, _ = made_up(track([5, 5, None, 5]), baseline=baseline)
    check = report["checks"][-1]
    assert check["passed"] and check["compared_frames"] == 2
    assert check["message"] == "detections changed in 0 of 2 compared frames; the bag has 4"


def pair_by_pair(old, new, threshold):
    """The rule as the manual gives it, with the best scores choosing their twins first."""

    def likeness(box, other):
        if box[0] != other[0] or abs(box[1] - other[1]) > 0.2:
            return 0
        return box[2:] == other[2:] or overlap(np.array(box[2:]), np.array([other[2:]]))[0]

    spare, gone = list(new), []
    for box in sorted(old, key=lambda box: -box[1]):
        twin = max(spare, key=lambda other: likeness(box, other), default=None)
        if twin and likeness(box, twin) >= 0.7:
            spare.remove(twin)
        else:
            gone.append(box)
    for boxes, fate in ((gone, "is gone or has changed"), (spare, "is new")):
        for label, score, *edges in boxes:
            if threshold is None or abs(score - threshold) > 0.05:
                return f"{label!r} ({score:.2f}) at {edges} {fate}"
    return None


def test_crowds_and_ties_are_judged_as_pair_by_pair():
    random, verdicts = np.random.default_rng(0), set()
    for count in [*range(12)] * 40 + [250]:
        corners = random.integers(0, 3 + count // 20, (count, 2))
        edges = np.hstack([corners, corners + random.choice([0, 10, 12], (count, 1))]).tolist()
        old = [["ab"[random.integers(2)], int(random.integers(2, 7)) / 10, *each] for each in edges]
        new = [[*box[:5], box[5] + int(random.random() < 0.2)] for box in old]
        new = [new[index] for index in random.permutation(count)[random.integers(2) :]]
        for sides in ((old, new, 0.25), (new, old, None), (old, old, None)):
            verdict = difference(*sides)
            assert verdict == pair_by_pair(*sides)
            verdicts.add(verdict and verdict.split()[-1])
    assert verdicts == {None, "new", "changed"}
