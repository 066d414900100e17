"""One option, and what every group of options can do."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, TypeVar

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.settings import parsers
from trt_infer_ros.settings.other_names import advice

# The sections of --help and of the manual.
Section = Literal["model", "results", "device", "node", "regions", "robot", "secondary", "several"]
Group = TypeVar("Group", bound="OptionGroup")


@dataclass(frozen=True, kw_only=True)
class Option:
    """How one setting is read from what people type, and how it is described to them."""

    name: str
    group: Section
    parse: Callable[[Any], Any]
    default: str
    help: str
    unset: Any = None  # the value that stands for that default

    def read(self, value: Any, prefix: str = "") -> Any:
        """The typed value. Raises SettingsError, which names the option with its `prefix`."""
        if is_blank(value):
            return self.unset
        if self.unset is None and str(value).strip().lower() == "auto":
            return self.unset
        return parsers.named(prefix + self.name, self.parse, value)


def is_blank(value: Any) -> bool:
    """Whether a value stands for the default."""
    return value is None or not str(value).strip()


def option(section: Section, unset: Any, parse: Callable[[Any], Any], shown: str, text: str) -> Any:
    """A dataclass field that is an option."""
    metadata = {"group": section, "parse": parse, "default": shown, "help": text}
    return field(default=unset, metadata=metadata)


def options_of(group: Any) -> dict[str, Option]:
    """The options among a dataclass's fields, by name."""
    options = {}
    for each in fields(group):
        if each.metadata:
            options[each.name] = Option(name=each.name, unset=each.default, **each.metadata)
    return options


def unknown_option(name: str, known: Iterable[str], prefix: str = "") -> SettingsError:
    """The error for a name that is not in `known`. `prefix` is a model's, which both lack."""
    hint = advice(name, known, prefix=prefix)
    return SettingsError(
        f"there is no parameter '{parsers.shortened(prefix + name)}'.{hint}\n"
        "'trt-infer node --help' lists them all."
    )


@dataclass(frozen=True, kw_only=True)
class OptionGroup:
    """Options as typed values that never change. Make them with `parse`."""

    @classmethod
    def parse(cls: type[Group], values: Mapping[str, Any], prefix: str = "") -> Group:
        """The defaults, with `values` read into them."""
        return cls().updated(values, prefix)

    def updated(self: Group, values: Mapping[str, Any], prefix: str = "") -> Group:
        """A copy with `values` read into it. None and "" stand for the default.

        With a `prefix`, such as "secondary.", only the names that start with it are read.
        """
        return replace(self, **self._read(values, prefix))

    def _read(self, values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        options = {prefix + name: each for name, each in options_of(type(self)).items()}
        changes = {}
        for name, value in values.items():
            if not name.startswith(prefix):
                continue
            if name not in options:
                raise unknown_option(name, options)
            changes[options[name].name] = options[name].read(value, prefix)
        return changes

    def changed(self) -> dict[str, str]:
        """The options that differ from their defaults, spelt so that `parse` reads them back."""
        changed = {}
        for name, each in options_of(type(self)).items():
            value = getattr(self, name)
            if value != each.unset:
                changed[name] = spelling(value)
        return changed


def spelling(value: Any) -> str:
    """An option's value as people type it."""
    if value is None:
        return "auto"
    if not isinstance(value, tuple):
        return str(value)
    items = [str(item) for item in value]
    if not items or any("," in item for item in items):
        return json.dumps(items, ensure_ascii=False)
    return ",".join(items)
