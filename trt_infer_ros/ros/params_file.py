"""Parameter files as people save them, rewritten as files that rcl reads in one way only.

rcl refuses a list of mixed types, loses an empty one, and silently skips a section whose key is
not the node's name. Imports no ROS.
"""

import logging
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.ros.params_sections import (
    ROS_KEY,
    Sections,
    key_matches,
    read_sections,
    values_for,
)
from trt_infer_ros.settings import OPTIONS, parsers
from trt_infer_ros.settings.documents import PlainScalar, load_yaml
from trt_infer_ros.settings.option import spelling
from trt_infer_ros.settings.options import read_models, unprefixed, without_models

log = logging.getLogger(__name__)

NODE_NAME = "trt_infer"
_ROS_FLAGS = ("use_sim_time", "start_type_description_service")
_PARAMETER_FLAGS = ("-p", "--param")
_NULLS = ("", "~", "null", "Null", "NULL")
# Stricter than rcl, which reads 010 as 8 and the class `n` as false. The rest stays text.
_INTEGER = r"0|-?[1-9][0-9]{0,17}"
_NUMBER = _INTEGER + r"|-?[0-9]{0,18}\.[0-9]{1,30}"


@contextmanager
def readable_arguments(arguments: Sequence[str]) -> Iterator[list[str]]:
    """`arguments` for `rclpy.init`, with each parameter file replaced by a temporary one.

    Each parameter is left only in the last argument that gives it. Of two values of different
    types, rcl does not always take the later.
    """
    node = full_name(arguments)
    models = models_in(arguments)
    rewritten = list(arguments)
    given_later: set[str] = set()
    with tempfile.TemporaryDirectory(prefix="trt_infer_") as folder:
        for index in reversed(range(len(arguments) - 1)):
            flag, given = arguments[index : index + 2]
            replacement = []
            if flag == "--params-file":
                values = _only_models(parameters_for(node, locate_params_file(given)), models)
                for name in given_later:
                    values.pop(name, None)
                given_later.update(values)
                if values:
                    file = Path(folder, f"{index}.yaml")
                    file.write_text(format_parameters(values))
                    replacement = [flag, str(file)]
            elif flag in _PARAMETER_FLAGS:
                name = given.partition(":=")[0]
                if name not in given_later:
                    replacement = [flag, _with_readable_value(given)]
                given_later.add(name)
            else:
                continue
            rewritten[index : index + 2] = replacement
        yield rewritten


def models_in(arguments: Sequence[str]) -> tuple[str, ...]:
    """The `models` that ROS arguments give the node. The last one that has it wins."""
    node = full_name(arguments)
    models: Any = None
    for flag, given in pairwise(arguments):
        if flag == "--params-file":
            values = values_for(node, read_sections(locate_params_file(given)))
            models = values.get("models", models)
        elif flag in _PARAMETER_FLAGS and given.startswith("models:="):
            models = given.removeprefix("models:=")
    return listed_models(models)


def _only_models(values: Mapping[str, Any], models: Sequence[str]) -> dict[str, Any]:
    """A file's parameters, without those of its own models that a later `models` leaves out."""
    left_out = set(listed_models(values.get("models"))) - set(models)
    return without_models(values, left_out)


def listed_models(value: Any) -> tuple[str, ...]:
    """The names in a value of `models`; none if the value is faulty."""
    if is_null(value):
        return ()
    try:
        return read_models(value)
    except SettingsError:  # it is reported with the other settings
        return ()


def locate_params_file(given: str) -> Path:
    """The file that a path, or a `package://` or `file://` address, names."""
    return parsers.named("params_file", parsers.path, given)


def full_name(arguments: Sequence[str]) -> str:
    """The node's name after remapping. As in rcl, the first rule that applies wins."""
    rules = [rule for flag, rule in pairwise(arguments) if flag in ("-r", "--remap")]

    def remapped(what: str, node: str, default: str) -> str:
        for rule in rules:
            if match := re.fullmatch(rf"(?:{re.escape(node)}:)?__(?:{what}):=(.*)", rule):
                return match[1]
        return default

    name = remapped("node|name", NODE_NAME, NODE_NAME)
    return f"{remapped('ns', name, '').rstrip('/')}/{name}"


def parameters_for(node: str, path: Path) -> dict[str, Any]:
    """What the file sets for the node of this full name. It reports sections that miss the node."""
    return _parameters_in(read_sections(path), node, path)


def _parameters_in(sections: Sections, node: str, path: Path) -> dict[str, Any]:
    values = values_for(node, sections)
    unused = {key: each for key, each in sections.items() if not key_matches(key, node)}
    if sections.keys() - unused.keys() <= {"/**"}:
        _report_unused(path, node, unused, values)
    return values


def parameters_without_node(path: Path, node: str | None = None) -> dict[str, Any]:
    """For a command that has no node. Without `node`, the file must be for only one of ours."""
    sections = read_sections(path)
    if node:
        return _parameters_in(sections, "/" + node.strip("/"), path)
    node = f"/{NODE_NAME}"
    keys = [key for key in _our_keys(sections, node) if key != "/**"]
    for key in keys:  # one node may also have sections under wildcards
        if all(key_matches(other, key) for other in keys):
            return _parameters_in(sections, key, path)
    if keys and not any(key_matches(key, node) for key in keys):
        raise SettingsError(
            f"the parameter file {path} has parameters for several nodes: {', '.join(keys[:5])}.\n"
            f"Choose one, as in --params-node {keys[0]}."
        )
    return _parameters_in(sections, node, path)


def _report_unused(path: Path, node: str, unused: Sections, values: Mapping[str, Any]) -> None:
    """A file may be shared with other nodes, so only a section that looks like ours is an error."""
    ours = _our_keys(unused, node)
    keys = list(ours or unused)[:5]
    cause = f"the parameter file {path} has parameters for {', '.join(keys)}"
    is_configured = any(map(_is_option, values))
    if ours and not is_configured:
        raise SettingsError(
            f"{cause}, but this node is {node}.\n"
            f"Change the key to '{node}:', or to '/**:' for any name and namespace."
        )
    if ours or (unused and not is_configured):
        log.warning("%s, which are ignored: this node is %s", cause, node)


def _our_keys(sections: Sections, node: str) -> list[str]:
    """The keys of the sections that have this node's name, or mostly its parameters."""
    node_names = (NODE_NAME, node.rpartition("/")[2])
    keys = []
    for key, values in sections.items():
        options = sum(map(_is_option, values))
        if key.rpartition("/")[2] in node_names or 2 * options > len(values):
            keys.append(key)
    return keys


def _is_option(name: str) -> bool:
    return unprefixed(name) in OPTIONS


def _with_readable_value(rule: str) -> str:
    name, _, text = rule.partition(":=")
    if name.endswith("model_sha256") and text.isalnum():  # rcl would read digits as a number
        return f'{name}:="{text}"'
    if _is_option(name) and text.startswith("["):
        with suppress(ValueError):  # rcl reports the fault itself
            return f"{name}:=" + _dump(_typed(name, load_yaml(text))).rstrip("\n")
    return rule


class _Dumper(yaml.SafeDumper):
    """Quotes all text, because rcl takes other words for numbers and truth values than PyYAML."""

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, str):
            return yaml.ScalarNode(self.DEFAULT_SCALAR_TAG, str(data), style='"')
        return super().represent_data(data)


def format_parameters(values: Mapping[str, Any]) -> str:
    """A parameter file for any node, from values as `load_yaml` gives them."""
    typed = {}
    for name, value in values.items():
        if not 0 < len(name) < 1000:
            raise SettingsError(f"{name[:60]!r} cannot be a parameter's name.\nCorrect its line.")
        typed[name] = _typed(name, value)
    return _dump({"/**": {ROS_KEY: typed}})


def as_text(name: str, value: Any) -> str:
    """An option's value from `load_yaml`, as a flag would give it."""
    if is_null(value):
        return ""
    if isinstance(value, str):
        return str(value)
    if not _is_flat_list(value):
        raise _nested_list(name)
    return spelling(tuple(value))


def _is_flat_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _nested_list(name: str) -> SettingsError:
    return SettingsError(f"{name} has a list or map inside it.\nWrite a list as [a, b].")


def is_null(value: Any) -> bool:
    """Whether a value from `load_yaml` is empty or null, which stands for the default."""
    return isinstance(value, PlainScalar) and value in _NULLS


def _dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, default_flow_style=None, sort_keys=False, width=1 << 30)


def _typed(name: str, value: Any) -> Any:
    """The value in the type that its ROS parameter will have."""
    if name in _ROS_FLAGS:
        return parsers.named(name, parsers.boolean, value)
    if isinstance(value, PlainScalar) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    if is_null(value):
        return ""
    if isinstance(value, str):
        return _common_type([value])(value)
    if value == []:  # rcl loses an empty list, and the options read this text as one
        return "[]"
    if _is_flat_list(value):
        return list(map(_common_type(value), value))
    if _is_option(name):
        raise _nested_list(name)
    return str(value)  # another node's, which is only reported as ignored


def _common_type(texts: list[str]) -> type:
    """A ROS array has one type."""
    for kind, pattern in ((int, _INTEGER), (float, _NUMBER)):
        if all(isinstance(text, PlainScalar) and re.fullmatch(pattern, text) for text in texts):
            return kind
    return str
