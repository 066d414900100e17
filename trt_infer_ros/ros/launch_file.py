"""Runs a launch file as `ros2 launch` does, for the demo and where that verb is not installed."""

import asyncio
import logging
import os
import sys
import threading
import time
from collections.abc import Sequence

from launch.actions import IncludeLaunchDescription
from launch.launch_description_sources import AnyLaunchDescriptionSource
from launch.launch_description_sources import (
    get_launch_description_from_any_launch_file as load_description,
)
from launch_ros.actions import SetRemap

from launch import LaunchDescription, LaunchService
from trt_infer_ros.passwords import hide, hide_from_ps
from trt_infer_ros.ros.launched import REMAP, UNTIL_EOF
from trt_infer_ros.text import PrintableRecord


def main(words: Sequence[str]) -> int | str:
    """`words` are the file, then NAME:=VALUE, --remap=FROM:=TO, --show-args or --until-eof."""
    hide_from_ps()
    path, *arguments = (word for word in words if word != UNTIL_EOF)
    if {"-s", "--show-args"} & set(arguments):
        _show_arguments(path)
        return 0
    remappings = []
    pairs = []
    for word in arguments:
        name, assigns, value = word.partition(":=")
        if not assigns:
            return f"malformed launch argument '{hide(word)}': write it as NAME:=VALUE"
        if name.startswith(REMAP):
            remappings.append(SetRemap(name.removeprefix(REMAP), value))
        else:
            pairs.append((name, value))
    include = IncludeLaunchDescription(AnyLaunchDescriptionSource(path), launch_arguments=pairs)
    # Without a terminal, a signal reaches this process alone, so launch must pass it on.
    has_terminal = bool(sys.stdin) and sys.stdin.isatty()
    argv = [word for word in arguments if not word.startswith(REMAP)]
    service = LaunchService(argv=argv, noninteractive=not has_terminal)
    service.include_launch_description(LaunchDescription([*remappings, include]))
    if UNTIL_EOF in words:
        threading.Thread(target=_stop_at_eof, args=[service], daemon=True).start()
    logging.setLogRecordFactory(PrintableRecord)
    try:
        return service.run()
    finally:  # left to the interpreter's exit, the loop can outlive its sockets, and complain
        asyncio.get_event_loop().close()


def _show_arguments(path: str) -> None:
    for declared in load_description(path).get_launch_arguments():
        print(f"{declared.name}\n    {declared.description}")
        if declared.default_value is not None:
            default = " + ".join(part.describe() for part in declared.default_value)
            print(f"    (default: {default})")


def _stop_at_eof(service: LaunchService) -> None:
    os.read(sys.stdin.fileno(), 1)
    while True:  # a launch that has yet to start ignores the request
        service.shutdown()
        time.sleep(1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
