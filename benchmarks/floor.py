"""The floor: the engine alone, with no frame going in and no result coming out."""

import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter

import numpy as np

from benchmarks.contenders import Rig
from benchmarks.usual_node import SIDE, on_cpu
from trt_infer_ros.backends.tensorrt.runner import TensorRtRunner
from trt_infer_ros.errors import SetupError
from trt_infer_ros.settings import Device, Settings


@contextmanager
def engine_alone(rig: Rig, batch: int, **reading: object) -> Iterator[Callable[[], object]]:
    """Gives a function that runs one batch and waits: as a CUDA graph, or on ONNX Runtime."""
    if rig.device == "cpu":
        infer, blob = on_cpu(rig.model), np.zeros((batch, 3, SIDE, SIDE), np.float32)
        yield lambda: infer(blob)
        return
    settings = Settings(model=str(rig.model), max_batch=batch).updated(reading)
    runner = TensorRtRunner(settings, Device("gpu"))
    with runner:
        if runner.max_batch < batch:
            raise SetupError(
                f"this plan's largest batch is {runner.max_batch}.\nBuild one for {batch}."
            )
        replay = runner.stream.capture(lambda: runner.engine.enqueue(runner.stream, batch))
        runner.gpu.clear_stream_history()  # as the node does

        def run() -> None:
            replay()
            runner.stream.wait()

        yield run


def median_ms(work: Callable[[], object], runs: int) -> float:
    """Back to back, after one run that is not timed."""
    times = []
    for _ in range(1 + runs):
        start = perf_counter()
        work()
        times.append((perf_counter() - start) * 1e3)
    return statistics.median(times[1:])
