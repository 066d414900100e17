"""The load, memory, clock and temperature of the CPU, a GPU or a DLA core."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trt_infer_ros.backends.cuda.bindings import CudaError, check, driver
from trt_infer_ros.board import entries, read_int, read_match, read_text
from trt_infer_ros.errors import MissingDependencyError
from trt_infer_ros.settings import Device
from trt_infer_ros.telemetry.machine.jetson import (
    OFFLINE_MILLIDEGREES,
    gpu_folders,
    gpu_mhz,
    is_jetson,
)
from trt_infer_ros.telemetry.machine.nvml import Nvml

# The names of thermal zones and of hwmon chips.
_SENSORS = {
    "cpu": r"cpu.*|x86_pkg_temp|coretemp|k10temp",
    "gpu": r"gpu.*",
    "dla": r"cv\d.*",
}
_MOST_CPU_CLOCKS = 8  # a server has a file for each of hundreds of cores
_NVML_GPU_SENSOR = 0


@dataclass
class DeviceUsage:
    """A device, as all programs use it. What cannot be read is None."""

    name: str
    load_percent: float | None = None
    memory_used_mib: float | None = None
    memory_total_mib: float | None = None
    clock_mhz: float | None = None
    celsius: float | None = None


class UsageMeter:
    """Reads NVML, /proc and /sys, which can take milliseconds. Use it from one thread."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._is_jetson = is_jetson(root)
        self._nvml: Nvml | None = None
        self._handles: dict[int, Any] = {}
        self._sensors = {kind: _find_sensors(root, names) for kind, names in _SENSORS.items()}
        self._jetson_gpus = gpu_folders(root)
        policies = entries(root / "sys/devices/system/cpu/cpufreq", r"policy\d+")
        self._cpu_clocks = [each / "scaling_cur_freq" for each in policies[:_MOST_CPU_CLOCKS]]
        self._fixed_mhz = None
        if not policies:  # a virtual machine
            self._fixed_mhz = read_match(root / "proc/cpuinfo", r"^cpu MHz\s*: (\d+)")
        self._ticks: list[int] = []

    def read(self, device: Device) -> DeviceUsage:
        """The CPU's load is that since the last reading, so the first has none."""
        usage = DeviceUsage(str(device))
        if device.kind == "gpu" and not self._is_jetson:
            self._read_nvml(usage, device.index)
            return usage
        self._read_memory(usage)  # which a Jetson's devices share
        usage.celsius = _highest(self._sensors[device.kind], 1000)
        if device.kind == "cpu":
            self._read_cpu(usage)
        elif device.kind == "dla":
            clock = self._root / f"sys/kernel/debug/clk/dla{device.index}_core/clk_rate"
            usage.clock_mhz = _highest([clock], 1e6)
        else:
            self._read_jetson_gpu(usage)
        return usage

    def close(self) -> None:
        if self._nvml:
            self._nvml.close()

    def _read_memory(self, usage: DeviceUsage) -> None:
        text = read_text(self._root / "proc/meminfo") or ""
        kib = dict(re.findall(r"^(MemTotal|MemAvailable): +(\d+)", text, re.MULTILINE))
        if len(kib) == 2:
            usage.memory_total_mib = int(kib["MemTotal"]) / 1024
            usage.memory_used_mib = usage.memory_total_mib - int(kib["MemAvailable"]) / 1024

    def _read_cpu(self, usage: DeviceUsage) -> None:
        usage.clock_mhz = _highest(self._cpu_clocks, 1000)
        if self._fixed_mhz:
            usage.clock_mhz = float(self._fixed_mhz)
        line = read_match(self._root / "proc/stat", r"^cpu ([ \d]+)") or ""
        before = self._ticks
        self._ticks = [int(each) for each in line.split()[:8]]  # guests' time is in the user's too
        elapsed = sum(self._ticks) - sum(before)
        if before and elapsed > 0:
            idle = sum(self._ticks[3:5]) - sum(before[3:5])  # with the wait for disks
            usage.load_percent = 100 * min(max(1 - idle / elapsed, 0), 1)

    def _read_jetson_gpu(self, usage: DeviceUsage) -> None:
        usage.clock_mhz = gpu_mhz(self._jetson_gpus)
        usage.load_percent = _highest([each / "device/load" for each in self._jetson_gpus], 10)
        if usage.load_percent is None:  # Thor has no such file
            usage.load_percent = self._nvml_load(0)

    def _nvml_load(self, index: int) -> float | None:
        load = self._ask("nvmlDeviceGetUtilizationRates", index)
        if load is None:
            return None
        return float(load.gpu)

    def _read_nvml(self, usage: DeviceUsage, index: int) -> None:
        usage.load_percent = self._nvml_load(index)
        if memory := self._ask("nvmlDeviceGetMemoryInfo", index):
            usage.memory_used_mib = memory.used / 2**20
            usage.memory_total_mib = memory.total / 2**20
        if self._nvml and (handle := self._handles[index]):
            usage.clock_mhz = self._nvml.clock_mhz(handle)
        usage.celsius = self._ask("nvmlDeviceGetTemperature", index, _NVML_GPU_SENSOR)

    def _ask(self, function: str, index: int, *arguments: int) -> Any:
        if not self._nvml:
            self._nvml = Nvml()
        if index not in self._handles:
            self._handles[index] = handle_of_cuda_gpu(self._nvml, index)
        if not self._handles[index]:
            return None
        return self._nvml.call(function, self._handles[index], *arguments)


def handle_of_cuda_gpu(nvml: Nvml, index: int) -> Any:
    """CUDA counts GPUs in another order than NVML, and may see only some. None if it is unknown."""
    if nvml.call("nvmlDeviceGetCount") == 1:
        return nvml.call("nvmlDeviceGetHandleByIndex", 0)
    with suppress(CudaError, MissingDependencyError, RuntimeError, OSError):
        cu = driver()
        padded = check(cu.cuDeviceGetPCIBusId(32, check(cu.cuDeviceGet(index))))
        return nvml.call("nvmlDeviceGetHandleByPciBusId", padded.split(b"\0")[0])
    return None


def _find_sensors(root: Path, names: str) -> list[Path]:
    files = []
    for zone in entries(root / "sys/class/thermal", r"thermal_zone\d+"):
        if re.fullmatch(names, read_text(zone / "type") or "", re.IGNORECASE):
            files.append(zone / "temp")
    for chip in entries(root / "sys/class/hwmon", r"hwmon\d+"):
        if re.fullmatch(names, read_text(chip / "name") or "", re.IGNORECASE):
            files.append(chip / "temp1_input")
    return files


def _highest(files: Iterable[Path], divisor: float) -> float | None:
    values = []
    for file in files:
        value = read_int(file)
        if value is not None and value > OFFLINE_MILLIDEGREES:
            values.append(value / divisor)
    return max(values, default=None)
