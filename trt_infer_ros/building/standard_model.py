"""An ONNX file as calibration and TensorRT's builder take it."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import onnx

from trt_infer_ros.building.dla.reference import prove_on_cpu
from trt_infer_ros.building.precision.calibration import Calibration
from trt_infer_ros.building.precision.source import find_calibration
from trt_infer_ros.errors import SettingsError
from trt_infer_ros.models.heads.base import Certainty
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.onnx_file import load_onnx, resolved_signature
from trt_infer_ros.models.onnx_graph.edit import name_nodes
from trt_infer_ros.models.proof import needs_values
from trt_infer_ros.models.standard_form import to_standard_form
from trt_infer_ros.settings import BuildSettings


class StandardModel(NamedTuple):
    """A graph in the standard form, with named nodes, and how it is read."""

    proto: onnx.ModelProto
    model: Model
    sha256: str

    @classmethod
    def load(cls, path: Path, settings: BuildSettings) -> "StandardModel":
        """Reads the file, finds how to run it, and brings it into the standard form."""
        proto = load_onnx(path)
        signature = resolved_signature(proto, settings)
        model = None
        if not needs_values(signature, settings):
            model = Model.describe(signature, settings)
        if model is None or model.certainty is not Certainty.KNOWN:
            model = prove_on_cpu(proto, signature, settings)
        model = to_standard_form(proto, model)
        name_nodes(proto)
        sha256 = hashlib.sha256(proto.SerializeToString()).hexdigest()
        return cls(proto, model, sha256)

    def calibration(self, settings: BuildSettings) -> Calibration | None:
        """An error if there is none, and INT8 was asked for."""
        calibration = find_calibration(self.proto, self.model, self.sha256, settings)
        if calibration is None and settings.precision == "int8":
            raise SettingsError(
                "precision int8 needs calibration, and this model has none.\n"
                "Set calibration to a bag or a folder of pictures from your cameras."
            )
        return calibration
