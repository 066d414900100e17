"""A whole replay: from a bag and a detector to a judged report."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from trt_infer_ros.incidents.incident_bag import IncidentBag, open_bag
from trt_infer_ros.replay.advice import gather_advice
from trt_infer_ros.replay.baseline import compare, pace_warnings, require_same_bag, warnings_of_3d
from trt_infer_ros.replay.checks import Check, Limits, check_camera
from trt_infer_ros.replay.incident import IncidentResults, add_missing_answers, unhurried_hz
from trt_infer_ros.replay.launched_detector import LaunchedDetector
from trt_infer_ros.replay.overall import baseline_of, combine, left_out_warnings
from trt_infer_ros.replay.pace import Pace
from trt_infer_ros.replay.recording import Recording
from trt_infer_ros.replay.report import Report, describe_bag, make_report
from trt_infer_ros.replay.session import Target, open_session
from trt_infer_ros.replay.source import BagCamera
from trt_infer_ros.replay.target import require_models
from trt_infer_ros.settings.options import OPTIONS, unprefixed
from trt_infer_ros.telemetry.machine.snapshot import read_machine

log = logging.getLogger(__name__)

TRIAL_S = 3.0
FIRST_HZ = 10.0
LOWEST_HZ = 0.625
HIGHEST_HZ = 2560.0
RESOLUTION = 1.1  # the search ends when a pass and a failure are this close


class Run(NamedTuple):
    """A judged report, and the frame-by-frame data that it was made from."""

    report: Report
    recording: Recording


def replay(
    path: Path,
    target: Target,
    *,
    topics: Sequence[str] = (),
    pace: Pace,
    limits: Limits,
    model_limits: Mapping[str, Limits] | None = None,
    baseline: Report | None = None,
    search: bool = False,
    shared_frames: bool = False,
    timeout_s: float = 30.0,
) -> Run:
    """Forks, and takes over the environment and rclpy, so it needs a process of its own.

    `limits` are those of every model that has none in `model_limits`. Without a baseline, an
    incident is compared with its own results.
    """
    own_limits = model_limits or {}
    with open_bag(path) as bag:
        recorded = None
        if isinstance(bag, IncidentBag):
            topics = topics or [camera.topic for camera in bag.incident.cameras]
            if not (baseline or search):
                recorded = IncidentResults(bag)
        sources = target.cameras(bag, topics)
        if isinstance(target, LaunchedDetector):  # before its engines are built
            planned = target.topics_by_model(sources)
            require_models(own_limits, planned)
            _baselines(planned, sources, baseline)
        elif baseline and "models" not in baseline and not target.models:
            require_same_bag(baseline, describe_bag(sources))
        with open_session(
            sources, target, timeout_s=timeout_s, shared_frames=shared_frames
        ) as session:
            require_models(own_limits, session.topics_by_model)
            baselines = _baselines(session.topics_by_model, sources, baseline)
            machine = read_machine().as_dict()

            def play(pace: Pace) -> Run:
                recording = session.play(pace)
                if recorded and recorded.lacks_exact_frames(recording):
                    hz = unhurried_hz(recording, _max_rates_hz(target))
                    log.info("an exact frame got no answer, so it is played again at %.1f Hz", hz)
                    add_missing_answers(recording, session.play(Pace(hz=hz)))
                reports = {}
                for model, part in recording.by_model().items():
                    cameras = _only(sources, [each.topic for each in part.logs])
                    held_to = own_limits.get(model, limits)
                    report = make_report(part, cameras, pace, target.describe(model))
                    report["limits"] = _stored_limits(held_to, part)
                    report["machine"] = machine
                    reports[model] = conclude(report, part, held_to, baselines.get(model))
                    if recorded:
                        must = not recorded.can_compare(recording)
                        _compare_with_incident(report, part, held_to, recorded, must=must)
                overall = combine(reports)
                if baseline:
                    overall["warnings"] += left_out_warnings(overall, baseline)
                return Run(overall, recording)

            log.info("warmed up; playing %s", ", ".join(repr(each.topic.name) for each in sources))
            if search:
                return _search(play, pace)
            return play(pace)


def _max_rates_hz(target: Target) -> list[float]:
    rates: list[float] = []
    if isinstance(target, LaunchedDetector):
        for name, value in target.settings.items():
            if unprefixed(name) == "max_rate_hz":
                rates += OPTIONS["max_rate_hz"].read(value)
    return [hz for hz in rates if hz]


def _compare_with_incident(
    report: Report, recording: Recording, limits: Limits, recorded: IncidentResults, *, must: bool
) -> None:
    threshold = report["node"]["score_threshold"]
    checks, warnings = recorded.compare(recording, threshold, limits.max_changed, must=must)
    report["passed"] = report["passed"] and all(check.passed for check in checks)
    report["checks"] += [check.as_dict() for check in checks]
    report["warnings"] += warnings


def _only(sources: Sequence[BagCamera], topics: Collection[str]) -> list[BagCamera]:
    return [source for source in sources if source.topic.name in topics]


def _baselines(
    topics_by_model: Mapping[str, Sequence[str]],
    sources: Sequence[BagCamera],
    baseline: Report | None,
) -> dict[str, Report]:
    """Each model's own. Raises if the baseline lacks a model, or is of other frames."""
    if not baseline:
        return {}
    baselines = {}
    for model, topics in topics_by_model.items():
        baselines[model] = baseline_of(model, baseline, is_only_model=len(topics_by_model) == 1)
        require_same_bag(baselines[model], describe_bag(_only(sources, topics)))
    return baselines


def _stored_limits(limits: Limits, recording: Recording) -> dict[str, Any]:
    stored = asdict(limits)
    if not any(each.has_deadline for each in recording.logs):
        del stored["max_late"]
    return stored


def judge(report: Report, limits: Limits, baseline: Report | None = None) -> list[Check]:
    """Every check of a report: against the limits, and against the baseline if there is one."""
    checks: list[Check] = []
    for camera in report["cameras"]:
        checks += check_camera(camera, limits)
    if baseline:
        checks += compare(report, baseline, limits)
    return checks


def conclude(
    report: Report, recording: Recording, limits: Limits, baseline: Report | None = None
) -> Report:
    """Adds the checks, the verdict and the advice to `report`, and returns it."""
    checks = judge(report, limits, baseline)
    report["passed"] = all(check.passed for check in checks)
    report["checks"] = [check.as_dict() for check in checks]
    report["advice"] = [each.as_dict() for each in gather_advice(report, recording.statuses)]
    if baseline:
        report["warnings"] += pace_warnings(report, baseline) + warnings_of_3d(report, baseline)
    return report


def _search(play: Callable[[Pace], Run], pace: Pace) -> Run:
    """The fastest run that passed, or else the slowest that failed."""
    trials: list[dict[str, Any]] = []
    latest: dict[bool, Run] = {}

    def passes(hz: float) -> bool:
        run = play(replace(pace, hz=hz, duration_s=pace.duration_s or TRIAL_S))
        report = run.report
        latest[report["passed"]] = run
        failed = sorted({check["key"] for check in report["checks"] if not check["passed"]})
        figures = _trial_figures(report)
        trials.append({"hz": hz, "passed": report["passed"], **figures, "failed": failed})
        if failed:
            log.info("%g Hz fails: %s", hz, ", ".join(failed))
        else:
            log.info("%g Hz passes", hz)
        return not failed

    hz = find_max_rate(passes, pace.hz)
    limited_by: list[str] = []  # the checks that the last failing trial failed
    for trial in trials:
        if trial["failed"]:
            limited_by = trial["failed"]
    best = latest.get(True) or latest[False]
    best.report["max_rate"] = {"hz": hz, "limited_by": limited_by, "trials": trials}
    return best


def _trial_figures(report: Report) -> dict[str, Any]:
    if "models" in report:
        return {"models": {name: _trial_figures(own) for name, own in report["models"].items()}}
    return {key: report[key] for key in ("sent", "answered", "latency_ms")}


def find_max_rate(passes: Callable[[float], bool], first_hz: float | None = None) -> float | None:
    """Doubles or halves the rate until the verdict turns, then bisects. None if nothing passes."""
    good: float | None = None
    bad: float | None = None
    hz = first_hz or FIRST_HZ
    while True:
        hz = min(max(hz, LOWEST_HZ), HIGHEST_HZ)
        if hz in (good, bad):
            break
        if passes(hz):
            good = hz
        else:
            bad = hz
        if good and bad:
            if bad / good <= RESOLUTION:
                break
            hz = round((good * bad) ** 0.5, 2)
        elif good:
            hz *= 2
        else:
            hz /= 2
    return good
