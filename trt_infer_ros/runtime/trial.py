"""A new model's first frames, during which the old one stands by."""

import logging
import threading
from time import perf_counter

from trt_infer_ros.errors import InferenceError, TrtInferError
from trt_infer_ros.runtime.comparison import BlindModelError, compare_after_start
from trt_infer_ros.runtime.lane import DRAIN_TIMEOUT_S, Lane
from trt_infer_ros.runtime.worker import FAILURES_TO_RETIRE
from trt_infer_ros.settings import Settings
from trt_infer_ros.telemetry.health.camera import FAULT_SHOWN_S
from trt_infer_ros.telemetry.stats import CameraStats

log = logging.getLogger(__name__)

FRAMES_TO_PASS = 10
_MODEL_FAULTS = ("inference_failed", "publish_failed")  # among the reasons to drop a frame


class Trial:
    """Judges from the lane's counts, so that a frame costs nothing. One thread calls it at a time.

    Make it while the old model runs, and call `begin` once a new one is installed on trial.
    """

    def __init__(self, lane: Lane) -> None:
        self.old_settings: Settings = lane.settings
        self._lane = lane
        # Where the old model fails too, going back would not help.
        self._cameras = [stats for stats in lane.stats.values() if not _is_failing(stats)]
        self._before: dict[CameraStats, tuple[int, int]] = {}
        self._comparing: threading.Thread | None = None
        self._is_stopped = threading.Event()
        self._blindness: BlindModelError | None = None

    def begin(self, *, has_found_objects: bool) -> None:
        """A model that `has_found_objects` is not compared. Call `stop` before it begins again."""
        self._before = {stats: _outcomes(stats) for stats in self._lane.stats.values()}
        self._blindness = None
        if not (has_found_objects or self._lane.settings.force_model):
            self._is_stopped.clear()
            self._comparing = threading.Thread(target=self._compare, name="comparing", daemon=True)
            self._comparing.start()

    def stop(self) -> None:
        """Lets go of the old model, which may then be installed or closed."""
        self._is_stopped.set()
        if self._comparing:
            self._comparing.join(DRAIN_TIMEOUT_S)
            if self._comparing.is_alive():  # its device hangs, so it can be neither run nor closed
                self._lane.standby = None
            self._comparing = None

    def _compare(self) -> None:
        assert self._lane.standby
        old = self._lane.standby.runners[0].runner
        try:
            compare_after_start(self._lane, old, self.old_settings, self._is_stopped.is_set)
        except BlindModelError as error:
            self._blindness = error
        except Exception as error:  # the old model's fault says nothing about the new one
            trace = None if isinstance(error, TrtInferError) else error
            log.warning("the new model is not compared with the old: %s", error, exc_info=trace)

    @property
    def failure(self) -> Exception | None:
        """Why the new model must give way, if it must."""
        errors = [self._lane.failure, *(worker.error for worker in self._lane.workers)]
        for error in errors:
            if error:
                return _failed(str(error))
        for stats in self._cameras:
            published, failed = self._outcomes_since(stats)
            if failed >= FAILURES_TO_RETIRE and failed > published and stats.last_fault:
                return _failed(stats.last_fault.text)
        if self._lane.settings.force_model:
            return None
        return self._blindness

    @property
    def has_passed(self) -> bool:
        is_comparing = self._comparing is not None and self._comparing.is_alive()
        if is_comparing and not self._lane.settings.force_model:
            return False
        frames = 0
        for stats in self._lane.stats.values():
            published, failed = self._outcomes_since(stats)
            if failed > published and stats in self._cameras:
                return False
            frames += published
        return frames >= FRAMES_TO_PASS and not self.failure

    def _outcomes_since(self, stats: CameraStats) -> tuple[int, int]:
        published, failed = _outcomes(stats)
        published_before, failed_before = self._before[stats]
        return published - published_before, failed - failed_before


def _failed(cause: str) -> InferenceError:
    if "\n" not in cause:
        cause += "\nTry it on a picture of this camera with 'trt-infer detect', on the same device."
    return InferenceError(f"it failed on its first frames: {cause}")


def _outcomes(stats: CameraStats) -> tuple[int, int]:
    """How many of a camera's frames were published, and how many the model has failed on."""
    counts = stats.counts()
    return counts.published, sum(counts.dropped[reason] for reason in _MODEL_FAULTS)


def _is_failing(stats: CameraStats) -> bool:
    fault = stats.last_fault
    if not fault or fault.reason not in _MODEL_FAULTS:
        return False
    return perf_counter() - fault.at < FAULT_SHOWN_S
