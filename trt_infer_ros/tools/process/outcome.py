"""How a recording went, with the counts that the node has on /diagnostics, by the same names."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from trt_infer_ros.pipeline import Pipeline
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.steps.spatial.locator import Locator
from trt_infer_ros.telemetry.stats import CameraStats

Counts = dict[str, int]


@dataclass
class ModelOutcome:
    """How a recording went for a model that has a name."""

    frames: int = 0
    skipped: int = 0
    cameras: dict[str, Counts] = field(default_factory=dict)
    secondary: Counts = field(default_factory=dict)


@dataclass
class Outcome:
    """How a recording went. With `models`, each has its own `cameras` and `secondary`."""

    frames: int = 0  # that have a result of any model
    skipped: int = 0  # that have none
    seconds: float = 0.0  # once the models were loaded
    warnings: list[str] = field(default_factory=list)
    cameras: dict[str, Counts] = field(default_factory=dict)  # by topic, with their 3D counts
    devices: dict[str, Counts] = field(default_factory=dict)
    secondary: Counts = field(default_factory=dict)  # empty without a second stage
    models: dict[str, ModelOutcome] = field(default_factory=dict)

    @classmethod
    def from_json(cls, document: Any) -> "Outcome":
        """Raises TypeError or KeyError for a document of another shape."""
        outcome = cls(**document)
        models = document.get("models", {})
        if not isinstance(document["frames"], int) or not isinstance(models, dict):
            raise TypeError("the frames are not counted")
        outcome.models = {name: ModelOutcome(**own) for name, own in models.items()}
        return outcome

    def as_json(self) -> dict[str, Any]:
        document = asdict(self)
        if not self.models:
            del document["models"]
        return document

    def count_model(self, pipeline: Pipeline, lane: Lane, locators: Mapping[int, Locator]) -> None:
        """Takes one model's counts, once the last frame is done."""
        own = ModelOutcome()
        for camera, stats in lane.stats.items():
            counts = _camera_counts(stats)
            own.frames += counts["published"]
            own.skipped += counts["received"] - counts["published"]
            if locator := locators.get(camera):
                counts |= locator.counts
                self._warn_of_missing_3d(lane.name, counts)
            own.cameras[stats.arrivals.topic] = counts
        if second := pipeline.second_stage_of(lane):
            own.secondary = {"crops": second.crops, "crops_over_cap": second.over_cap}
        if lane.name:
            self.models[lane.name] = own
        else:
            self.cameras = own.cameras
            self.secondary = own.secondary

    def count_devices(self, pipeline: Pipeline) -> None:
        for lane in pipeline.all_lanes:
            for worker in lane.workers:
                name = f"{lane.name} {worker.name}".lstrip()
                self.devices[name] = {"batches": worker.batches, "frames": worker.frames}

    def _warn_of_missing_3d(self, model: str, counts: Counts) -> None:
        if missing := counts["published"] - counts["frames_located"]:
            self.warnings.append(about(model, f"{missing} frames have no 3D result"))


def about(model: str, message: object) -> str:
    """The message, after the model's name if it has one."""
    if model:
        return f"{model}: {message}"
    return str(message)


def _camera_counts(stats: CameraStats) -> Counts:
    totals = stats.counts()
    counts = {"received": totals.received, "published": totals.published}
    for reason, count in totals.dropped.items():
        counts[f"dropped_{reason}"] = count
    counts["truncated"] = totals.truncated
    return counts
