"""A frame that took much longer than its camera's usual one, and why."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

KEPT = 32  # of each camera's slow frames, for each model
KEPT_S = 300


class SlowFrame(NamedTuple):
    """A slow frame, the stage that grew, and the cause that the evidence shows."""

    model: str  # its name, if there are several
    topic: str
    stamp_ns: int
    at_ns: int  # when it was published, by the system clock
    total_ms: float  # for one that arrived late, with that delay
    usual_ms: float
    stage: str  # the one that grew most
    stage_ms: float
    cause: str  # one stable word, such as "not_scheduled" or "unknown"
    text: str  # the evidence, for people
    fix: str


def with_slow_frame(kept: Sequence[SlowFrame], frame: SlowFrame) -> list[SlowFrame]:
    """The slowest recent ones, so that many small delays do not push out a large one."""
    frames = [each for each in kept if each.at_ns > frame.at_ns - KEPT_S * 10**9]
    frames.append(frame)
    frames.sort(key=attrgetter("total_ms"), reverse=True)
    return frames[:KEPT]
