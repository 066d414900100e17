"""Reads a parameter file into its sections, and finds those of one node. Imports no ROS."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.settings.documents import load_yaml, read_text

Sections = dict[str, dict[str, Any]]  # parameters, by the full key that they stand under

ROS_KEY = "ros__parameters"
_LAYOUT = f"Put the parameters under '/**:' and, indented below that, '{ROS_KEY}:'."


def read_sections(path: Path) -> Sections:
    """The file's parameters for every node. Nested names are joined with dots."""
    sections: Sections = {}
    try:
        for key, values in _sections(load_yaml(_read(path)), ""):
            sections.setdefault(key, {}).update(values)
        if not sections:
            raise ValueError(f"holds no parameters.\n{_LAYOUT}")
    except ValueError as error:
        raise SettingsError(f"the parameter file {path} {error}") from None
    return sections


def _read(path: Path) -> str:
    with suppress(OSError):  # read_text reports it
        if path.is_fifo():
            return _read_once(path)
    return read_text(path)


@cache
def _read_once(pipe: Path) -> str:
    return read_text(pipe)


def _sections(tree: Any, key: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if not isinstance(tree, dict):
        return
    for name, value in tree.items():
        if name == ROS_KEY and not key:
            raise ValueError(f"has no node's name above '{ROS_KEY}'.\n{_LAYOUT}")
        if name == ROS_KEY and (isinstance(value, dict) or value == ""):
            yield key, dict(_flattened(value or {}, ""))
        elif name == ROS_KEY:
            raise ValueError(
                f"has no names under '{ROS_KEY}' for {key!r}.\n"
                "Write each as 'name: value', with a space after the colon and no dash before it."
            )
        elif re.fullmatch(r"ros[-_ ]*param\w*", name, re.IGNORECASE):
            raise ValueError(f"has the key {name!r}.\nWrite '{ROS_KEY}', with two underscores.")
        elif isinstance(value, dict):
            yield from _sections(value, f"{key}/{name.strip('/')}".rstrip("/"))
        else:
            raise ValueError(f"has {name[:60]!r} outside '{ROS_KEY}'.\n{_LAYOUT}")


def _flattened(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if name == ROS_KEY:
            raise ValueError(
                f"has one '{ROS_KEY}' inside another.\nIndent every node's name alike."
            )
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def values_for(node: str, sections: Sections) -> dict[str, Any]:
    """What the sections set for the node of this full name. A more exact key wins."""
    values: dict[str, Any] = {}
    for key in sorted(sections, key=_exactness):
        if key_matches(key, node):
            values |= sections[key]
    return values


def _exactness(key: str) -> int:
    if key == "/**":
        return 0
    if "*" in key:
        return 1
    return 2


def key_matches(key: str, node: str) -> bool:
    """`*` stands for one part of a name, and `**` for any number of them."""
    parts = node.split("/")
    reached = {0}  # how many parts the key so far can cover
    for word in key.split("/"):
        if word == "**":
            reached = set(range(min(reached, default=len(parts) + 1), len(parts) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(parts) and word in ("*", parts[n])}
    return len(parts) in reached
