"""A replay's report, as tables and sentences for the terminal."""

from collections.abc import Iterator
from typing import Any

from trt_infer_ros.replay.outputs import summary
from trt_infer_ros.replay.report import Report, by_model
from trt_infer_ros.text import printable
from trt_infer_ros.tools.cli import show


def show_report(report: Report) -> None:
    for model, own in by_model(report).items():
        if model:
            show.say(f"Model {model}:")
        _show_tables(own)
    for line in (*_summary_lines(report), *_verdict_lines(report["checks"])):
        show.say(printable(line))


def _show_tables(report: Report) -> None:
    show.print_table(summary.CAMERA_COLUMNS, summary.camera_rows(report))
    if report["answered"]:
        used = {}
        for stage, ms in (report["stage_ms"] or {}).items():
            if ms["max"]:
                used[stage] = ms
        used["end to end"] = report["latency_ms"]
        show.print_stages(used)


def _summary_lines(report: Report) -> Iterator[str]:
    yield f"The frames were played {summary.way(report)}."
    reports = by_model(report)
    for model, own in reports.items():
        prefix = f"{model}: " if model else ""
        for sentence in (summary.headline(own), *summary.results_3d(own)):
            yield prefix + sentence
    if usage := summary.node_usage(next(iter(reports.values()))):  # each has the whole node's
        yield f"The node used {usage}."
    if max_rate := summary.max_rate(report):
        yield max_rate
    for warning in report["warnings"]:
        yield f"Note: {warning}."
    for advice in report["advice"]:
        yield f"Advice: {advice['message']} {advice['fix']}"


def _verdict_lines(checks: list[dict[str, Any]]) -> Iterator[str]:
    for check in checks:
        if check["passed"] and "compared_frames" in check:
            subject = check["name"].removeprefix(f"{check['key']} ")
            yield f"Baseline of {subject}: {check['message']}."
    failed = [check for check in checks if not check["passed"]]
    for check in failed:
        yield f"FAILED {check['name']}: {check['message']}."
    if not failed:
        kinds = ", ".join(dict.fromkeys(check["key"] for check in checks))
        yield f"PASSED all {len(checks)} checks: {kinds}."
