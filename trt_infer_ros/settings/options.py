"""All of a node's settings together, under their flat names."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from trt_infer_ros.errors import SettingsError, did_you_mean
from trt_infer_ros.settings import several
from trt_infer_ros.settings.device import Device
from trt_infer_ros.settings.groups import RuntimeSettings
from trt_infer_ros.settings.on_request import RequestSettings
from trt_infer_ros.settings.option import Option, is_blank, options_of, spelling, unknown_option
from trt_infer_ros.settings.recorder import RecorderSettings
from trt_infer_ros.settings.robot import RobotSettings, SecondarySettings
from trt_infer_ros.settings.values import Tiles

SECONDARY = "secondary."
LARGEST_USUAL_BATCH = 8


@dataclass(frozen=True, kw_only=True)
class Settings(
    RecorderSettings, RobotSettings, RuntimeSettings, several.SeveralSettings, RequestSettings
):
    """Every group. Code that needs only one of them asks for that one.

    With `models`, these are the defaults, and `each_model` gives each model's own settings.
    """

    secondary: SecondarySettings = SecondarySettings()  # noqa: RUF009 - it is frozen
    prefixed: Mapping[str, Any] = field(default_factory=dict, hash=False)  # as people.model

    # Only one of several models has these.
    name: str = ""
    own_cameras: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.models:  # the defaults need to agree only with each model's own options
            several.check_names(self.models, OPTIONS)
            return
        for camera, pinned in enumerate(self.camera_devices):
            if camera in self.cameras and pinned.kind != "auto" and pinned not in self.device:
                raise SettingsError(
                    f"camera_devices names {pinned}, which is not among the node's devices.\n"
                    f"Add it, as in device:={pinned}."
                )
        if not self.secondary.model:
            self._refuse_secondary_options()

    def _refuse_secondary_options(self) -> None:
        if given := self.secondary.changed():
            raise SettingsError(
                f"{SECONDARY}{min(given)} has no use alone.\nSet {SECONDARY}model too."
            )

    @property
    def cameras(self) -> Sequence[int]:
        """The places in `image_topics` of the cameras that this model reads."""
        return self.own_cameras or range(len(self.image_topics))

    @property
    def usual_batch(self) -> int:
        regions = 0
        for camera in self.cameras:
            tiles = self.for_camera("tiles", camera) or Tiles()
            regions += tiles.regions
        return min(regions, LARGEST_USUAL_BATCH)

    def is_inherited(self, name: str) -> bool:
        """Whether this is one of several models, and has that option only as their default."""
        return bool(self.name) and f"{self.name}.{name}" not in self.prefixed

    def each_model(self) -> list["Settings"]:
        """The settings of each model, in the order of `models`; without that, just these."""
        if not self.models:
            return [self]
        return [self._of_model(name) for name in self.models]

    def _of_model(self, model: str) -> "Settings":
        own = {}
        for name, value in self.prefixed.items():
            if model_of(name) == model:
                own[unprefixed(name)] = value
        wanted = own.pop("image_topics", self.image_topics)
        cameras = tuple(range(len(self.image_topics)))
        if wanted != self.image_topics:
            cameras = several.find_cameras(model, wanted, self.image_topics)
        changes: dict[str, Any] = {"models": (), "name": model, "own_cameras": cameras}
        priorities = {self.value_of(f"{each}.priority") for each in self.models}
        changes["urgency"] = sorted(priorities).index(self.value_of(f"{model}.priority"))
        count = len(self.image_topics)
        secondary = {}
        for name, value in own.items():
            if name.startswith(SECONDARY):
                secondary[name.removeprefix(SECONDARY)] = value
            else:
                changes[name] = several.for_all_cameras(model, name, value, cameras, count)
        changes["secondary"] = replace(self.secondary, **secondary)
        if not secondary and not self.secondary.model:  # the defaults are for the other models
            changes["secondary"] = SecondarySettings()
        try:
            return replace(self, **changes)
        except SettingsError as error:
            raise SettingsError(f"{model}: {error}") from None

    def on_one_device(self, device: Device) -> "Settings":
        """For a Detector that needs the engine which this model has on `device` in a node."""
        first_camera: dict[str, Any] = {}
        for name in ("rotate", "roi", "tiles"):
            if getattr(self, name):
                first_camera[name] = (self.for_camera(name, self.cameras[0]),)
        without_topics: dict[str, Any] = {
            "own_cameras": (),
            "camera_devices": (),
            "depth_topics": (),
            "ground_frame": None,
            "camera_info_topics": (),
            "tracking": False,
        }
        changes = without_topics | first_camera
        return replace(self, device=(device,), max_batch=self.batch_for(device), **changes)

    def updated(self, values: Mapping[str, Any], prefix: str = "") -> "Settings":
        """A copy with `values` read into it, by their flat names. None and "" are the default."""
        models = self.models
        prefixed = dict(self.prefixed)
        if "models" in values:
            models = read_models(values["models"])
            prefixed = without_models(prefixed, set(self.models) - set(models))
        known = options_for(models)
        own = {}
        for name, value in values.items():
            if name not in known:
                raise refuse_option(name, models)
            if name.startswith(SECONDARY):
                continue
            if name in OPTIONS:
                own[name] = value
            elif is_blank(value):
                prefixed.pop(name, None)
            else:
                prefixed[name] = known[name].read(value)
        changes = self._read(own)
        secondary = self.secondary.updated(values, SECONDARY)
        settings = replace(self, secondary=secondary, prefixed=prefixed, **changes)
        if models:
            settings._check_models()
        return settings

    def _check_models(self) -> None:
        models = self.each_model()
        for camera, topic in enumerate(self.image_topics):
            if not any(camera in model.cameras for model in models):
                raise SettingsError(
                    f"no model reads {topic}.\n"
                    "Add it to a model's image_topics, or take it out of the node's."
                )
        if self.detection_topics and len(models) > 1:
            raise SettingsError(
                "detection_topics would mix the results of all models.\n"
                f"Give it for one model, as in {models[0].name}.detection_topics."
            )
        several.check_result_topics({model.name: model.detection_topics for model in models})
        if not any(model.secondary.model for model in models):
            self._refuse_secondary_options()

    def changed(self) -> dict[str, str]:
        changed = super().changed()
        for name, value in self.secondary.changed().items():
            changed[SECONDARY + name] = value
        if self.models:
            for name, value in self.prefixed.items():
                changed[name] = spelling(value)
        return changed

    def value_of(self, name: str) -> Any:
        """By its flat name. A model's option that is not given has the value of its default."""
        if name in self.prefixed:
            return self.prefixed[name]
        name = unprefixed(name)
        if name.startswith(SECONDARY):
            return getattr(self.secondary, name.removeprefix(SECONDARY))
        return getattr(self, name)


def read_models(value: Any) -> tuple[str, ...]:
    """The names in a value of `models`. Raises SettingsError for one that a model cannot have."""
    models: tuple[str, ...] = OPTIONS["models"].read(value)
    several.check_names(models, OPTIONS)
    return models


def options_for(models: Iterable[str]) -> dict[str, Option]:
    """All options by their flat names, with the prefixed ones of those models."""
    options = dict(OPTIONS)
    for model in models:
        options |= _prefixed_options(model)
    return options


@lru_cache(maxsize=several.MAX_MODELS)
def _prefixed_options(model: str) -> dict[str, Option]:
    options = {}
    for name in PER_MODEL:
        options[f"{model}.{name}"] = replace(OPTIONS[name], name=f"{model}.{name}")
    return options


def model_of(name: str) -> str:
    """The model's name in an option's, as people in people.model; else the empty text."""
    prefix, dot, _ = name.partition(".")
    if not dot or prefix + dot == SECONDARY:
        return ""
    return prefix


def unprefixed(name: str) -> str:
    """An option's name without its model's."""
    if name in OPTIONS:
        return name
    return name.partition(".")[2]


def without_models(values: Mapping[str, Any], models: Collection[str]) -> dict[str, Any]:
    """`values`, by their flat names, without the options of those models."""
    return {name: value for name, value in values.items() if model_of(name) not in models}


def refuse_option(name: str, models: Sequence[str]) -> SettingsError:
    """The error for a name that is not in `options_for(models)`."""
    model, _, rest = name.partition(".")
    if name in models:
        return SettingsError(
            f"{name} is a model's name, and has no value of its own.\n"
            f"Give its file as {name}.model."
        )
    if model in models and rest in several.NODE_ONLY:
        return SettingsError(
            f"{name} cannot differ between models.\nGive it once, as {rest}, for all of them."
        )
    if model in models:
        return unknown_option(rest, PER_MODEL, prefix=f"{model}.")
    if rest in OPTIONS and model != "secondary" and model.isidentifier():
        return SettingsError(
            f"{name} is for a model that is not in models.{did_you_mean(model, models)}\n"
            f"Add {model} to models, or correct it."
        )
    return unknown_option(name, options_for(models))


def _all_options() -> dict[str, Option]:
    options = options_of(Settings)
    not_for_classifiers = ("prompts", "iou_threshold", "max_detections", "class_thresholds")
    for name, option in options_of(SecondarySettings).items():
        if name not in not_for_classifiers:
            options[SECONDARY + name] = replace(option, name=SECONDARY + name, group="secondary")
    return options


OPTIONS = _all_options()
# The options that each of several models may have for itself.
PER_MODEL = tuple(name for name in OPTIONS if name not in several.NODE_ONLY)
# A running node applies a change of these at once.
LIVE = (
    "prompts",
    "score_threshold",
    "iou_threshold",
    "classes",
    "class_thresholds",
    "roi",
    "disabled_topics",
    "max_rate_hz",
    "deadline_ms",
    "max_age_ms",
    "stale_timeout_s",
    "on_demand",
    "look_timeout_s",
    "force_model",
)
# For a change of these, it loads a new model while the old one keeps running.
RELOADING = (
    *(name for name, option in OPTIONS.items() if option.group == "model"),
    "max_detections",
    "precision",
    "calibration",
)
# A change of these outlasts a respawn.
KEPT = tuple(name for name in LIVE + RELOADING if name != "force_model")
