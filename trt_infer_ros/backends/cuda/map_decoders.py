"""Label maps and depth maps, made at the frame's size by kernels."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from trt_infer_ros.backends.cuda import targets
from trt_infer_ros.backends.cuda.faults import error_for
from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.memory import DeviceBuffer
from trt_infer_ros.backends.cuda.parameters import integer, pointer
from trt_infer_ros.backends.cuda.program import Kernel, Program
from trt_infer_ros.backends.cuda.stream import Stream
from trt_infer_ros.backends.cuda.tensor import TensorView
from trt_infer_ros.images.geometry import Size
from trt_infer_ros.models.heads.maps import MapHead, MetricDepth, Semantic
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks.selection import Detail, Selection
from trt_infer_ros.results.maps import DepthMap, LabelMap, label_type


class MapDecoder(ABC):
    """Runs kernels that leave one image for each frame in `_images`."""

    runs_on = "gpu"
    family: ClassVar[type[MapHead]]  # whose `decode` the kernels repeat
    _steps: list[tuple[Kernel, tuple[int, int]]]  # with their threads for a frame

    @classmethod
    def can_decode(cls, model: Model, outputs: Mapping[str, TensorView]) -> bool:
        head = model.head
        if not isinstance(head, cls.family) or type(head).decode is not cls.family.decode:
            return False
        return outputs[head.output].suits_kernels(head.channel_axis)

    def __init__(self, gpu: Gpu, dtype: np.dtype, given: Mapping[str, Any]) -> None:
        self._model: Model = given["model"]
        head = given["model"].head
        size = self._model.preprocessing.size
        view = given["outputs"][head.output]
        self._planes = view.argument(head.channel_axis)
        self._grid = targets.pack_grid(view, head.channel_axis, size)
        self._images = targets.Targets(gpu, max_batch=given["max_batch"], dtype=dtype)

    def prepare(self, frames: Sequence[Size], selection: Selection) -> None:
        shapes = []
        if selection.detail >= Detail.IMAGES:
            shapes = [(frame.height, frame.width) for frame in frames]
        self._images.prepare(shapes)

    def enqueue(self, stream: Stream, frames: int) -> None:
        self._images.upload(stream)
        for kernel, threads in self._steps:
            kernel.launch(stream, threads, frames)

    def download(self, stream: Stream, frames: int) -> None:
        self._images.download(stream)

    def read(self, frames: Sequence[Size], _: Selection) -> list[Any]:
        results: list[Any] = []
        for index in range(len(frames)):
            if faults := self._images.faults(index):
                results.append(error_for(faults, classes=len(self._model.names)))
            else:
                results.append(self._result(self._images.image(index).copy()))
        return results

    @abstractmethod
    def _result(self, image: np.ndarray) -> Any: ...


class LabelDecoder(MapDecoder):
    """Chooses each class at the input's size, then resizes."""

    family = Semantic

    def __init__(self, gpu: Gpu, program: Program, **given: Any) -> None:
        model = given["model"]
        parameters = given["parameters"]
        super().__init__(gpu, label_type(len(model.names)), given)
        width, height = model.preprocessing.size
        images = self._images.pointer
        labels = pointer(DeviceBuffer(gpu, given["max_batch"] * height * width * 2).address)
        classes = integer(len(model.names))
        coding = integer(model.head.coding)
        rules = parameters.rules, parameters.thresholds
        choose = images, *rules, labels, self._planes, self._grid, coding, classes
        resize = parameters.frames, images, labels, self._grid, classes
        self._steps = [
            (program.kernel("choose_labels", (32, 8), choose), (width, height)),
            (program.kernel("resize_labels", targets.BLOCK, resize), targets.THREADS),
        ]

    def _result(self, image: np.ndarray) -> LabelMap:
        return LabelMap(image, self._model.names)


class DepthDecoder(MapDecoder):
    """Resizes bilinearly."""

    family = MetricDepth

    def __init__(self, gpu: Gpu, program: Program, **given: Any) -> None:
        super().__init__(gpu, np.dtype(np.float32), given)
        self._is_metric = given["model"].task.is_metric
        resize = given["parameters"].frames, self._images.pointer, self._planes, self._grid
        self._steps = [(program.kernel("resize_depth", targets.BLOCK, resize), targets.THREADS)]

    def _result(self, image: np.ndarray) -> DepthMap:
        return DepthMap(image, self._is_metric)
