"""Groups the nodes that the DLA takes into subgraphs, each of which runs from start to end."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from graphlib import TopologicalSorter

from trt_infer_ros.models.onnx_graph.view import Graph, Node


def partition(graph: Graph, on_dla: Collection[Node]) -> list[list[Node]]:
    """Groups of connected DLA nodes, such that no path leaves a group and comes back to it."""
    leader = {node: node for node in graph.nodes}
    parents: dict[Node, set[Node]] = {}  # between groups, each known by its leader

    def has_indirect_path(first: Node, last: Node) -> bool:
        waiting = list(parents[last] - {first})
        seen = set(waiting)
        while waiting and first not in seen:
            found = parents[waiting.pop()] - seen
            seen |= found
            waiting.extend(found)
        return first in seen

    def merge(kept: Node, gone: Node) -> None:
        for node in graph.nodes:
            if leader[node] is gone:
                leader[node] = kept
        parents[kept] = (parents[kept] | parents.pop(gone)) - {kept, gone}
        for others in parents.values():
            if gone in others:
                others.remove(gone)
                others.add(kept)

    position = {node: index for index, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        parents[node] = {leader[source] for source in graph.parents(node)}
        if node not in on_dla:
            continue
        # The latest source first: once it has joined, a path through it is no longer indirect.
        for source in sorted(graph.parents(node), key=lambda source: -position[source]):
            first = leader[source]
            last = leader[node]
            if source in on_dla and first is not last and not has_indirect_path(first, last):
                merge(first, last)

    groups = defaultdict(list)
    for node in graph.nodes:
        if node in on_dla:
            groups[leader[node]].append(node)
    return list(groups.values())


def run_order(graph: Graph, groups: Sequence[Sequence[Node]]) -> list[Node]:
    """The nodes as they would run: each subgraph in one piece, the GPU's work in between."""
    leader: dict[Node, Node] = {}
    for group in groups:
        leader.update(dict.fromkeys(group, group[0]))
    # A subgraph is one unit, known by its first node. A node on the GPU is a unit of its own.
    unit = {node: leader.get(node, node) for node in graph.nodes}
    parents: dict[Node, set[Node]] = defaultdict(set)
    for node in graph.nodes:
        sources = {unit[source] for source in graph.parents(node)}
        parents[unit[node]] |= sources - {unit[node]}
    phase: dict[Node, int] = {}  # even on the DLA, odd on the GPU
    for current in TopologicalSorter(parents).static_order():
        latest = max((phase[parent] for parent in parents[current]), default=0)
        dla_phase = latest - latest % 2
        if current in leader:
            phase[current] = dla_phase + 2
        else:
            phase[current] = dla_phase + 1
    position = {node: index for index, node in enumerate(graph.nodes)}
    return sorted(graph.nodes, key=lambda node: (phase[unit[node]], position[unit[node]]))
