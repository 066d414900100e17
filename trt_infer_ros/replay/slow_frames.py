"""The report's part on slow frames, with the causes that the node has found."""

from collections.abc import Mapping, Sequence
from typing import Any


class SlowFrames:
    """One camera's slow frames: for each cause, their count and the slowest."""

    def __init__(self) -> None:
        self.by_cause: dict[str, dict[str, Any]] = {}

    def add(self, place: int, values: Mapping[str, str]) -> None:
        """`values` are those of the frame's message on ~/timing."""
        entry = {
            "count": 1,
            "place": place,
            "growth_ms": float(values.get("slow_by", 0)),
            "stage": values.get("slow_stage", ""),
            "text": values.get("cause_text", ""),
            "fix": values.get("cause_fix", ""),
        }
        _merge(self.by_cause, values["cause"], entry)


def slow_frame_figures(cameras: Sequence[SlowFrames]) -> dict[str, dict[str, Any]]:
    """The report's field `slow_frames`, with the commonest cause first."""
    by_cause: dict[str, dict[str, Any]] = {}
    for camera in cameras:
        for cause, entry in camera.by_cause.items():
            _merge(by_cause, cause, entry)
    return dict(sorted(by_cause.items(), key=lambda item: -item[1]["count"]))


def _merge(by_cause: dict[str, dict[str, Any]], cause: str, entry: dict[str, Any]) -> None:
    if earlier := by_cause.get(cause):
        slowest = max(earlier, entry, key=lambda each: each["growth_ms"])
        entry = slowest | {"count": earlier["count"] + entry["count"]}
    by_cause[cause] = entry
