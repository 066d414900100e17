"""The files that a replay or an acceptance test reads, and which its outputs must not replace."""

import argparse
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.incidents.incident import FILES, is_incident
from trt_infer_ros.inputs import Input, inputs_named_by, parts_of
from trt_infer_ros.replay.files import failed_report_path
from trt_infer_ros.ros.params_file import read_sections
from trt_infer_ros.storage import is_stream, require_writable, same_file

OUTPUTS = ("report", "html", "trace", "junit")


def check_outputs(args: argparse.Namespace, settings: Mapping[str, str]) -> None:
    """Before a replay, which can be long. `settings` are those of its flags."""
    outputs = {}
    for name in OUTPUTS:
        if path := getattr(args, name):
            outputs[f"--{name}"] = path
    for path in outputs.values():
        require_writable(path)
    if failed := failed_report_path(args):
        outputs["a failed --report"] = failed
    files = {flag: path for flag, path in outputs.items() if not is_stream(path)}
    for (one, path), (other, other_path) in combinations(files.items(), 2):
        if same_file(path, other_path):
            raise SettingsError(f"{one} and {other} are both {path}.\nGive each its own file.")
    inputs = _inputs_of(args, settings)
    for flag, path in files.items():
        require_no_overwrite(flag, path, inputs)
        if args.baseline and flag != "--report":
            require_no_overwrite(flag, path, [Input("the baseline", args.baseline)])


def _inputs_of(args: argparse.Namespace, settings: Mapping[str, str]) -> list[Input]:
    inputs = [Input("the bag", args.bag), *inputs_named_by(settings)]
    if is_incident(args.bag):
        inputs += [Input("the incident", args.bag / name) for name in FILES]
    if args.params_file:
        inputs.append(Input("the params file", args.params_file))
        with suppress(SettingsError):  # it is reported once the JUnit file can take the error
            for section in read_sections(args.params_file).values():
                inputs += inputs_named_by(section)
    return inputs


def require_no_overwrite(flag: str, output: Path, inputs: Iterable[Input]) -> None:
    """Unlike `process`'s outputs, a report may lie within its bag's folder."""
    for role, path in inputs:
        parts = [path]
        if os.path.exists(output):
            parts += parts_of(path)
        if any(same_file(output, each) for each in parts):
            raise SettingsError(f"{flag} would overwrite {role}, {output}.\nName another file.")
