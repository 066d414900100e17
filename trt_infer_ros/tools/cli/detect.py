"""Runs a model on pictures with the node's backends, without ROS."""

import argparse
import io
import logging
import os
import zipfile
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from trt_infer_ros.detector import Detector
from trt_infer_ros.errors import FrameError, SetupError
from trt_infer_ros.images.files import Pictures, exists, write_picture
from trt_infer_ros.images.listing import list_pictures
from trt_infer_ros.inputs import Identity, identities
from trt_infer_ros.storage import save_result
from trt_infer_ros.text import printable
from trt_infer_ros.tools.cli.flags import add_json, add_settings
from trt_infer_ros.tools.cli.one_model import (
    add_params_for_one_model,
    named_inputs,
    one_model_settings,
)
from trt_infer_ros.tools.cli.show import print_json, print_results, say

log = logging.getLogger(__name__)

_MAX_STEM_BYTES = 225  # leaves room for our endings in a name of 255 bytes


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE", help="pictures or folders")
    parser.add_argument("--output", type=Path, metavar="DIR", help="write annotated pictures here")
    parser.add_argument(
        "--bit-depth", metavar="BITS", help="the bits that 16-bit pictures use (default: auto)"
    )
    add_json(parser)
    add_params_for_one_model(parser)
    add_settings(parser, "model", "results", "device", "regions", "secondary")


def run(args: argparse.Namespace) -> int:
    settings = one_model_settings(args)
    if args.params_file and not args.device:  # the first of the node's devices stands for all
        settings = settings.on_one_device(settings.device[0])
    bit_depth = settings.for_camera("bit_depth", 0)
    files = []
    paths: list[Path] = []
    for given in args.images:
        source = Pictures(list_pictures(given), bit_depth)
        paths += source.files
        for path in source.files:
            files.append((path, source))
    if not any(map(os.path.exists, paths)) and not exists(paths[0]):
        raise SetupError(
            f"{printable(paths[0])} does not exist.\nGive pictures, or folders of them."
        )
    entries: list[dict[str, Any]] = []
    found = []
    other_inputs = [each.path for each in named_inputs(args)]
    names = _OutputNames(paths + other_inputs)
    with Detector(settings=settings) as detector:
        for path, source in files:
            try:
                frame = detector.frame(source.read(path))
                result = detector.detect(frame)
            except (SetupError, FrameError) as error:  # one bad file does not cost the others
                _log_failure(path, error)
                entries.append({"image": str(path), "error": str(error)})
                continue
            task = detector.model.task
            found.append((printable(path), task.as_table(result)))
            entry = {"image": str(path), "width": frame.width, "height": frame.height}
            if args.json:
                entry |= task.as_json(result)
            entry["stage_ms"] = detector.stage_ms
            if args.output:
                target, archive = names.take(args.output, path.stem)
                write_picture(target, task.draw(frame, result))
                entry["annotated"] = str(target)
                if arrays := task.as_arrays(result):
                    _save_arrays(archive, arrays)
                    entry["arrays"] = str(archive)
            entries.append(entry)
    if args.json:
        print_json({"model": settings.model, **detector.facts, "images": entries})
    else:
        print_results(found)
        _print_device(detector.facts)
        if found and args.output:
            say(f"Annotated pictures are in {printable(args.output)}.")
    if len(found) < len(paths):
        return 2
    return 0


def _log_failure(path: Path, error: Exception) -> None:
    if printable(path) in str(error):
        log.error("trt-infer: %s", error)
    else:
        log.error("trt-infer: %s: %s", printable(path), error)


def _print_device(facts: Mapping[str, Any]) -> None:
    text = f"Ran on {facts['device']} in {facts['precision']}"
    if "simulated" in facts:
        text += ", as a simulation of a DLA"
    say(f"{text}.")


def _save_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:  # np.savez refuses an output named `file`
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, values)
    save_result(path, [content.getvalue()])


class _OutputNames:
    """Names that are neither an input's, even through a link, nor another picture's output's."""

    def __init__(self, inputs: Iterable[Path]) -> None:
        self._taken: set[Identity] = set()
        for path in inputs:
            self._taken.update(identities(path))

    def take(self, folder: Path, stem: str) -> tuple[Path, Path]:
        """NAME.annotated.jpg and NAME.npz."""
        while len(os.fsencode(stem)) > _MAX_STEM_BYTES:
            stem = stem[:-1]
        name = stem
        for number in count(2):
            picture = folder / f"{name}.annotated.jpg"
            archive = folder / f"{name}.npz"
            wanted = {*identities(picture), *identities(archive)}
            if wanted.isdisjoint(self._taken):
                break
            name = f"{stem}-{number}"
        self._taken.update(wanted)
        return picture, archive
