"""The times of the latest frames, as a ring of raw rows. Percentiles are read from it later."""

import math
import struct
from collections.abc import Mapping, Sequence

import numpy as np

from trt_infer_ros.telemetry.stages import STAGES

WINDOW = 1000  # frames: enough for a 99th percentile
PERCENTILES = {"p50": 0.5, "p95": 0.95, "p99": 0.99, "max": 1.0}
Summary = dict[str, dict[str, float]]  # by stage, then by percentile


def percentiles(values: np.ndarray) -> dict[str, float]:
    """By nearest rank, so that each figure is a time that some frame really took."""
    ranked = np.sort(values)[_ranks(len(values))]
    return dict(zip(PERCENTILES, map(float, ranked), strict=True))


def _ranks(count: int) -> list[int]:
    return [math.ceil(share * count) - 1 for share in PERCENTILES.values()]


class Timeline:
    """A row of stage times for each frame or batch. One thread adds at a time; any may read."""

    def __init__(self, steps: Sequence[str] = ()) -> None:
        publish = STAGES.index("publish")
        self.stages = (*STAGES[:publish], *steps, *STAGES[publish:])
        self.count = 0
        self._row = struct.Struct(f"{len(self.stages)}f")
        self._unknown = [math.nan] * len(self.stages)
        self._bytes = bytearray(WINDOW * self._row.size)
        self._rows = np.frombuffer(self._bytes, np.float32).reshape(WINDOW, -1)

    def add(self, stage_ms: Mapping[str, float]) -> None:
        times = map(stage_ms.get, self.stages, self._unknown)
        self._row.pack_into(self._bytes, self.count % WINDOW * self._row.size, *times)
        self.count += 1

    def columns(self) -> dict[str, np.ndarray]:
        """A copy of each stage's times, in no order. NaN stands for one that was not measured."""
        rows = self._rows[: min(self.count, WINDOW)]
        return dict(zip(self.stages, rows.T.copy(), strict=True))

    def summary(self, latest: int = WINDOW) -> Summary:
        """Percentiles of that many of the latest rows, for the stages that were measured."""
        end = self.count
        count = min(end, latest, WINDOW)
        if not count:
            return {}
        chosen = self._rows[:count]
        if count < min(end, WINDOW):
            chosen = self._rows[np.arange(end - count, end) % WINDOW]
        ordered = chosen.T.copy()
        ordered.sort()  # frees the GIL while it runs, and puts the NaNs last
        summary = {}
        rows = ordered[:, [0, *_ranks(count)]].tolist()
        for index, (least, *ranked) in enumerate(rows):
            if math.isnan(least):
                continue
            stage = self.stages[index]
            summary[stage] = dict(zip(PERCENTILES, ranked, strict=True))
            if math.isnan(ranked[-1]):  # only some frames had this stage
                times = ordered[index]
                summary[stage] = percentiles(times[~np.isnan(times)])
        return summary
