"""Readers of option values, as flags, launch arguments, YAML and Python spell them.

Each raises ValueError with a sentence that says what would be accepted.
"""

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from trt_infer_ros.errors import SettingsError, did_you_mean
from trt_infer_ros.settings.device import Device
from trt_infer_ros.storage import sourced_prefixes

T = TypeVar("T")
_PACKAGE_INDEX = "share/ament_index/resource_index/packages"


def named(name: str, parse: Callable[[Any], T], value: Any) -> T:
    """Runs a reader, and turns its complaint into a SettingsError about the setting `name`."""
    try:
        return parse(value)
    except ValueError as error:
        raise SettingsError(f"{name} cannot be {shortened(repr(value))}.\n{fix(error)}") from None


def fix(error: ValueError) -> str:
    """A reader's complaint as the last line of a message."""
    if str(error).endswith((".", "?")):
        return str(error)
    return f"{error}."


def shortened(given: str, most: int = 200) -> str:
    """A value for a message, which must stay readable however long the value is."""
    if len(given) <= most:
        return given
    return f"{given[: most // 2]}...{given[-most // 2 :]}"


def text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | os.PathLike):
        raise ValueError("Give one piece of text")
    return str(value).strip()


def path(value: Any) -> Path:
    """A path as ROS users write it: with `~`, as `package://` or as `file://`."""
    location = text(value)
    address = re.fullmatch(r"([A-Za-z][A-Za-z0-9+]*)://([^/]*)(.*)", location, re.DOTALL)
    if not address:
        name = location
    elif address[1].lower() == "package":
        name = f"{_share_of(address[2])}{address[3]}"
    elif address[1].lower() != "file":
        raise ValueError("Give a path on this machine, package://PACKAGE/PATH or file:///PATH")
    elif address[2] in ("", "localhost", "~") and address[3]:
        name = unquote(address[2].removeprefix("localhost") + address[3], errors="surrogateescape")
    else:
        raise ValueError("Write an absolute path after file://, as in file:///home/me/file")
    if "\0" in name or re.search("[\ud800-\udc7f\udd00-\udfff]", name):
        raise ValueError("Use only characters that a file's name can hold")
    return Path(os.path.expanduser(name))


def _share_of(package: str) -> Path:
    """Searches as ament_index does, so that no ROS is imported: the first prefix wins."""
    known: list[str] = []
    for prefix in sourced_prefixes():
        with suppress(OSError):
            known += os.listdir(prefix / _PACKAGE_INDEX)
        if package in known:
            return prefix / "share" / package
    raise ValueError(
        f"Source the workspace that holds the package {package!r}: "
        f"it is not in AMENT_PREFIX_PATH.{did_you_mean(package, known)}"
    )


def boolean(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("Use true or false")
    return word in ("true", "yes", "on", "1")


def _as_float(value: Any) -> float:
    """NaN for what is no number, since that fails every comparison."""
    if isinstance(value, bool):
        return math.nan
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def number(low: float, high: float) -> Callable[[Any], float]:
    """A reader of numbers from `low` to `high`, both included."""

    def parse(value: Any) -> float:
        if not low <= _as_float(value) <= high:
            raise ValueError(f"Use a number from {low:g} to {high:g}")
        return float(value)

    return parse


def integer(low: int, high: int) -> Callable[[Any], int]:
    """A reader of whole numbers, which takes 4.0 for 4."""

    def parse(value: Any) -> int:
        read = _as_float(value)
        if not (low <= read <= high and read.is_integer()):
            raise ValueError(f"Use a whole number from {low} to {high}")
        return int(read)

    return parse


def choice(*choices: str) -> Callable[[Any], str]:
    """A reader of one of those words, in any case, and with - for _."""

    def parse(value: Any) -> str:
        word = str(value).strip().lower().replace("-", "_")
        if word not in choices:
            raise ValueError(f"Use one of {', '.join(choices)}.{did_you_mean(word, choices)}")
        return word

    return parse


def auto_or_off(value: Any) -> str:
    """YAML and ROS read a bare `off` as false."""
    with suppress(ValueError):
        if boolean(value):
            return "auto"
        return "off"
    return choice("auto", "off")(value)


def bit_depth(value: Any) -> int | str:
    try:
        return or_auto(integer(8, 16))(value)
    except ValueError as error:
        raise ValueError(f"{error}, or auto") from None


def or_auto(parse: Callable[[Any], T]) -> Callable[[Any], T | str]:
    """A reader that also takes the word auto."""

    def parse_or_auto(value: Any) -> T | str:
        if str(value).strip().lower() == "auto":
            return "auto"
        return parse(value)

    return parse_or_auto


def list_of(item: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    """A list, one bare item, `a,b` or `[a, b]`."""

    def parse(value: Any) -> tuple[T, ...]:
        if isinstance(value, str):
            value = _split(value)
        elif isinstance(value, Mapping):
            raise ValueError("Give a list, as in [a, b]")
        elif not hasattr(value, "__iter__"):
            value = [value]
        return tuple(item(each) for each in value if each != "")

    return parse


def _split(listed: str) -> list[str]:
    """A comma always parts two items, except in a list like `["tv, monitor", "cup"]`."""
    with suppress(ValueError, RecursionError):
        items = json.loads(listed)
        if isinstance(items, list) and all(isinstance(item, str) for item in items):
            return items
    inner = listed.strip().removeprefix("[").removesuffix("]")
    return [word.strip().strip("'\"") for word in inner.split(",")]


def devices(value: Any) -> tuple[Device, ...]:
    found = list_of(Device.parse)(value) or (Device("auto"),)
    if len(found) > 1 and Device("auto") in found:
        raise ValueError("Use auto alone, or name every device, as in gpu,dla:0")
    return found


def size(value: Any) -> tuple[int, int]:
    """Width and height, from `640`, `640x384` or `[640, 384]`."""
    if isinstance(value, str):
        value = re.sub(r"[xX]", ",", value)
    sides = list_of(integer(1, 8192))(value)
    if len(sides) not in (1, 2):
        raise ValueError("Use one side, as in 640, or width and height, as in 640x384")
    return sides[0], sides[-1]


def per_channel(low: float, high: float) -> Callable[[Any], tuple[float, ...]]:
    """A reader of three numbers, or of one for all three."""

    def parse(value: Any) -> tuple[float, ...]:
        values = list_of(number(low, high))(value)
        if len(values) not in (1, 3):
            raise ValueError("Use one number, or one for each of the three channels")
        return values * (3 // len(values))

    return parse


def power_of_two(value: Any) -> int:
    read = integer(4, 1 << 24)(value)
    if read & (read - 1):
        raise ValueError("Use a power of two")
    return read


def sha256(value: Any) -> str:
    """A checksum as `sha256sum` prints it, in lower case."""
    is_whole = isinstance(value, int) and len(str(value)) == 64
    if isinstance(value, int | float) and not is_whole:
        raise ValueError("Put the 64 digits in quotes: as a number, a checksum loses some of them")
    digits = text(value).lower()
    if not re.fullmatch("[0-9a-f]{64}", digits):
        raise ValueError("Give the 64 hexadecimal digits that sha256sum prints")
    return digits
