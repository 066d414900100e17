"""Declaring launch arguments, and saying what one ignores or overrules."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from launch.actions import DeclareLaunchArgument
from launch.substitutions import TextSubstitution

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.passwords import hide, hide_from_ps
from trt_infer_ros.ros.params_file import is_null
from trt_infer_ros.settings import OPTIONS, parsers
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
    return {
        name: hide(value) if isinstance(value, str) else value
        for name, value in configurations.items()
    }


def misspellings(given: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """Near misses and other detectors' names, and what they stand for.

    The rest may be an including file's own arguments.
    """
    return {
        name: meant
        for name in given
        if name not in known and name != "ros_namespace"
        if (meant := meant_by(name, known))
    }


def ignored(given: Collection[str], known: Collection[str]) -> list[str]:
    """A warning for each unknown argument that seems to be meant for a detector."""
    missed = misspellings(given, known)
    return [
        f"'{name}' is ignored.{advice(name, known)}"
        for name in given
        if name in missed or (name not in known and other_name(name))
    ]


def overruled(given: Mapping[str, str], from_file: Mapping[str, Any]) -> dict[str, str]:
    """The file's value, as text, of each parameter for which `given` has a different one."""
    return {
        name: f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value) or "''"
        for name, value in from_file.items()
        if name in given and (name in OPTIONS or name == "use_sim_time")
        if _as_read(name, value) != _as_read(name, given[name])
    }


def _as_read(name: str, value: Any) -> Any:
    """So that two spellings of one value are equal."""
    read = OPTIONS[name].read if name in OPTIONS else parsers.boolean
    with suppress(SettingsError, ValueError):
        return read("" if is_null(value) else value)
    return value
