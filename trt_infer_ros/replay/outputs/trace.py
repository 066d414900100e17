"""A timeline for Perfetto, in the Trace Event format.

A frame's start and end are measured. The node reports how long each stage took but not when it
began, so the stages are laid end to end, in the order that a frame passes them.
"""

import json
import math
from collections.abc import Iterator
from typing import Any

from trt_infer_ros.replay.recording import PATH, FrameLog, Recording

Event = dict[str, Any]


def trace(recording: Recording) -> Iterator[str]:
    """The file's text in pieces, since a long run has millions of events."""
    separator = '{"displayTimeUnit": "ms", "traceEvents": [\n'
    for pid, log in enumerate(recording.logs, start=1):
        for event in _events(log, recording.start_s):
            yield separator + json.dumps({"pid": pid} | event, separators=(",", ":"))
            separator = ",\n"
    yield "\n]}\n"


def _events(log: FrameLog, start_s: float) -> Iterator[Event]:
    yield _name("process_name", 0, f"{log.model} {log.topic}" if log.model else log.topic)
    yield _name("thread_name", 1, "unanswered")
    stages = log.stage_ms()
    places = log["place"]
    batch_sizes = log["batch_size"]
    tracks: list[int] = []  # when each is free: spans on one thread must nest, and frames overlap
    for row, (sent_s, latency) in enumerate(zip(log["sent_s"], log.latency_ms, strict=True)):
        start = round((sent_s - start_s) * 1e6)
        args = {"place": int(places[row])}
        if math.isnan(latency):
            yield {"ph": "i", "s": "t", "name": "unanswered", "tid": 1, "ts": start, "args": args}
            continue
        end = start + round(latency * 1e3)
        track = _free_track(tracks, start)
        tid = track + 2
        if track == len(tracks):
            tracks.append(0)
            yield _name("thread_name", tid, f"frames {track + 1}")
        tracks[track] = end
        if not math.isnan(batch_sizes[row]):
            args["batch_size"] = int(batch_sizes[row])
        yield _span("frame", tid, start, end) | {"args": args}
        stage_ms = {stage: float(stages[stage][row]) for stage in PATH}
        yield from _stage_spans(stage_ms, tid, start, end)


def _free_track(tracks: list[int], start_us: int) -> int:
    """The first track that is free at that time, or else the number of a new one."""
    for index, free_us in enumerate(tracks):
        if free_us <= start_us:
            return index
    return len(tracks)


def _stage_spans(
    stage_ms: dict[str, float], tid: int, start_us: int, end_us: int
) -> Iterator[Event]:
    elapsed_ms = 0.0
    at_us = start_us
    for stage, ms in stage_ms.items():
        if ms > 0:  # which NaN is not
            elapsed_ms += ms
            until_us = min(start_us + round(elapsed_ms * 1e3), end_us)
            if until_us > at_us:
                yield _span(stage, tid, at_us, until_us)
                at_us = until_us


def _span(name: str, tid: int, start_us: int, end_us: int) -> Event:
    return {"ph": "X", "name": name, "tid": tid, "ts": start_us, "dur": end_us - start_us}


def _name(kind: str, tid: int, name: str) -> Event:
    return {"ph": "M", "name": kind, "tid": tid, "args": {"name": name}}
