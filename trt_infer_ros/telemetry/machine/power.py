"""Watts, from a Jetson's own power monitors or from NVML."""

from contextlib import AbstractContextManager
from pathlib import Path

from trt_infer_ros.board import entries, is_this_machine, read_int, read_text
from trt_infer_ros.telemetry.machine.nvml import Nvml

# Orin NX and Nano measure their input. AGX Orin does not, so its rails are added up.
_INPUT_RAIL = "VDD_IN"
# AGX Orin's memory rail is fed from VIN_SYS_5V0, and would count twice.
_NOT_SUMMED = {"VDDQ_VDD2_1V8AO", "NC"}

_Rail = tuple[str, Path, int]  # its name, its monitor's folder, and its channel there


class PowerMeter(AbstractContextManager):
    """Reads the power use of a whole Jetson module, or of one discrete GPU.

    `gpu` is an index as nvidia-smi counts. `source` says what is measured.
    """

    def __init__(self, root: Path = Path("/"), *, gpu: int = 0) -> None:
        self._rails = _find_rails(root)
        self._nvml: Nvml | None = None
        self._handle: object = None
        self.source = " + ".join(name for name, _, _ in self._rails) or None
        if not self._rails and is_this_machine(root):
            self._nvml = Nvml()
            self._handle = self._nvml.call("nvmlDeviceGetHandleByIndex", gpu)
            self.source = f"GPU {gpu}" if self._handle else None

    def watts(self) -> float | None:
        if self._nvml and self._handle:
            return self._nvml.watts(self._handle)
        total = 0.0
        for _, monitor, channel in self._rails:
            millivolts = read_int(monitor / f"in{channel}_input")
            milliamps = read_int(monitor / f"curr{channel}_input")
            if millivolts is None or milliamps is None:
                return None  # with a rail missing, the sum would be too low
            total += millivolts * milliamps / 1e6
        return total if self._rails else None

    def __exit__(self, *_: object) -> None:
        if self._nvml:
            self._nvml.close()


def _find_rails(root: Path) -> list[_Rail]:
    rails = []
    for monitor in entries(root / "sys/class/hwmon", r"hwmon\d+"):
        chip = read_text(monitor / "name")
        if chip == "ina238":  # Thor's developer kit has one on its supply.
            return [("VIN", monitor, 1)]
        if chip == "ina3221":
            labels = {channel: read_text(monitor / f"in{channel}_label") for channel in (1, 2, 3)}
            rails += [(name, monitor, channel) for channel, name in labels.items() if name]
    inputs = [rail for rail in rails if rail[0] == _INPUT_RAIL]
    return inputs or [rail for rail in rails if rail[0] not in _NOT_SUMMED]
