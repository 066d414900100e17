"""Cuts YOLOX at its maps, one for each grid, and leaves the decoding to our kernel."""

import math
from functools import partial

import numpy as np

from trt_infer_ros.building.dla.rewrites.tail import UNCUT, Tail
from trt_infer_ros.models.heads import YoloXMaps
from trt_infer_ros.models.heads.base import centres_and_sizes
from trt_infer_ros.models.heads.layout_heads import decode_items
from trt_infer_ros.models.heads.shapes import STRIDES
from trt_infer_ros.models.onnx_graph.edit import GraphEdit
from trt_infer_ros.models.onnx_graph.view import Graph, Node


def cut_yolox_head(edit: GraphEdit) -> str:
    """Cuts the head, or says why not. It says nothing of a model that does not end like YOLOX."""
    graph = edit.graph
    table = graph.outputs[0]
    if len(graph.outputs) != 1 or len(graph.shape(table)) != 3:
        return ""
    batch, cells, channels = graph.shape(table)
    tail = Tail.of(graph, table, partial(_ends_the_tail, graph))
    shapes = {name: graph.shape(name) for name in tail.maps}
    for shape in shapes.values():
        if len(shape) != 4 or shape[:2] != (batch, channels):
            return ""
    maps = sorted(shapes, key=lambda name: shapes[name], reverse=True)
    grids = [shapes[name][2:] for name in maps]
    if channels <= 5 or len(maps) < 2 or sum(map(math.prod, grids)) != cells:
        return ""
    width, height = tail.size
    if grids != [(height / stride, width / stride) for stride in STRIDES[: len(maps)]]:
        return f"{UNCUT}: its maps are not the input divided by 8, 16, 32 and perhaps 64"

    head = YoloXMaps(tuple(maps), channels - 5)
    random = np.random.default_rng(0)
    values = {}
    for name in maps:
        values[name] = _random_map(random, shapes[name]).astype(tail.dtype)
    expected = tail.run(values)
    for is_decoded in (False, True):
        restore = partial(_tables, head, tail.size, is_decoded)
        (ours,) = restore(list(values.values()))
        if tail.agrees(ours, expected, np.s_[:, :, 4:]):
            edit.outputs = maps
            edit.restore = restore
            return tail.summary(cells, f"after its {len(maps)} maps")
    return f"{UNCUT}: its tail does not list the cells as YOLOX's does"


def _ends_the_tail(graph: Graph, node: Node) -> bool:
    """A map joins a grid's boxes, objectness and classes."""
    return node.op == "Conv" or (node.op == "Concat" and len(graph.shape(node.output)) == 4)


def _random_map(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    values = random.random(shape)
    values[:, :4] = 3 * values[:, :4] - 2  # no box is much larger than a cell, which suits FP16
    return values


def _tables(
    head: YoloXMaps, size: tuple[int, int], is_decoded: bool, maps: list[np.ndarray]
) -> list[np.ndarray]:
    """The uncut model's output, from the cut one's."""
    tables = []
    float_maps = [values.astype(np.float32) for values in maps]
    for frame in zip(*float_maps, strict=True):
        outputs = dict(zip(head.outputs, frame, strict=True))
        table = head.as_table(outputs)
        if is_decoded:
            levels = []
            for layout, values in zip(head.layouts(), frame, strict=True):
                cells = np.arange(values[0].size)
                boxes = decode_items(layout, outputs, cells, size)[0]
                levels.append(boxes)
            table[:, :4] = centres_and_sizes(np.concatenate(levels))
        tables.append(table)
    return [np.stack(tables)]
