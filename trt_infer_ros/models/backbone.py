"""What kind of backbone a graph has, by the layers that read its picture."""

from collections import defaultdict

import onnx

_PASSES_ON = {"Identity", "Cast", "Transpose", "QuantizeLinear", "DequantizeLinear"}
_READS_ONLY_SIZES = {"Shape", "Size"}


def has_convolutional_stem(graph: onnx.GraphProto, image: str) -> bool:
    """Whether the picture goes, unchanged, only into convolutions whose windows overlap.

    A vision transformer cuts it into patches instead: its stride is its kernel's size.
    """
    has_convolution = False
    for node in _readers(graph, image):
        if _has_overlapping_windows(graph, node):
            has_convolution = True
        elif node.op_type not in _READS_ONLY_SIZES:
            return False
    return has_convolution


def _readers(graph: onnx.GraphProto, image: str) -> list[onnx.NodeProto]:
    """The nodes that compute with the picture, behind any that only pass it on."""
    by_input = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            by_input[name].append(node)
    found = []
    tensors = [image]
    while tensors:
        for node in by_input.pop(tensors.pop(), ()):
            if node.op_type in _PASSES_ON:
                tensors += node.output
            else:
                found.append(node)
    return found


def _has_overlapping_windows(graph: onnx.GraphProto, node: onnx.NodeProto) -> bool:
    if node.op_type != "Conv":
        return False
    attributes = {each.name: list(each.ints) for each in node.attribute}
    kernel = attributes.get("kernel_shape", [])
    for tensor in graph.initializer:
        if tensor.name in node.input[1:2]:
            kernel = list(tensor.dims[2:])
    return min(kernel, default=1) > max(attributes.get("strides", []), default=1)
