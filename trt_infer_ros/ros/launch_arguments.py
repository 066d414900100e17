"""Declaring launch arguments, and saying what one ignores or overrules."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from launch.actions import DeclareLaunchArgument
from launch.substitutions import TextSubstitution

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.passwords import hide, hide_from_ps
from trt_infer_ros.ros.params_file import is_null
from trt_infer_ros.settings import OPTIONS, parsers
from trt_infer_ros.settings.options import (
    PER_MODEL,
    model_of,
    options_for,
    refuse_option,
    unprefixed,
)
from trt_infer_ros.settings.other_names import advice, meant_by, other_name


class _Unset(TextSubstitution):
    """An empty value, which --show-args describes as what then applies."""

    def __init__(self, shown: str) -> None:
        super().__init__(text="")
        self._shown = shown

    def describe(self) -> str:
        return self._shown


def optional_argument(name: str, description: str, default: object) -> DeclareLaunchArgument:
    """`default` is only shown. As a value it would beat params_file, and reach later includes."""
    return DeclareLaunchArgument(name, default_value=_Unset(str(default)), description=description)


def without_secrets(configurations: Mapping[str, Any]) -> dict[str, Any]:
    """A launch's arguments, as they may be logged or put on a child's command line."""
    hide_from_ps()
    hidden = dict(configurations)
    for name, value in configurations.items():
        if isinstance(value, str):
            hidden[name] = hide(value)
    return hidden


def misspellings(given: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """Near misses and other detectors' names, and what they stand for.

    The rest may be an including file's own arguments.
    """
    missed = {}
    for name in given:
        if name in known or name == "ros_namespace":
            continue
        if meant := meant_by(name, known):
            missed[name] = meant
    return missed


def ignored(given: Iterable[str], known: Collection[str], models: Sequence[str] = ()) -> list[str]:
    """A warning for each unknown argument that seems to be meant for a detector."""
    prefixed = options_for(models).keys() - OPTIONS.keys()
    warnings = []
    for name in given:
        if name in known or name in prefixed:
            continue
        is_prefixed = model_of(name) in models or (model_of(name) and unprefixed(name) in PER_MODEL)
        if is_prefixed or name in models:
            warnings.append(f"'{name}' is ignored: {refuse_option(name, models)}")
        elif other_name(name) or misspellings([name], known):
            warnings.append(f"'{name}' is ignored.{advice(name, known)}")
    return warnings


def overruled(given: Mapping[str, str], from_file: Mapping[str, Any]) -> dict[str, str]:
    """The file's value, as text, of each parameter for which `given` has a different one."""
    values = {}
    for name, value in from_file.items():
        is_parameter = unprefixed(name) in OPTIONS or name == "use_sim_time"
        if is_parameter and name in given and _as_read(name, value) != _as_read(name, given[name]):
            values[name] = _shown(value)
    return values


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(str, value))}]"
    return str(value) or "''"


def _as_read(name: str, value: Any) -> Any:
    """So that two spellings of one value are equal."""
    if is_null(value):
        value = ""
    with suppress(SettingsError, ValueError):
        if name == "use_sim_time":
            return parsers.boolean(value)
        return OPTIONS[unprefixed(name)].read(value)
    return value
