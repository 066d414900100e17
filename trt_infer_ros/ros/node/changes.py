"""Parameters that change while the node is configured."""

from collections.abc import Mapping
from typing import Any

from rclpy.node import Node
from rclpy.parameter import Parameter

from trt_infer_ros.errors import SettingsError, naming_model
from trt_infer_ros.ros.node.configured import ConfiguredNode
from trt_infer_ros.ros.node.reloader import ModelReloader
from trt_infer_ros.settings import Settings
from trt_infer_ros.settings.options import LIVE, RELOADING, model_of, unprefixed
from trt_infer_ros.settings.several import NODE_ONLY
from trt_infer_ros.telemetry.findings import Level


class ParameterChanges:
    """Gives each model its part of a change, under the node's lock.

    A parameter shows either the value in force, or one that waits for a model that is loading.
    If that model fails, those that wait go back.
    """

    def __init__(self, node: Node, configured: ConfiguredNode) -> None:
        self._node = node
        self._configured = configured
        self._shown = configured.pipeline.settings  # as the parameters have them
        self._reloaders = [ModelReloader(configured, model) for model in configured.models]
        # For each model, what is in force in the place of each parameter that waits.
        self._in_force: dict[str, dict[str, Parameter]] = {
            each.name: {} for each in self._reloaders
        }
        self._is_restoring = False

    @property
    def states(self) -> dict[str, tuple[Level, str]]:
        """Of each model that is loading, or has failed to."""
        return {each.name: each.state for each in self._reloaders if each.state}

    def apply(self, changes: Mapping[str, Any]) -> None:
        """Raises SettingsError, and changes nothing, if the changes cannot be made."""
        wanted = self._shown.updated(changes)
        if self._is_restoring:
            self._shown = wanted
            return
        self._check(changes, wanted)
        plans = []
        for reloader, settings in zip(self._reloaders, wanted.each_model(), strict=True):
            if names := _names_for(settings, changes):
                with naming_model(reloader.name):
                    must_wait, change = reloader.plan(settings, set(map(unprefixed, names)))
                if must_wait and reloader.name:
                    _refuse_defaults(names, reloader.name)
                plans.append((self._in_force[reloader.name], names, must_wait, change))
        for in_force, names, must_wait, change in plans:
            for name in names:
                if must_wait:
                    in_force.setdefault(name, self._node.get_parameter(name))
                elif unprefixed(name) in LIVE:
                    in_force.pop(name, None)
            change()
        self._shown = wanted
        self._configured.adjust(wanted)

    def _check(self, changes: Mapping[str, Any], wanted: Settings) -> None:
        for name in changes:
            is_changed = wanted.value_of(name) != self._shown.value_of(name)
            if is_changed and unprefixed(name) not in LIVE + RELOADING:
                raise SettingsError(
                    f"{name} cannot change while the node is configured.\nDeactivate and clean "
                    f"it up first. Only {', '.join(LIVE + RELOADING)} change at run time."
                )
        self._configured.disabled(wanted)

    def poll(self) -> None:
        """Puts the models that have finished loading to work."""
        for reloader in self._reloaders:
            has_loaded = reloader.poll()
            if has_loaded:
                self._in_force[reloader.name].clear()
            elif has_loaded is not None:
                self._restore(reloader.name)

    def _restore(self, model: str) -> None:
        parameters = list(self._in_force[model].values())
        self._in_force[model].clear()
        if not parameters:
            return
        self._is_restoring = True
        try:
            self._node.set_parameters_atomically(parameters)
        finally:
            self._is_restoring = False

    def close(self) -> None:
        """A model that has not proved itself is not left in the parameters."""
        for reloader in self._reloaders:
            reloader.cancel()
            self._restore(reloader.name)


def _names_for(model: Settings, changes: Mapping[str, Any]) -> list[str]:
    """Those of the changed parameters that this model takes its values from."""
    names = []
    for name in changes:
        option = unprefixed(name)
        if option not in LIVE + RELOADING or option in NODE_ONLY:
            continue
        if model_of(name) == model.name or (not model_of(name) and model.is_inherited(option)):
            names.append(name)
    return names


def _refuse_defaults(names: list[str], model: str) -> None:
    """A default could not go back if a new model failed for only some of those that share it."""
    for name in names:
        if not model_of(name):
            raise SettingsError(
                f"{name} is the default for all models, and this change needs a new model for "
                f"{model}.\nSet {model}.{name} instead."
            )
