"""The ROS node of a replay's process, with a shared-memory segment that fits what it will send.

Fast DDS fills the whole segment at its start, and the shipped profile's is made for 4K frames.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import rclpy
from rclpy.signals import SignalHandlerOptions

from trt_infer_ros.errors import TrtInferError
from trt_infer_ros.replay.source import BagCamera
from trt_infer_ros.ros.dds import PROFILE
from trt_infer_ros.storage import same_file, share_dir
from trt_infer_ros.telemetry.machine.dds import FAST_DDS, shipped_profile

SMALLEST_BYTES = 2 << 20
LARGEST_BYTES = 64 << 20
FRAMES_HELD = 32
SCAN_S = 1.0  # a started node takes longer than this to load, so it delays nothing


def segment_for(source: BagCamera) -> int:
    """Any frame may be the largest, so a topic too long to look through gets the full size."""
    deadline = time.monotonic() + SCAN_S
    size = SMALLEST_BYTES
    depth_bytes = source.depth_bytes
    try:
        for _, message in source.looped(1):
            size = max(size, FRAMES_HELD * (len(message.data) + depth_bytes))
            if size >= LARGEST_BYTES or time.monotonic() > deadline:
                return LARGEST_BYTES
    except TrtInferError:  # playing reports it, if it gets that far
        return LARGEST_BYTES
    return size


def _is_shipped(profile: Path) -> bool:
    for confined in (False, True):
        if same_file(profile, share_dir() / shipped_profile(FAST_DDS, confined=confined)):
            return True
    return False


@contextmanager
def ros_node(role: str, segment_bytes: int = SMALLEST_BYTES) -> Iterator[Any]:
    """Starts rclpy and the process's only node. A user's own DDS profile is kept."""
    profile = os.environ.get(PROFILE, "")
    with ExitStack() as starting:
        if _is_shipped(Path(profile)):
            xml = re.sub(r"(?<=<segment_size>)\d+", str(segment_bytes), Path(profile).read_text())
            file = starting.enter_context(
                NamedTemporaryFile("w", suffix=".xml", prefix="trt-infer-")
            )
            file.write(xml)
            file.flush()
            os.environ[PROFILE] = file.name
            starting.callback(os.environ.update, {PROFILE: profile})
        rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        node = rclpy.create_node(f"trt_infer_{role}_{os.getpid()}", start_parameter_services=False)
    try:
        yield node
    finally:
        node.destroy_node()
        rclpy.shutdown()
