"""The scenario for `trt-infer process`: a raw bag and a JPEG bag, each beside its baseline."""

import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter
from typing import Any

import cv2
import numpy as np

from benchmarks import names
from benchmarks.contenders import EARLIER, HD, OURS, VGA, Rig
from trt_infer_ros import Detector
from trt_infer_ros.bags import Bag, BagWriter
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.tools.process.request import GPU_BATCH, Request
from trt_infer_ros.tools.process.run import process
from trt_infer_ros.transport.messages.image import CompressedFields

LOOP_SHARE = 32  # the plain loop is slow, so it gets one frame for this many


def longer(bag: Path, frames: int) -> Path:
    """The same pictures, again and again."""
    path = bag.with_name(f"{bag.name}-{frames}")
    if path.exists():
        return path
    with Bag(bag) as source, BagWriter(path) as target:
        (topic,) = source.topics.values()
        for number, message in enumerate(islice(cycle(source.messages()), frames)):
            target.write(topic.name, topic.type, 10**9 + number * 10**7, message.data)
    return path


def long_bags(rig: Rig, frames: int) -> dict[str, Path]:
    """The raw bag has `frames`, and the JPEG bag half as many."""
    return {
        names.RAW_BAG: longer(rig.bag(VGA), frames),
        names.JPEG_BAG: longer(rig.bag(HD, jpeg=True), frames // 2),
    }


def rate_of(work: Callable[[], int]) -> float:
    start = perf_counter()
    return work() / (perf_counter() - start)


def measure_recordings(rig: Rig, frames: int, repeats: int) -> Iterator[tuple[str, dict]]:
    raw, jpeg = long_bags(rig, frames).values()
    arrays, looped = list(islice(cycle(rig.pictures(VGA)), frames)), -(-frames // LOOP_SHARE)
    options: dict[str, Any] = {"model": str(rig.model), "device": rig.device}
    with Detector(max_batch=GPU_BATCH, **options) as detector:

        def on_arrays() -> int:
            return len(detector.detect_batch(arrays))

        def plain_loop() -> int:
            with Bag(jpeg) as bag:
                for message in islice(bag.messages(), looped):
                    data = np.frombuffer(CompressedFields.read(message.data).data, np.uint8)
                    detector.detect(np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR)))
            return looped

        for ours, bag, theirs, baseline in [
            (names.RAW_BAG, raw, names.ON_ARRAYS, on_arrays),
            (names.JPEG_BAG, jpeg, names.PLAIN_LOOP, plain_loop),
        ] * repeats:
            outcome = process(Request(bag, rig.folder / "results", options), overwrite=True)
            yield ours, {names.RATE: outcome.frames / outcome.seconds}
            yield theirs, {names.RATE: rate_of(baseline)}


def measure_checkouts(rig: Rig, frames: int, repeats: int) -> Iterator[tuple[str, dict]]:
    """The rate that the verb reports in each checkout, for the same two bags."""
    bags = long_bags(rig, frames)
    verb = [sys.executable, "-m", "trt_infer_ros", "process", "--overwrite"]
    verb += [f"--model={rig.model.resolve()}", f"--device={rig.device}"]
    for name, bag in [*bags.items()] * repeats:
        for contender, folder in ((EARLIER, rig.baseline), (OURS, None)):
            command = [*verb, str(bag), f"--output={rig.folder / contender}"]
            ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            rate = re.search(r"at (\d+) a second", ended.stdout)
            if not rate:
                raise InferenceError(f"{contender} did not process the {name}: {ended.stderr}")
            yield f"{contender}, {name}", {names.RATE: float(rate[1])}
