"""Keeps the parameters that were changed while the node ran, such as its model, over a respawn."""

import array
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rclpy.logging import get_logging_directory
from rclpy.node import Node
from rclpy.parameter import Parameter

from trt_infer_ros.errors import ModelError, SettingsError
from trt_infer_ros.ros.node.kept_file import KeptFile, listed
from trt_infer_ros.ros.node.parameters import options_of_node
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.settings.options import KEPT, PER_MODEL, RELOADING, model_of, unprefixed

log = logging.getLogger(__name__)

MOST_STARTS = 3  # without an answered frame, after which the kept model may be what ends the node


class KeptParameters:
    """The node's lock guards it. Make it before any parameter has changed."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._given = {name: _plain(node.get_parameter(name)) for name in options_of_node(node)}
        # ROS itself needs to write there, whatever user and home a service has.
        folder = Path(get_logging_directory())
        self._file = KeptFile(folder, node.get_fully_qualified_name(), self._given)
        self._saved: dict[str, Any] = {}
        self._starts = 0
        self._refused: list[str] = []  # the checksums of models
        self._restored: dict[str, Any] = {}  # the models' that no configuring has tried yet

    def restore(self) -> None:
        """After a respawn, sets the parameters as the process before this one had them."""
        kept = self._file.read()
        if not kept:
            return
        self._refused = list(kept.refused)
        values = {name: value for name, value in kept.parameters.items() if self._is_kept(name)}
        of_models = {name: value for name, value in values.items() if unprefixed(name) in PER_MODEL}
        # A camera that was switched off stays off, whatever becomes of the models.
        of_node = {name: value for name, value in values.items() if name not in of_models}
        if of_models and kept.starts >= MOST_STARTS:
            cause = f"the node has ended {kept.starts} times before it answered a frame"
            log.warning("not keeping %s, because %s", listed(of_models), cause)
        elif self._set_again(of_models):
            self._restored = of_models
            self._starts = kept.starts + 1
        self._set_again(of_node)
        self._write()

    def _set_again(self, values: Mapping[str, Any]) -> bool:
        """Returns whether any was set."""
        if not values:
            return False
        if refusal := self._set(values):
            log.warning("not keeping %s, because %s", listed(values), refusal)
            return False
        log.warning(
            "keeping %s, as changed before the node was started again.\n"
            "To make that last, put it in the node's parameter file.",
            listed(values),
        )
        self._saved |= values
        return True

    def stop_refused_models(self, lanes: Sequence[Lane]) -> None:
        """A refused model may have been written over the file of the one that ran."""
        for lane in lanes:
            if lane.checksum in self._refused and not lane.settings.force_model:
                error = ModelError(
                    f"{lane.settings.model} is now a model that this node has refused.\n"
                    "Put the earlier file back. To run this one, stop the launch and start it anew."
                )
                log.error("%s", error)
                lane.fail(error)

    def note_models(self, refused: Iterable[str], lanes: Sequence[Lane]) -> None:
        """`refused` are new checksums. A model that runs is not refused, whatever went before."""
        running = {lane.checksum for lane in lanes if not lane.failure}
        checksums = sorted({*self._refused, *refused} - running)
        if checksums != self._refused:
            self._refused = checksums
            self._write()

    def give_up(self, error: Exception, model: str = "") -> bool:
        """Takes back what was restored for a model that cannot start. False if nothing was."""
        untouched = {}
        for name, value in self._restored.items():
            if _plain(self._node.get_parameter(name)) == value:
                untouched[name] = value
        values = _suspects(untouched, error, model)
        if not values:
            return False
        log.error("not keeping %s, because %s", listed(values), error)
        for name in values:
            del self._restored[name]
        self._set({name: self._given[name] for name in values})
        return True

    def save(self, in_force: Mapping[str, Parameter]) -> None:
        """`in_force` stand in the place of the parameters that wait for a model to load."""
        self._restored.clear()
        values = {}
        for name in filter(self._is_kept, self._given):
            value = _plain(in_force.get(name) or self._node.get_parameter(name))
            if value != self._given[name]:
                values[name] = value
        if values != self._saved:
            self._saved = values
            self._starts = 0
            self._write()

    def note_answers(self, lanes: Sequence[Lane]) -> None:
        """Once the models answer frames, this start no longer counts against what is kept."""
        if self._starts and _are_answering(lanes):
            self._starts = 0
            self._write()

    def forget(self) -> None:
        """For a node that was asked to stop. Its next start is no respawn."""
        if self._saved:
            log.info("forgetting %s, as changed while the node ran", listed(self._saved))
        if self._saved or self._refused:
            self._file.remove()

    def _write(self) -> None:
        self._file.write(self._saved, self._starts, self._refused)

    def _is_kept(self, name: str) -> bool:
        return name in self._given and unprefixed(name) in KEPT

    def _set(self, values: Mapping[str, Any]) -> str:
        """Returns why that failed, or the empty text."""
        try:
            parameters = [Parameter(name, value=value) for name, value in values.items()]
        except TypeError as error:
            return str(error)
        return self._node.set_parameters_atomically(parameters).reason


def _plain(parameter: Parameter) -> Any:
    """The value as JSON gives it back."""
    if isinstance(parameter.value, array.array | tuple):
        return list(parameter.value)
    return parameter.value


def _suspects(values: Mapping[str, Any], error: Exception, model: str) -> dict[str, Any]:
    """Those that may have caused the error. One of several models' own come before defaults."""
    groups = [dict(values)]
    if model:
        groups = [_of_model(values, model), _of_model(values, "")]
    for group in groups:
        loads_a_model = any(unprefixed(name) in RELOADING for name in group)
        if loads_a_model or (group and isinstance(error, SettingsError)):
            return group
    return {}


def _of_model(values: Mapping[str, Any], model: str) -> dict[str, Any]:
    return {name: value for name, value in values.items() if model_of(name) == model}


def _are_answering(lanes: Sequence[Lane]) -> bool:
    """Whether a model has answered, and so has each other one that runs and has had a frame."""
    has_answer = False
    for lane in lanes:
        counts = [stats.counts() for stats in lane.stats.values()]
        if any(each.published for each in counts):
            has_answer = True
        elif any(each.received for each in counts) and not lane.failure:
            return False
    return has_answer
