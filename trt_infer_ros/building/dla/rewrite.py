"""Prepares a model for the DLA, and undoes any rewrite that changes the model's results."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx

from trt_infer_ros.building.dla.reference import UnsupportedGraphError, compare, evaluate
from trt_infer_ros.building.dla.rewrites.dense import dense_to_convolutions
from trt_infer_ros.building.dla.rewrites.focus import focus_to_convolution
from trt_infer_ros.building.dla.rewrites.resampling import chain_pools, resize_by_scales
from trt_infer_ros.building.dla.rewrites.static import make_static
from trt_infer_ros.building.dla.rewrites.yolo_head import cut_yolo_head
from trt_infer_ros.building.dla.rewrites.yolox_head import cut_yolox_head
from trt_infer_ros.errors import ModelError
from trt_infer_ros.models.graph_notes import graph_notes
from trt_infer_ros.models.onnx_graph.edit import GraphEdit
from trt_infer_ros.models.onnx_graph.view import Graph, metadata_of
from trt_infer_ros.models.signature import TOP_K
from trt_infer_ros.text import counted

# Each returns what it did, or why it did nothing. Pools come before dense layers, which need them
# on the DLA. The head is last, as the only rewrite that changes the outputs.
_REWRITES: dict[str, Callable[[GraphEdit], str]] = {
    "focus": focus_to_convolution,
    "resize": resize_by_scales,
    "pools": chain_pools,
    "dense": dense_to_convolutions,
    "head": lambda edit: cut_yolox_head(edit) or cut_yolo_head(edit),
}


@dataclass(frozen=True)
class Change:
    """What one rewrite did to a model, or why it was not applied."""

    rewrite: str  # "shapes", or a key of _REWRITES
    summary: str
    applied: bool
    difference: float | None = None  # the most that any output differs from the original's

    def __str__(self) -> str:
        if self.difference is None:
            return self.summary
        return f"{self.summary} (largest difference {self.difference:.2g})"


@dataclass(frozen=True)
class RewrittenModel:
    """A model that is prepared for the DLA, with the list of what was changed."""

    model: onnx.ModelProto
    changes: tuple[Change, ...]
    scale_sources: dict[str, str]  # each new activation, and the tensor whose INT8 scale it takes


def rewrite_for_dla(
    proto: onnx.ModelProto, shape: tuple[int, int, int, int], *, cut_head: bool
) -> RewrittenModel:
    """A copy of the model for an input of `shape`. Tensors that remain keep their names."""
    model = make_static(proto, shape)
    if cut_head:
        _note_top_k(model, proto)
    graph = Graph(model)
    fixed = f"input fixed at {'x'.join(map(str, shape))}"
    if folded := len(proto.graph.node) - len(graph.nodes):
        fixed += f", {counted(folded, 'node')} folded away"
    image = graph.inputs[0].name
    noise = np.random.default_rng(0).random(shape)
    feed = {image: noise.astype(graph.numpy_dtype(image))}
    try:
        expected = evaluate(proto, feed)
    except UnsupportedGraphError as error:
        summary = f"{fixed}; nothing else is rewritten, as it could not be checked. {error}"
        return RewrittenModel(model, (Change("shapes", summary, applied=True),), {})
    difference, close = compare(expected, evaluate(model, feed))
    if not close:
        raise ModelError(
            f"the model's outputs move by {difference:.2g} once its shapes are fixed.\n"
            "Export it in evaluation mode, without random layers, at the size that it will run at."
        )

    changes = [Change("shapes", fixed, applied=True, difference=difference)]
    sources: dict[str, str] = {}
    for name, rewrite in _REWRITES.items():
        if name == "head" and not cut_head:
            continue
        edit = GraphEdit(graph)
        summary = rewrite(edit)
        if not edit.changes_anything:
            if summary:
                changes.append(Change(name, summary, applied=False))
            continue
        candidate = edit.apply_with_shapes()
        undone = f"the {name} rewrite is undone:"
        try:
            outputs = edit.restore(evaluate(candidate, feed))
            difference, close = compare(expected, outputs)
        except ModelError as error:
            cause = str(error).splitlines()[0]
            changes.append(Change(name, f"{undone} {cause}", applied=False))
            continue
        if close:
            graph = Graph(candidate)
            earlier = dict(sources)
            for new, old in edit.scale_sources.items():
                sources[new] = earlier.get(old, old)
        else:
            summary = f"{undone} it changed the model's results"
        measured = difference if math.isfinite(difference) else None
        changes.append(Change(name, summary, applied=close, difference=measured))
    sources = {new: old for new, old in sources.items() if new in graph.producer}
    return RewrittenModel(graph.model, tuple(changes), sources)


def _note_top_k(model: onnx.ModelProto, original: onnx.ModelProto) -> None:
    """An engine keeps the original's notes, so the cut is checked against those very ones."""
    if TOP_K in metadata_of(model):
        return
    if top := graph_notes(original.graph).get(TOP_K):
        model.metadata_props.add(key=TOP_K, value=top)
