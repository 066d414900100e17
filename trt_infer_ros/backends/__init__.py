"""What runs a model: ONNX Runtime on the CPU, or TensorRT on a GPU or a DLA core."""

import logging

from trt_infer_ros.backends.batch_check import limit_batch
from trt_infer_ros.backends.process_memory import resident_bytes, return_free_memory
from trt_infer_ros.backends.runner import Runner, mebibytes
from trt_infer_ros.backends.substitute import INSTEAD_OF, WrongEngineError, substitute_for
from trt_infer_ros.backends.tensorrt.probe import check_device, probe
from trt_infer_ros.errors import SetupError
from trt_infer_ros.settings import Device, RuntimeSettings

log = logging.getLogger(__name__)


def resolve_devices(settings: RuntimeSettings) -> list[Device]:
    """The devices to run on, each checked to be there before anything is downloaded or built."""
    if settings.device != (Device("auto"),):
        for device in settings.device:
            if device.kind != "cpu":
                check_device(device)
        return list(settings.device)
    try:
        check_device(Device("gpu"))
    except SetupError as error:
        log.warning("device auto: running on the CPU, because %s", str(error).splitlines()[0])
        return [Device("cpu")]
    return [Device("gpu")]


def available_devices() -> list[Device]:
    """The GPU and each DLA core; or the CPU, where TensorRT cannot run."""
    found = probe()
    if found.problem:
        return resolve_devices(RuntimeSettings())
    cores = [Device("dla", core) for core in range(found.dla_cores or 0)]
    return [Device("gpu"), *cores]


def open_runner(settings: RuntimeSettings, device: Device) -> Runner:
    """Loads the model on `device`. Another thread must call `bind_thread` before it uses it."""
    if device.kind == "cpu":
        return _open_cpu(settings, device)
    return _checked(_open_tensorrt(settings, device), settings, device)


def _checked(runner: Runner, settings: RuntimeSettings, device: Device) -> Runner:
    """The runner, with its model's warnings logged and its batches proved right."""
    if source := runner.model.normalised_by:
        log.info("the model's input gets %s, according to %s", runner.model.normalisation, source)
    try:
        for text in (*runner.model.warnings, runner.model.threshold_warning(settings)):
            if text:
                runner.warn(text)
        limit_batch(runner, settings.batch_for(device))
    except BaseException:
        runner.close()
        raise
    return_free_memory()
    return runner


def _open_cpu(settings: RuntimeSettings, device: Device) -> Runner:
    from trt_infer_ros.backends.cpu import CpuRunner, load_cpu_runtime

    load_cpu_runtime()  # all models share the library, so it counts for none
    return_free_memory()
    before = resident_bytes()
    runner = _checked(CpuRunner(settings), settings, device)
    runner.facts["gpu_memory_mib"] = 0.0
    runner.facts["host_memory_mib"] = mebibytes(max(resident_bytes() - before, 0))
    return runner


def _open_tensorrt(settings: RuntimeSettings, device: Device) -> Runner:
    from trt_infer_ros.backends.tensorrt.runner import TensorRtRunner

    try:
        return TensorRtRunner(settings, device)
    except WrongEngineError as error:
        gpu = substitute_for(device, settings, error)
        cause = str(error)
    log.info("trying %s, because no engine for %s gives the right results", gpu, device)
    runner = TensorRtRunner(settings, gpu)
    runner.facts[INSTEAD_OF] = str(device)
    runner.warn(f"{gpu} runs this model instead of {device}, because {cause}")
    return runner
