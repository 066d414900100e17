"""Says what a model is, how it will be read, and what of it will stay on a DLA."""

import argparse
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import onnx
from rich.console import Console

from trt_infer_ros.building.dla.reference import prove_on_cpu
from trt_infer_ros.building.dla.report.analysis import Analysis, analyse
from trt_infer_ros.building.dla.report.picture import check_can_draw, draw_analysis
from trt_infer_ros.building.dla.report.text import show_analysis, show_rows
from trt_infer_ros.building.precision.qdq import has_qdq
from trt_infer_ros.errors import ModelError, SettingsError
from trt_infer_ros.models.builtin import BUILTINS
from trt_infer_ros.models.heads import CUT_HEADS, name_of
from trt_infer_ros.models.heads.base import Certainty
from trt_infer_ros.models.model import Model, image_input, input_size
from trt_infer_ros.models.normalisation_trial import UnknownNormalisationError
from trt_infer_ros.models.onnx_file import load_onnx, resolved_signature
from trt_infer_ros.models.signature import Signature
from trt_infer_ros.models.source import is_plan, locate_model
from trt_infer_ros.models.standard_form import to_standard_form
from trt_infer_ros.models.tasks import task_named
from trt_infer_ros.settings import OPTIONS, Device, Settings
from trt_infer_ros.tools.cli.flags import add_json, add_settings, settings_from
from trt_infer_ros.tools.cli.show import print_json

_DEVICE_OPTIONS = ("device", "precision", "calibration", "max_batch")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a built-in name, an .onnx file or hf://...")
    parser.add_argument(
        "--picture", type=Path, metavar="FILE", help="draw the DLA placement as a .png or .svg"
    )
    parser.add_argument("--nodes", action="store_true", help="list every node's placement")
    add_json(parser)
    add_settings(parser, "model", "results", without=("model",))
    add_settings(parser, "device", without=[o for o in OPTIONS if o not in _DEVICE_OPTIONS])


def run(args: argparse.Namespace) -> int:
    settings = settings_from(args)
    for_dla = any(device.kind == "dla" for device in settings.device)
    if not for_dla and (args.picture or args.nodes):
        raise SettingsError("--picture and --nodes show a placement on a DLA.\nAdd --device dla:0.")
    if for_dla and settings.precision == "fp32":
        raise SettingsError("a DLA has no FP32.\nUse --precision int8 or --precision fp16.")
    if args.picture:
        check_can_draw(args.picture)
    path = locate_model(settings)
    if is_plan(path):
        raise ModelError(
            f"{path} is a built TensorRT plan, which no longer holds the model's graph.\n"
            "Inspect the ONNX file that it was built from."
        )
    proto = load_onnx(path)
    signature = resolved_signature(proto, settings)
    try:
        model, problem = prove_on_cpu(proto, signature, settings), None
    except UnknownNormalisationError as error:
        model, problem = replace(error.model, doubts=(str(error),)), None
    except ModelError as error:
        if settings.head:
            raise
        model, problem = None, str(error)
    report = {
        "model": settings.model,
        "inputs": [asdict(tensor) for tensor in signature.inputs],
        "outputs": [asdict(tensor) for tensor in signature.outputs],
        **(_reading(model, settings) if model else {"head": None, "head_problem": problem}),
    }
    analysis = _analyse(proto, signature, settings, model) if for_dla and signature.image else None
    if analysis and args.picture:
        draw_analysis(analysis, Path(settings.model).name, args.picture)
    if args.json:
        print_json(report | (analysis.as_dict() if analysis else {}))
    else:
        _show(signature, report, analysis, every_node=args.nodes)
    return 0 if model else 2


def _reading(model: Model, settings: Settings) -> dict[str, Any]:
    """How the node would read this model."""
    selection = model.selection(settings)
    preprocessing = asdict(model.preprocessing)
    if model.certainty is not Certainty.KNOWN:
        preprocessing |= {"mean": None, "std": None}
    return {
        "head": name_of(model.head),
        "task": model.head.task,
        "classes": model.names if model.counted else (),
        "preprocessing": preprocessing,
        "normalised_by": model.normalised_by,
        "score_threshold": selection.score_threshold,
        "iou_threshold": selection.iou_threshold if selection.iou_threshold < 1 else None,
        "max_detections": selection.max_detections,
        "boxes_in_fractions": model.boxes_in_fractions,
        "most_frames": model.most_frames,
        "warnings": [*filter(None, (*model.doubts, model.threshold_warning(settings)))],
    }


def _analyse(
    proto: onnx.ModelProto, signature: Signature, settings: Settings, model: Model | None
) -> Analysis:
    image = to_standard_form(proto, model).input if model else image_input(signature)
    width, height = (
        model.preprocessing.size if model else input_size(signature, settings, (640, 640))
    )
    batch = image.shape[0] or settings.batch_for(Device("dla"))
    picture = model.preprocessing.shape if model else (image.planar_shape[1] or 3, height, width)
    if settings.calibration and not settings.calibration.exists():
        raise SettingsError(f"{settings.calibration} does not exist.\nCheck --calibration.")
    has_scales = bool(settings.calibration) or settings.model.lower() in BUILTINS or has_qdq(proto)
    return analyse(
        proto,
        (batch, *picture),
        int8=settings.precision == "int8" or (settings.precision == "auto" and has_scales),
        cut_head=model is not None and name_of(model.head) in CUT_HEADS,
    )


def _normalisation(steps: dict[str, Any], source: str | None) -> str:
    order = steps["channel_order"].upper()
    if steps["mean"] is None:
        return f"{order} / 255; mean and std are unknown"
    mean, std = (tuple(round(value, 6) for value in steps[key]) for key in ("mean", "std"))
    text = f"{order} / 255, mean {mean}, std {std}"
    return f"{text}, according to {source}" if source else text


def _show(
    signature: Signature, report: dict[str, Any], analysis: Analysis | None, *, every_node: bool
) -> None:
    rows = [("input", str(tensor)) for tensor in signature.inputs]
    rows += [("output", str(tensor)) for tensor in signature.outputs]
    if report["head"]:
        names, steps, iou = report["classes"], report["preprocessing"], report["iou_threshold"]
        size = "x".join(map(str, steps["size"]))
        suppression = "no suppression" if iou is None else f"IoU {iou:g}"
        listed = f"{len(names)}: {', '.join(names[:6])}{', ...' if names[6:] else ''}"
        has_classes = task_named(report["task"]).has_classes
        rows += [
            ("head", f"{report['head']} ({report['task']})"),
            *[("classes", listed if names else "by index; set labels to name them")] * has_classes,
            ("resize", f"{steps['resize']} to {size}"),
            ("normalise", _normalisation(steps, report["normalised_by"])),
            *[("thresholds", f"score {report['score_threshold']:g}, {suppression}")] * has_classes,
            *[("boxes", "fractions of the input")] * report["boxes_in_fractions"],
            *(("batch", f"at most {most}") for most in filter(None, [report["most_frames"]])),
        ]
        for warning in report["warnings"]:
            cause, *fix = warning.splitlines()
            rows.append(("warning", cause))
            rows += [("", line) for line in fix]
    else:
        rows.append(("head", f"not recognised: {report['head_problem']}"))
    console = Console(markup=False, emoji=False, highlight=False)
    show_rows(console, report["model"], rows)
    if analysis:
        show_analysis(console, analysis, every_node=every_node)
