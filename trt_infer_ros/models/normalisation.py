"""What tells how a model's input is normalised, short of running it. It is never guessed."""

from pathlib import Path
from typing import NamedTuple

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.images.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from trt_infer_ros.models.builtin import BUILTINS
from trt_infer_ros.models.heads import HEADS, RtDetr, RtDetrHf, name_of
from trt_infer_ros.models.heads.base import Certainty, Head
from trt_infer_ros.models.signature import Signature
from trt_infer_ros.settings import ModelSettings

_ULTRALYTICS_TASKS = ("detect", "segment", "pose", "obb", "classify", "semantic", "depth")


class Normalisation(NamedTuple):
    """A mean and a deviation for each plane, on a scale where white is 1."""

    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    def as_options(self) -> dict[str, str]:
        """The values of the options `mean` and `std`."""
        return {"mean": _spelt(self.mean), "std": _spelt(self.std)}

    def __str__(self) -> str:
        return f"mean:={_spelt(self.mean)} std:={_spelt(self.std)}"


def _spelt(values: tuple[float, float, float]) -> str:
    if len(set(values)) == 1:
        return f"{values[0]:.8g}"
    return ",".join(f"{value:.8g}" for value in values)


UNIT = Normalisation((0.0, 0.0, 0.0), (1.0, 1.0, 1.0))
IMAGENET = Normalisation(IMAGENET_MEAN, IMAGENET_STD)
SIGNED = Normalisation((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
LEVELS = Normalisation((0.0, 0.0, 0.0), (0.00392157, 0.00392157, 0.00392157))
USUAL = {
    UNIT: "0 to 1, as for YOLO, RT-DETR, D-FINE and FastDepth",
    IMAGENET: "ImageNet's, as for torchvision, SegFormer, Depth Anything and DEIMv2 S to X",
    SIGNED: "-1 to 1, as for TensorFlow's DeepLab and MobileNet",
    LEVELS: "0 to 255, as for YOLOX",
}


class Evidence(NamedTuple):
    """How sure the normalisation is. Without `values`, it is the head's own or the user's."""

    certainty: Certainty
    values: Normalisation | None = None
    source: str | None = None  # of those values, for the log


def find_normalisation(signature: Signature, settings: ModelSettings, head: Head) -> Evidence:
    """From the family, the settings or the metadata."""
    is_users_head = name_of(head) not in HEADS
    if is_users_head or _is_ultralytics(signature, head) or signature.takes_levels:
        return Evidence(Certainty.KNOWN)
    if head.normalisation is Certainty.KNOWN or _is_given(settings, head):
        return Evidence(Certainty.KNOWN)
    if stored := _in_metadata(signature):
        return Evidence(Certainty.KNOWN, stored, "its metadata")
    if _is_builtin(settings.model):
        return Evidence(Certainty.KNOWN, IMAGENET, "its publisher")
    certainty = head.normalisation_by_backbone(signature)
    if certainty is Certainty.KNOWN:
        own = Normalisation(head.preprocessing.mean, head.preprocessing.std)
        return Evidence(certainty, own, "its backbone")
    if settings.mean or settings.std:  # the other half would be a guess
        return Evidence(Certainty.UNKNOWN)
    return Evidence(certainty)


def _is_ultralytics(signature: Signature, head: Head) -> bool:
    """Other exporters name a task too, and only they write RT-DETR's own tensors."""
    has_its_task = signature.metadata.get("task") in _ULTRALYTICS_TASKS
    return has_its_task and not isinstance(head, RtDetr | RtDetrHf)


def _is_given(settings: ModelSettings, head: Head) -> bool:
    """A `std` for 0 to 1 or for 0 to 255 needs no `mean`, where the head has none."""
    if not settings.std:
        return False
    is_range = all(value == 1 or abs(255 * value - 1) < 0.01 for value in settings.std)
    return bool(settings.mean) or (is_range and not any(head.preprocessing.mean))


def _in_metadata(signature: Signature) -> Normalisation | None:
    """The keys `mean` and `std`, if both hold what those options accept."""
    try:
        stored = ModelSettings.parse({key: signature.literal(key) for key in ("mean", "std")})
    except SettingsError:
        return None
    if stored.mean and stored.std:
        return Normalisation(stored.mean, stored.std)
    return None


def _is_builtin(model: str) -> bool:
    """By its name, or by that of its ONNX file or engine in the cache."""
    file = Path(model).name
    return model.lower() in BUILTINS or any(each.has_made(file) for each in BUILTINS.values())


def ask_for_normalisation(head: Head, finding: str = "") -> str:
    """The cause and the fix. `finding` is a sentence about the trial, if there was one."""
    lines = [
        f"nothing tells how this model's input is normalised. {finding}".rstrip(),
        "Set mean and std to those that it was trained with. The usual ones are:",
    ]
    for values, meaning in USUAL.items():
        lines.append(f"  {values} ({meaning})")
    if head.name == "classification":
        lines.append("For secondary.model, they are secondary.mean and secondary.std.")
    return "\n".join(lines)
