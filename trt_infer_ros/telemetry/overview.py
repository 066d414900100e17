"""What a node tells `trt-infer top` once a second, and its form as JSON."""

import json
from dataclasses import dataclass, is_dataclass
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

from trt_infer_ros.telemetry.machine.usage import DeviceUsage

TOPIC = "overview"  # under the node's name
VERSION = 1  # it rises only when an older `top` would misread the message
_LONGEST_TEXT = 2000
_LARGEST_NUMBER = 2**64


@dataclass
class CameraOverview:
    """One model's work on one camera, over the last few seconds."""

    topic: str
    health: str
    level: int
    message: str
    received_hz: float
    published_hz: float
    lost_percent: float  # of the frames that were sent
    dropped_percent: float  # of those that were received, apart from what max_rate_hz skips
    p50_ms: dict[str, float]  # by stage
    p99_ms: dict[str, float]
    last_second_max_ms: dict[str, float]


@dataclass
class ModelOverview:
    """One of a node's models."""

    name: str  # empty if the node has only one
    file: str
    devices: list[str]
    trouble: str  # that it is loading, or has failed
    cameras: list[CameraOverview]


@dataclass
class SlowFrameOverview:
    """A `SlowFrame`, with an age in place of a time, since two computers' clocks may differ."""

    model: str
    topic: str
    stamp_ns: int
    age_s: float
    total_ms: float
    usual_ms: float
    stage: str
    stage_ms: float
    cause: str
    text: str
    fix: str


@dataclass
class NodeOverview:
    """One message."""

    name: str  # in full
    host: str
    pid: int
    state: str  # unconfigured, inactive or active
    models: list[ModelOverview]
    devices: list[DeviceUsage]
    slow_frames: list[SlowFrameOverview]  # the slowest first


def write_overview(overview: NodeOverview) -> str:
    return json.dumps({"version": VERSION, **vars(overview)}, default=vars, separators=(",", ":"))


def read_overview(text: str) -> NodeOverview:
    """Raises ValueError for anything else: any program may publish on the topic."""
    try:
        document = json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(document, dict) or document.get("version") != VERSION:
        raise ValueError(f"it is not of version {VERSION}")
    overview: NodeOverview = _checked(document, NodeOverview)
    return overview


_fields_of = cache(get_type_hints)


def _checked(value: Any, kind: Any) -> Any:
    """The value as that type. Fields that a later release has added are left out."""
    container = get_origin(kind)
    inner = get_args(kind)
    if type(None) in inner:
        if value is None:
            return None
        return _checked(value, inner[0])
    if container is list and isinstance(value, list):
        return [_checked(each, inner[0]) for each in value]
    if container is dict and isinstance(value, dict):
        return {_checked(key, str): _checked(each, inner[1]) for key, each in value.items()}
    if isinstance(value, dict) and not container and is_dataclass(kind):
        return _checked_fields(value, kind)
    if kind is str and isinstance(value, str):
        return value[:_LONGEST_TEXT]
    if kind in (int, float) and isinstance(value, int | float) and abs(value) < _LARGEST_NUMBER:
        return kind(value)
    raise ValueError("a field is missing, or of the wrong type")


def _checked_fields(document: dict[str, Any], kind: Any) -> Any:
    fields = {}
    for name, field_kind in _fields_of(kind).items():
        fields[name] = _checked(document.get(name), field_kind)
    return kind(**fields)
