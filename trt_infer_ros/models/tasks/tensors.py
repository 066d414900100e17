"""A model's outputs as they are, for a model that no head reads."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.geometry import Geometry
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.tasks.base import Matches, ResultTable, ResultTopic, Task
from trt_infer_ros.models.tasks.depth import TOLERANCE, count_close
from trt_infer_ros.models.tasks.selection import Selection
from trt_infer_ros.results.draw_maps import annotate_tensors
from trt_infer_ros.results.maps import Tensors

MOST_LISTED = 4096  # values of one output, in JSON


class RawTensors(Task[Tensors]):
    """Its heads name their arrays in `outputs`, and give them in a mapping."""

    name = "raw"
    has_classes = takes_floats = False
    measure = f"values are within {TOLERANCE:.0%} of their output's largest"

    def decode(
        self,
        model: Any,
        outputs: Mapping[str, np.ndarray],
        geometry: Geometry,
        selection: Selection,
    ) -> Tensors:
        given = model.head.decode(outputs, model.preprocessing.size, selection.score_threshold)
        return Tensors({name: np.array(values) for name, values in given.items()})  # copies

    def merge(self, parts: Sequence[tuple[Region, Tensors]], selection: Selection) -> Tensors:
        if len(parts) > 1:
            raise InferenceError("raw outputs cannot be merged.\nRun one region of each frame.")
        return parts[0][1]

    def draw(self, frame: Frame, result: Tensors) -> np.ndarray:
        return annotate_tensors(frame, result)

    def compare(self, wanted: Tensors, found: Tensors) -> Matches:
        same = sum(
            count_close(_finite(values), _finite(found[name]), is_metric=False)
            for name, values in wanted.items()
            if name in found and found[name].shape == values.shape
        )
        sizes = (sum(values.size for values in each.values()) for each in (wanted, found))
        return Matches(next(sizes), next(sizes), same)

    def topics(self, model: Any, class_ids: Sequence[str]) -> Sequence[ResultTopic]:
        return [
            ResultTopic.of_arrays(f"tensors/{topic}", partial(_as_rows, output))
            for topic, output in topic_names(model.head.outputs).items()
        ]

    def as_json(self, result: Tensors) -> dict[str, Any]:
        described: dict[str, dict[str, Any]] = {}
        for name, values in result.items():
            described[name] = {"shape": list(values.shape), "dtype": values.dtype.name}
            if values.size <= MOST_LISTED:  # JSON has no NaN
                listed = np.where(np.isfinite(values), values.astype(object), np.array(None))
                described[name]["values"] = listed.tolist()
        return {"tensors": described}

    def as_table(self, result: Tensors) -> ResultTable:
        rows = [
            (name, f"{each.dtype}{list(each.shape)}")
            + ((float(each.min()), float(each.max())) if each.size else ())
            for name, each in result.items()
        ]
        return ResultTable(("output", "type", "min", "max"), rows)

    def as_arrays(self, result: Tensors) -> Mapping[str, np.ndarray]:
        return result


def topic_names(outputs: Sequence[str]) -> dict[str, str]:
    """Each output under a name that ROS allows: `/head/Conv:0` is `head_Conv_0`."""
    named: dict[str, str] = {}
    for output in outputs:
        name = "_".join(re.findall("[A-Za-z0-9]+", output))[:100]
        stem = name = name if name[:1].isalpha() else f"output_{name}".rstrip("_")
        for number in range(2, len(outputs) + 2):
            if name in named:
                name = f"{stem}_{number}"
        named[name] = output
    return named


def _finite(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)


def _as_rows(output: str, result: Tensors) -> np.ndarray:
    values = np.atleast_1d(result[output]).astype(np.float32, copy=False)
    return values.reshape(-1 if values.size else 0, values.shape[-1])
