"""Watts, from a Jetson's own power monitors or from NVML."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from trt_infer_ros.board import entries, is_this_machine, read_int, read_text
from trt_infer_ros.telemetry.machine.nvml import Nvml

# Orin NX and Nano measure their input. AGX Orin does not, so its rails are added up.
_INPUT_RAIL = "VDD_IN"
# AGX Orin's memory rail is fed from VIN_SYS_5V0, and would count twice.
_NOT_SUMMED = {"VDDQ_VDD2_1V8AO", "NC"}


class _Rail(NamedTuple):
    """A supply rail, as one channel of a power monitor measures it."""

    name: str
    monitor: Path  # its folder in /sys
    channel: int


class PowerMeter(AbstractContextManager):
    """Reads the power use of a whole Jetson module, or of one discrete GPU.

    `gpu` is an index as nvidia-smi counts. `source` says what is measured.
    """

    def __init__(self, root: Path = Path("/"), *, gpu: int = 0) -> None:
        self._rails = _find_rails(root)
        self._nvml: Nvml | None = None
        self._handle: object = None
        self.source: str | None = None
        if self._rails:
            self.source = " + ".join(rail.name for rail in self._rails)
        elif is_this_machine(root):
            self._nvml = Nvml()
            self._handle = self._nvml.call("nvmlDeviceGetHandleByIndex", gpu)
            if self._handle:
                self.source = f"GPU {gpu}"

    def watts(self) -> float | None:
        """The power at this moment. None if it cannot be read."""
        if self._nvml and self._handle:
            return self._nvml.watts(self._handle)
        if not self._rails:
            return None
        total = 0.0
        for rail in self._rails:
            millivolts = read_int(rail.monitor / f"in{rail.channel}_input")
            milliamps = read_int(rail.monitor / f"curr{rail.channel}_input")
            if millivolts is None or milliamps is None:
                return None  # with a rail missing, the sum would be too low
            total += millivolts * milliamps / 1e6
        return total

    def __exit__(self, *_: object) -> None:
        if self._nvml:
            self._nvml.close()


def _find_rails(root: Path) -> list[_Rail]:
    rails = []
    for monitor in entries(root / "sys/class/hwmon", r"hwmon\d+"):
        chip = read_text(monitor / "name")
        if chip == "ina238":  # Thor's developer kit has one on its supply.
            return [_Rail("VIN", monitor, 1)]
        if chip == "ina3221":
            for channel in (1, 2, 3):
                if name := read_text(monitor / f"in{channel}_label"):
                    rails.append(_Rail(name, monitor, channel))
    if inputs := [rail for rail in rails if rail.name == _INPUT_RAIL]:
        return inputs
    return [rail for rail in rails if rail.name not in _NOT_SUMMED]
