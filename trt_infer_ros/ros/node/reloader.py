"""Parameters that change while the node runs: at once, or by loading a new model beside the old."""

import logging
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rclpy.node import Node
from rclpy.parameter import Parameter

from trt_infer_ros.errors import SettingsError, TrtInferError
from trt_infer_ros.ros.node.configured import ConfiguredNode
from trt_infer_ros.runtime.processor import Processor
from trt_infer_ros.settings import Settings
from trt_infer_ros.settings.options import LIVE, RELOADING
from trt_infer_ros.settings.parsers import shortened
from trt_infer_ros.telemetry.findings import Level

log = logging.getLogger(__name__)

SETTLE_S = 0.5  # parameters that are set one after another, such as model and labels, load as one
CLASSES_WAIT_S = 5  # how long a request for unknown classes waits for the model that is loading


class _Loading(threading.Thread):
    """Loads a processor beside the running one, and ends with a `processor` or an `error`.

    It loads without `classes`, which may still change: they are checked when it takes over.
    """

    def __init__(self, running: Processor, settings: Settings) -> None:
        super().__init__(name="loading", daemon=True)
        self.settings, self._running, self._cancelled = settings, running, threading.Event()
        self.processor: Processor | None = None
        self.error: Exception | None = None
        self.start()

    def cancel(self) -> None:
        self._cancelled.set()
        self.join()
        if self.processor:
            self.processor.close()

    def run(self) -> None:
        if self._cancelled.wait(SETTLE_S):
            return
        try:
            processor = self._running.replacement(
                replace(self.settings, classes=(), class_thresholds=())
            )
            processor.start(self._cancelled.is_set)
            if processor.model.task is not self._running.model.task:
                processor.close()
                raise SettingsError(
                    "models of two tasks, such as a detector and a classifier, cannot replace each "
                    "other: their topics differ in type.\nStart the node again with this model."
                )
            old, new = ([t.name for t in p.model.topics()] for p in (self._running, processor))
            if old != new:
                processor.close()
                raise SettingsError(
                    f"its topics are {', '.join(new)}, not {', '.join(old)}.\n"
                    "Start the node again with this model."
                )
            self.processor = processor
        except Exception as error:
            self.error = error


class ModelReloader:
    """Applies changes of parameters, on the executor's thread.

    A parameter shows either the value in force, or one that waits for a model that is loading.
    If that model fails, those that wait go back.
    """

    def __init__(self, node: Node, configured: ConfiguredNode) -> None:
        self._node, self._configured = node, configured
        self._loading: _Loading | None = None
        self._before: dict[str, Parameter] = {}  # what is in force, for each value that waits
        self._restoring = False
        self.state: tuple[Level, str] | None = None  # for diagnostics

    def apply(self, changes: Mapping[str, Any]) -> None:
        """Raises SettingsError, and changes nothing, if the changes cannot be made."""
        if self._restoring:
            return
        processor = self._configured.processor
        current = self._loading.settings if self._loading else processor.settings
        wanted = current.updated(changes)
        changed = [name for name in changes if wanted.value_of(name) != current.value_of(name)]
        if fixed := [name for name in changed if name not in LIVE + RELOADING]:
            raise SettingsError(
                f"{fixed[0]} cannot change while the node is configured.\nDeactivate and clean "
                f"it up first. Only {', '.join(LIVE + RELOADING)} change at run time."
            )
        self._configured.disabled(wanted)
        # Naming the same model again reloads it: its file may have been replaced.
        if "model" in changes or set(changed) & set(RELOADING):
            self._remember(changes)
            self._cancel()
            self._loading = _Loading(processor, wanted)
            self.state = Level.OK, f"loading {wanted.model}"
            log.info("loading %s; %s answers meanwhile", wanted.model, processor.settings.model)
            return
        # The others are as they were, though perhaps only for the model that is loading.
        live = {name: value for name, value in changes.items() if name in LIVE}
        if self._loading and self._are_for_new_model(self._loading, live):
            self._remember(live)
        else:
            self._configured.adjust(processor.settings.updated(live))
            self._before = {name: old for name, old in self._before.items() if name not in live}
        if self._loading:
            self._loading.settings = wanted

    def _are_for_new_model(self, loading: _Loading, changes: Mapping[str, Any]) -> bool:
        """Whether they name classes that only the new model can have. Raises if neither has."""
        running = self._configured.processor
        settings = running.settings.updated(changes)
        try:
            running.model.selection(settings)
        except SettingsError:
            loading.join(CLASSES_WAIT_S)
            if loading.error:
                raise
            if loading.processor:
                loading.processor.model.selection(settings)
            return True
        return False

    def _remember(self, changes: Mapping[str, Any]) -> None:
        self._before = {name: self._node.get_parameter(name) for name in changes} | self._before

    def poll(self) -> None:
        """Puts a model that has finished loading to work."""
        loading = self._loading
        if loading is None or loading.is_alive():
            return
        self._loading, error = None, loading.error
        if loading.processor:
            try:
                self._configured.replace(loading.processor, loading.settings)
            except SettingsError as refusal:
                loading.cancel()
                error = SettingsError(
                    f"{refusal} To change a model and its classes together, put both in one file "
                    "for 'ros2 param load'."
                )
        self.state = None
        if error:
            kept, failed = self._configured.processor.settings.model, loading.settings.model
            text = f"keeping {kept}, because {shortened(failed)} cannot be used: {error}"
            log.error("%s", text, exc_info=None if isinstance(error, TrtInferError) else error)
            self.state = Level.WARN, text
            self._restore_parameters()
        self._before = {}

    def _restore_parameters(self) -> None:
        self._restoring = True
        try:
            self._node.set_parameters(list(self._before.values()))
        finally:
            self._restoring = False

    def close(self) -> None:
        """A model that has not proved itself is not left in the parameters."""
        self._cancel()
        self._restore_parameters()

    def _cancel(self) -> None:
        if self._loading:
            self._loading.cancel()
            self._loading = None
