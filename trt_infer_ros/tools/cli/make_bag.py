"""Makes a bag of camera topics from pictures or a video."""

import argparse
import logging
import math
from pathlib import Path

from trt_infer_ros.bags.make import make_bag
from trt_infer_ros.errors import SettingsError
from trt_infer_ros.settings import parsers
from trt_infer_ros.text import printable
from trt_infer_ros.tools.cli.flags import add_json
from trt_infer_ros.tools.cli.show import print_json

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a picture, a folder, a video or a camera")
    parser.add_argument("output", metavar="OUTPUT", type=Path, help="the bag's folder, a new one")
    parser.add_argument("--hz", type=float, default=30.0, help="frames a second (default: 30)")
    parser.add_argument(
        "--topics",
        nargs="+",
        default=["/image"],
        metavar="TOPIC",
        help="one for each camera (default: /image)",
    )
    parser.add_argument("--size", metavar="WIDTHxHEIGHT", help="default: each picture's own")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--encoding", help="bgr8 (default), rgb8, bgra8, rgba8 or mono8")
    kind.add_argument("--compressed", action="store_true", help="JPEG, on TOPIC/compressed")
    parser.add_argument(
        "--frames",
        type=int,
        metavar="N",
        help="frames on each topic, looping the source (default: the source once)",
    )
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    made = make_bag(
        args.source,
        args.output,
        hz=args.hz,
        topics=parsers.list_of(parsers.text)(",".join(args.topics)),
        size=_size(args.size),
        encoding=args.encoding or "bgr8",
        compressed=args.compressed,
        frames=args.frames,
    )
    if made.source_hz and not math.isclose(made.source_hz, args.hz, rel_tol=0.005):
        log.warning(
            "The video has %.5g fps, so at %g Hz the bag plays at %.3g times its pace.\n"
            "To keep its pace, make the bag with --hz %.5g",
            made.source_hz,
            args.hz,
            args.hz / made.source_hz,
            made.source_hz,
        )
    if args.json:
        topics = []
        for topic in made.topics:
            topics.append({"name": topic.name, "type": topic.type, "count": topic.count})
        report = {
            "path": str(made.path),
            "topics": topics,
            "frames": made.frames,
            "hz": args.hz,
            "source_hz": made.source_hz,
            "duration_s": made.duration_s,
            "size_bytes": made.size_bytes,
        }
        print_json(report)
    else:
        megabytes = made.size_bytes / 1e6
        print(f"Wrote {printable(made.path)}: {made.duration_s:.2f} s, {megabytes:.1f} MB")
        for topic in made.topics:
            print(f"  {topic.name} ({topic.type}): {topic.count} frames at {args.hz:g} Hz")
    return 0


def _size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    try:
        return parsers.size(text)
    except ValueError as error:
        raise SettingsError(
            f"--size {text!r} cannot be used.\nWrite it as 1920x1080, with at most 8192 a side."
        ) from error
