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
    has_classes = False
    takes_floats = False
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
        same = 0
        for name, values in wanted.items():
            if name in found and found[name].shape == values.shape:
                same += count_close(_finite(values), _finite(found[name]), is_metric=False)
        return Matches(_count_values(wanted), _count_values(found), same)

    def topics(self, model: Any, class_ids: Sequence[str]) -> Sequence[ResultTopic]:
        topics = []
        for topic, output in topic_names(model.head.outputs).items():
            topics.append(ResultTopic.of_arrays(f"tensors/{topic}", partial(_as_rows, output)))
        return topics

    def as_json(self, result: Tensors) -> dict[str, Any]:
        described: dict[str, dict[str, Any]] = {}
        for name, values in result.items():
            described[name] = {"shape": list(values.shape), "dtype": values.dtype.name}
            if values.size <= MOST_LISTED:  # JSON has no NaN
                listed = np.where(np.isfinite(values), values.astype(object), np.array(None))
                described[name]["values"] = listed.tolist()
        return {"tensors": described}

    def as_table(self, result: Tensors) -> ResultTable:
        rows = []
        for name, values in result.items():
            row: tuple[object, ...] = (name, f"{values.dtype}{list(values.shape)}")
            if values.size:
                row += (float(values.min()), float(values.max()))
            rows.append(row)
        return ResultTable(("output", "type", "min", "max"), rows)

    def as_arrays(self, result: Tensors) -> Mapping[str, np.ndarray]:
        return result


def topic_names(outputs: Sequence[str]) -> dict[str, str]:
    """Each output under a name that ROS allows: `/head/Conv:0` is `head_Conv_0`."""
    named: dict[str, str] = {}
    for output in outputs:
        stem = "_".join(re.findall("[A-Za-z0-9]+", output))[:100]
        if not stem[:1].isalpha():
            stem = f"output_{stem}".rstrip("_")
        name = stem
        number = 1
        while name in named:
            number += 1
            name = f"{stem}_{number}"
        named[name] = output
    return named


def _count_values(result: Tensors) -> int:
    return sum(values.size for values in result.values())


def _finite(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)


def _as_rows(output: str, result: Tensors) -> np.ndarray:
    values = np.atleast_1d(result[output]).astype(np.float32, copy=False)
    return values.reshape(-1 if values.size else 0, values.shape[-1])
