"""Cuts Ultralytics' YOLOs after their last convolutions, and leaves the decoding to our kernel.

The tail works on 3-D tensors with one entry for each anchor, 8400 of them at 640 pixels, so none
of it can run on the DLA.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import chain, permutations

import numpy as np

from trt_infer_ros.building.dla.rewrites.tail import UNCUT, Tail
from trt_infer_ros.models.heads.base import ExtraKind, TopK
from trt_infer_ros.models.heads.layout_heads import BINS
from trt_infer_ros.models.heads.ultralytics import top_k
from trt_infer_ros.models.heads.yolov8_maps import BOX_CODINGS, decode_maps, list_objects
from trt_infer_ros.models.onnx_graph.edit import GraphEdit
from trt_infer_ros.models.onnx_graph.view import Graph, Node, metadata_of


def cut_yolo_head(edit: GraphEdit) -> str:
    """Cuts the head, or says why not. A segmenter's prototypes stay, after the maps."""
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
            maps = list(chain.from_iterable(levels))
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
    logits = {}
    for name in chain.from_iterable(levels):
        logits[name] = random.normal(0, 2, graph.shape(name))
    class_maps = [logits[level[1]] for level in levels]
    if top:
        _spread_scores(class_maps, top, random)
    logits = {name: values.astype(tail.dtype) for name, values in logits.items()}
    ours = _decode(list(logits.values()), tail.size, kind, top)
    if ours.shape != graph.shape(tail.table):
        return False
    classes = class_maps[0].shape[1]
    scores = np.s_[:, :, 4:6] if top else np.s_[:, 4 : 4 + classes]
    return tail.agrees(ours, tail.run(logits), scores)


def _spread_scores(maps: list[np.ndarray], top: TopK, random: np.random.Generator) -> None:
    """Sets the best scores far enough apart that rounding cannot change their order.

    More anchors get them than are kept, and two each, which shows how the tail chooses.
    """
    classes = maps[0].shape[1]
    anchor_counts = [math.prod(level.shape[2:]) for level in maps]
    starts = np.cumsum([0, *anchor_counts])
    for frame in zip(*maps, strict=True):
        logits = np.full((classes, starts[-1]), -12.0)
        anchors = random.permutation(starts[-1])[: 2 * top.limit]
        first = random.integers(classes, size=len(anchors))
        spread = np.geomspace(0.001, 0.9, 2 * len(anchors))
        scores = random.permutation(spread).reshape(2, -1)
        logits[first, anchors] = np.log(scores[0] / (1 - scores[0]))
        logits[first - 1, anchors] = np.log(scores[1] / (1 - scores[1]))
        for level, part in zip(frame, np.split(logits, starts[1:-1], axis=1), strict=True):
            level[:] = part.reshape(level.shape)


def _decode(
    maps: list[np.ndarray], size: tuple[int, int], kind: ExtraKind | None, top: TopK | None
) -> np.ndarray:
    tables = []
    float_maps = [values.astype(np.float32) for values in maps]
    for frame in zip(*float_maps, strict=True):
        if top:
            tables.append(list_objects(frame, size, kind, top))
        else:
            tables.append(decode_maps(frame, size, kind))
    return np.stack(tables)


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
    if has_prototypes:
        return [ExtraKind.COEFFICIENTS] if extras else []
    if extras == 0:
        return [None]
    if extras == 1:
        return [ExtraKind.ANGLE]
    return [kind for kind in (ExtraKind.SCORED_POINTS, ExtraKind.POINTS) if extras % kind == 0]


def _is_trained_convolution(graph: Graph, node: Node) -> bool:
    """The tail has a convolution of its own, whose weights 0 to 15 turn bins to distances."""
    if node.op != "Conv":
        return False
    weights = node.input(1)
    if weights not in graph.constants:
        return True
    return graph.value(weights).ravel().tolist() != list(range(BINS))


def _possible_orders(graph: Graph, maps: Sequence[str]) -> list[list[list[str]]]:
    """Orders of the maps: the largest grid first, each as its boxes, classes and any extras."""
    if not maps or any(len(graph.shape(name)) != 4 for name in maps):
        return []
    grids = sorted({graph.shape(name)[2:] for name in maps}, reverse=True)
    levels = []
    for grid in grids:
        levels.append([name for name in maps if graph.shape(name)[2:] == grid])
    if {len(level) for level in levels} not in ({2}, {3}):
        return []
    orders = []
    for places in permutations(range(len(levels[0]))):
        order = []
        channels = set()  # of each level's maps
        for level in levels:
            names = [level[place] for place in places]
            order.append(names)
            channels.add(tuple(graph.shape(name)[1] for name in names))
        if len(channels) == 1 and channels.pop()[0] in BOX_CODINGS:
            orders.append(order)
    return orders
