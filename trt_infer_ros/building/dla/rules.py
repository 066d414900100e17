"""Which ONNX nodes Orin's DLA can run. Each rule returns why it cannot, or None if it can."""

import math
from collections.abc import Callable, Sequence

from onnx import TensorProto

from trt_infer_ros.models.onnx_graph.view import Graph, Node, Shape

MAX_BATCH = 4096
MAX_SIZE = 8192
MAX_SUBGRAPHS = 16
FP16_ONLY = ("Sigmoid", "Tanh", "LRN")
MAX_KERNEL = 32
MAX_POOL_WINDOW = 8
BUFFER_BANKS = 16
_NOT_2D = "the DLA's windows are 2-D only"
_MOVES_BATCH = "the DLA leaves the batch axis as it is"
_UNSUPPORTED = {
    **dict.fromkeys(
        ("Div", "Pow", "Min", "Sin", "Cos", "Equal", "Greater", "Less"),
        "only some TensorRT releases put {} on the DLA",
    ),
    **dict.fromkeys(
        ("QuantizeLinear", "DequantizeLinear"), "the DLA takes INT8 scales, not Q/DQ nodes"
    ),
}


def broken_rule(graph: Graph, node: Node, *, int8: bool) -> str | None:
    """Why the DLA refuses this node, if it does."""
    if node.op not in _RULES:
        return _UNSUPPORTED.get(node.op, "the DLA has no {} layer").format(node.op)
    tensors = [*node.reads, *node.writes]
    if not all(map(graph.is_static, tensors)):
        return "a shape is not known until run time; the DLA needs static shapes"
    for name in tensors:
        if name in graph.constants:
            continue
        if fault := _tensor_fault(graph, name):
            return fault
    if fault := _RULES[node.op](graph, node):
        return fault
    if node.op == "Conv":
        return _buffer_fault(graph, node, int8=int8)
    return None


def _tensor_fault(graph: Graph, name: str) -> str | None:
    if graph.dtype(name) not in (TensorProto.FLOAT, TensorProto.FLOAT16):
        kind = TensorProto.DataType.Name(graph.dtype(name)).lower()
        return f"a tensor is {kind}; the DLA computes in FP16 and INT8"
    shape = graph.shape(name)
    size = max(shape[1:], default=0)
    if size > MAX_SIZE:
        return f"a dimension of {size} is over the DLA's limit of {MAX_SIZE}"
    batch_axes = max(len(shape) - 3, 1)
    batch = math.prod(shape[:batch_axes])
    if batch > MAX_BATCH:
        return f"a batch of {batch} is over the DLA's limit of {MAX_BATCH}"
    return None


def needs_gpu_reshapes(graph: Graph, node: Node) -> bool:
    """Whether TensorRT would have to wrap this node in reshapes, which run on the GPU."""
    return any(len(graph.shape(name)) != 4 for name in (*graph.variable_inputs(node), node.output))


def convolution(graph: Graph, node: Node) -> str | None:
    if fault := _weights_fault(graph, node):
        return fault
    kernel = graph.shape(node.input(1))[2:]
    dilations = node.get("dilations", [1, 1])
    spans = []
    for side, dilation in zip(kernel, dilations, strict=True):
        spans.append((side - 1) * dilation + 1)
    pads = padding(graph, node, spans)
    for pad, span in zip(pads, spans * 2, strict=True):
        if pad >= span:
            return f"padding of {max(pads)} is not less than the kernel's size"
    return (
        _range_fault("kernel", kernel, 1, MAX_KERNEL)
        or _range_fault("stride", node.get("strides", []), 1, 8)
        or _range_fault("padding", pads, 0, 31)
        or _range_fault("dilation", dilations, 1, 32)
    )


def _buffer_fault(graph: Graph, node: Node, *, int8: bool) -> str | None:
    kernel = graph.shape(node.input(1))[2:]
    dilations = node.get("dilations", [1, 1])
    banks = buffer_banks(graph.shape(node.input()), kernel, dilations[0], int8=int8)
    if banks > BUFFER_BANKS:
        return f"it needs {banks} banks of the DLA's convolution buffer, which has {BUFFER_BANKS}"
    return None


def buffer_banks(shape: Shape, kernel: Sequence[int], dilation: int, *, int8: bool) -> int:
    """The 32 KiB banks that one filter and the input rows under it take together."""
    _, channels, _, width = shape
    value_bytes = 1 if int8 else 2
    cell_bytes = channels * value_bytes
    row_entries = math.ceil(math.ceil(cell_bytes / 32) * width / 4)
    rows = (kernel[0] - 1) * dilation + 1
    weight_banks = math.ceil(cell_bytes * math.prod(kernel) / 32768)
    input_banks = math.ceil(row_entries * rows / 256)
    return weight_banks + input_banks


def deconvolution(graph: Graph, node: Node) -> str | None:
    if fault := _weights_fault(graph, node):
        return fault
    kernel = graph.shape(node.input(1))[2:]
    strides = node.get("strides", [1, 1])
    sides = zip(graph.shape(node.input())[2:], strides, kernel, strict=True)
    unpadded = tuple((side - 1) * stride + size for side, stride, size in sides)
    if node.get("group", 1) != 1 or max(node.get("dilations", [1])) != 1:
        return "the DLA's deconvolution has no groups and no dilation"
    if graph.shape(node.output)[2:] != unpadded or any(node.get("pads", [])):
        return "the DLA's deconvolution has no padding"
    for what, sizes in (("kernel", kernel), ("stride", strides)):
        if sizes[0] == sizes[1] and 23 <= sizes[0] <= MAX_KERNEL:
            return f"a square deconvolution {what} of 23 to 32 is disabled on the DLA"
        if sorted(sizes) in ([1, 64], [1, 96], [1, 128]):  # these lines may be longer
            continue
        if fault := _range_fault(what, sizes, 1, MAX_KERNEL):
            return fault
    return None


def pool(graph: Graph, node: Node) -> str | None:
    kernel = node.get("kernel_shape")
    if len(kernel) != 2:
        return _NOT_2D
    if max(node.get("dilations", [1])) != 1 or any(node.proto.output[1:]):
        return "the DLA's pools have no dilation and no indices"
    return (
        _range_fault("window", kernel, 1, MAX_POOL_WINDOW)
        or _range_fault("stride", node.get("strides", []), 1, 16)
        or _range_fault("padding", padding(graph, node, kernel), 0, 7)
    )


def resize(graph: Graph, node: Node) -> str | None:
    if node.input(3):
        return "the output is given by sizes; the DLA resizes by integer scales only"
    if graph.variable_inputs(node) != [node.input()] or len(graph.shape(node.input())) != 4:
        return "the DLA resizes a 4-D tensor by constant scales only"
    given = node.get("scales") or graph.value(node.input(2) or node.input(1)).tolist()
    scales = [1, 1, 1, 1]
    for axis, scale in zip(node.get("axes", range(4)), given, strict=True):
        scales[axis % 4] = scale
    if scales[:2] != [1, 1] or any(scale % 1 for scale in scales):
        return "the DLA resizes height and width only, and by whole numbers"
    mode = node.get("mode", "nearest")
    grid = "asymmetric"
    rounding = "floor"
    if graph.opset >= 11:
        # PyTorch's variant differs only for an output of one pixel.
        grid = node.get("coordinate_transformation_mode", "half_pixel").removeprefix("pytorch_")
        rounding = node.get("nearest_mode", "round_prefer_floor")
    if (mode, grid) == ("linear", "half_pixel"):
        return _range_fault("linear scale", scales, 1, 4)
    rounds = grid == "half_pixel" and rounding.startswith("round")
    if mode == "nearest" and (rounds or (grid, rounding) == ("asymmetric", "floor")):
        return _range_fault("scale", scales, 1, 32)
    fault = f"the DLA has no {mode} resize with {grid} coordinates"
    if mode == "nearest":
        fault += f" and {rounding}"
    return fault


def padding(graph: Graph, node: Node, spans: Sequence[int]) -> list[int]:
    """Top, left, bottom and right, whether they are stated or follow from `auto_pad`."""
    mode = node.get("auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        return node.get("pads", [0] * 4)
    before = graph.shape(node.input())[2:]
    after = graph.shape(node.output)[2:]
    strides = node.get("strides", [1, 1])
    less = []
    more = []
    for old, new, stride, span in zip(before, after, strides, spans, strict=True):
        total = max((new - 1) * stride + span - old, 0)
        less.append(total // 2)
        more.append(total - total // 2)
    if mode == "SAME_UPPER":
        return less + more
    return more + less


def _weights_fault(graph: Graph, node: Node) -> str | None:
    if graph.variable_inputs(node) != [node.input()]:
        return "the weights are computed at run time; the DLA needs constant weights"
    if len(graph.shape(node.input())) != 4:
        return _NOT_2D
    return None


def _range_fault(what: str, values: Sequence[float], least: int, most: int) -> str | None:
    for value in values:
        if not least <= value <= most:
            return f"a {what} of {value:g} is outside the DLA's range of {least} to {most}"
    return None


def constant_parameters(graph: Graph, node: Node) -> str | None:
    if graph.variable_inputs(node) != [node.input()]:
        return f"the DLA's {node.op} needs constant parameters"
    return None


def dense(graph: Graph, node: Node) -> str | None:
    if graph.variable_inputs(node) != [node.input()] or node.input(1) not in graph.constants:
        return "a product of two activations, as in attention; the DLA needs constant weights"
    if len(graph.shape(node.input(1))) != 2 or node.get("transA"):
        return "the DLA multiplies by one matrix of weights only"
    return None


def elementwise(graph: Graph, node: Node) -> str | None:
    result = graph.shape(node.output)
    shapes = {name: graph.shape(name) for name in node.reads}
    if result not in (shapes[name] for name in graph.variable_inputs(node)):
        return "no operand has the result's shape; the DLA broadcasts one side only"
    if len(result) != 4:
        return None
    batch, channels, height, width = result
    for name, shape in shapes.items():
        shape = (1,) * (4 - len(shape)) + shape
        if name not in graph.constants:
            if shape not in (result, (batch, channels, 1, 1), (batch, 1, 1, 1)):
                return "the DLA broadcasts only [N, C, 1, 1] or [N, 1, 1, 1] over a tensor"
        elif node.op == "Max":
            return "the DLA adds or multiplies by a constant, but takes no maximum with one"
        elif shape not in ((1, 1, 1, 1), (1, channels, 1, 1), (1, channels, height, width)):
            return "a constant on the DLA is one value, one per channel or one per element"
    return None


def clip(graph: Graph, node: Node) -> str | None:
    if fault := constant_parameters(graph, node):
        return fault
    low = _clip_limit(graph, node, 1, node.get("min", -math.inf))
    high = _clip_limit(graph, node, 2, node.get("max", math.inf))
    if low != 0 or not 1 <= high <= 127:
        return f"clips to {low:g}..{high:g}; the DLA clips from 0 to a limit of 1 to 127"
    return None


def _clip_limit(graph: Graph, node: Node, index: int, attribute: float) -> float:
    """A limit is an input from opset 11 on, and an attribute before."""
    if node.input(index):
        return float(graph.value(node.input(index)).item())
    return attribute


def lrn(graph: Graph, node: Node) -> str | None:
    if node.get("size") not in (3, 5, 7, 9):
        return "the DLA's LRN window is 3, 5, 7 or 9"
    return None


def softmax(graph: Graph, node: Node) -> str | None:
    shape = graph.shape(node.input())
    if graph.opset < 13 and len(shape) > 2:
        return "before opset 13, Softmax flattens its input, which the DLA cannot do"
    axis = node.get("axis", -1) % len(shape)
    if axis == 0:
        return "the DLA has no softmax over the batch"
    if shape[axis] > 1024 and math.prod(shape[1:]) != shape[axis]:
        return f"a softmax over {shape[axis]} values is over the DLA's limit of 1024"
    return None


def concat(graph: Graph, node: Node) -> str | None:
    if len(graph.shape(node.output)) != 4 or node.get("axis") % 4 != 1:
        return "the DLA concatenates only along the channels of 4-D tensors"
    if len(node.proto.input) < 2 or any(name in graph.constants for name in node.reads):
        return "the DLA concatenates two or more activations, and no constants"
    return None


def slices(graph: Graph, node: Node) -> str | None:
    if graph.variable_inputs(node) != [node.input()]:
        return "the DLA slices at constant bounds only"
    if node.input(4) and (graph.value(node.input(4)) != 1).any():
        return "the DLA slices with a step of 1 only"
    return _batch_fault(graph, node, "slices")


def reshape(graph: Graph, node: Node) -> str | None:
    neighbours = [graph.producer.get(node.input()), *graph.consumers[node.output]]
    if fault := _batch_fault(graph, node, "reshapes"):
        return fault
    # Not in NVIDIA's guide; its DLA compiler says so in the logs of YOLO11 builds.
    if any(other and other.op in ("Slice", "Split", "Concat") for other in neighbours):
        return "the DLA takes no reshape directly beside a slice or a concatenation"
    return None


def transpose(graph: Graph, node: Node) -> str | None:
    if fault := _batch_fault(graph, node, "transposes"):
        return fault
    if node.get("perm", [-1])[0] != 0:  # with no order given, the axes are reversed
        return _MOVES_BATCH
    return None


def _batch_fault(graph: Graph, node: Node, verb: str) -> str | None:
    shapes = [graph.shape(name) for name in (node.input(), *node.proto.output)]
    if any(len(shape) != 4 for shape in shapes):
        return f"the DLA {verb} 4-D tensors only"
    if any(shape[0] != shapes[0][0] for shape in shapes):
        return _MOVES_BATCH
    return None


_RULES: dict[str, Callable[[Graph, Node], str | None]] = {
    "Conv": convolution,
    "ConvTranspose": deconvolution,
    **dict.fromkeys(("MaxPool", "AveragePool"), pool),
    **dict.fromkeys(("Resize", "Upsample"), resize),
    **dict.fromkeys(("Gemm", "MatMul"), dense),
    **dict.fromkeys(("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Abs"), lambda graph, node: None),
    **dict.fromkeys(("Add", "Sub", "Mul", "Sum", "Max"), elementwise),
    **dict.fromkeys(("PRelu", "BatchNormalization"), constant_parameters),
    "Clip": clip,
    "LRN": lrn,
    "Softmax": softmax,
    "Concat": concat,
    **dict.fromkeys(("Slice", "Split"), slices),
    "Reshape": reshape,
    "Transpose": transpose,
}
