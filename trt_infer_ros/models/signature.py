"""A model's inputs, outputs and metadata, whether read from ONNX or from an engine."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

KEEP_FP16 = "keep_fp16"  # a metadata key: starts of node names, with commas between
# Metadata that this package adds, for what an engine would no longer show.
PROBABILITIES = "trt_infer/probabilities"  # the only output comes from a sigmoid or a softmax
DECISION = "trt_infer/decision"  # it comes from an argmax, a comparison or rounding
SCALAR = "trt_infer/scalar"  # it has no axes, as opposed to axes that are not declared
LOWEST_SCORE = "trt_infer/lowest_score"  # the threshold of the model's own suppression
TOP_K = "trt_infer/top_k"  # an end-to-end model's rows, and whether an anchor can fill several
TAKES_LEVELS = "trt_infer/levels"  # the input was uint8, and is now floats from 0 to 255
PADDED = "trt_infer/padded"  # the outputs had no batch axis, and were given one
FP16_NODES = "trt_infer/fp16_nodes"  # a JSON list of the nodes that calibration keeps out of INT8
SIMULATED = "trt_infer/simulated"  # its Q/DQ pairs stand for a DLA's rounding
CNN_STEM = "trt_infer/cnn_stem"  # the picture goes straight into a convolutional network
RECOGNISED = "trt_infer/head"  # the head that its values showed before they were rounded

# The number of axes and the channels of a picture's input, the likeliest first.
_PICTURE_SHAPES: tuple[tuple[int, tuple[int | None, ...]], ...] = (
    (4, (3, None)),
    (4, (1,)),
    (3, (3,)),
)


@dataclass(frozen=True)
class Tensor:
    """An input or an output of a model."""

    name: str
    shape: tuple[int | None, ...]  # None where the size is open
    dtype: str

    @property
    def is_channels_last(self) -> bool:
        return len(self.shape) == 4 and self.shape[3] in (1, 3) and self.shape[1] not in (1, 3)

    @property
    def planar_shape(self) -> tuple[int | None, ...]:
        """An image input's batch, channels, height and width, in whatever order it has them."""
        if self.is_channels_last:
            return self.shape[0], self.shape[3], *self.shape[1:3]
        if len(self.shape) == 4:
            return self.shape
        return (1, *self.shape)

    def __str__(self) -> str:
        sizes = ", ".join(map(str, self.shape)).replace("None", "?")
        return f"{self.name} {self.dtype}[{sizes}]"


@dataclass(frozen=True)
class Signature:
    """What a head is recognised by."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    metadata: Mapping[str, Any] = field(default_factory=dict)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(output.name for output in self.outputs)

    @property
    def output_shapes(self) -> list[tuple[int | None, ...]]:
        return [output.shape for output in self.outputs]

    @property
    def output_ranks(self) -> list[int]:
        """How many axes each output has."""
        return list(map(len, self.output_shapes))

    def output_named(self, name: str) -> Tensor:
        return self.outputs[self.output_names.index(name)]

    def other_input(self, fits: Callable[[Tensor], bool]) -> Tensor | None:
        """The first input besides the picture that passes the test."""
        for tensor in self.other_inputs:
            if fits(tensor):
                return tensor
        return None

    @property
    def image(self) -> Tensor | None:
        """The input that takes a picture, if there is just one. Colour wins over a grey mask."""
        for rank, channels in _PICTURE_SHAPES:
            found = []
            for tensor in self.inputs:
                if len(tensor.shape) == rank and tensor.planar_shape[1] in channels:
                    found.append(tensor)
            if len(found) > 1:
                return None
            if found:
                return found[0]
        if len(self.inputs) == 1 and self.inputs[0].shape == (None, None, None):
            return self.inputs[0]
        return None

    @property
    def takes_levels(self) -> bool:
        """Whether the picture is uint8, or was before it was made floats from 0 to 255."""
        image = self.image
        return self.literal(TAKES_LEVELS) is True or (image is not None and image.dtype == "uint8")

    @property
    def gives_a_scalar(self) -> bool:
        return self.literal(SCALAR) is True and not self.outputs[0].shape

    @property
    def gives_a_decision(self) -> bool:
        """Whether the only output holds whole numbers. An engine's int8 stands for floats."""
        whole = ("bool", "uint8", "int16", "int32", "int64")
        is_whole = len(self.outputs) == 1 and self.outputs[0].dtype in whole
        return is_whole or self.literal(DECISION) is True

    @property
    def lacks_batch_axis(self) -> bool:
        """Whether the outputs surely belong to one picture as they are, as torchvision's do."""
        image = self.image
        if image is None or image.planar_shape[0] not in (1, None):
            return False
        shapes = [shape for shape in self.output_shapes if shape]
        if _are_lists_of_objects(shapes) or self.gives_a_scalar:
            return True
        return image.planar_shape[0] == 1 and any((shape[0] or 1) > 1 for shape in shapes)

    @property
    def other_inputs(self) -> tuple[Tensor, ...]:
        """The inputs besides the picture."""
        return tuple(each for each in self.inputs if each != self.image)

    @property
    def named_classes(self) -> int:
        """How many classes the metadata names."""
        names = self.literal("names")
        return len(names) if isinstance(names, dict | list) else 0

    def literal(self, key: str) -> Any:
        """A metadata value. ONNX holds only strings, so exporters store Python literals."""
        value = self.metadata.get(key)
        try:
            return ast.literal_eval(value) if isinstance(value, str) else value
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return value

    def __str__(self) -> str:
        inputs = ", ".join(map(str, self.inputs))
        outputs = ", ".join(map(str, self.outputs))
        return f"{inputs} -> {outputs}"


def _are_lists_of_objects(shapes: list[tuple[int | None, ...]]) -> bool:
    """Whether these are boxes, scores and classes, for any number of objects."""
    if sorted(map(len, shapes)) != [1, 1, 2]:
        return False
    return set(shapes) <= {(None,), (None, 4), (None, None)}
