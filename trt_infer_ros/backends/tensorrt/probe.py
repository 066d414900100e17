"""What this machine can run, asked without loading a model."""

from contextlib import suppress
from dataclasses import dataclass, field

from trt_infer_ros.backends.cuda.bindings import check, driver
from trt_infer_ros.backends.cuda.gpu import check_gpu, gpu_names
from trt_infer_ros.backends.cuda.program import nvrtc_version
from trt_infer_ros.building.dla.modules import Module, read_module
from trt_infer_ros.building.tensorrt.api import Api, installed_api
from trt_infer_ros.errors import DeviceError, SetupError, TrtInferError
from trt_infer_ros.settings import Device


@dataclass
class Probe:
    """This machine's GPUs and NVIDIA libraries. What is missing is None."""

    tensorrt: str | None = None
    cuda: str | None = None
    nvrtc: str | None = None
    gpus: list[str] = field(default_factory=list)
    dla_cores: int | None = None
    problem: str | None = None  # the cause, then the fix on the next line


def probe() -> Probe:
    """Looks for the GPUs and NVIDIA's libraries. A failure is noted in the result, not raised."""
    found = Probe()
    try:
        found.gpus = gpu_names()
        version = check(driver().cuDriverGetVersion())
        major = version // 1000
        minor = version % 1000 // 10
        found.cuda = f"{major}.{minor}"
        found.tensorrt = installed_api().version
        found.dla_cores = _dla_cores(installed_api())
    except TrtInferError as error:
        found.problem = str(error)
    with suppress(SetupError):
        found.nvrtc = nvrtc_version()
    return found


def check_device(device: Device) -> None:
    """Raises an error that names the cause unless TensorRT can run on `device`."""
    if device.kind == "gpu":
        check_gpu(device.index)
        installed_api()
        return
    module = read_module()
    try:
        check_gpu(0)
        api = installed_api()
    except SetupError as error:
        if module:
            _check_module(device, module)
            raise
        raise DeviceError(
            f"device '{device}' is not available: this machine is not a Jetson, "
            f"and {str(error).splitlines()[0]}\nRun it on an Orin, or use device:=cpu."
        ) from error
    # Without this check, TensorRT ignores the core and quietly builds for the GPU.
    seen = _dla_cores(api)
    if device.index < seen:  # TensorRT has asked the driver, and our table of modules may be wrong
        return
    if module is None:
        cause = f"this machine is not a Jetson, and TensorRT {api.version} sees {_cores(seen)}"
        raise _no_core(device, cause, seen)
    _check_module(device, module)
    if seen:
        cause = f"TensorRT {api.version} sees {_cores(seen)} on this {module.name}"
    else:
        cause = (
            f"TensorRT {api.version} sees no DLA core on this {module.name}. Releases 10.8 to "
            "11.4.0 have no DLA support, and 11.5.0 is not for a Jetson: on JetPack 7.2.2, an AGX "
            "Orin needs the SBSA package of 11.4.1. A container needs --runtime nvidia"
        )
    raise _no_core(device, cause, seen)


def _check_module(device: Device, module: Module) -> None:
    if module.dla_cores is not None and device.index >= module.dla_cores:
        cause = f"this {module.name} has {_cores(module.dla_cores)}"
        raise _no_core(device, cause, module.dla_cores)


def _dla_cores(api: Api) -> int:
    return api.trt.Runtime(api.logger).num_DLA_cores


def _cores(count: int) -> str:
    if count > 1:
        return f"{count} DLA cores"
    return f"{count or 'no'} DLA core"


def _no_core(device: Device, cause: str, cores: int) -> DeviceError:
    choices = "device:=dla:0 or device:=gpu" if cores else "device:=gpu or device:=cpu"
    return DeviceError(f"device '{device}' is not available: {cause}.\nUse {choices}.")
