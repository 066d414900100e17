"""Runs every frame of bags, videos or folders through the node's chain, without ROS.

The output is a bag of the node's topics; or, by its suffix, an annotated .mp4, .jsonl, COCO
results in .json, or a .zip of the pictures with model-labelled COCO annotations. An incident runs
with its own parameters. For several recordings the output is a folder, and a run that was stopped
resumes. Of several models, each gets its own .mp4, .json or .zip, as in OUT.people.mp4.
"""

import argparse
import logging
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from trt_infer_ros.errors import SetupError
from trt_infer_ros.images.listing import PICTURE_SUFFIXES
from trt_infer_ros.incidents.incident import FILES, PARAMETERS, is_incident
from trt_infer_ros.inputs import Input, protect_inputs
from trt_infer_ros.settings import OPTIONS, Settings
from trt_infer_ros.settings.options import read_models, unprefixed
from trt_infer_ros.text import counted, printable
from trt_infer_ros.tools.cli.flags import (
    NODE_GROUPS,
    add_json,
    add_params_file,
    add_settings,
    between,
    file_settings,
    given_flags,
    given_settings,
)
from trt_infer_ros.tools.cli.one_model import batch_in_node, named_inputs
from trt_infer_ros.tools.cli.progress import show_progress
from trt_infer_ros.tools.cli.show import print_json, say
from trt_infer_ros.tools.evaluate.datasets import read_data_set
from trt_infer_ros.tools.process import configuration, many
from trt_infer_ros.tools.process import run as running
from trt_infer_ros.tools.process.outcome import Counts, ModelOutcome, Outcome
from trt_infer_ros.tools.process.outputs import FORMATS
from trt_infer_ros.tools.process.outputs.base import Extras
from trt_infer_ros.tools.process.request import Request
from trt_infer_ros.tools.process.resume import Finished, Result, resume

log = logging.getLogger(__name__)

# An output with one of these is meant as a file, and not as a bag's folder.
_UNSUPPORTED = ".avi", ".mkv", ".mov", ".webm", ".csv", ".txt", ".mcap", ".db3", *PICTURE_SUFFIXES
_WITHOUT_FLAGS = {*configuration.LIVE_ONLY, "detection_topics", "disabled_topics"}
_WITHOUT_FLAGS -= set(configuration.FOR_REQUESTS)  # their flags are accepted, with a warning


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    formats = ["bag"] + [suffix.removeprefix(".") for suffix in FORMATS]
    add("sources", nargs="+", type=Path, metavar="SOURCE", help="bags, incidents, videos, folders")
    add("--output", type=Path, required=True, metavar="OUT", help="a bag, a file or a folder")
    add("--format", choices=formats, help="makes OUT a folder, with one of these for each source")
    add("--overwrite", action="store_true", help="replace an output, once the new is whole")
    add("--copy-source", action="store_true", help="put the source's own topics in the bag too")
    add("--annotated", action="store_true", help="put the drawn pictures in the bag too")
    add("--annotations", type=Path, metavar="COCO.json", help="whose ids the COCO results take")
    add("--hz", type=between(0.001, 1e6), help="the rate of a folder's pictures (default: 30)")
    add("--ray", metavar="ADDRESS", help="spread the recordings over a Ray cluster: auto, local...")
    add_json(parser)
    add_params_file(parser)
    add_settings(parser, *NODE_GROUPS, without=_WITHOUT_FLAGS)


def run(args: argparse.Namespace) -> int:
    for source in args.sources:
        configuration.check_values(given_settings(_for_source(args, source)))
    configuration.warn_of_live_options(given_settings(args))
    output = args.output.expanduser()
    is_many = bool(len(args.sources) > 1 or args.format or args.ray)
    _check_output_name(output, is_many)
    suffix = _format_suffix(args.format, output, is_many)
    _check_flags_fit_format(args, suffix)
    outputs = [output]
    if is_many:
        outputs = many.name_outputs(args.sources, output, suffix)
    requests = _requests(args, outputs)
    written = []
    for request in requests:
        written += request.outputs
    protect_inputs(_inputs(args), written, "--output")
    if args.annotations:
        annotations = read_data_set(args.sources[0], args.annotations)
        requests = [replace(requests[0], extras=Extras(annotations=annotations))]
    if is_many:
        return _run_many([many.with_absolute_paths(each) for each in requests], args)
    return _run_one(requests[0], args)


def _for_source(args: argparse.Namespace, source: Path) -> argparse.Namespace:
    """An incident brings its own parameter file."""
    if args.params_file or not is_incident(source):
        return args
    own = copy(args)
    own.params_file = source / PARAMETERS
    return own


def _requests(args: argparse.Namespace, outputs: Sequence[Path]) -> list[Request]:
    extras = Extras(args.copy_source, args.annotated)
    requests = []
    for source, output in zip(args.sources, outputs, strict=True):
        options = _options(_for_source(args, source), source)
        requests.append(Request(source, output, options, extras, args.hz))
    return requests


def _options(args: argparse.Namespace, source: Path) -> dict[str, str]:
    flags = given_flags(args)
    from_file = given_settings(args)
    for name in flags:
        del from_file[name]
    if "image_topics" in (args.from_params_file or {}):  # the flag chooses among these
        from_file["image_topics"] = args.from_params_file["image_topics"]
    options = configuration.fit_to_source(source, from_file, flags)
    return _batches_of_cached_engines(args, options) | options


def _batches_of_cached_engines(
    args: argparse.Namespace, options: Mapping[str, str]
) -> dict[str, str]:
    """A model that may not be built keeps the batch that it has in the file's node."""
    may_build = {name: text for name, text in options.items() if unprefixed(name) == "allow_build"}
    if not may_build or not args.params_file or options.get("max_batch"):
        return {}
    running = read_models(options.get("models"))
    batches = {}
    for model in Settings.parse(file_settings(args)).each_model():
        if model.name and model.name not in running:
            continue
        prefix = f"{model.name}." if model.name else ""
        text = may_build.get(f"{prefix}allow_build") or may_build.get("allow_build")
        if not OPTIONS["allow_build"].read(text) and (batch := batch_in_node(model)):
            batches[f"{prefix}max_batch"] = str(batch)
    return batches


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
    for source in filter(is_incident, args.sources):
        inputs += [Input("a part of the incident", source / name) for name in FILES]
    if args.annotations:
        inputs.append(Input("the annotations", args.annotations))
    return inputs + named_inputs(args)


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
    outputs = ", ".join(map(str, request.outputs))
    if isinstance(result, Exception):
        log.error("%s%s has failed: %s", prefix, printable(request.source), result)
    elif isinstance(result, Outcome):
        for warning in result.warnings:
            log.warning("%s: %s", printable(request.source), warning)
        if not quiet:
            say(f"{prefix}{outputs}: {_summary(result)}")
    elif not quiet:
        verb = "is" if len(request.outputs) == 1 else "are"
        say(f"{prefix}{outputs} {verb} finished already.")


def _summary(outcome: Outcome) -> str:
    rate = outcome.frames / outcome.seconds
    lines = [f"{counted(outcome.frames, 'frame')} at {rate:.0f} a second{_skipped(outcome)}."]
    lines += _count_lines(outcome, indent="  ")
    for name, model in outcome.models.items():
        lines.append(f"  {name}: {counted(model.frames, 'frame')}{_skipped(model)}")
        lines += _count_lines(model, indent="    ")
    return "\n".join(lines)


def _skipped(outcome: Outcome | ModelOutcome) -> str:
    if outcome.skipped:
        return f", and {outcome.skipped} skipped"
    return ""


def _count_lines(outcome: Outcome | ModelOutcome, indent: str) -> list[str]:
    lines = []
    for name, counts in (*outcome.cameras.items(), ("secondary", outcome.secondary)):
        if _says_more_than_the_frames(counts):
            listed = ", ".join(f"{key} {count}" for key, count in counts.items())
            lines.append(f"{indent}{name}: {listed}")
    return lines


def _says_more_than_the_frames(counts: Counts) -> bool:
    others = counts.keys() - {"received", "published"}
    return any(counts[key] for key in others)


def _counts_as_json(request: Request, outcome: Outcome) -> dict[str, Any]:
    document = outcome.as_json()
    for name in outcome.models:
        document["models"][name]["output"] = str(request.output_of(name))
    return document


def _as_json(request: Request, result: Result) -> dict[str, Any]:
    paths = {"source": str(request.source), "output": str(request.output)}
    if isinstance(result, Outcome):
        return {**paths, "status": "finished", **_counts_as_json(request, result)}
    if isinstance(result, Finished):
        return {**paths, "status": "finished_already", **_counts_as_json(request, result.outcome)}
    return {**paths, "status": "failed", "error": str(result)}
