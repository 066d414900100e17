"""Overloads a node with cameras that die, return and change size, and watches its memory and age.

scripts/run python -m benchmarks.soak --model yolo11n.onnx --device cpu --input-size 64
"""

import argparse
import itertools
import multiprocessing
import os
import random
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import psutil
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import Image

from trt_infer_ros.images.files import PHOTOS, read_source
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.replay.senders import restamp
from trt_infer_ros.ros.confinement import confine_to_this_machine
from trt_infer_ros.ros.launched import Launched
from trt_infer_ros.tools.cli.flags import add_settings, settings_from
from trt_infer_ros.tools.cli.show import print_table
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.diagnostics import Status, read_diagnostics
from trt_infer_ros.transport.messages.image import write_image

SIZES = (320, 240), (161, 119), (640, 480), (1280, 720)
LARGE = 2560, 1600  # more than a staging cell holds at first
CAMERAS, ROWS = 4, 10
# The keys of a camera's status that hold no number.
WORDS = "source", "decoder", "reliability", "health"
COLUMNS = "received", "published", "dropped", "host MiB", "device MiB", "age p99 ms", "age max ms"


def camera(topic: str, seed: int, hz: float) -> None:
    """Lives for a few seconds at one size, as a new publisher each time."""
    chance, photos = random.Random(seed), list(read_source(str(PHOTOS)))
    rclpy.init(args=[])
    node = rclpy.create_node(f"camera_{seed}")

    def message(size: tuple[int, int]) -> bytes:
        return write_image(Header(), Frame.from_array(chance.choice(photos)).resized(*size))

    for size in itertools.cycle(chance.sample(SIZES, len(SIZES))):
        publisher = node.create_publisher(Image, topic, 1)
        usual, large, end = message(size), message(LARGE), time.monotonic() + chance.uniform(1, 4)
        while time.monotonic() < end:
            sent = large if chance.random() < 0.002 else usual
            restamp(sent, time.time_ns())
            publisher.publish(sent)
            time.sleep(1 / hz)
        node.destroy_publisher(publisher)
        time.sleep(chance.uniform(0, 1))


def host_mib(launched: Launched) -> float:
    """Resident, less libraries and the cameras' shared-memory segments."""
    memory = psutil.Process(launched.process.pid).children()[0].memory_info()
    return (memory.rss - memory.shared) / 2**20


def device_mib() -> float | str:
    """Of the whole first GPU: a container does not see which process holds what."""
    with suppress(Exception):  # NVML's errors cannot be named without it
        import pynvml

        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).used / 2**20
    return ""


def camera_statuses(launched: Launched, topics: list[str]) -> Iterator[list[Status]]:
    rclpy.init(args=[])
    node, heard = rclpy.create_node("soak"), list[Any]()
    node.create_subscription(DiagnosticArray, "/diagnostics", heard.append, 10, raw=True)
    while True:
        launched.check()
        rclpy.spin_once(node, timeout_sec=1)
        statuses = read_diagnostics(heard.pop())[1] if heard else []
        if ours := [each for each in statuses if each.name.partition(": ")[2] in topics]:
            yield ours


def watch(launched: Launched, topics: list[str], frames: int) -> Iterator[list[Any]]:
    """A row for each tenth of the frames, with the worst ages seen during it."""
    rows, ages = 0, [0.0, 0.0]
    for cameras in camera_statuses(launched, topics):
        pairs = (pair for each in cameras for pair in each.values.items())
        values = [(key, float(value)) for key, value in pairs if key not in WORDS]
        received, published, dropped, in_flight = (
            round(sum(value for key, value in values if key.startswith(name)))
            for name in ("received", "published", "dropped_", "in_flight")
        )
        assert received == published + dropped + in_flight, "a frame is not accounted for"
        ages = [
            max([worst, *(value for key, value in values if key == name)])
            for worst, name in zip(ages, ("age_p99_ms", "age_max_ms"), strict=True)
        ]
        if received >= (rows + 1) * frames / ROWS:
            yield [received, published, dropped, host_mib(launched), device_mib(), *ages]
            rows, ages = rows + 1, [0.0, 0.0]
        if received >= frames:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--frames", type=int, default=100_000, help="to be received")
    parser.add_argument("--hz", type=float, default=250, help="the most that each camera sends")
    add_settings(parser, "model", "results", "device")
    args = parser.parse_args()
    confine_to_this_machine()
    topics = [f"/soak_{os.getpid()}/camera_{number}" for number in range(CAMERAS)]
    for seed, topic in enumerate(topics):
        multiprocessing.Process(target=camera, args=(topic, seed, args.hz), daemon=True).start()
    arguments = settings_from(args).changed() | {"image_topics": ",".join(topics)}
    with Launched("detect", arguments) as launched:
        print_table(COLUMNS, list(watch(launched, topics, args.frames)), text=0)
    for process in multiprocessing.active_children():
        process.kill()


if __name__ == "__main__":
    main()
