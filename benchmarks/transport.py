"""Times a 1080p frame from one process to another, beside one copy of it. Needs no GPU.

scripts/run python -m benchmarks.transport
"""

import argparse
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import rclpy
from rclpy.impl.implementation_singleton import rclpy_implementation as _rclpy
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image

from benchmarks.summary import figures_table, gather
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.replay.senders import restamp
from trt_infer_ros.ros.dds import large_frame_profile, localhost_only
from trt_infer_ros.ros.rcl.allocator import keep_large_blocks
from trt_infer_ros.ros.rcl.take import MessageTaker
from trt_infer_ros.telemetry.timeline import percentiles
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_image

SHAPE, PERIOD_S, WARM_UP, QUIET_S = (1080, 1920, 3), 1 / 30, 30, 6
Receiver = Callable[[Any, str, Callable[[int], None]], Callable[[], None]]


def as_usual(node: Any, topic: str, arrived: Callable[[int], None]) -> Callable[[], None]:
    def callback(image: Image) -> None:
        arrived(image.header.stamp.sec * 10**9 + image.header.stamp.nanosec)

    node.create_subscription(Image, topic, callback, qos_profile_sensor_data)
    return lambda: rclpy.spin_once(node, timeout_sec=0.5)


def as_this_node(node: Any, topic: str, arrived: Callable[[int], None]) -> Callable[[], None]:
    keep_large_blocks()
    subscription = node.create_subscription(Image, topic, lambda _: None, qos_profile_sensor_data)
    waiting, take = (
        _rclpy.WaitSet(1, 0, 0, 0, 0, 0, node.context.handle),
        MessageTaker(subscription),
    )

    def receive() -> None:
        waiting.clear_entities()
        waiting.add_subscription(subscription.handle)
        waiting.wait(500_000_000)
        if taken := take():
            assert taken.header
            arrived(taken.header.stamp_ns)

    return receive


class Route(NamedTuple):
    rmw: str
    camera_has_profile: bool
    receiver: Receiver  # which always has the profile


ROUTES = {
    f"{name}, {how}": Route(rmw, profile, receiver)
    for name, rmw in (("Fast DDS", "rmw_fastrtps_cpp"), ("Cyclone", "rmw_cyclonedds_cpp"))
    for how, profile, receiver in (
        ("this node, camera without the profile", False, as_this_node),
        ("rclpy's callback", True, as_usual),
        ("this node", True, as_this_node),
    )
}


@contextmanager
def _node(name: str, rmw: str, *, profile: bool) -> Iterator[Any]:
    os.environ.update(localhost_only(os.environ), RMW_IMPLEMENTATION=rmw)
    os.environ.update(large_frame_profile(os.environ) if profile else {})
    rclpy.init(args=[])
    node = rclpy.create_node(name)
    try:
        yield node
    finally:
        node.destroy_node()
        rclpy.shutdown()


def _send(route: Route, topic: str, frames: int) -> None:
    keep_large_blocks()
    message = write_image(Header(), Frame.from_array(np.ones(SHAPE, np.uint8)))
    with _node("camera", route.rmw, profile=route.camera_has_profile) as node:
        camera = node.create_publisher(Image, topic, 5)
        while not camera.get_subscription_count():
            time.sleep(0.1)
        start = time.monotonic() + 1  # for the receiver to find the camera too
        for number in range(frames):
            time.sleep(max(start + number * PERIOD_S - time.monotonic(), 0))
            restamp(message, time.time_ns())
            camera.publish(message)


def _spread(times_ms: list[float]) -> dict[str, float]:
    spread = percentiles(np.array(times_ms))
    return {"p50 ms": spread["p50"], "p99 ms": spread["p99"]}


def _receive(route: Route, topic: str, frames: int) -> dict[str, float]:
    delays: list[float] = []
    with _node("receiver", route.rmw, profile=True) as node:
        receive = route.receiver(node, topic, lambda ns: delays.append((time.time_ns() - ns) / 1e6))
        cpu_s, end = time.process_time(), time.monotonic() + frames * PERIOD_S + QUIET_S
        while len(delays) < frames and time.monotonic() < end:
            receive()
        cpu_s = time.process_time() - cpu_s
    figures = {"lost %": 100 * (1 - len(delays) / frames)}
    if steady := delays[WARM_UP:]:
        figures |= _spread(steady)
        figures["receiver's CPU ms a frame"] = 1e3 * cpu_s / len(delays)
    return figures


def one_hop(route: Route, frames: int) -> dict[str, float]:
    """In new processes, since a middleware and an allocator are set up only once."""
    work = route, f"/benchmark_{os.getpid()}", WARM_UP + frames
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
        received, sent = processes.submit(_receive, *work), processes.submit(_send, *work)
        sent.result()
        return received.result()


def one_copy(frames: int) -> dict[str, float]:
    """At the same pace, and so from as cold a cache."""
    source, target, times = np.ones(SHAPE, np.uint8), np.ones(SHAPE, np.uint8), []
    for _ in range(frames):
        time.sleep(PERIOD_S)
        start = time.perf_counter()
        target[:] = source
        times.append((time.perf_counter() - start) * 1e3)
    return _spread(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--frames", type=int, default=1000, help="for each figure (default: 1000)")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    measured = []
    for _ in range(args.repeats):
        measured.append(("One copy", one_copy(args.frames)))
        measured += [(name, one_hop(route, args.frames)) for name, route in ROUTES.items()]
    print(figures_table(gather(measured)))


if __name__ == "__main__":
    main()
