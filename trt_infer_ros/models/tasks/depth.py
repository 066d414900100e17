"""The depth of every pixel, from one picture."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.geometry import Geometry
from trt_infer_ros.images.region import Region
from trt_infer_ros.models.tasks.base import Matches, ResultTable, ResultTopic, Task, run_head
from trt_infer_ros.models.tasks.selection import Selection
from trt_infer_ros.results.draw_maps import annotate_depth
from trt_infer_ros.results.maps import DepthMap
from trt_infer_ros.results.sampling import blank_unseen, interpolate, source_axes

TOLERANCE = 0.05


class Depth(Task[DepthMap]):
    """Metres. Its heads give a `DepthMap` that spans the input; on the GPU, `DepthDecoder`."""

    name = "depth"
    has_images = True
    has_classes = False
    is_metric = True
    measure = f"pixels are within {TOLERANCE:.0%}"

    def decode(
        self,
        model: Any,
        outputs: Mapping[str, np.ndarray],
        geometry: Geometry,
        selection: Selection,
    ) -> DepthMap:
        grid = run_head(model, outputs, selection).values.astype(np.float32, copy=False)
        down, across = source_axes(grid.shape, model.preprocessing.size, geometry)
        rows = down.positions(0, geometry.source_height)
        columns = across.positions(0, geometry.source_width)
        values = interpolate(grid, rows, columns)
        blank_unseen(values, model.preprocessing.size, geometry, np.nan)
        return DepthMap(values, self.is_metric)

    def merge(self, parts: Sequence[tuple[Region, DepthMap]], selection: Selection) -> DepthMap:
        values = Region.paste([(region, each.values) for region, each in parts], np.nan)
        return DepthMap(values, self.is_metric)

    def draw(self, frame: Frame, result: DepthMap) -> np.ndarray:
        return annotate_depth(frame, result)

    def compare(self, wanted: DepthMap, found: DepthMap) -> Matches:
        seen = np.isfinite(wanted.values)
        known = wanted.values[seen]
        same = count_close(known, found.values[seen], is_metric=self.is_metric)
        return Matches(known.size, known.size, same)

    def topics(self, model: Any, class_ids: Sequence[str]) -> Sequence[ResultTopic]:
        return [ResultTopic.of_arrays(self.name, _values_if_computed)]

    def as_json(self, result: DepthMap) -> dict[str, Any]:
        figures = np.nanpercentile(result.values, [0, 50, 100]).astype(float).round(4).tolist()
        return {self.name: dict(zip(("min", "median", "max"), figures, strict=True))}

    def as_table(self, result: DepthMap) -> ResultTable:
        figures = self.as_json(result)[self.name]
        unit = "metres" if self.is_metric else "relative"
        return ResultTable(("depth", *figures), [(unit, *figures.values())])

    def as_arrays(self, result: DepthMap) -> Mapping[str, np.ndarray]:
        return {self.name: result.values}


class RelativeDepth(Depth):
    """Depth on the model's own scale. It has its own topic, so that none takes it for metres."""

    name = "relative_depth"
    is_metric = False
    measure = f"pixels are within {TOLERANCE:.0%} of the largest value"


def _values_if_computed(result: DepthMap) -> np.ndarray | None:
    return result.values if result.values.size else None


def count_close(wanted: np.ndarray, found: np.ndarray, *, is_metric: bool) -> int:
    """A distance is judged against itself, and any other value against the largest."""
    scale = np.abs(wanted)
    if not is_metric:
        scale = scale.max(initial=0)
    return int((np.abs(found - wanted) <= TOLERANCE * scale).sum())
