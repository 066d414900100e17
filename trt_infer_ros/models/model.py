"""Everything that is known about a model apart from how it runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from trt_infer_ros.errors import InferenceError, ModelError, SettingsError
from trt_infer_ros.images.geometry import Geometry
from trt_infer_ros.images.preprocessing import Preprocessing
from trt_infer_ros.models.heads import head_for
from trt_infer_ros.models.heads.base import Certainty, Head
from trt_infer_ros.models.heads.owlvit import OwlVit
from trt_infer_ros.models.heads.shapes import may_be
from trt_infer_ros.models.heads.ultralytics import filled_places
from trt_infer_ros.models.labels import class_names, count_classes, read_labels
from trt_infer_ros.models.normalisation import Normalisation, find_normalisation
from trt_infer_ros.models.prompts import EXAMPLE_PROMPTS, check_prompts, prompt_vectors
from trt_infer_ros.models.signature import LOWEST_SCORE, Signature, Tensor
from trt_infer_ros.models.tasks import ResultTopic, Task, task_named
from trt_infer_ros.models.tasks.selection import Selection, wanted_classes
from trt_infer_ros.settings import ModelSettings, Settings
from trt_infer_ros.settings.groups import PREPROCESSING_OPTIONS
from trt_infer_ros.settings.values import MOST_PROMPTS


@dataclass(frozen=True, kw_only=True)
class Model:
    """How frames go into a model, and how its outputs become results. It never changes."""

    input: Tensor
    head: Head
    preprocessing: Preprocessing
    names: tuple[str, ...]
    counted: bool = True  # false where `names` are only the indices that are allowed
    constants: Mapping[str, np.ndarray] = field(default_factory=dict, compare=False)
    batched: bool = True  # false where the outputs have no batch axis, and so hold one frame
    most_frames: int | None = None  # in one batch, where the export cannot take any number
    lowest_score: float = 0.0  # the export itself drops the boxes that score less
    boxes_in_fractions: bool = False  # of the input's size, though the head expects pixels
    scale_unknown: bool = False  # the photos gave no box, so each one must show its own scale
    certainty: Certainty = Certainty.KNOWN  # of its mean and std. A proven model's are known
    normalised_by: str | None = None  # what told them, if neither the family nor the user did
    warnings: tuple[str, ...] = ()  # about this reading, for the user

    @classmethod
    def describe(
        cls, signature: Signature, settings: ModelSettings, head: Head | None = None
    ) -> "Model":
        """Recognises a model by its shapes. What the settings state wins over the family's own."""
        image = image_input(signature)
        head = head or head_for(signature, settings)
        if head.num_classes == 1:
            head = head.with_names(_count_names(signature, settings))
        evidence = find_normalisation(signature, settings, head)
        preprocessing = _preprocessing(signature, settings, head, evidence.values)
        batched = head.batched and not signature.lacks_batch_axis
        lowest_score = signature.literal(LOWEST_SCORE)
        task = task_named(head.task)
        names: tuple[str, ...] = ()
        count = 0
        if task.has_classes and not isinstance(head, OwlVit):
            count = head.num_classes
            if not count and settings.labels:
                count = count_classes(settings.labels)
            names = class_names(signature, settings.labels, count or task.uncounted_classes)
        model = cls(
            input=image,
            head=head,
            preprocessing=preprocessing,
            names=head.all_names(names),
            counted=count > 0,
            constants=constant_inputs(signature, head, preprocessing.size),
            batched=batched,
            most_frames=filled_places(signature) if batched else 1,
            lowest_score=lowest_score if isinstance(lowest_score, float) else 0.0,
            certainty=evidence.certainty,
            normalised_by=evidence.source,
        )
        if model.takes_prompts:
            model = model._with_prompts(settings.prompts or EXAMPLE_PROMPTS, settings)
        model.selection(settings)  # a misspelt class fails now, not after the engine is built
        return model

    @property
    def task(self) -> Task:
        return task_named(self.head.task)

    @property
    def takes_prompts(self) -> bool:
        """Whether its classes are the user's words, which may change while it runs."""
        return isinstance(self.head, OwlVit)

    @property
    def most_classes(self) -> int:
        """How many a selection of this model can have."""
        return MOST_PROMPTS if self.takes_prompts else len(self.names)

    def _with_prompts(self, prompts: tuple[str, ...], settings: ModelSettings) -> "Model":
        if settings.labels:
            raise SettingsError("this model's prompts name its classes.\nLeave labels out.")
        head = OwlVit(prompt_vectors(prompts, settings.cache))
        return replace(self, head=head, names=prompts, counted=True)

    @property
    def normalisation(self) -> Normalisation:
        return Normalisation(self.preprocessing.mean, self.preprocessing.std)

    @property
    def found_options(self) -> dict[str, str]:
        """`mean` and `std`, where they were told by something that an engine would not show."""
        return self.normalisation.as_options() if self.normalised_by else {}

    def __str__(self) -> str:
        width, height = self.preprocessing.size
        resize = self.preprocessing.resize
        classes = ""
        if self.names:
            count = len(self.names) if self.counted else "unnamed"
            classes = f"{count} classes, "
        return f"{self.head.name} head, {classes}input {width}x{height}, {resize}"

    def check(self, settings: Settings) -> None:
        """Raises SettingsError unless it can give results with these settings."""
        check_prompts(settings, takes_prompts=self.takes_prompts)
        names = (self.selection(settings).model or self).names
        if self.takes_prompts:
            wanted_classes(settings.secondary.classes, names, "secondary.classes")

    def selection(self, settings: ModelSettings) -> Selection:
        """The prompts, thresholds and classes of the settings, with its own as the defaults."""
        if self.takes_prompts and settings.prompts not in ((), self.names):
            return self._with_prompts(settings.prompts, settings).selection(settings)
        score = settings.score_threshold
        if score is None:
            score = self.head.score_threshold
        iou = settings.iou_threshold
        if iou is None or not self.task.has_boxes:
            iou = self.head.iou_threshold
        return Selection(
            score_threshold=score,
            by_class=self._class_thresholds(settings, score),
            iou_threshold=iou,
            max_detections=settings.max_detections,
            wanted=wanted_classes(settings.classes, self.names),
            model=self if self.takes_prompts else None,
        )

    def _class_thresholds(self, settings: ModelSettings, default: float) -> np.ndarray | None:
        if not settings.class_thresholds:
            return None
        if not self.task.has_candidates:
            raise SettingsError(
                "class_thresholds is for objects and classifiers.\nUse score_threshold and classes."
            )
        thresholds = np.full(len(self.names), default, np.float32)
        for name, threshold in settings.class_thresholds:
            thresholds[wanted_classes([name], self.names, "class_thresholds")] = threshold
        return thresholds

    def topics(self, class_id_format: str = "name") -> Sequence[ResultTopic]:
        """Where its results go, with each class as its name or as its index."""
        return self.task.topics(self, self.class_ids(class_id_format))

    def class_ids(self, class_id_format: str) -> Sequence[str]:
        """What to publish for each class: its name, or its index."""
        if class_id_format == "name":
            return self.names
        return [str(index) for index in range(len(self.names))]

    def threshold_warning(self, settings: ModelSettings) -> str | None:
        """What to tell a user who asks for weaker boxes than the export lets through."""
        asked = {}
        for name, threshold in settings.class_thresholds:
            asked[f"the threshold of {name}"] = threshold
        if settings.score_threshold is not None:
            asked["score_threshold"] = settings.score_threshold
        if not asked:
            return None
        name = min(asked, key=asked.__getitem__)
        if asked[name] >= self.lowest_score:
            return None
        return (
            f"{name} is {asked[name]:g}, but the model itself drops boxes "
            f"that score under {self.lowest_score:g}.\n"
            "Export it with a lower threshold, or without suppression."
        )

    def feed(self, batch: np.ndarray, signature: Signature) -> dict[str, np.ndarray]:
        """The ONNX graph's inputs, from float32 [frames, planes, height, width]."""
        others = {}
        for tensor in signature.other_inputs:
            if tensor.name in self.constants:
                frames = tensor.shape[0] or len(batch)
                others[tensor.name] = np.stack([self.constants[tensor.name]] * frames)
        if self.input.dtype == "uint8":
            batch = np.rint(batch)
        if self.input.is_channels_last:
            batch = batch.transpose(0, 2, 3, 1)
        if len(self.input.shape) == 3:
            batch = batch[0]
        return {self.input.name: np.ascontiguousarray(batch, self.input.dtype)} | others

    def frame_outputs(self, outputs: Mapping[str, np.ndarray], index: int) -> dict[str, np.ndarray]:
        """One frame's part of the ONNX graph's outputs."""
        frame = {}
        for name, values in outputs.items():
            if self.batched:
                values = values[index]
            frame[name] = np.atleast_1d(values)
        return frame

    def postprocess(
        self, outputs: Mapping[str, np.ndarray], geometry: Geometry, selection: Selection
    ) -> Any:
        """One region's raw outputs as its task's result, on the CPU; or an InferenceError."""
        if self.task.takes_floats:
            outputs = {name: each.astype(np.float32, copy=False) for name, each in outputs.items()}
        try:
            return self.task.decode(selection.model or self, outputs, geometry, selection)
        except InferenceError as error:
            return error


def _count_names(signature: Signature, settings: ModelSettings) -> int:
    """How many classes the label file names, or else the metadata."""
    if settings.labels:
        return len(read_labels(settings.labels))
    return signature.named_classes


def image_input(signature: Signature) -> Tensor:
    """The input that takes the picture. Raises ModelError if there is no usable one."""
    image = signature.image
    if image is None:
        raise ModelError(
            f"the model must take one picture, in colour or grey: {signature}.\n"
            "Export it with one input of [batch, 3, height, width]."
        )
    if image.dtype not in ("float32", "float16", "int8", "uint8"):
        raise ModelError(f"the model's input is {image}.\nExport it with a floating-point input.")
    return image


def _preprocessing(
    signature: Signature, settings: ModelSettings, head: Head, told: Normalisation | None
) -> Preprocessing:
    image = image_input(signature)
    wanted = replace(
        head.preprocessing, size=input_size(signature, settings, head.preprocessing.size)
    )
    if told:
        wanted = replace(wanted, mean=told.mean, std=told.std)
    for name in PREPROCESSING_OPTIONS:
        stated = getattr(settings, name)
        if stated is not None:
            wanted = replace(wanted, **{name: stated})
    if signature.takes_levels:
        if settings.mean or settings.std:
            raise SettingsError(
                "this model takes uint8, which it normalises itself.\nLeave mean and std out."
            )
        wanted = replace(wanted, mean=(0.0,) * 3, std=(1 / 255,) * 3)
    if image.planar_shape[1] == 1 or signature.literal("channels") == 1:
        wanted = replace(wanted, channel_order="grey")
    return wanted


def constant_inputs(
    signature: Signature, head: Head, size: tuple[int, int]
) -> dict[str, np.ndarray]:
    """One frame's value for each input besides the image, in that input's type."""
    values = head.constant_inputs(size)
    constants = {}
    for tensor in signature.other_inputs:
        if tensor.name not in values or not may_be(tensor, *values[tensor.name].shape):
            raise ModelError(
                f"the head '{head.name}' has no value for the model's input {tensor}.\n"
                "Export it with the image as its only input, or add a head as docs/models.md shows."
            )
        constants[tensor.name] = values[tensor.name].astype(tensor.dtype)
    return constants


def input_size(
    signature: Signature, settings: ModelSettings, default: tuple[int, int]
) -> tuple[int, int]:
    """Width and height: the model's own, else the user's, else the size it was exported at."""
    _, _, height, width = image_input(signature).planar_shape
    match signature.literal("imgsz"):
        case [int(rows), int(columns)]:
            default = (columns, rows)
    wanted = settings.input_size or default
    size = (width or wanted[0], height or wanted[1])
    if settings.input_size not in (None, size):
        raise SettingsError(
            f"input_size is {wanted[0]}x{wanted[1]}, but the model is fixed at "
            f"{size[0]}x{size[1]}.\nLeave input_size out, or export the model with dynamic axes."
        )
    stride = signature.literal("stride")
    if isinstance(stride, int) and stride > 0 and (size[0] % stride or size[1] % stride):
        raise SettingsError(
            f"input_size is {size[0]}x{size[1]}, and the model's stride is {stride}.\n"
            f"Make both sides multiples of {stride}."
        )
    return size
