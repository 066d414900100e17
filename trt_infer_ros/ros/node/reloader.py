"""Changes one model's settings while it runs: at once, or by loading a new model beside it."""

import logging
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

from trt_infer_ros.errors import InferenceError, SettingsError, TrtInferError
from trt_infer_ros.models.model import Model
from trt_infer_ros.pipeline import Candidate, Pipeline
from trt_infer_ros.ros.node.configured import ConfiguredNode
from trt_infer_ros.ros.node.model_topics import ModelTopics
from trt_infer_ros.ros.rcl.allocator import release_free_memory
from trt_infer_ros.runtime.comparison import compare_before_start
from trt_infer_ros.runtime.lane import DRAIN_TIMEOUT_S, Lane
from trt_infer_ros.runtime.trial import Trial
from trt_infer_ros.settings import Settings
from trt_infer_ros.settings.options import RELOADING
from trt_infer_ros.settings.parsers import shortened
from trt_infer_ros.telemetry.findings import Level

log = logging.getLogger(__name__)

SETTLE_S = 0.5  # parameters that are set one after another, such as model and labels, load as one
CLASSES_WAIT_S = 5  # how long a request for unknown classes waits for the model that is loading

ModelChange = tuple[Level, str]  # the status of a model that is loading, or has failed to


class Outcome(Enum):
    """What has become of a new model."""

    REFUSED = auto()  # it has never run
    STARTED = auto()  # it runs on trial, and the old one stands by
    PASSED = auto()  # it runs, and the old one is gone
    ROLLED_BACK = auto()  # it has failed its trial


class Plan(NamedTuple):
    """A change that has been checked."""

    make: Callable[[], None]
    must_wait: bool = False  # for a model to load
    is_on_trial: bool = False  # it applies at once, but suits only the model that is on trial


class _Loading(threading.Thread):
    """Loads a model beside the running one, and ends with a `candidate` or an `error`.

    It loads without `classes`, which may still change: they are checked when it takes over.
    """

    def __init__(self, pipeline: Pipeline, lane: Lane, settings: Settings) -> None:
        super().__init__(name="reloading", daemon=True)
        self.settings = settings
        self.candidate: Candidate | None = None
        self.error: Exception | None = None
        self.checksum: str | None = None  # once it has loaded
        self.has_found_objects = False  # in the cameras' frames
        self._pipeline = pipeline
        self._lane = lane
        self._cancelled = threading.Event()
        self.start()

    def cancel(self) -> None:
        self._cancelled.set()
        self.join(DRAIN_TIMEOUT_S)  # it may be comparing on a device that hangs
        if self.candidate:
            self.candidate.close()

    def run(self) -> None:
        if self._cancelled.wait(SETTLE_S):
            return
        settings = replace(self.settings, classes=(), class_thresholds=())
        candidate = None
        try:
            candidate = self._pipeline.load(self._lane, settings, self._cancelled.is_set)
            self.checksum = candidate.loaded.checksum
            if self._lane.has_model:
                _check_same_topics(self._lane.model, candidate.loaded.model)
                self._compare(candidate)
            self.candidate = candidate
        except Exception as error:
            self.error = error
            if candidate:
                candidate.close()

    def _compare(self, candidate: Candidate) -> None:
        def is_needless() -> bool:
            return self._cancelled.is_set() or self.settings.force_model

        if self._lane.failure or is_needless():
            return
        runner = candidate.loaded.runners[0].runner
        # Wrong classes are reported when it takes over, and frames that fail in its trial.
        with suppress(SettingsError, InferenceError):
            self.has_found_objects = compare_before_start(
                self._lane, runner, self.settings, is_needless
            )
        if self._cancelled.is_set():
            raise InterruptedError


def _check_same_topics(old: Model, new: Model) -> None:
    if new.task is not old.task:
        raise SettingsError(
            "models of two tasks, such as a detector and a classifier, cannot replace each "
            "other: their topics differ in type.\nStart the node again with this model."
        )
    old_names = [each.name for each in old.topics()]
    new_names = [each.name for each in new.topics()]
    if new_names != old_names:
        raise SettingsError(
            f"its topics are {', '.join(new_names)}, not {', '.join(old_names)}.\n"
            "Start the node again with this model."
        )


class ModelReloader:
    """One model's, under the node's lock."""

    def __init__(self, configured: ConfiguredNode, model: ModelTopics) -> None:
        self.name = model.lane.name
        self.state: ModelChange | None = None
        self.refused: str | None = None  # the checksum of the last model that failed to take over
        self._configured = configured
        self._model = model
        self._lane = model.lane
        self._loading: _Loading | None = None
        self._trial: Trial | None = None

    @property
    def is_loading(self) -> bool:
        return self._loading is not None

    def plan(self, wanted: Settings, names: Collection[str]) -> Plan:
        """Checks a change of those options to their values in `wanted`, and changes nothing."""
        current = self._loading.settings if self._loading else self._lane.settings
        values = {name: getattr(wanted, name) for name in names}
        changed = {name for name in names if values[name] != getattr(current, name)}
        settings = replace(current, prefixed=wanted.prefixed, **values)
        # Naming the same model again reloads it: its file may have been replaced.
        if "model" in names or not changed.isdisjoint(RELOADING):
            return Plan(partial(self._start_loading, settings), must_wait=True)
        live = {name: value for name, value in values.items() if name not in RELOADING}
        live["prefixed"] = wanted.prefixed  # which tells a model's own options from the defaults
        must_wait = self._is_for_new_model(live)
        is_on_trial = not must_wait and not self._suits_standby(live)

        def change() -> None:
            if self._loading:
                self._loading.settings = settings
            if not must_wait:
                self._configured.adjust_model(self._model, replace(self._lane.settings, **live))
                if self._trial and not is_on_trial:
                    self._trial.old_settings = replace(self._trial.old_settings, **live)

        return Plan(change, must_wait, is_on_trial)

    def _suits_standby(self, values: Mapping[str, Any]) -> bool:
        """Whether they could stay, should the old model come back."""
        if self._trial and self._lane.standby:
            try:
                self._lane.standby.model.check(replace(self._trial.old_settings, **values))
            except SettingsError:
                return False
        return True

    def _is_for_new_model(self, values: Mapping[str, Any]) -> bool:
        """Whether they name classes that only the new model can have. Raises if neither has."""
        if not self._lane.has_model:
            return False
        settings = replace(self._lane.settings, **values)
        try:
            self._lane.model.check(settings)
        except SettingsError:
            loading = self._loading
            if not loading:
                raise
            loading.join(CLASSES_WAIT_S)
            if loading.error:
                raise
            if loading.candidate:
                loading.candidate.loaded.model.check(settings)
            return True
        return False

    def _start_loading(self, settings: Settings) -> None:
        self._cancel_loading()
        self._loading = _Loading(self._configured.pipeline, self._lane, settings)
        if self._lane.failure:
            self.state = Level.WARN, f"loading {settings.model}"
            log.info("loading %s", settings.model)
        else:
            self.state = Level.OK, f"loading {settings.model}"
            log.info("loading %s; %s answers meanwhile", settings.model, self._lane.settings.model)

    def poll_loading(self) -> Outcome | None:
        """Puts a model that has finished loading to work."""
        loading = self._loading
        if loading is None or loading.is_alive():
            return None
        self._loading = None
        self.state = None
        error = loading.error
        if loading.candidate:
            try:
                return self._start(loading, loading.candidate)
            except SettingsError as refusal:
                loading.cancel()
                error = SettingsError(
                    f"{refusal} To change a model with its classes or prompts, put both in one "
                    "file for 'ros2 param load'."
                )
        assert error
        self.refused = loading.checksum
        self._report_failure(loading.settings.model, error)
        return Outcome.REFUSED

    def _start(self, loading: _Loading, candidate: Candidate) -> Outcome:
        settings = loading.settings
        candidate.loaded.model.check(settings)
        trial = self._trial  # of a model that has yet to pass it: the way back stays the same
        self._end_trial()
        if not self._lane.standby and not self._lane.failure:
            trial = Trial(self._lane)
        try:
            self._configured.replace_model(self._model, candidate, settings, on_trial=bool(trial))
        except BaseException:
            self._lane.close_standby()  # which no trial would ever bring back
            raise
        if not (trial and self._lane.standby):
            return Outcome.PASSED
        self._trial = trial
        trial.begin(has_found_objects=loading.has_found_objects)
        return Outcome.STARTED

    def poll_trial(self) -> Outcome | None:
        """Ends the trial of a model that has passed or failed it."""
        trial = self._trial
        if not trial:
            return None
        pipeline = self._configured.pipeline
        second_stage = pipeline.second_stage_of(self._lane)
        hang = pipeline.hang_of(self._lane)
        # The old model would be no better off with a second stage that has failed.
        if trial.has_passed or (second_stage and second_stage.lane.failure and not hang):
            self._end_trial()
            self._lane.close_standby()
            release_free_memory()
            return Outcome.PASSED
        failure = trial.failure
        if not failure:
            return None
        failed_model = self._lane.settings.model
        self.refused = self._lane.checksum
        self._end_trial()
        try:
            if self._lane.standby and not hang:
                old = Candidate(self._lane.standby, None)
                self._configured.replace_model(self._model, old, trial.old_settings, on_trial=False)
        finally:
            self._lane.close_standby()
        self._report_failure(failed_model, failure)
        return Outcome.ROLLED_BACK

    def _report_failure(self, model: str, error: Exception) -> None:
        text = f"{shortened(model)} cannot be used: {error}"
        if self._lane.failure:
            self.state = Level.ERROR, text
        else:
            self.state = Level.WARN, f"keeping {self._lane.settings.model}, because {text}"
        trace = None if isinstance(error, TrtInferError) else error
        prefix = f"{self.name}: " if self.name else ""
        log.error("%s%s", prefix, self.state[1], exc_info=trace)

    def _cancel_loading(self) -> None:
        if self._loading:
            self._loading.cancel()
            self._loading = None

    def _end_trial(self) -> None:
        if self._trial:
            self._trial.stop()
            self._trial = None

    def close(self) -> None:
        self._cancel_loading()
        self._end_trial()
