"""Plays a bag at a detector, and judges latency, loss and detections.

An incident is played with its own parameters, and compared with its own results.
"""

import argparse
from typing import TYPE_CHECKING

from trt_infer_ros.errors import SetupError, TrtInferError
from trt_infer_ros.incidents.incident import PARAMETERS, is_incident
from trt_infer_ros.replay import files
from trt_infer_ros.replay.checks import SMALLEST_SLIP_LIMIT_MS, Limits
from trt_infer_ros.replay.inputs import check_outputs
from trt_infer_ros.replay.outputs.junit import junit
from trt_infer_ros.replay.outputs.page import page
from trt_infer_ros.replay.outputs.trace import trace
from trt_infer_ros.replay.pace import Pace
from trt_infer_ros.replay.report import as_json, read_report
from trt_infer_ros.ros.confinement import choose_local_middleware
from trt_infer_ros.settings import parsers
from trt_infer_ros.storage import is_stream
from trt_infer_ros.tools.cli.flags import (
    NODE_GROUPS,
    add_json,
    add_settings,
    between,
    given_settings,
)
from trt_infer_ros.tools.cli.imports import lasting_imports
from trt_infer_ros.tools.cli.replay_flags import (
    OWN_FLAGS,
    fraction,
    growth,
    listed,
    milliseconds,
    read_limits,
    read_model_limits,
    read_target,
    refuse_unused_flags,
)
from trt_infer_ros.tools.cli.replay_show import show_report
from trt_infer_ros.tools.cli.terminal import library_output_to_stderr

if TYPE_CHECKING:
    from trt_infer_ros.replay.run import Run

count = between(1, 10**9, parsers.integer)
seconds = between(0.001, 1e9)
speed = between(0.001, 1e6)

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
        show_report(result.report)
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

    refuse_unused_flags(args)
    limits = read_limits(args)
    return replay(
        args.bag,
        read_target(args),
        topics=listed(args.image_topics),
        pace=Pace(rate=args.rate or 1.0, hz=args.hz, loops=args.loops, duration_s=args.duration),
        limits=limits,
        model_limits=read_model_limits(args, limits),
        baseline=read_report(args.baseline) if args.baseline else None,
        search=args.find_max_rate,
        shared_frames=args.shared_frames,
        timeout_s=args.timeout,
    )
