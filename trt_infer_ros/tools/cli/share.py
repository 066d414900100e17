"""Runs a camera driver so that its Image and JPEG topics are also offered as shared frames."""

import argparse
import os
import signal

from trt_infer_ros.errors import SettingsError, SetupError
from trt_infer_ros.settings import OPTIONS, parsers
from trt_infer_ros.storage import default_cache_dir
from trt_infer_ros.transport.shared.address import full_topic_name, group_id
from trt_infer_ros.transport.shared.library import library, preloading


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--topics A,B] [--group GROUP] [--cache-dir DIR] -- COMMAND..."
    add = parser.add_argument
    add("--topics", metavar="A,B", help="offer only these, by their full names (default: all)")
    add("--group", help="a Unix group whose members may read the shared frames too")
    add("--cache-dir", metavar="DIR", help="for the library (default: ~/.cache/trt_infer_ros)")
    add("command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="the driver's command line")


def run(args: argparse.Namespace) -> int:
    command = args.command
    if command and command[0] == "--":
        command = command[1:]
    if not command or not command[0]:
        raise SettingsError(
            "there is no command to run.\n"
            "Give the driver's, as in: trt-infer share -- ros2 run v4l2_camera v4l2_camera_node"
        )
    if args.topics and args.command[0] != "--" and "--" in args.command:
        raise SettingsError(
            f"'{args.command[0]}' stands between the options and --.\n"
            "Put commas between the topics, as in --topics /left,/right."
        )
    topics = parsers.named("topics", parsers.list_of(parsers.text), args.topics or "")
    group = ""
    if args.group:
        group = str(group_id(args.group))
    environment = os.environ | {
        "TRT_INFER_SHARE_TOPICS": ",".join(map(full_topic_name, topics)),
        "TRT_INFER_SHARE_GROUP": group,
    }
    cache = OPTIONS["cache_dir"].read(args.cache_dir) or default_cache_dir()
    environment |= preloading(library(cache), environment)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:  # the driver becomes this process, with its signals and its exit status
        os.execvpe(command[0], command, environment)
    except OSError as error:
        raise SetupError(
            f"cannot run '{command[0]}': {error.strerror}.\n"
            "Give the command as you would without 'trt-infer share --', with ROS 2 sourced."
        ) from None
