"""How much arithmetic a node does."""

import math
from collections.abc import Callable

from trt_infer_ros.models.onnx_graph.view import Node, Shape

MULTIPLYING = frozenset({"Conv", "ConvTranspose", "MatMul", "Gemm"})


def multiply_adds(node: Node, shape_of: Callable[[str], Shape]) -> int:
    """0 for a node that multiplies no matrices, or whose shapes are not known."""
    if node.op not in MULTIPLYING:
        return 0
    first = shape_of(node.input(0))
    second = shape_of(node.input(1))
    result = shape_of(node.output)
    if not (first and second and result):
        return 0
    if node.op == "Conv":
        return math.prod(result) * math.prod(second[1:])
    if node.op == "ConvTranspose":
        return math.prod(first) * math.prod(second[1:])
    shared_axis = 0 if node.get("transA") else -1
    return math.prod(result) * first[shared_axis]
