"""Boxes for prompts. Their vectors are in memory that the graph reads, so they can change."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trt_infer_ros.backends.cuda.gpu import Gpu
from trt_infer_ros.backends.cuda.memory import DeviceBuffer, PinnedBuffer
from trt_infer_ros.backends.cuda.object_decoders import FLOAT, BoxDecoder
from trt_infer_ros.backends.cuda.parameters import integer, pointer
from trt_infer_ros.backends.cuda.program import Program
from trt_infer_ros.backends.cuda.stream import Stream
from trt_infer_ros.backends.cuda.tensor import TensorView
from trt_infer_ros.images.geometry import Size
from trt_infer_ros.models.heads.owlvit import BOXES, EMBEDDING, FEATURES, LOGITS, OwlVit
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks.selection import Selection
from trt_infer_ros.results.detections import Detections
from trt_infer_ros.settings.values import MOST_PROMPTS

PROMPTS = np.dtype([("vectors", "<f4", (EMBEDDING, MOST_PROMPTS)), ("count", "<i4")])
BLOCK = (32, 2)  # prompts and patches


class PromptDecoder(BoxDecoder):
    """One kernel makes each patch's logits, from which those of any detector go on."""

    @classmethod
    def can_decode(cls, model: Model, outputs: Mapping[str, TensorView]) -> bool:
        return all(outputs[name].suits_kernels(axis=2) for name in (FEATURES, BOXES))

    def __init__(
        self,
        gpu: Gpu,
        program: Program,
        *,
        model: Model,
        outputs: Mapping[str, TensorView],
        **sizes: Any,
    ) -> None:
        features = outputs[FEATURES]
        patches = features.shape[1]
        shape = sizes["max_batch"], patches, MOST_PROMPTS
        logits = TensorView(dtype=FLOAT, shape=shape, strides=(patches * shape[2], shape[2], 1))
        logits = replace(logits, address=DeviceBuffer(gpu, logits.size()).address)
        scored = replace(model, head=OwlVit.for_logits(MOST_PROMPTS), names=("",) * MOST_PROMPTS)
        super().__init__(gpu, program, model=scored, outputs={**outputs, LOGITS: logits}, **sizes)

        self._host_prompts = PinnedBuffer(gpu, PROMPTS.itemsize)
        self._prompts = DeviceBuffer(gpu, PROMPTS.itemsize)
        tensors = features.argument(axis=2), logits.argument(axis=2)
        arguments = pointer(self._prompts.address), *tensors, integer(patches)
        kernel = program.kernel("match_prompts", BLOCK, arguments)
        self._steps.insert(0, (kernel, (MOST_PROMPTS, patches)))
        self._use(model)

    def prepare(self, frames: Sequence[Size], selection: Selection) -> None:
        if selection.model is not self._prompted:
            self._use(selection.model)

    def _use(self, model: Model) -> None:
        assert isinstance(model.head, OwlVit)
        count = len(model.names)
        record = self._host_prompts.array[: PROMPTS.itemsize].view(PROMPTS)
        record["vectors"][0, :, :count] = model.head.vectors.T
        record["count"] = count
        self._prompted = model

    def enqueue(self, stream: Stream, frames: int) -> None:
        stream.copy(self._prompts.address, self._host_prompts.address, PROMPTS.itemsize)
        super().enqueue(stream, frames)

    def _detections(self, index: int, frame: Size) -> Detections:
        return replace(super()._detections(index, frame), names=self._prompted.names)
