"""What a batch costs on one device, and what follows from that."""

import statistics
from collections import deque
from collections.abc import Mapping
from time import perf_counter

import numpy as np

from trt_infer_ros.backends.cuda.context import with_device_address
from trt_infer_ros.backends.runner import Runner
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.models.tasks.selection import Selection
from trt_infer_ros.settings.groups import MAX_CAMERAS

WARM_UP_BUDGET_S = 0.05  # for each batch size, once it has run


class CostCurve:
    """Milliseconds for each batch size. The shape is from warm-up; the level follows the device."""

    def __init__(self, measured_ms: Mapping[int, float], max_batch: int) -> None:
        self.measured_ms = dict(sorted(measured_ms.items()))
        self.max_batch = max_batch
        sizes = list(self.measured_ms)
        costs = list(self.measured_ms.values())
        # Beyond what was measured, assume that batching gains nothing more.
        self._ms = [0.0] + [
            max(float(np.interp(n, sizes, costs)) * max(1, n / sizes[-1]), 1e-3)
            for n in range(1, max_batch + 1)
        ]
        self._ratios = deque([1.0], maxlen=9)
        self._level = 1.0

        # For each number of frames waiting, the first batch of the split with the least summed
        # latency: every frame waits for the first batch, and the rest then start afresh.
        latency = [0.0]
        self._first = [0]
        self._drain = [0.0]
        for waiting in range(1, MAX_CAMERAS + 1):
            least, size = min(
                (waiting * self._ms[n] + latency[waiting - n], n)
                for n in range(1, min(waiting, max_batch) + 1)
            )
            latency.append(least)
            self._first.append(size)
            self._drain.append(self._ms[size] + self._drain[waiting - size])

    def observe(self, frames: int, ms: float) -> None:
        self._ratios.append(ms / self._ms[frames])
        self._level = sorted(self._ratios)[(len(self._ratios) - 1) // 2]  # the median

    def seconds(self, frames: int) -> float:
        return self._ms[frames] * self._level / 1e3

    def best_batch(self, waiting: int) -> int:
        return self._first[waiting]

    def seconds_to_drain(self, waiting: int, *, as_measured: bool = False) -> float:
        """`as_measured` is at warm-up, when no other model had the device."""
        level = 1.0 if as_measured else self._level
        return self._drain[waiting] * level / 1e3

    def worth_waiting(self, waiting: int) -> float:
        """The longest wait for one more frame that still lowers the mean latency, in seconds."""
        if waiting >= self.max_batch:
            return 0.0
        alone = self.seconds(waiting)
        together = self.seconds(waiting + 1)
        return alone - together + self.seconds(1) / (waiting + 1)


def measure_cost(runner: Runner, selection: Selection) -> CostCurve:
    """Warms the runner up, and times it at batch sizes 1, 2, 4... and its largest."""
    width, height = runner.model.preprocessing.size
    picture = runner.allocate(width, height, "bgr8")  # as cameras' frames reach the runner
    picture[:] = 128
    grey = with_device_address(Frame.from_array(picture))
    doublings = (1 << power for power in range(runner.max_batch.bit_length()))
    runner.run([grey], selection)
    measured = {}
    for size in sorted({*doublings, runner.max_batch}):
        start = perf_counter()
        times: list[float] = []
        while not times or (len(times) < 7 and perf_counter() - start < WARM_UP_BUDGET_S):
            times.append(runner.run([grey] * size, selection).busy_ms)
        measured[size] = statistics.median_low(times)
        if measured[size] > 1000:  # a slow device would take minutes over the larger sizes
            break
    return CostCurve(measured, runner.max_batch)
