"""The JSON report. Users keep these as baselines, so a field is never removed or redefined."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import numpy as np

from trt_infer_ros import __version__
from trt_infer_ros.errors import SetupError
from trt_infer_ros.replay.pace import Pace
from trt_infer_ros.replay.recording import ALL_STAGES, PATH, FrameLog, Recording
from trt_infer_ros.replay.source import BagCamera
from trt_infer_ros.telemetry.stats import PERCENTILES, percentiles

FORMAT_VERSION = 1
SLOWEST_SHARE = 0.05
MAX_BYTES = 512 << 20  # of a report that is read
Report = dict[str, Any]
_FIX = "Save one with 'trt-infer replay BAG --report FILE'."


def make_report(
    recording: Recording, sources: Sequence[BagCamera], pace: Pace, node: dict[str, Any]
) -> Report:
    """Everything that was measured, with None for the unknown. It passes only once it is judged."""
    logs = recording.logs
    cameras = [
        {"topic": t.topic} | _figures([t]) | _rate_and_jitter(t) | _figures_3d(t) for t in logs
    ]
    jitters = [each["jitter_ms"] for each in cameras if each["jitter_ms"] is not None]
    devices = {
        status.name.partition(": ")[2]: dict(status.values)
        for status in recording.statuses
        if "batches" in status.values
    }
    measured = {
        "cpu_percent": recording.cpu_percent,
        "memory_mib": recording.memory_mib,
        "score_threshold": recording.score_threshold,
    }
    rounded = {key: None if value is None else round(value, 3) for key, value in measured.items()}
    return (
        {
            "format_version": FORMAT_VERSION,
            "passed": False,
            "checks": [],
            "advice": [],
            "warnings": recording.warnings,
            **_figures(logs),
            "jitter_ms": max(jitters, default=None),
            "cameras": cameras,
            "max_rate": None,
            "bag": describe_bag(sources),
            "pace": asdict(pace),
            "shared_frames": recording.shared_frames,
            "node": node | rounded | {"devices": devices or None},
            "version": __version__,
            "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "detections": {
                log.topic: {str(place): boxes for place, boxes in sorted(log.detections.items())}
                for log in logs
            },
        }
        | _extras(logs)
        | _detections_3d(logs)
    )


def _figures_3d(log: FrameLog) -> dict[str, Any]:
    if not (located := log.located):
        return {}
    return {
        "answered_in_3d": log.answered_in_3d,
        "sent_without_depth": int(np.count_nonzero(log["has_depth"] == 0)),
        "failures_3d": located.failures,
        "status_3d": located.complaint if log.answered_in_3d < log.answered else None,
        "frame_3d": located.frame,
    }


def _detections_3d(logs: Sequence[FrameLog]) -> dict[str, Any]:
    kept = {}
    for log in logs:
        if log.located:
            frames = sorted(log.located.boxes.items())
            kept[log.topic] = {str(place): boxes for place, boxes in frames}
    return {"detections_3d": kept} if kept else {}


def _extras(logs: Sequence[FrameLog]) -> dict[str, Any]:
    kept = {
        log.topic: {str(place): each for place, each in sorted(log.extras.items())} for log in logs
    }
    return {"extras": kept} if any(kept.values()) else {}


def describe_bag(sources: Sequence[BagCamera]) -> dict[str, Any]:
    topics = {
        each.topic.name: {
            "type": each.topic.type,
            "frames": each.topic.count,
            "fingerprint": each.fingerprint,
        }
        for each in sources
    }
    return {"path": str(sources[0].bag.path), "topics": topics}


def _figures(logs: Sequence[FrameLog]) -> dict[str, Any]:
    sent, answered = sum(map(len, logs)), sum(log.answered for log in logs)
    latency = np.concatenate([log.latency_ms for log in logs])
    by_log = [log.stage_ms() for log in logs]
    stages = {stage: np.concatenate([ms[stage] for ms in by_log]) for stage in ALL_STAGES}
    batches = _known(np.concatenate([log["batch_size"] for log in logs]))
    return {
        "sent": sent,
        "answered": answered,
        "loss": (sent - answered) / sent if sent else None,
        **_node_counts(logs),
        "latency_ms": _percentiles(latency),
        "stage_ms": {s: _percentiles(ms) for s, ms in stages.items() if len(_known(ms))} or None,
        "breakdown_ms": _breakdown(latency, stages),
        "mean_batch_size": round(float(batches.mean()), 2) if len(batches) else None,
        "slip_ms": _percentiles(np.concatenate([t["sent_s"] - t["due_s"] for t in logs]) * 1e3),
    }


def _node_counts(logs: Sequence[FrameLog]) -> dict[str, Any]:
    total: Counter[str] = Counter()
    for log in logs:
        counters = log.counters
        # Counts that cannot be are those of a node that restarted, or that others feed too.
        if counters is None or not log.answered <= counters["received"] <= len(log):
            return dict.fromkeys(("received", "lost_in_transport", "dropped_by_node", "dropped"))
        total.update(counters)
    dropped = {k[len("dropped_") :]: n for k, n in total.items() if k.startswith("dropped_") and n}
    return {
        "received": total["received"],
        "lost_in_transport": sum(map(len, logs)) - total["received"],
        "dropped_by_node": sum(dropped.values()),
        "dropped": dropped,
    }


def _rate_and_jitter(log: FrameLog) -> dict[str, float | None]:
    due, steps = log["due_s"], np.abs(np.diff(_known(log.latency_ms)))
    span = float(due[-1] - due[0]) if len(due) else 0.0
    return {
        "hz": round((len(due) - 1) / span, 3) if span else None,
        "jitter_ms": round(float(steps.mean()), 3) if len(steps) else None,
    }


def _breakdown(latency: np.ndarray, stages: dict[str, np.ndarray]) -> dict[str, Any] | None:
    """Means, because percentiles do not add up."""
    timed = np.flatnonzero(~np.isnan(stages["to_node"]))
    if not len(timed):
        return None
    slowest = timed[np.argsort(latency[timed])[-int(np.ceil(SLOWEST_SHARE * len(timed))) :]]
    return {
        name: {stage: round(float(np.nan_to_num(stages[stage][rows]).mean()), 3) for stage in PATH}
        for name, rows in (("mean", timed), ("slowest", slowest))
    }


def _percentiles(values: np.ndarray) -> dict[str, float | None]:
    if not len(known := _known(values)):
        return dict.fromkeys(PERCENTILES)
    return {name: round(ms, 3) for name, ms in percentiles(known).items()}


def _known(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)]


def as_json(report: Report) -> str:
    """Indented, but with a frame's detections on one line: a number to a line triples the size."""
    long = [key for key in ("detections", "detections_3d", "extras") if key in report]
    head = {key: value for key, value in report.items() if key not in long}
    opening = json.dumps(head, indent=2, allow_nan=False).removesuffix("\n}")
    parts = (f'  "{key}": {{\n{_by_frame(report[key])}\n  }}' for key in long)
    return ",\n".join([opening, *parts]) + "\n}\n"


def _by_frame(cameras: dict[str, dict[str, Any]]) -> str:
    return ",\n".join(
        f"    {json.dumps(topic)}: {{\n"
        + ",\n".join(f'      "{place}": {json.dumps(each)}' for place, each in frames.items())
        + "\n    }"
        for topic, frames in cameras.items()
    )


def read_report(path: Path) -> Report:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise SetupError(
                f"{path} is not a replay report: it is over {MAX_BYTES >> 20} MiB.\n{_FIX}"
            )
        report = json.loads(data)
    except OSError as error:
        raise SetupError(f"cannot read the report {path}: {error.strerror}.\n{_FIX}") from error
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not JSON: {error}.\n{_FIX}") from error
    version = report.get("format_version") if isinstance(report, dict) else None
    if type(version) is not int or version < 1:
        raise SetupError(f"{path} is not a replay report: it has no format_version.\n{_FIX}")
    if version > FORMAT_VERSION:
        raise SetupError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}.\n"
            "Update trt_infer_ros, or save the report again with this release."
        )
    if fault := _malformed_part({"extras": {}, "detections_3d": {}} | report, _SHAPE, "the report"):
        raise SetupError(f"{path} is damaged: {fault} is missing or malformed.\n{_FIX}")
    return report


# What a baseline is read for. A key of `str` stands for every key, and a tuple for a fixed row.
_NUMBER, _MAYBE = int | float, int | float | None
_MAX_NUMBER = 1e39  # above any float32, and so any box
_PERCENTILES = {"p50": _MAYBE, "p95": _MAYBE}
_SHAPE = {
    "bag": {"path": str, "topics": {str: {"fingerprint": str}}},
    "cameras": [
        {"topic": str, "hz": _MAYBE, "latency_ms": _PERCENTILES, "stage_ms": {str: _PERCENTILES}}
    ],
    "node": {"score_threshold": _MAYBE},
    "detections": {str: {str: [(str, *[_NUMBER] * 5)]}},
    "detections_3d": {str: {str: [(str, *[_NUMBER] * 7)]}},
    "extras": {str: {str: {str: {"dtype": str, "shape": [int], "data": str}}}},
}


def _malformed_part(value: Any, shape: Any, where: str) -> str | None:
    """The name of the first part of `value` that does not have its shape."""
    if isinstance(shape, dict) and isinstance(value, dict):
        keys = value if str in shape else shape
        parts = [(value.get(key, ...), shape.get(key) or shape[str], repr(key)) for key in keys]
    elif isinstance(shape, list) and isinstance(value, list):
        parts = [(each, shape[0], where) for each in value]
    elif isinstance(shape, tuple) and isinstance(value, list) and len(value) == len(shape):
        parts = [(*pair, where) for pair in zip(value, shape, strict=True)]
    elif isinstance(shape, dict | list | tuple):
        return None if value is None and where == "'stage_ms'" else where
    elif isinstance(value, int | float) and not abs(value) < _MAX_NUMBER:
        return where  # JSON readers accept NaN, and integers that no float can hold
    else:
        return None if isinstance(value, shape) else where
    return next(filter(None, (_malformed_part(*part) for part in parts)), None)
