"""What the kernels report of outputs that cannot be right."""

from trt_infer_ros.errors import InferenceError
from trt_infer_ros.models.tasks.base import NOT_A_NUMBER, UNKNOWN_CLASS
from trt_infer_ros.models.tasks.boxes import IMPOSSIBLE

FAULT_NOT_A_NUMBER, FAULT_UNKNOWN_CLASS, FAULT_IMPOSSIBLE = 1, 2, 4  # as in kernels/common.cuh


def error_for(faults: int, *, classes: int) -> InferenceError:
    if faults & FAULT_NOT_A_NUMBER:
        return InferenceError(NOT_A_NUMBER)
    if faults & FAULT_IMPOSSIBLE:
        return InferenceError(IMPOSSIBLE)
    return InferenceError(UNKNOWN_CLASS.format(last=classes - 1))
