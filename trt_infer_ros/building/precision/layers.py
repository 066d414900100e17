"""A model's INT8 layers, and the order in which to give them up to FP16."""

from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import compress, groupby

import numpy as np
import onnx

from trt_infer_ros.building.precision.tap import Tap
from trt_infer_ros.models.onnx_graph.view import CONVOLUTIONS, Graph, Shape
from trt_infer_ros.models.onnx_graph.work import MULTIPLYING, multiply_adds

Layer = list[str]  # the names of a convolution, a pool or a join, and of its activation's nodes

_START_A_LAYER = CONVOLUTIONS | {"MaxPool", "Resize", "Upsample", "Split", "Slice", "Concat"}
# What FP16 costs besides its multiply-adds, as shares of the whole model's. These are estimates.
COST_OF_ALL_LAYERS = 0.3  # a layer with few multiply-adds still moves its tensors
COST_OF_A_RUN = 0.02  # each run of FP16 layers is converted into, and out of
HARM_LEFT_BY_A_STEP = 0.85


def group_layers(proto: onnx.ModelProto, nodes: Set[str]) -> list[Layer]:
    """`nodes` in running order. Those that a device fuses are together, and share a precision."""
    layers: list[Layer] = []
    written_by: dict[str, int] = {}
    for node in Graph(proto).activation_nodes:
        if node.name not in nodes:
            continue
        sources = {written_by.get(name) for name in node.activations}
        index = sources.pop()
        if index is None or sources or node.op_type in _START_A_LAYER:
            index = len(layers)
            layers.append([])
        layers[index].append(node.name)
        written_by.update(dict.fromkeys(node.writes, index))
    return layers


def measure_work(proto: onnx.ModelProto, picture: np.ndarray) -> dict[str, int]:
    """The multiply-adds of each node that has any. One run shows the shapes of any export."""
    graph = Graph(proto)
    nodes = [node for node in graph.activation_nodes if node.op in MULTIPLYING]
    shapes: dict[str, Shape] = {name: tuple(each.dims) for name, each in graph.constants.items()}
    names: list[str] = []
    for node in nodes:
        names.extend(graph.variable_inputs(node))
        names.append(node.output)
    for name, values in Tap(proto, names).read(picture).items():
        shapes[name] = values.shape
    work = {}
    for node in nodes:
        work[node.name] = multiply_adds(node, lambda name: shapes[name])
    return work


def fp16_choices(
    layers: Sequence[Layer], harms: Sequence[float], work: Mapping[str, int]
) -> Iterator[set[str]]:
    """Ever larger sets of nodes for FP16, of which the last is all of them.

    Each step adds the neighbouring layers that remove the most harm for what they cost.
    """
    total_work = sum(work.values())
    shares = []
    for layer in layers:
        layer_work = sum(work.get(name, 0) for name in layer)
        shares.append(layer_work / total_work)
    costs = np.array(shares) + COST_OF_ALL_LAYERS / len(layers)
    harm = np.array(harms)
    in_fp16 = np.zeros(len(layers), bool)
    last_harm = harm.sum()
    while not in_fp16.all():
        in_fp16[_best_run(harm, costs, in_fp16)] = True
        harm_left = harm[~in_fp16].sum()
        if harm_left <= HARM_LEFT_BY_A_STEP * last_harm:
            last_harm = harm_left
            fp16_layers = compress(layers, in_fp16)
            yield set().union(*fp16_layers)


def fp16_runs(layers: Sequence[Layer], fp16: Set[str]) -> list[list[str]]:
    """The FP16 layers, each by its first node's name, in runs that no INT8 layer breaks."""
    first_nodes = [layer[0] for layer in layers]
    runs = groupby(first_nodes, key=lambda name: name in fp16)
    return [list(names) for is_fp16, names in runs if is_fp16]


def _best_run(harm: np.ndarray, costs: np.ndarray, in_fp16: np.ndarray) -> slice:
    # A run at either end needs no conversion there: the input and the head can be FP16.
    borders = np.pad(in_fp16, 1, constant_values=True)
    best = slice(0, 0)
    best_gain = -1.0
    for start in np.flatnonzero(~in_fp16).tolist():
        count = borders[start + 1 :].argmax()  # of the INT8 layers from here on
        new_runs = np.full(count, 0.0 if borders[start] else 1.0)
        new_runs[-1] -= 1
        own_cost = costs[start : start + count].cumsum()
        cost = np.maximum(own_cost + COST_OF_A_RUN * new_runs, own_cost / 4)
        gains = harm[start : start + count].cumsum() / cost
        if gains.max() > best_gain:
            best = slice(start, start + int(gains.argmax()) + 1)
            best_gain = gains.max()
    return best
