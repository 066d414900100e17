"""Do TensorRT and ONNX Runtime load, and does TensorRT see the module's DLA cores?"""

import re
from collections.abc import Iterator

from trt_infer_ros.backends.tensorrt.probe import Probe
from trt_infer_ros.building.dla.modules import Module
from trt_infer_ros.models.onnx_runtime import abort_problem
from trt_infer_ros.telemetry.findings import Finding, Level
from trt_infer_ros.telemetry.machine.jetson import Jetson

# 10.7 is the last 10.x with DLA support, and 11.4.1 brought it back for AGX Orin. 11.5 lacks it.
_NO_DLA_FROM = (10, 8)
_DLA_AGAIN = (11, 4, 1)


def check_tensorrt(probe: Probe, jetson: Jetson | None) -> Iterator[Finding]:
    """Whether TensorRT loads, and on a Jetson whether it sees the DLA cores."""
    if probe.problem:
        cause, _, fix = probe.problem.partition("\n")
        if not fix:
            install = "`sudo apt install nvidia-jetpack`" if jetson else "`pip install tensorrt`"
            fix = f"Install TensorRT with {install}, or use device:=cpu."
        level = Level.ERROR if probe.gpus else Level.WARN  # without a GPU, it is of no use anyway
        yield Finding("tensorrt", level, cause, fix)
    else:
        versions = {"TensorRT": probe.tensorrt, "CUDA": probe.cuda, "NVRTC": probe.nvrtc}
        found = ", ".join(f"{name} {version or 'absent'}" for name, version in versions.items())
        gpus = ", ".join(probe.gpus) or "no GPU"
        yield Finding("tensorrt", Level.OK, f"{found}, on {gpus}.")
    if jetson and jetson.module and probe.tensorrt and probe.dla_cores is not None:
        yield from _check_dla(jetson.module, probe.tensorrt, probe.dla_cores)


def check_onnx_runtime() -> Iterator[Finding]:
    """A warning if ONNX Runtime would abort on this machine."""
    if problem := abort_problem():
        cause, _, fix = problem.partition("\n")
        message = f"The CPU backend and calibration need ONNX Runtime, and {cause}"
        yield Finding("onnxruntime", Level.WARN, message, fix)


def _check_dla(module: Module, tensorrt: str, seen: int) -> Iterator[Finding]:
    if seen >= (module.dla_cores or 0):
        if seen:
            yield Finding("dla", Level.OK, f"DLA cores that TensorRT can use: {seen}.")
        return
    counts = f"TensorRT {tensorrt} sees {seen} of this {module.name}'s {module.dla_cores} DLA cores"
    version = tuple(int(number) for number in re.findall(r"\d+", tensorrt))
    if _NO_DLA_FROM <= version < _DLA_AGAIN or version[:2] == (11, 5):
        cause = "that release has no DLA support"
        fix = (
            "Use device:=gpu, or flash JetPack 6 (TensorRT 10.3) with `sdkmanager`. "
            "On AGX Orin with JetPack 7.2.2, the SBSA package of TensorRT 11.4.1 supports it too."
        )
    else:
        cause = "the devices or their libraries are out of its reach"
        fix = (
            "Start a container with `docker run --runtime nvidia`. On the host, run "
            "`sudo apt install nvidia-jetpack` and `sudo usermod -aG video $USER`."
        )
    yield Finding("dla", Level.WARN, f"{counts}: {cause}.", fix)
