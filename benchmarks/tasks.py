"""The scenario for the tasks that give more than boxes."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import names
from benchmarks.contenders import EARLIER, OURS, USUAL_FOR, Rig
from benchmarks.floor import engine_alone, median_ms
from benchmarks.station import Entry, open_stations
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.replay.baseline import compare
from trt_infer_ros.replay.checks import Limits
from trt_infer_ros.replay.report import Report

# The ten best objects of each photo, however weak they are.
SELECTIONS = {
    "pose": ["--score-threshold=0.0001", "--max-detections=10"],
    "oriented": ["--score-threshold=0.0001", "--max-detections=10"],
    "masks": ["--score-threshold=0.01", "--max-detections=10"],
    "labels": [],
}
DEEPLAB = {"head": "semantic", "mean": 0.5, "std": 0.5}
DIFFERING_SHARE = 0.25  # of the pictures: rounding decides which weak object is the tenth


def measure_tasks(rig: Rig, frames: int, hz: float, repeats: int) -> Iterator[tuple[str, dict]]:
    if not rig.task_models:
        raise InferenceError(f"give a model with --task-model, for any of {', '.join(SELECTIONS)}")
    entries = {}
    for task, model in rig.task_models.items():
        entry = Entry(model=model, selection=SELECTIONS[task])
        reading = DEEPLAB if task == "labels" else {}
        flags = [f"--{name}={value}" for name, value in reading.items()]
        entries[task] = entry._replace(shared=True, flags=flags)
        if rig.baseline:
            entries[f"{EARLIER}, {task}"] = entries[task]._replace(contender=EARLIER)
        if task in USUAL_FOR:
            entries[USUAL_FOR[task]] = entry._replace(contender=USUAL_FOR[task])
        if rig.device == "gpu":
            with engine_alone(replace(rig, model=model), 1, **reading) as run:
                times = [median_ms(run, frames) for _ in range(repeats)]
            yield from ((task, {names.ENGINE: ms}) for ms in times)
    with open_stations(rig, entries) as stations:
        for station in stations * repeats:
            if not (report := station.play(hz, frames / hz))["answered"]:
                raise InferenceError(f"{station.label} answered no frame")
            if station.entry.contender == OURS:
                ours = report
            yield station.label, _figures(report, ours)


def _figures(report: Report, ours: Report) -> dict[str, float]:
    (topic,), (our_topic,) = report["detections"], ours["detections"]
    boxes = [len(found) for found in report["detections"][topic].values()]
    renamed = {key: {topic: ours[key][our_topic]} for key in ("detections", "extras")}
    baseline = ours | renamed | {"cameras": [ours["cameras"][0] | {"topic": topic}]}
    _, same = compare(report, baseline, Limits(max_changed=DIFFERING_SHARE))
    return {
        names.TO_RESULT: report["latency_ms"]["p50"],
        names.TOTAL: report["total_ms"]["p50"],
        "total p99 ms": report["total_ms"]["p99"],
        names.CPU: report["cpu_ms"],
        "lost %": 100 * report["loss"],
        "boxes": sum(boxes) / len(boxes),
        "same boxes": same.passed,
    } | {f"stage {stage} p50": ms["p50"] for stage, ms in (report["stage_ms"] or {}).items()}
