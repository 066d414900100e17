"""Builds and caches the engine for each device, so that the node starts at once.

Give the options that the node will have: max_batch is part of an engine, and defaults to the number
of image topics. It fails if INT8 keeps less than min_agreement of FP32's confident results.
"""

import argparse
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from trt_infer_ros.backends import resolve_devices
from trt_infer_ros.backends.substitute import refuse_substitute
from trt_infer_ros.backends.tensorrt.runner import NOT_CACHED
from trt_infer_ros.building.precision.frames import CalibrationFrames
from trt_infer_ros.building.precision.judge import Tally
from trt_infer_ros.building.precision.qdq import has_qdq
from trt_infer_ros.building.precision.simulation import is_simulated
from trt_infer_ros.building.precision.source import holds_frames
from trt_infer_ros.building.precision.summary import Summary
from trt_infer_ros.building.simulated_dla import simulated_graph
from trt_infer_ros.building.standard_model import StandardModel
from trt_infer_ros.building.tensorrt.recipe import Recipe
from trt_infer_ros.building.tensorrt.rejections import note_rejection
from trt_infer_ros.detector import Detector
from trt_infer_ros.errors import ModelError, SettingsError, SetupError
from trt_infer_ros.images.files import PHOTOS
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.inputs import Input, inputs_named_by, protect_inputs
from trt_infer_ros.models.onnx_file import load_onnx
from trt_infer_ros.models.source import is_plan, locate_model
from trt_infer_ros.settings import Device, Settings
from trt_infer_ros.storage import require_writable, save_result
from trt_infer_ros.tools.cli.flags import add_json, add_settings, given_settings, settings_from
from trt_infer_ros.tools.cli.show import print_json, say
from trt_infer_ros.tools.evaluate.agreement import measure, open_reference
from trt_infer_ros.tools.evaluate.floor_check import tally_against

log = logging.getLogger(__name__)

Report = dict[str, Any]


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
    add_settings(parser, "model", "results", "device", "regions", "secondary")


def run(args: argparse.Namespace) -> int:
    args.model = args.file or args.model
    settings = settings_from(args)
    devices = dict.fromkeys(resolve_devices(settings))
    only_cpu = all(device.kind == "cpu" for device in devices)
    simulation = None
    if args.save_onnx:
        inputs = inputs_named_by(given_settings(args))
        if args.check_on:
            inputs.append(Input("the frames of --check-on", args.check_on))
        simulation = _simulation_for(args.save_onnx, settings, inputs)
    if only_cpu and (settings.calibration or args.save_onnx):
        # The CPU has no use for scales, but can make them for a robot, and judge them.
        settings = replace(settings, precision="int8")
    reports = [_build(settings, device, args.check_on) for device in devices]
    for report in reports:
        if report["precision"] == "int8":
            report |= _describe_calibration(settings)
    if simulation:  # last, so that a build that fails keeps an earlier one
        save_result(args.save_onnx, [simulation])
    if args.json:
        print_json({"model": str(locate_model(settings)), "engines": reports})
    else:
        _print(reports, settings, args.save_onnx)
    return 0 if all(report["passed"] for report in reports) else 1


def _print(reports: list[Report], settings: Settings, saved: Path | None) -> None:
    for report in reports:
        known = {key: value for key, value in report.items() if value is not None}
        say("".join(f"{key + ':':15}{value}\n" for key, value in known.items()))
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
    if file.is_file() and file.stat().st_size and not _holds_a_simulation(file):
        raise SettingsError(
            f"{file} exists, and is not an earlier simulation.\nGive --save-onnx a new file's name."
        )
    protect_inputs([Input("the model", model), *inputs], [file], "--save-onnx")
    return simulated_graph(model, settings).SerializeToString()


def _holds_a_simulation(file: Path) -> bool:
    try:
        return is_simulated(load_onnx(file))
    except ModelError:
        return False


def _build(settings: Settings, device: Device, check_on: Path | None) -> Report:
    start = time.monotonic()
    alone = replace(settings, device=(device,), max_batch=settings.batch_for(device))
    with Detector(settings=alone) as detector:
        refuse_substitute(detector.facts)
        if detector.facts.get("engine") == NOT_CACHED:
            raise SetupError("the engine cannot be saved.\nSet cache_dir to a folder with room.")
        report: Report = detector.facts | {"seconds": round(time.monotonic() - start, 1)}
        if check_on or detector.facts["precision"] == "int8":
            report |= _compare_with_fp32(detector, check_on)
    tally = report.get("confident")
    report["passed"] = tally is None or tally.holds(settings.min_agreement)
    if tally and not report["passed"]:
        _reject(alone, report, tally)
    return report


def _describe_calibration(settings: Settings) -> Report:
    path = locate_model(settings)
    if is_plan(path):
        return {}
    standard = StandardModel.load(path, settings)
    if has_qdq(standard.proto):
        return {"calibration": "the model's own"}
    calibration = standard.calibration(replace(settings, precision="int8"))
    assert calibration
    return {"calibration": str(calibration.path), "int8": Summary.of(calibration, standard.proto)}


def _compare_with_fp32(detector: Detector, check_on: Path | None) -> Report:
    model = locate_model(detector.settings)
    if is_plan(model) or _holds_a_simulation(model):
        log.warning("accuracy is unchecked: that needs the original ONNX file")
        return {"agreement": None}
    frames = _unseen_frames(detector.settings, check_on)
    with open_reference(detector.settings, Device("cpu")) as reference:
        wanted = measure(reference, frames(), timed=0)
        agreement = measure(detector, frames(), timed=0).against(wanted)
        tally = tally_against(reference, detector, frames())
    if tally is None:
        log.warning(
            "accuracy is unchecked: FP32 finds too little in those frames.\n"
            "Give --check-on a bag or a folder from your own cameras."
        )
    return {"agreement": agreement, "confident": tally}


def _unseen_frames(settings: Settings, check_on: Path | None) -> Callable[[], Iterable[Frame]]:
    """Frames that set none of the scales."""
    source = settings.calibration
    if source and holds_frames(source) and not check_on:
        return CalibrationFrames(source, settings.calibration_frames).held_out
    source = check_on or PHOTOS
    return CalibrationFrames(source, settings.calibration_frames, only_to_check=True).all


def _reject(settings: Settings, report: Report, tally: Tally) -> None:
    """Leaves a note in the cache, so that the node does not run this engine either."""
    (device,) = settings.device
    log.error(
        "%s on %s keeps %s, and min_agreement is %g.\nCalibrate on more frames, from the cameras "
        "and scenes that it will see, or use more bits.",
        *(report["precision"], device, tally, settings.min_agreement),
    )
    if device.kind != "cpu":
        recipe = Recipe.of(locate_model(settings), settings, device)
        (built, *_) = (
            each
            for each in (recipe, *recipe.fallbacks())
            if each.options.precision == report["precision"]
        )
        note_rejection(built.rejection_note(settings.cache), tally)
