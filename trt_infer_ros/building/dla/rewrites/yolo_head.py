"""Cuts Ultralytics' YOLOs after their last convolutions, and leaves the decoding to our kernel.

The tail works on 3-D tensors with one entry for each anchor, 8400 of them at 640 pixels, so none
of it can run on the DLA.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import permutations

import numpy as np

from trt_infer_ros.building.dla.rewrites.tail import UNCUT, Tail
from trt_infer_ros.models.heads.base import ExtraKind, TopK
from trt_infer_ros.models.heads.layout_heads import BINS
from trt_infer_ros.models.heads.ultralytics import top_k
from trt_infer_ros.models.heads.yolov8_maps import BOX_CODINGS, decode_maps, list_objects
from trt_infer_ros.models.onnx_graph.edit import GraphEdit
from trt_infer_ros.models.onnx_graph.view import Graph, Node, metadata_of


def cut_yolo_head(edit: GraphEdit) -> str:
    """A segmenter's prototypes stay as they are, after the maps."""
    graph = edit.graph
    table, *prototypes = graph.outputs
    if any(node.op in ("NonMaxSuppression", "Trilu") for node in graph.nodes):
        return f"{UNCUT}: it suppresses its own boxes, as an export with nms=True does"
    ranks = [len(graph.shape(name)) for name in graph.outputs]
    if ranks not in ([3], [3, 4]):
        return f"{UNCUT}: it does not have one output of [batch, 4 + classes, anchors]"
    tail = Tail.of(graph, table, partial(_is_trained_convolution, graph))
    top = top_k(metadata_of(graph.model))
    orders = _possible_orders(graph, tail.maps)
    if not orders:
        return (
            f"{UNCUT}: its last convolutions do not give {4 * BINS} or 4 box channels and "
            "the classes for each grid, as YOLOv8's and YOLO26's do"
        )
    for levels in orders:
        extras = sum(graph.shape(name)[1] for name in levels[0][2:])
        for kind in _possible_kinds(extras, has_prototypes=bool(prototypes)):
            if not _decodes_alike(tail, levels, kind, top):
                continue
            maps = [name for level in levels for name in level]
            edit.outputs = [*maps, *prototypes]
            edit.restore = partial(_restore, tail, maps, kind, top)
            anchors = sum(math.prod(graph.shape(level[0])[2:]) for level in levels)
            return tail.summary(anchors, f"after the last {len(maps)} convolutions")
    return f"{UNCUT}: its tail does not decode boxes and scores as YOLOv8's or YOLO26's does"


def _decodes_alike(
    tail: Tail, levels: list[list[str]], kind: ExtraKind | None, top: TopK | None
) -> bool:
    """It tries logits of every size: on a test picture all scores are near 0, whatever the tail."""
    graph = tail.graph
    random = np.random.default_rng(0)
    logits = {name: random.normal(0, 2, graph.shape(name)) for level in levels for name in level}
    class_maps = [logits[level[1]] for level in levels]
    if top:
        _spread_scores(class_maps, top, random)
    logits = {name: values.astype(tail.dtype) for name, values in logits.items()}
    ours = _decode(list(logits.values()), tail.size, kind, top)
    scores = np.s_[:, :, 4:6] if top else np.s_[:, 4 : 4 + class_maps[0].shape[1]]
    return ours.shape == graph.shape(tail.table) and tail.agrees(ours, tail.run(logits), scores)


def _spread_scores(maps: list[np.ndarray], top: TopK, random: np.random.Generator) -> None:
    """Sets the best scores far enough apart that rounding cannot change their order.

    More anchors get them than are kept, and two each, which shows how the tail chooses.
    """
    classes = maps[0].shape[1]
    starts = np.cumsum([0, *(math.prod(each.shape[2:]) for each in maps)])
    for frame in zip(*maps, strict=True):
        logits = np.full((classes, starts[-1]), -12.0)
        anchors = random.permutation(starts[-1])[: 2 * top.limit]
        first = random.integers(classes, size=len(anchors))
        scores = random.permutation(np.geomspace(0.001, 0.9, 2 * len(anchors))).reshape(2, -1)
        logits[first, anchors] = np.log(scores[0] / (1 - scores[0]))
        logits[first - 1, anchors] = np.log(scores[1] / (1 - scores[1]))
        for level, part in zip(frame, np.split(logits, starts[1:-1], axis=1), strict=True):
            level[:] = part.reshape(level.shape)


def _decode(
    maps: list[np.ndarray], size: tuple[int, int], kind: ExtraKind | None, top: TopK | None
) -> np.ndarray:
    frames = zip(*(each.astype(np.float32) for each in maps), strict=True)
    if top:
        return np.stack([list_objects(frame, size, kind, top) for frame in frames])
    return np.stack([decode_maps(frame, size, kind) for frame in frames])


def _restore(
    tail: Tail, names: list[str], kind: ExtraKind | None, top: TopK | None, cut: list[np.ndarray]
) -> list[np.ndarray]:
    """The uncut model's outputs, from the cut one's."""
    maps = cut[: len(names)]
    prototypes = cut[len(names) :]
    if top:  # a test picture's scores are nearly tied, so only the tail repeats their order
        return [tail.run(dict(zip(names, maps, strict=True))), *prototypes]
    return [_decode(maps, tail.size, kind, None), *prototypes]


def _possible_kinds(extras: int, *, has_prototypes: bool) -> list[ExtraKind | None]:
    """What that many channels after the classes can be."""
    if not extras:
        return [] if has_prototypes else [None]
    if has_prototypes:
        return [ExtraKind.COEFFICIENTS]
    points = [kind for kind in (ExtraKind.SCORED_POINTS, ExtraKind.POINTS) if extras % kind == 0]
    return [ExtraKind.ANGLE] if extras == 1 else [*points]


def _is_trained_convolution(graph: Graph, node: Node) -> bool:
    """The tail has a convolution of its own, whose weights 0 to 15 turn bins to distances."""
    if node.op != "Conv":
        return False
    weights = node.input(1)
    return weights not in graph.constants or graph.value(weights).ravel().tolist() != [*range(BINS)]


def _possible_orders(graph: Graph, maps: Sequence[str]) -> list[list[list[str]]]:
    """Orders of the maps: the largest grid first, each as its boxes, classes and any extras."""
    if not maps or any(len(graph.shape(name)) != 4 for name in maps):
        return []
    grids = sorted({graph.shape(name)[2:] for name in maps}, reverse=True)
    levels = [[name for name in maps if graph.shape(name)[2:] == grid] for grid in grids]
    if {*map(len, levels)} not in ({2}, {3}):
        return []
    orders = []
    for places in permutations(range(len(levels[0]))):
        sizes = {tuple(graph.shape(level[place])[1] for place in places) for level in levels}
        if len(sizes) == 1 and sizes.pop()[0] in BOX_CODINGS:
            orders.append([[level[place] for place in places] for level in levels])
    return orders
