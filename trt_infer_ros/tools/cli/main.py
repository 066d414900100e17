"""Finds the verb, runs it, and turns its errors into a message and an exit status."""

import argparse
import importlib
import os
import re
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

from trt_infer_ros import __version__
from trt_infer_ros.errors import (
    MissingDependencyError,
    SetupError,
    TrtInferError,
    did_you_mean,
    how_to_install,
)
from trt_infer_ros.passwords import hide, hide_from_ps
from trt_infer_ros.replay.files import forget_last_verdict
from trt_infer_ros.settings import OPTIONS
from trt_infer_ros.settings.other_names import meant_by
from trt_infer_ros.signals import interruptible, stop_with_launch
from trt_infer_ros.storage import fill_in_home, fix_for
from trt_infer_ros.text import printable, printable_lines
from trt_infer_ros.tools.cli.flags import add_prefixed_flags, as_flags, flag_for
from trt_infer_ros.tools.cli.imports import lasting_imports
from trt_infer_ros.tools.cli.terminal import guarded_stderr, guarded_stdout

# Only the chosen verb's module is imported: between them they need ROS, TensorRT and more.
VERBS = {
    "demo": "run sample pictures through the real launch file",
    "node": "run the ROS 2 node",
    "camera": "publish a camera, a video or pictures as shared frames",
    "share": "run your own camera driver so that its frames bypass DDS",
    "top": "watch running nodes: health, rates, stages, devices and slow frames",
    "detect": "find objects in pictures, without ROS",
    "process": "run every frame of bags, videos or folders, without ROS",
    "evaluate": "measure accuracy beside latency, for each device and precision",
    "build": "build and cache the engine ahead of time",
    "cache": "list what is cached and what it was built for, or prune it",
    "inspect": "show how a model will be read, and what will stay on the DLA",
    "bench": "sweep device, precision and batch; 'bench transfer' times copies",
    "accept": "check each DLA core against the GPU, and write a report",
    "replay": "play a bag at a detector, and judge latency, loss and detections",
    "make-bag": "make a bag from pictures or a video",
    "doctor": "check this machine: power, clocks, versions, DLA, PCIe, DDS",
}
ROS_MODULES = ("rclpy", "launch", "launch_ros", "ament_index_python", "_msgs", "_srvs")
PIP_NAMES = {"cv2": "opencv-python-headless", "yaml": "PyYAML"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Without the usage, whose thirty lines would bury the message."""
        fix = ""
        if re.match("unrecognized.*:=", message):
            fix += "Write NAME:=VALUE as --name VALUE. "
        unknown = re.match(r"unrecognized arguments: --([\w-]+)", message)
        if unknown and (meant := meant_by(unknown[1], OPTIONS)):
            fix += f"Did you mean {flag_for(meant)}? "
        self.exit(2, f"{self.prog}: {printable(message)}\n{fix}See '{self.prog} --help'.\n")


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs `trt-infer`, and returns its exit status."""
    if arguments is None:
        arguments = sys.argv[1:]
    words = list(arguments)
    hide_from_ps()
    fill_in_home()
    if words[:1] != ["share"]:  # which passes a driver's words and environment on
        stop_with_launch()
        words = [hide(word) for word in words]
    with guarded_stderr():
        try:
            with interruptible(), guarded_stdout():
                return _run(words)
        except TrtInferError as error:
            return _report(error)
        except OSError as error:
            return _report(_explained(error))
        except KeyboardInterrupt:
            if threading.active_count() > 1:  # a build cannot be interrupted, and Python would wait
                os._exit(130)
            return 130


def node_main() -> int:
    """The executable inference_node."""
    return main(["node", *sys.argv[1:]])


def camera_main() -> int:
    """The executable camera_node."""
    return main(["camera", *sys.argv[1:]])


def _run(words: list[str]) -> int:
    if not words:
        _print_verbs()
        return 2
    verb = words[0]
    if verb == "--version":
        print(f"trt-infer {__version__}")
        return 0
    if verb in ("-h", "--help"):
        _print_verbs()
        return 0
    if verb not in VERBS:
        raise SetupError(
            f"there is no verb '{verb}'.{did_you_mean(verb, VERBS)}\nUse one of {', '.join(VERBS)}."
        )
    if verb == "replay":  # first, since even importing the verb can fail or be interrupted
        forget_last_verdict(words[1:])
    try:
        with lasting_imports():
            module = importlib.import_module(f"trt_infer_ros.tools.cli.{verb.replace('-', '_')}")
        parser = _Parser(prog=f"trt-infer {verb}", description=module.__doc__)
        module.configure(parser)
        flags = words[1:]
        if verb != "share":  # whose words are the driver's own
            flags = as_flags(flags)
            add_prefixed_flags(parser, flags)
        return module.run(parser.parse_args(flags))
    except ModuleNotFoundError as error:
        raise _missing(verb, (error.name or "").partition(".")[0]) from error


def _print_verbs() -> None:
    print("usage: trt-infer VERB [--help | OPTION...]\n\nverbs:")
    for name, job in VERBS.items():
        print(f"  {name:12}{job}")


def _report(error: TrtInferError) -> int:
    print(f"trt-infer: {printable_lines(error)}", file=sys.stderr)
    if isinstance(error, SetupError):
        return 2
    return 1


def _explained(error: OSError) -> SetupError:
    """For a refusal of the system that no verb has put into its own words."""
    subject = "the system refused"
    if error.filename:
        subject = f"cannot use {printable(error.filename)}"
    return SetupError(f"{subject}: {error.strerror or error}.\n{fix_for(error)}")


def _missing(verb: str, module: str) -> MissingDependencyError:
    if module.endswith(ROS_MODULES):
        fix = "Source ROS 2 (with ros-$ROS_DISTRO-vision-msgs installed), or use scripts/run."
    else:
        fix = how_to_install(PIP_NAMES.get(module, module))
    return MissingDependencyError(
        f"'{verb}' needs '{module}', which {sys.executable} lacks.\n{fix}"
    )
