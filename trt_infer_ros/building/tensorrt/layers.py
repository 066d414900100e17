"""What a loaded engine's layers are, according to TensorRT's inspector."""

import json
import logging
import re
from dataclasses import replace
from typing import Any

from trt_infer_ros.building.tensorrt.api import Api
from trt_infer_ros.building.tensorrt.placement import REFORMAT, Placement
from trt_infer_ros.building.tensorrt.plan import Plan
from trt_infer_ros.errors import DeviceError
from trt_infer_ros.settings import Device

log = logging.getLogger(__name__)

# Types of layer that are seen in GPU engines. One that is not listed may run anywhere.
_GPU_TYPE = re.compile(
    "cask|cudnn|cublas|cuda|myelin|kgen|gemm|fusion|correlation|conv|pointwise|elementwise|pool"
    "|reformat|noop|constant|shuffle|resize|softmax|slice|scale|reduce|topk|gather|plugin|shape",
    re.IGNORECASE,
)


def read_layers(api: Api, engine: Any) -> list[dict[str, Any]]:
    """A plan built without detailed profiling gives only each layer's "Name"."""
    try:
        inspector = engine.create_engine_inspector()
        text = inspector.get_engine_information(api.trt.LayerInformationFormat.JSON)
        layers = []
        for entry in json.loads(text, strict=False)["Layers"]:
            layer = entry if isinstance(entry, dict) else {"Name": entry}
            layer = {"Name": ""} | layer
            if "[profile " not in layer["Name"]:  # only the first profile's layers are kept
                layers.append(layer)
        return layers
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        log.debug("TensorRT's inspector does not list this engine's layers: %r", error)
        return []


def count_int8(layers: list[dict[str, Any]]) -> int:
    """How many layers compute on an INT8 input."""
    return sum("int8" in input_type(layer) for layer in layers)


def input_type(layer: dict[str, Any]) -> str:
    """TensorRT's words for what a layer computes on; none if it only copies, or does not tell."""
    if layer.get("LayerType") in ("Reformat", "NoOp") or not layer.get("Inputs"):
        return ""
    first = layer["Inputs"][0]
    words = []
    for key, value in first.items():
        if "Datatype" in key:
            words.append(str(value).lower())
    return " ".join(words)


def placement_of(plan: Plan, layers: list[dict[str, Any]], device: Device) -> Placement | None:
    """Where the layers run; None for a GPU engine. An error if that is surely not on `device`."""
    stored = plan.record.get("placement")
    seen = _inspected(plan, layers)
    if device.kind != "dla":
        if stored or seen.dla_subgraphs:
            raise _built_for("a DLA", plan, device, instead="dla:0")
        return None
    if not stored:
        if plan.record or (seen.known and not seen.dla_subgraphs):
            raise _built_for("the GPU", plan, device, instead="gpu")
        return seen
    logged = Placement(**stored)
    # A subgraph that the log does not list may be one whose line is worded in another way.
    in_doubt = not seen.known and any("ForeignNode" in layer["Name"] for layer in layers)
    contradicted = seen.dla_subgraphs or in_doubt
    told_by_log = logged.dla_subgraphs or (logged.known and not contradicted)
    # Reformats are added after the placement is logged, so the finished engine is asked first.
    placement = replace(
        logged if told_by_log else seen,
        reformats=seen.reformats or logged.reformats,
        reasons=logged.reasons,
    )
    if placement.known and not placement.dla_subgraphs:
        raise DeviceError(
            f"TensorRT put no layer of this model on the DLA. {placement}\n"
            "See why with 'trt-infer inspect MODEL --device dla:0', or use device:=gpu."
        )
    return placement


def _inspected(plan: Plan, layers: list[dict[str, Any]]) -> Placement:
    """The placement that the inspector shows."""
    names = [layer["Name"] for layer in layers]
    types = [str(layer.get("LayerType", "")) for layer in layers]
    # GPU fusions are named ForeignNode too, so that name counts only beside other evidence: a copy
    # into the DLA's memory, or the exporter's word.
    uses_dla = plan.metadata.get("dla") not in (None, "", "None")
    uses_dla |= any(name.endswith((" to nvm", " from nvm")) for name in names)
    found = Placement()
    for name, kind in zip(names, types, strict=True):
        is_gpu_work = _GPU_TYPE.search(kind) or " nvm" in name
        is_dla_fusion = uses_dla and "ForeignNode" in name and not is_gpu_work
        if "dla" in kind.lower() or is_dla_fusion:
            found.dla_subgraphs.append(name)
        elif kind == "Reformat" or REFORMAT.search(name):
            found.reformats.append(name)
        elif kind not in ("NoOp", "Constant"):
            found.gpu_layers.append(name)
    if found.dla_subgraphs or all(map(_GPU_TYPE.search, types)):
        return found
    return Placement(reformats=found.reformats)


def _built_for(what: str, plan: Plan, device: Device, *, instead: str) -> DeviceError:
    return DeviceError(
        f"{plan.path} cannot run on {device}: it was built for {what}.\n"
        f"Use device:={instead}, or give the ONNX file instead."
    )
