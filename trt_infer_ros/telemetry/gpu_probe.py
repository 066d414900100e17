"""The GPU's clock against its usual one, and the other processes that use it."""

import math
import os
import statistics
from collections import deque
from pathlib import Path
from time import perf_counter, time_ns
from typing import NamedTuple

from trt_infer_ros.board import entries, read_int
from trt_infer_ros.telemetry.machine.jetson import _GPU_DEVFREQ, read_speed
from trt_infer_ros.telemetry.machine.nvml import Nvml, _read_throttles

CLOCKS_REMEMBERED = 12
FRESH_S = 0.25  # a reading can take milliseconds, so slow frames in a row share one
LOOK_BACK_US = 1_000_000  # NVML samples each process's use only a few times a second
NVML_CLOCK_SM = 1


class GpuState(NamedTuple):
    """What could be read of the GPU just after a slow frame."""

    mhz: float | None = None
    usual_mhz: float | None = None
    throttled_by: tuple[str, ...] = ()
    rivals: tuple[str, ...] = ()  # such as "process 4242"


class GpuProbe:
    """Reads a Jetson's files, or else NVML. Any thread may call it."""

    def __init__(self, root: Path = Path("/"), nvml: Nvml | None = None) -> None:
        self._root = root
        self._devfreq = entries(root / "sys/class/devfreq", _GPU_DEVFREQ)
        self._nvml = nvml or Nvml()
        self._handle = self._find_handle()
        self._clocks = deque[float](maxlen=CLOCKS_REMEMBERED)
        self._state = GpuState()
        self._read_at = -math.inf

    def _find_handle(self) -> object:
        """NVML and CUDA count in different orders, so of several it is the one that we use."""
        count = self._nvml.call("nvmlDeviceGetCount") or 0
        handles = [self._nvml.call("nvmlDeviceGetHandleByIndex", index) for index in range(count)]
        if count > 1:
            handles = [each for each in handles if each and self._lists_this_process(each)]
        if len(handles) != 1:
            return None
        return handles[0]

    def _lists_this_process(self, handle: object) -> bool:
        processes = self._nvml.call("nvmlDeviceGetComputeRunningProcesses", handle) or ()
        return any(each.pid == os.getpid() for each in processes)

    def sample_clock(self) -> None:
        """Call it every few seconds, for the usual clock."""
        if mhz := self._mhz():
            self._clocks.append(mhz)

    def state(self) -> GpuState:
        if perf_counter() - self._read_at > FRESH_S:
            usual_mhz = None
            if self._clocks:
                usual_mhz = statistics.median_high(self._clocks.copy())
            self._state = GpuState(self._mhz(), usual_mhz, self._throttles(), self._rivals())
            self._read_at = perf_counter()
        return self._state

    def _mhz(self) -> float | None:
        if self._devfreq:
            return (read_int(self._devfreq[0] / "cur_freq") or 0) / 1e6 or None
        if self._handle:
            return self._nvml.call("nvmlDeviceGetClockInfo", self._handle, NVML_CLOCK_SM)
        return None

    def _throttles(self) -> tuple[str, ...]:
        if self._devfreq:
            devices = read_speed(self._root).throttled_by or ()
            return tuple(f"heat ({each})" for each in devices if not each.startswith("cpu"))
        if self._handle:
            return _read_throttles(self._nvml, self._handle, busy=True) or ()
        return ()

    def _rivals(self) -> tuple[str, ...]:
        """Only those that have run on it: an idle process, such as a desktop, is no rival."""
        if not self._handle:
            return ()
        since_us = time_ns() // 1000 - LOOK_BACK_US
        samples = self._nvml.call("nvmlDeviceGetProcessUtilization", self._handle, since_us) or ()
        busy = {each.pid for each in samples if each.smUtil}
        if not busy:
            return ()
        if self._lists_this_process(self._handle):
            return tuple(f"process {pid}" for pid in sorted(busy - {os.getpid()}))
        if len(busy) > 1:  # NVML gives the host's ids, and in a container any one may be ours
            return ("another process",)
        return ()

    def close(self) -> None:
        self._nvml.close()
