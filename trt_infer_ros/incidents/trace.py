"""An incident's timeline for Perfetto."""

from collections import defaultdict
from collections.abc import Iterator

from trt_infer_ros.incidents.contents import Contents, FrameResult
from trt_infer_ros.telemetry.causes import GPU_STAGES
from trt_infer_ros.telemetry.stages import MEASURED, STAGES
from trt_infer_ros.telemetry.trace_format import Event, instant, span, stage_spans, title

GROUPS = ("cameras", "models", "devices")  # each is a process to Perfetto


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
            if rows:
                name += f" ({len(rows) + 1})"
            self.names.append(title("thread_name", name, row))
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
        yield title("process_name", group, {"pid": pid})
    for camera in contents.cameras:
        tracks.row("cameras", camera.image)
    places = contents.places()
    for picture in contents.pictures:
        row = tracks.row("cameras", contents.cameras[picture.camera].image)
        args: Event = {"frame": places[picture.camera, picture.time_ns], "exact": picture.is_exact}
        yield instant("frame", row, tracks.us(picture.time_ns), args)
    for change in contents.health:
        row = tracks.row("cameras", contents.cameras[change.camera].image)
        word = change.message.partition(":")[0]
        args = {"model": change.model, "message": change.message}
        yield instant(f"health: {word}", row, tracks.us(change.time_ns), args)
    for answer in contents.answers:
        place = places.get((answer.camera, answer.time_ns))
        yield from _answer_events(answer, contents.cameras[answer.camera].image, place, tracks)
    for trigger in contents.triggers:
        row = tracks.row("cameras", "triggers")
        yield instant(trigger.rule, row, tracks.us(trigger.time_ns), {"text": trigger.text})
    yield from tracks.names


def _answer_events(
    answer: FrameResult, topic: str, place: int | None, tracks: _Tracks
) -> Iterator[Event]:
    model = answer.model or "model"
    start_us = tracks.us(answer.time_ns)
    end_us = start_us + round(answer.stage_ms["total"] * 1e3)
    row = tracks.row("models", model, (start_us, end_us))
    name = topic
    args: Event = {"topic": topic, "frame": place, "late": answer.is_late}
    if slow := answer.slow:
        name = f"slow: {slow.cause}"
        args |= {"stage": slow.stage, "usual_ms": slow.usual_ms, "why": slow.text, "fix": slow.fix}
    yield span(name, row, start_us, end_us) | {"args": args}

    steps = [stage for stage in answer.stage_ms if stage not in STAGES]
    order = (*MEASURED[:-1], *steps, "publish", "other")
    stage_ms = {stage: answer.stage_ms.get(stage, 0.0) for stage in order}
    stages = list(stage_spans(stage_ms, row, start_us, end_us))
    yield from stages
    if on_device := [each for each in stages if each["name"] in GPU_STAGES]:
        span_us = (on_device[0]["ts"], on_device[-1]["ts"] + on_device[-1]["dur"])
        row = tracks.row("devices", answer.device, span_us)
        args = {"topic": topic, "frame": place, "batch_size": answer.batch_size}
        yield span(model, row, *span_us) | {"args": args}
