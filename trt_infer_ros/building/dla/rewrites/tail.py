"""A detector's tail: the nodes between its last maps and its table of results."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from onnx import helper

from trt_infer_ros.building.dla.reference import evaluate
from trt_infer_ros.models.onnx_graph.edit import GraphEdit
from trt_infer_ros.models.onnx_graph.view import Graph, Node
from trt_infer_ros.text import counted

UNCUT = "the head is left uncut"


@dataclass(frozen=True)
class Tail:
    """What a cut would take off, so that it can be compared with our decoding first."""

    graph: Graph
    table: str
    nodes: frozenset[Node]
    maps: tuple[str, ...]  # the tensors that it starts from

    @classmethod
    def of(cls, graph: Graph, table: str, writes_a_map: Callable[[Node], bool]) -> "Tail":
        """Walks back from `table` to the nodes that write maps."""
        nodes = set()
        maps = []
        waiting = [table]
        while waiting:
            name = waiting.pop()
            node = graph.producer.get(name)
            if node is None or writes_a_map(node):
                maps.append(name)
            elif node not in nodes:
                nodes.add(node)
                waiting.extend(graph.variable_inputs(node))
        return cls(graph, table, frozenset(nodes), tuple(dict.fromkeys(maps)))

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of the model's input."""
        height, width = self.graph.shape(self.graph.inputs[0].name)[2:]
        return width, height

    @property
    def dtype(self) -> np.dtype:
        return self.graph.numpy_dtype(self.maps[0])

    def run(self, maps: Mapping[str, np.ndarray]) -> np.ndarray:
        """The table, for these values of the maps."""
        graph = self.graph
        alone = GraphEdit(graph)
        alone.outputs = [self.table]
        alone.inputs = []
        for name in maps:
            alone.inputs.append(helper.make_value_info(name, graph.types[name]))
            if name in graph.producer:
                alone.replaced[graph.producer[name]] = []
        return evaluate(alone.apply_with_shapes(), maps)[0]

    def agrees(self, ours: np.ndarray, its: np.ndarray, scores: tuple[slice, ...]) -> bool:
        """Whether two tables differ by rounding alone. All that is not in `scores` is in pixels."""
        if ours.shape != its.shape:
            return False
        if self.dtype == np.float16:
            pixel_tolerance = max(self.size) / 200
            score_tolerance = 2e-3
        else:
            pixel_tolerance = 0.01
            score_tolerance = 1e-4
        error = np.abs(ours - its)
        return bool(error.max() <= pixel_tolerance and error[scores].max() <= score_tolerance)

    def summary(self, anchors: int, place: str) -> str:
        """What the cut has done, for the list of rewrites."""
        return (
            f"the {anchors}-anchor head ({counted(len(self.nodes), 'node')} of GPU work) is cut "
            f"off {place}, and decoded by our kernel"
        )
