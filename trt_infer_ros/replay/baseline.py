"""Compares a run with an earlier report of the same bag."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trt_infer_ros.errors import SetupError
from trt_infer_ros.replay import extras
from trt_infer_ros.replay.baseline_3d import compare_3d
from trt_infer_ros.replay.checks import BORDERLINE, MAX_SCORE_CHANGE, Check, Limits
from trt_infer_ros.replay.outputs.summary import way
from trt_infer_ros.replay.recording import PATH
from trt_infer_ros.replay.report import Report
from trt_infer_ros.results.detections import overlap_matrix

NOISE_MS = 0.5  # allowed on top of the fraction, which alone is too strict for a fast detector
MIN_OVERLAP = 0.7
PAIRS_AT_ONCE = 1 << 15  # few enough to stay in the processor's cache

Box = Sequence[Any]  # label, score, left, top, right, bottom
Results = tuple[Sequence[Box], dict[str, Any]]  # a frame's boxes, and the digests of the rest


def require_same_bag(baseline: Report, bag: dict[str, Any]) -> None:
    """`bag` is the report's field of that name."""
    known = baseline["bag"]["topics"]
    answered = {camera["topic"] for camera in baseline["cameras"]}
    for name, topic in bag["topics"].items():
        if name not in known or name not in answered:
            cause = f"it has no camera {name!r}, only {', '.join(map(repr, known))}"
        elif known[name]["fingerprint"] != topic["fingerprint"]:
            cause = f"its frames on {name!r} are not those of {bag['path']}"
        else:
            continue
        raise SetupError(
            f"the baseline is of another bag, {baseline['bag']['path']!r}: {cause}.\n"
            "Replay the baseline's bag and topics, or save a new baseline with --report."
        )


def pace_warnings(report: Report, baseline: Report) -> list[str]:
    """Says where the two runs were played differently, so that their latencies may differ."""
    warnings = []
    if way(report) != way(baseline):
        warnings.append(
            f"the frames were played {way(report)}, and in the baseline {way(baseline)}"
        )
    for now, then in _pairs(report, baseline):
        if now["hz"] and then["hz"] and abs(now["hz"] / then["hz"] - 1) > 0.1:
            warnings.append(
                f"{now['topic']!r} ran at {now['hz']:.1f} Hz, "
                f"and in the baseline at {then['hz']:.1f} Hz"
            )
    return warnings


def warnings_of_3d(report: Report, baseline: Report) -> list[str]:
    """Names the cameras whose 3D results the baseline lacks."""
    warnings = []
    for topic in report.get("detections_3d", {}):
        if topic not in baseline.get("detections_3d", {}):
            warnings.append(
                f"the baseline has no 3D results of {topic!r}, so they were not compared; "
                "save it again"
            )
    return warnings


def compare(report: Report, baseline: Report, limits: Limits) -> list[Check]:
    """Checks each camera's latency, detections and 3D results against the baseline's."""
    checks = []
    for now, then in _pairs(report, baseline):
        checks.append(_latency(now, then, limits.max_regression))
        checks.append(_detections(now["topic"], report, baseline, limits.max_changed))
        if check := compare_3d(now, then, report, baseline, limits.max_changed):
            checks.append(check)
    return checks


def _pairs(report: Report, baseline: Report) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    earlier = {camera["topic"]: camera for camera in baseline["cameras"]}
    return [(camera, earlier[camera["topic"]]) for camera in report["cameras"]]


def _latency(now: dict[str, Any], then: dict[str, Any], allowed: float) -> Check:
    moves = []
    worse = []
    for percentile in ("p50", "p95"):  # not p99: in a short run that is a single frame
        old = then["latency_ms"][percentile]
        new = now["latency_ms"][percentile]
        if old is None or new is None:
            return Check("baseline_latency", now["topic"], False, "one of the runs has no latency")
        moves.append(f"{percentile} went from {old:.2f} to {new:.2f} ms")
        if new > old * (1 + allowed) + NOISE_MS:
            worse.append(percentile)
    verdict = "over" if worse else "within"
    message = f"{' and '.join(moves)}, {verdict} the {allowed:.0%} allowed"
    if worse and (growth := _growth(now, then, worse[0])):
        stage = max(growth, key=growth.__getitem__)
        message += f"; {stage} grew most, by {growth[stage]:.2f} ms"
    return Check("baseline_latency", now["topic"], not worse, message)


def _growth(now: dict[str, Any], then: dict[str, Any], percentile: str) -> dict[str, float]:
    new = now["stage_ms"] or {}
    old = then["stage_ms"] or {}
    growth = {}
    for stage in PATH:
        if stage in new and stage in old:
            growth[stage] = new[stage][percentile] - (old[stage][percentile] or 0)
    return growth


def _detections(topic: str, report: Report, baseline: Report, allowed: float) -> Check:
    new = report["detections"][topic]
    old = baseline["detections"].get(topic, {})
    shared = [place for place in new if place in old]
    if not shared:
        return Check("baseline_detections", topic, False, "no frame was answered in both runs", 0)
    threshold = baseline["node"]["score_threshold"]
    before = baseline.get("extras", {}).get(topic, {})
    after = report.get("extras", {}).get(topic, {})
    if _kinds_of(before) != _kinds_of(after):
        message = f"the baseline has {_kinds_of(before)}, and this run has {_kinds_of(after)}"
        return Check("baseline_detections", topic, False, message, 0)

    changes = []
    for place in shared:
        then = (old[place], before.get(place, {}))
        now = (new[place], after.get(place, {}))
        if change := change_in_frame(then, now, threshold):
            changes.append(f"in frame {place}, {change}")
    message = f"detections changed in {len(changes)} of {len(shared)} compared frames"
    if changes:
        message += f"; {changes[0]}"
    message += f"; the bag has {report['bag']['topics'][topic]['frames']}"
    passed = len(changes) / len(shared) <= allowed
    return Check("baseline_detections", topic, passed, message, len(shared))


def change_in_frame(old: Results, new: Results, threshold: float | None) -> str | None:
    """In words, the first change in one frame's boxes, or else in its other results."""
    old_boxes, old_digests = old
    new_boxes, new_digests = new
    change = difference(old_boxes, new_boxes, threshold)
    if change or not (old_digests and new_digests):
        return change
    pairs, _, _ = _match(old_boxes, new_boxes)
    return extras.difference(old_digests, new_digests, pairs)


def _kinds_of(digests: dict[str, dict[str, Any]]) -> str:
    """In words, the results beside boxes that one camera's frames have."""
    names: set[str] = set()
    for frame in digests.values():
        names.update(frame)
    return " and ".join(sorted(names)) or "only boxes"


def difference(old: Sequence[Box], new: Sequence[Box], threshold: float | None) -> str | None:
    """In words, the first box on either side that has no match of its own on the other."""
    if sorted(old, key=lambda box: -box[1]) == new:
        return None
    _, gone, spare = _match(old, new)
    for boxes, fate in ((gone, "is gone or has changed"), (spare, "is new")):
        for label, score, *edges in boxes:
            if threshold is None or abs(score - threshold) > BORDERLINE:
                pixels = list(map(round, edges))
                return f"{label!r} ({score:.2f}) at {pixels} {fate}"
    return None


def _match(old: Sequence[Box], new: Sequence[Box]) -> tuple[extras.Pairs, list[Box], list[Box]]:
    """The pairs, the old boxes that are left over, and the new ones that are."""
    order = sorted(range(len(old)), key=lambda place: -old[place][1])
    by_score = [old[place] for place in order]
    free = np.ones(len(new), bool)
    pairs = []
    gone = []
    for place, overlap in zip(order, _overlaps(by_score, new), strict=True):
        overlap *= free
        if new and overlap.max() >= MIN_OVERLAP:
            best = int(overlap.argmax())
            free[best] = False
            pairs.append((place, best, old[place]))
        else:
            gone.append(old[place])
    spare = [new[index] for index in np.flatnonzero(free).tolist()]
    return pairs, gone, spare


def _overlaps(old: Sequence[Box], new: Sequence[Box]) -> Iterator[np.ndarray]:
    """For each old box, its overlap with each new one: 0 where the label or the score differs."""
    ids: dict[str, int] = {}
    numbered = []
    for label, *rest in (*old, *new):
        label_id = ids.setdefault(label, len(ids))
        numbered.append((label_id, *rest))
    table = np.array(numbered, float).reshape(-1, 6)
    before, after = np.split(table, [len(old)])
    columns = np.ascontiguousarray(after.T)
    step = PAIRS_AT_ONCE // (len(new) + 1) + 1
    for first in range(0, len(old), step):
        block = before[first : first + step]
        rows = block.T[..., np.newaxis]
        overlap = overlap_matrix(block[:, 2:], after[:, 2:])
        # A classifier's boxes are empty, and so are equal without overlapping.
        same_edges = rows[2:] == columns[2:, np.newaxis]
        overlap[same_edges.all(axis=0)] = 1
        same_label = rows[0] == columns[0]
        score_change = np.abs(rows[1] - columns[1])
        overlap *= same_label & (score_change <= MAX_SCORE_CHANGE)
        yield from overlap
