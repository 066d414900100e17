"""Builds one device's engine, and judges it against FP32."""

import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from trt_infer_ros.backends import open_runner, resolve_devices
from trt_infer_ros.backends.substitute import refuse_substitute
from trt_infer_ros.backends.tensorrt.runner import NOT_CACHED
from trt_infer_ros.building.precision.frames import CalibrationFrames
from trt_infer_ros.building.precision.judge import Tally
from trt_infer_ros.building.precision.qdq import has_qdq
from trt_infer_ros.building.precision.simulation import is_simulated
from trt_infer_ros.building.precision.source import holds_frames
from trt_infer_ros.building.precision.summary import Summary
from trt_infer_ros.building.standard_model import StandardModel
from trt_infer_ros.building.tensorrt.recipe import Recipe
from trt_infer_ros.building.tensorrt.rejections import note_rejection
from trt_infer_ros.detector import Detector
from trt_infer_ros.errors import ModelError, SetupError
from trt_infer_ros.images.files import PHOTOS
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.models.onnx_file import load_onnx
from trt_infer_ros.models.source import is_plan, locate_model
from trt_infer_ros.settings import Device, Settings
from trt_infer_ros.settings.robot import SecondarySettings
from trt_infer_ros.steps.chain import fitted_to
from trt_infer_ros.steps.second_stage import classifier_settings
from trt_infer_ros.tools.evaluate.agreement import measure, open_reference
from trt_infer_ros.tools.evaluate.floor_check import tally_against

log = logging.getLogger(__name__)

Report = dict[str, Any]


def build_engine(settings: Settings, device: Device, check_on: Path | None) -> Report:
    """The report's `passed` is false if the engine keeps less than min_agreement."""
    start = time.monotonic()
    alone = settings.on_one_device(device)
    if settings.device[0] not in (device, Device("auto")):  # a second stage goes by the first
        alone = replace(alone, secondary=SecondarySettings())
    if not check_on and not _calibrates_on_frames(settings):
        alone = replace(alone, roi=())  # a camera's region may lie outside the sample photos
    with Detector(settings=alone) as detector:
        refuse_substitute(detector.facts)
        _require_cached(detector.facts)
        report: Report = detector.facts | {"seconds": round(time.monotonic() - start, 1)}
        if check_on or detector.facts["precision"] == "int8":
            report |= _compare_with_fp32(detector, check_on)
    if fitted_to(detector.model, alone).secondary.model:
        report["secondary"] = _second_stage_engines(alone, device)
    tally = report.get("confident")
    report["passed"] = tally is None or tally.holds(settings.min_agreement)
    if tally and not report["passed"]:
        _reject(alone, report, tally)
    if report["precision"] == "int8":
        report |= _describe_calibration(settings)
    return report


def _require_cached(facts: Report) -> None:
    if facts.get("engine") == NOT_CACHED:
        raise SetupError("the engine cannot be saved.\nSet cache_dir to a folder with room.")


def _second_stage_engines(of_detector: Settings, detector_device: Device) -> list[str] | None:
    """The detector has built them. A second load shows that they are in the cache."""
    settings = classifier_settings(of_detector, detector_device)
    engines = []
    for device in dict.fromkeys(resolve_devices(settings)):
        if device.kind != "cpu":
            with open_runner(settings, device) as runner:
                _require_cached(runner.facts)
                engines.append(runner.facts["engine"])
    return engines or None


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
    if is_plan(model) or holds_a_simulation(model):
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


def _calibrates_on_frames(settings: Settings) -> bool:
    return bool(settings.calibration and holds_frames(settings.calibration))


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
        report["precision"],
        device,
        tally,
        settings.min_agreement,
    )
    if device.kind == "cpu":
        return
    best = Recipe.of(locate_model(settings), settings, device)
    for recipe in (best, *best.fallbacks()):
        if recipe.options.precision == report["precision"]:
            note_rejection(recipe.rejection_note(settings.cache), tally)
            return


def holds_a_simulation(file: Path) -> bool:
    """Whether --save-onnx has written it."""
    try:
        return is_simulated(load_onnx(file))
    except ModelError:
        return False
