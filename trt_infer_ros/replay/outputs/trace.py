"""A replay's timeline for Perfetto."""

import math
from collections.abc import Iterator
from itertools import chain

from trt_infer_ros.replay.recording import PATH, FrameLog, Recording
from trt_infer_ros.telemetry.trace_format import (
    Event,
    instant,
    span,
    stage_spans,
    title,
    trace_text,
)


def trace(recording: Recording) -> Iterator[str]:
    """The file's text in pieces."""
    cameras = [_events(log, pid, recording.start_s) for pid, log in enumerate(recording.logs, 1)]
    return trace_text(chain(*cameras))


def _events(log: FrameLog, pid: int, start_s: float) -> Iterator[Event]:
    unanswered = {"pid": pid, "tid": 1}
    yield title("process_name", f"{log.model} {log.topic}".lstrip(), {"pid": pid, "tid": 0})
    yield title("thread_name", "unanswered", unanswered)
    stages = log.stage_ms()
    places = log["place"]
    batch_sizes = log["batch_size"]
    tracks: list[int] = []  # when each is free: spans on one thread must nest, and frames overlap
    for row, (sent_s, latency) in enumerate(zip(log["sent_s"], log.latency_ms, strict=True)):
        start = round((sent_s - start_s) * 1e6)
        args = {"place": int(places[row])}
        if math.isnan(latency):
            yield instant("unanswered", unanswered, start, args)
            continue
        end = start + round(latency * 1e3)
        track = _free_track(tracks, start)
        ids = {"pid": pid, "tid": track + 2}
        if track == len(tracks):
            tracks.append(0)
            yield title("thread_name", f"frames {track + 1}", ids)
        tracks[track] = end
        if not math.isnan(batch_sizes[row]):
            args["batch_size"] = int(batch_sizes[row])
        yield span("frame", ids, start, end) | {"args": args}
        stage_ms = {stage: float(stages[stage][row]) for stage in PATH}
        yield from stage_spans(stage_ms, ids, start, end)


def _free_track(tracks: list[int], start_us: int) -> int:
    """The first track that is free at that time, or else the number of a new one."""
    for index, free_us in enumerate(tracks):
        if free_us <= start_us:
            return index
    return len(tracks)
