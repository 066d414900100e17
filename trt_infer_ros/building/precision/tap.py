"""Reads any of a model's tensors on the CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from trt_infer_ros.errors import ModelError
from trt_infer_ros.models.onnx_graph.edit import GraphEdit
from trt_infer_ros.models.onnx_graph.view import Graph
from trt_infer_ros.models.onnx_runtime import load_runtime, open_session, session_options


class Tap:
    """Runs a model with one input, as far as the named tensors need."""

    def __init__(self, proto: onnx.ModelProto, names: Sequence[str]) -> None:
        runtime = load_runtime("INT8 calibration")
        edit = GraphEdit(Graph(proto))
        (image,) = edit.inputs
        self._input = image.name
        self._names = list(names)
        self._computed = [name for name in dict.fromkeys(names) if name != image.name]
        self._batch = max(image.type.tensor_type.shape.dim[0].dim_value, 1)
        self._dtype = onnx.helper.tensor_dtype_to_np_dtype(image.type.tensor_type.elem_type)
        edit.outputs = self._computed
        options = session_options(runtime)
        # Spinning threads would slow the work that is done between two runs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        round_as_written(options)
        try:
            self._session = open_session(runtime, edit.apply(), options)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise _cannot_run(error) from error

    def read(self, picture: np.ndarray) -> dict[str, np.ndarray]:
        """The tensors for one preprocessed picture, which fills every place of a fixed batch."""
        batch = np.stack([picture] * self._batch)
        feed = {self._input: batch.astype(self._dtype, copy=False)}
        try:
            values = self._session.run(self._computed, feed)
        except Exception as error:
            raise _cannot_run(error) from error
        tensors = feed | dict(zip(self._computed, values, strict=True))
        return {name: tensors[name] for name in self._names}


def round_as_written(options: Any) -> None:
    """ONNX Runtime would otherwise merge and move Q/DQ pairs, to suit its own integer kernels."""
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.add_session_config_entry("session.disable_double_qdq_remover", "1")


def _cannot_run(error: Exception) -> ModelError:
    return ModelError(
        f"ONNX Runtime cannot run this model to calibrate it: {str(error).splitlines()[0]}\n"
        "Export it with opset 21 or lower, or set calibration to a cache made elsewhere."
    )
