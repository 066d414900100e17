"""Whether far fewer of an engine's layers are on the DLA, or in INT8, than were predicted.

A layer counts as lost only where TensorRT names it. A DLA's subgraph and some of the GPU's fusions
show neither their layers nor their precisions, so what is left is an upper bound.
"""

import re
from collections.abc import Iterable, Set
from typing import TYPE_CHECKING, Any

from trt_infer_ros.building.tensorrt.layers import input_type
from trt_infer_ros.building.tensorrt.placement import Placement
from trt_infer_ros.building.tensorrt.plan import Plan
from trt_infer_ros.text import some

if TYPE_CHECKING:
    from trt_infer_ros.building.tensorrt.prepare import BuildGraph

FAR_BELOW = 2 / 3  # of the prediction

# A fusion is named as "CONVOLUTION: a + PWN(b, c)", "a || b" or "{ForeignNode[a...b]}".
_BETWEEN_NAMES = re.compile(r"\(Unnamed Layer\* \d+\)|\.\.\.|[\s,()\[\]{}]")
_FLOAT = re.compile("fp16|fp32|half|float")


def predicted_layers(graph: "BuildGraph") -> dict[str, list[str]]:
    """What an engine's record keeps. Of INT8, only convolutions: the rest is fused into them."""
    # Imported late, so that a prebuilt plan starts without loading onnx.
    from trt_infer_ros.models.onnx_graph.view import CONVOLUTIONS

    on_dla = graph.prediction.names_on("dla") if graph.prediction else []
    int8 = []
    for node in graph.planned.nodes:
        if node.op in CONVOLUTIONS and node.name in graph.int8:
            int8.append(node.name)
    return {"on_dla": on_dla, "int8": int8}


def shortfalls(plan: Plan, layers: list[dict[str, Any]], placement: Placement | None) -> list[str]:
    """A warning for each share that is far below its prediction. Older plans have none."""
    predicted = plan.record.get("predicted", {})
    warnings = []
    on_gpu: set[str] = set()
    if placement:
        on_gpu = _node_names([*placement.gpu_layers, *placement.reasons])
    if text := _describe(predicted.get("on_dla", []), on_gpu, "layers", "on the DLA"):
        warnings.append(
            f"{text} on the GPU.\nThe placement gives TensorRT's reasons. Compare the speed with "
            "the GPU's own, with 'trt-infer bench'."
        )
    if text := _describe(predicted.get("int8", []), _in_floats(layers), "convolutions", "in INT8"):
        warnings.append(
            f"{text} in floats.\nCompare the speed with that of precision:=fp16, with "
            "'trt-infer bench'."
        )
    return warnings


def _describe(predicted: list[str], elsewhere: Set[str], what: str, where: str) -> str | None:
    lost = [name for name in predicted if name in elsewhere]
    left = len(predicted) - len(lost)
    if left >= FAR_BELOW * len(predicted):
        return None
    return (
        f"{len(predicted)} {what} were predicted to run {where}, and at most {left} of them do "
        f"({left / len(predicted):.0%}): TensorRT runs {some(lost)}"
    )


def _in_floats(layers: list[dict[str, Any]]) -> set[str]:
    """The nodes of the layers that compute on floats, and of none that computes on INT8."""
    float_layers = []
    int8_layers = []
    for layer in layers:
        if "ForeignNode" in layer["Name"]:
            continue
        if _FLOAT.search(input_type(layer)):
            float_layers.append(layer["Name"])
        if "int8" in input_type(layer):
            int8_layers.append(layer["Name"])
    return _node_names(float_layers) - _node_names(int8_layers)


def _node_names(layer_names: Iterable[str]) -> set[str]:
    names = set()
    for layer_name in layer_names:
        names.add(layer_name)
        names.update(_BETWEEN_NAMES.split(layer_name))
    return names
