"""OWL-ViT's image half (Minderer et al., 2022), from the checkpoint google/owlvit-base-patch32.

The graph ends before the text comes in, so one engine serves any prompts.
"""

import math
from collections.abc import Mapping

import numpy as np
import onnx

from trt_infer_ros.models.heads.owlvit import BOXES, CHANNELS, FEATURES
from trt_infer_ros.models.onnx_graph.builder import GraphBuilder

WIDTH = 768
HEADS = 12
LAYERS = 12
PATCH = 32
GRID = 24  # patches along each side
ROOT = "owlvit.vision_model"


def assemble(weights: Mapping[str, np.ndarray], size: tuple[int, int]) -> onnx.ModelProto:
    """The model, with a box and its features for each patch."""
    graph = GraphBuilder(weights)
    x = graph.layer_norm(_embed(graph), f"{ROOT}.pre_layernorm")
    for index in range(LAYERS):
        graph.scope = f"encoder/{index}"
        layer = f"{ROOT}.encoder.layers.{index}"
        x = _attention(graph, layer, x)
        x = _feed_forward(graph, layer, x)

    graph.scope = "head"
    x = graph.layer_norm(x, f"{ROOT}.post_layernorm")
    whole_picture = _tokens(graph, x, 0, 1)
    patches = _tokens(graph, x, 1, 1 + GRID**2)
    x = graph.layer_norm(graph.op("Mul", patches, whole_picture), "layer_norm")
    _class_head(graph, x)
    _box_head(graph, x)
    return graph.model("owlvit", size, {FEATURES: (GRID**2, CHANNELS), BOXES: (GRID**2, 4)})


def _embed(graph: GraphBuilder) -> str:
    """[batch, tokens, WIDTH]: one for the whole picture, and then one for each patch."""
    graph.scope = "embedding"
    layer = f"{ROOT}.embeddings"
    kernel = graph.constant(graph.weights[f"{layer}.patch_embedding.weight"])
    cells = graph.op("Conv", "images", kernel, kernel_shape=[PATCH] * 2, strides=[PATCH] * 2)
    patches = graph.op("Transpose", graph.reshape(cells, 0, WIDTH, GRID**2), perm=[0, 2, 1])
    # The first token is the same for every frame. Zeros give it the batch axis.
    zeros = graph.op("Mul", _tokens(graph, patches, 0, 1), graph.constant([[[0]]]))
    tokens = graph.op("Concat", zeros, patches, axis=1)
    offsets = graph.weights[f"{layer}.position_embedding.weight"].copy()
    offsets[0] += graph.weights[f"{layer}.class_embedding"]
    return graph.op("Add", tokens, graph.constant(offsets[np.newaxis]))


def _tokens(graph: GraphBuilder, x: str, first: int, end: int) -> str:
    bounds = [graph.constant([value], np.int64) for value in (first, end)]
    return graph.op("Slice", x, *bounds, graph.constant([1], np.int64))


def _attention(graph: GraphBuilder, layer: str, x: str) -> str:
    normalised = graph.layer_norm(x, f"{layer}.layer_norm1")
    update = graph.attention(f"{layer}.self_attn", [normalised] * 3, width=WIDTH, heads=HEADS)
    return graph.op("Add", x, update)


def _feed_forward(graph: GraphBuilder, layer: str, x: str) -> str:
    hidden = graph.linear(graph.layer_norm(x, f"{layer}.layer_norm2"), f"{layer}.mlp.fc1")
    gate = graph.op("Sigmoid", graph.op("Mul", hidden, graph.constant(1.702)))  # CLIP's quick GELU
    return graph.op("Add", x, graph.linear(graph.op("Mul", hidden, gate), f"{layer}.mlp.fc2"))


def _class_head(graph: GraphBuilder, x: str) -> None:
    """The embedding is left as it is: the squares for its length could overflow in FP16."""
    layers = "dense0", "logit_shift", "logit_scale"
    parts = [graph.linear(x, f"class_head.{layer}") for layer in layers]
    graph.op("Concat", *parts, axis=2, output=FEATURES)


def _box_head(graph: GraphBuilder, x: str) -> None:
    for index in range(2):
        x = _gelu(graph, graph.linear(x, f"box_head.dense{index}"))
    x = graph.op("Add", graph.linear(x, "box_head.dense2"), graph.constant(_patch_boxes()))
    graph.op("Sigmoid", x, output=BOXES)


def _gelu(graph: GraphBuilder, x: str) -> str:
    erf = graph.op("Erf", graph.op("Div", x, graph.constant(math.sqrt(2))))
    doubled = graph.op("Mul", x, graph.op("Add", erf, graph.constant(1)))
    return graph.op("Mul", doubled, graph.constant(0.5))


def _patch_boxes() -> np.ndarray:
    """[1, patches, 4]: the logits of a box of one patch, centred on its lower right corner."""
    rows, columns = np.indices((GRID, GRID)).reshape(2, -1) + 1
    ones = np.ones_like(rows)
    fractions = np.stack([columns, rows, ones, ones], axis=1)[np.newaxis] / GRID
    return np.log(fractions + 1e-4) - np.log(1 - fractions + 1e-4)
