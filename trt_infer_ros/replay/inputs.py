"""The files that a replay or an acceptance test reads, and which its outputs must not replace."""

import argparse
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

from trt_infer_ros.bags import is_bag
from trt_infer_ros.bags.metadata import FILE_NAME
from trt_infer_ros.errors import SettingsError, SetupError
from trt_infer_ros.images.files import list_pictures
from trt_infer_ros.replay.files import failed_report_path
from trt_infer_ros.ros.params_file import read_sections
from trt_infer_ros.settings import parsers
from trt_infer_ros.storage import is_stream, require_writable, same_file

OUTPUTS = ("report", "html", "trace", "junit")
FILE_SETTINGS = ("model", "labels", "calibration")  # the second stage's too
# Files that belong to one whose name they extend: an ONNX model's weights, and SQLite's log.
ENDINGS = (".data", "_data", "-wal", "-shm")

Input = tuple[str, Path]  # what a message calls it, and where it is


def check_outputs(args: argparse.Namespace, settings: Mapping[str, str]) -> None:
    """Before a replay, which can be long. `settings` are those of its flags."""
    outputs = {f"--{name}": path for name in OUTPUTS if (path := getattr(args, name))}
    for path in outputs.values():
        require_writable(path)
    if failed := failed_report_path(args):
        outputs["a failed --report"] = failed
    files = {flag: path for flag, path in outputs.items() if not is_stream(path)}
    for (one, path), (other, other_path) in combinations(files.items(), 2):
        if same_file(path, other_path):
            raise SettingsError(f"{one} and {other} are both {path}.\nGive each its own file.")
    inputs = [("bag", args.bag), *named_in(settings)]
    if args.params_file:
        inputs.append(("params file", args.params_file))
        with suppress(SettingsError):  # it is reported once the JUnit file can take the error
            for section in read_sections(args.params_file).values():
                inputs += named_in(section)
    for flag, path in files.items():
        require_no_overwrite(flag, path, inputs)
        if args.baseline and flag != "--report":
            require_no_overwrite(flag, path, [("baseline", args.baseline)])


def named_in(settings: Mapping[str, Any]) -> Iterator[Input]:
    for name, value in settings.items():
        if value and name.rpartition(".")[2] in FILE_SETTINGS:
            with suppress(ValueError):  # an address, such as hf://
                yield name, parsers.path(value)


def require_no_overwrite(flag: str, output: Path, inputs: Iterable[Input]) -> None:
    for name, path in inputs:
        parts = _parts(path) if os.path.exists(output) else []
        if any(same_file(output, each) for each in (path, *parts)):
            raise SettingsError(f"{flag} would overwrite the {name}, {output}.\nName another file.")


def _parts(path: Path) -> list[Path]:
    """The other files that are read with this file or folder."""
    if path.name == FILE_NAME:
        path = path.parent
    files = [path]
    with suppress(OSError, SetupError):  # whoever reads it will say so
        if not path.is_dir():
            if is_bag(path):
                files.append(path.parent / FILE_NAME)
        elif is_bag(path):
            files += [file for file in path.iterdir() if file.is_file() and is_bag(file)]
            files.append(path / FILE_NAME)
        else:
            files += list_pictures(path)
    return files + [Path(f"{file}{ending}") for file in files for ending in ENDINGS]
