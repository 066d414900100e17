"""How far rounding moves the features that a model's heads read."""

from collections.abc import Sequence, Set

import numpy as np
import onnx

from trt_infer_ros.building.precision.tap import Tap
from trt_infer_ros.models.onnx_graph.view import Graph


class NoiseMeter:
    """Compares rounded copies of a model with the model itself, on a few pictures.

    Unlike a count of results, its figure changes smoothly, so a few pictures are enough.
    """

    def __init__(
        self, proto: onnx.ModelProto, int8_nodes: Set[str], pictures: Sequence[np.ndarray]
    ) -> None:
        self._features = _features(Graph(proto), int8_nodes)
        self._pictures = pictures
        exact = Tap(proto, self._features)
        self._wanted = [exact.read(picture) for picture in pictures]

    def noise_of(self, rounded: onnx.ModelProto) -> float:
        """The mean squared error, as a share of how much the features vary over a picture."""
        tap = Tap(rounded, self._features)
        errors = []
        for picture, wanted in zip(self._pictures, self._wanted, strict=True):
            for name, values in tap.read(picture).items():
                errors.append(_relative_error(values, wanted[name]))
        return float(np.mean(errors))


def _features(graph: Graph, nodes: Set[str]) -> list[str]:
    """The first tensors after the INT8 nodes, on each path that leaves them."""
    written: set[str] = set()
    for node in graph.nodes:
        if node.name in nodes:
            written.update(node.writes)
    features = []
    for node in graph.activation_nodes:
        if node.name not in nodes and not written.isdisjoint(node.activations):
            features.append(node.output)
    return features


def _relative_error(found: np.ndarray, wanted: np.ndarray) -> float:
    wanted = wanted.astype(np.float32)
    is_map = wanted.ndim == 4 and wanted[0, 0].size > 1
    variance = wanted.var(axis=(2, 3)).mean() if is_map else wanted.var()
    squared_error = np.square(found - wanted).mean()
    return float(np.nan_to_num(squared_error / (variance + 1e-12), nan=1.0))
