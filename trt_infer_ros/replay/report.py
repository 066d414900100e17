"""The JSON report. Users keep these as baselines, so a field is never removed or redefined."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime, timezone
from pathlib import Path
from textwrap import indent
from typing import Any

import numpy as np

from trt_infer_ros import __version__
from trt_infer_ros.errors import SetupError
from trt_infer_ros.replay.pace import Pace
from trt_infer_ros.replay.recording import ALL_STAGES, PATH, FrameLog, Recording
from trt_infer_ros.replay.report_shape import malformed_part
from trt_infer_ros.replay.slow_frames import slow_frame_figures
from trt_infer_ros.replay.source import BagCamera
from trt_infer_ros.telemetry.timeline import PERCENTILES, percentiles

FORMAT_VERSION = 1  # of one model's report
OVERALL_VERSION = 2  # of the report that holds one of those for each of several models
SLOWEST_SHARE = 0.05
MAX_BYTES = 512 << 20  # of a report that is read
Report = dict[str, Any]
_FIX = "Save one with 'trt-infer replay BAG --report FILE'."


def make_report(
    recording: Recording, sources: Sequence[BagCamera], pace: Pace, node: dict[str, Any]
) -> Report:
    """Everything that was measured, with None for the unknown. It passes only once it is judged."""
    logs = recording.logs
    cameras = [_camera_figures(log) for log in logs]
    jitters = [each["jitter_ms"] for each in cameras if each["jitter_ms"] is not None]
    report: Report = {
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
        "node": node | _node_figures(recording),
        "version": __version__,
        "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "detections": {log.topic: _by_place(log.detections) for log in logs},
    }
    extras = {}
    detections_3d = {}
    for log in logs:
        extras[log.topic] = _by_place(log.extras)
        if log.located:
            detections_3d[log.topic] = _by_place(log.located.boxes)
    if any(extras.values()):
        report["extras"] = extras
    if detections_3d:
        report["detections_3d"] = detections_3d
    return report


def _figures_3d(log: FrameLog) -> dict[str, Any]:
    located = log.located
    if not located:
        return {}
    return {
        "answered_in_3d": log.answered_in_3d,
        "sent_without_depth": int(np.count_nonzero(log["has_depth"] == 0)),
        "failures_3d": located.failures,
        "status_3d": located.complaint if log.answered_in_3d < log.answered else None,
        "frame_3d": located.frame,
    }


def _camera_figures(log: FrameLog) -> dict[str, Any]:
    figures = {"topic": log.topic, **_figures([log]), **_rate_and_jitter(log), **_figures_3d(log)}
    if log.has_deadline:
        counted = (log.counters or {}).get("late", 0)  # which holds even if a timing is lost
        figures["late"] = max(log.late.total(), counted)
        figures["waited_for"] = {model: count for model, count in log.late.most_common() if model}
    if log.failure:
        figures["failure"] = log.failure
    return figures


def by_model(report: Report) -> dict[str, Report]:
    """The format 1 report of each model. An only model may have no name."""
    return report.get("models") or {"": report}


def _node_figures(recording: Recording) -> dict[str, Any]:
    devices = {}
    for status in recording.statuses:
        if "batches" in status.values:
            device = status.name.partition(": ")[2]
            devices[device] = dict(status.values)
    return {
        "cpu_percent": _rounded(recording.cpu_percent),
        "memory_mib": _rounded(recording.memory_mib),
        "score_threshold": _rounded(recording.score_threshold),
        "devices": devices or None,
    }


def _by_place(frames: dict[int, Any]) -> dict[str, Any]:
    """In the bag's order, and with text for keys, as JSON needs."""
    return {str(place): frames[place] for place in sorted(frames)}


def describe_bag(sources: Sequence[BagCamera]) -> dict[str, Any]:
    """The report's field `bag`, by which a baseline is known to be of the same frames."""
    topics = {}
    for source in sources:
        topics[source.topic.name] = {
            "type": source.topic.type,
            "frames": source.topic.count,
            "fingerprint": source.fingerprint,
        }
    return {"path": str(sources[0].bag.path), "topics": topics}


def _figures(logs: Sequence[FrameLog]) -> dict[str, Any]:
    sent = sum(map(len, logs))
    answered = sum(log.answered for log in logs)
    latency = np.concatenate([log.latency_ms for log in logs])
    by_log = [log.stage_ms() for log in logs]
    stages = {}
    stage_percentiles = {}
    for stage in ALL_STAGES:
        stages[stage] = np.concatenate([ms[stage] for ms in by_log])
        if len(_known(stages[stage])):
            stage_percentiles[stage] = _percentiles(stages[stage])
    batch_sizes = np.concatenate([log["batch_size"] for log in logs])
    slip_s = np.concatenate([log["sent_s"] - log["due_s"] for log in logs])
    return {
        "sent": sent,
        "answered": answered,
        "loss": (sent - answered) / sent if sent else None,
        **_node_counts(logs),
        "latency_ms": _percentiles(latency),
        "stage_ms": stage_percentiles or None,
        "breakdown_ms": _breakdown(latency, stages),
        "slow_frames": slow_frame_figures([log.slow for log in logs]),
        "mean_batch_size": _mean(_known(batch_sizes), digits=2),
        "slip_ms": _percentiles(slip_s * 1e3),
    }


def _node_counts(logs: Sequence[FrameLog]) -> dict[str, Any]:
    total: Counter[str] = Counter()
    for log in logs:
        counters = log.counters
        # Counts that cannot be are those of a node that restarted, or that others feed too.
        if counters is None or not log.answered <= counters["received"] <= len(log):
            return dict.fromkeys(("received", "lost_in_transport", "dropped_by_node", "dropped"))
        total.update(counters)
    dropped = {}
    for key, count in total.items():
        if key.startswith("dropped_") and count:
            dropped[key.removeprefix("dropped_")] = count
    return {
        "received": total["received"],
        "lost_in_transport": sum(map(len, logs)) - total["received"],
        "dropped_by_node": sum(dropped.values()),
        "dropped": dropped,
    }


def _rate_and_jitter(log: FrameLog) -> dict[str, float | None]:
    due = log["due_s"]
    hz = None
    if len(due) and due[-1] != due[0]:
        span_s = float(due[-1] - due[0])
        hz = round((len(due) - 1) / span_s, 3)
    steps = np.diff(_known(log.latency_ms))
    return {"hz": hz, "jitter_ms": _mean(np.abs(steps), digits=3)}


def _breakdown(latency: np.ndarray, stages: dict[str, np.ndarray]) -> dict[str, Any] | None:
    """Means, because percentiles do not add up."""
    timed = np.flatnonzero(~np.isnan(stages["to_node"]))
    if not len(timed):
        return None
    by_latency = timed[np.argsort(latency[timed])]
    slow_frames = math.ceil(SLOWEST_SHARE * len(timed))
    slowest = by_latency[-slow_frames:]
    return {"mean": _stage_means(stages, timed), "slowest": _stage_means(stages, slowest)}


def _stage_means(stages: dict[str, np.ndarray], rows: np.ndarray) -> dict[str, float | None]:
    means = {}
    for stage in PATH:
        ms = np.nan_to_num(stages[stage][rows])
        means[stage] = _mean(ms, digits=3)
    return means


def _mean(values: np.ndarray, *, digits: int) -> float | None:
    if not len(values):
        return None
    return round(float(values.mean()), digits)


def _rounded(value: float | None) -> float | None:
    if value is None:
        return None
    return round(value, 3)


def _percentiles(values: np.ndarray) -> dict[str, float | None]:
    known = _known(values)
    if not len(known):
        return dict.fromkeys(PERCENTILES)
    return {name: round(ms, 3) for name, ms in percentiles(known).items()}


def _known(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)]


def as_json(report: Report) -> str:
    """Indented, but with a frame's detections on one line: a number to a line triples the size."""
    head = dict(report)
    long_parts = []
    if "models" in head:
        blocks = []
        for model, own in head.pop("models").items():
            blocks.append(f"{json.dumps(model)}: {as_json(own).rstrip()}")
        body = indent(",\n".join(blocks), "    ")
        long_parts.append(f'  "models": {{\n{body}\n  }}')
    for key in ("detections", "detections_3d", "extras"):
        if key in head:
            frames = _by_frame(head.pop(key))
            long_parts.append(f'  "{key}": {{\n{frames}\n  }}')
    opening = json.dumps(head, indent=2, allow_nan=False).removesuffix("\n}")
    return ",\n".join([opening, *long_parts]) + "\n}\n"


def _by_frame(cameras: dict[str, dict[str, Any]]) -> str:
    blocks = []
    for topic, frames in cameras.items():
        lines = [f'      "{place}": {json.dumps(each)}' for place, each in frames.items()]
        body = ",\n".join(lines)
        blocks.append(f"    {json.dumps(topic)}: {{\n{body}\n    }}")
    return ",\n".join(blocks)


def read_report(path: Path) -> Report:
    """A saved report, checked to have all that a baseline needs."""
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
    version = None
    if isinstance(report, dict):
        version = report.get("format_version")
    if type(version) is not int or version < 1:
        raise SetupError(f"{path} is not a replay report: it has no format_version.\n{_FIX}")
    if version > OVERALL_VERSION:
        raise SetupError(
            f"{path} has format version {version}, "
            f"and this release reads up to {OVERALL_VERSION}.\n"
            "Update trt_infer_ros, or save the report again with this release."
        )
    if fault := malformed_part(report):
        raise SetupError(f"{path} is damaged: {fault} is missing or malformed.\n{_FIX}")
    return report
