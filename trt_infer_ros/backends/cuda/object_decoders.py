"""Boxes, and the angles, keypoints or masks that go with them, decoded by kernels."""

import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trt_infer_ros.backends.cuda import targets
from trt_infer_ros.backends.cuda.candidates import RANK_BYTES, CandidateSteps, Level
from trt_infer_ros.backends.cuda.faults import error_for
from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.memory import DeviceBuffer, PinnedBuffer
from trt_infer_ros.backends.cuda.parameters import Parameters, integer, pointer
from trt_infer_ros.backends.cuda.program import Program
from trt_infer_ros.backends.cuda.stream import Stream
from trt_infer_ros.backends.cuda.tensor import TensorView
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.images.geometry import Size
from trt_infer_ros.models.heads.base import Channels, ExtraKind
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks.base import NOT_A_NUMBER
from trt_infer_ros.models.tasks.masks import with_masks
from trt_infer_ros.models.tasks.selection import Detail, Selection
from trt_infer_ros.results.detections import Detections

# These mirror the kernels.
CANDIDATE_BYTES = 32
SORT_BLOCK, SUPPRESS_BLOCK = (256, 1), (32, 32)


class BoxDecoder:
    """Decodes, filters and suppresses on the GPU, so that only the final boxes come back."""

    runs_on = "gpu"
    kinds: tuple[ExtraKind | None, ...] = (None,)  # of the extra channels that it reads

    @classmethod
    def can_decode(cls, model: Model, outputs: Mapping[str, TensorView]) -> bool:
        layouts = model.head.layouts()
        runs = [run for layout in layouts for run in (layout.boxes, layout.scores)]
        for extras in filter(None, (layout.extras for layout in layouts)):
            runs += [extras.channels, Channels(extras.prototypes or runs[0].output, axis=1)]
        kinds = (layout.extras.kind if layout.extras else None for layout in layouts)
        fits = all(outputs[run.output].suits_kernels(run.axis) for run in runs)
        return bool(layouts) and fits and all(kind in cls.kinds for kind in kinds)

    def __init__(
        self,
        gpu: Gpu,
        program: Program,
        *,
        model: Model,
        outputs: Mapping[str, TensorView],
        parameters: Parameters,
        max_batch: int,
        capacity: int,
    ) -> None:
        layouts, self._is_oriented = model.head.layouts(), ExtraKind.ANGLE in self.kinds
        grids = [outputs[layout.scores.output].grid(layout.scores.axis) for layout in layouts]
        items = sum(map(math.prod, grids))
        top = layouts[0].top
        places = top.limit if top else items  # for a frame's candidates
        candidates, ranks, in_order = (
            pointer(DeviceBuffer(gpu, max_batch * places * size).address)
            for size in (CANDIDATE_BYTES, RANK_BYTES, CANDIDATE_BYTES)
        )
        self._model = model
        self._frame_bytes = (1 + capacity) * CANDIDATE_BYTES
        self._results = DeviceBuffer(gpu, max_batch * self._frame_bytes)
        self._host = PinnedBuffer(gpu, self._results.size)
        self._rows = self._host.array.view(np.int32).reshape(max_batch, 1 + capacity, -1)

        self._levels: list[tuple[bytes, bytes]] = []  # each one's extra channels, and its `Level`
        levels = []
        first = 0
        box_units = *model.preprocessing.size, model.boxes_in_fractions, model.scale_unknown
        for layout, grid in zip(layouts, grids, strict=True):
            codings = len(model.names), layout.score_coding, layout.box_coding
            level = struct.pack(
                "<12i", *grid, first, items, *codings, *box_units, self._is_oriented
            )
            more = layout.extras.channels if layout.extras else layout.boxes
            boxes, scores, extras = (
                outputs[run.output].argument(run.axis, run.first)
                for run in (layout.boxes, layout.scores, more)
            )
            levels.append(Level(boxes, scores, extras, level, math.prod(grid)))
            self._levels.append((extras, level))
            first += math.prod(grid)

        finder = CandidateSteps(program, parameters, levels, candidates, ranks)
        if top:
            self._steps = finder.best_pairs(gpu, top, classes=len(model.names), max_batch=max_batch)
        else:
            self._steps = finder.best_classes()
        sort = parameters.frames, candidates, ranks, in_order, integer(places)
        results = pointer(self._results.address)
        sizes = places, capacity, self._is_oriented
        suppress = parameters.frames, parameters.rules, in_order, results, *map(integer, sizes)
        self._steps += [
            (program.kernel("sort", SORT_BLOCK, sort), (places, 1)),
            (program.kernel("suppress", SUPPRESS_BLOCK, suppress), SUPPRESS_BLOCK),
        ]

    def prepare(self, frames: Sequence[Size], selection: Selection) -> None:
        """The boxes of any frame take the same room."""

    def enqueue(self, stream: Stream, frames: int) -> None:
        for kernel, threads in self._steps:
            kernel.launch(stream, threads, frames)

    def download(self, stream: Stream, frames: int) -> None:
        stream.copy(self._host.address, self._results.address, frames * self._frame_bytes)

    def read(self, frames: Sequence[Size], _: Selection) -> list[Detections | InferenceError]:
        results: list[Detections | InferenceError] = []
        for index, frame in enumerate(frames):
            try:
                results.append(self._detections(index, frame))
            except InferenceError as error:
                results.append(error)
        return results

    def _detections(self, index: int, frame: Size) -> Detections:
        rows, names = self._rows[index], self._model.names
        count, truncated, faults, *_ = rows[0].tolist()
        if faults:
            raise error_for(faults, classes=len(names))
        found = rows[1 : 1 + count].copy()
        floats = found.view(np.float32)
        columns = floats[:, :4], floats[:, 4], found[:, 5]
        angles = floats[:, 7] if self._is_oriented else None
        return Detections(*columns, names, bool(truncated), anchors=found[:, 6], angles=angles)


class OrientedDecoder(BoxDecoder):
    """The same kernels, which then read an angle and suppress by ProbIoU."""

    kinds = (ExtraKind.ANGLE,)


class _GatheringDecoder(BoxDecoder):
    """Also fetches the extra channels of the objects that are kept."""

    def __init__(self, gpu: Gpu, program: Program, **given: Any) -> None:
        super().__init__(gpu, program, **given)
        self._extras = extras = given["model"].head.layouts()[0].extras
        is_points = extras.kind != ExtraKind.COEFFICIENTS
        length = extras.length // extras.kind * 3 if is_points else extras.length
        shape = given["max_batch"], given["capacity"], length
        self._gathered = DeviceBuffer(gpu, 4 * math.prod(shape))
        self._gathered_host = PinnedBuffer(gpu, self._gathered.size)
        self._values = self._gathered_host.array.view(np.float32).reshape(shape)
        buffers = pointer(self._results.address), pointer(self._gathered.address)
        sizes = [integer(each) for each in (extras.kind, length, given["capacity"])]
        for level in self._levels:
            arguments = given["parameters"].frames, *buffers, *level, *sizes
            kernel = program.kernel("gather", (128, 1), arguments)
            self._steps.append((kernel, (given["capacity"] * length, 1)))

    def download(self, stream: Stream, frames: int) -> None:
        super().download(stream, frames)
        size = frames * self._values[0].nbytes
        stream.copy(self._gathered_host.address, self._gathered.address, size)

    def _values_of(self, index: int, found: Detections) -> np.ndarray:
        if not np.isfinite(values := self._values[index, : len(found)].copy()).all():
            raise InferenceError(NOT_A_NUMBER)
        return values


class PoseDecoder(_GatheringDecoder):
    """Boxes, with their keypoints in the frame's pixels."""

    kinds = ExtraKind.POINTS, ExtraKind.SCORED_POINTS

    def _detections(self, index: int, frame: Size) -> Detections:
        values = self._values_of(index, found := super()._detections(index, frame))
        return replace(found, keypoints=values.reshape(len(found), values.shape[1] // 3, 3))


class MaskDecoder(_GatheringDecoder):
    """Boxes, with one image of all their masks or with what builds each, as far as is wanted."""

    kinds = (ExtraKind.COEFFICIENTS,)

    def __init__(self, gpu: Gpu, program: Program, **given: Any) -> None:
        super().__init__(gpu, program, **given)
        view: TensorView = given["outputs"][self._extras.prototypes]
        self._shape = view.shape[1:]
        self._images, self._prototypes = (
            targets.Targets(gpu, max_batch=given["max_batch"], dtype=np.dtype(dtype))
            for dtype in (np.uint8, np.float32)
        )
        planes = view.argument(), targets.pack_grid(view, 1, self._model.preprocessing.size)
        objects = pointer(self._results.address), pointer(self._gathered.address)
        where = given["parameters"].frames, self._images.pointer
        for name, arguments in (
            ("paint_masks", (*where, *objects, *planes, integer(given["capacity"]))),
            ("copy_prototypes", (self._prototypes.pointer, *planes)),
        ):
            self._steps.append((program.kernel(name, targets.BLOCK, arguments), targets.THREADS))

    def prepare(self, frames: Sequence[Size], selection: Selection) -> None:
        (count, rows, columns), detail = self._shape, selection.detail
        self._images.prepare([(f.height, f.width) for f in frames if detail == Detail.IMAGES])
        self._prototypes.prepare([(count * rows, columns) for _ in frames if detail == Detail.ALL])

    def enqueue(self, stream: Stream, frames: int) -> None:
        self._images.upload(stream)
        self._prototypes.upload(stream)
        super().enqueue(stream, frames)

    def download(self, stream: Stream, frames: int) -> None:
        super().download(stream, frames)
        self._images.download(stream)

    def _detections(self, index: int, frame: Size) -> Detections:
        weights = self._values_of(index, found := super()._detections(index, frame))
        if faults := self._images.faults(index):
            raise error_for(faults, classes=len(found.names))
        if (planes := self._prototypes.image(index)).size:
            how, prototypes = self._model.preprocessing, planes.reshape(self._shape)
            return with_masks(found, weights, prototypes, how.size, how.geometry(frame))
        image = self._images.image(index)
        return replace(found, painted=image.copy()) if image.size else found
