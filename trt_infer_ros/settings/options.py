"""All of a node's settings together, under their flat names."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.settings.groups import RuntimeSettings
from trt_infer_ros.settings.option import Option as Option
from trt_infer_ros.settings.option import OptionGroup, options_of, unknown_option
from trt_infer_ros.settings.robot import RobotSettings, SecondarySettings
from trt_infer_ros.settings.values import Tiles

SECONDARY = "secondary."


@dataclass(frozen=True, kw_only=True)
class Settings(RobotSettings, RuntimeSettings):
    """Every group. Code that needs only one of them asks for that one."""

    secondary: SecondarySettings = SecondarySettings()  # noqa: RUF009 - it is frozen

    def __post_init__(self) -> None:
        super().__post_init__()
        for pinned in self.camera_devices:
            if pinned.kind != "auto" and pinned not in self.device:
                raise SettingsError(
                    f"camera_devices names {pinned}, which is not among the node's devices.\n"
                    f"Add it, as in device:={pinned}."
                )
        if not self.secondary.model and (given := self.secondary.changed()):
            raise SettingsError(
                f"{SECONDARY}{min(given)} has no use alone.\nSet {SECONDARY}model too."
            )

    @property
    def usual_batch(self) -> int:
        tiles = (self.for_camera("tiles", n) or Tiles() for n in range(len(self.image_topics)))
        return min(sum(each.regions for each in tiles), 8)

    def updated(self, values: Mapping[str, Any], prefix: str = "") -> "Settings":
        second = {name: value for name, value in values.items() if name.startswith(SECONDARY)}
        for name in (name for name in values if not prefix and name not in OPTIONS):
            raise unknown_option(name, OPTIONS)
        first = OptionGroup.updated(
            self, {n: v for n, v in values.items() if n not in second}, prefix
        )
        return replace(first, secondary=self.secondary.updated(second, SECONDARY))

    def changed(self) -> dict[str, str]:
        second = self.secondary.changed().items()
        return super().changed() | {SECONDARY + name: value for name, value in second}

    def value_of(self, name: str) -> Any:
        """By its flat name."""
        group = self.secondary if name.startswith(SECONDARY) else self
        return getattr(group, name.removeprefix(SECONDARY))


_NOT_FOR_CLASSIFIERS = "iou_threshold", "max_detections", "class_thresholds"
OPTIONS = options_of(Settings) | {
    SECONDARY + name: replace(option, name=SECONDARY + name, group="secondary")
    for name, option in options_of(SecondarySettings).items()
    if name not in _NOT_FOR_CLASSIFIERS
}
# A running node applies a change of these at once.
LIVE = (
    "score_threshold",
    "iou_threshold",
    "classes",
    "class_thresholds",
    "roi",
    "disabled_topics",
    "max_rate_hz",
    "max_age_ms",
    "stale_timeout_s",
)
# For a change of these, it loads a new model while the old one keeps running.
RELOADING = (
    *(name for name, option in OPTIONS.items() if option.group == "model"),
    *("max_detections", "precision", "calibration"),
)
