"""Measures a model's tensors on the CPU, and gives each the INT8 range that changes it least."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import onnx

from trt_infer_ros.building.precision.int8_nodes import int8_nodes, int8_tensors
from trt_infer_ros.building.precision.scales import INT8_MAX, Scales
from trt_infer_ros.building.precision.tap import Tap
from trt_infer_ros.errors import ModelError
from trt_infer_ros.models.heads.base import sigmoid
from trt_infer_ros.models.onnx_graph.view import Graph

BINS = 16384
# The ranges that are tried, as shares of a tensor's largest magnitude.
_SHARES = np.geomspace(1, 1 / 8, 48)
# Squared errors give up too many of the rare large values, which in a detector are the objects.
ERROR_POWER = 2.4


class Histogram:
    """Counts of values from -`limit` to `limit`, which doubles whenever a larger one arrives."""

    def __init__(self) -> None:
        self.counts = np.zeros(BINS)
        self.limit = 2.0**-14
        self.peak = 0.0

    def add(self, values: np.ndarray) -> None:
        """Counts finite float32 values."""
        self.peak = max(self.peak, float(values.max()), -float(values.min()))
        while self.limit <= self.peak:
            merged_pairs = self.counts.reshape(-1, 2).sum(axis=1)
            self.counts = np.pad(merged_pairs, BINS // 4)
            self.limit *= 2
        row = values.reshape(1, -1)
        self.counts += cv2.calcHist([row], [0], None, [BINS], [-self.limit, self.limit]).ravel()

    def best_scale(self) -> float:
        """The scale with the least error, from rounding and from clipping together."""
        values, counts = self._used_bins()
        scales = _SHARES * (self.peak or 1.0) / INT8_MAX
        errors = []
        for scale in scales:
            rounded = _rounded(values, scale)
            errors.append(_error(rounded, values, counts))
        return float(scales[np.argmin(errors)])

    def best_scale_before_silu(self) -> float:
        """The same for the SiLU's result. On a DLA, its sigmoid is rounded by this scale too."""
        values, counts = self._used_bins()
        exact = values * sigmoid(values)
        scales = 1 / np.arange(1, INT8_MAX + 1)  # so that a sigmoid's 1 is exact
        errors = []
        for scale in scales:
            rounded = _rounded(values, scale)
            result = rounded * _rounded(sigmoid(rounded), scale)
            errors.append(_error(result, exact, counts))
        return float(scales[np.argmin(errors)])

    def _used_bins(self) -> tuple[np.ndarray, np.ndarray]:
        used = np.flatnonzero(self.counts)
        centres = ((2 * used + 1) / BINS - 1) * self.limit
        return centres, self.counts[used]


class ChannelStatistics(NamedTuple):
    """For each tensor, the mean and the largest magnitude of each of its channels."""

    means: dict[str, np.ndarray]
    peaks: dict[str, np.ndarray]


def measure_scales(proto: onnx.ModelProto, pictures: Iterable[np.ndarray]) -> Scales:
    """Scales for the input and the INT8 nodes' tensors, from preprocessed pictures."""
    graph = Graph(proto)
    histograms = {name: Histogram() for name in _body_tensors(proto)}
    rectified = {name for name in histograms if _only_relu_reads(graph, name)}
    for tensors in _read(proto, list(histograms), pictures):
        for name, values in tensors.items():
            if name in rectified:
                values = np.maximum(values, 0)
            histograms[name].add(values)
    scales = {}
    for name, histogram in histograms.items():
        if _only_silu_reads(graph, name):
            scales[name] = histogram.best_scale_before_silu()
        else:
            scales[name] = histogram.best_scale()
    for node in graph.nodes:
        # In its input's range, a max pool rounds nothing a second time.
        if node.op_type == "MaxPool" and node.input() in scales and node.output in scales:
            scales[node.output] = scales[node.input()]
    return {name: float(np.float32(scale)) for name, scale in scales.items()}


def measure_channels(proto: onnx.ModelProto, pictures: Iterable[np.ndarray]) -> ChannelStatistics:
    """Measures the channels of the tensors that the INT8 convolutions read."""
    nodes = int8_nodes(proto)
    graph = Graph(proto)
    convolved = set()
    for node in graph.nodes:
        if node.op == "Conv" and node.name in nodes:
            convolved.add(node.input())
    names = [name for name in _body_tensors(proto) if name in convolved]
    means: dict[str, list[np.ndarray]] = {name: [] for name in names}
    peaks: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for tensors in _read(proto, names, pictures):
        for name, values in tensors.items():
            rows = values[0].reshape(values.shape[1], -1)
            means[name].append(rows.mean(axis=1))
            peaks[name].append(np.abs(rows).max(axis=1))
    channels = ChannelStatistics(means={}, peaks={})
    for name in names:
        channels.means[name] = np.mean(means[name], axis=0)
        channels.peaks[name] = np.max(peaks[name], axis=0)
    return channels


def _body_tensors(proto: onnx.ModelProto) -> list[str]:
    nodes = int8_nodes(proto)
    if not nodes:
        raise ModelError(
            "this model has no convolutional body to run in INT8.\nUse precision:=fp16."
        )
    return int8_tensors(proto, nodes)


def _read(
    proto: onnx.ModelProto, names: Sequence[str], pictures: Iterable[np.ndarray]
) -> Iterator[dict[str, np.ndarray]]:
    """For each picture, the named tensors as finite float32."""
    tap = Tap(proto, names)
    number = 0
    for number, picture in enumerate(pictures, start=1):
        tensors = tap.read(picture)
        for name, values in tensors.items():
            if not np.isfinite(values).all():
                raise ModelError(
                    f"the tensor '{name}' is not a number on calibration frame {number}.\n"
                    "Check mean and std, and that the model works with device:=cpu."
                )
        yield {name: values.astype(np.float32, copy=False) for name, values in tensors.items()}
    if not number:
        raise ModelError("there are no frames to calibrate on.\nCheck calibration.")


def _only_relu_reads(graph: Graph, name: str) -> bool:
    """Such a tensor often has large negative values, which would waste the INT8 range."""
    readers = graph.value_readers(name)
    return name not in graph.outputs and {node.op_type for node in readers} == {"Relu"}


def _only_silu_reads(graph: Graph, name: str) -> bool:
    readers = graph.value_readers(name)
    return len(readers) == 2 and graph.silu_input(readers[1]) == name


def _error(found: np.ndarray, exact: np.ndarray, counts: np.ndarray) -> float:
    return counts @ np.abs(found - exact) ** ERROR_POWER


def _rounded(values: np.ndarray, scale: float) -> np.ndarray:
    return np.clip(np.rint(values / scale), -INT8_MAX - 1, INT8_MAX) * scale
