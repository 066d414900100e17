"""Runs every frame of bags, videos or folders through the node's chain, without ROS.

The output is a bag of the node's topics; or, by its suffix, an annotated .mp4, .jsonl, or COCO
results in .json. For several recordings it is a folder, and a run that was stopped resumes.
"""

import argparse
import logging
import sys
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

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
from trt_infer_ros.tools.cli.show import print_json, say
from trt_infer_ros.tools.evaluate.datasets import read_data_set
from trt_infer_ros.tools.process import many
from trt_infer_ros.tools.process import run as running
from trt_infer_ros.tools.process.outcome import Counts, Outcome
from trt_infer_ros.tools.process.outputs import FORMATS, Extras
from trt_infer_ros.tools.process.resume import Finished, Result, resume
from trt_infer_ros.tools.process.run import Request

log = logging.getLogger(__name__)

PLAIN_PROGRESS_S = 10  # between lines, where there is no terminal
# Not meant as a folder's name.
_UNWRITTEN = ".avi", ".mkv", ".mov", ".webm", ".csv", ".txt", ".mcap", ".db3", *PICTURE_SUFFIXES
_OFFLINE = "image_topics", "camera_encodings", "bit_depth", "class_id_format", "jpeg_decoder"
_LIVE_ONLY = [n for n, each in OPTIONS.items() if each.group == "node" and n not in _OFFLINE]


def configure(parser: argparse.ArgumentParser) -> None:
    add, formats = parser.add_argument, ["bag", *(suffix[1:] for suffix in FORMATS)]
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
    add_settings(parser, *NODE_GROUPS, without=_LIVE_ONLY)


def run(args: argparse.Namespace) -> int:
    options, output = given_settings(args), args.output.expanduser()
    for name, value in options.items():
        OPTIONS[name].read(value)
    is_many = len(args.sources) > 1 or args.format or args.ray
    if is_many and output.suffix.lower() in FORMATS:
        raise SetupError(
            "--output must be a folder, which gets one output for each recording.\n"
            f"Name one, and add --format {output.suffix.lower()[1:]}."
        )
    suffix = "" if is_many else output.suffix.lower()
    suffix = f".{args.format}".removesuffix(".bag") if args.format else suffix
    if output.suffix.lower() in _UNWRITTEN:
        raise SetupError(
            f"{output} cannot be written.\n"
            f"Name a folder for a bag, or end with {', '.join(FORMATS)}."
        )
    if suffix in FORMATS and (args.copy_source or args.annotated):
        raise SetupError("--copy-source and --annotated are for a bag.\nLeave them out.")
    if args.annotations and suffix != ".json":
        raise SetupError("--annotations is for COCO results.\nLeave it out, or write .json.")
    if args.annotations and len(args.sources) > 1:
        raise SetupError("--annotations is for one folder of pictures.\nRun each by itself.")
    outputs = many.name_outputs(args.sources, output, suffix) if is_many else [output]
    protect_inputs(_inputs(args), outputs, "--output")
    known = read_data_set(args.sources[0], args.annotations) if args.annotations else None
    extras = Extras(args.copy_source, args.annotated, known)
    requests = [
        Request(*paths, options, extras, args.hz)
        for paths in zip(args.sources, outputs, strict=True)
    ]
    if is_many:
        return _run_many([many.with_absolute_paths(each) for each in requests], args)
    with _progress(requests[0]) as progress:
        outcome = running.process(requests[0], progress, overwrite=args.overwrite)
    _report(requests[0], outcome, quiet=args.json)
    if args.json:
        print_json({"recordings": [_as_json(requests[0], outcome)]})
    return 0


def _inputs(args: argparse.Namespace) -> list[Input]:
    role = "its own source" if len(args.sources) == 1 else "a source of this run"
    inputs = [Input(role, source) for source in args.sources]
    if args.annotations:
        inputs.append(Input("the annotations", args.annotations))
    return inputs + inputs_named_by(given_settings(args))


def _run_many(requests: Sequence[Request], args: argparse.Namespace) -> int:
    def here() -> Generator[tuple[Request, Result], None, None]:
        for request in requests:
            with _progress(request) as progress:
                result = resume(request, args.overwrite, progress)
            yield request, result

    reports = {}
    results = many.on_ray(args.ray, requests, overwrite=args.overwrite) if args.ray else here()
    with closing(results):
        for number, (request, result) in enumerate(results, 1):
            _report(request, result, f"[{number}/{len(requests)}] ", quiet=args.json)
            reports[request.output] = _as_json(request, result)
    failed = sum(each["status"] == "failed" for each in reports.values())
    if args.json:
        print_json({"recordings": [reports[each.output] for each in requests]})
    elif failed and args.overwrite:
        say(f"{counted(failed, 'recording')} failed, and replaced nothing.")
    elif failed:
        say(f"{counted(failed, 'recording')} failed. The same command runs only those again.")
    return int(bool(failed))


def _report(request: Request, result: Result, place: str = "", *, quiet: bool) -> None:
    """Errors and warnings are logged, also when the summary is left out."""
    if isinstance(result, Exception):
        log.error("%s%s has failed: %s", place, printable(request.source), result)
    elif isinstance(result, Outcome):
        for warning in result.warnings:
            log.warning("%s: %s", printable(request.source), warning)
        if not quiet:
            say(f"{place}{request.output}: {_summary(result)}")
    elif not quiet:
        say(f"{place}{request.output} is finished already.")


def _summary(outcome: Outcome) -> str:
    skipped = f", and {outcome.skipped} skipped" if outcome.skipped else ""
    rate = f"{outcome.frames / outcome.seconds:.0f} a second"
    lines = [f"{counted(outcome.frames, 'frame')} at {rate}{skipped}."]
    for name, counts in (*outcome.cameras.items(), ("secondary", outcome.secondary)):
        if _says_more_than_the_frames(counts):
            lines.append(f"  {name}: " + ", ".join(f"{key} {n}" for key, n in counts.items()))
    return "\n".join(lines)


def _says_more_than_the_frames(counts: Counts) -> bool:
    return any(n for key, n in counts.items() if key not in ("received", "published"))


def _as_json(request: Request, result: Result) -> dict[str, Any]:
    paths = {"source": str(request.source), "output": str(request.output)}
    if isinstance(result, Outcome):
        return {**paths, "status": "finished", **asdict(result)}
    if isinstance(result, Finished):
        return {**paths, "status": "finished_already", **asdict(result.outcome)}
    return {**paths, "status": "failed", "error": str(result)}


@contextmanager
def _progress(request: Request) -> Iterator[running.Progress]:
    """A bar on a terminal, and otherwise a line now and then."""
    name, console, times = printable(request.source.name), Console(stderr=True), list[float]()

    def as_line(done: int, total: int) -> None:
        now = time.monotonic()
        times[:] = times or (now, now)
        if now - times[1] > PLAIN_PROGRESS_S:
            left = timedelta(seconds=round((now - times[0]) * max(total - done, 0) / done))
            log.info("%s: %d of %d frames, %s left", name, done, total, left)
            times[1] = now

    if not sys.stderr.isatty():
        yield as_line
        return
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(name.replace("[", "("), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=max(done, total))
