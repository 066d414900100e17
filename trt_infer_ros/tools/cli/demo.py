"""Sends a camera's shared frames through the real launch file, and shows the results and times.

Give --model to see any task on a model of your own. With --source VIDEO --tracking, the pictures
show each track's id. A video or a camera runs for 10 s, and the first 20 frames are shown.
The default model shows only the objects that score over 0.9.
"""

import argparse
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from trt_infer_ros.images.files import PHOTOS, is_pictures, write_picture
from trt_infer_ros.results.detections import Detection
from trt_infer_ros.ros.camera.source import SourceOptions
from trt_infer_ros.ros.camera.sources import find_source, full_source
from trt_infer_ros.ros.confinement import choose_local_middleware
from trt_infer_ros.settings import Settings
from trt_infer_ros.storage import require_ros_log_dir
from trt_infer_ros.telemetry.stages import STAGES
from trt_infer_ros.telemetry.timeline import Timeline
from trt_infer_ros.tools.cli import show
from trt_infer_ros.tools.cli.flags import add_json, add_settings, between
from trt_infer_ros.tools.cli.one_model import add_params_for_one_model, one_model_settings
from trt_infer_ros.tools.cli.stderr_filter import filtered_stderr
from trt_infer_ros.tools.cli.terminal import library_output_to_stderr

STREAM_S = 10  # for a video or a camera, without --duration
SHOWN = 20  # frames listed and saved
OUTPUT = Path("trt-infer-demo")
SURE_SCORE = 0.9  # below it, the default model also draws doubtful and doubled boxes
_FOR_3D = (
    "depth_topics",
    "camera_info_topics",
    "depth_tolerance_ms",
    "target_frame",
    "ground_frame",
    "depth_scale",
    "rectified",
    "camera_axes",
)

_Shown = dict[str, tuple[Path, list[Detection]]]  # by a frame's name: its picture, and its objects


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--source", default=str(PHOTOS), help="a picture, or any source of 'trt-infer camera'")
    add(
        "--duration",
        type=between(0.001, 1e9),
        metavar="S",
        help="keep sending for this long, in a loop",
    )
    add("--output", type=Path, default=OUTPUT, metavar="DIR", help=f"for the pictures ({OUTPUT})")
    add_json(parser)
    add_params_for_one_model(parser)
    add_settings(parser, "model", "results", "device", "regions")
    add_settings(parser, "robot", "secondary", without=_FOR_3D)


def run(args: argparse.Namespace) -> int:
    with filtered_stderr(full_source(args.source)):
        return _demonstrate(args)


def _demonstrate(args: argparse.Namespace) -> int:
    choose_local_middleware()
    from trt_infer_ros.ros.camera.stepped import require_a_frame, stepped_camera
    from trt_infer_ros.ros.demo_client import demo_client

    settings = one_model_settings(args)
    if settings.model == Settings().model and settings.score_threshold is None:
        settings = settings.updated({"score_threshold": SURE_SCORE})
    source = find_source(args.source, SourceOptions())
    require_ros_log_dir()
    require_a_frame(source)
    duration = _duration_s(args)
    window = Timeline()
    device = ""
    shown: _Shown = {}
    with (
        library_output_to_stderr(),
        demo_client(settings) as client,
        closing(stepped_camera(source, client, loop=args.duration is not None)) as answers,
        suppress(KeyboardInterrupt),
    ):
        deadline = time.monotonic() + duration
        for name, answer in answers:
            if not window.count:  # the node names the steps that are on
                window = Timeline([step for step in answer.stage_ms if step not in STAGES])
            window.add(answer.stage_ms)
            device = answer.device
            if name in shown or len(shown) == SHOWN:
                client.stop_pictures()
            elif answer.picture:
                target = args.output / f"{name}.annotated.jpg"
                write_picture(target, cv2.cvtColor(answer.picture.rgb(), cv2.COLOR_RGB2BGR))
                shown[name] = target, answer.detections
            if time.monotonic() > deadline:
                break
    if args.json:
        facts = {"model": settings.model, "device": device, "frames": window.count}
        show.print_json(facts | {"images": _as_json(shown), "stage_ms": window.summary()})
    else:
        if client.has_detections:
            show.print_detections((name, found) for name, (_, found) in shown.items())
        show.print_stages(window.summary())
        show.say(f"{window.count} frames through {settings.model} on {device}.")
        if len(shown) == SHOWN and window.count > SHOWN:
            show.say(f"The first {SHOWN} are shown. 'trt-infer process' keeps every frame.")
        show.say(f"Annotated pictures are in {args.output.resolve()}")
    return 0


def _duration_s(args: argparse.Namespace) -> float:
    if args.duration:
        return args.duration
    if is_pictures(Path(args.source)):
        return np.inf  # until each has been sent
    return STREAM_S


def _as_json(shown: _Shown) -> list[dict[str, Any]]:
    pictures = []
    for name, (path, found) in shown.items():
        detections = show.detections_as_json(found)
        pictures.append({"image": name, "annotated": str(path), "detections": detections})
    return pictures
