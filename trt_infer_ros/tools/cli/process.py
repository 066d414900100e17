"""Runs every frame of bags, videos or folders through the node's chain, without ROS.

The output is a bag of the node's topics; or, by its suffix, an annotated .mp4, .jsonl, or COCO
results in .json. For several recordings it is a folder, and a run that was stopped resumes.
"""

import argparse
import logging
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from trt_infer_ros.errors import SetupError
from trt_infer_ros.images.listing import PICTURE_SUFFIXES
from trt_infer_ros.inputs import Input, inputs_named_by, protect_inputs
from trt_infer_ros.settings import OPTIONS
from trt_infer_ros.text import counted, printable
from trt_infer_ros.tools.cli.flags import (
    NODE_GROUPS,
    add_json,
    add_settings,
    between,
    given_settings,
)
from trt_infer_ros.tools.cli.progress import show_progress
from trt_infer_ros.tools.cli.show import print_json, say
from trt_infer_ros.tools.evaluate.datasets import read_data_set
from trt_infer_ros.tools.process import many
from trt_infer_ros.tools.process import run as running
from trt_infer_ros.tools.process.outcome import Counts, Outcome
from trt_infer_ros.tools.process.outputs import FORMATS, Extras
from trt_infer_ros.tools.process.resume import Finished, Result, resume
from trt_infer_ros.tools.process.run import Request

log = logging.getLogger(__name__)

# An output with one of these is meant as a file, and not as a bag's folder.
_UNSUPPORTED = ".avi", ".mkv", ".mov", ".webm", ".csv", ".txt", ".mcap", ".db3", *PICTURE_SUFFIXES
_OFFLINE = "image_topics", "camera_encodings", "bit_depth", "class_id_format", "jpeg_decoder"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    formats = ["bag"] + [suffix.removeprefix(".") for suffix in FORMATS]
    add("sources", nargs="+", type=Path, metavar="SOURCE", help="bags, videos or folders")
    add("--output", type=Path, required=True, metavar="OUT", help="a bag, a file or a folder")
    add("--format", choices=formats, help="makes OUT a folder, with one of these for each source")
    add("--overwrite", action="store_true", help="replace an output, once the new is whole")
    add("--copy-source", action="store_true", help="put the source's own topics in the bag too")
    add("--annotated", action="store_true", help="put the drawn pictures in the bag too")
    add("--annotations", type=Path, metavar="COCO.json", help="whose ids the COCO results take")
    add("--hz", type=between(0.001, 1e6), help="the rate of a folder's pictures (default: 30)")
    add("--ray", metavar="ADDRESS", help="spread the recordings over a Ray cluster: auto, local...")
    add_json(parser)
    live_only = []
    for name, option in OPTIONS.items():
        if option.group == "node" and name not in _OFFLINE:
            live_only.append(name)
    add_settings(parser, *NODE_GROUPS, without=live_only)


def run(args: argparse.Namespace) -> int:
    options = given_settings(args)
    for name, value in options.items():
        OPTIONS[name].read(value)  # refuses a bad value before any work starts
    output = args.output.expanduser()
    is_many = bool(len(args.sources) > 1 or args.format or args.ray)
    _check_output_name(output, is_many)
    suffix = _format_suffix(args.format, output, is_many)
    _check_flags_fit_format(args, suffix)
    outputs = [output]
    if is_many:
        outputs = many.name_outputs(args.sources, output, suffix)
    protect_inputs(_inputs(args), outputs, "--output")
    annotations = None
    if args.annotations:
        annotations = read_data_set(args.sources[0], args.annotations)
    extras = Extras(args.copy_source, args.annotated, annotations)
    requests = []
    for source, path in zip(args.sources, outputs, strict=True):
        requests.append(Request(source, path, options, extras, args.hz))
    if is_many:
        return _run_many([many.with_absolute_paths(each) for each in requests], args)
    return _run_one(requests[0], args)


def _check_output_name(output: Path, is_many: bool) -> None:
    suffix = output.suffix.lower()
    if is_many and suffix in FORMATS:
        raise SetupError(
            "--output must be a folder, which gets one output for each recording.\n"
            f"Name one, and add --format {suffix[1:]}."
        )
    if suffix in _UNSUPPORTED:
        raise SetupError(
            f"{output} cannot be written.\n"
            f"Name a folder for a bag, or end with {', '.join(FORMATS)}."
        )


def _format_suffix(given_format: str | None, output: Path, is_many: bool) -> str:
    """The suffix of each output. Any that is not in `FORMATS` means a bag."""
    if not is_many:
        return output.suffix.lower()
    if given_format in (None, "bag"):
        return ""
    return f".{given_format}"


def _check_flags_fit_format(args: argparse.Namespace, suffix: str) -> None:
    if suffix in FORMATS and (args.copy_source or args.annotated):
        raise SetupError("--copy-source and --annotated are for a bag.\nLeave them out.")
    if args.annotations and suffix != ".json":
        raise SetupError("--annotations is for COCO results.\nLeave it out, or write .json.")
    if args.annotations and len(args.sources) > 1:
        raise SetupError("--annotations is for one folder of pictures.\nRun each by itself.")


def _inputs(args: argparse.Namespace) -> list[Input]:
    role = "its own source" if len(args.sources) == 1 else "a source of this run"
    inputs = [Input(role, source) for source in args.sources]
    if args.annotations:
        inputs.append(Input("the annotations", args.annotations))
    return inputs + inputs_named_by(given_settings(args))


def _run_one(request: Request, args: argparse.Namespace) -> int:
    with show_progress(request.source) as progress:
        outcome = running.process(request, progress, overwrite=args.overwrite)
    _report(request, outcome, quiet=args.json)
    if args.json:
        print_json({"recordings": [_as_json(request, outcome)]})
    return 0


def _run_many(requests: Sequence[Request], args: argparse.Namespace) -> int:
    if args.ray:
        results = many.on_ray(args.ray, requests, overwrite=args.overwrite)
    else:
        results = _on_this_machine(requests, overwrite=args.overwrite)
    reports = {}
    failed = 0
    with closing(results):
        for number, (request, result) in enumerate(results, 1):
            _report(request, result, f"[{number}/{len(requests)}] ", quiet=args.json)
            reports[request.output] = _as_json(request, result)
            if isinstance(result, Exception):
                failed += 1
    if args.json:
        print_json({"recordings": [reports[each.output] for each in requests]})
    elif failed and args.overwrite:
        say(f"{counted(failed, 'recording')} failed, and replaced nothing.")
    elif failed:
        say(f"{counted(failed, 'recording')} failed. The same command runs only those again.")
    return 1 if failed else 0


def _on_this_machine(
    requests: Sequence[Request], *, overwrite: bool
) -> Generator[tuple[Request, Result], None, None]:
    for request in requests:
        with show_progress(request.source) as progress:
            result = resume(request, overwrite, progress)
        yield request, result


def _report(request: Request, result: Result, prefix: str = "", *, quiet: bool) -> None:
    """Errors and warnings are logged, also when the summary is left out."""
    if isinstance(result, Exception):
        log.error("%s%s has failed: %s", prefix, printable(request.source), result)
    elif isinstance(result, Outcome):
        for warning in result.warnings:
            log.warning("%s: %s", printable(request.source), warning)
        if not quiet:
            say(f"{prefix}{request.output}: {_summary(result)}")
    elif not quiet:
        say(f"{prefix}{request.output} is finished already.")


def _summary(outcome: Outcome) -> str:
    rate = outcome.frames / outcome.seconds
    headline = f"{counted(outcome.frames, 'frame')} at {rate:.0f} a second"
    if outcome.skipped:
        headline += f", and {outcome.skipped} skipped"
    lines = [f"{headline}."]
    for name, counts in (*outcome.cameras.items(), ("secondary", outcome.secondary)):
        if _says_more_than_the_frames(counts):
            listed = ", ".join(f"{key} {count}" for key, count in counts.items())
            lines.append(f"  {name}: {listed}")
    return "\n".join(lines)


def _says_more_than_the_frames(counts: Counts) -> bool:
    others = counts.keys() - {"received", "published"}
    return any(counts[key] for key in others)


def _as_json(request: Request, result: Result) -> dict[str, Any]:
    paths = {"source": str(request.source), "output": str(request.output)}
    if isinstance(result, Outcome):
        return {**paths, "status": "finished", **asdict(result)}
    if isinstance(result, Finished):
        return {**paths, "status": "finished_already", **asdict(result.outcome)}
    return {**paths, "status": "failed", "error": str(result)}
