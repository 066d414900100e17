"""Plays a bag at a detector, and judges latency, loss and detections.

An incident is played with its own parameters, and compared with its own results.
"""

import argparse
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from trt_infer_ros.errors import SettingsError, SetupError, TrtInferError
from trt_infer_ros.incidents.incident import PARAMETERS, is_incident
from trt_infer_ros.replay import files
from trt_infer_ros.replay.checks import SMALLEST_SLIP_LIMIT_MS, Limits
from trt_infer_ros.replay.inputs import check_outputs
from trt_infer_ros.replay.launched_detector import OWN_SETTINGS, LaunchedDetector
from trt_infer_ros.replay.outputs import summary
from trt_infer_ros.replay.outputs.junit import junit
from trt_infer_ros.replay.outputs.page import page
from trt_infer_ros.replay.outputs.trace import trace
from trt_infer_ros.replay.pace import Pace
from trt_infer_ros.replay.report import Report, as_json, by_model, read_report
from trt_infer_ros.replay.target import AttachedDetector
from trt_infer_ros.ros.confinement import choose_local_middleware
from trt_infer_ros.settings import OPTIONS, parsers
from trt_infer_ros.settings.options import model_of, read_models, unprefixed
from trt_infer_ros.storage import is_stream
from trt_infer_ros.text import printable
from trt_infer_ros.tools.cli import show
from trt_infer_ros.tools.cli.flags import (
    NODE_GROUPS,
    add_json,
    add_settings,
    between,
    flag_for,
    given_settings,
)
from trt_infer_ros.tools.cli.imports import lasting_imports
from trt_infer_ros.tools.cli.terminal import library_output_to_stderr

if TYPE_CHECKING:
    from trt_infer_ros.replay.run import Run

# --shared-frames says how the bag is played, and is not passed to the node.
OWN_FLAGS = (*OWN_SETTINGS, "shared_frames")
NODE_FLAGS = (*(name for name in OPTIONS if name not in OWN_FLAGS), "use_sim_time")
# With --attach, these say what is played for 3D.
ATTACH_FLAGS = ("depth_topics", "camera_info_topics", "depth_tolerance_ms", "target_frame")


count = between(1, 10**9, parsers.integer)
seconds = between(0.001, 1e9)
milliseconds = between(1e-6, 1e12)
speed = between(0.001, 1e6)
growth = between(0, 1e12)
fraction = between(0, 1)

# The limits that are one number. Each may also be given for one model, as --people.max-loss.
LIMIT_TYPES = {
    "max_p99_ms": milliseconds,
    "max_loss": fraction,
    "max_late": fraction,
    "max_slip_ms": milliseconds,
    "max_regression": growth,
    "max_changed": fraction,
}
LIMITS = tuple(limit.name for limit in fields(Limits))

_MANY: dict = {"nargs": "+", "action": "extend", "default": []}
_FILE: dict = {"type": parsers.path, "metavar": "FILE"}


def configure(parser: argparse.ArgumentParser) -> None:
    """Adds the verb's flags."""
    parser.add_argument("bag", metavar="BAG", type=parsers.path, help="a bag, or an incident")
    _add_playing_flags(parser)
    _add_limit_flags(parser)
    _add_output_flags(parser)
    _add_attach_flags(parser)
    _add_node_flags(parser)


def _add_playing_flags(parser: argparse.ArgumentParser) -> None:
    playing = parser.add_argument_group("playing")
    add = playing.add_argument
    add("--image-topics", "--topics", **_MANY, metavar="TOPIC", help="default: all but depth")
    add("--loops", type=count, metavar="N", help="times through the bag (default: 1)")
    add("--duration", type=seconds, metavar="S", help="play this long, looping the bag")
    add(
        "--timeout",
        type=seconds,
        default=30.0,
        metavar="S",
        help="for a silent detector or player (30)",
    )
    add("--shared-frames", action="store_true", help="play in shared memory, and not over DDS")
    add("--find-max-rate", action="store_true", help="search, from --hz, for the most that passes")
    add = playing.add_mutually_exclusive_group().add_argument
    add("--rate", type=speed, metavar="X", help="times the recorded pace")
    add("--hz", type=speed, metavar="N", help="frames a second for each camera")


def _add_limit_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "limits, for each camera; for one of several models, as --NAME.max-loss"
    ).add_argument
    add("--max-p99-ms", type=milliseconds, metavar="MS", help="on end-to-end latency")
    add(
        "--max-loss",
        type=fraction,
        metavar="F",
        help=f"with no answer, or none in 3D ({Limits.max_loss})",
    )
    add(
        "--max-late",
        type=fraction,
        metavar="F",
        help=f"results over deadline_ms ({Limits.max_late})",
    )
    add("--max-stage-ms", **_MANY, metavar="STAGE=MS", help="on a stage's p99")
    slip = f"the player's p99 (one frame period, and at least {SMALLEST_SLIP_LIMIT_MS:g})"
    add("--max-slip-ms", type=milliseconds, metavar="MS", help=slip)
    add("--baseline", **_FILE, help="an earlier --report of this bag, to compare with")
    add("--max-regression", type=growth, metavar="F", help="growth of p50 and p95 over it (0.2)")
    add("--max-changed", type=fraction, metavar="F", help="frames with other detections (0)")


def _add_output_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("--report", **_FILE, help="save the JSON report")
    add("--junit", **_FILE, help="save the checks as JUnit XML")
    add("--html", **_FILE, help="save a self-contained page")
    add("--trace", **_FILE, help="save a timeline for Perfetto")
    add_json(parser)


def _add_attach_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("a detector that already runs").add_argument
    add("--attach", action="store_true", help="start no node, and use this shell's ROS settings")
    add("--remap", **_MANY, metavar="FROM:=TO", help="play a topic of the bag under another name")
    add("--detection-topics", **_MANY, metavar="TOPIC", help="default: <image topic>/detections")
    add("--pid", type=count, help="the detector's process, for its CPU and memory")


def _add_node_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the node that is started").add_argument
    add("--launch", metavar="NAME", help="a preset, such as orin_dla (default: detect)")
    add("--params-file", **_FILE, help="wins over the preset; flags win over it")
    add("--params-node", metavar="NAME", help="whose parameters, if that file is for several nodes")
    add("--namespace", help="default: a private one, in a ROS domain of its own")
    add("--use-sim-time", nargs="?", const="true", metavar="VALUE", help="no /clock is played")
    add_settings(parser, *NODE_GROUPS, without=OWN_FLAGS)


def run(args: argparse.Namespace) -> int:
    """Returns the exit status: 0 if every check passes, and 1 if one fails."""
    if is_incident(args.bag) and not (args.params_file or args.attach):
        args.params_file = args.bag / PARAMETERS
    check_outputs(args, given_settings(args))
    if args.junit and not is_stream(args.junit):  # this stays if the replay is stopped or killed
        files.save_error(args.junit, files.UNFINISHED)
    try:
        with library_output_to_stderr():
            result = _replay(args)
    except TrtInferError as error:
        if args.junit:
            files.save_error(args.junit, error)
        raise
    errors = _save(args, result)
    if args.json:
        print(as_json(result.report), end="")
    else:
        _show(result.report)
    if errors:
        raise SetupError("\n".join(map(str, errors)))
    return 0 if result.report["passed"] else 1


def _save(args: argparse.Namespace, result: "Run") -> list[SetupError]:
    report, recording = result
    errors = []
    if path := files.report_path(args, passed=report["passed"]):
        errors += files.save(path, [as_json(report)])
    if args.html:
        errors += files.save(args.html, [page(report, recording)])
    if args.trace:
        errors += files.save(args.trace, trace(recording))
    if args.junit:
        errors += files.save(args.junit, [junit(report["checks"], errors)])
    return errors


def _replay(args: argparse.Namespace) -> "Run":
    if not args.attach:
        choose_local_middleware()
    with lasting_imports():
        from trt_infer_ros.replay.run import replay

    if args.find_max_rate:
        _refuse(
            args, ("baseline", "loops", "rate"), "with --find-max-rate, which sets its own pace"
        )
    if not args.baseline:
        unused = ["max_regression"]
        if not is_incident(args.bag):
            unused.append("max_changed")
        _refuse(args, [*unused, *_for_one_model(args, *unused)], "without --baseline")
    if not args.params_file:
        _refuse(args, ["params_node"], "without --params-file")
    limits = _limits(args)
    return replay(
        args.bag,
        _target(args),
        topics=_listed(args.image_topics),
        pace=Pace(rate=args.rate or 1.0, hz=args.hz, loops=args.loops, duration_s=args.duration),
        limits=limits,
        model_limits=_model_limits(args, limits),
        baseline=read_report(args.baseline) if args.baseline else None,
        search=args.find_max_rate,
        shared_frames=args.shared_frames,
        timeout_s=args.timeout,
    )


def _target(args: argparse.Namespace) -> LaunchedDetector | AttachedDetector:
    if args.attach:
        return _attached_detector(args)
    return _launched_detector(args)


def _attached_detector(args: argparse.Namespace) -> AttachedDetector:
    unused = [name for name in NODE_FLAGS if name not in (*ATTACH_FLAGS, "models")]
    detection_topics = {}
    for name, text in given_settings(args).items():
        if model_of(name) and unprefixed(name) == "detection_topics":
            detection_topics[model_of(name)] = _listed([text])
        elif model_of(name) and unprefixed(name) not in LIMITS:
            unused.append(name)
    _refuse(args, (*unused, "launch", "params_file", "namespace"), "with --attach")
    if not args.depth_topics:
        _refuse(args, ATTACH_FLAGS, "with --attach, unless --depth-topics is given")
    settings = {}
    for name, text in given_settings(args).items():
        if name in ATTACH_FLAGS:
            settings[name] = text
    return AttachedDetector(
        remap=_pairs("--remap", args.remap, ":=", "/camera/image:=/image"),
        detection_topics=_listed(args.detection_topics),
        pid=args.pid,
        settings=settings,
        models=read_models(args.models),
        model_detection_topics=detection_topics,
    )


def _launched_detector(args: argparse.Namespace) -> LaunchedDetector:
    _refuse(args, ("remap", "detection_topics", "pid"), "without --attach")
    _refuse(args, _for_one_model(args, "detection_topics"), "without --attach")
    given = given_settings(args) | {"use_sim_time": args.use_sim_time}
    flags = {}
    for name, text in given.items():
        is_model_option = model_of(name) and unprefixed(name) not in LIMITS
        if text and (name in NODE_FLAGS or is_model_option):
            flags[name] = text
    return LaunchedDetector(
        launch=args.launch or "detect",
        flags=flags,
        params_file=args.params_file,
        params_node=args.params_node,
        namespace=args.namespace,
    )


def _limits(args: argparse.Namespace) -> Limits:
    given = {}
    for limit in fields(Limits):
        value = getattr(args, limit.name)
        if value is not None:
            given[limit.name] = value
    given["max_stage_ms"] = _stage_limits("--max-stage-ms", args.max_stage_ms)
    return Limits(**given)


def _stage_limits(flag: str, words: list[str]) -> dict[str, float]:
    stages = _pairs(flag, words, "=", "inference=5")
    try:
        return {stage: milliseconds(ms) for stage, ms in stages.items()}
    except argparse.ArgumentTypeError as error:
        raise SettingsError(f"{flag}: {error}.\nWrite it as inference=5.") from error


def _model_limits(args: argparse.Namespace, defaults: Limits) -> dict[str, Limits]:
    """Those of each model that has a limit of its own."""
    given = given_settings(args)
    limits: dict[str, Limits] = {}
    for name in _for_one_model(args, *LIMITS):
        limit = unprefixed(name)
        flag = flag_for(name)
        value: Any
        if limit == "max_stage_ms":
            value = {**defaults.max_stage_ms, **_stage_limits(flag, [given[name]])}
        else:
            try:
                value = LIMIT_TYPES[limit](given[name])
            except argparse.ArgumentTypeError as error:
                raise SettingsError(f"{flag} {error}\nGive it as for {flag_for(limit)}.") from error
        model = model_of(name)
        limits[model] = replace(limits.get(model, defaults), **{limit: value})
    return limits


def _for_one_model(args: argparse.Namespace, *options: str) -> list[str]:
    """The given flags that are one of those options under a model's name."""
    return [name for name in given_settings(args) if model_of(name) and unprefixed(name) in options]


def _refuse(args: argparse.Namespace, names: Iterable[str], when: str) -> None:
    for name in names:
        if getattr(args, name) not in (None, []):
            raise SettingsError(f"--{name.replace('_', '-')} has no effect {when}.\nLeave it out.")


def _listed(given: list[str]) -> tuple[str, ...]:
    return parsers.list_of(str)(",".join(given))


def _pairs(flag: str, given: list[str], sign: str, example: str) -> dict[str, str]:
    pairs = {}
    for word in _listed(given):
        if sign not in word:
            raise SettingsError(f"{flag} cannot be '{word}'.\nWrite it as {example}.")
        key, value = word.split(sign, 1)
        pairs[key] = value
    return pairs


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


def _show_tables(report: Report) -> None:
    show.print_table(summary.CAMERA_COLUMNS, summary.camera_rows(report))
    if report["answered"]:
        used = {}
        for stage, ms in (report["stage_ms"] or {}).items():
            if ms["max"]:
                used[stage] = ms
        used["end to end"] = report["latency_ms"]
        show.print_stages(used)


def _show(report: Report) -> None:
    for model, own in by_model(report).items():
        if model:
            show.say(f"Model {model}:")
        _show_tables(own)
    for line in (*_summary_lines(report), *_verdict_lines(report["checks"])):
        show.say(printable(line))
