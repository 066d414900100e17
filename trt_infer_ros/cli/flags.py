"""The settings as command-line flags."""

import argparse
import math
from collections.abc import Collection, Sequence

from trt_infer_ros.settings import OPTIONS, Settings


def add_settings(
    parser: argparse.ArgumentParser, *groups: str, without: Collection[str] = ()
) -> None:
    for group in groups:
        section = parser.add_argument_group(f"{group} options")
        for option in OPTIONS.values():
            if option.group != group or option.name in without:
                continue
            unset = getattr(Settings, option.name)
            shape: dict = {}
            if isinstance(unset, bool):
                shape = {"nargs": "?", "const": "true"}
            elif option.group == "node" and isinstance(unset, tuple):
                shape = {"nargs": "+", "action": _Joined}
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


def settings_from(args: argparse.Namespace) -> Settings:
    return Settings.parse({name: getattr(args, name) for name in OPTIONS if hasattr(args, name)})


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document instead")


def positive(text: str) -> float:
    """An argparse type."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be more than 0, not {text}")
    return float(text)


class _Joined(argparse.Action):
    """Lets a list be given as several words as well as with commas."""

    def __call__(self, _: object, namespace: object, values: object, flag: object = None) -> None:
        assert isinstance(values, list)
        setattr(namespace, self.dest, ",".join(values))
