"""The Trace Event format, which Perfetto opens.

A frame's start and end are measured. Of a stage only the length is known, so the stages are laid
end to end, in the order that a frame passes them.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

Event = dict[str, Any]


def trace_text(events: Iterable[Event]) -> Iterator[str]:
    """The file's text in pieces, since a long run has millions of events."""
    yield '{"displayTimeUnit": "ms", "traceEvents": ['
    separator = "\n"
    for event in events:
        yield separator + json.dumps(event, separators=(",", ":"))
        separator = ",\n"
    yield "\n]}\n"


def title(kind: str, name: str, row: Event) -> Event:
    """`kind` is process_name or thread_name. A `row` has the `pid` and `tid` of a track."""
    return {"ph": "M", "name": kind, **row, "args": {"name": name}}


def span(name: str, row: Event, start_us: int, end_us: int) -> Event:
    return {"ph": "X", "name": name, **row, "ts": start_us, "dur": end_us - start_us}


def instant(name: str, row: Event, at_us: int, args: Event) -> Event:
    return {"ph": "i", "s": "t", "name": name, **row, "ts": at_us, "args": args}


def stage_spans(
    stage_ms: Mapping[str, float], row: Event, start_us: int, end_us: int
) -> Iterator[Event]:
    elapsed_ms = 0.0
    at_us = start_us
    for stage, ms in stage_ms.items():
        if ms > 0:  # which NaN is not
            elapsed_ms += ms
            until_us = min(start_us + round(elapsed_ms * 1e3), end_us)
            if until_us > at_us:
                yield span(stage, row, at_us, until_us)
                at_us = until_us
