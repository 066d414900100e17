"""What takes the place of a DLA core on which no engine gives the right results."""

from collections.abc import Mapping
from typing import Any

from trt_infer_ros.errors import DeviceError
from trt_infer_ros.settings import Device, RuntimeSettings

# The fact in which a runner names the device, or the precision, that it was asked for and lacks.
INSTEAD_OF = "instead_of"


class WrongEngineError(DeviceError):
    """An engine runs, but does not give the results that its model gives on the CPU."""


class UnusedDeviceError(DeviceError):
    """A device cannot run the model, and leaves its frames to the others in the list."""


def substitute_for(core: Device, settings: RuntimeSettings, error: WrongEngineError) -> Device:
    """The GPU beside the core. An error if that is forbidden, or if others can do the work."""
    cause = str(error).splitlines()[0]
    if not settings.allow_gpu_fallback:
        raise DeviceError(
            f"{core} is refused, because {cause}\n"
            "Use device:=gpu, or set allow_gpu_fallback:=true for the GPU to take its place."
        ) from error
    gpu = Device("gpu", core.gpu_index)
    # A second engine on one GPU would add to its memory, and hardly to its speed.
    cores = [device for device in settings.device if device.kind == "dla"]
    first_core = cores[0] if cores else core
    if gpu in settings.device or core != first_core:
        raise UnusedDeviceError(
            f"{core} is not used, because {cause}\n"
            "The other devices take its frames. Leave it out of device to spare the trial."
        ) from error
    return gpu


def refuse_substitute(facts: Mapping[str, Any]) -> None:
    """Raises an error if the runner is not on the device, or in the precision, asked for."""
    if asked_for := facts.get(INSTEAD_OF):
        fix = "Use --device gpu"
        if asked_for.endswith("int8"):
            fix = "Calibrate it on other frames, or use --precision fp16"
        raise DeviceError(
            f"no engine for {asked_for} gives the model's results, and {facts['device']} runs it "
            f"in {facts['precision']} instead.\n{fix}."
        )
