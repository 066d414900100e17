"""The acceptance test for an Orin: builds for each DLA core, and compares it with the GPU."""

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
from trt_infer_ros.inputs import Input, inputs_named_by
from trt_infer_ros.models.tasks import task_named
from trt_infer_ros.replay.inputs import require_no_overwrite
from trt_infer_ros.settings import Device, Settings
from trt_infer_ros.storage import require_writable, save_result
from trt_infer_ros.telemetry.checks import check_machine
from trt_infer_ros.telemetry.machine.snapshot import read_machine
from trt_infer_ros.tools.cli.flags import add_json, add_settings, given_settings, settings_from
from trt_infer_ros.tools.cli.show import print_json, print_table, say, to_json
from trt_infer_ros.tools.evaluate.agreement import (
    FEWEST_TIMED,
    Measured,
    measure,
    measure_reference,
)

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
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
    add_settings(parser, "model", "results", "device", without=("max_batch",))


def run(args: argparse.Namespace) -> int:
    settings = settings_from(args)
    if args.device is None:
        resolve_devices(settings.updated({"device": "dla"}))
        cores = tuple(device for device in available_devices() if device.kind == "dla")
        settings = settings.updated({"device": cores})
    devices = resolve_devices(settings)
    try:
        (reference, *_) = resolve_devices(settings.updated({"device": args.reference}))
    except SetupError as error:
        raise type(error)(f"{error}\nHere that device is set by --reference.") from error
    if not args.report.parent.is_dir():
        raise SetupError(f"{args.report.parent} does not exist.\nChoose another --report.")
    require_writable(args.report)
    inputs = [
        Input("the frames to check on", args.check_on),
        *inputs_named_by(given_settings(args)),
    ]
    require_no_overwrite("--report", args.report, inputs)
    frames = list(CalibrationFrames(args.check_on, MOST_FRAMES, only_to_check=True).all())

    machine = read_machine()
    report = _compare_devices(settings, reference, devices, frames)
    report |= {"machine": machine, "findings": check_machine(machine)}
    if args.json:
        print_json(report)
    else:
        _print(report)
    save_result(args.report, [to_json(report).encode()])
    if not args.json:
        say(f"{'Passed' if report['passed'] else 'FAILED'}. The report is {args.report}")
    return 0 if report["passed"] else 1


def _compare_devices(
    settings: Settings, reference: Device, devices: Sequence[Device], frames: Sequence[Frame]
) -> dict[str, Any]:
    """A device that fails is reported, and the others still run."""
    wanted = measure_reference(settings, frames, reference, FEWEST_TIMED)
    has_boxes = task_named(wanted.task).has_candidates
    if has_boxes and (boxes := sum(map(len, wanted.results))) < ENOUGH_BOXES:
        log.warning(
            "%s finds only %d boxes in these frames, so a single box can decide the verdict.\n"
            "Give --check-on a bag or a folder from your own cameras.",
            *(reference, boxes),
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
        "format_version": FORMAT_VERSION,
        "passed": all(result["passed"] for result in results),
        "model": settings.model,
        "reference": _figures(wanted),
        "devices": results,
    }


def _figures(measured: Measured) -> dict[str, Any]:
    return measured.facts | {"task": measured.task, "stage_p50_ms": measured.stage_p50_ms}


def _print(report: dict) -> None:
    rows = []
    for each in (report["reference"], *report["devices"]):
        stage_ms = each.get("stage_p50_ms")  # a device that failed has none
        times = [stage_ms["inference"], stage_ms["total"]] if stage_ms else []
        outcome = each.get("error") or each.get("agreement", "the reference")
        rows.append((each["device"], each.get("precision", ""), outcome, *times))
    print_table(("device", "precision", "detections", "inference ms", "total ms"), rows, text=3)
