"""An unchanged C++ driver on the real rcl: over DDS, and under `trt-infer share`."""

import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rclpy.impl.implementation_singleton import rclpy_implementation as _rclpy
from rclpy.node import Node
from vision_msgs.msg import Detection2DArray

from benchmarks import names
from benchmarks.agreement import boxes_agree
from benchmarks.contenders import HD, OURS, STOP_S, Contender, Rig, running
from benchmarks.station import START_S, Entry
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.replay.ros_node import ros_node
from trt_infer_ros.replay.usage import ProcessUsage
from trt_infer_ros.storage import sourced_prefixes
from trt_infer_ros.telemetry.machine.dds import PROFILE_VARIABLES
from trt_infer_ros.telemetry.timeline import percentiles
from trt_infer_ros.transport.messages.cdr import Reader
from trt_infer_ros.transport.messages.results import read_detection_array
from trt_infer_ros.transport.shared.library import find_compiler

LIBRARIES = "rcl", "rcutils", "sensor_msgs__rosidl_typesupport_cpp"
SETTLE_S = 0.5  # for the last answer
LEAD_IN_S = 2  # of frames before those that count, as a running camera has sent


class Way(NamedTuple):
    """How the driver is started."""

    shares: bool
    has_profile: bool  # our DDS settings for large frames


WAYS = {
    names.DRIVER_DDS: Way(shares=False, has_profile=True),
    names.DRIVER_DEFAULTS: Way(shares=False, has_profile=False),
    names.DRIVER_SHARED: Way(shares=True, has_profile=False),
}


def compile_driver(source: Path, output: Path, flags: Sequence[str] = ("-O2",)) -> Path:
    """Links a program that includes bare_rcl.hpp against the ROS 2 that is sourced."""
    folders = [f"-L{prefix / 'lib'}" for prefix in sourced_prefixes()]
    # The message libraries in ROS's wheels use Python's, and do not name it.
    python = Path(sys.base_prefix, f"lib/libpython3.{sys.version_info.minor}.so")
    extra = ["-Wl,--no-as-needed", str(python)] if python.exists() else []
    command = [*find_compiler(), "-std=c++17", "-pthread", f"-I{Path(__file__).parent}", *flags]
    libraries = [*folders, *(f"-l{name}" for name in LIBRARIES), *extra]
    link = "-Wl,--allow-shlib-undefined", "-o", str(output)
    subprocess.run([*command, str(source), *libraries, *link], check=True)
    return output


@contextmanager
def running_driver(
    folder: Path, topic: str, pictures: Sequence[np.ndarray], way: Way
) -> Iterator[subprocess.Popen[str]]:
    """See driver.cpp for what it reads and writes."""
    program, frames = folder / "driver", folder / "frames.bgr"
    if not program.exists():
        compile_driver(Path(__file__).with_name("driver.cpp"), program)
        frames.write_bytes(b"".join(picture.tobytes() for picture in pictures))
    height, width, _ = pictures[0].shape
    prefix = [sys.executable, "-m", "trt_infer_ros", "share", "--"] if way.shares else []
    command = [*prefix, str(program), topic, str(width), str(height), str(frames)]
    unset = () if way.has_profile else (*PROFILE_VARIABLES, "CYCLONEDDS_URI")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 1}
    process = subprocess.Popen(command, env=environment, text=True, **pipes)
    try:
        yield process
    finally:
        try:
            process.communicate(timeout=STOP_S)
        finally:
            process.kill()


class _Station:
    """One driver and its node. The results are timed in this process."""

    def __init__(
        self, listener: Node, topic: str, node: Contender, driver: subprocess.Popen[str]
    ) -> None:
        self._node = node
        self._driver = driver
        self._waiting = _rclpy.WaitSet(1, 0, 0, 0, 0, 0, listener.context.handle)
        self._results = listener.create_subscription(
            Detection2DArray, f"{topic}/detections", lambda _: None, 100, raw=True
        )

    def warm_up(self, hz: float) -> None:
        deadline = time.monotonic() + START_S
        while not self._play(hz, max(round(hz), 1))[0]:
            if time.monotonic() > deadline:
                raise InferenceError(f"the driver got no answer in {START_S} s")

    def measure(self, rig: Rig, label: str, hz: float, frames: int) -> dict[str, float]:
        self._play(hz, round(LEAD_IN_S * hz))
        usage = ProcessUsage(self._node.process.pid)
        answers, driver_cpu_s = self._play(hz, frames)
        usage.sample(force=True)
        if not answers:
            raise InferenceError(f"{label} answered no frame")
        ms, found = [], {}
        for message, arrived_ns in answers:
            header, boxes = read_detection_array(message)
            ms.append((arrived_ns - header.stamp_ns) / 1e6)
            found[header.frame_id.decode()] = [[b.label, b.score, *b.box] for b in boxes]
        ranks = percentiles(np.array(ms))
        return {
            names.TO_RESULT: ranks["p50"],
            names.TO_RESULT_P99: ranks["p99"],
            names.CPU: 1e3 * (usage.cpu_s or 0) / len(answers),
            "driver's CPU ms a frame": 1e3 * driver_cpu_s / frames,
            "lost %": 100 * (1 - len(answers) / frames),
            "same boxes": boxes_agree(rig, Entry().pictures, label, found),
        }

    def _play(self, hz: float, frames: int) -> tuple[list[tuple[bytes, int]], float]:
        """The answers with their times of arrival, and the driver's CPU seconds."""
        assert self._driver.stdout
        start_ns = time.time_ns()
        print(hz, frames, file=self._driver.stdin)
        answers: list[tuple[bytes, int]] = []
        while True:
            has_ended = select.select([self._driver.stdout], [], [], 0)[0]
            if answer := self._next_answer():
                answers.append(answer)
            elif has_ended:
                break
            self._node.check()
        if not (line := self._driver.stdout.readline()):
            raise InferenceError("the driver has ended")
        # Reliable DDS can hold an earlier play's last frames back until now.
        own = [each for each in answers if Reader(each[0]).header().stamp_ns >= start_ns]
        return own, float(line)

    def _next_answer(self) -> tuple[bytes, int] | None:
        self._waiting.clear_entities()
        self._waiting.add_subscription(self._results.handle)
        self._waiting.wait(round(SETTLE_S * 1e9))
        arrived_ns = time.time_ns()
        taken = self._results.handle.take_message(Detection2DArray, True)
        return (taken[0], arrived_ns) if taken else None


def measure_driver(
    rig: Rig, frames: int, hz: float, repeats: int
) -> Iterator[tuple[str, dict[str, float]]]:
    pictures = rig.pictures(HD)
    with ExitStack() as stack:
        listener = stack.enter_context(ros_node("listener"))
        stations = {}
        for number, (label, way) in enumerate(WAYS.items()):
            topic = f"/benchmark_{os.getpid()}_{number}/camera"
            node = stack.enter_context(running(rig, OURS, [topic]))
            driver = stack.enter_context(running_driver(rig.folder, topic, pictures, way))
            stations[label] = _Station(listener, topic, node, driver)
        for station in stations.values():
            station.warm_up(hz)
        for label in list(stations) * repeats:
            yield label, stations[label].measure(rig, label, hz, frames)
