"""Finds or makes a model's calibration, as the `calibration` parameter asks."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx

from trt_infer_ros import child
from trt_infer_ros.bags import is_bag
from trt_infer_ros.building.precision.calibrate import calibrate, choose_fp16
from trt_infer_ros.building.precision.calibration import Calibration, input_values
from trt_infer_ros.building.precision.channels import has_these_channels
from trt_infer_ros.building.precision.frames import CalibrationFrames
from trt_infer_ros.building.precision.int8_nodes import int8_nodes, int8_tensors
from trt_infer_ros.building.precision.judge import Judge, on_cpu, results_needed
from trt_infer_ros.building.precision.scales import damaged, propagate
from trt_infer_ros.building.refusal import refuse_build
from trt_infer_ros.cache.entries import CALIBRATIONS
from trt_infer_ros.cache.use import use_given, use_if_cached, use_or_make
from trt_infer_ros.errors import ModelError, SetupError
from trt_infer_ros.images.files import PHOTOS
from trt_infer_ros.images.listing import PICTURE_SUFFIXES
from trt_infer_ros.models.builtin import BUILTINS
from trt_infer_ros.models.heads.external import is_import_path
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.onnx_graph.edit import name_nodes
from trt_infer_ros.settings import BuildSettings

log = logging.getLogger(__name__)

# Part of a cached calibration's key. Raise it whenever the same frames would give other scales.
METHOD_VERSION = 2


class UnfitCalibrationError(ModelError):
    """INT8 would not keep this model's results. FP16 still can."""


def find_calibration(
    proto: onnx.ModelProto, model: Model, model_sha256: str, settings: BuildSettings
) -> Calibration | None:
    """The one that the settings give, else that shipped with a built-in model, else None."""
    builtin = BUILTINS.get(settings.model.lower())
    path = settings.calibration
    if path is None and builtin:
        path = builtin.calibration
    if path is None:
        return None
    if not path.exists():
        raise ModelError(
            f"{path} does not exist.\n"
            "Set calibration to a bag, a folder of pictures, or a TensorRT calibration cache."
        )
    name_nodes(proto)
    # A built-in's file differs with its input size, and in its last bits from machine to machine.
    sha256 = builtin.weights_sha256 if builtin else model_sha256
    if holds_frames(path):
        frames = CalibrationFrames(path, settings.calibration_frames)
        work = partial(calibrate, proto, model, frames, settings.min_agreement)
        tensors = sorted(int8_tensors(proto, int8_nodes(proto)))
        path = _made_once(work, model, sha256, settings, key=(frames.fingerprint, tensors))
    calibration = _fitted(Calibration.read(use_given(path)), proto, sha256)
    _check_preprocessing(calibration, model, is_shipped=settings.calibration is None)
    if settings.min_agreement and not _is_judged(calibration, model, settings.min_agreement):
        calibration = _judged_on_photos(calibration, proto, model, sha256, settings)
    _check_agreement(calibration, settings.min_agreement)
    return calibration


def holds_frames(path: Path) -> bool:
    """Whether `calibration` names frames to calibrate on, and not a cache file."""
    return path.is_dir() or is_bag(path) or path.suffix.lower() in PICTURE_SUFFIXES


def _is_judged(calibration: Calibration, model: Model, floor: float) -> bool:
    """Whether its tally is for this input size, and shows on which side of the floor it is."""
    if calibration.int8_share == 0:  # no layer is left to judge
        return True
    tally = calibration.tally
    if tally is None or calibration.judged_at != model.preprocessing.size:
        return False
    return tally.results >= results_needed(floor)


def _made_once(
    work: Callable[[], Calibration], model: Model, sha256: str, settings: BuildSettings, key: object
) -> Path:
    def make() -> bytes:
        # A child takes its memory with it, but may be unable to import a user's own head.
        if is_import_path(settings.head):
            calibration = work()
        else:
            calibration = child.run_in_child(work, "calibrating")
        return replace(calibration, model=sha256).to_bytes()

    parts = METHOD_VERSION, sha256, model.head.name, model.preprocessing, settings.min_agreement
    digest = hashlib.sha256(repr((*parts, key)).encode()).hexdigest()[:16]
    name = f"{Path(settings.model).stem}-{digest}.cache"
    path = settings.cache / CALIBRATIONS / name
    if settings.allow_build:
        return use_or_make(path, make, settings)
    if use_if_cached(path, settings):
        return path
    cause = (
        f"{path.parent} has no INT8 calibration for this model's file with these frames, this "
        f"preprocessing and a min_agreement of {settings.min_agreement:g}"
    )
    raise refuse_build(cause, settings, None)


def _judged_on_photos(
    calibration: Calibration,
    proto: onnx.ModelProto,
    model: Model,
    sha256: str,
    settings: BuildSettings,
) -> Calibration:
    """Unjudged scales keep their values, and get the FP16 layers that they need."""
    work = partial(_choose_on_photos, proto, model, calibration, settings.min_agreement)
    try:
        path = _made_once(work, model, sha256, settings, calibration.key)
        judged = Calibration.read(path)
        cause = "the model finds too little in the shipped photos"
    except SetupError as error:
        judged = calibration
        cause = str(error).splitlines()[0]
    if not _is_judged(judged, model, settings.min_agreement):
        log.warning(
            "what INT8 loses with %s is not known: %s\n"
            "Set calibration to a bag or a folder of pictures, which measures that.",
            calibration.path,
            cause,
        )
    return replace(judged, path=calibration.path)


def _choose_on_photos(
    proto: onnx.ModelProto, model: Model, calibration: Calibration, floor: float
) -> Calibration:
    frames = list(CalibrationFrames(PHOTOS, 100, only_to_check=True).all())
    judge = Judge(model, on_cpu(proto, model), frames)
    if not judge.can_judge(floor):
        return calibration
    log.info("judging the scales of %s on the shipped photos, once", calibration.path)
    return choose_fp16(proto, model, calibration, judge, frames, floor)


def _fitted(calibration: Calibration, proto: onnx.ModelProto, sha256: str) -> Calibration:
    """With only this model's scales, and any that follow from them; an error for another's."""
    if calibration.model not in (None, sha256):
        raise _wrong_model_error(calibration, "it was made from another ONNX file")
    if not has_these_channels(proto, calibration.gains, calibration.means):
        raise damaged(calibration.path, "its channels are not the model's")
    wanted = int8_tensors(proto, int8_nodes(proto))
    if calibration.preprocessing and not calibration.scales.keys() >= set(wanted):
        raise damaged(calibration.path, "it is cut short, or has lost some of its scales")
    # A cache translated from a Q/DQ model has gaps, which are filled before it is checked.
    filled = propagate(proto, calibration.scales)
    stated = sum(name in calibration.scales for name in wanted)
    missing = [name for name in wanted if name not in filled]
    if missing and (2 * len(missing) > len(wanted) or 4 * stated < len(wanted)):
        cause = f"it has scales for {stated} of this model's {len(wanted)} INT8 tensors"
        raise _wrong_model_error(calibration, f"{cause}, and none for '{missing[0]}'")
    if missing:
        log.warning(
            "%s has no scale for %d tensors, such as '%s': their layers stay in FP16",
            calibration.path,
            len(missing),
            missing[0],
        )
    scales = {name: filled[name] for name in wanted if name in filled}
    return replace(calibration, scales=scales)


def _check_preprocessing(calibration: Calibration, model: Model, *, is_shipped: bool) -> None:
    error = UnfitCalibrationError if is_shipped else ModelError
    for name, value in input_values(model.preprocessing).items():
        stored = (calibration.preprocessing or {}).get(name, value)
        if stored != value:
            raise error(
                f"the calibration cache {calibration.path} was made with {name} {stored}, and "
                f"this run has {value}.\nGive the same {name}, or set calibration to a bag or a "
                "folder of pictures to make a new one."
            )


def _check_agreement(calibration: Calibration, floor: float) -> None:
    if calibration.int8_share == 0:
        raise UnfitCalibrationError(
            f"with any convolution in INT8, this model does not keep min_agreement, {floor:g}, of "
            "its results.\nUse precision:=fp16, or calibrate with a lower min_agreement."
        )
    if calibration.tally and calibration.tally.results and not calibration.tally.holds(floor):
        raise UnfitCalibrationError(
            f"with {calibration.path}, INT8 keeps {calibration.tally}, and min_agreement is "
            f"{floor:g}.\nLower that, or set calibration to a bag or a folder of pictures."
        )


def _wrong_model_error(calibration: Calibration, cause: str) -> ModelError:
    return ModelError(
        f"the calibration cache {calibration.path} belongs to another model: {cause}.\n"
        "Set calibration to a bag or a folder of pictures to make one for this model."
    )
