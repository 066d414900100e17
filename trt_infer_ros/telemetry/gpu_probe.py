"""The GPU's clock against its usual one, and the other processes that use it."""

import math
import os
import statistics
from collections import deque
from pathlib import Path
from time import perf_counter, time_ns
from typing import NamedTuple

from trt_infer_ros.telemetry.machine.jetson import gpu_folders, gpu_mhz, read_throttles
from trt_infer_ros.telemetry.machine.nvml import Nvml
from trt_infer_ros.telemetry.machine.usage import handle_of_cuda_gpu

CLOCKS_REMEMBERED = 12
FRESH_S = 0.25  # a reading can take milliseconds, so slow frames in a row share one
FRESH_WITHOUT_RIVALS_S = 0.05  # one that has just begun shows in NVML's next sample
LOOK_BACK_US = 1_000_000  # NVML samples each process's use only five times a second


class GpuState(NamedTuple):
    """What could be read of the GPU just after a slow frame."""

    mhz: float | None = None
    usual_mhz: float | None = None
    throttled_by: tuple[str, ...] = ()
    rivals: tuple[str, ...] = ()  # such as "process 4242"


class GpuProbe:
    """Reads a Jetson's files, or else NVML. Any thread may call it."""

    def __init__(self, root: Path = Path("/"), nvml: Nvml | None = None, index: int = 0) -> None:
        """`index` is the GPU's, as CUDA counts."""
        self._root = root
        self._devfreq = gpu_folders(root)
        self._nvml = nvml or Nvml()
        self._handle = handle_of_cuda_gpu(self._nvml, index)
        self._clocks = deque[float](maxlen=CLOCKS_REMEMBERED)
        self._state = GpuState()
        self._read_at = -math.inf

    def _lists_this_process(self, handle: object) -> bool:
        processes = self._nvml.call("nvmlDeviceGetComputeRunningProcesses", handle) or ()
        return any(each.pid == os.getpid() for each in processes)

    def sample_clock(self) -> None:
        """Call it every few seconds, for the usual clock."""
        if mhz := self._mhz():
            self._clocks.append(mhz)

    def state(self, *, may_read: bool = True) -> GpuState:
        """Unless it `may_read`, it is empty where no earlier reading is still fresh."""
        may_find_rivals = self._handle and not self._state.rivals
        fresh_s = FRESH_WITHOUT_RIVALS_S if may_find_rivals else FRESH_S
        if perf_counter() - self._read_at > fresh_s:
            if not may_read:
                return GpuState()
            usual_mhz = None
            if self._clocks:
                usual_mhz = statistics.median_high(self._clocks.copy())
            self._state = GpuState(self._mhz(), usual_mhz, self._throttles(), self._rivals())
            self._read_at = perf_counter()
        return self._state

    def _mhz(self) -> float | None:
        if self._devfreq:
            return gpu_mhz(self._devfreq)
        if self._handle:
            return self._nvml.clock_mhz(self._handle)
        return None

    def _throttles(self) -> tuple[str, ...]:
        if self._devfreq:
            devices = read_throttles(self._root) or ()
            return tuple(f"heat ({each})" for each in devices if not each.startswith("cpu"))
        if self._handle:
            return self._nvml.throttles(self._handle, is_busy=True) or ()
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
