"""An incident's timeline for Perfetto, in the Trace Event format.

A frame's arrival and its result are measured. Between them, the stages are laid end to end.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from trt_infer_ros.incidents.contents import Answer, Contents
from trt_infer_ros.telemetry.stages import MEASURED, STAGES

Event = dict[str, Any]

GROUPS = ("cameras", "models", "devices")  # each is a process to Perfetto
ON_DEVICE = ("upload", "preprocess", "inference", "postprocess", "download")


class _Tracks:
    """Spans on one row must nest, so a track gets more rows where its spans overlap."""

    def __init__(self, start_ns: int) -> None:
        self.names: list[Event] = []
        self._start_ns = start_ns
        self._rows = defaultdict[tuple[str, str], list[Event]](list)
        self._free_us: dict[int, int] = {}

    def us(self, time_ns: int) -> int:
        return (time_ns - self._start_ns) // 1000

    def row(self, group: str, name: str, span_us: tuple[int, int] | None = None) -> Event:
        """The ids of a row that is free for that span; without one, of the track's first."""
        rows = self._rows[group, name]
        free = [row for row in rows if not span_us or self._free_us[row["tid"]] <= span_us[0]]
        if not free:
            row = {"pid": GROUPS.index(group) + 1, "tid": len(self._free_us) + 10}
            title = f"{name} ({len(rows) + 1})" if rows else name
            self.names.append({"ph": "M", "name": "thread_name", **row, "args": {"name": title}})
            self._free_us[row["tid"]] = 0
            rows.append(row)
            free.append(row)
        if span_us:
            self._free_us[free[0]["tid"]] = span_us[1]
        return free[0]


def trace_events(contents: Contents) -> Iterator[Event]:
    """A track for each camera, each model and each device."""
    times = [each.time_ns for each in contents.triggers]
    for items in (contents.pictures, contents.answers, contents.health):
        times += [each.time_ns for each in items[:1]]
    tracks = _Tracks(min(times))
    for pid, group in enumerate(GROUPS, start=1):
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": group}}
    for camera in contents.cameras:
        tracks.row("cameras", camera.image)
    places = contents.places()
    for picture in contents.pictures:
        row = tracks.row("cameras", contents.cameras[picture.camera].image)
        args = {"frame": places[picture.camera, picture.time_ns], "exact": picture.is_exact}
        yield _instant("frame", row, tracks.us(picture.time_ns), args)
    for change in contents.health:
        row = tracks.row("cameras", contents.cameras[change.camera].image)
        word = change.message.partition(":")[0]
        args = {"model": change.model, "message": change.message}
        yield _instant(f"health: {word}", row, tracks.us(change.time_ns), args)
    for answer in contents.answers:
        place = places.get((answer.camera, answer.time_ns))
        yield from _answer_events(answer, contents.cameras[answer.camera].image, place, tracks)
    for trigger in contents.triggers:
        row = tracks.row("cameras", "triggers")
        yield _instant(trigger.rule, row, tracks.us(trigger.time_ns), {"text": trigger.text})
    yield from tracks.names


def _answer_events(
    answer: Answer, topic: str, place: int | None, tracks: _Tracks
) -> Iterator[Event]:
    model = answer.model or "model"
    start_us = tracks.us(answer.time_ns)
    end_us = start_us + round(answer.stage_ms["total"] * 1e3)
    row = tracks.row("models", model, (start_us, end_us))
    name = topic
    args = {"topic": topic, "frame": place, "late": answer.is_late}
    if slow := answer.slow:
        name = f"slow: {slow.cause}"
        args |= {"stage": slow.stage, "usual_ms": slow.usual_ms, "why": slow.text, "fix": slow.fix}
    yield _span(name, row, start_us, end_us) | {"args": args}

    steps = [stage for stage in answer.stage_ms if stage not in STAGES]
    on_device = []
    at_us = start_us
    for stage in (*MEASURED[:-1], *steps, "publish", "other"):
        until_us = min(at_us + round(answer.stage_ms.get(stage, 0.0) * 1e3), end_us)
        if until_us <= at_us:
            continue
        yield _span(stage, row, at_us, until_us)
        if stage in ON_DEVICE:
            on_device += [at_us, until_us]
        at_us = until_us
    if on_device:
        span_us = (on_device[0], on_device[-1])
        row = tracks.row("devices", answer.device, span_us)
        args = {"topic": topic, "frame": place, "batch_size": answer.batch_size}
        yield _span(model, row, *span_us) | {"args": args}


def _span(name: str, row: Event, start_us: int, end_us: int) -> Event:
    return {"ph": "X", "name": name, **row, "ts": start_us, "dur": end_us - start_us}


def _instant(name: str, row: Event, at_us: int, args: Event) -> Event:
    return {"ph": "i", "s": "t", "name": name, **row, "ts": at_us, "args": args}
