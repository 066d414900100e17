"""From the network's outputs to results: by kernel, or on the CPU for a head that has none."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.map_decoders import DepthDecoder, LabelDecoder
from trt_infer_ros.backends.cuda.memory import PinnedBuffer
from trt_infer_ros.backends.cuda.object_decoders import (
    BoxDecoder,
    MaskDecoder,
    OrientedDecoder,
    PoseDecoder,
)
from trt_infer_ros.backends.cuda.program import Program
from trt_infer_ros.backends.cuda.prompt_decoder import PromptDecoder
from trt_infer_ros.backends.cuda.stream import Stream
from trt_infer_ros.backends.cuda.tensor import TensorView
from trt_infer_ros.images.geometry import Size
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks.selection import Selection

KERNEL_DECODERS: dict[str, Any] = {  # by task
    "detect": BoxDecoder,
    "obb": OrientedDecoder,
    "pose": PoseDecoder,
    "segment": MaskDecoder,
    "semantic": LabelDecoder,
    "depth": DepthDecoder,
    "relative_depth": DepthDecoder,
}


class Decoder(Protocol):
    """Turns the network's outputs for one batch into results, on the device's thread."""

    runs_on: str  # "gpu" or "cpu"

    def prepare(self, frames: Sequence[Size], selection: Selection, /) -> None:
        """Called outside the graph: for other sizes or another selection, and after an error."""

    def enqueue(self, stream: Stream, frames: int) -> None:
        """The outputs must be read here or in `download`: the next batch overwrites them."""

    def download(self, stream: Stream, frames: int) -> None:
        """Copies to the host what `read` needs."""

    def read(self, frames: Sequence[Size], selection: Selection, /) -> list[Any]:
        """Each frame's result or InferenceError, once the stream has finished."""


def choose_decoder(
    gpu: Gpu,
    program: Program | None,
    *,
    model: Model,
    outputs: Mapping[str, TensorView],
    **sizes: Any,
) -> Decoder:
    """The task's kernels if it has any and they can read these outputs; else its NumPy code."""
    if program and kernels_can_decode(model, outputs):
        return _kernels_for(model)(gpu, program, model=model, outputs=outputs, **sizes)
    return HostDecoder(gpu, model=model, outputs=outputs)


def kernels_can_decode(model: Model, outputs: Mapping[str, TensorView]) -> bool:
    """Whether the task has kernels, and they can read these outputs."""
    kernels = _kernels_for(model)
    return kernels is not None and kernels.can_decode(model, outputs)


def _kernels_for(model: Model) -> Any:
    if model.takes_prompts:
        return PromptDecoder
    return KERNEL_DECODERS.get(model.task.name)


class HostDecoder:
    """Downloads the whole outputs, and decodes them with the head's NumPy code."""

    runs_on = "cpu"

    def __init__(self, gpu: Gpu, *, model: Model, outputs: Mapping[str, TensorView]) -> None:
        self._model = model
        self._copies: dict[str, tuple[TensorView, PinnedBuffer]] = {}
        for name, view in outputs.items():
            self._copies[name] = view, PinnedBuffer(gpu, view.size())
        self._arrays = {name: host.array for name, (_, host) in self._copies.items()}

    def prepare(self, frames: Sequence[Size], selection: Selection) -> None:
        """The outputs of any frame take the same room."""

    def enqueue(self, stream: Stream, frames: int) -> None:
        """Nothing is decoded on the device."""

    def download(self, stream: Stream, frames: int) -> None:
        for view, host in self._copies.values():
            stream.copy(host.address, view.address, view.size(frames))

    def read(self, frames: Sequence[Size], selection: Selection) -> list[Any]:
        results = []
        for index, frame in enumerate(frames):
            outputs = {}
            for name, (view, _) in self._copies.items():
                outputs[name] = view.read(self._arrays[name], index)
            geometry = self._model.preprocessing.geometry(frame)
            results.append(self._model.postprocess(outputs, geometry, selection))
        return results
