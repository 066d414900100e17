"""The steps that one model's settings ask for. They outlast the model, so tracks are kept."""

from collections.abc import Callable
from dataclasses import replace

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.models.model import Model
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.runtime.roles import Step
from trt_infer_ros.settings import Settings
from trt_infer_ros.settings.robot import SecondarySettings
from trt_infer_ros.steps.second_stage import SecondStage, second_stage_error
from trt_infer_ros.steps.tracking.step import WEAKEST_SCORE, Tracking, merge_for_tracking


def fitted_to(model: Model, settings: Settings) -> Settings:
    """Without the defaults for all models that need objects, if this one gives none.

    Raises SettingsError if such an option is the model's own.
    """
    if model.task.has_boxes:
        return settings
    needs_objects = {
        "tracking": settings.tracking,
        "tiles": any(each.regions > 1 for each in settings.tiles),
        "depth_topics": bool(settings.depth_topics),
        "ground_frame": bool(settings.ground_frame),
        "secondary.model": bool(settings.secondary.model),
    }
    for name, is_set in needs_objects.items():
        if is_set and not settings.is_inherited(name):
            raise SettingsError(
                f"{name} needs objects, and a {model.head.name} head gives none.\n"
                f"Leave {name} out, or use a detector."
            )
    return replace(
        settings,
        tracking=False,
        tiles=(),
        depth_topics=(),
        camera_info_topics=(),
        ground_frame=None,
        secondary=SecondarySettings(),
    )


class StepChain:
    """Tracking, then the second stage, which reuses a track's answer."""

    def __init__(self, settings: Settings, start_classifier: Callable[[], Lane]) -> None:
        self._tracking = Tracking(settings.track_memory_s) if settings.tracking else None
        self.second_stage: SecondStage | None = None
        if settings.secondary.model:
            self.second_stage = SecondStage(settings, start_classifier())

    def check(self, model: Model) -> None:
        """Raises SettingsError for a model whose results do not suit the steps."""
        if self.second_stage:
            self.second_stage.check(model)

    def attach(self, lane: Lane) -> None:
        """Puts the steps before those that the lane has."""
        steps: list[Step] = []
        if self._tracking:
            steps.append(self._tracking)
            lane.lowest_score = WEAKEST_SCORE
            lane.delivery.merge = merge_for_tracking
        if self.second_stage:
            steps.append(self.second_stage)
            lane.takes_crops = True
            self.second_stage.lane.on_failure = lambda error: lane.fail(second_stage_error(error))
        lane.use_steps([*steps, *lane.delivery.steps])
