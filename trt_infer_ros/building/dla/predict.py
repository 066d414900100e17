"""Where each node of a model is expected to run. Only a build on the device knows for certain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import onnx

from trt_infer_ros.building.dla.partition import partition, run_order
from trt_infer_ros.building.dla.rules import (
    FP16_ONLY,
    MAX_SUBGRAPHS,
    broken_rule,
    needs_gpu_reshapes,
)
from trt_infer_ros.models.onnx_graph.view import Graph, Node
from trt_infer_ros.models.onnx_graph.work import multiply_adds

DeviceKind = Literal["dla", "gpu"]

# A hand-over costs a reformat and a synchronisation. This share is an estimate, not measured.
MIN_ISLAND_SHARE = 0.01
_NEEDS_RESHAPES = "not 4-D, so reshapes on the GPU would make it a DLA island of its own"


@dataclass(frozen=True)
class PlacedNode:
    """One ONNX node, and the device that is expected to run it."""

    name: str
    op: str
    device: DeviceKind
    reason: str  # why it is on the GPU; empty on the DLA
    multiply_adds: int


@dataclass(frozen=True)
class Subgraph:
    """Connected nodes that the DLA runs in one piece, with no GPU work in between."""

    nodes: tuple[str, ...]
    convolutions: int
    multiply_adds: int


@dataclass(frozen=True)
class Handover:
    """A tensor that one device makes and the other reads."""

    tensor: str
    to: DeviceKind


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """How a model is expected to be split between the DLA and the GPU."""

    nodes: tuple[PlacedNode, ...]  # in the order that they would run
    subgraphs: tuple[Subgraph, ...]
    handovers: tuple[Handover, ...]
    fp16_nodes: tuple[str, ...]  # on the DLA, which cannot run them in INT8
    pinned_to_gpu: set[str]  # the DLA could run them, but the hand-overs would cost more

    @property
    def multiply_adds(self) -> int:
        return sum(node.multiply_adds for node in self.nodes)

    @property
    def dla_share(self) -> float:
        """The share of the multiply-adds that the DLA does."""
        return sum(each.multiply_adds for each in self.subgraphs) / (self.multiply_adds or 1)

    def names_on(self, device: DeviceKind) -> list[str]:
        """The names of the nodes on one device, in the order that they would run."""
        return [node.name for node in self.nodes if node.device == device]


def predict(model: onnx.ModelProto, *, int8: bool, pin_islands: bool = True) -> Prediction:
    """Where each node of a model with static shapes will run.

    `pin_islands` moves small DLA subgraphs to the GPU, as our builds do and TensorRT does not.
    """
    graph = Graph(model)
    work = {node: multiply_adds(node, graph.shape) for node in graph.nodes}
    refused = {}
    pinned = {}
    candidates = set()
    for node in graph.nodes:
        if reason := broken_rule(graph, node, int8=int8):
            refused[node] = reason
        elif needs_gpu_reshapes(graph, node):
            pinned[node] = _NEEDS_RESHAPES
        else:
            candidates.add(node)
    groups = partition(graph, candidates)

    has_handovers = len(groups) > 1 or refused or pinned
    if pin_islands and has_handovers:
        pinned |= _not_worth_the_handovers(groups, work)
    groups = [group for group in groups if group[0] not in pinned]
    by_work = sorted(groups, key=lambda group: -sum(work[node] for node in group))
    for group in by_work[MAX_SUBGRAPHS:]:
        pinned |= dict.fromkeys(group, f"a DLA core holds only {MAX_SUBGRAPHS} subgraphs")
        groups.remove(group)

    reasons = refused | pinned
    device: dict[Node, DeviceKind] = dict.fromkeys(graph.nodes, "dla")
    for node in reasons:
        device[node] = "gpu"
    placed = []
    for node in run_order(graph, groups):
        reason = reasons.get(node, "")
        placed.append(PlacedNode(node.name, node.op, device[node], reason, work[node]))
    fp16_nodes = []
    for node in graph.nodes:
        if int8 and device[node] == "dla" and node.op in FP16_ONLY:
            fp16_nodes.append(node.name)
    return Prediction(
        nodes=tuple(placed),
        subgraphs=tuple(_subgraph(group, work) for group in groups),
        handovers=_handovers(graph, device),
        fp16_nodes=tuple(fp16_nodes),
        pinned_to_gpu={node.name for node in pinned},
    )


def _handovers(graph: Graph, device: Mapping[Node, DeviceKind]) -> tuple[Handover, ...]:
    handovers = []
    for tensor, writer in graph.producer.items():
        for reader in graph.consumers[tensor]:
            if device[reader] != device[writer]:
                handovers.append(Handover(tensor, device[reader]))
                break
    return tuple(handovers)


def _not_worth_the_handovers(
    groups: Sequence[Sequence[Node]], work: Mapping[Node, int]
) -> dict[Node, str]:
    islands = [_subgraph(group, work) for group in groups]
    # The largest stays however small it is: the user asked for the DLA.
    largest = max((island.multiply_adds for island in islands), default=0)
    enough = min(MIN_ISLAND_SHARE * sum(work.values()), largest)
    reasons: dict[Node, str] = {}
    for group, island in zip(groups, islands, strict=True):
        if not island.convolutions:
            reasons |= dict.fromkeys(group, "its DLA island would have no convolution")
        elif island.multiply_adds < enough:
            reasons |= dict.fromkeys(group, "its DLA island is too small to pay for its hand-overs")
    return reasons


def _subgraph(group: Sequence[Node], work: Mapping[Node, int]) -> Subgraph:
    # Dense layers count as convolutions, which is how the DLA runs them.
    costs = [work[node] for node in group if work[node]]
    return Subgraph(tuple(node.name for node in group), len(costs), sum(costs))
