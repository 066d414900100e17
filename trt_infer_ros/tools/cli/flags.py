"""The settings as command-line flags."""

import argparse
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.settings import OPTIONS, Option, Settings, parsers
from trt_infer_ros.settings.options import (
    model_of,
    options_for,
    read_models,
    unprefixed,
    without_models,
)
from trt_infer_ros.settings.unknown_names import check_unknown_names

NODE_GROUPS = "model", "results", "device", "node", "regions", "robot", "secondary", "several"
_ROS_WORDS = ("--remap", "--ros-args")  # the := of their values is ROS's own
_DOTTED_NAME = re.compile(r"[A-Za-z]\w*(\.\w+)+", re.ASCII)


def add_settings(
    parser: argparse.ArgumentParser, *groups: str, without: Collection[str] = ()
) -> None:
    """Adds a flag for each option in those groups."""
    for group in groups:
        section = parser.add_argument_group(f"{group} options")
        for option in OPTIONS.values():
            if option.group != group or option.name in without:
                continue
            section.add_argument(
                flag_for(option.name),
                help=f"{option.help} (default: {option.default})",
                metavar="VALUE",
                **_shape(option),
            )


def add_params_file(parser: argparse.ArgumentParser) -> None:
    """Adds --params-file, whose values `given_settings` then includes."""
    parser.add_argument(
        "--params-file",
        type=_location,
        metavar="FILE",
        help="the node's YAML file of parameters; the flags win over it",
    )
    parser.add_argument(
        "--params-node", metavar="NAME", help="whose parameters, if that file is for several nodes"
    )
    parser.set_defaults(from_params_file=None)


def _location(text: str) -> Path:
    try:
        return parsers.path(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(parsers.fix(error)) from None


def _shape(option: Option) -> dict[str, Any]:
    """How many words the option's flag takes."""
    if isinstance(option.unset, bool):
        return {"nargs": "?", "const": "true"}
    if option.group in ("node", "robot") and isinstance(option.unset, tuple):
        return {"nargs": "+"}
    return {}


def flag_for(name: str) -> str:
    """An option's flag: --max-batch for max_batch."""
    return "--" + name.replace("_", "-")


def as_flags(words: Sequence[str]) -> list[str]:
    """Reads max_batch:=4, which is how messages name a setting, as --max-batch=4."""
    flags = list(words)
    for index, word in enumerate(words):
        if word in _ROS_WORDS:
            break
        name, assigns, value = word.partition(":=")
        if assigns and (name in OPTIONS or _is_prefixed(name)):
            flags[index] = f"{flag_for(name)}={value}"
    return flags


def _is_prefixed(name: str) -> bool:
    return bool(_DOTTED_NAME.fullmatch(name) and model_of(name))


def add_prefixed_flags(parser: argparse.ArgumentParser, words: Sequence[str]) -> None:
    """Adds the flags like --people.model that are among `words`, if the verb takes --models."""
    flags = parser._option_string_actions
    for word in words:
        if word in ("--", "--ros-args"):
            break
        flag = word.partition("=")[0]
        name = flag.removeprefix("--").replace("-", "_")
        if not flag.startswith("--") or flag in flags:
            continue
        if name != "models" and not _is_prefixed(name):
            continue
        option = OPTIONS.get(unprefixed(name))
        if "--models" in flags:  # a wrong name is refused with the settings, which have advice
            shape = _shape(option) if option else {"nargs": "?", "const": "true"}
            own = flags.get(flag_for(unprefixed(name)))
            if not option and own and own.nargs == "+":  # the verb's own, as --max-stage-ms
                shape = {"nargs": "+", "action": "extend"}
            parser.add_argument(flag, dest=name, help=argparse.SUPPRESS, **shape)
        elif option:
            raise SettingsError(
                f"{flag} is for several models, and '{parser.prog}' does not take them.\n"
                "Run it for one model at a time, and give that model's options without its name. "
                "--params-model NAME chooses one of a file's models."
            )


def given_flags(args: argparse.Namespace) -> dict[str, str]:
    """The text of each setting that was given as a flag. A list may come as several words."""
    given = {}
    for name in (*OPTIONS, *filter(_is_prefixed, vars(args))):
        value = getattr(args, name, None)
        if isinstance(value, list):
            given[name] = ",".join(value)
        elif value is not None:
            given[name] = value
    return given


def given_settings(args: argparse.Namespace) -> dict[str, str]:
    """The text of each given setting: the flags, over the file of `add_params_file`."""
    flags = given_flags(args)
    from_file = file_settings(args)
    if "models" in flags:
        listed = read_models(from_file.get("models"))
        from_file = without_models(from_file, set(listed) - set(read_models(flags["models"])))
    return from_file | flags


def file_settings(args: argparse.Namespace) -> dict[str, str]:
    """The text of each setting in --params-file. The file is read once, and kept in `args`."""
    if not hasattr(args, "from_params_file") or not args.params_file:
        return {}
    if args.from_params_file is None:
        from trt_infer_ros.ros import params_file  # it needs PyYAML, and `doctor` must not

        values = params_file.parameters_without_node(args.params_file, args.params_node)
        models = read_models(params_file.as_text("models", values.get("models", "")))
        models += read_models(given_flags(args).get("models"))
        check_unknown_names(values, models)
        known = options_for(models)
        texts = {}
        for name, value in values.items():
            if name in known:
                texts[name] = params_file.as_text(name, value)
        args.from_params_file = texts
    return args.from_params_file


def settings_from(args: argparse.Namespace) -> Settings:
    """The given settings, read and checked."""
    return Settings.parse(given_settings(args))


def chosen_models(args: argparse.Namespace) -> tuple[Settings, list[Settings]]:
    """The node's settings, and each model's. --models may choose some of the file's models."""
    flags = given_flags(args)
    from_file = file_settings(args)
    chosen = read_models(flags.get("models"))
    if not chosen or not set(chosen) < set(read_models(from_file.get("models"))):
        node = settings_from(args)
        return node, node.each_model()
    del flags["models"]
    node = Settings.parse(from_file | flags)
    return node, [model for model in node.each_model() if model.name in chosen]


def add_json(parser: argparse.ArgumentParser) -> None:
    """Adds --json."""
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
