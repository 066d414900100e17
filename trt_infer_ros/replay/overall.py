"""The report of several models: one verdict, around a format 1 report for each model."""

from collections.abc import Mapping
from typing import Any

from trt_infer_ros.errors import SetupError
from trt_infer_ros.replay.report import OVERALL_VERSION, Report, by_model

_SAME_FOR_ALL = ("bag", "pace", "shared_frames", "version", "created")


def combine(reports: Mapping[str, Report]) -> Report:
    """From each model's judged report. That of a model without a name stands alone."""
    if "" in reports:
        return reports[""]
    checks = []
    for model, report in reports.items():
        for check in report["checks"]:
            name = f"{check['key']} {model} {check['camera']}"
            checks.append(check | {"name": name, "model": model})
    advice = []
    for prefix, finding in _once_each(reports, "advice"):
        advice.append(finding | {"message": prefix + finding["message"]})
    overall: Report = {
        "format_version": OVERALL_VERSION,
        "passed": all(report["passed"] for report in reports.values()),
        "checks": checks,
        "advice": advice,
        "warnings": [prefix + text for prefix, text in _once_each(reports, "warnings")],
        "max_rate": None,
    }
    first = next(iter(reports.values()))
    for key in _SAME_FOR_ALL:
        overall[key] = first[key]
    topics = {}
    for report in reports.values():
        topics.update(report["bag"]["topics"])
    overall["bag"] = first["bag"] | {"topics": topics}
    overall["models"] = dict(reports)
    return overall


def _once_each(reports: Mapping[str, Report], field: str) -> list[tuple[str, Any]]:
    """Each entry of that list, after the names of the models that have it, unless all do."""
    entries = []
    for report in reports.values():
        for entry in report[field]:
            models = [model for model in reports if entry in reports[model][field]]
            prefix = ""
            if len(models) < len(reports):
                prefix = f"{', '.join(models)}: "
            if (prefix, entry) not in entries:
                entries.append((prefix, entry))
    return entries


def baseline_of(model: str, baseline: Report, *, is_only_model: bool) -> Report:
    """That model's part of a baseline. An only model may have gained or lost its name since."""
    earlier = by_model(baseline)
    if model in earlier:
        return earlier[model]
    if is_only_model and len(earlier) == 1 and "" in (model, *earlier):
        return next(iter(earlier.values()))
    unnamed = "a model without a name"
    raise SetupError(
        f"the baseline is of {', '.join(earlier) or unnamed}, and not of {model or unnamed}.\n"
        "Choose the baseline's models with --models, or save a new baseline with --report."
    )


def left_out_warnings(report: Report, baseline: Report) -> list[str]:
    """Names the baseline's models that this run lacks."""
    warnings = []
    if "models" in report:
        for model in baseline.get("models", {}):
            if model not in report["models"]:
                warnings.append(f"the baseline also has {model}, which was not compared")
    return warnings
