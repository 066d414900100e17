"""Checks that a saved report has the fields that are read from a baseline."""

from typing import Any

_NUMBER = int | float
_MAYBE = int | float | None
_MAX_NUMBER = 1e39  # above any float32, and so any box
_PERCENTILES = {"p50": _MAYBE, "p95": _MAYBE}
# A key of `str` stands for every key, and a tuple for a fixed row.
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
_OPTIONAL: dict[str, Any] = {"extras": {}, "detections_3d": {}}


def malformed_part(report: dict[str, Any]) -> str | None:
    """The name of the first part of `report` that is missing or has the wrong shape."""
    if report["format_version"] == 1 and "models" not in report:
        return _first_fault(_OPTIONAL | report, _SHAPE, "the report")
    models = report.get("models")
    if not models or not isinstance(models, dict):
        return "'models'"
    for name, own in models.items():
        if not isinstance(own, dict):
            return repr(name)
        if fault := _first_fault(_OPTIONAL | own, _SHAPE, "the report"):
            return f"{fault} of {name!r}"
    return None


def _first_fault(value: Any, shape: Any, where: str) -> str | None:
    parts: list[tuple[Any, Any, str]] = []  # each with its value, its shape and its name
    if isinstance(shape, dict) and isinstance(value, dict):
        keys = value if str in shape else shape
        for key in keys:
            inner_shape = shape.get(key) or shape[str]
            parts.append((value.get(key, ...), inner_shape, repr(key)))
    elif isinstance(shape, list) and isinstance(value, list):
        for item in value:
            parts.append((item, shape[0], where))
    elif isinstance(shape, tuple) and isinstance(value, list) and len(value) == len(shape):
        for item, item_shape in zip(value, shape, strict=True):
            parts.append((item, item_shape, where))
    elif not _fits(value, shape, where):
        return where
    for part in parts:
        if fault := _first_fault(*part):
            return fault
    return None


def _fits(value: Any, shape: Any, where: str) -> bool:
    """For a value that is not looked into."""
    if isinstance(shape, dict | list | tuple):
        return value is None and where == "'stage_ms'"  # a detector need not report its stages
    if isinstance(value, int | float) and not abs(value) < _MAX_NUMBER:
        return False  # JSON readers accept NaN, and integers that no float can hold
    return isinstance(value, shape)
