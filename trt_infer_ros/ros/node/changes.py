"""Parameters that change while the node is configured."""

from collections.abc import Mapping
from typing import Any

from rclpy.node import Node
from rclpy.parameter import Parameter

from trt_infer_ros.errors import SettingsError, naming_model
from trt_infer_ros.ros.node.configured import ConfiguredNode
from trt_infer_ros.ros.node.kept import KeptParameters
from trt_infer_ros.ros.node.reloader import ModelChange, ModelReloader, Outcome, Plan
from trt_infer_ros.settings import Settings
from trt_infer_ros.settings.options import LIVE, RELOADING, model_of, unprefixed
from trt_infer_ros.settings.several import NODE_ONLY


class ParameterChanges:
    """Gives each model its part of a change, under the node's lock.

    A parameter shows either the value in force, or one that waits for a model that is loading.
    If that model fails to load, or fails its trial, those that came with it go back.
    """

    def __init__(self, node: Node, configured: ConfiguredNode, kept: KeptParameters) -> None:
        self._node = node
        self._configured = configured
        self._kept = kept
        self._shown = configured.pipeline.settings  # as the parameters have them
        self._reloaders = [ModelReloader(configured, model) for model in configured.models]
        # For each model, what is in force in the place of each parameter that waits.
        self._in_force: dict[str, dict[str, Parameter]] = {
            each.name: {} for each in self._reloaders
        }
        # And what the old model had in the place of each parameter of one that is on trial.
        self._before_trial: dict[str, dict[str, Parameter]] = {
            each.name: {} for each in self._reloaders
        }
        self._is_restoring = False
        self._is_saved = False

    @property
    def states(self) -> dict[str, ModelChange]:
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
                    plan = reloader.plan(settings, set(map(unprefixed, names)))
                if reloader.name and (plan.must_wait or plan.is_on_trial):
                    _refuse_defaults(names, reloader.name)
                plans.append((reloader.name, names, plan))
        for model, names, plan in plans:
            for name in names:
                self._note_way_back(model, name, plan)
            plan.make()
        self._shown = wanted
        self._is_saved = False
        self._apply_to_pipeline()

    def _apply_to_pipeline(self) -> None:
        """An incident states the pipeline's settings, so they leave out a model that is loading."""
        in_force = {name: each.value for name, each in self._all_in_force().items()}
        self._configured.adjust(self._shown.updated(in_force))

    def _all_in_force(self) -> dict[str, Parameter]:
        parameters: dict[str, Parameter] = {}
        for own in self._in_force.values():
            parameters |= own
        return parameters

    def _note_way_back(self, model: str, name: str, plan: Plan) -> None:
        in_force = self._in_force[model]
        if plan.must_wait:
            in_force.setdefault(name, self._node.get_parameter(name))
        elif unprefixed(name) in LIVE:
            before = in_force.pop(name, self._node.get_parameter(name))
            if plan.is_on_trial:
                self._before_trial[model].setdefault(name, before)
            else:
                self._before_trial[model].pop(name, None)

    def _check(self, changes: Mapping[str, Any], wanted: Settings) -> None:
        for name in changes:
            is_changed = wanted.value_of(name) != self._shown.value_of(name)
            if is_changed and unprefixed(name) not in LIVE + RELOADING:
                raise SettingsError(
                    f"{name} cannot change while the node is configured.\nDeactivate and clean "
                    f"it up first. Only {', '.join(LIVE + RELOADING)} change at run time."
                )
        self._configured.disabled(wanted)  # which refuses an unknown name

    def poll(self) -> None:
        """Puts the models that have finished loading to work. Call it once a second."""
        self.poll_trials()
        for reloader in self._reloaders:
            if outcome := reloader.poll_loading():
                self._follow_loading(reloader.name, outcome)
        self.save()
        self._kept.note_answers(self._configured.pipeline.lanes)

    def poll_trials(self) -> None:
        """Brings back the old model where a new one has failed, and lets it go where not."""
        for reloader in self._reloaders:
            if outcome := reloader.poll_trial():
                self._follow_trial(reloader, outcome)

    def save(self) -> None:
        """Has what is in force outlast a respawn."""
        if self._is_saved:
            return
        self._is_saved = True
        self._kept.save(self._all_in_force())
        refused = [each.refused for each in self._reloaders if each.refused]
        self._kept.note_models(refused, self._configured.pipeline.lanes)

    def _follow_loading(self, model: str, outcome: Outcome) -> None:
        if outcome is Outcome.REFUSED:
            self._restore(model)
        elif outcome is Outcome.STARTED:
            self._before_trial[model] = self._in_force[model] | self._before_trial[model]
        else:
            self._before_trial[model].clear()
        self._in_force[model].clear()
        self._is_saved = False
        self._apply_to_pipeline()

    def _follow_trial(self, reloader: ModelReloader, outcome: Outcome) -> None:
        model = reloader.name
        if outcome is Outcome.ROLLED_BACK:
            self._in_force[model] |= self._before_trial[model]
            if not reloader.is_loading:  # or else they wait for that model too
                self._restore(model)
            self._apply_to_pipeline()
        self._before_trial[model].clear()
        self._is_saved = False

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
        """A model that has not loaded is not left in the parameters."""
        for reloader in self._reloaders:
            reloader.close()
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
