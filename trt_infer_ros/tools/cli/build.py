"""Builds and caches the engine for each device, so that the node starts at once.

Give the node's own --params-file, or else the options that it will have: max_batch is part of an
engine, and defaults to the number of image topics. It fails if INT8 keeps less than min_agreement
of FP32's confident results.

The file's allow_build is for the node, and does not stop this. With the flag --allow-build false,
it builds nothing, and so checks that the cache has all that the node needs.

With several models, it builds each one's engines, and goes on after one that fails.
"""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

from trt_infer_ros.backends import available_devices, resolve_devices
from trt_infer_ros.building.simulated_dla import simulated_graph
from trt_infer_ros.cache.holds import holding_all
from trt_infer_ros.cache.origin import NEEDED_WITHOUT_BUILDS, keep
from trt_infer_ros.errors import SettingsError, TrtInferError
from trt_infer_ros.inputs import Input, protect_inputs
from trt_infer_ros.models.source import is_plan, locate_model
from trt_infer_ros.settings import OPTIONS, Device, Settings
from trt_infer_ros.storage import require_writable, save_result
from trt_infer_ros.tools.build import Report, build_engine, holds_a_simulation
from trt_infer_ros.tools.cli.flags import (
    add_json,
    add_params_file,
    add_settings,
    chosen_models,
    file_settings,
)
from trt_infer_ros.tools.cli.one_model import named_inputs
from trt_infer_ros.tools.cli.show import print_json, say

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="MODEL", help="the same as --model")
    parser.add_argument("--image-topics", help="the node's image topics, which set max_batch")
    parser.add_argument(
        "--check-on",
        type=Path,
        metavar="BAG_OR_FOLDER",
        help="compare with FP32 on these frames (default, for INT8: those kept out of calibration)",
    )
    parser.add_argument(
        "--save-onnx",
        type=Path,
        metavar="FILE",
        help="write the model as a DLA would run it in INT8, with Q/DQ pairs where it rounds",
    )
    add_json(parser)
    add_params_file(parser)
    add_settings(parser, "model", "results", "device", "regions", "secondary", "several")


def run(args: argparse.Namespace) -> int:
    args.model = args.file or args.model
    node_may_build = _take_allow_build(file_settings(args))
    with holding_all() as used:  # one model's engine must not push another's out of the cache
        try:
            return _run(args)
        finally:
            if not node_may_build:
                for entry in used:
                    keep(entry, NEEDED_WITHOUT_BUILDS)


def _take_allow_build(from_file: dict[str, str]) -> bool:
    """Takes it out of the file's settings. Returns whether the node may build every model."""
    is_allowed = True
    for name in list(from_file):
        if name.rpartition(".")[2] == "allow_build":
            is_allowed &= OPTIONS["allow_build"].read(from_file.pop(name))
    return is_allowed


def _run(args: argparse.Namespace) -> int:
    node, models = chosen_models(args)
    if args.save_onnx and len(models) > 1:
        raise SettingsError(
            f"--save-onnx writes one model, and there are {len(models)}.\n"
            f"Choose one, as in --models {models[0].name}."
        )
    if node.models and not args.save_onnx:
        return _run_several(models, args, may_place=len(node.models) > 1)
    return _run_one(models[0], args)


def _run_one(settings: Settings, args: argparse.Namespace) -> int:
    devices = list(dict.fromkeys(resolve_devices(settings)))
    simulation = None
    if args.save_onnx:
        simulation = _simulation_for(args.save_onnx, settings, _inputs(args))
    if settings.calibration or args.save_onnx:
        settings = _simulating_on_cpu(settings, devices)
    reports = [build_engine(settings, device, args.check_on) for device in devices]
    if simulation:  # last, so that a build that fails keeps an earlier one
        save_result(args.save_onnx, [simulation])
    if args.json:
        print_json({"model": str(locate_model(settings)), "engines": reports})
    else:
        _print(reports, settings, args.save_onnx)
    if all(report["passed"] for report in reports):
        return 0
    return 1


def _inputs(args: argparse.Namespace) -> list[Input]:
    inputs = named_inputs(args)
    if args.check_on:
        inputs.append(Input("the frames of --check-on", args.check_on))
    return inputs


def _simulating_on_cpu(settings: Settings, devices: list[Device]) -> Settings:
    """The CPU has no use for scales, but can make them for a robot, and judge them."""
    if all(device.kind == "cpu" for device in devices):
        return replace(settings, precision="int8")
    return settings


def _run_several(models: list[Settings], args: argparse.Namespace, *, may_place: bool) -> int:
    """`may_place` is whether the node chooses between the GPU and the DLA for a model."""
    parts = []
    failed = []
    for settings in models:
        part = _build_model(settings, args.check_on, may_place=may_place)
        parts.append(part)
        if not part["passed"]:
            failed.append(settings.name)
        if not args.json:
            _print_model(part)
    if args.json:
        print_json({"passed": not failed, "models": parts})
    elif failed:
        say(f"FAILED: {', '.join(failed)}")
    else:
        say("Every model is ready.")
    if failed:
        return 1
    return 0


def _build_model(settings: Settings, check_on: Path | None, *, may_place: bool) -> Report:
    """One model's part of the report. A failure is noted there, and not raised."""
    part: Report = {"name": settings.name, "model": settings.model}
    try:
        devices = list(dict.fromkeys(resolve_devices(settings)))
        part["model"] = str(locate_model(settings))
    except TrtInferError as error:
        log.error("%s: %s", settings.name, error)
        return part | {"passed": False, "error": str(error), "engines": []}
    if settings.calibration:
        settings = _simulating_on_cpu(settings, devices)
    engines = [_try_to_build(settings, device, check_on, logging.ERROR) for device in devices]
    part["passed"] = all(engine["passed"] for engine in engines)
    is_auto = settings.device == (Device("auto"),)
    core = Device("dla")
    if may_place and is_auto and devices == [Device("gpu")] and core in available_devices():
        on_dla = replace(settings, device=(core,), camera_devices=())
        engines.append(_try_to_build(on_dla, core, check_on, logging.INFO) | {"optional": True})
    return part | {"engines": engines}


def _try_to_build(settings: Settings, device: Device, check_on: Path | None, level: int) -> Report:
    """A failure is logged at that `level`."""
    try:
        return build_engine(settings, device, check_on)
    except TrtInferError as error:
        log.log(level, "%s on %s: %s", settings.name, device, error)
        return {"device": str(device), "passed": False, "error": str(error)}


def _print_model(part: Report) -> None:
    _print_fields(part | {"engines": None})
    for engine in part["engines"]:
        _print_fields(engine)


def _print_fields(report: Report) -> None:
    text = ""
    for key, value in report.items():
        if value is not None:
            text += f"{key + ':':14} {value}\n"
    say(text)


def _print(reports: list[Report], settings: Settings, saved: Path | None) -> None:
    for report in reports:
        _print_fields(report)
    if saved:
        say(f"The simulated model is {saved}")
    if any(report["device"] != "cpu" or not report["passed"] for report in reports):
        return
    if settings.calibration and "int8" in reports[0]:
        say(f"Copy {reports[0]['calibration']} to the robot, and give it as calibration.")
    else:
        say(f"The CPU needs no engine. The model is ready at {locate_model(settings)}")


def _simulation_for(file: Path, settings: Settings, inputs: list[Input]) -> bytes:
    """What --save-onnx will write, if it may write there."""
    model = locate_model(settings)
    if is_plan(model):
        raise SettingsError(f"{model} is a plan, which cannot be simulated.\nGive the ONNX file.")
    require_writable(file)
    if file.is_file() and file.stat().st_size and not holds_a_simulation(file):
        raise SettingsError(
            f"{file} exists, and is not an earlier simulation.\nGive --save-onnx a new file's name."
        )
    protect_inputs([Input("the model", model), *inputs], [file], "--save-onnx")
    return simulated_graph(model, settings).SerializeToString()
