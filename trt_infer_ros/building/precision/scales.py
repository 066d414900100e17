"""INT8 scales: TensorRT's text format for them, and how one follows from another."""

import math
import re
import struct
from collections.abc import Iterator, Set
from pathlib import Path

import onnx

from trt_infer_ros.errors import ModelError
from trt_infer_ros.models.onnx_graph.view import POOLS, Graph, Node

Scales = dict[str, float]  # by ONNX tensor name; a tensor's range is INT8_MAX x its scale
INT8_MAX = 127
SILU_FLOOR = -8.0  # SiLU is within 0.003 of zero for all below this

HEADER = "TRT-8600-EntropyCalibration2"
MAX_FILE_BYTES = 16 << 20

_ELEMENT_WISE = frozenset({"Add", "Sum", "Sub", "Mul", "Div", "Max", "Min", "Pow"})
# fmt: off
# Each passes on some of its input's values, so one range serves both sides.
_SELECTING = frozenset({
    "Relu", "Clip", "MaxPool", "Concat", "Split", "Slice", "Pad", "Resize", "Upsample", "Reshape",
    "Transpose", "Flatten", "Identity",
})
# fmt: on
# Each leaves large values almost unchanged, and those set the range.
_RECTIFYING = frozenset({"LeakyRelu", "PRelu", "HardSwish", "Mish"})
_BOUNDED = frozenset({"Sigmoid", "HardSigmoid", "Tanh"})


def format_cache(scales: Scales) -> bytes:
    """The scales as a calibration cache, in TensorRT's text format."""
    lines = [f"{HEADER}\n"]
    for name, scale in scales.items():
        digits = struct.pack(">f", scale).hex()
        lines.append(f"{name}: {digits}\n")
    return "".join(lines).encode()


def read_cache(path: Path) -> Scales:
    """The scales in a calibration cache, whether this package wrote it or TensorRT did."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}.\nCheck calibration.") from error
    header, *lines = data.decode("utf-8-sig", errors="replace").split("\n")
    if len(data) > MAX_FILE_BYTES or not re.fullmatch(r"(TRT-)?\d+-\w+", header.strip()):
        raise ModelError(
            f"{path} is not a calibration cache: line 1 is not a header such as {HEADER}.\n"
            "Set calibration to a bag, a folder of pictures, or a cache that TensorRT wrote. "
            "'trt-infer make-bag' turns a video into a bag."
        )
    scales = {}
    for number, line in enumerate(lines, start=2):
        if not line.strip():
            continue
        name, _, digits = line.rstrip().rpartition(":")
        if not name or not re.fullmatch(r"[0-9a-fA-F]{8}|0", digits.strip()):
            raise damaged(path, f"line {number} is not a name, a colon and 8 hexadecimal digits")
        (scale,) = struct.unpack(">f", bytes.fromhex(digits.strip().zfill(8)))
        if math.isnan(scale) or scale < 0:
            raise damaged(path, f"line {number} gives '{name}' the scale {scale:g}")
        # A tensor that was always zero, or held an attention mask, has no range to quantise.
        if 0 < scale < math.inf:
            scales[name] = scale
    if not scales:
        raise damaged(path, "it holds no scales")
    return scales


def unify_for_dla(proto: onnx.ModelProto, scales: Scales, nodes: Set[str]) -> Scales:
    """`scales`, widened until the INT8 `nodes` obey the DLA's rules on equal ranges.

    A pool or a concatenation has one range for all that it reads and writes, and an element-wise
    operation one for its inputs. That widens a SiLU's sigmoid too, as the scales of NVIDIA's own
    YOLOv5 sample for the DLA do. Its scale is then moved to the nearest that can hold a 1 exactly,
    since a sigmoid is 1 for every strong response.
    """
    graph = Graph(proto)
    scales = dict(scales)
    groups = {name: {name} for name in scales}
    for node in graph.activation_nodes:
        if node.name not in nodes:
            continue
        x = graph.silu_input(node)
        if x is not None and x in scales:
            steps = min(max(round(1 / scales[x]), 1), INT8_MAX)
            scales.update(dict.fromkeys(node.activations, 1 / steps))
        if node.op_type in POOLS or node.op_type == "Concat":
            tied = [*node.activations, *node.writes]
        elif node.op_type in _ELEMENT_WISE:
            tied = node.activations
        else:
            continue
        merged: set[str] = set()
        for name in tied:
            merged.update(groups.get(name, ()))
        groups.update(dict.fromkeys(merged, merged))
    unified = {}
    for name, group in groups.items():
        unified[name] = max(scales[member] for member in group)
    return unified


def propagate(proto: onnx.ModelProto, scales: Scales) -> Scales:
    """Adds the scales that a Q/DQ export lacks, inside fused layers. A given one never changes."""
    graph = Graph(proto)
    scales = dict(scales)
    while True:
        # A reader's scale comes first: it is the one that the value is rounded to in the end.
        known = len(scales)
        stated = set(scales)
        for node in reversed(graph.activation_nodes):
            for name, scale in _from_outputs(graph, node, scales):
                if name not in stated:
                    scales[name] = max(scale, scales.get(name, 0))
        for node in graph.activation_nodes:
            for name, scale in _from_inputs(node, scales):
                scales.setdefault(name, scale)
        if len(scales) == known:
            return scales


def _from_outputs(graph: Graph, node: Node, scales: Scales) -> Iterator[tuple[str, float]]:
    if not scales.keys() >= set(node.writes):
        return
    scale = max(scales[name] for name in node.writes)
    if x := graph.silu_input(node):
        yield x, max(scale, -SILU_FLOOR / INT8_MAX)
    elif node.op_type in _SELECTING | _RECTIFYING:
        for name in node.activations:
            yield name, scale
    elif node.op_type == "Add":
        # A branch must be able to cancel the skip connection, as well as to reach the sum.
        for name in node.activations:
            scale = max(scale, scales.get(name, 0))
        for name in node.activations:
            yield name, scale


def _from_inputs(node: Node, scales: Scales) -> Iterator[tuple[str, float]]:
    if not scales.keys() >= set(node.activations):
        return
    if node.op_type in _BOUNDED:
        yield node.output, 1 / INT8_MAX
    elif node.op_type in _SELECTING:
        scale = max(scales[name] for name in node.activations)
        for name in node.writes:
            yield name, scale


def damaged(path: Path | None, cause: str) -> ModelError:
    """The error for a calibration cache that cannot be used."""
    return ModelError(
        f"the calibration cache {path} is damaged: {cause}.\n"
        "Copy it again, or set calibration to a bag or a folder of pictures to make a new one."
    )
