"""The ResNet-50 backbone, with each batch normalisation folded into its convolution."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trt_infer_ros.models.onnx_graph.builder import GraphBuilder

BLOCKS = (3, 4, 6, 3)
STRIDE = 32
ConvAndNorm = tuple[str, str]  # the names of a convolution and of its normalisation


@dataclass(frozen=True)
class LayerNames:
    """What one checkpoint calls the layers. Stages, blocks and layers count from 0."""

    stem: ConvAndNorm
    layer: Callable[[int, int, int], ConvAndNorm]
    shortcut: Callable[[int], ConvAndNorm]


def backbone(graph: GraphBuilder, x: str, names: LayerNames) -> str:
    """Adds the backbone's layers after the tensor `x`. Returns the name of its features."""
    graph.scope = "backbone/stem"
    x = graph.op("Relu", _conv(graph, x, names.stem, stride=2))
    x = graph.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate(BLOCKS):
        for block in range(blocks):
            graph.scope = f"backbone/stage{stage}/block{block}"
            stride = 2 if stage > 0 and block == 0 else 1
            y = graph.op("Relu", _conv(graph, x, names.layer(stage, block, 0)))
            y = graph.op("Relu", _conv(graph, y, names.layer(stage, block, 1), stride))
            y = _conv(graph, y, names.layer(stage, block, 2))
            if block == 0:
                x = _conv(graph, x, names.shortcut(stage), stride)
            x = graph.op("Relu", graph.op("Add", y, x))
    return x


def _conv(graph: GraphBuilder, x: str, names: ConvAndNorm, stride: int = 1) -> str:
    conv, norm = names
    gamma, beta = graph.parameters(norm)
    gain = gamma / np.sqrt(graph.weights[f"{norm}.running_var"] + 1e-5)
    weight = graph.weights[f"{conv}.weight"] * gain.reshape(-1, 1, 1, 1)
    bias = beta - graph.weights[f"{norm}.running_mean"] * gain
    return graph.conv(x, weight, bias, stride)
