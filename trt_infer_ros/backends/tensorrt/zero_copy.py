"""Not every release lets a DLA use mapped memory, and only a trial tells."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from trt_infer_ros.backends.cuda.stream import Stream
from trt_infer_ros.backends.tensorrt.engine import Engine
from trt_infer_ros.errors import InferenceError

log = logging.getLogger(__name__)

Outputs = Mapping[str, np.ndarray]


def try_zero_copy(engine: Engine, stream: Stream, inputs: Sequence[np.ndarray]) -> bool:
    """Binds mapped buffers if they give the results of the device's, and says whether it has.

    Raises InferenceError if the device's buffers no longer give those results either.
    """
    wanted = [engine.run_once(stream, each) for each in inputs]

    def rebind(*, zero_copy: bool) -> None:
        engine.bind(zero_copy=zero_copy)
        found = [engine.run_once(stream, each) for each in inputs]
        if not all(map(_are_close, found, wanted)):
            raise InferenceError("other buffers change its results")

    try:
        rebind(zero_copy=True)
    except InferenceError as error:
        log.info(
            "%s cannot use zero-copy buffers, so it gets device ones: %s", engine.device, error
        )
        rebind(zero_copy=False)
        return False
    return True


def _are_close(found: Outputs, wanted: Outputs) -> bool:
    for name, values in found.items():
        if not np.allclose(values, wanted[name], rtol=1e-2, atol=1e-3, equal_nan=True):
            return False
    return True
