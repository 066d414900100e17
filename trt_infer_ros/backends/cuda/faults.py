"""What the kernels report of outputs that cannot be right."""

from trt_infer_ros.errors import InferenceError
from trt_infer_ros.models.tasks.base import IMPOSSIBLE, NOT_A_NUMBER, UNKNOWN_CLASS

# As in kernels/common.cuh.
FAULT_NOT_A_NUMBER = 1
FAULT_UNKNOWN_CLASS = 2
FAULT_IMPOSSIBLE = 4


def error_for(faults: int, *, classes: int) -> InferenceError:
    """The error for a frame whose kernels set these bits."""
    if faults & FAULT_NOT_A_NUMBER:
        return InferenceError(NOT_A_NUMBER)
    if faults & FAULT_IMPOSSIBLE:
        return InferenceError(IMPOSSIBLE)
    return InferenceError(UNKNOWN_CLASS.format(last=classes - 1))
