"""Runs the ROS 2 node. Each flag is also a parameter: --max-batch 4 is -p max_batch:=4."""

import argparse

from trt_infer_ros.ros.params_file import models_in
from trt_infer_ros.settings.options import model_of, options_for, read_models, refuse_option
from trt_infer_ros.storage import explaining_ros_logs
from trt_infer_ros.tools.cli.flags import NODE_GROUPS, add_settings, given_flags
from trt_infer_ros.tools.cli.imports import lasting_imports


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--params-file", metavar="FILE", help="a YAML file of parameters; the flags win over it"
    )
    add_settings(parser, *NODE_GROUPS)
    parser.add_argument(
        "--ros-args", nargs=argparse.REMAINDER, default=[], help="the rest goes to ROS"
    )


def run(args: argparse.Namespace) -> int:
    flags = given_flags(args)
    arguments = _ros_arguments(args, flags)
    models = models_in(arguments)
    for name in flags:
        if model_of(name) and name not in options_for(models):
            raise refuse_option(name, models)
    with lasting_imports():
        from trt_infer_ros.ros.node.main import run_node

    with explaining_ros_logs():
        return run_node(arguments, flags)


def _ros_arguments(args: argparse.Namespace, flags: dict[str, str]) -> list[str]:
    arguments = ["--ros-args"]
    if args.params_file:
        arguments += ["--params-file", args.params_file]
    arguments += args.ros_args
    if "models" in flags:  # it also decides which of a file's models are read
        names = ",".join(read_models(flags["models"]))
        arguments += ["--ros-args", "-p", f"models:=[{names}]"]
    return arguments
