"""What a run's figures say should be done."""

from collections.abc import Iterator, Sequence
from typing import Any

from trt_infer_ros.replay.report import Report
from trt_infer_ros.telemetry.advice import NOTABLE_TRANSPORT_MS, USE_SHARE, Figures, advise
from trt_infer_ros.telemetry.causes import UNKNOWN
from trt_infer_ros.telemetry.findings import Finding, Level
from trt_infer_ros.transport.loss import NOTABLE_LOSS
from trt_infer_ros.transport.messages.diagnostics import Status
from trt_infer_ros.transport.shared.protocol import MAX_HELD

ABOUT_DDS = ("slow_take", "transport_dominates", "dds", "shared_memory")  # of the node's keys
ABOUT_CAPACITY = ("load of ", "deadline of ")  # how the node's keys begin


def gather_advice(report: Report, statuses: Sequence[Status]) -> list[Finding]:
    """`statuses` are the node's last diagnostics. The report must have been judged."""
    findings: dict[str, Finding] = {}
    for finding in _of_the_run(report):
        findings.setdefault(finding.key, finding)
    for finding in _of_the_node(statuses):
        if not _is_outdated(finding, report):
            findings.setdefault(finding.key, finding)
    for finding in _of_the_devices(report):
        if finding.key != "transport_dominates":  # the run's own figures have decided that one
            findings.setdefault(finding.key, finding)
    return list(findings.values())


def _is_outdated(finding: Finding, report: Report) -> bool:
    """The node's advice may be from the warm-up, or if it is attached, from before the replay."""
    if finding.key.startswith(ABOUT_CAPACITY):
        checks = [check for check in report["checks"] if check["key"] in ("loss", "deadline")]
        return all(check["passed"] for check in checks)
    return report["shared_frames"] and finding.key in ABOUT_DDS


def _of_the_run(report: Report) -> Iterator[Finding]:
    yield from _about_the_player(report)
    yield from _about_lost_frames(report)
    yield from _about_dropped_frames(report)
    yield from _about_transport_time(report)
    yield from _about_slow_frames(report)


def _about_the_player(report: Report) -> Iterator[Finding]:
    if any(check["key"] == "pace" and not check["passed"] for check in report["checks"]):
        yield _warning(
            "player_slipped",
            f"The player sent frames up to {report['slip_ms']['max']:.0f} ms late, so the detector "
            "did not get the load that was asked for.",
            "Free some CPU cores, put the bag uncompressed on a fast disk, or lower the rate.",
        )


def _about_lost_frames(report: Report) -> Iterator[Finding]:
    lost = report["lost_in_transport"] or 0
    if lost <= NOTABLE_LOSS * report["sent"]:
        return
    if report["shared_frames"]:
        fix = (
            f"A node that holds {MAX_HELD} of a camera's shared frames is sent no more. Unless a "
            "note names frames that could not be shared, lower the rate or free some CPU cores."
        )
    else:
        fix = (
            f"{USE_SHARE} `trt-infer replay --shared-frames` shows the gain. If "
            "`trt-infer doctor` finds no fault in DDS, the node lacks the CPU time to take them."
        )
    message = f"{lost} of {report['sent']} frames never reached the node."
    yield _warning("transport_loss", message, fix)


def _about_dropped_frames(report: Report) -> Iterator[Finding]:
    dropped = dict(report["dropped"] or {})
    replaced = dropped.pop("superseded", 0) + dropped.pop("overtaken", 0)
    if replaced > NOTABLE_LOSS * report["sent"]:
        yield _warning(
            "overloaded",
            f"The node cannot keep up: newer frames replaced {replaced} of {report['sent']}.",
            "Find the rate that it holds with --find-max-rate, and a faster device or precision "
            "with `trt-infer bench`.",
        )
    dropped.pop("rate_limited", None)  # which the user asked for
    if dropped:
        reasons = ", ".join(f"{count} as {reason}" for reason, count in dropped.items())
        yield _warning(
            "frames_refused",
            f"The node refused frames: {reasons}.",
            "Its log names the fault. Leave out topics that it cannot use with --image-topics.",
        )


def _about_transport_time(report: Report) -> Iterator[Finding]:
    mean = (report["breakdown_ms"] or {}).get("mean")
    if not mean:
        return
    total_ms = sum(mean.values())
    if mean["to_node"] <= max(NOTABLE_TRANSPORT_MS, total_ms / 2):
        return
    if report["shared_frames"]:
        fix = "The node's threads wait for the CPU: free some cores, or lower the rate."
    else:
        fix = (
            f"{USE_SHARE} `trt-infer replay --shared-frames` shows the gain. "
            "Otherwise publish smaller frames: the model sees only its own input size."
        )
    message = (
        f"Reaching the node takes {mean['to_node']:.1f} of a frame's {total_ms:.1f} "
        "ms: a faster model would gain little."
    )
    yield _warning("transport_dominates", message, fix)


def _about_slow_frames(report: Report) -> Iterator[Finding]:
    for cause, slowest in report.get("slow_frames", {}).items():
        message = (
            f"Slow frames ({cause}): {slowest['count']} of {report['answered']}. The slowest took "
            f"{slowest['growth_ms']:.1f} ms longer than usual, most of it in {slowest['stage']}: "
            f"{slowest['text']}."
        )
        if cause != UNKNOWN.word:
            yield _warning(f"slow_{cause}", message, slowest["fix"])


def _of_the_node(statuses: Sequence[Status]) -> Iterator[Finding]:
    for status in statuses:
        if key := status.name.partition(": advice ")[2]:
            yield _warning(key, status.message, status.values.get("fix", ""))
        elif "batches" in status.values and status.level:
            device = status.name.partition(": ")[2]
            yield _warning(f"device_{device}", f"{device}: {status.message}", "See the node's log.")


def _of_the_devices(report: Report) -> list[Finding]:
    """The node renews its advice only now and then, so a short run can end before it does."""
    devices = list((report["node"]["devices"] or {}).values())
    stages = report["stage_ms"]
    if len(devices) != 1 or not stages:  # the report's stages mix all devices
        return []
    facts = devices[0]
    machine = report["machine"]
    if report["node"]["attached"]:  # it may run on another machine
        machine = {}
    figures = Figures(
        device=facts.get("device"),
        precision=facts.get("precision"),
        memory=facts.get("memory"),
        stage_ms={stage: ms["p50"] for stage, ms in stages.items()},
        is_xavier="Xavier" in (report["machine"]["module"] or ""),
        power_mode=machine.get("power_mode"),
        clocks_locked=machine.get("clocks_locked"),
        take_share=max(map(_take_share, report["cameras"])),
        shared_frames=report["shared_frames"],
    )
    return list(advise(figures))


def _take_share(camera: dict[str, Any]) -> float:
    if not camera["hz"] or not camera["received"] or "take" not in (camera["stage_ms"] or {}):
        return 0.0
    played_ms = 1e3 * camera["sent"] / camera["hz"] + camera["slip_ms"]["max"]
    return camera["received"] * camera["stage_ms"]["take"]["p50"] / played_ms


def _warning(key: str, message: str, fix: str) -> Finding:
    return Finding(key, Level.WARN, message, fix)
