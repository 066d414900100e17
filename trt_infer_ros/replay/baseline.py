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


def require_same_bag(baseline: Report, bag: dict[str, Any]) -> None:
    """`bag` is the report's field of that name."""
    known, answered = baseline["bag"]["topics"], {c["topic"] for c in baseline["cameras"]}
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
    ways = [f"the frames were played {way(report)}, and in the baseline {way(baseline)}"]
    return (ways if way(report) != way(baseline) else []) + [
        f"{now['topic']!r} ran at {now['hz']:.1f} Hz, and in the baseline at {then['hz']:.1f} Hz"
        for now, then in _pairs(report, baseline)
        if now["hz"] and then["hz"] and abs(now["hz"] / then["hz"] - 1) > 0.1
    ]


def warnings_of_3d(report: Report, baseline: Report) -> list[str]:
    return [
        f"the baseline has no 3D results of {topic!r}, so they were not compared; save it again"
        for topic in report.get("detections_3d", {})
        if topic not in baseline.get("detections_3d", {})
    ]


def compare(report: Report, baseline: Report, limits: Limits) -> list[Check]:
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
    # Not p99: in a short run that is a single frame.
    figures = {p: (then["latency_ms"][p], now["latency_ms"][p]) for p in ("p50", "p95")}
    if any(None in pair for pair in figures.values()):
        return Check("baseline_latency", now["topic"], False, "one of the runs has no latency")
    worse = [p for p, (old, new) in figures.items() if new > old * (1 + allowed) + NOISE_MS]
    moves = (f"{p} went from {old:.2f} to {new:.2f} ms" for p, (old, new) in figures.items())
    message = f"{' and '.join(moves)}, {'over' if worse else 'within'} the {allowed:.0%} allowed"
    if worse and (growth := _growth(now, then, worse[0])):
        stage = max(growth, key=growth.__getitem__)
        message += f"; {stage} grew most, by {growth[stage]:.2f} ms"
    return Check("baseline_latency", now["topic"], not worse, message)


def _growth(now: dict[str, Any], then: dict[str, Any], percentile: str) -> dict[str, float]:
    new, old = now["stage_ms"] or {}, then["stage_ms"] or {}
    both = (stage for stage in PATH if stage in new and stage in old)
    return {stage: new[stage][percentile] - (old[stage][percentile] or 0) for stage in both}


def _detections(topic: str, report: Report, baseline: Report, allowed: float) -> Check:
    new, old = report["detections"][topic], baseline["detections"].get(topic, {})
    shared = [place for place in new if place in old]
    if not shared:
        return Check("baseline_detections", topic, False, "no frame was answered in both runs", 0)
    threshold = baseline["node"]["score_threshold"]
    before, after = (each.get("extras", {}).get(topic, {}) for each in (baseline, report))
    kinds = [
        sorted({name for frame in each.values() for name in frame}) for each in (before, after)
    ]
    if kinds[0] != kinds[1]:
        then, now = (" and ".join(each) or "only boxes" for each in kinds)
        message = f"the baseline has {then}, and this run has {now}"
        return Check("baseline_detections", topic, False, message, 0)

    def change_in(place: str) -> str | None:
        change = difference(old[place], new[place], threshold)
        if change or place not in before or place not in after:
            return change
        return extras.difference(before[place], after[place], _match(old[place], new[place])[0])

    changes = {place: change for place in shared if (change := change_in(place))}
    message = f"detections changed in {len(changes)} of {len(shared)} compared frames"
    if changes:
        message += "; in frame {}, {}".format(*next(iter(changes.items())))
    message += f"; the bag has {report['bag']['topics'][topic]['frames']}"
    passed = len(changes) / len(shared) <= allowed
    return Check("baseline_detections", topic, passed, message, len(shared))


def difference(old: Sequence[Box], new: Sequence[Box], threshold: float | None) -> str | None:
    """In words, the first box on either side that has no match of its own on the other."""
    if sorted(old, key=lambda box: -box[1]) == new:
        return None
    _, gone, spare = _match(old, new)
    for boxes, fate in ((gone, "is gone or has changed"), (spare, "is new")):
        for label, score, *edges in boxes:
            if threshold is None or abs(score - threshold) > BORDERLINE:
                return f"{label!r} ({score:.2f}) at {[round(edge) for edge in edges]} {fate}"
    return None


def _match(old: Sequence[Box], new: Sequence[Box]) -> tuple[extras.Pairs, list[Box], list[Box]]:
    """The pairs, the old boxes that are left over, and the new ones that are."""
    order = sorted(range(len(old)), key=lambda place: -old[place][1])
    free, pairs, gone = np.ones(len(new), bool), [], []
    for place, overlap in zip(order, _overlaps([old[place] for place in order], new), strict=True):
        overlap *= free
        if new and overlap[best := overlap.argmax()] >= MIN_OVERLAP:
            free[best] = False
            pairs.append((place, int(best), old[place]))
        else:
            gone.append(old[place])
    return pairs, gone, [new[index] for index in np.flatnonzero(free).tolist()]


def _overlaps(old: Sequence[Box], new: Sequence[Box]) -> Iterator[np.ndarray]:
    """For each old box, its overlap with each new one: 0 where the label or the score differs."""
    ids: dict[str, int] = {}
    numbered = [(ids.setdefault(label, len(ids)), *rest) for label, *rest in (*old, *new)]
    before, after = np.split(np.array(numbered, float).reshape(-1, 6), [len(old)])
    columns, step = np.ascontiguousarray(after.T), PAIRS_AT_ONCE // (len(new) + 1) + 1
    for first in range(0, len(old), step):
        block = before[first : first + step]
        rows = block.T[..., np.newaxis]
        overlap = overlap_matrix(block[:, 2:], after[:, 2:])
        # A classifier's boxes are empty, and so are equal without overlapping.
        overlap[(rows[2:] == columns[2:, np.newaxis]).all(axis=0)] = 1
        overlap *= (rows[0] == columns[0]) & (np.abs(rows[1] - columns[1]) <= MAX_SCORE_CHANGE)
        yield from overlap
