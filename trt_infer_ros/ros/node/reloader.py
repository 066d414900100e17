"""Changes one model's settings while it runs: at once, or by loading a new model beside it."""

import logging
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from trt_infer_ros.errors import SettingsError, TrtInferError
from trt_infer_ros.models.model import Model
from trt_infer_ros.pipeline import Candidate, Pipeline
from trt_infer_ros.ros.node.configured import ConfiguredNode
from trt_infer_ros.ros.node.model_topics import ModelTopics
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.settings import Settings
from trt_infer_ros.settings.options import RELOADING
from trt_infer_ros.settings.parsers import shortened
from trt_infer_ros.telemetry.findings import Level

log = logging.getLogger(__name__)

SETTLE_S = 0.5  # parameters that are set one after another, such as model and labels, load as one
CLASSES_WAIT_S = 5  # how long a request for unknown classes waits for the model that is loading


class _Loading(threading.Thread):
    """Loads a model beside the running one, and ends with a `candidate` or an `error`.

    It loads without `classes`, which may still change: they are checked when it takes over.
    """

    def __init__(self, pipeline: Pipeline, lane: Lane, settings: Settings) -> None:
        super().__init__(name="reloading", daemon=True)
        self.settings = settings
        self.candidate: Candidate | None = None
        self.error: Exception | None = None
        self._pipeline = pipeline
        self._lane = lane
        self._cancelled = threading.Event()
        self.start()

    def cancel(self) -> None:
        self._cancelled.set()
        self.join()
        if self.candidate:
            self.candidate.close()

    def run(self) -> None:
        if self._cancelled.wait(SETTLE_S):
            return
        settings = replace(self.settings, classes=(), class_thresholds=())
        candidate = None
        try:
            candidate = self._pipeline.load(self._lane, settings, self._cancelled.is_set)
            if self._lane.has_model:
                _check_same_topics(self._lane.model, candidate.loaded.model)
            self.candidate = candidate
        except Exception as error:
            self.error = error
            if candidate:
                candidate.close()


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
        self.state: tuple[Level, str] | None = None  # for diagnostics
        self._configured = configured
        self._model = model
        self._lane = model.lane
        self._loading: _Loading | None = None

    def plan(self, wanted: Settings, names: Collection[str]) -> tuple[bool, Callable[[], None]]:
        """Checks a change of those options to their values in `wanted`, and changes nothing.

        Returns whether it must wait for a model to load, and the function that makes it.
        """
        current = self._loading.settings if self._loading else self._lane.settings
        values = {name: getattr(wanted, name) for name in names}
        changed = {name for name in names if values[name] != getattr(current, name)}
        settings = replace(current, prefixed=wanted.prefixed, **values)
        # Naming the same model again reloads it: its file may have been replaced.
        if "model" in names or not changed.isdisjoint(RELOADING):
            return True, partial(self._start_loading, settings)
        live = {name: value for name, value in values.items() if name not in RELOADING}
        must_wait = self._is_for_new_model(live)

        def change() -> None:
            if self._loading:
                self._loading.settings = settings
            if live and not must_wait:
                self._configured.adjust_model(self._model, replace(self._lane.settings, **live))

        return must_wait, change

    def _is_for_new_model(self, values: Mapping[str, object]) -> bool:
        """Whether they name classes that only the new model can have. Raises if neither has."""
        if not self._lane.has_model:
            return False
        settings = replace(self._lane.settings, **values)  # type: ignore[arg-type]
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
        self.cancel()
        self._loading = _Loading(self._configured.pipeline, self._lane, settings)
        self.state = Level.OK, f"loading {settings.model}"
        if self._lane.failure:
            self.state = Level.WARN, f"loading {settings.model}"
            log.info("loading %s", settings.model)
        else:
            log.info("loading %s; %s answers meanwhile", settings.model, self._lane.settings.model)

    def poll(self) -> bool | None:
        """Puts a model that has finished loading to work. Returns whether it could; else None."""
        loading = self._loading
        if loading is None or loading.is_alive():
            return None
        self._loading = None
        self.state = None
        error = loading.error
        if loading.candidate:
            try:
                self._configured.replace_model(self._model, loading.candidate, loading.settings)
            except SettingsError as refusal:
                loading.cancel()
                error = SettingsError(
                    f"{refusal} To change a model and its classes together, put both in one file "
                    "for 'ros2 param load'."
                )
        if error:
            self._report_failure(loading.settings.model, error)
        return not error

    def _report_failure(self, model: str, error: Exception) -> None:
        text = f"{shortened(model)} cannot be used: {error}"
        if self._lane.failure:
            self.state = Level.ERROR, text
        else:
            self.state = Level.WARN, f"keeping {self._lane.settings.model}, because {text}"
        trace = None if isinstance(error, TrtInferError) else error
        prefix = f"{self.name}: " if self.name else ""
        log.error("%s%s", prefix, self.state[1], exc_info=trace)

    def cancel(self) -> None:
        if self._loading:
            self._loading.cancel()
            self._loading = None
