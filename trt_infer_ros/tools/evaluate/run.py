"""Accuracy beside latency, for each device and precision."""

import logging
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
    pairs = [
        (device, "auto" if device.kind == "cpu" and precision != "int8" else precision)
        for device in devices
        for precision in precisions
    ]
    if any(device.kind == "cpu" for device in devices) and "fp16" in precisions:
        log.warning("the CPU has no FP16, and runs the model as it is instead")
    possible = [(d, p) for d, p in dict.fromkeys(pairs) if (d.kind, p) != ("dla", "fp32")]
    return possible or pairs  # so that the backend says why not


def detections_needed(data: DataSet) -> int:
    """A max_detections with room for the fullest picture's objects, and for weak false boxes."""
    per_picture = Counter(each["image_id"] for each in data.document["annotations"])
    return min(BOXES_PER_OBJECT * max(per_picture.values()), MOST_DETECTIONS)


def against_annotations(settings: Settings, data: DataSet) -> Run:
    """The latency is that at the usual threshold, since a low one slows the decoding."""
    with Detector(settings=settings) as detector:
        model = detector.model
        if not model.task.has_boxes:
            raise SetupError(
                f"annotations are of objects, and a {model.head.name} head gives none.\n"
                "Use --no-annotations, to measure the agreement with FP32."
            )
        categories = data.categories_of(model.names)
        for switched_off in np.flatnonzero(~model.selection(settings).wanted):
            categories[switched_off] = None
        data.check_crowds(categories)
        annotated = data.count_objects(categories)
        data = _within_roi(data, settings, categories)
        timed = measure(detector, (frame for _, frame in islice(_frames(data), FEWEST_TIMED)))
        threshold = settings.score_threshold
        detector.adjust(
            score_threshold=max(LOW_SCORE, model.lowest_score) if threshold is None else threshold
        )
        if threshold is None and model.lowest_score > LOW_SCORE:
            log.warning(
                "the model drops boxes under %g itself, which lowers its AP", model.lowest_score
            )
        results = [
            result
            for id_, frame in _frames(data)
            for result in coco_results(detector.detect(frame), id_, categories)
        ]
    figures = score(data, results, categories)
    if not data.has_names:
        objects = [o for o in data.document["annotations"] if o["category_id"] in categories]
        check_class_numbers(objects, results, model.names)
        for each in figures["worst_classes"]:
            each["name"] = model.names[int(each["name"])]
    figures["objects"] = data.count_objects(categories)
    if outside := annotated - figures["objects"]:
        figures["roi_note"] = f"AP leaves out {counted(outside, 'object')} not wholly within roi"
    figures["score_threshold"] = detector.settings.score_threshold
    figures["max_detections"] = settings.max_detections
    return _described(timed) | figures


def _within_roi(data: DataSet, settings: Settings, categories: Sequence[int | None]) -> DataSet:
    roi = settings.for_camera("roi", 0)
    if not roi or not roi.width:
        return data
    data = data.within(roi)
    if not data.count_objects(categories):
        raise SetupError(f"no annotated object lies within the roi {roi}.\nGive a larger one.")
    return data


def some_frames(path: Path, most: int) -> list[Frame]:
    """Evenly spread over a bag, a folder or a video."""
    if path.is_dir() or is_bag(path):
        return list(CalibrationFrames(path, most, only_to_check=True).all())
    with open_recording(path) as recording:
        step = max(-(-recording.count // most), 1)
        contents = [entry.read() for entry in islice(recording, 0, step * most, step)]
    return [each[-1] for each in contents if isinstance(each[-1], Frame)]


def against_fp32(settings: Settings, frames: Sequence[Frame], reference: Measured) -> Run:
    with Detector(settings=settings) as detector:
        measured = measure(detector, frames)
    return _described(measured) | {"agreement": measured.against(reference).as_dict()}


def name_of(run: Run) -> str:
    if run.get("simulated"):
        return "Simulated DLA INT8"
    return f"{run['precision'].upper()} on {run['device']}"


def accuracy_of(run: Run) -> float:
    return run["ap"] if "ap" in run else run["agreement"]["share"] or 0.0


def int8_costs(runs: Sequence[Run]) -> Iterator[str]:
    """A sentence for each INT8 run, against the nearest one in floats."""
    floats = [run for run in runs if run["precision"] != "int8"]
    for run in (run for run in runs if floats and run["precision"] == "int8"):
        other = max(floats, key=lambda r: (r["device"] == run["device"], r["precision"] == "fp16"))
        points = 100 * (accuracy_of(other) - accuracy_of(run))
        saved = other["latency_ms"] - run["latency_ms"]
        change = f"{'costs' if points >= 0 else 'gains'} {abs(points):.1f} points"
        time = f"{abs(saved):.2f} ms {'less' if saved >= 0 else 'more'}"
        measure_name = "AP" if "ap" in run else "agreement"
        cost = f"{name_of(run)} {change} of {measure_name} against {name_of(other)}"
        yield f"{cost}." if run.get("simulated") else f"{cost}, and takes {time} a frame."


def _frames(data: DataSet) -> Iterator[tuple[Any, Frame]]:
    sizes = {
        each["id"]: (each.get("width"), each.get("height")) for each in data.document["images"]
    }
    pictures = Pictures(list(data.files.values()))
    for id_, file in data.files.items():
        frame = Frame.from_array(pictures.read(file))
        if all(sizes[id_]) and sizes[id_] != (frame.width, frame.height):
            raise SetupError(
                f"{file} is {frame.width}x{frame.height}, and its annotations are for "
                f"{sizes[id_][0]}x{sizes[id_][1]}.\nGive the pictures that were annotated, upright."
            )
        yield id_, frame


def _described(measured: Measured) -> Run:
    ms = measured.stage_p50_ms
    times = {"latency_ms": round(ms["total"], 3), "inference_ms": round(ms["inference"], 3)}
    keys = "device", "precision", "simulated"
    return {key: measured.facts[key] for key in keys if key in measured.facts} | times
