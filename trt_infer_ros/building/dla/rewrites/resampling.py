"""Rewrites for the layers that change the size of a feature map: resizes and pools."""

import math
from itertools import zip_longest
from typing import Any

import numpy as np

from trt_infer_ros.building.dla.rules import MAX_POOL_WINDOW, padding
from trt_infer_ros.models.onnx_graph.edit import GraphEdit
from trt_infer_ros.models.onnx_graph.view import Graph, Node
from trt_infer_ros.text import counted

Step = tuple[str, list[str], dict[str, Any]]  # an operator, its further inputs, its attributes

_ONLY_WITH_SIZES = ("axes", "keep_aspect_ratio_policy")
_GLOBAL = {
    "GlobalAveragePool": "AveragePool",
    "ReduceMean": "AveragePool",
    "GlobalMaxPool": "MaxPool",
    "ReduceMax": "MaxPool",
}


def resize_by_scales(edit: GraphEdit) -> str:
    """Resize by sizes becomes Resize by integer scales, the only kind that the DLA has."""
    graph = edit.graph
    for node in graph.nodes:
        if node.op != "Resize" or not node.input(3):
            continue
        before = graph.shape(node.input())
        after = graph.shape(node.output)
        if not before or not after or np.mod(after, before).any():
            continue
        scales = edit.constant(f"{node.name}/scales", np.divide(after, before).astype(np.float32))
        kept = dict(node.attributes)
        for key in _ONLY_WITH_SIZES:
            kept.pop(key, None)
        edit.emit(node, "Resize", [node.input(0), node.input(1), scales], node.output, **kept)
    if not edit.replaced:
        return ""
    return f"{counted(len(edit.replaced), 'Resize node')} changed from sizes to scales"


def chain_pools(edit: GraphEdit) -> str:
    """Global means and maxima, and windows wider than 8, become chains of small pools."""
    for node in edit.graph.nodes:
        steps = _steps(edit, node)
        source = node.input()
        for number, (op, constants, attributes) in enumerate(steps, start=1):
            if number == len(steps):
                result = node.output
            else:  # a mean or a maximum stays in the range of its input
                result = edit.tensor(f"{node.output}/pool", like=node.input())
            source = edit.emit(node, op, [source, *constants], result, **attributes)
    if not edit.replaced:
        return ""
    pools = counted(len(edit.replaced), "large or global pool")
    return f"{pools} changed to windows of at most {MAX_POOL_WINDOW}"


def _steps(edit: GraphEdit, node: Node) -> list[Step]:
    graph = edit.graph
    shape = graph.shape(node.input())
    if len(shape) != 4 or any(node.proto.output[1:]):
        return []
    if node.op in _GLOBAL and (node.op.startswith("Global") or _axes(graph, node) == {2, 3}):
        steps = _tiled_pools(edit, node, _GLOBAL[node.op], shape[2:])
        if not node.get("keepdims", 1):
            steps.append(("Flatten", [], {}))
        return steps
    if node.op not in ("AveragePool", "MaxPool") or max(node.get("dilations", [1])) > 1:
        return []
    kernel = node.get("kernel_shape")
    strides = node.get("strides", [1, 1])
    if max(kernel) <= MAX_POOL_WINDOW:
        return []
    pads = padding(graph, node, kernel)
    sides = zip(shape[2:], kernel, strides, strict=True)
    tiled = all(_tiles(side, size, stride) for side, size, stride in sides)
    if tiled and not any(pads):
        return _tiled_pools(edit, node, node.op, tuple(kernel))
    if node.op == "MaxPool" and not node.get("ceil_mode"):
        return _overlapping_max_pools(kernel, strides, pads)
    return []


def _tiles(side: int, size: int, stride: int) -> bool:
    """Whether windows of `size` cover a side once, and a chain of small pools can do the same."""
    if size == side:
        return True
    if size != stride or side % size:
        return False
    _, span = _windows(size)
    return span == size


def _axes(graph: Graph, node: Node) -> set[int]:
    given = node.get("axes", [])
    if node.input(1) in graph.constants:
        given = graph.value(node.input(1))
    return {int(axis) % 4 for axis in given}


def _windows(size: int) -> tuple[list[tuple[int, int]], int]:
    """Windows, each with its padding, that bring `size` down to 1; and the cells that they span."""
    steps = []
    while size > 1:
        divisors = [window for window in range(2, MAX_POOL_WINDOW + 1) if size % window == 0]
        window = max(divisors, default=2)
        steps.append((window, size % window))
        size = math.ceil(size / window)
    return steps or [(1, 0)], math.prod(window for window, _ in steps)


def _tiled_pools(edit: GraphEdit, node: Node, op: str, kernel: tuple[int, ...]) -> list[Step]:
    row_size, column_size = kernel
    rows, height = _windows(row_size)
    columns, width = _windows(column_size)
    steps: list[Step] = []
    for (tall, bottom), (wide, right) in zip_longest(rows, columns, fillvalue=(1, 0)):
        attributes: dict[str, Any] = {
            "kernel_shape": [tall, wide],
            "strides": [tall, wide],
            "pads": [0, 0, bottom, right],
        }
        if op == "AveragePool":
            attributes["count_include_pad"] = 1
        steps.append((op, [], attributes))
    if op == "AveragePool" and (height, width) != kernel:
        # A side such as 13 has no small factor, so zeros were averaged in. This takes them out.
        dtype = edit.graph.numpy_dtype(node.input())
        gain = np.full((1, 1, 1, 1), height * width / math.prod(kernel), dtype)
        steps.append(("Mul", [edit.constant(f"{node.name}/gain", gain)], {}))
    return steps


def _overlapping_max_pools(kernel: list[int], strides: list[int], pads: list[int]) -> list[Step]:
    """Two max pools of 7 in a row equal one of 13, as in the SPP block of older YOLOs."""
    count = math.ceil((max(kernel) - 1) / (MAX_POOL_WINDOW - 1))
    steps: list[Step] = []
    for index in range(count):
        attributes = {
            "kernel_shape": [(size - 1 + index) // count + 1 for size in kernel],
            "pads": [(pad + index) // count for pad in pads],
            "strides": strides if index == count - 1 else [1, 1],
        }
        steps.append(("MaxPool", [], attributes))
    return steps
