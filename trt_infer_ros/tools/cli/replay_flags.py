"""Reads the flags of `trt-infer replay` as a detector to test, and the limits to hold it to."""

import argparse
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.incidents.incident import is_incident
from trt_infer_ros.replay.checks import Limits
from trt_infer_ros.replay.launched_detector import OWN_SETTINGS, LaunchedDetector
from trt_infer_ros.replay.target import AttachedDetector
from trt_infer_ros.settings import OPTIONS, parsers
from trt_infer_ros.settings.options import model_of, read_models, unprefixed
from trt_infer_ros.tools.cli.flags import (
    between,
    flag_for,
    given_settings,
)

# --shared-frames says how the bag is played, and is not passed to the node.
OWN_FLAGS = (*OWN_SETTINGS, "shared_frames")
NODE_FLAGS = (*(name for name in OPTIONS if name not in OWN_FLAGS), "use_sim_time")
# With --attach, these say what is played for 3D.
ATTACH_FLAGS = ("depth_topics", "camera_info_topics", "depth_tolerance_ms", "target_frame")

milliseconds = between(1e-6, 1e12)
growth = between(0, 1e12)
fraction = between(0, 1)

# The limits that are one number. Each may also be given for one model, as --people.max-loss.
LIMIT_TYPES = {
    "max_p99_ms": milliseconds,
    "max_loss": fraction,
    "max_late": fraction,
    "max_slip_ms": milliseconds,
    "max_regression": growth,
    "max_changed": fraction,
}
LIMITS = tuple(limit.name for limit in fields(Limits))


def refuse_unused_flags(args: argparse.Namespace) -> None:
    """Raises for a flag that the other flags leave without effect."""
    if args.find_max_rate:
        _refuse(
            args, ("baseline", "loops", "rate"), "with --find-max-rate, which sets its own pace"
        )
    if not args.baseline:
        unused = ["max_regression"]
        if not is_incident(args.bag):
            unused.append("max_changed")
        _refuse(args, [*unused, *_for_one_model(args, *unused)], "without --baseline")
    if not args.params_file:
        _refuse(args, ["params_node"], "without --params-file")


def read_target(args: argparse.Namespace) -> LaunchedDetector | AttachedDetector:
    if args.attach:
        return _attached_detector(args)
    return _launched_detector(args)


def _attached_detector(args: argparse.Namespace) -> AttachedDetector:
    unused = [name for name in NODE_FLAGS if name not in (*ATTACH_FLAGS, "models")]
    detection_topics = {}
    for name, text in given_settings(args).items():
        if model_of(name) and unprefixed(name) == "detection_topics":
            detection_topics[model_of(name)] = listed([text])
        elif model_of(name) and unprefixed(name) not in LIMITS:
            unused.append(name)
    _refuse(args, (*unused, "launch", "params_file", "namespace"), "with --attach")
    if not args.depth_topics:
        _refuse(args, ATTACH_FLAGS, "with --attach, unless --depth-topics is given")
    settings = {}
    for name, text in given_settings(args).items():
        if name in ATTACH_FLAGS:
            settings[name] = text
    return AttachedDetector(
        remap=_pairs("--remap", args.remap, ":=", "/camera/image:=/image"),
        detection_topics=listed(args.detection_topics),
        pid=args.pid,
        settings=settings,
        models=read_models(args.models),
        model_detection_topics=detection_topics,
    )


def _launched_detector(args: argparse.Namespace) -> LaunchedDetector:
    _refuse(args, ("remap", "detection_topics", "pid"), "without --attach")
    _refuse(args, _for_one_model(args, "detection_topics"), "without --attach")
    given = given_settings(args) | {"use_sim_time": args.use_sim_time}
    flags = {}
    for name, text in given.items():
        is_model_option = model_of(name) and unprefixed(name) not in LIMITS
        if text and (name in NODE_FLAGS or is_model_option):
            flags[name] = text
    return LaunchedDetector(
        launch=args.launch or "detect",
        flags=flags,
        params_file=args.params_file,
        params_node=args.params_node,
        namespace=args.namespace,
    )


def read_limits(args: argparse.Namespace) -> Limits:
    given = {}
    for limit in fields(Limits):
        value = getattr(args, limit.name)
        if value is not None:
            given[limit.name] = value
    given["max_stage_ms"] = _stage_limits("--max-stage-ms", args.max_stage_ms)
    return Limits(**given)


def _stage_limits(flag: str, words: list[str]) -> dict[str, float]:
    stages = _pairs(flag, words, "=", "inference=5")
    try:
        return {stage: milliseconds(ms) for stage, ms in stages.items()}
    except argparse.ArgumentTypeError as error:
        raise SettingsError(f"{flag}: {error}.\nWrite it as inference=5.") from error


def read_model_limits(args: argparse.Namespace, defaults: Limits) -> dict[str, Limits]:
    """Those of each model that has a limit of its own."""
    given = given_settings(args)
    limits: dict[str, Limits] = {}
    for name in _for_one_model(args, *LIMITS):
        limit = unprefixed(name)
        flag = flag_for(name)
        value: Any
        if limit == "max_stage_ms":
            value = {**defaults.max_stage_ms, **_stage_limits(flag, [given[name]])}
        else:
            try:
                value = LIMIT_TYPES[limit](given[name])
            except argparse.ArgumentTypeError as error:
                raise SettingsError(f"{flag} {error}\nGive it as for {flag_for(limit)}.") from error
        model = model_of(name)
        limits[model] = replace(limits.get(model, defaults), **{limit: value})
    return limits


def _for_one_model(args: argparse.Namespace, *options: str) -> list[str]:
    """The given flags that are one of those options under a model's name."""
    return [name for name in given_settings(args) if model_of(name) and unprefixed(name) in options]


def _refuse(args: argparse.Namespace, names: Iterable[str], when: str) -> None:
    for name in names:
        if getattr(args, name) not in (None, []):
            raise SettingsError(f"{flag_for(name)} has no effect {when}.\nLeave it out.")


def listed(given: list[str]) -> tuple[str, ...]:
    """A flag's values, which spaces or commas may separate."""
    return parsers.list_of(str)(",".join(given))


def _pairs(flag: str, given: list[str], sign: str, example: str) -> dict[str, str]:
    pairs = {}
    for word in listed(given):
        if sign not in word:
            raise SettingsError(f"{flag} cannot be '{word}'.\nWrite it as {example}.")
        key, value = word.split(sign, 1)
        pairs[key] = value
    return pairs
