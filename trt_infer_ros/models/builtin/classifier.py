"""ResNet-50 for ImageNet, from the checkpoint microsoft/resnet-50."""

from collections.abc import Mapping

import numpy as np
import onnx

from trt_infer_ros.models.builtin.resnet import ConvAndNorm, LayerNames, backbone
from trt_infer_ros.models.onnx_graph.builder import GraphBuilder


def _names(path: str) -> ConvAndNorm:
    return f"resnet.{path}.convolution", f"resnet.{path}.normalization"


_LAYER_NAMES = LayerNames(
    stem=_names("embedder.embedder"),
    layer=lambda stage, block, n: _names(f"encoder.stages.{stage}.layers.{block}.layer.{n}"),
    shortcut=lambda stage: _names(f"encoder.stages.{stage}.layers.0.shortcut"),
)


def assemble(weights: Mapping[str, np.ndarray], size: tuple[int, int]) -> onnx.ModelProto:
    """The model for pictures of `size` (width, height), with the output `logits`."""
    graph = GraphBuilder(weights)
    features = backbone(graph, "images", _LAYER_NAMES)
    graph.scope = "head"
    pooled = graph.op("Flatten", graph.op("GlobalAveragePool", features))
    weight, bias = graph.parameters("classifier.1")
    graph.op(
        "Gemm", pooled, graph.constant(weight), graph.constant(bias), output="logits", transB=1
    )
    return graph.model("resnet-50", size, {"logits": bias.shape})
