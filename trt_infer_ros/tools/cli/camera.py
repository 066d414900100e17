"""Publishes a camera, a video or pictures as shared frames, with CameraInfo."""

import argparse
import os
from contextlib import closing
from functools import partial
from typing import Any

from trt_infer_ros.ros.camera.calibration import read_calibration
from trt_infer_ros.ros.camera.reconnect import reconnecting
from trt_infer_ros.ros.camera.resting import may_rest, resting
from trt_infer_ros.ros.camera.source import Source, SourceOptions
from trt_infer_ros.ros.camera.sources import find_source, full_source
from trt_infer_ros.ros.dds import large_frame_profile
from trt_infer_ros.settings import parsers
from trt_infer_ros.storage import require_ros_log_dir
from trt_infer_ros.tools.cli.imports import lasting_imports
from trt_infer_ros.tools.cli.stderr_filter import filtered_stderr


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", help="/dev/video0, a video, pictures, rtsp://..., gst:PIPELINE or env:NAME")
    add("--topic", default="image", help="the image topic (default: image)")
    add("--frame-id", default="camera", help="of each header (default: camera)")
    add("--calibration", metavar="FILE", help="a file of ROS, OpenCV or Kalibr, for camera_info")
    add("--size", metavar="WxH", help="the frames' size (default: the source's)")
    add("--rate", metavar="HZ", help="frames a second (default: the source's; 10 for pictures)")
    add("--encoding", help="of a V4L2 device, such as jpeg or yuyv (default: the one it is in)")
    add("--loop", action="store_true", help="play a recording again and again")
    add("--wait-for-reader", action="store_true", help="play a video or pictures only while read")
    add("--retry", action="store_true", help="wait for a camera that is not there at the start")
    add("--timeout", default=10, metavar="S", help="reconnect after this silence (default: 10)")
    add("--group", help="a Unix group whose members may read the shared frames too")
    add("--ros-args", nargs=argparse.REMAINDER, default=[], help="the rest goes to ROS")


def run(args: argparse.Namespace) -> int:
    size = None
    if args.size:
        size = parsers.named("size", parsers.size, args.size)
    rate = None
    if args.rate:
        rate = parsers.named("rate", parsers.number(0.001, 10_000), args.rate)
    options = SourceOptions(
        size=size,
        rate=rate,
        encoding=args.encoding,
        loop=args.loop,
        timeout_s=parsers.named("timeout", parsers.number(0.1, 86_400), args.timeout),
    )
    calibration = None
    if args.calibration:
        path = parsers.named("calibration", parsers.path, args.calibration)
        calibration = read_calibration(path, args.topic)
    with filtered_stderr(full_source(args.source)):
        source = find_source(args.source, options)
        _publish(source, calibration, options.timeout_s, args)
    return 0


def _publish(
    source: Source, calibration: dict[str, Any] | None, timeout_s: float, args: argparse.Namespace
) -> None:
    with lasting_imports():
        from trt_infer_ros.ros.camera.node import camera_node
        from trt_infer_ros.ros.camera.publisher import CameraPublisher

    require_ros_log_dir()
    # The sender's DDS profile decides whether large Images arrive.
    os.environ.update(large_frame_profile(os.environ))
    with camera_node(["--ros-args", *args.ros_args]) as camera:
        publisher = CameraPublisher(
            camera.node,
            args.topic,
            frame_id=args.frame_id,
            calibration=calibration,
            group=args.group,
        )
        frames = publisher.frames
        captures = reconnecting(source, frames, timeout_s=timeout_s, retry=args.retry)
        if may_rest(full_source(args.source), loop=args.loop):
            reopen = partial(reconnecting, source, frames, timeout_s=timeout_s, retry=True)
            captures = resting(captures, reopen, publisher.is_wanted)
        with closing(publisher), closing(captures):
            camera.play(captures, publisher, args.wait_for_reader, loop=args.loop)
