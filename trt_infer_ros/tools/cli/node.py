"""Runs the ROS 2 node. Each flag is also a parameter: --max-batch 4 is -p max_batch:=4."""

import argparse

from trt_infer_ros.tools.cli.flags import NODE_GROUPS, add_settings, given_settings
from trt_infer_ros.tools.cli.imports import lasting_imports


def configure(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, *NODE_GROUPS)
    parser.add_argument(
        "--ros-args", nargs=argparse.REMAINDER, default=[], help="the rest goes to ROS"
    )


def run(args: argparse.Namespace) -> int:
    with lasting_imports():
        from trt_infer_ros.ros.node.main import run_node

    return run_node(["--ros-args", *args.ros_args], given_settings(args))
