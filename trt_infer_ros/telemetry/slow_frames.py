"""A frame that took much longer than its camera's usual one, and why."""

from typing import NamedTuple

KEPT = 32  # of each camera's slow frames, for each model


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
