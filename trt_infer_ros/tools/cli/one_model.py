"""A robot's parameter file, for the verbs that run one model on pictures of their own."""

import argparse
from dataclasses import replace
from typing import Any

from trt_infer_ros.errors import SettingsError, did_you_mean
from trt_infer_ros.inputs import Input, inputs_named_by
from trt_infer_ros.settings import Device, RuntimeSettings, Settings
from trt_infer_ros.settings.option import options_of
from trt_infer_ros.settings.options import SECONDARY, unprefixed
from trt_infer_ros.settings.robot import SecondarySettings
from trt_infer_ros.tools.cli.flags import (
    add_params_file,
    file_settings,
    given_flags,
    given_settings,
)

_PER_CAMERA = ("rotate", "roi", "tiles", "bit_depth")


def add_params_for_one_model(parser: argparse.ArgumentParser) -> None:
    """Adds --params-file, and the flags that choose a node and a model in it."""
    add_params_file(parser)
    parser.add_argument(
        "--params-model", metavar="NAME", help="which model, if that file has several"
    )


def one_model_settings(args: argparse.Namespace, **flags: str | None) -> Settings:
    """The flags, over what the file gives that model and its first camera.

    The model keeps the batch that it has in the node, and so runs on the node's own engine.
    `flags` take the place of those that the verb reads in a way of its own; None is not given.
    """
    given = {}
    for name, value in (given_flags(args) | flags).items():
        if value is not None:
            given[name] = value
    if not args.params_file:
        if args.params_model or args.params_node:
            raise SettingsError(
                "--params-model and --params-node choose within a file.\nAdd --params-file."
            )
        return Settings.parse(given)
    from_file = {}
    for name, value in file_settings(args).items():
        # A flag also wins over the model's own value, and no camera is here to pin to a device.
        if unprefixed(name) not in (*given, "camera_devices"):
            from_file[name] = value
    model = _chosen(Settings.parse(from_file | given), args)
    return _without_cameras(model, args)


def named_inputs(args: argparse.Namespace) -> list[Input]:
    """The files that the flags and the parameter file name, and that file itself."""
    inputs = inputs_named_by(given_settings(args))
    if args.params_file:
        inputs.append(Input("the params file", args.params_file))
    return inputs


def _chosen(node: Settings, args: argparse.Namespace) -> Settings:
    models = node.each_model()
    wanted = args.params_model
    if not wanted and len(models) == 1:
        return models[0]
    if not node.models:
        raise SettingsError(
            f"{args.params_file} has one model, without a name.\nLeave out --params-model."
        )
    if wanted in node.models:
        return models[node.models.index(wanted)]
    cause = f"{args.params_file} has the models {', '.join(node.models)}"
    if wanted:
        cause += f", and no '{wanted}'.{did_you_mean(wanted, node.models)}"
    else:
        cause += ", and this verb runs one."
    raise SettingsError(f"{cause}\nChoose one, as in --params-model {node.models[0]}.")


def _without_cameras(model: Settings, args: argparse.Namespace) -> Settings:
    """With only the model's own options, and those that the verb has a flag for."""
    of_the_model = options_of(RuntimeSettings)
    changes: dict[str, Any] = {"own_cameras": ()}
    for name, option in options_of(Settings).items():
        if name in of_the_model:
            continue
        changes[name] = option.unset
        if not hasattr(args, name):
            continue
        if name not in _PER_CAMERA:
            changes[name] = getattr(model, name)
        elif (value := model.for_camera(name, model.cameras[0])) is not None:
            changes[name] = (value,)
    if not hasattr(args, f"{SECONDARY}model"):
        changes["secondary"] = SecondarySettings()
    return replace(model, max_batch=batch_in_node(model), **changes)


def batch_in_node(model: Settings) -> int | None:
    """The max_batch that gives the model, without its cameras, the engines that it has now."""
    if all(device.kind == "dla" for device in model.device):
        return model.max_batch
    return model.batch_for(Device("gpu"))
