"""The acceptance test for an Orin: builds for each DLA core, and compares it with the GPU.

With several models, it checks each on its own devices, against its own min_agreement and
deadline_ms.
"""

import argparse
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from trt_infer_ros.backends import available_devices, resolve_devices
from trt_infer_ros.backends.substitute import refuse_substitute
from trt_infer_ros.building.precision.frames import CalibrationFrames
from trt_infer_ros.detector import Detector
from trt_infer_ros.errors import SetupError, TrtInferError
from trt_infer_ros.images.files import PHOTOS
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.inputs import Input
from trt_infer_ros.models.tasks import task_named
from trt_infer_ros.replay.inputs import require_no_overwrite
from trt_infer_ros.settings import Device, RuntimeSettings, Settings
from trt_infer_ros.settings.option import options_of
from trt_infer_ros.storage import require_writable, save_result
from trt_infer_ros.telemetry.checks import check_machine
from trt_infer_ros.telemetry.machine.snapshot import read_machine
from trt_infer_ros.tools.cli.flags import (
    add_json,
    add_params_file,
    add_settings,
    chosen_models,
    given_settings,
)
from trt_infer_ros.tools.cli.one_model import named_inputs
from trt_infer_ros.tools.cli.show import print_json, print_table, say, to_json
from trt_infer_ros.tools.evaluate.agreement import (
    FEWEST_TIMED,
    GOOD_SHARE,
    Measured,
    measure,
    measure_reference,
)

log = logging.getLogger(__name__)

Report = dict[str, Any]

FORMAT_VERSION = 1
SEVERAL_FORMAT_VERSION = 2  # with a part for each model
ENOUGH_BOXES = 30
MOST_FRAMES = 50


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--check-on",
        type=Path,
        default=PHOTOS,
        metavar="BAG_OR_FOLDER",
        help="frames to compare on",
    )
    add("--reference", default="gpu", metavar="DEVICE", help="what to compare with (default: gpu)")
    report = Path("trt-infer-acceptance.json")
    add("--report", type=Path, default=report, metavar="FILE", help=f"default: {report}")
    add_json(parser)
    add_params_file(parser)
    add_settings(parser, "model", "results", "device", "several", without=("max_batch", "priority"))


def run(args: argparse.Namespace) -> int:
    node, models = chosen_models(args)
    devices: list[Device] = []
    if not node.models:
        devices = _devices(node, args)
    reference = _reference(args.reference)
    _check_report_path(args)
    frames = list(CalibrationFrames(args.check_on, MOST_FRAMES, only_to_check=True).all())

    machine = read_machine()
    report: Report
    if node.models:
        parts = [_check_model(model, reference, frames, args) for model in models]
        passed = all(part["passed"] for part in parts)
        report = {"format_version": SEVERAL_FORMAT_VERSION, "passed": passed, "models": parts}
    else:
        report = {"format_version": FORMAT_VERSION}
        report |= _compare_devices(_model_only(node), reference, devices, frames)
    report |= {"machine": machine, "findings": check_machine(machine)}
    if args.json:
        print_json(report)
    else:
        _print(report)
    save_result(args.report, [to_json(report).encode()])
    if not args.json:
        say(f"{_verdict(report)}. The report is {args.report}")
    if report["passed"]:
        return 0
    return 1


def _devices(settings: Settings, args: argparse.Namespace) -> list[Device]:
    """The devices that the model names; without any, each DLA core."""
    if args.device is not None or settings.device != (Device("auto"),):
        return resolve_devices(settings)
    resolve_devices(RuntimeSettings.parse({"device": "dla"}))  # raises if there is no DLA
    return [device for device in available_devices() if device.kind == "dla"]


def _reference(name: str) -> Device:
    try:
        return resolve_devices(RuntimeSettings.parse({"device": name}))[0]
    except SetupError as error:
        raise type(error)(f"{error}\nHere that device is set by --reference.") from error


def _check_report_path(args: argparse.Namespace) -> None:
    if not args.report.parent.is_dir():
        raise SetupError(f"{args.report.parent} does not exist.\nChoose another --report.")
    require_writable(args.report)
    inputs = [Input("the frames to check on", args.check_on), *named_inputs(args)]
    require_no_overwrite("--report", args.report, inputs)


def _model_only(settings: Settings) -> Settings:
    """Without the cameras and the steps that a robot's file also has."""
    return Settings(**{name: getattr(settings, name) for name in options_of(RuntimeSettings)})


def _check_model(
    settings: Settings, reference: Device, frames: Sequence[Frame], args: argparse.Namespace
) -> Report:
    """One of several models' part of the report. A failure is noted there, and not raised."""
    limits: Report = {"min_agreement": GOOD_SHARE, "deadline_ms": settings.deadline_ms}
    given = given_settings(args)
    if given.get("min_agreement") or given.get(f"{settings.name}.min_agreement"):
        limits["min_agreement"] = settings.min_agreement
    part: Report = {"name": settings.name, "model": settings.model, "limits": limits}
    try:
        devices = _devices(settings, args)
        part |= _compare_devices(_model_only(settings), reference, devices, frames)
    except TrtInferError as error:
        log.error("%s: %s", settings.name, error)
        return part | {"passed": False, "error": str(error), "devices": []}
    for result in part["devices"]:
        if "error" not in result:
            result["missed"] = _missed_limits(result, limits)
            result["passed"] = not result["missed"]
    part["passed"] = all(result["passed"] for result in part["devices"])
    return part


def _missed_limits(result: Report, limits: Report) -> list[str]:
    missed = []
    share = result["agreement"].share
    if share is None or share < limits["min_agreement"]:
        missed.append("min_agreement")
    if limits["deadline_ms"] and result["stage_p50_ms"]["total"] > limits["deadline_ms"]:
        missed.append("deadline_ms")
    return missed


def _compare_devices(
    settings: Settings, reference: Device, devices: Sequence[Device], frames: Sequence[Frame]
) -> Report:
    """A device that fails is reported, and the others still run."""
    wanted = measure_reference(settings, frames, reference, FEWEST_TIMED)
    has_boxes = task_named(wanted.task).has_candidates
    if has_boxes and (boxes := sum(map(len, wanted.results))) < ENOUGH_BOXES:
        log.warning(
            "%s finds only %d boxes in these frames, so a single box can decide the verdict.\n"
            "Give --check-on a bag or a folder from your own cameras.",
            reference,
            boxes,
        )
    results = []
    for device in devices:
        try:
            with Detector(settings=replace(settings, device=(device,), max_batch=1)) as detector:
                refuse_substitute(detector.facts)
                found = measure(detector, frames)
        except TrtInferError as error:
            log.error("%s: %s", device, error)
            results.append({"device": str(device), "passed": False, "error": str(error)})
            continue
        agreement = found.against(wanted)
        results.append(_figures(found) | {"passed": agreement.good, "agreement": agreement})
    return {
        "passed": all(result["passed"] for result in results),
        "model": settings.model,
        "reference": _figures(wanted),
        "devices": results,
    }


def _figures(measured: Measured) -> Report:
    return measured.facts | {"task": measured.task, "stage_p50_ms": measured.stage_p50_ms}


def _verdict(report: Report) -> str:
    if report["passed"]:
        return "Passed"
    return "FAILED"


def _print(report: Report) -> None:
    if "models" not in report:
        _print_devices(report)
        return
    for part in report["models"]:
        say(f"{part['name']}: {_verdict(part)}")
        if "error" in part:
            say(part["error"])
        else:
            _print_devices(part)
        for result in part["devices"]:
            for limit in result.get("missed", ()):
                say(f"{result['device']} misses {limit}, which is {part['limits'][limit]:g}")
        say("")


def _print_devices(report: Report) -> None:
    rows = []
    for each in (report["reference"], *report["devices"]):
        outcome = each.get("error") or each.get("agreement", "the reference")
        row = [each["device"], each.get("precision", ""), outcome]
        if stage_ms := each.get("stage_p50_ms"):  # a device that failed has none
            row += [stage_ms["inference"], stage_ms["total"]]
        rows.append(row)
    print_table(("device", "precision", "detections", "inference ms", "total ms"), rows, text=3)
