"""Proves a model when it loads, by running two of the shipped photos through it.

Shapes and metadata often fit several families, and a wrong head gives wrong boxes without an
error. The values decide between such heads, and refuse one that cannot be right.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trt_infer_ros.errors import ModelError
from trt_infer_ros.images.preprocessing import Preprocessing
from trt_infer_ros.models import yolox_warnings
from trt_infer_ros.models.heads import (
    RAW_ADVICE,
    AmbiguousHeadError,
    Classification,
    Torchvision,
    YoloV5,
    YoloV8Transposed,
    YoloX,
    YoloXDecoded,
    YoloXMaps,
    fitting_heads,
    head_choices,
    head_for,
    name_of,
)
from trt_infer_ros.models.heads.base import Certainty, Head
from trt_infer_ros.models.labels import BACKGROUNDS
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.normalisation_trial import with_tried_normalisation
from trt_infer_ros.models.photos import photo_inputs
from trt_infer_ros.models.signature import Signature
from trt_infer_ros.models.trial import Outputs, Trial, describe_values, try_head
from trt_infer_ros.settings import ModelSettings

# Runs a model on one frame's input, float32 [channels, height, width], and gives its raw outputs.
Run = Callable[[Model, np.ndarray], Mapping[str, np.ndarray]]


def needs_values(signature: Signature, settings: ModelSettings) -> bool:
    """Whether the head cannot be chosen without running the model."""
    try:
        head_for(signature, settings)
    except ModelError as error:
        return isinstance(error, AmbiguousHeadError)
    return not settings.head and bool(_heads_with_value_check(signature))


def prove_model(signature: Signature, settings: ModelSettings, run: Run) -> Model:
    """The model, read by a head that its outputs confirm. Its `warnings` are to be logged."""
    trials = _Trials(signature, settings, run)
    head: Head | None = None
    ambiguity = None
    try:
        head = head_for(signature, settings)
    except AmbiguousHeadError as error:
        ambiguity = error
    shown = [each for each in _heads_with_value_check(signature) if trials.shows(each)]
    if len(shown) == 1 and not settings.head and (head is None or trials.of(head).fault):
        head = shown[0]
    if head is None:
        assert ambiguity
        for candidate in _heads_with_value_check(signature):
            if warning := trials.yolox_warning(candidate):
                raise ModelError(warning)
        raise trials.refusal(str(ambiguity).splitlines()[0], ambiguity.fix)
    trial = trials.of(head, must_run=True)
    if trial.fault:
        raise trials.refusal(f"the head '{head.name}' misreads this model: {trial.fault}.")
    model = Model.describe(signature, settings, head.with_values(trials.photos(head)))
    if model.certainty is not Certainty.KNOWN:
        model = with_tried_normalisation(model, settings, trials.run_photos)
        trial = try_head(head, model.preprocessing.size, trials.run_photos(model))

    return replace(
        model,
        boxes_in_fractions=trial.in_fractions,
        scale_unknown=trial.scale_unknown,
        warnings=_warnings(model, settings, head, shown, trial),
    )


def _warnings(
    model: Model, settings: ModelSettings, head: Head, shown: list[Head], trial: Trial
) -> tuple[str, ...]:
    """The warnings about reading the model with `head`. `shown` are those that its values show."""
    warnings = []
    if shown and head not in shown and settings.head:
        warnings.append(
            f"the model's values are those of head:={name_of(shown[0])}, not {head.name}.\n"
            "Leave head out, or check the boxes with 'trt-infer detect'."
        )
    elif head in shown and not settings.head and not trial.objects:
        warnings.append(
            f"the model is read as {head.name} by its values, but it finds nothing in two ordinary "
            "photos, so its preprocessing is unconfirmed.\nCheck it with 'trt-infer detect', and "
            f"set head:={head.name} to silence this."
        )
    first = model.names[0] if model.names else ""
    if isinstance(head, Torchvision) and first.strip("_").lower() not in (*BACKGROUNDS, "0"):
        warnings.append(
            f"torchvision's class 0 is the background, but it is named {first!r}, so every name "
            "may be one place off.\nUnless the model was trained without one, put 'background' "
            "first in labels."
        )
    return tuple(warnings)


def _heads_with_value_check(signature: Signature) -> list[Head]:
    """The heads that fit the shapes, and that can recognise their family by its values."""
    heads = list(fitting_heads(signature).values())
    if any(head.is_certain(signature) for head in heads):  # at an open size, any table fits YOLOX
        heads = [head for head in heads if not isinstance(head, YoloX | YoloXMaps)]
    return [head for head in heads if type(head).is_shown_by is not Head.is_shown_by]


class _NotANumberError(ModelError):
    """Most of the model's output for a photo is not finite."""


def _finite(outputs: Mapping[str, np.ndarray]) -> Outputs:
    """A few values that overflow are left to each frame's own check, which knows if they count."""
    finite = {}
    for name, values in outputs.items():
        floats = values.astype(np.float32)
        if 2 * np.isfinite(floats).sum() < floats.size:
            raise _NotANumberError(
                "the model's output for an ordinary photo is not a number.\n"
                "If it overflows in FP16 or INT8, use precision:=fp32; otherwise export it again."
            )
        finite[name] = np.nan_to_num(floats, posinf=0, neginf=0)
    return finite


class _Rank(NamedTuple):
    """How well a head passes its trial. An earlier field counts for more."""

    has_few_objects: bool
    is_shown: bool
    finds_objects: bool


class _Trials:
    """Tries heads on one model. Those that preprocess alike share its outputs."""

    def __init__(self, signature: Signature, settings: ModelSettings, run: Run) -> None:
        # Heads differ in their number of classes, so the names would fit only one of them.
        metadata = dict(signature.metadata)
        metadata.pop("names", None)
        self._signature = signature
        self._unnamed = replace(signature, metadata=metadata)
        self._settings = replace(settings, labels=None, classes=(), class_thresholds=())
        self._run = run
        self._outputs: dict[Preprocessing, list[Outputs]] = {}

    def of(self, head: Head, *, must_run: bool = False) -> Trial:
        """The trial of one head. With `must_run`, a model that cannot run is an error."""
        try:
            model = Model.describe(self._unnamed, self._settings, head)
        except ModelError as error:  # the model has an input for which this head has no value
            if must_run:
                raise
            return Trial(fault=str(error))
        try:
            photos = self.run_photos(model)
        except _NotANumberError:
            # YOLOX's input is 255 times the usual one, which may overflow another family's model.
            if must_run or not isinstance(head, YoloXDecoded | YoloXMaps):
                raise
            return Trial(fault="its output is not a number")
        return try_head(head, model.preprocessing.size, photos)

    def run_photos(self, model: Model) -> list[Outputs]:
        """The model's outputs for each photo. It runs once for each preprocessing."""
        if model.preprocessing not in self._outputs:
            inputs = photo_inputs(model.preprocessing)
            self._outputs[model.preprocessing] = [_finite(self._run(model, x)) for x in inputs]
        return self._outputs[model.preprocessing]

    def photos(self, head: Head) -> list[Outputs]:
        """The outputs that `of` has tried this head on."""
        return self._outputs[Model.describe(self._unnamed, self._settings, head).preprocessing]

    def shows(self, head: Head) -> bool:
        """Whether the values show this head, and no other as well."""
        return self.of(head).shown and not self._rivals(head) and not self.yolox_warning(head)

    def yolox_warning(self, head: Head) -> str | None:
        """Why a model with YOLOX's values is not read as one, and the fix."""
        if not isinstance(head, YoloX | YoloXMaps) or self._signature.other_inputs:
            return None
        is_shown = self.of(head).shown
        model = Model.describe(self._unnamed, self._settings, head)
        if not (self._settings.mean or self._settings.std or self._signature.takes_levels):
            # The usual YOLO input, whose outputs the trials of other heads share.
            usual = replace(model.preprocessing, resize="letterbox", std=(1.0, 1.0, 1.0))
            if usual.channel_order == "bgr":
                usual = replace(usual, channel_order="rgb")
            in_units = self.run_photos(replace(model, preprocessing=usual))
            if not is_shown:
                if all(map(head.is_shown_by, in_units)):
                    return yolox_warnings.OTHER_INPUT
                return None
            if not yolox_warnings.takes_levels(head, self.photos(head), in_units):
                return yolox_warnings.OTHER_INPUT
        size = model.preprocessing.size
        if is_shown and not yolox_warnings.has_its_grids(head, size, self.photos(head)):
            return yolox_warnings.OTHER_GRIDS
        return None

    def _rivals(self, head: Head) -> list[Head]:
        """The heads that take its first class for an objectness, and then see objects too."""
        if not isinstance(head, YoloV8Transposed) or not self.of(head).shown:
            return []

        def peak(each: Head) -> float:
            return max(float(x[head.output][:, 4].max()) for x in self.photos(each))

        rivals: list[Head] = []
        for other in fitting_heads(self._signature).values():
            if not isinstance(other, YoloV5):
                continue
            trial = self.of(other)
            if trial.fault or trial.evidence < 0:
                continue
            # One that finds nothing counts if that channel is high only with its preprocessing.
            if trial.evidence > 0 or peak(other) > 0.5 > 5 * peak(head):
                rivals.append(other)
        return rivals

    def _best_heads(self, *, allow_many_objects: bool) -> list[str]:
        """The names of the heads that pass their trials best."""
        checkable = _heads_with_value_check(self._signature)
        rivals: list[Head] = []
        for head in checkable:
            rivals += self._rivals(head)
        ranks = {}
        for name, head in fitting_heads(self._signature).items():
            trial = self.of(head)
            if trial.fault or (trial.evidence < 0 and not allow_many_objects):
                continue
            if head in checkable and not trial.shown and not isinstance(head, YoloX):
                continue
            ranks[name] = _Rank(
                has_few_objects=trial.evidence >= 0,
                is_shown=trial.shown or head in rivals,
                finds_objects=bool(rivals) or trial.evidence > 0,
            )
        best = max(ranks.values(), default=None)
        return [name for name, rank in ranks.items() if rank == best]

    def refusal(self, cause: str, advise: Callable[[list[str]], str] | None = None) -> ModelError:
        """The error, with what the outputs look like and the heads that pass."""
        passing = self._best_heads(allow_many_objects=advise is not None)
        if len(passing) > 1:
            cause += " Two ordinary photos could not tell the heads apart."
        if photos := next(iter(self._outputs.values()), None):
            cause += f" For a photo, {describe_values(photos[0])}."
        if not passing and Classification.read(self._signature):
            fix = RAW_ADVICE
        elif not passing:
            fix = (
                "No known head reads it. Export it plainly, with only boxes and the scores of "
                "objects, or add a head as docs/models.md shows."
            )
        elif advise:
            fix = advise(passing)
        else:
            fix = f"Its values fit {head_choices(passing)}."
        return ModelError(f"{cause}\n{fix}")
