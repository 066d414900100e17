"""The limits that a run is held to, and their checks. What was not measured never passes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

from trt_infer_ros.errors import SettingsError, did_you_mean
from trt_infer_ros.replay.pace import STALL_S
from trt_infer_ros.replay.recording import ALL_STAGES
from trt_infer_ros.telemetry.stages import MEASURED

SMALLEST_SLIP_LIMIT_MS = 20.0  # any busy scheduler is this late now and then
MAX_SCORE_CHANGE = 0.2  # of an object, against its baseline
BORDERLINE = 0.05  # an object this near the score threshold comes and goes with rounding


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Each holds for every camera on its own, so that good cameras cannot hide a bad one."""

    max_p99_ms: float | None = None
    max_loss: float = 0.01  # of the frames, and of their 3D results
    max_stage_ms: Mapping[str, float] = field(default_factory=dict)  # at the 99th percentile
    max_slip_ms: float | None = None  # None is one frame period
    max_regression: float = 0.2
    max_changed: float = 0.0
    max_late: float = 0.01  # of the results of a model that has a deadline_ms

    def __post_init__(self) -> None:
        for stage in self.max_stage_ms:
            if stage not in ALL_STAGES:
                raise SettingsError(
                    f"there is no stage '{stage}'.{did_you_mean(stage, ALL_STAGES)}\n"
                    f"Use one of {', '.join(ALL_STAGES)}."
                )


class Check(NamedTuple):
    """The outcome of holding one camera to one limit."""

    key: str  # stable across releases; the wording is not
    camera: str
    passed: bool
    message: str
    compared_frames: int | None = None  # of a comparison with a baseline's detections

    def as_dict(self) -> dict[str, object]:
        """The check as the report stores it."""
        entry: dict[str, object] = {"name": f"{self.key} {self.camera}", **self._asdict()}
        if self.compared_frames is None:
            del entry["compared_frames"]
        return entry


def check_camera(camera: dict[str, Any], limits: Limits) -> Iterator[Check]:
    """Holds one entry of a report's `cameras` to every limit."""
    topic = camera["topic"]
    sent = camera["sent"]
    answered = camera["answered"]
    message = f"{answered} of {sent} frames were answered"
    if not answered and (camera["dropped"] or {}).keys() == {"rate_limited"}:
        message += ": max_rate_hz skipped them, so play for longer with --duration"
    yield Check("answered", topic, answered > 0, message)
    if "failure" in camera:
        yield Check("running", topic, False, f"the model has stopped: {camera['failure']}")
    if not sent:
        return
    yield _pace(camera, limits.max_slip_ms)
    yield _loss(camera, limits.max_loss)
    if "answered_in_3d" in camera:
        yield _loss_3d(camera, limits.max_loss)
    if "late" in camera:
        yield _deadline(camera, limits.max_late)
    if limits.max_p99_ms is not None:
        yield _within("latency", topic, "latency", camera["latency_ms"], limits.max_p99_ms)
    for stage, limit in limits.max_stage_ms.items():
        yield _stage(camera, stage, limit)


def _stage(camera: dict[str, Any], stage: str, limit: float) -> Check:
    key = f"stage_{stage}"
    stages = camera["stage_ms"] or {}
    # The node reports 0 for a stage that no frame passes, such as `upload` on the CPU.
    present = []
    for name, spread in stages.items():
        if name not in MEASURED or spread["max"]:
            present.append(name)
    if stage in stages and stage not in present:
        message = (
            f"{stage} was not measured, because this device has no such stage; "
            f"limit one of {', '.join(present)}"
        )
        return Check(key, camera["topic"], False, message)
    return _within(key, camera["topic"], stage, stages.get(stage), limit)


def _within(key: str, topic: str, what: str, spread: dict[str, Any] | None, limit: float) -> Check:
    if not spread or spread["p99"] is None:
        return Check(key, topic, False, f"{what} was not measured, and has a limit of {limit:g} ms")
    p99 = spread["p99"]
    message = f"{what} is {p99:.2f} ms at p99, {_verdict(p99, limit)} the limit of {limit:g} ms"
    return Check(key, topic, p99 <= limit, message)


def _pace(camera: dict[str, Any], limit: float | None) -> Check:
    period_ms = 1e3 * STALL_S
    if camera["hz"]:
        period_ms = 1e3 / camera["hz"]
    limit = limit or max(round(period_ms, 1), SMALLEST_SLIP_LIMIT_MS)
    worst = camera["slip_ms"]["max"]
    if worst > max(limit, 1e3 * STALL_S):
        return Check("pace", camera["topic"], False, f"the player stalled for {worst:.0f} ms")
    return _within("pace", camera["topic"], "the player's slip", camera["slip_ms"], limit)


def _loss(camera: dict[str, Any], limit: float) -> Check:
    dropped = dict(camera["dropped"] or {})
    skipped = dropped.pop("rate_limited", 0)
    loss = _lost_share(camera, skipped)
    message = f"{loss:.1%} of the frames went unanswered, {_against(loss, limit)}"
    if loss and camera["dropped"] is not None:
        causes = [f"{camera['lost_in_transport']} lost in transport"]
        for reason, count in dropped.items():
            causes.append(f"{count} dropped by the node as {reason}")
        message += ": " + ", ".join(causes)
    if skipped:
        message += f"; max_rate_hz skipped {skipped} on purpose, which do not count"
    return Check("loss", camera["topic"], loss <= limit, message)


def _lost_share(camera: dict[str, Any], skipped: int) -> float:
    """With `max_rate_hz`, the transport is judged on all frames, and the node on those it took."""
    if not skipped:
        return camera["loss"]
    arrived = Fraction(camera["received"], camera["sent"])
    if skipped >= camera["received"]:
        return float(1 - arrived)
    answered = Fraction(camera["answered"], camera["received"] - skipped)
    return max(float(1 - arrived * answered), 0.0)


def _loss_3d(camera: dict[str, Any], limit: float) -> Check:
    answered = camera["answered"]
    missing = answered - camera["answered_in_3d"]
    loss = missing / answered if answered else 1.0
    if missing == answered:
        message = f"none of the {answered} answered frames got a 3D result"
    else:
        message = (
            f"{missing} of {answered} answered frames got no 3D result, {_against(loss, limit)}"
        )
    if missing and camera["failures_3d"]:
        message += ": " + ", ".join(f"{n} {why}" for why, n in camera["failures_3d"].items())
    if missing and (count := camera["sent_without_depth"]):
        message += f"; the bag has no depth within depth_tolerance_ms of {count} pictures"
    if camera["status_3d"]:
        message += f"; the node says: {camera['status_3d']}"
    return Check("loss_3d", camera["topic"], missing < answered and loss <= limit, message)


def _deadline(camera: dict[str, Any], limit: float) -> Check:
    answered = camera["answered"]
    if not answered:
        return Check("deadline", camera["topic"], False, "no result came to meet deadline_ms")
    late = camera["late"]
    share = late / answered
    message = f"{late} of {answered} results missed deadline_ms, {_against(share, limit)}"
    waits = [f"{count} waited for {model}" for model, count in camera["waited_for"].items()]
    if waits:
        message += ": " + ", ".join(waits)
    elif late:
        message += "; they waited for no other model"
    return Check("deadline", camera["topic"], share <= limit, message)


def _verdict(value: float, limit: float) -> str:
    return "within" if value <= limit else "over"


def _against(loss: float, limit: float) -> str:
    return f"{_verdict(loss, limit)} the limit of {limit:.1%}"
