"""The only way into ONNX Runtime, some of whose releases abort the process on a Jetson."""

import os
import platform
import signal
import subprocess
import sys
from functools import cache
from types import ModuleType
from typing import Any

import onnx
from onnx import helper

from trt_infer_ros.board import offline_cores
from trt_infer_ros.errors import MissingDependencyError, require

# ONNX Runtime refuses files from a newer onnx package than its own, whatever is in them.
_IR_VERSION = 9
_TRIAL = """import resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
import onnxruntime
onnxruntime.InferenceSession(sys.stdin.buffer.read(), providers=["CPUExecutionProvider"])"""


def load_runtime(purpose: str, module: str = "onnxruntime") -> ModuleType:
    """Imports ONNX Runtime or one of its modules, or says why that cannot be done here."""
    if problem := abort_problem():
        raise MissingDependencyError(f"{purpose} needs ONNX Runtime, and {problem}")
    return require(module, package="onnxruntime", purpose=purpose)


def session_options(runtime: ModuleType) -> Any:
    """Options that keep to the cores which this process may use, since a robot fences some off."""
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # its errors reach the user as exceptions
    if len(os.sched_getaffinity(0)) != os.cpu_count():
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
    return options


def open_session(runtime: ModuleType, model: onnx.ModelProto, options: Any) -> Any:
    """A session on the CPU. ONNX Runtime's errors, which share no base class, are passed on."""
    # When protobuf reads a field twice the last value wins, which saves copying the weights.
    older = onnx.ModelProto(ir_version=min(model.ir_version, _IR_VERSION))
    data = model.SerializeToString() + older.SerializeToString()
    return runtime.InferenceSession(data, options, providers=["CPUExecutionProvider"])


@cache
def abort_problem() -> str | None:
    """The cause and the fix, if the installed ONNX Runtime would abort this process.

    On Arm, releases from 1.19 index a table of the online cores by the numbers of all cores.
    Whether that aborts depends on the build, so a child process tries it.
    """
    if platform.machine() != "aarch64":
        return None
    offline = offline_cores()
    if not offline:
        return None
    trial = subprocess.run([sys.executable, "-c", _TRIAL], input=_tiny_model(), capture_output=True)
    if -trial.returncode not in (signal.SIGABRT, signal.SIGSEGV):
        return None
    return (
        f"the installed one aborts while CPU cores are offline, as {len(offline)} are here.\n"
        "Choose a power mode with every core online (sudo nvpmodel -m 0), or install one that "
        f"works: {sys.executable} -m pip install 'onnxruntime<1.19' 'numpy<2'"
    )


def _tiny_model() -> bytes:
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1])
    y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1])
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "trial", [x], [y])
    opsets = [helper.make_opsetid("", 13)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=7).SerializeToString()
