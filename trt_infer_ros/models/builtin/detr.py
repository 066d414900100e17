"""DETR (Carion et al., 2020), from the checkpoint facebook/detr-resnet-50.

The input size is fixed and nothing is padded, so the position encoding is a constant and the
attention needs no mask.
"""

import math
from collections.abc import Mapping

import numpy as np
import onnx

from trt_infer_ros.models.builtin.resnet import STRIDE, ConvAndNorm, LayerNames, backbone
from trt_infer_ros.models.onnx_graph.builder import GraphBuilder

WIDTH = 256
HEADS = 8
LAYERS = 6


def _names(block: str, conv: str, norm: str) -> ConvAndNorm:
    root = f"model.backbone.conv_encoder.model.{block}"
    return root + conv, root + norm


_LAYER_NAMES = LayerNames(
    stem=_names("", "conv1", "bn1"),
    layer=lambda stage, block, n: _names(
        f"layer{stage + 1}.{block}.", f"conv{n + 1}", f"bn{n + 1}"
    ),
    shortcut=lambda stage: _names(f"layer{stage + 1}.0.downsample.", "0", "1"),
)


def assemble(weights: Mapping[str, np.ndarray], size: tuple[int, int]) -> onnx.ModelProto:
    """The model for pictures of `size` (width, height), with `logits` and `pred_boxes`."""
    graph = GraphBuilder(weights)
    features = backbone(graph, "images", _LAYER_NAMES)

    graph.scope = "projection"
    columns = math.ceil(size[0] / STRIDE)
    rows = math.ceil(size[1] / STRIDE)
    features = graph.conv(features, *graph.parameters("model.input_projection"))
    cells = graph.reshape(features, 0, WIDTH, rows * columns)
    tokens = graph.op("Transpose", cells, perm=[0, 2, 1])
    positions = graph.constant(_position_encoding(rows, columns))

    embeddings = weights["model.query_position_embeddings.weight"][np.newaxis]
    memory = _encoder(graph, tokens, positions)
    x = _decoder(graph, memory, positions, embeddings)

    graph.scope = "head"
    x = graph.layer_norm(x, "model.decoder.layernorm")
    graph.linear(x, "class_labels_classifier", output="logits")
    for index in range(2):
        x = graph.op("Relu", graph.linear(x, f"bbox_predictor.layers.{index}"))
    graph.op("Sigmoid", graph.linear(x, "bbox_predictor.layers.2"), output="pred_boxes")
    queries = embeddings.shape[1]
    classes = len(weights["class_labels_classifier.bias"])
    return graph.model("detr", size, {"logits": (queries, classes), "pred_boxes": (queries, 4)})


def _encoder(graph: GraphBuilder, x: str, positions: str) -> str:
    for index in range(LAYERS):
        graph.scope = f"encoder/{index}"
        layer = f"model.encoder.layers.{index}"
        encoded = graph.op("Add", x, positions)
        x = _attention(graph, f"{layer}.self_attn", x, encoded, encoded, x)
        x = _feed_forward(graph, layer, x)
    return x


def _decoder(graph: GraphBuilder, memory: str, positions: str, embeddings: np.ndarray) -> str:
    graph.scope = "decoder"
    queries = graph.constant(embeddings)
    zeros = graph.constant(np.zeros_like(embeddings))
    keys = graph.op("Add", memory, positions)
    # The queries start out the same for every frame; this gives them the batch axis.
    pooled = graph.op("ReduceMax", memory, axes=[1])
    x = graph.op("Mul", pooled, zeros)
    for index in range(LAYERS):
        graph.scope = f"decoder/{index}"
        layer = f"model.decoder.layers.{index}"
        encoded = graph.op("Add", x, queries)
        x = _attention(graph, f"{layer}.self_attn", x, encoded, encoded, x)
        encoded = graph.op("Add", x, queries)
        x = _attention(graph, f"{layer}.encoder_attn", x, encoded, keys, memory)
        x = _feed_forward(graph, layer, x)
    return x


def _attention(graph: GraphBuilder, layer: str, x: str, query: str, key: str, value: str) -> str:
    """Multi-head attention, added to `x` and normalised."""
    update = graph.attention(layer, [query, key, value], width=WIDTH, heads=HEADS)
    return graph.layer_norm(graph.op("Add", x, update), f"{layer}_layer_norm")


def _feed_forward(graph: GraphBuilder, layer: str, x: str) -> str:
    update = graph.linear(graph.op("Relu", graph.linear(x, f"{layer}.fc1")), f"{layer}.fc2")
    return graph.layer_norm(graph.op("Add", x, update), f"{layer}.final_layer_norm")


def _position_encoding(rows: int, columns: int) -> np.ndarray:
    """[1, cells, WIDTH]: alternating sines and cosines of the row, then of the column."""
    half = WIDTH // 2
    periods = 10_000 ** (np.arange(0, half, 2) / half)
    waves = []
    for cells, count in zip(np.indices((rows, columns)), (rows, columns), strict=True):
        angles = ((cells.reshape(-1, 1) + 1) / count * 2 * np.pi) / periods
        waves.append(np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(-1, half))
    return np.concatenate(waves, axis=1)[np.newaxis]
