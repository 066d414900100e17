"""Finds the verb, runs it, and turns its errors into a message and an exit status."""

import argparse
import importlib
import logging
import os
import re
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

from trt_infer_ros import __version__
from trt_infer_ros.cli.flags import as_flags
from trt_infer_ros.errors import (
    MissingDependencyError,
    SetupError,
    TrtInferError,
    did_you_mean,
    how_to_install,
)

# Only the chosen verb's module is imported: between them they need ROS, TensorRT and more.
VERBS = {
    "demo": "run sample pictures through the real launch file",
    "node": "run the ROS 2 node",
    "detect": "find objects in pictures, without ROS",
    "build": "build and cache the engine ahead of time",
    "inspect": "show how a model will be read, and what will stay on the DLA",
    "bench": "sweep device, precision and batch; 'bench transfer' times copies",
    "accept": "check each DLA core against the GPU, and write a report",
    "replay": "play a bag at a detector, and judge latency, loss and detections",
    "make-bag": "make a bag from pictures or a video",
    "doctor": "check this machine: power, clocks, versions, DLA, PCIe, DDS",
}
ROS_MODULES = ("rclpy", "launch", "launch_ros", "ament_index_python", "_msgs")
PIP_NAMES = {"cv2": "opencv-python-headless", "yaml": "PyYAML"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Without the usage, whose thirty lines would bury the message."""
        fix = "Write NAME:=VALUE as --name VALUE. " if re.match("unrecognized.*:=", message) else ""
        self.exit(2, f"{self.prog}: {message}\n{fix}See '{self.prog} --help'.\n")


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    logging.basicConfig(format="%(message)s", stream=sys.stderr)
    logging.getLogger("trt_infer_ros").setLevel(logging.INFO)
    try:
        return _run(words)
    except TrtInferError as error:
        print(f"trt-infer: {error}", file=sys.stderr)
        return 2 if isinstance(error, SetupError) else 1
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        if threading.active_count() > 1:  # a build cannot be interrupted, and Python would wait
            os._exit(130)
        return 130


def node_main() -> int:
    return main(["node", *sys.argv[1:]])


def _run(words: list[str]) -> int:
    verb = words[0] if words else "--help"
    if verb == "--version":
        print(f"trt-infer {__version__}")
        return 0
    if verb in ("-h", "--help"):
        lines = "".join(f"\n  {name:12}{job}" for name, job in VERBS.items())
        print(f"usage: trt-infer VERB [--help | OPTION...]\n\nverbs:{lines}")
        return 0 if words else 2
    if verb not in VERBS:
        raise SetupError(
            f"there is no verb '{verb}'.{did_you_mean(verb, VERBS)}\nUse one of {', '.join(VERBS)}."
        )
    try:
        module = importlib.import_module(f"trt_infer_ros.cli.{verb.replace('-', '_')}")
        parser = _Parser(prog=f"trt-infer {verb}", description=module.__doc__)
        module.configure(parser)
        return module.run(parser.parse_args(as_flags(words[1:])))
    except ModuleNotFoundError as error:
        raise _missing(verb, (error.name or "").partition(".")[0]) from error


def _missing(verb: str, module: str) -> MissingDependencyError:
    if module.endswith(ROS_MODULES):
        fix = "Source ROS 2 (with ros-$ROS_DISTRO-vision-msgs installed), or use scripts/run."
    else:
        fix = how_to_install(PIP_NAMES.get(module, module))
    return MissingDependencyError(
        f"'{verb}' needs '{module}', which {sys.executable} lacks.\n{fix}"
    )
