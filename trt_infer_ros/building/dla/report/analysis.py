"""Runs the rewrites and the prediction as a build for the DLA would, and describes them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import onnx

from trt_infer_ros.building.dla.predict import PlacedNode, Prediction, predict
from trt_infer_ros.building.dla.rewrite import Change, rewrite_for_dla
from trt_infer_ros.building.dla.rewrites.static import make_static
from trt_infer_ros.building.precision.int8_nodes import int8_nodes
from trt_infer_ros.building.precision.qdq import has_qdq, strip_qdq
from trt_infer_ros.text import counted

CAVEAT = "This is a prediction from NVIDIA's rules for Orin; only a build on the device is certain."


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """A model's predicted placement before and after the rewrites, for `trt-infer inspect`."""

    shape: tuple[int, int, int, int]
    precision: str
    before: Prediction  # with static shapes, but otherwise as exported
    after: Prediction
    changes: tuple[Change, ...]
    sensitive_nodes: tuple[str, ...]  # on the DLA, and kept out of INT8 for accuracy

    def as_dict(self) -> dict[str, Any]:
        return {
            "prediction": CAVEAT,
            "shape": self.shape,
            "precision": self.precision,
            **_prediction_as_dict(self.after),
            "sensitive_nodes": self.sensitive_nodes,
            "rewrites": [asdict(change) for change in self.changes],
            "before": _prediction_as_dict(self.before),
        }


def analyse(
    proto: onnx.ModelProto, shape: tuple[int, int, int, int], *, int8: bool, cut_head: bool
) -> Analysis:
    """Predicts the placement of the model as exported, and as rewritten for the DLA."""
    if has_qdq(proto):
        proto, _ = strip_qdq(proto)
    before = predict(make_static(proto, shape), int8=int8, pin_islands=False)
    rewritten = rewrite_for_dla(proto, shape, cut_head=cut_head)
    after = predict(rewritten.model, int8=int8)
    on_dla = after.names_on("dla")
    sensitive = []
    if int8:
        explained = int8_nodes(rewritten.model).union(after.fp16_nodes)
        sensitive = [name for name in on_dla if name not in explained]
    return Analysis(
        shape=shape,
        precision="int8" if int8 else "fp16",
        before=before,
        after=after,
        changes=rewritten.changes,
        sensitive_nodes=tuple(sensitive),
    )


def _prediction_as_dict(prediction: Prediction) -> dict[str, Any]:
    return {
        "dla_subgraphs": len(prediction.subgraphs),
        "dla_share": prediction.dla_share,
        **asdict(prediction),
        "pinned_to_gpu": sorted(prediction.pinned_to_gpu),
    }


def headline(prediction: Prediction) -> str:
    """The prediction in one line."""
    return (
        f"{counted(len(prediction.subgraphs), 'DLA subgraph')}, "
        f"{counted(len(prediction.handovers), 'hand-over')}, "
        f"{prediction.dla_share:.1%} of the arithmetic on the DLA"
    )


def block_name(nodes: Sequence[PlacedNode]) -> str:
    """The prefix that the nodes' names share, such as /model.10; else the first and last name."""
    if len(nodes) == 1:
        return nodes[0].name
    folders = [node.name.split("/")[:-1] for node in nodes]
    shared = []
    for names in zip(*folders, strict=False):
        if len(set(names)) != 1:
            break
        shared.append(names[0])
    return "/".join(shared) or f"{nodes[0].name} to {nodes[-1].name}"


def count_ops(nodes: Iterable[PlacedNode]) -> str:
    """The operators, the most common first, as in "3 Conv, 1 Relu"."""
    counts = Counter(node.op for node in nodes)
    return ", ".join(f"{count} {op}" for op, count in counts.most_common())
