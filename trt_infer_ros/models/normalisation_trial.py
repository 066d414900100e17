"""Tries the usual normalisations on a detector, with the shipped photos.

A real network is about as sure of a photo with any of 0 to 1, -1 to 1 and ImageNet's, though a
wrong one loses its weaker objects. So the trial confirms a likely one only if no other does better,
and chooses another only by a wide lead. Maps and classifiers have no trial: DeepLab, FastDepth and
ResNet-50 give these photos plausible results with all three.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trt_infer_ros.errors import ModelError, SetupError
from trt_infer_ros.models.heads.base import Certainty
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.normalisation import (
    LEVELS,
    USUAL,
    Normalisation,
    ask_for_normalisation,
)
from trt_infer_ros.models.photos import ASTRONAUT_BOX, photo_frames
from trt_infer_ros.models.trial import Outputs, try_head
from trt_infer_ros.results.detections import overlap
from trt_infer_ros.settings import ModelSettings
from trt_infer_ros.storage import cached

RunPhotos = Callable[[Model], Sequence[Outputs]]

# Differences in the best score of a photo. 0 to 1 costs a YOLO that takes ImageNet's values only
# 0.01 to 0.03 of that, but a third of its objects.
CLEAR_LEAD = 0.25
NEGLIGIBLE = 0.005
TRIAL_VERSION = 2  # part of a cached result's name


class UnknownNormalisationError(ModelError):
    """All is known about `model` but how its input is normalised."""

    def __init__(self, model: Model, finding: str = "") -> None:
        super().__init__(ask_for_normalisation(model.head, finding))
        self.model = model

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return ModelError, (str(self),)


class _Outcome(NamedTuple):
    score: float = 0.0  # each photo's best, on average; 0 without a plausible object
    finds_astronaut: bool = False


def with_tried_normalisation(model: Model, settings: ModelSettings, run: RunPhotos) -> Model:
    """Raises UnknownNormalisationError unless the evidence is clear."""
    if not model.task.has_boxes or settings.mean or settings.std:
        raise UnknownNormalisationError(model)
    return replace(
        _normalised(model, _cached_decision(model, settings, run)),
        certainty=Certainty.KNOWN,
        normalised_by="a trial on two photos",
    )


def _normalised(model: Model, values: Normalisation) -> Model:
    preprocessing = replace(model.preprocessing, mean=values.mean, std=values.std)
    return replace(model, preprocessing=preprocessing)


def _cached_decision(model: Model, settings: ModelSettings, run: RunPhotos) -> Normalisation:
    names = {str(each): each for each in USUAL}

    @cache
    def decide() -> Normalisation:
        return _decide(model, settings, run)

    if file := _cache_file(model, settings, run(model)):
        try:
            return names[cached(file, lambda: str(decide()).encode()).read_text()]
        except SetupError as error:
            if type(error) is not SetupError:  # the trial's own, and not the cache's
                raise
    return decide()


def _cache_file(model: Model, settings: ModelSettings, photos: Sequence[Outputs]) -> Path | None:
    """A model is known by its outputs for the photos, unless those are the same for both."""
    contents = []
    for outputs in photos:
        contents.append(b"".join(values.tobytes() for values in outputs.values()))
    if len(set(contents)) == 1:
        return None
    reading = model.head.name, model.preprocessing, model.certainty, settings.channel_order
    digest = hashlib.sha256(b"".join([repr((TRIAL_VERSION, reading)).encode(), *contents]))
    return settings.cache / "trials" / digest.hexdigest()[:32]


def _decide(model: Model, settings: ModelSettings, run: RunPhotos) -> Normalisation:
    own = model.normalisation
    # To a model that takes 0 to 255 the others are black, so it would find nothing with its own.
    outcomes = {}
    rivals = []  # the scores with the others
    for values in USUAL:
        if values == LEVELS:
            continue
        outcomes[values] = _outcome(model, values, run)
        if values != own:
            rivals.append(outcomes[values].score)
    if outcomes[own].score and _is_confirmed(outcomes[own].score, rivals, model.certainty):
        return own

    outcomes[LEVELS] = _outcome(model, LEVELS, run)
    best, second, *_ = sorted(outcomes, key=lambda each: -outcomes[each].score)
    if not outcomes[best].score:
        raise UnknownNormalisationError(model, "It finds nothing in two ordinary photos.")
    # A wrong input can make a model sure of what is not there, so a high score is not enough.
    lead = outcomes[best].score - outcomes[second].score
    if lead < CLEAR_LEAD or not outcomes[best].finds_astronaut:
        raise UnknownNormalisationError(model, "Two ordinary photos do not show it clearly.")
    if best == LEVELS and not settings.channel_order:
        finding = "It seems to take 0 to 255, and many such models need channel_order:=bgr too."
        raise UnknownNormalisationError(model, finding)
    return best


def _is_confirmed(score: float, rivals: Sequence[float], certainty: Certainty) -> bool:
    if certainty is Certainty.LIKELY:
        return score >= max(rivals) - NEGLIGIBLE
    makes_no_difference = np.allclose(rivals, score, rtol=0, atol=1e-6)
    return bool(makes_no_difference) or score >= max(rivals) + CLEAR_LEAD


def _outcome(model: Model, values: Normalisation, run: RunPhotos) -> _Outcome:
    try:
        photos = run(_normalised(model, values))
    except ModelError:  # a wrong input may overflow
        return _Outcome()
    preprocessing = model.preprocessing
    head = model.head
    trial = try_head(head, preprocessing.size, photos)
    if trial.fault or trial.evidence <= 0:
        return _Outcome()
    with np.errstate(all="ignore"):
        found = [head.decode(outputs, preprocessing.size, 0.0) for outputs in photos]
    boxes = found[0].boxes[found[0].scores > head.score_threshold]
    if trial.in_fractions:
        boxes = boxes * np.tile(preprocessing.size, 2)
    boxes = preprocessing.geometry(photo_frames()[0]).to_source(boxes)
    return _Outcome(
        score=float(np.mean([each.scores.max(initial=0) for each in found])),
        finds_astronaut=bool((overlap(np.array(ASTRONAUT_BOX), boxes) > 0.7).any()),
    )
