"""The steps that the settings ask for. They outlast a model, so a replacement keeps the tracks."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.images.frame import Lease
from trt_infer_ros.models.model import Model
from trt_infer_ros.runtime.chain import Step
from trt_infer_ros.runtime.worker import Worker
from trt_infer_ros.settings import Device, Settings
from trt_infer_ros.steps.second_stage import SecondStage, classifier_settings
from trt_infer_ros.steps.tracking.step import Tracking

if TYPE_CHECKING:
    from trt_infer_ros.runtime.processor import Processor


class OwnSteps:
    """Tracking, then the second stage, which reuses a track's answer."""

    def __init__(
        self, settings: Settings, device: Device, make: Callable[[Settings], "Processor"]
    ) -> None:
        self._tracking = Tracking(settings.track_memory_s) if settings.tracking else None
        self.second_stage: SecondStage | None = None
        if settings.secondary.model:
            self.second_stage = SecondStage(settings, make(classifier_settings(settings, device)))
        self._lease: Lease | None = None
        self._has_started = False

    def __iter__(self) -> Iterator[Step]:
        return iter(each for each in (self._tracking, self.second_stage) if each)

    def hold(self) -> Lease:
        """Each processor takes one lease. The steps are closed when the last is released."""
        if self._lease:
            self._lease.hold()
        self._lease = self._lease or Lease(self._close)
        return self._lease

    def start(self, model: Model, settings: Settings, cancelled: Callable[[], bool]) -> None:
        """Raises SettingsError for a model whose results do not suit the settings."""
        needs_objects = {
            "tracking": settings.tracking,
            "tiles": any(each.regions > 1 for each in settings.tiles),
            "depth_topics": settings.depth_topics,
            "secondary.model": settings.secondary.model,
        }
        for name in (name for name, is_set in needs_objects.items() if is_set):
            if not model.task.has_boxes:
                raise SettingsError(
                    f"{name} needs objects, and a {model.head.name} head gives none.\n"
                    f"Leave {name} out, or use a detector."
                )
        if self.second_stage:
            if not self._has_started:
                self.second_stage.processor.start(cancelled)
                self._has_started = True
            self.second_stage.check(model)

    @property
    def workers(self) -> Sequence[Worker]:
        return self.second_stage.processor.workers if self.second_stage else ()

    @property
    def failure(self) -> Exception | None:
        return self.second_stage.processor.failure if self.second_stage else None

    def _close(self) -> None:
        if self.second_stage and self._has_started:
            self.second_stage.processor.close()
