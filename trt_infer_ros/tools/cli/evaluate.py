"""Measures accuracy beside latency, for each device and precision.

With annotations, given or found with the pictures, that is COCO's AP. Without, it is the
agreement with FP32 on the CPU.
"""

import argparse
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from trt_infer_ros.backends import resolve_devices
from trt_infer_ros.errors import SettingsError, SetupError, TrtInferError
from trt_infer_ros.inputs import Input, protect_inputs
from trt_infer_ros.settings import OPTIONS, Device, Settings
from trt_infer_ros.settings.parsers import list_of, named, number
from trt_infer_ros.text import counted
from trt_infer_ros.tools.bench.plots import check_can_plot, plot_accuracy
from trt_infer_ros.tools.cli.flags import add_json, add_settings
from trt_infer_ros.tools.cli.one_model import (
    add_params_for_one_model,
    named_inputs,
    one_model_settings,
)
from trt_infer_ros.tools.cli.show import print_json, print_table, say
from trt_infer_ros.tools.evaluate import run as evaluate
from trt_infer_ros.tools.evaluate.agreement import measure_reference
from trt_infer_ros.tools.evaluate.coco import pycocotools
from trt_infer_ros.tools.evaluate.datasets import DataSet, read_data_set
from trt_infer_ros.tools.evaluate.find_annotations import find_annotations, names_pictures
from trt_infer_ros.tools.evaluate.run import Run, accuracy_of, name_of
from trt_infer_ros.tools.evaluate.yolo_data import YAML_SUFFIXES

log = logging.getLogger(__name__)

MOST_FRAMES = 100  # that are compared without annotations
_SCORES = {"ap": "AP", "ap50": "AP50", "mask_ap": "mask AP", "keypoint_ap": "keypoint AP"}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pictures", type=Path, metavar="PICTURES", help="a folder, a data.yaml, a bag or a video")
    truth = parser.add_mutually_exclusive_group()
    truth.add_argument(
        "--annotations",
        type=Path,
        metavar="FILE",
        help="a COCO .json, or a YOLO data.yaml or classes.txt (default: those with the pictures)",
    )
    truth.add_argument(
        "--no-annotations", action="store_true", help="measure the agreement, despite any labels"
    )
    add("--precision", help="one or several of fp32, fp16 and int8, as fp16,int8")
    add("--min-ap", metavar="AP", help="fail if any run's box AP, from 0 to 1, is under this")
    add("--plot", type=Path, metavar="FILE", help="draw accuracy against time")
    add_json(parser)
    add_params_for_one_model(parser)
    add_settings(parser, "model", "results", "device", "regions", without=("precision",))


def run(args: argparse.Namespace) -> int:
    settings = one_model_settings(args, precision=None)
    precisions = list_of(OPTIONS["precision"].read)(args.precision or "") or (settings.precision,)
    pictures, annotations = _inputs(args)
    min_ap = _min_ap(args, annotations)
    if args.pictures.suffix.lower() == ".json":
        raise SettingsError(
            f"{args.pictures} holds no pictures.\nGive their folder, and this as --annotations."
        )
    if args.plot:
        check_can_plot(args.plot)
    pairs = evaluate.combinations(resolve_devices(settings), precisions)
    used: dict[str, Any]
    measure: Callable[[Settings], Run]
    if annotations:
        pycocotools("cocoeval")
        were_found = args.pictures.is_dir() and not args.annotations
        data = _read(pictures, annotations, were_found=were_found)
        used = {"pictures": len(data.files), "split": data.split, "skipped": data.skipped}
        _check_plot(args, [annotations, *data.files.values()])
        if args.max_detections is None and "max_detections" not in settings.changed():
            most = max(settings.max_detections, evaluate.detections_needed(data))
            settings = replace(settings, max_detections=most)
        measure = partial(evaluate.against_annotations, data=data)
    else:
        _check_plot(args, [pictures])
        frames = evaluate.some_frames(args.pictures, MOST_FRAMES)
        used = {"pictures": len(frames)}
        reference = measure_reference(settings, frames, Device("cpu"))
        if reference.against(reference).share is None:
            raise SetupError(
                f"FP32 finds nothing in {args.pictures}, so there is nothing to agree with.\n"
                "Give pictures of the model's classes, or lower score_threshold."
            )
        measure = partial(evaluate.against_fp32, frames=frames, reference=reference)

    runs, failures = _measure_each(measure, settings, pairs)
    poor = []
    for each in runs:
        if min_ap is not None and each["ap"] < min_ap:
            poor.append(each)
    costs = list(evaluate.int8_costs(runs))
    passed = not poor and not failures
    if args.json:
        report: dict[str, Any] = {"model": settings.model, "passed": passed, "runs": runs}
        report["annotations"] = str(annotations) if annotations else None
        print_json(report | used | {"failed": failures, "int8": costs})
    elif runs:
        if annotations:
            _print_data(data, annotations, runs[0])
        else:
            say(f"Compared with FP32 on {counted(len(frames), 'picture')}, without annotations.")
        _print_runs(runs)
        _print_remarks(runs, costs)
    for each in poor:
        log.error("%s has an AP of %.3f, under %g", name_of(each), each["ap"], min_ap)
    if args.plot and runs:
        points = [(name_of(each), each["latency_ms"], accuracy_of(each)) for each in runs]
        metric = "AP" if annotations else "agreement with FP32"
        plot_accuracy(points, metric, Path(settings.model).name, args.plot)
    return 0 if passed else 1


def _measure_each(
    measure: Callable[[Settings], Run], settings: Settings, pairs: list[tuple[Device, str]]
) -> tuple[list[Run], list[Run]]:
    """The runs, and the failures. A device and precision that fails does not stop the others."""
    runs = []
    failures: list[Run] = []
    for device, precision in pairs:
        own = replace(settings.on_one_device(device), precision=precision)
        try:
            runs.append(measure(own))
        except TrtInferError as error:
            if len(pairs) == 1:
                raise
            log.error("%s in %s: %s", device, precision, error)
            failures.append({"device": str(device), "precision": precision, "error": str(error)})
    return runs, failures


def _min_ap(args: argparse.Namespace, annotations: Path | None) -> float | None:
    if args.min_ap is None:
        return None
    min_ap = named("--min-ap", number(0, 1), args.min_ap)
    if min_ap is not None and not annotations:
        raise SettingsError("--min-ap needs annotations.\nAdd --annotations.")
    return min_ap


def _inputs(args: argparse.Namespace) -> tuple[Path, Path | None]:
    """The pictures and their annotations. A data set's root stands for its data.yaml."""
    pictures = args.pictures
    is_yaml = pictures.suffix.lower() in YAML_SUFFIXES
    if args.no_annotations and is_yaml:
        raise SettingsError("--no-annotations needs the pictures themselves.\nGive their folder.")
    if args.annotations or args.no_annotations:
        return pictures, args.annotations
    found = pictures if is_yaml else find_annotations(pictures)
    if found and found.parent == pictures and names_pictures(found):
        return found, found
    return pictures, found


def _read(pictures: Path, annotations: Path, *, were_found: bool) -> DataSet:
    try:
        return read_data_set(pictures, annotations)
    except SetupError as error:
        if were_found:
            raise SetupError(f"{error} To do without them, add --no-annotations.") from error
        raise


def _check_plot(args: argparse.Namespace, data: list[Path]) -> None:
    if args.plot:
        inputs = [Input("what is evaluated", path) for path in data]
        protect_inputs(inputs + named_inputs(args), [args.plot], "--plot")


def _print_data(data: DataSet, annotations: Path, run: Run) -> None:
    objects = counted(run["objects"], "object")
    pictures = counted(len(data.files), "picture")
    if data.split:
        pictures += f" of the split '{data.split}'"
    say(f"Scored {objects} in {pictures}, by {annotations}.")
    if not data.has_names:
        say("The labels have no class names. Their numbers fit the model's, and are read as those.")


def _print_runs(runs: list[Run]) -> None:
    scores = []
    titles = []
    for key, title in _SCORES.items():
        if key in runs[0]:
            scores.append(key)
            titles.append(title)
    if scores:
        columns = ["device", "precision", *titles, "ms", "inference ms", "worst classes"]
    else:
        columns = ["device", "precision", "agreement", "ms", "inference ms"]
    print_table(columns, [_row(each, scores) for each in runs], text=2)


def _row(run: Run, scores: list[str]) -> list[Any]:
    precision = run["precision"]
    if run.get("simulated"):
        precision = "int8 (simulated)"
    times = (run["latency_ms"], run["inference_ms"])
    if not scores:
        return [run["device"], precision, f"{accuracy_of(run):.1%}", *times]
    figures = [f"{run.get(key, 0):.3f}" for key in scores]
    worst = ", ".join(f"{each['name']} {each['ap']:.2f}" for each in run["worst_classes"])
    return [run["device"], precision, *figures, *times, worst]


def _print_remarks(runs: list[Run], costs: list[str]) -> None:
    for each in runs:
        if best := each.get("best_f1"):
            setting = f"score_threshold:={best['score_threshold']}"
            say(f"{name_of(each)} has its best F1, {best['f1']:.2f}, at {setting}.")
    for sentence in costs:
        say(sentence)
    for key, note in runs[0].items():
        if key.endswith("_note"):
            say(f"Note: {note}.")
