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

WIDTH, HEADS, LAYERS = 256, 8, 6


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
    graph = GraphBuilder(weights)
    features = backbone(graph, "images", _LAYER_NAMES)

    graph.scope = "projection"
    columns, rows = (math.ceil(side / STRIDE) for side in size)
    features = graph.conv(features, *graph.parameters("model.input_projection"))
    memory = graph.op(
        "Transpose", graph.reshape(features, 0, WIDTH, rows * columns), perm=[0, 2, 1]
    )
    positions = graph.constant(_position_encoding(rows, columns))

    for index in range(LAYERS):
        graph.scope, layer = f"encoder/{index}", f"model.encoder.layers.{index}"
        encoded = graph.op("Add", memory, positions)
        memory = _attention(graph, f"{layer}.self_attn", memory, encoded, encoded, memory)
        memory = _feed_forward(graph, layer, memory)

    graph.scope = "decoder"
    embeddings = weights["model.query_position_embeddings.weight"][np.newaxis]
    queries, x = graph.constant(embeddings), graph.constant(np.zeros_like(embeddings))
    keys = graph.op("Add", memory, positions)
    # The queries start out the same for every frame; this gives them the batch axis.
    pooled = graph.op("ReduceMax", memory, axes=[1])
    x = graph.op("Mul", pooled, x)
    for index in range(LAYERS):
        graph.scope, layer = f"decoder/{index}", f"model.decoder.layers.{index}"
        encoded = graph.op("Add", x, queries)
        x = _attention(graph, f"{layer}.self_attn", x, encoded, encoded, x)
        x = _attention(graph, f"{layer}.encoder_attn", x, graph.op("Add", x, queries), keys, memory)
        x = _feed_forward(graph, layer, x)

    graph.scope = "head"
    x = graph.layer_norm(x, "model.decoder.layernorm")
    graph.linear(x, "class_labels_classifier", output="logits")
    for index in range(2):
        x = graph.op("Relu", graph.linear(x, f"bbox_predictor.layers.{index}"))
    graph.op("Sigmoid", graph.linear(x, "bbox_predictor.layers.2"), output="pred_boxes")
    count, classes = embeddings.shape[1], len(weights["class_labels_classifier.bias"])
    return graph.model("detr", size, {"logits": (count, classes), "pred_boxes": (count, 4)})


def _attention(graph: GraphBuilder, layer: str, x: str, query: str, key: str, value: str) -> str:
    """Multi-head attention, added to `x` and normalised."""

    def heads(tensor: str, order: list[int]) -> str:
        return graph.op("Transpose", graph.reshape(tensor, 0, 0, HEADS, WIDTH // HEADS), perm=order)

    # Scaling before the product keeps it within FP16's range.
    scale = graph.constant((WIDTH // HEADS) ** -0.5)
    query = heads(graph.op("Mul", graph.linear(query, f"{layer}.q_proj"), scale), [0, 2, 1, 3])
    key = heads(graph.linear(key, f"{layer}.k_proj"), [0, 2, 3, 1])
    value = heads(graph.linear(value, f"{layer}.v_proj"), [0, 2, 1, 3])
    attention = graph.op("Softmax", graph.op("MatMul", query, key), axis=-1)
    mixed = graph.op("Transpose", graph.op("MatMul", attention, value), perm=[0, 2, 1, 3])
    update = graph.linear(graph.reshape(mixed, 0, 0, WIDTH), f"{layer}.out_proj")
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
