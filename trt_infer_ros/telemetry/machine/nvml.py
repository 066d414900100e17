"""Discrete GPUs as NVML sees them. Without nvidia-ml-py or a driver there are none."""

from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

# Payload GB/s of one lane in one direction, by PCIe generation.
_LANE_GBPS = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.563}
_BUSY_PERCENT = 30
_SM_CLOCK = 1

# Bits of nvmlClocksEventReason. The driver also raises the software ones on an idle GPU.
_HARDWARE_THROTTLES = {0x08: "hardware slowdown", 0x40: "overheating", 0x80: "power brake"}
_SOFTWARE_THROTTLES = {0x04: "power limit", 0x20: "temperature limit"}


@dataclass(frozen=True)
class PcieLink:
    """The generation and the number of lanes of a GPU's PCIe connection."""

    generation: int
    width: int

    @property
    def gbps(self) -> float:
        """Gigabytes a second in one direction, before packet overhead."""
        known_generation = min(self.generation, max(_LANE_GBPS))
        return _LANE_GBPS[known_generation] * self.width

    def __str__(self) -> str:
        return f"PCIe {self.generation}.0 x{self.width} ({self.gbps:.0f} GB/s)"


@dataclass(frozen=True)
class GpuReading:
    """The state of one discrete GPU. A value that NVML does not report is None."""

    index: int
    """As nvidia-smi counts; CUDA may count in another order."""
    name: str | None
    driver: str | None
    link: PcieLink | None
    max_link: PcieLink | None
    """The best that this GPU and its slot can do together."""
    busy: bool
    throttled_by: tuple[str, ...] | None
    watts: float | None


class Nvml:
    """A session of NVIDIA's management library. A call that fails returns None."""

    def __init__(self) -> None:
        self._library: Any = None
        with suppress(ImportError):
            import pynvml

            with suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                self._library = pynvml

    def call(self, function: str, *arguments: object) -> Any:
        """The result, or None where the bindings, the driver or the GPU lack the function."""
        if not hasattr(self._library, function):
            return None
        try:
            result = getattr(self._library, function)(*arguments)
        except self._library.NVMLError:
            return None
        if isinstance(result, bytes):
            return result.decode()
        return result

    def watts(self, handle: object) -> float | None:
        """The power that this GPU draws now."""
        milliwatts = self.call("nvmlDeviceGetPowerUsage", handle)
        if milliwatts is None:
            return None
        return milliwatts / 1000

    def clock_mhz(self, handle: object) -> float | None:
        mhz: float | None = self.call("nvmlDeviceGetClockInfo", handle, _SM_CLOCK)
        return mhz

    def throttles(self, handle: object, *, is_busy: bool) -> tuple[str, ...] | None:
        """Why this GPU's clock is held down."""
        bits = self.call("nvmlDeviceGetCurrentClocksEventReasons", handle)
        if bits is None:  # Older drivers have only the older name.
            bits = self.call("nvmlDeviceGetCurrentClocksThrottleReasons", handle)
        if bits is None:
            return None
        reasons = dict(_HARDWARE_THROTTLES)
        if is_busy:
            reasons |= _SOFTWARE_THROTTLES
        return tuple(reason for bit, reason in reasons.items() if bits & bit)

    def close(self) -> None:
        self.call("nvmlShutdown")
        self._library = None


def read_gpus() -> tuple[GpuReading, ...]:
    """A reading of each GPU that NVML can open."""
    gpus = []
    with closing(Nvml()) as nvml:
        count = nvml.call("nvmlDeviceGetCount") or 0
        for index in range(count):
            if handle := nvml.call("nvmlDeviceGetHandleByIndex", index):
                gpus.append(_read_gpu(nvml, index, handle))
    return tuple(gpus)


def _read_gpu(nvml: Nvml, index: int, handle: object) -> GpuReading:
    load = nvml.call("nvmlDeviceGetUtilizationRates", handle)
    busy = load is not None and load.gpu >= _BUSY_PERCENT
    return GpuReading(
        index=index,
        name=nvml.call("nvmlDeviceGetName", handle),
        driver=nvml.call("nvmlSystemGetDriverVersion"),
        link=_read_link(nvml, handle, "Curr"),
        max_link=_read_link(nvml, handle, "Max"),
        busy=busy,
        throttled_by=nvml.throttles(handle, is_busy=busy),
        watts=nvml.watts(handle),
    )


def _read_link(nvml: Nvml, handle: object, which: str) -> PcieLink | None:
    generation = nvml.call(f"nvmlDeviceGet{which}PcieLinkGeneration", handle)
    width = nvml.call(f"nvmlDeviceGet{which}PcieLinkWidth", handle)
    if not generation or not width:
        return None
    return PcieLink(generation, width)
