"""Accuracy beside latency, for each device and precision."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from trt_infer_ros.bags import is_bag
from trt_infer_ros.building.precision.frames import CalibrationFrames
from trt_infer_ros.detector import Detector
from trt_infer_ros.errors import SetupError
from trt_infer_ros.images.files import Pictures
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.settings import Device, Settings
from trt_infer_ros.text import counted
from trt_infer_ros.tools.evaluate.agreement import FEWEST_TIMED, Measured, measure
from trt_infer_ros.tools.evaluate.class_numbers import check_class_numbers
from trt_infer_ros.tools.evaluate.coco import coco_results, score
from trt_infer_ros.tools.evaluate.datasets import DataSet
from trt_infer_ros.tools.process.recordings import open_recording

log = logging.getLogger(__name__)

LOW_SCORE = 0.01
BOXES_PER_OBJECT = 3  # as the usual max_detections is to COCO's 100 objects
MOST_DETECTIONS = 10_000  # that max_detections allows
Run = dict[str, Any]


def combinations(devices: Sequence[Device], precisions: Sequence[str]) -> list[tuple[Device, str]]:
    """Those that can run. The CPU takes a model as it is or simulates INT8. A DLA has no FP32."""
    pairs = []
    for device in devices:
        for precision in precisions:
            if device.kind == "cpu" and precision != "int8":
                pairs.append((device, "auto"))
            else:
                pairs.append((device, precision))
    if any(device.kind == "cpu" for device in devices) and "fp16" in precisions:
        log.warning("the CPU has no FP16, and runs the model as it is instead")
    possible = []
    for device, precision in dict.fromkeys(pairs):
        if device.kind != "dla" or precision != "fp32":
            possible.append((device, precision))
    return possible or pairs  # so that the backend says why not


def detections_needed(data: DataSet) -> int:
    """A max_detections with room for the fullest picture's objects, and for weak false boxes."""
    per_picture = Counter(each["image_id"] for each in data.document["annotations"])
    return min(BOXES_PER_OBJECT * max(per_picture.values()), MOST_DETECTIONS)


def against_annotations(settings: Settings, data: DataSet) -> Run:
    """Measures AP. Latency is timed at the usual threshold, since a low one slows the decoding."""
    with Detector(settings=settings) as detector:
        model = detector.model
        if not model.task.has_boxes:
            raise SetupError(
                f"annotations are of objects, and a {model.head.name} head gives none.\n"
                "Use --no-annotations, to measure the agreement with FP32."
            )
        categories = data.categories_of(model.names, are_prompts=model.takes_prompts)
        for switched_off in np.flatnonzero(~model.selection(settings).wanted):
            categories[switched_off] = None
        data.check_crowds(categories)
        annotated = data.count_objects(categories)
        data = _within_roi(data, settings, categories)
        first_frames = islice(_frames(data), FEWEST_TIMED)
        timed = measure(detector, (frame for _, frame in first_frames))
        detector.adjust(score_threshold=_threshold_for_ap(settings, model.lowest_score))
        results: list[dict[str, Any]] = []
        for image_id, frame in _frames(data):
            results += coco_results(detector.detect(frame), image_id, categories)
    figures = score(data, results, categories)
    if not data.has_names:
        check_class_numbers(data.objects_of(categories), results, model.names)
        for each in figures["worst_classes"]:
            each["name"] = model.names[int(each["name"])]
    figures["objects"] = data.count_objects(categories)
    if outside := annotated - figures["objects"]:
        figures["roi_note"] = f"AP leaves out {counted(outside, 'object')} not wholly within roi"
    figures["score_threshold"] = detector.settings.score_threshold
    figures["max_detections"] = settings.max_detections
    return _described(timed) | figures


def _threshold_for_ap(settings: Settings, lowest_score: float) -> float:
    """The user's, or else a low one: AP also counts the weak results."""
    if settings.score_threshold is not None:
        return settings.score_threshold
    if lowest_score > LOW_SCORE:
        log.warning("the model drops boxes under %g itself, which lowers its AP", lowest_score)
    return max(LOW_SCORE, lowest_score)


def _within_roi(data: DataSet, settings: Settings, categories: Sequence[int | None]) -> DataSet:
    roi = settings.for_camera("roi", 0)
    if not roi or not roi.width:
        return data
    data = data.within(roi)
    if not data.count_objects(categories):
        raise SetupError(f"no annotated object lies within the roi {roi}.\nGive a larger one.")
    return data


def some_frames(path: Path, most: int) -> list[Frame]:
    """At most `most` frames, evenly spread over a bag, a folder or a video."""
    if path.is_dir() or is_bag(path):
        return list(CalibrationFrames(path, most, only_to_check=True).all())
    with open_recording(path) as recording:
        step = max(math.ceil(recording.count / most), 1)
        frames = []
        for entry in islice(recording, 0, step * most, step):
            frame = entry.read()[-1]
            if isinstance(frame, Frame):
                frames.append(frame)
    return frames


def against_fp32(settings: Settings, frames: Sequence[Frame], reference: Measured) -> Run:
    """Measures the latency, and the agreement with `reference`."""
    with Detector(settings=settings) as detector:
        measured = measure(detector, frames)
    return _described(measured) | {"agreement": measured.against(reference).as_dict()}


def name_of(run: Run) -> str:
    """The run's precision and device, in words."""
    if run.get("simulated"):
        return "Simulated DLA INT8"
    return f"{run['precision'].upper()} on {run['device']}"


def accuracy_of(run: Run) -> float:
    """The AP, or without annotations the agreement with FP32."""
    if "ap" in run:
        return run["ap"]
    return run["agreement"]["share"] or 0.0


def int8_costs(runs: Sequence[Run]) -> Iterator[str]:
    """A sentence for each INT8 run, against the nearest one in floats."""
    floats = [run for run in runs if run["precision"] != "int8"]
    if not floats:
        return
    for run in runs:
        if run["precision"] == "int8":
            yield _int8_cost(run, _nearest(run, floats))


def _nearest(run: Run, others: Sequence[Run]) -> Run:
    """One on the same device if possible, and then one in FP16."""

    def likeness(other: Run) -> tuple[bool, bool]:
        return other["device"] == run["device"], other["precision"] == "fp16"

    return max(others, key=likeness)


def _int8_cost(run: Run, other: Run) -> str:
    points = 100 * (accuracy_of(other) - accuracy_of(run))
    verb = "costs" if points >= 0 else "gains"
    metric = "AP" if "ap" in run else "agreement"
    cost = f"{name_of(run)} {verb} {abs(points):.1f} points of {metric} against {name_of(other)}"
    if run.get("simulated"):
        return f"{cost}."
    saved_ms = other["latency_ms"] - run["latency_ms"]
    direction = "less" if saved_ms >= 0 else "more"
    return f"{cost}, and takes {abs(saved_ms):.2f} ms {direction} a frame."


def _frames(data: DataSet) -> Iterator[tuple[Any, Frame]]:
    images = {each["id"]: each for each in data.document["images"]}
    pictures = Pictures(list(data.files.values()))
    for image_id, file in data.files.items():
        frame = Frame.from_array(pictures.read(file))
        width = images[image_id].get("width")
        height = images[image_id].get("height")
        if width and height and (width, height) != (frame.width, frame.height):
            raise SetupError(
                f"{file} is {frame.width}x{frame.height}, and its annotations are for "
                f"{width}x{height}.\nGive the pictures that were annotated, upright."
            )
        yield image_id, frame


def _described(measured: Measured) -> Run:
    run: Run = {}
    for key in ("device", "precision", "simulated"):
        if key in measured.facts:
            run[key] = measured.facts[key]
    run["latency_ms"] = round(measured.stage_p50_ms["total"], 3)
    run["inference_ms"] = round(measured.stage_p50_ms["inference"], 3)
    return run
