"""A model as a DLA would run it in INT8, for the CPU."""

from dataclasses import replace
from pathlib import Path

import onnx

from trt_infer_ros.building.precision.qdq import has_qdq, strip_qdq
from trt_infer_ros.building.precision.simulation import is_simulated, simulate
from trt_infer_ros.building.standard_model import StandardModel
from trt_infer_ros.models.heads import name_of
from trt_infer_ros.models.onnx_file import load_onnx, resolved_signature
from trt_infer_ros.models.onnx_graph.edit import name_nodes
from trt_infer_ros.models.onnx_graph.view import metadata_of
from trt_infer_ros.models.proof import needs_values
from trt_infer_ros.models.signature import RECOGNISED
from trt_infer_ros.settings import BuildSettings


def simulated_graph(path: Path, settings: BuildSettings) -> onnx.ModelProto:
    """It has the file's own inputs and outputs, so that it reads as that model does."""
    proto = load_onnx(path)
    if is_simulated(proto):
        return proto
    name_nodes(proto)
    if has_qdq(proto):
        return simulate(*strip_qdq(proto))
    settings = replace(settings, precision="int8")
    standard = StandardModel.load(path, settings)
    calibration = standard.calibration(settings)
    assert calibration
    if needs_values(resolved_signature(proto, settings), settings):
        proto.metadata_props.add(key=RECOGNISED, value=name_of(standard.model.head))
    stored = metadata_of(proto)
    for key, value in standard.model.found_options.items():
        if key not in stored:
            proto.metadata_props.add(key=key, value=value)
    return simulate(*calibration.apply(proto))
