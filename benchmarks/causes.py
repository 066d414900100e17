"""Causes each kind of slow frame in a real pipeline on the CPU, and counts the right causes.

scripts/run python -m benchmarks.causes [ROUNDS]

Another program's load makes slow frames too. So the threads' waits for a core are also read just
before and after each frame, and a `not_scheduled` that they confirm is counted apart.
`gpu_rival` causes a rival on the GPU. The tests fake the readings of its clock and its heat.
"""

import gc
import mmap
import multiprocessing
import os
import queue
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper, parser

from trt_infer_ros.images.frame import Frame
from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.ros.rcl.allocator import freeze_objects, keep_large_blocks
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.roles import Sink
from trt_infer_ros.runtime.slow_frame_watch import SlowFrameWatch
from trt_infer_ros.settings import Settings
from trt_infer_ros.telemetry.causes import LEAST_SHARE
from trt_infer_ros.telemetry.thread_files import TASKS, ThreadFiles
from trt_infer_ros.transport.messages.cdr import Header

PERIOD_S = 0.02
SIDE = 256
CELLS = 32
LEAST_RIGHT = 0.9
EMPTY = Frame.from_array(np.zeros((SIDE, SIDE, 3), np.uint8))
CROWD = Frame.from_array(np.full((SIDE, SIDE, 3), 255, np.uint8))
GRID_MODEL = """<ir_version: 8, opset_import: ["" : 16]>
grid (float[1, 3, 256, 256] images) => (float[1, 5, 1024] output0) {{
    work0 = Identity(images)
    {layers}
    cells = AveragePool<kernel_shape = [8, 8], strides = [8, 8]>(work{count})
    grey = ReduceMean<axes = [1]>(cells)
    scores = Reshape(grey, shape)
    output0 = Concat<axis = 1>(boxes, scores)
}}"""


def grid_model(path: Path, layers: int) -> Path:
    """A detector that finds an object in each bright cell. `layers` only take time."""
    lines = [f"work{each + 1} = MatMul(work{each}, eye)" for each in range(layers)]
    model = parser.parse_model(GRID_MODEL.format(layers="\n".join(lines), count=layers))
    rows, columns = np.divmod(np.arange(CELLS * CELLS), CELLS)
    sides = np.full(CELLS * CELLS, 6)
    boxes = np.array([[columns * 8 + 4, rows * 8 + 4, sides, sides]], np.float32)
    constants: dict[str, np.ndarray] = {"boxes": boxes, "shape": np.array([1, 1, -1])}
    constants["eye"] = np.eye(SIDE, dtype=np.float32)
    for name, values in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    onnx.save(model, path)
    return path


def two_models(folder: Path) -> dict[str, object]:
    """A camera with a detector, and a second camera whose slow model shares the CPU with it."""
    return {
        "device": "cpu",
        "image_topics": "front,rear",
        "models": "people,floor",
        "people.model": grid_model(folder / "people.onnx", 2),
        "people.image_topics": "front",
        "people.tracking": True,
        "floor.model": grid_model(folder / "floor.onnx", 30),
        "floor.image_topics": "rear",
    }


class Rig(Sink):
    """A pipeline whose first camera is sent one frame at a time."""

    name = "disturbance"

    def __init__(self, options: Mapping[str, object]) -> None:
        self._during: Callable[[], object] | None = None
        self._jobs = queue.SimpleQueue[Job]()
        self.pipeline = Pipeline(Settings.parse(options), steps=[self], sinks=[self])
        self.pipeline.start()
        self._watch = SlowFrameWatch(self.pipeline.lanes)
        self._tended_at = 0.0
        self._threads = ThreadFiles()
        self._threads.follow(map(int, os.listdir(TASKS)))
        self.starved: dict[int, Job] = {}  # by id: slow frames that really waited for a core
        keep_large_blocks()
        freeze_objects()

    def __call__(self, job: Job, result: Any) -> Any:
        if self._during:
            self._during()
        return result

    def publish(self, job: Job, result: Any) -> None:
        """Only the timing is of interest."""

    def follow_up(self, job: Job, result: Any) -> None:
        if job.camera == 0:
            self._jobs.put(job)

    def frame(
        self,
        picture: Frame = EMPTY,
        *,
        before: Callable[[], object] | None = None,
        during: Callable[[], object] | None = None,
    ) -> Job:
        """Stamps a frame, calls `before`, and runs it. `during` is called as one of its steps."""
        if time.monotonic() - self._tended_at > 1:
            self._watch.tend()
            self._tended_at = time.monotonic()
        time.sleep(PERIOD_S)
        self._during = during
        earlier_ns = self._threads.waits_ns()
        stamp_ns = time.time_ns()
        if before:
            before()
        age_ms = (time.time_ns() - stamp_ns) / 1e6
        self.pipeline.offer(Job(0, Header.at(stamp_ns), picture, age_on_arrival_ms=age_ms))
        job = self._jobs.get(timeout=60)
        if job.slow and job.slow.cause == "not_scheduled":
            waits_ns = self._threads.waits_ns()
            waited_ms = sum(waits_ns[each] - earlier_ns[each] for each in waits_ns) / 1e6
            if waited_ms >= LEAST_SHARE * (job.slow.total_ms - job.slow.usual_ms):
                self.starved[id(job)] = job
        return job

    def rest(self, frames: int) -> list[Job]:
        return [self.frame() for _ in range(frames)]

    def close(self) -> None:
        self.pipeline.close()
        self._watch.close()
        self._threads.close()


def stop_the_process(rig: Rig) -> Iterator[Job]:
    script = f"kill -STOP {os.getpid()}; sleep 0.05; kill -CONT {os.getpid()}"
    yield rig.frame(during=lambda: subprocess.run(["sh", "-c", script], check=True))


def load_the_cores(rig: Rig) -> Iterator[Job]:
    count = 4 * len(os.sched_getaffinity(0))
    loops = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(count)]
    try:
        yield from rig.rest(5)
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def run_a_rival_model(rig: Rig) -> Iterator[Job]:
    yield rig.frame(before=lambda: rig.pipeline.offer(Job(1, Header(), EMPTY)))


def send_a_crowd(rig: Rig) -> Iterator[Job]:
    yield rig.frame(CROWD)


def collect_garbage(rig: Rig) -> Iterator[Job]:
    kept: list[list[None]] = [[] for _ in range(500_000)]
    rig.rest(3)
    yield rig.frame(during=gc.collect)
    kept.clear()


def touch_new_pages(rig: Rig) -> Iterator[Job]:
    with mmap.mmap(-1, 64 << 20) as memory:

        def touch() -> None:
            np.frombuffer(memory, np.uint8)[:: mmap.PAGESIZE] = 1

        yield rig.frame(during=touch)


def send_late(rig: Rig) -> Iterator[Job]:
    yield rig.frame(before=lambda: time.sleep(0.03))


def load_a_model(rig: Rig) -> Iterator[Job]:
    lane = rig.pipeline.lanes[1]
    large_model = Path(lane.settings.model).with_name("large.onnx")
    if not large_model.exists():
        grid_model(large_model, 100)
    settings = lane.settings.updated({"model": str(large_model)})
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(rig.pipeline.load, lane, settings, lambda: False)
        while not loading.done():
            yield rig.frame()
        loading.result().close()


def sleep_in_a_step(rig: Rig) -> Iterator[Job]:
    yield rig.frame(during=lambda: time.sleep(0.03))


def sleep_after_a_load(rig: Rig) -> Iterator[Job]:
    """The load has made earlier frames wait, and is over."""
    list(load_the_cores(rig))
    yield from sleep_in_a_step(rig)


TRIALS = {
    stop_the_process: "not_scheduled",
    load_the_cores: "not_scheduled",
    run_a_rival_model: "another_model",
    send_a_crowd: "crowd",
    collect_garbage: "garbage_collection",
    touch_new_pages: "page_faults",
    send_late: "arrived_late",
    load_a_model: "loading",
    sleep_in_a_step: "unknown",
    sleep_after_a_load: "unknown",
}


def judge(name: str, jobs: list[Job], wanted: str, rig: Rig) -> Counter[str]:
    """Prints and returns the causes, without the frames that another program has slowed."""
    found = Counter(job.slow.cause for job in jobs if job.slow)
    line = f"{name}: {len(jobs)} frames, {found.total()} slow, {found[wanted]} {wanted}"
    if wanted != "not_scheduled":
        starved = sum(id(job) in rig.starved for job in jobs)
        found["not_scheduled"] -= starved
        line += f", {starved} confirmed not_scheduled"
    wrong = {cause: count for cause, count in found.items() if count and cause != wanted}
    print(f"{line}, wrong: {wrong}", flush=True)
    return found


def measure(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder, closing(Rig(two_models(Path(folder)))) as rig:
        rig.rest(150)
        found = judge("quiet", rig.rest(25 * rounds), "unknown", rig)
        has_passed = found["unknown"] == found.total()
        for trial, wanted in TRIALS.items():
            jobs: list[Job] = []
            for _ in range(rounds):
                jobs += trial(rig)
                rig.rest(20)  # so that the usual frame stays an undisturbed one
            found = judge(trial.__name__, jobs, wanted, rig)
            has_passed &= found[wanted] >= LEAST_RIGHT * max(found.total(), 1)
    sys.exit(0 if has_passed else 1)


def main(rounds: str = "20") -> None:
    # In a child, because a shell would take a job that stops for one that the user has suspended.
    child = multiprocessing.Process(target=measure, args=(int(rounds),))
    child.start()
    child.join()
    sys.exit(child.exitcode)


if __name__ == "__main__":
    main(*sys.argv[1:])
