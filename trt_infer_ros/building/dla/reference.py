"""Running ONNX graphs on the CPU, to fold constants and to check rewrites."""

import logging
import math
from collections.abc import Mapping, Sequence
from functools import cache
from types import ModuleType

import numpy as np
import onnx

from trt_infer_ros.errors import MissingDependencyError, ModelError
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.onnx_runtime import load_runtime, open_session
from trt_infer_ros.models.proof import prove_model
from trt_infer_ros.models.signature import Signature
from trt_infer_ros.settings import ModelSettings

log = logging.getLogger(__name__)


class UnsupportedGraphError(ModelError):
    """The graph cannot be run on the CPU, as with a TensorRT plugin."""


def evaluate(model: onnx.ModelProto, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """The model's outputs: from ONNX Runtime, or slowly from onnx if that cannot load the model."""
    runtime = _runtime()
    if runtime is None:
        return _evaluate_in_numpy(model, inputs)
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    try:
        session = open_session(runtime, _without_repeated_names(model), options)
    except Exception as error:
        if "opset" in str(error).lower():  # the release that suits a Jetson stops at opset 21
            log.info("ONNX Runtime does not know this opset, so NumPy checks the model, slowly")
            return _evaluate_in_numpy(model, inputs)
        raise UnsupportedGraphError(f"ONNX Runtime cannot load it: {_line(error)}") from error
    try:
        return session.run(None, dict(inputs))
    except Exception as error:
        raise ModelError(
            f"the model does not run at this input size: {_line(error)}\n"
            "Use the input_size and max_batch that it was exported for."
        ) from error


def prove_on_cpu(proto: onnx.ModelProto, signature: Signature, settings: ModelSettings) -> Model:
    """The proven model; or, if the CPU cannot run it, the model as its shapes describe it."""
    names = [output.name for output in signature.outputs]

    def run(model: Model, values: np.ndarray) -> dict[str, np.ndarray]:
        batch = np.stack([values] * (model.input.planar_shape[0] or 1))
        outputs = evaluate(proto, model.feed(batch, signature))
        return model.frame_outputs(dict(zip(names, outputs, strict=True)), 0)

    try:
        return prove_model(signature, settings, run)
    except UnsupportedGraphError:
        return Model.describe(signature, settings)


@cache
def _runtime() -> ModuleType | None:
    try:
        return load_runtime("a quick check")
    except MissingDependencyError as error:
        log.warning("the model is checked in NumPy, which can take minutes: %s", error)
        return None


def _evaluate_in_numpy(
    model: onnx.ModelProto, inputs: Mapping[str, np.ndarray]
) -> list[np.ndarray]:
    from onnx.reference import ReferenceEvaluator

    try:
        with np.errstate(all="ignore"):
            return list(ReferenceEvaluator(model).run(None, dict(inputs)))  # type: ignore[arg-type]
    except Exception as error:  # of any kind, from any operator
        raise UnsupportedGraphError(f"onnx cannot run it: {_line(error)}") from error


def compare(expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]) -> tuple[float, bool]:
    """The largest difference, and whether rounding explains it."""
    largest = 0.0
    close = True
    for old, new in zip(expected, actual, strict=True):
        if old.shape != new.shape:
            return math.inf, False
        tolerance = 1e-2 if old.dtype == np.float16 else 1e-3
        before = _finite(old)
        after = _finite(new)
        difference = float(np.abs(before - after).max(initial=0))
        magnitude = float(np.abs(before).max(initial=0))
        largest = max(largest, difference)
        close &= difference <= tolerance * magnitude
    return largest, close


def _finite(values: np.ndarray) -> np.ndarray:
    """Doubles within float32's range, so that no difference of two of them overflows."""
    finite = np.nan_to_num(values.astype(np.float32))
    return finite.astype(float)


def _without_repeated_names(model: onnx.ModelProto) -> onnx.ModelProto:
    """TensorRT accepts two nodes of one name, and ONNX Runtime does not."""
    names = [node.name for node in model.graph.node if node.name]
    if len(set(names)) == len(names):
        return model
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for node in copy.graph.node:
        node.name = ""
    return copy


def _line(error: Exception) -> str:
    return " ".join(str(error).split())
