"""Each scenario gives a contender's figures at a time, round after round.

A round goes through every contender, so that the machine's drift falls on all alike.
"""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

import psutil
import rclpy
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2DArray

from benchmarks import names
from benchmarks.agreement import boxes_agree
from benchmarks.contenders import ABLATIONS, EARLIER, HD, OURS, THRESHOLD, USUAL, VGA, Rig, running
from benchmarks.driver import measure_driver
from benchmarks.floor import engine_alone, median_ms
from benchmarks.highest_rate import CAMERAS, MAX_LOSS, NODE, RateSearch, Trial
from benchmarks.recordings import measure_checkouts, measure_recordings
from benchmarks.several_models import measure_memory, measure_priority
from benchmarks.shared_cameras import open_shared_cameras
from benchmarks.station import Entry, Station, open_stations
from benchmarks.tasks import measure_tasks
from benchmarks.watching import measure_watching
from trt_infer_ros import Detector
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.replay.checks import Limits
from trt_infer_ros.replay.run import judge
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_image

IDLE_S = 3
TRIAL_S = 2.0  # so that a trial holds the node's once-a-second work
BATCH = 8
MOST_BAG_FRAMES = 2000  # 1.8 GB
Figures = Iterator[tuple[str, dict[str, float]]]


class Plan(NamedTuple):
    """How much is measured."""

    frames: int  # from each camera, in each repeat
    hz: float
    repeats: int

    def halved(self) -> "Plan":
        """For scenarios of which only the medians count."""
        return self._replace(frames=self.frames // 2)


def _steady(rig: Rig, station: Station, plan: Plan) -> dict[str, float]:
    report, entry = station.play(plan.hz, plan.frames / plan.hz), station.entry
    if not report["answered"]:
        raise InferenceError(f"{station.label} answered no frame")
    cameras, status = report["detections"].values(), report["camera_status"]
    if entry.shared and status.get("source") != "shared memory":
        raise InferenceError(f"{station.label} does not say that it reads shared memory")
    boxes = [len(found) for camera in cameras for found in camera.values()]
    agree = [boxes_agree(rig, entry.pictures, station.label, each) for each in cameras if each]
    figures = {
        names.TO_RESULT: report["latency_ms"]["p50"],
        names.TO_RESULT_P99: report["latency_ms"]["p99"],
        names.TOTAL: report["total_ms"]["p50"],
        "total p99 ms": report["total_ms"]["p99"],
        names.CPU: report["cpu_ms"],
        "lost %": 100 * report["loss"],
        "boxes": sum(boxes) / len(boxes),
        "same boxes": all(agree),
    }
    if entry.jpeg:
        figures[names.GPU_DECODED] = status.get("decoder") == "gpu"
    if entry.shared:
        (device,) = report["node"]["devices"].values()
        figures |= {f"read: {device['shared_frames']}": True}
    for rank in ("p50", "p99"):
        figures |= {f"stage {s} {rank}": ms[rank] for s, ms in (report["stage_ms"] or {}).items()}
    return figures


def _rounds(rig: Rig, plan: Plan, entries: Mapping[str, Entry]) -> Figures:
    """One contender's failure is raised once the others have been measured."""
    errors = {}
    with open_stations(rig, entries) as stations:
        for station in stations * plan.repeats:
            try:
                if station.label not in errors:
                    yield station.label, _steady(rig, station, plan)
            except InferenceError as error:
                errors[station.label] = str(error)
    if errors:
        raise InferenceError("; ".join(errors.values()))


def engine(rig: Rig, plan: Plan) -> Figures:
    """The engine alone, back to back, with no frame going in and no result coming out."""
    for batch in (1, BATCH):
        with engine_alone(rig, batch) as run:
            for _ in range(plan.repeats):
                ms = median_ms(run, plan.frames if rig.device == "gpu" else plan.frames // batch)
                yield f"batch {batch}", {"ms": ms, names.RATE: batch * 1e3 / ms}


def one_camera(rig: Rig, plan: Plan) -> Figures:
    """One 1080p camera."""
    entries = {USUAL: Entry(USUAL), names.DDS: Entry(), names.SHARED: Entry(shared=True)}
    return _rounds(rig, plan, entries)


def driver(rig: Rig, plan: Plan) -> Figures:
    """One 1080p camera, from an unchanged C++ driver."""
    return measure_driver(rig, *plan)


def eight_cameras(rig: Rig, plan: Plan) -> Figures:
    """The highest rate, over eight shared 1080p cameras, at which under 1% is lost."""
    with open_shared_cameras(rig, BATCH) as cameras:
        first_hz = 200 if rig.device == "gpu" else plan.hz
        search = RateSearch(partial(cameras.trial, seconds=TRIAL_S), first_hz)
        for _ in range(plan.repeats):
            yield names.SHARED, search.repeat()


def baseline(rig: Rig, plan: Plan) -> Figures:
    """One 1080p camera on each transport, beside the checkout that --baseline names."""
    _need_baseline(rig)
    entries = {}
    for way, entry in (
        ("shared", Entry(shared=True)),
        ("DDS", Entry()),
        ("JPEG", Entry(jpeg=True)),
    ):
        for contender in (EARLIER, OURS):
            entries[f"{contender}, {way}"] = entry._replace(contender=contender)
    for _ in range(plan.repeats):  # two processes of one checkout differ by several percent
        yield from _rounds(rig, plan._replace(repeats=1), entries)


def baseline_cpu(rig: Rig, plan: Plan) -> Figures:
    """The same for shared frames, with /diagnostics read but not ~/timing."""
    _need_baseline(rig)
    for contender in (EARLIER, OURS) * plan.repeats:
        with open_shared_cameras(rig, 1, contender=contender) as cameras:
            yield contender, cameras.trial(plan.hz, plan.frames / plan.hz).figures


def baseline_process(rig: Rig, plan: Plan) -> Figures:
    """The same for 'trt-infer process'."""
    _need_baseline(rig)
    return measure_checkouts(rig, _bag_frames(rig, plan), plan.repeats)


def _need_baseline(rig: Rig) -> None:
    if not rig.baseline:
        raise InferenceError("name another checkout with --baseline")


def _bag_frames(rig: Rig, plan: Plan) -> int:
    return min(16 * plan.frames, MOST_BAG_FRAMES) if rig.device == "gpu" else plan.frames


def priority(rig: Rig, plan: Plan) -> Figures:
    """An urgent model on one camera, beside one whose eight cameras keep the GPU busy."""
    return measure_priority(rig, *plan)


def three_models(rig: Rig, plan: Plan) -> Figures:
    """The memory of boxes, masks and poses in one node, and in three."""
    return measure_memory(rig, plan.frames, plan.hz)


def watching(rig: Rig, plan: Plan) -> Figures:
    """One shared 1080p camera, with `top` attached and with the recorder armed."""
    return measure_watching(rig, *plan)


def jpeg(rig: Rig, plan: Plan) -> Figures:
    """One 1080p camera that sends JPEG over DDS."""
    on_cpu = ["--jpeg-decoder=cpu"] if rig.device == "gpu" else []
    entries = {names.CPU_JPEG: Entry(jpeg=True, flags=on_cpu), names.GPU_JPEG: Entry(jpeg=True)}
    return _rounds(rig, plan.halved(), entries)


def four_cameras(rig: Rig, plan: Plan) -> Figures:
    """1080p cameras that fire together, over DDS."""
    return _rounds(rig, plan.halved(), {"1 camera": Entry(), "4 cameras": Entry(cameras=4)})


def without_ros(rig: Rig, plan: Plan) -> Figures:
    """Detector.detect_batch on a list of 1080p arrays, which it runs eight at a time."""
    photos = rig.pictures(HD)
    length = BATCH * plan.frames if rig.device == "gpu" else plan.frames
    with Detector(rig.model, device=rig.device, max_batch=BATCH) as detector:
        allocated = [detector.allocate(*HD, "bgr8") for _ in photos]
        for array, photo in zip(allocated, photos, strict=True):
            array[:] = photo
        for label, arrays in [(names.ALLOCATED, allocated), ("ordinary", photos)] * plan.repeats:
            images = list(islice(cycle(arrays), length))
            detector.detect_batch(images[: 4 * BATCH])  # its buffers grow to fit
            start = time.perf_counter()
            results = detector.detect_batch(images)
            seconds = time.perf_counter() - start
            found = {
                str(place % len(arrays)): [
                    [str(box.class_id), box.score, *box.box] for box in results[place]
                ]
                for place in range(length)[-len(arrays) :]
            }
            agree = boxes_agree(rig, Entry().pictures, label, found)
            stages = {f"stage {stage} mean": ms / length for stage, ms in detector.stage_ms.items()}
            yield label, {names.RATE: length / seconds, "same boxes": agree} | stages


def tasks(rig: Rig, plan: Plan) -> Figures:
    """One 1080p camera for each --task-model, with ten objects and every topic subscribed."""
    return measure_tasks(rig, *plan.halved())


def recordings(rig: Rig, plan: Plan) -> Figures:
    """'trt-infer process', from a bag to a bag of results."""
    return measure_recordings(rig, _bag_frames(rig, plan), plan.repeats)


def ablations(rig: Rig, plan: Plan) -> Figures:
    """One 1080p camera at five times the rate, with each optimisation switched off in turn."""
    plan = plan._replace(frames=2 * plan.frames, hz=5 * plan.hz)
    shared = {
        names.SHARED: Entry(shared=True),
        "shared frames, read in place": Entry(shared=True, flags=["--memory=mapped"]),
        "shared frames, by DMA": Entry(shared=True, flags=["--memory=pinned"]),
    }
    yield from _rounds(rig, plan, shared)
    yield from _rounds(rig, plan, {names.DDS: Entry()} | {name: Entry(name) for name in ABLATIONS})


def crowd(rig: Rig, plan: Plan) -> Figures:
    """One 640x480 camera at five times the rate, with the usual threshold and with none."""
    entries = {
        label: Entry(size=VGA, selection=[f"--score-threshold={least}", "--iou-threshold=0.8"])
        for label, least in {"usual threshold": THRESHOLD, "300 boxes": 0}.items()
    }
    return _rounds(rig, plan._replace(frames=2 * plan.frames, hz=5 * plan.hz), entries)


def many_cameras(rig: Rig, plan: Plan) -> Figures:
    """640x480 cameras that fire together, at twice the rate."""
    entries = {f"{n} cameras": Entry(cameras=n, size=VGA) for n in (2, 16)}
    return _rounds(rig, plan._replace(hz=2 * plan.hz), entries)


def four_cores(rig: Rig, plan: Plan) -> Figures:
    """Four 1080p cameras, sharing four cores with the node and the listener."""
    four = Entry(cameras=4, cores=sorted(os.sched_getaffinity(0))[:4])
    if len(four.cores) < 4:
        raise InferenceError(f"this machine has only {len(four.cores)} cores")
    entries = {USUAL: four._replace(contender=USUAL), names.DDS: four}
    return _rounds(rig, plan, entries | {names.SHARED: four._replace(shared=True)})


def dds_rate(rig: Rig, plan: Plan) -> Figures:
    """The highest rate over DDS, over all cameras, at which under 1% is lost."""
    for shape, cameras, size in (("4 x 1080p", 4, HD), ("8 x 640x480", 8, VGA)):
        entries = {f"{name}, {shape}": Entry(name, cameras, size) for name in (USUAL, OURS)}
        with open_stations(rig, entries) as stations:
            searches = {s.label: RateSearch(partial(_trial, rig, s), plan.hz) for s in stations}
            for label in list(searches) * plan.repeats:
                yield label, searches[label].repeat()


def _trial(rig: Rig, station: Station, hz: float) -> Trial:
    report = station.play(hz, 2 * TRIAL_S)  # the usual node's queue hides loss in a short one
    paced = all(check.passed for check in judge(report, Limits()) if check.key == "pace")
    limit = CAMERAS if not paced else NODE if report["loss"] >= MAX_LOSS else None
    found = next(iter(report["detections"].values()))
    agree = not limit and boxes_agree(rig, station.entry.pictures, station.label, found)
    return Trial(limit, {names.RATE: hz * station.entry.cameras, "same boxes": agree})


def start_and_idle(rig: Rig, plan: Plan) -> Figures:
    """From the process's start to its first result, then with no frames."""
    topic = f"/benchmark_{os.getpid()}/camera"
    message = write_image(Header(), Frame.from_array(rig.pictures(VGA)[0]))
    for name in (USUAL, OURS) * plan.repeats:
        start = time.monotonic()
        with running(rig, name, [topic]) as node:
            seconds = _first_answer(topic, message, node.check) - start
            process = psutil.Process(node.process.pid)
            idle, resident = process.cpu_percent(IDLE_S), process.memory_info().rss / 2**20
        yield name, {"first result s": seconds, "idle CPU %": idle, "resident MiB": resident}


def _first_answer(topic: str, message: bytes, check: Callable[[], None]) -> float:
    rclpy.init(args=[])
    node, answers = rclpy.create_node("camera"), list[Any]()
    camera = node.create_publisher(Image, topic, 1)
    node.create_subscription(Detection2DArray, f"{topic}/detections", answers.append, 1, raw=True)
    while not answers:
        check()
        camera.publish(message)
        rclpy.spin_once(node, timeout_sec=0.03)
    answered_at = time.monotonic()
    node.destroy_node()
    rclpy.shutdown()
    return answered_at


_DEFAULT = engine, one_camera, driver, eight_cameras, jpeg, four_cameras, without_ros, recordings
_EXTRA = tasks, ablations, crowd, many_cameras, four_cores, dds_rate, start_and_idle
_COMPARISONS = baseline, baseline_cpu, baseline_process, priority, three_models, watching
SCENARIOS = {each.__name__: each for each in (*_DEFAULT, *_EXTRA, *_COMPARISONS)}
DEFAULT = [each.__name__ for each in _DEFAULT]
