"""Each scenario gives a contender's figures at a time, round after round.

A round goes through every contender, so that the machine's drift falls on all alike.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import cycle, islice
from typing import Any, NamedTuple

import psutil
import rclpy
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2DArray

from benchmarks.contenders import ABLATIONS, FLOOR, OURS, THRESHOLD, USUAL, Rig, running
from benchmarks.floor import floor_ms
from benchmarks.highest_rate import RateSearch
from benchmarks.station import Entry, Station, open_stations
from trt_infer_ros import Detector
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.messages.cdr import Header
from trt_infer_ros.messages.image import write_image

HD, VGA = (1920, 1080), (640, 480)
IDLE_S = 3
Figures = Iterator[tuple[str, dict[str, float]]]


class Plan(NamedTuple):
    frames: int  # for each figure
    hz: float
    repeats: int


def _steady(station: Station, frames: int, hz: float) -> dict[str, float]:
    report = station.play(hz, frames / station.entry.cameras / hz)
    if not report["answered"]:
        sys.exit(f"{station.entry.contender} answered no frame")
    boxes = [len(found) for camera in report["detections"].values() for found in camera.values()]
    stages = report["stage_ms"] or {}
    figures = {
        "total p50 ms": report["total_ms"]["p50"],
        "total p99 ms": report["total_ms"]["p99"],
        "end-to-end p50 ms": report["latency_ms"]["p50"],
        "end-to-end p99 ms": report["latency_ms"]["p99"],
        "CPU ms a frame": report["cpu_ms"],
        "lost %": 100 * report["loss"],
        "boxes": sum(boxes) / len(boxes),
    }
    for rank in ("p50", "p99"):
        figures |= {f"stage {stage} {rank}": spread[rank] for stage, spread in stages.items()}
    return figures


def _rounds(rig: Rig, plan: Plan, entries: Mapping[str, Entry], *, faster: float = 1) -> Figures:
    with open_stations(rig, entries) as stations:
        for _ in range(plan.repeats):
            for label, station in stations.items():
                yield label, _steady(station, plan.frames, faster * plan.hz)


def one_camera(rig: Rig, plan: Plan) -> Figures:
    """One 1080p camera."""
    for name, figures in _rounds(rig, plan, {name: Entry(name, 1, HD) for name in (USUAL, OURS)}):
        if name == USUAL:
            yield FLOOR, {"total p50 ms": floor_ms(rig, 1, plan.frames)}
        yield name, figures


def ablations(rig: Rig, plan: Plan) -> Figures:
    """One 1080p camera at five times the rate, with each optimisation switched off in turn."""
    return _rounds(rig, plan, {name: Entry(name, 1, HD) for name in (OURS, *ABLATIONS)}, faster=5)


def crowd(rig: Rig, plan: Plan) -> Figures:
    """One 640x480 camera at five times the rate, with the usual threshold and with none."""
    thresholds = {"usual threshold": THRESHOLD, "300 boxes": 0}
    entries = {
        label: Entry(OURS, 1, VGA, [f"--score-threshold={threshold}", "--iou-threshold=0.8"])
        for label, threshold in thresholds.items()
    }
    return _rounds(rig, plan, entries, faster=5)


def many_cameras(rig: Rig, plan: Plan) -> Figures:
    """640x480 cameras that fire together, at twice the rate."""
    return _rounds(rig, plan, {f"{n} cameras": Entry(OURS, n, VGA) for n in (2, 16)}, faster=2)


def four_cores(rig: Rig, plan: Plan) -> Figures:
    """Four 1080p cameras, sharing four cores with the node and the listener."""
    cores = sorted(os.sched_getaffinity(0))[:4]
    if len(cores) < 4:
        print(f"four_cores is left out: there are only {len(cores)}")
        return iter(())
    return _rounds(rig, plan, {name: Entry(name, 4, HD, cores=cores) for name in (USUAL, OURS)})


def highest_rate(rig: Rig, plan: Plan) -> Figures:
    """The highest rate, over all cameras, at which under 1% of the frames is lost."""
    for label, cameras, size in (("4 x 1080p", 4, HD), ("8 x 640x480", 8, VGA)):
        entries = {name: Entry(name, cameras, size) for name in (USUAL, OURS)}
        with open_stations(rig, entries) as stations:
            searches = {name: RateSearch(each, plan.frames) for name, each in stations.items()}
            for _ in range(plan.repeats):
                for name, search in searches.items():
                    hz, by_cameras = search.repeat(plan.hz)
                    figures = {"frames/s": cameras * hz, "limited by the cameras": by_cameras}
                    yield name, {f"{label} {key}": value for key, value in figures.items()}


def without_ros(rig: Rig, plan: Plan) -> Figures:
    """640x480 frames, eight at a time."""
    photos = [Frame.from_array(image).resized(*VGA).pixels for image in rig.pictures()]
    images = list(islice(cycle(photos), plan.frames))
    with Detector(rig.model, device=rig.device, max_batch=8) as detector:
        detector.detect_batch(photos)
        for _ in range(plan.repeats):
            yield FLOOR, {"images/s": 8e3 / floor_ms(rig, 8, plan.frames // 8)}
            start = time.perf_counter()
            detector.detect_batch(images)
            yield "Detector", {"images/s": plan.frames / (time.perf_counter() - start)}


def start_and_idle(rig: Rig, plan: Plan) -> Figures:
    """From the process's start to its first result, then with no frames."""
    topic = "/benchmark/camera"
    message = write_image(Header(), Frame.from_array(rig.pictures()[0]))
    for name in (USUAL, OURS) * plan.repeats:
        start = time.monotonic()
        with running(rig, name, [topic]) as node:
            seconds = _first_answer(topic, message, node.process.poll) - start
            process = psutil.Process(node.process.pid)
            idle, resident = process.cpu_percent(IDLE_S), process.memory_info().rss / 2**20
        yield name, {"first result s": seconds, "idle CPU %": idle, "resident MiB": resident}


def _first_answer(topic: str, message: bytes, status: Callable[[], int | None]) -> float:
    rclpy.init(args=[])
    node, answers = rclpy.create_node("camera"), list[Any]()
    camera = node.create_publisher(Image, topic, 1)
    node.create_subscription(Detection2DArray, f"{topic}/detections", answers.append, 1, raw=True)
    while not answers and status() is None:
        camera.publish(message)
        rclpy.spin_once(node, timeout_sec=0.03)
    answered_at = time.monotonic()
    node.destroy_node()
    rclpy.shutdown()
    return answered_at


SCENARIOS = {
    each.__name__: each
    for each in (
        one_camera,
        ablations,
        crowd,
        many_cameras,
        four_cores,
        highest_rate,
        without_ros,
        start_and_idle,
    )
}
