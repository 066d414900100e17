"""Changes to the weights that make INT8 more exact, and cost nothing at run time."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass

import numpy as np
import onnx

from trt_infer_ros.building.precision.qdq import weight_scales
from trt_infer_ros.models.onnx_graph.edit import GraphEdit
from trt_infer_ros.models.onnx_graph.view import Graph, Node

ByChannel = Mapping[str, np.ndarray]  # for each tensor, a value for each of its channels

# A channel that was quiet in the calibration frames may be loud in others.
MAX_GAIN = 16.0
# Each gives the same result whether a channel is amplified before it or after it.
_PASS_GAINS_ON = frozenset({"Relu", "LeakyRelu", "MaxPool", "Resize", "Identity", "Add"})


@dataclass(frozen=True)
class TensorGroup:
    """Tensors whose channels can be amplified together, with the convolutions at their ends."""

    tensors: list[str]
    writers: list[Node]
    readers: list[Node]


def choose_gains(proto: onnx.ModelProto, peaks: ByChannel) -> dict[str, np.ndarray]:
    """Gains that bring quiet channels nearer to loud ones, by the first tensor of each group.

    All of a tensor's channels share one INT8 scale. A gain shrinks the weights that read its
    channel, which are rounded too, so it goes half the way.
    """
    graph = Graph(proto)
    gains = {}
    for group in _tensor_groups(graph):
        if not all(reader.input() in peaks for reader in group.readers):
            continue
        input_peaks = [_relative(peaks[reader.input()]) for reader in group.readers]
        weight_peaks = [_weight_peaks(graph, reader) for reader in group.readers]
        loudness = np.max(input_peaks, axis=0)
        weights = np.max(weight_peaks, axis=0)
        gain = np.sqrt(_relative(weights) / loudness)
        gain /= gain[loudness.argmax()]
        gains[group.tensors[0]] = np.clip(gain, 1 / MAX_GAIN, MAX_GAIN).astype(np.float16)
    return gains


def equalise(proto: onnx.ModelProto, gains: ByChannel) -> onnx.ModelProto:
    """A copy with the same outputs, in which the groups' channels are amplified."""
    edit = _WeightEdit(Graph(proto))
    for group in _tensor_groups(edit.graph):
        if group.tensors[0] not in gains:
            continue
        gain = gains[group.tensors[0]].astype(np.float32)
        for writer in group.writers:
            edit.weights(writer)[:] *= gain.reshape(-1, 1, 1, 1)
            edit.biases(writer)[:] *= gain
        for reader in group.readers:
            weights = edit.weights(reader)
            weights /= _for_each_weight(reader, weights, gain)
    return edit.apply()


def correct_biases(proto: onnx.ModelProto, means: ByChannel, nodes: Set[str]) -> onnx.ModelProto:
    """A copy whose convolutions among `nodes` keep their mean once their weights are rounded."""
    edit = _WeightEdit(Graph(proto))
    for node in edit.graph.activation_nodes:
        if node.name in nodes and node.input() in means and _is_plain(edit.graph, node):
            weights = edit.graph.value(node.input(1)).astype(np.float32)
            step = weight_scales(weights).reshape(-1, 1, 1, 1)
            lost = weights - np.rint(weights / step) * step
            shifts = lost * _for_each_weight(node, weights, means[node.input()])
            edit.biases(node)[:] += shifts.sum(axis=(1, 2, 3))
    return edit.apply()


def has_these_channels(proto: onnx.ModelProto, gains: ByChannel, means: ByChannel) -> bool:
    """Whether each array has one usable value for each channel of its tensor."""
    graph = Graph(proto)
    readers = {}
    for node in graph.activation_nodes:
        if _is_plain(graph, node):
            readers[node.input()] = node
    for group in _tensor_groups(graph):
        readers[group.tensors[0]] = group.readers[0]
    if not all(values.all() for values in gains.values()):
        return False
    for name, values in [*gains.items(), *means.items()]:
        if name not in readers:
            continue
        if not np.isfinite(values).all() or len(values) != _channels_read(graph, readers[name]):
            return False
    return True


class _WeightEdit(GraphEdit):
    """Gives convolutions parameters of their own, which may be changed in place."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._changed: dict[Node, dict[int, np.ndarray]] = {}  # by the index of the input

    def weights(self, node: Node) -> np.ndarray:
        return self._parameter(node, 1)

    def biases(self, node: Node) -> np.ndarray:
        return self._parameter(node, 2)

    def _parameter(self, node: Node, index: int) -> np.ndarray:
        changed = self._changed.setdefault(node, {})
        if index in changed:
            return changed[index]
        if node.input(index):
            changed[index] = self.graph.value(node.input(index)).astype(np.float32)
        else:  # a convolution without a bias
            channels = self.graph.constants[node.input(1)].dims[0]
            changed[index] = np.zeros(channels, np.float32)
        return changed[index]

    def apply(self) -> onnx.ModelProto:
        for node, changed in self._changed.items():
            kind = self.graph.constants[node.input(1)].data_type
            dtype = onnx.helper.tensor_dtype_to_np_dtype(kind)
            inputs = [node.input(0), node.input(1), node.input(2)]
            for index, values in changed.items():
                name = inputs[index] or f"{node.name}/bias"
                inputs[index] = self.constant(name, values.astype(dtype))
            if not inputs[2]:  # it still has no bias
                del inputs[2]
            self.emit(node, "Conv", inputs, node.output, **node.attributes)
        return super().apply()


def _tensor_groups(graph: Graph) -> Iterator[TensorGroup]:
    linked = {name: [name] for name in graph.producer if name in graph.activations}
    for node in graph.activation_nodes:
        if not _passes_gains_on(node):
            continue
        merged: list[str] = []
        for name in (*node.activations, node.output):
            merged += linked.get(name, [name])
        merged = list(dict.fromkeys(merged))
        linked.update(dict.fromkeys(merged, merged))
    for name, tensors in linked.items():
        if name != tensors[0]:
            continue
        if group := _closed_group(graph, tensors):
            yield group


def _closed_group(graph: Graph, tensors: list[str]) -> TensorGroup | None:
    """None, unless convolutions write all that enters the tensors, and read all that leaves."""
    writers = []
    readers = []
    for name in tensors:
        if name in graph.outputs or name not in graph.producer:
            return None
        if not _passes_gains_on(graph.producer[name]):
            writers.append(graph.producer[name])
        for reader in graph.value_readers(name):
            if not _passes_gains_on(reader):
                readers.append(reader)
    if not readers or not all(_is_plain(graph, node) for node in (*writers, *readers)):
        return None
    channels = {graph.constants[node.input(1)].dims[0] for node in writers}
    channels |= {_channels_read(graph, node) for node in readers}
    if len(channels) != 1:
        return None
    return TensorGroup(tensors, writers, readers)


def _passes_gains_on(node: Node) -> bool:
    operands = 2 if node.op == "Add" else 1
    return node.op in _PASS_GAINS_ON and len(node.activations) == operands


def _is_plain(graph: Graph, node: Node) -> bool:
    """Whether it is a 2-D convolution with constant parameters."""
    if node.op != "Conv" or graph.variable_inputs(node) != [node.input()]:
        return False
    return len(graph.constants[node.input(1)].dims) == 4


def _channels_read(graph: Graph, node: Node) -> int:
    return graph.constants[node.input(1)].dims[1] * node.get("group", 1)


def _for_each_weight(node: Node, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The value of the input channel that each weight reads, shaped to go with the weights."""
    groups = node.get("group", 1)
    rows = np.repeat(values.reshape(groups, -1), len(weights) // groups, axis=0)
    return rows[:, :, np.newaxis, np.newaxis]


def _weight_peaks(graph: Graph, node: Node) -> np.ndarray:
    """For each input channel, its largest weight as a share of that weight's INT8 range."""
    magnitudes = np.abs(graph.value(node.input(1)).astype(np.float32))
    peaks = magnitudes.max(axis=(2, 3))
    peaks /= np.maximum(peaks.max(axis=1, keepdims=True), 1e-12)
    by_group = peaks.reshape(node.get("group", 1), -1, peaks.shape[1])
    return by_group.max(axis=1).ravel()


def _relative(peaks: np.ndarray) -> np.ndarray:
    return np.maximum(peaks / max(peaks.max(), 1e-12), MAX_GAIN**-2)
