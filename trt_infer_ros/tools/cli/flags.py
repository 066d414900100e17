"""The settings as command-line flags."""

import argparse
from collections.abc import Callable, Collection, Sequence
from typing import Any

from trt_infer_ros.settings import OPTIONS, Settings, parsers

NODE_GROUPS = "model", "results", "device", "node", "regions", "robot", "secondary", "several"


def add_settings(
    parser: argparse.ArgumentParser, *groups: str, without: Collection[str] = ()
) -> None:
    for group in groups:
        section = parser.add_argument_group(f"{group} options")
        for option in OPTIONS.values():
            if option.group != group or option.name in without:
                continue
            unset = option.unset
            shape: dict = {}
            if isinstance(unset, bool):
                shape = {"nargs": "?", "const": "true"}
            elif option.group in ("node", "robot") and isinstance(unset, tuple):
                shape = {"nargs": "+"}
            section.add_argument(
                "--" + option.name.replace("_", "-"),
                help=f"{option.help} (default: {option.default})",
                metavar="VALUE",
                **shape,
            )


def as_flags(words: Sequence[str]) -> list[str]:
    """Reads max_batch:=4, which is how messages name a setting, as --max-batch=4."""
    flags = list(words)
    for index, word in enumerate(words):
        if word in ("--remap", "--ros-args"):  # the := of their values is ROS's own
            break
        name, assigns, value = word.partition(":=")
        if assigns and name in OPTIONS:
            flags[index] = f"--{name.replace('_', '-')}={value}"
    return flags


def given_settings(args: argparse.Namespace) -> dict[str, str]:
    """The text of each setting that was given as a flag. A list may come as several words."""
    given = {name: value for name in OPTIONS if (value := getattr(args, name, None)) is not None}
    return {name: ",".join(v) if isinstance(v, list) else v for name, v in given.items()}


def settings_from(args: argparse.Namespace) -> Settings:
    return Settings.parse(given_settings(args))


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document instead")


def between(
    low: float, high: float, kind: Callable[..., Any] = parsers.number
) -> Callable[[str], Any]:
    """An argparse type, for a number with both of its limits."""

    def parse(text: str) -> Any:
        try:
            return kind(low, high)(text)
        except ValueError as error:
            cause = f"cannot be {parsers.shortened(text, 40)!r}"
            raise argparse.ArgumentTypeError(f"{cause}. {error}") from None

    return parse
