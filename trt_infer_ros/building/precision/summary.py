"""What calibration chose for a model, in a report."""

from dataclasses import dataclass
from typing import Any

import onnx

from trt_infer_ros.building.precision.calibration import Calibration
from trt_infer_ros.building.precision.int8_nodes import int8_nodes
from trt_infer_ros.building.precision.judge import Tally
from trt_infer_ros.building.precision.layers import fp16_runs, group_layers
from trt_infer_ros.text import counted


@dataclass(frozen=True, kw_only=True)
class Summary:
    """How much of a model is in INT8, and what a simulated DLA then keeps."""

    tally: Tally | None
    multiply_adds: float | None  # their share in INT8
    rounded_tensors: int
    tensors: int  # that could be rounded
    fp16_runs: list[list[str]]

    @classmethod
    def of(cls, calibration: Calibration, proto: onnx.ModelProto) -> "Summary":
        """The summary of a model with this calibration."""
        _, scales = calibration.apply(proto)
        layers = group_layers(proto, int8_nodes(proto))
        return cls(
            tally=calibration.tally,
            multiply_adds=calibration.int8_share,
            rounded_tensors=len(scales),
            tensors=len(calibration.scales),
            fp16_runs=fp16_runs(layers, set(calibration.fp16)),
        )

    def as_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def __str__(self) -> str:
        amount = f"{self.rounded_tensors} of {self.tensors} tensors"
        if self.multiply_adds is not None:
            amount += f", {self.multiply_adds:.0%} of the multiply-adds"
        lines = [amount]
        if self.tally:
            lines.append(f"a simulated DLA keeps {self.tally}")
        for run in self.fp16_runs:
            names = run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}"
            lines.append(f"in FP16: {counted(len(run), 'layer')}, {names}")
        return "\n  ".join(lines)
