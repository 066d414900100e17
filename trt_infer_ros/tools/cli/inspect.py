"""Says what a model is, how it will be read, and what of it will stay on a DLA."""

import argparse
from collections.abc import Iterator, Sequence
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
from trt_infer_ros.models.builtin import ships_scales
from trt_infer_ros.models.heads import CUT_HEADS, name_of
from trt_infer_ros.models.heads.base import Certainty
from trt_infer_ros.models.heads.owlvit import OwlVit
from trt_infer_ros.models.model import Model, image_input, input_size
from trt_infer_ros.models.normalisation_trial import UnknownNormalisationError
from trt_infer_ros.models.onnx_file import load_onnx, resolved_signature
from trt_infer_ros.models.signature import Signature
from trt_infer_ros.models.source import is_plan, locate_model
from trt_infer_ros.models.standard_form import to_standard_form
from trt_infer_ros.models.tasks import task_named
from trt_infer_ros.settings import OPTIONS, Device, Settings
from trt_infer_ros.tools.cli.flags import add_json, add_settings
from trt_infer_ros.tools.cli.one_model import add_params_for_one_model, one_model_settings
from trt_infer_ros.tools.cli.show import print_json

CLASSES_SHOWN = 6
_DEVICE_OPTIONS = ("device", "precision", "calibration", "max_batch")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", nargs="?", metavar="MODEL", help="a built-in name, an .onnx file or hf://..."
    )
    parser.add_argument(
        "--picture", type=Path, metavar="FILE", help="draw the DLA placement as a .png or .svg"
    )
    parser.add_argument("--nodes", action="store_true", help="list every node's placement")
    add_json(parser)
    add_params_for_one_model(parser)
    add_settings(parser, "model", "results", without=("model",))
    unused = [name for name in OPTIONS if name not in _DEVICE_OPTIONS]
    add_settings(parser, "device", without=unused)


def run(args: argparse.Namespace) -> int:
    if args.model is None and not args.params_file:
        raise SettingsError("there is no model to inspect.\nGive MODEL, or --params-file.")
    settings = one_model_settings(args)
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
    model: Model | None = None
    problem = None
    try:
        model = prove_on_cpu(proto, signature, settings)
    except UnknownNormalisationError as error:
        model = replace(error.model, warnings=(str(error),))
    except ModelError as error:
        if settings.head:
            raise
        problem = str(error)
    report: dict[str, Any] = {
        "model": settings.model,
        "inputs": [asdict(tensor) for tensor in signature.inputs],
        "outputs": [asdict(tensor) for tensor in signature.outputs],
    }
    if model:
        report |= _describe(model, settings)
    else:
        report |= {"head": None, "head_problem": problem}
    analysis = None
    if for_dla and signature.image:
        analysis = _analyse(proto, signature, settings, model)
    if analysis and args.picture:
        draw_analysis(analysis, Path(settings.model).name, args.picture)
    if args.json:
        if analysis:
            report |= analysis.as_dict()
        print_json(report)
    else:
        _show(signature, report, analysis, every_node=args.nodes)
    return 0 if model else 2


def _describe(model: Model, settings: Settings) -> dict[str, Any]:
    """How the node would read this model."""
    selection = model.selection(settings)
    preprocessing = asdict(model.preprocessing)
    if model.certainty is not Certainty.KNOWN:
        preprocessing |= {"mean": None, "std": None}
    iou_threshold = None
    if selection.iou_threshold < 1:  # at 1, nothing is suppressed
        iou_threshold = selection.iou_threshold
    warnings = []
    for warning in (*model.warnings, model.threshold_warning(settings)):
        if warning:
            warnings.append(warning)
    classes = model.names if model.counted else ()
    if model.takes_prompts:
        classes = settings.prompts
    return {
        "head": name_of(model.head),
        "task": model.head.task,
        "classes": classes,
        "preprocessing": preprocessing,
        "normalised_by": model.normalised_by,
        "score_threshold": selection.score_threshold,
        "iou_threshold": iou_threshold,
        "max_detections": selection.max_detections,
        "boxes_in_fractions": model.boxes_in_fractions,
        "most_frames": model.most_frames,
        "warnings": warnings,
    }


def _analyse(
    proto: onnx.ModelProto, signature: Signature, settings: Settings, model: Model | None
) -> Analysis:
    if model:
        image = to_standard_form(proto, model).input
        picture_shape = model.preprocessing.shape
    else:
        image = image_input(signature)
        width, height = input_size(signature, settings, (640, 640))
        channels = image.planar_shape[1] or 3
        picture_shape = (channels, height, width)
    batch = image.shape[0] or settings.batch_for(Device("dla"))
    if settings.calibration and not settings.calibration.exists():
        raise SettingsError(f"{settings.calibration} does not exist.\nCheck --calibration.")
    has_scales = bool(settings.calibration) or ships_scales(settings.model) or has_qdq(proto)
    int8 = settings.precision == "int8" or (settings.precision == "auto" and has_scales)
    cut_head = model is not None and name_of(model.head) in CUT_HEADS
    return analyse(proto, (batch, *picture_shape), int8=int8, cut_head=cut_head)


def _normalisation(preprocessing: dict[str, Any], source: str | None) -> str:
    order = preprocessing["channel_order"].upper()
    if preprocessing["mean"] is None:
        return f"{order} / 255; mean and std are unknown"
    mean = _rounded(preprocessing["mean"])
    std = _rounded(preprocessing["std"])
    text = f"{order} / 255, mean {mean}, std {std}"
    if source:
        text += f", according to {source}"
    return text


def _rounded(values: Sequence[float]) -> tuple[float, ...]:
    return tuple(round(value, 6) for value in values)


def _classes(names: Sequence[str]) -> str:
    if not names:
        return "by index; set labels to name them"
    text = f"{len(names)}: {', '.join(names[:CLASSES_SHOWN])}"
    if len(names) > CLASSES_SHOWN:
        text += ", ..."
    return text


def _thresholds(score: float, iou: float | None) -> str:
    if iou is None:
        return f"score {score:g}, no suppression"
    return f"score {score:g}, IoU {iou:g}"


def _model_rows(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The table's rows for a model whose head is recognised."""
    preprocessing = report["preprocessing"]
    size = "x".join(map(str, preprocessing["size"]))
    has_classes = task_named(report["task"]).has_classes
    yield "head", f"{report['head']} ({report['task']})"
    if report["head"] == OwlVit.name and not report["classes"]:
        yield "classes", "whatever prompts name"
    elif has_classes:
        yield "classes", _classes(report["classes"])
    yield "resize", f"{preprocessing['resize']} to {size}"
    yield "normalise", _normalisation(preprocessing, report["normalised_by"])
    if has_classes:
        yield "thresholds", _thresholds(report["score_threshold"], report["iou_threshold"])
    if report["boxes_in_fractions"]:
        yield "boxes", "fractions of the input"
    if report["most_frames"]:
        yield "batch", f"at most {report['most_frames']}"
    for warning in report["warnings"]:
        cause, *fix = warning.splitlines()
        yield "warning", cause
        for line in fix:
            yield "", line


def _show(
    signature: Signature, report: dict[str, Any], analysis: Analysis | None, *, every_node: bool
) -> None:
    rows = [("input", str(tensor)) for tensor in signature.inputs]
    rows += [("output", str(tensor)) for tensor in signature.outputs]
    if report["head"]:
        rows += _model_rows(report)
    else:
        rows.append(("head", f"not recognised: {report['head_problem']}"))
    console = Console(markup=False, emoji=False, highlight=False)
    show_rows(console, report["model"], rows)
    if analysis:
        show_analysis(console, analysis, every_node=every_node)
