"""A Jetson's release, power mode, clocks and heat, from files that any user can read."""

import re
from dataclasses import dataclass
from pathlib import Path

from trt_infer_ros.board import (
    cpu_cores,
    entries,
    offline_cores,
    read_int,
    read_l4t,
    read_match,
    read_text,
)
from trt_infer_ros.building.dla.modules import Module, read_module

# By L4T release; the first prefix that fits wins.
_JETPACKS = {
    "32.": "4",
    "34.": "5",
    "35.": "5",
    "36.3.": "6.0",
    "36.4.0.": "6.1",
    "36.4.": "6.2",
    "36.5.": "6.2",
    "36.": "6",
    "38.": "7",
    "39.2.": "7.2",
    "39.": "7",
}
_GPU_DEVFREQ = r".*\.(gpu|ga10b|gv11b)|gpu-gpc-\d+"
# Fans and the hot-surface alert are cooling devices too, and slow nothing down.
_THROTTLES = re.compile(r"cpufreq-cpu.*|devfreq-.*(gpu|ga10b|gv11b).*|.*-throttle-alert")
_POWER_MODE = re.compile(r"^\s*<\s*POWER_MODEL\s+ID=(\d+)\s+NAME=([^\s>]+)", re.MULTILINE)
OFFLINE_MILLIDEGREES = -256_000


@dataclass(frozen=True)
class PowerMode:
    """One of nvpmodel's power modes."""

    id: int
    name: str

    @property
    def budget_watts(self) -> float | None:
        """The watts in its name. Infinite for MAXN, and None if the name states none."""
        if "MAXN" in self.name.upper():
            return float("inf")
        if watts := re.search(r"(\d+)W", self.name):
            return float(watts[1])
        return None


@dataclass(frozen=True)
class Clock:
    """The range in which the GPU's or a CPU's clock rate may vary."""

    name: str
    min_mhz: int
    max_mhz: int


@dataclass(frozen=True)
class SpeedState:
    """What sets a Jetson's speed at this moment. Cheap enough to poll."""

    power_mode: PowerMode | None
    fastest_mode: PowerMode | None
    clocks: tuple[Clock, ...]
    throttled_by: tuple[str, ...] | None
    """The cooling devices that hold clocks down; None if none can be read."""

    @property
    def power_capped(self) -> bool | None:
        """Whether the module has a mode with a larger budget. None if that is unknown."""
        if not self.power_mode or not self.fastest_mode:
            return None
        budget = self.power_mode.budget_watts
        largest_budget = self.fastest_mode.budget_watts
        if not budget or not largest_budget:
            return None
        return budget < largest_budget

    @property
    def clocks_locked(self) -> bool | None:
        """jetson_clocks keeps no status: it raises every minimum to the maximum."""
        if any(clock.min_mhz < clock.max_mhz for clock in self.clocks):
            return False
        if any(clock.name == "GPU" for clock in self.clocks):
            return True
        return None


@dataclass(frozen=True)
class Jetson:
    """The readings of one Jetson: its module, software release, speed and temperatures."""

    module: Module | None
    """None in a container that hides the device tree."""
    l4t: str | None
    jetpack: str | None
    speed: SpeedState
    celsius: dict[str, float]
    overcurrent_events: int | None
    offline_cores: tuple[int, ...] = ()


def read_jetson(root: Path = Path("/")) -> Jetson | None:
    """None on a machine that is not a Jetson."""
    module = read_module(root)
    l4t = read_l4t(root)
    if not module and not l4t:
        return None
    return Jetson(
        module=module,
        l4t=l4t,
        jetpack=_jetpack_of(l4t),
        speed=read_speed(root),
        celsius=_read_temperatures(root),
        overcurrent_events=_read_overcurrent(root),
        offline_cores=tuple(offline_cores(root)),
    )


def _jetpack_of(l4t: str | None) -> str | None:
    for prefix, jetpack in _JETPACKS.items():
        if f"{l4t}.".startswith(prefix):
            return jetpack
    return None


def is_jetson(root: Path = Path("/")) -> bool:
    return bool(read_module(root) or read_l4t(root))


def read_speed(root: Path = Path("/")) -> SpeedState:
    """The power mode, the clocks and the thermal throttling."""
    modes = _read_power_modes(root)
    current = None
    if number := read_match(root / "var/lib/nvpmodel/status", r"pmode:(\d+)"):
        mode_id = int(number)
        current = modes.get(mode_id, PowerMode(mode_id, f"mode {mode_id}"))
    fastest = max(modes.values(), key=lambda mode: mode.budget_watts or 0, default=None)
    return SpeedState(current, fastest, _read_clocks(root), read_throttles(root))


def _read_power_modes(root: Path) -> dict[int, PowerMode]:
    configuration = read_text(root / "etc/nvpmodel.conf") or ""
    modes = {}
    for number, name in _POWER_MODE.findall(configuration):
        modes[int(number)] = PowerMode(int(number), name)
    return modes


def gpu_folders(root: Path) -> list[Path]:
    """The GPU's folders in /sys, which hold its clocks."""
    return entries(root / "sys/class/devfreq", _GPU_DEVFREQ)


def gpu_mhz(folders: list[Path]) -> float | None:
    """The GPU's clock now, from its `gpu_folders`."""
    hz = max((read_int(each / "cur_freq") or 0 for each in folders), default=0)
    return hz / 1e6 or None


def _read_clocks(root: Path) -> tuple[Clock, ...]:
    clocks = []
    for gpu in gpu_folders(root):
        low = read_int(gpu / "min_freq")
        high = read_int(gpu / "max_freq")
        if low and high:
            clocks.append(Clock("GPU", low // 1_000_000, high // 1_000_000))
    for cpu, online in cpu_cores(root).items():
        low = read_int(cpu / "cpufreq/scaling_min_freq")
        high = read_int(cpu / "cpufreq/scaling_max_freq")
        if online and low and high:
            clocks.append(Clock("CPU", low // 1000, high // 1000))
    return tuple(dict.fromkeys(clocks))


def read_throttles(root: Path) -> tuple[str, ...] | None:
    """The cooling devices that hold a clock down now. None if there are no such devices."""
    states = {}
    for device in entries(root / "sys/class/thermal", r"cooling_device\d+"):
        kind = read_text(device / "type") or ""
        if not _THROTTLES.fullmatch(kind):
            continue
        state = read_int(device / "cur_state")
        if state is not None:
            states[kind] = state
    if not states:
        return None
    return tuple(kind for kind, state in states.items() if state > 0)


def _read_temperatures(root: Path) -> dict[str, float]:
    celsius = {}
    for zone in entries(root / "sys/class/thermal", r"thermal_zone\d+"):
        millidegrees = read_int(zone / "temp")
        if millidegrees is not None and millidegrees > OFFLINE_MILLIDEGREES:
            name = read_text(zone / "type") or zone.name
            celsius[name] = millidegrees / 1000
    return celsius


def _read_overcurrent(root: Path) -> int | None:
    for monitor in entries(root / "sys/class/hwmon", r"hwmon\d+"):
        if read_text(monitor / "name") == "soctherm_oc":
            return sum(read_int(path) or 0 for path in entries(monitor, r"oc\d+_event_cnt"))
    return None
