"""Checks that no answer comes from another frame's pixels, while cameras and the node are killed.

scripts/run python -m benchmarks.shared_soak --device cpu

Each frame shows three boxes whose edges follow from its stamp. The node is killed early in the run,
so that the last one lives long enough to show a leak. The first camera is never killed.
"""

import argparse
import ctypes
import hashlib
import multiprocessing
import os
import random
import re
import runpy
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from vision_msgs.msg import Detection2DArray

from benchmarks.soak import device_mib
from trt_infer_ros.images.encodings import find_encoding
from trt_infer_ros.ros.confinement import confine_to_this_machine
from trt_infer_ros.storage import child_environment
from trt_infer_ros.tools.cli.flags import add_settings, given_settings
from trt_infer_ros.tools.cli.show import print_table
from trt_infer_ros.transport.messages.diagnostics import read_diagnostics
from trt_infer_ros.transport.messages.results import read_detection_array
from trt_infer_ros.transport.shared.address import socket_path
from trt_infer_ros.transport.shared.publisher import FramePublisher

MODELS = Path(__file__).parents[1] / "test/support/models.py"
COLOURS = "red", "green", "blue"
WIDTH, HEIGHT = 32, 24  # as the model sees a frame
SCALES = 1, 3, 4, 10, 20
ENCODINGS = "rgb8", "bgr8", "rgba8", "bgra8"
ROWS, SETTLED_ROW = 10, 3  # from that row on, nothing may grow
CAMERA_KILLS, PATIENCE_S = 200, 300
PACE_S, OVERLOAD = 0.3, 1.3
PRELOADED = "trt_infer_ros.", "benchmarks.soak", "vision_msgs.msg", "diagnostic_msgs.msg"


def boxes_of(stamp_ns: int) -> dict[str, tuple[int, int, int, int]]:
    """36 bits of the stamp's hash, as a box in each third of the picture."""
    bits = hashlib.blake2b(stamp_ns.to_bytes(8, "little"), digest_size=12).digest()
    boxes = {}
    for band, colour in enumerate(COLOURS):
        left, top, right, bottom = bits[4 * band : 4 * band + 4]
        y = 8 * band
        boxes[colour] = left % 16, y + top % 4, WIDTH - right % 16, y + 8 - bottom % 4
    return boxes


def camera(topic: str, seed: int, hz: ctypes.c_double) -> None:
    """Changes its size, encoding and padding every few frames. A frame's id is its scale."""
    chance, parent, due = random.Random(seed), multiprocessing.parent_process(), time.monotonic()
    frames = FramePublisher(topic)
    while parent and parent.is_alive():
        scale, encoding = chance.choice(SCALES), find_encoding(chance.choice(ENCODINGS))
        shape: dict[str, Any] = {"width": WIDTH * scale, "height": HEIGHT * scale}
        shape["step"] = WIDTH * scale * encoding.pixel_bytes + chance.choice((0, 7, 64))
        for _ in range(chance.randint(1, 60)):
            stamp_ns = time.time_ns()
            header: dict[str, Any] = {"stamp_ns": stamp_ns, "frame_id": str(scale)}
            with frames.loan(encoding=encoding.name, **shape, **header) as pixels:
                pixels[:] = 0
                for channel, box in zip(encoding.offsets, boxes_of(stamp_ns).values(), strict=True):
                    left, top, right, bottom = (edge * scale for edge in box)
                    pixels[top:bottom, left:right, channel] = 255
            due = max(due + 1 / hz.value, time.monotonic())
            time.sleep(max(due - time.monotonic(), 0))


def is_right(stamp_ns: int, scale: int, found: list[Any]) -> bool:
    boxes = {each.label: tuple(round(edge / scale) for edge in each.box) for each in found}
    return len(found) == len(COLOURS) and boxes == boxes_of(stamp_ns)


class Usage(NamedTuple):
    """What a process holds. Its memory is the resident set without shared pages."""

    mib: float
    rings: int
    descriptors: int

    @classmethod
    def of(cls, pid: int) -> "Usage":
        process = psutil.Process(pid)
        memory, maps = process.memory_info(), Path(f"/proc/{pid}/maps").read_text()
        rings = maps.count("memfd:trt_infer_frames")
        # A node opens its threads' files in /proc after a while, each once. Those are no leak.
        watched = {file.path for file in process.open_files() if file.path.startswith("/proc/")}
        descriptors = process.num_fds() - len(watched)
        return cls((memory.rss - memory.shared) / 2**20, rings, descriptors)


class Rig:
    """The node's process and the cameras', each of which can be killed and started again."""

    def __init__(self, topics: list[str], parameters: dict[str, Any]) -> None:
        self._topics, self.kills = topics, Counter[str]()
        self._command = [sys.executable, "-m", "trt_infer_ros", "node", "--ros-args"]
        for name, value in (parameters | {"image_topics": ",".join(topics)}).items():
            self._command += ["-p", f"{name}:={value}"]
        self._command += ["-r", f"__node:=soak_{os.getpid()}", "--log-level", "warn"]
        self._processes = multiprocessing.get_context("forkserver")
        libraries = [name for name in sys.modules if name.startswith(PRELOADED)]
        self._processes.set_forkserver_preload(libraries)  # so that a camera returns at once
        self._hz = self._processes.RawValue(ctypes.c_double, 30)
        self._paced_at, self._answers = time.monotonic(), 0
        self.cameras = [self._start_camera(number) for number in range(len(topics))]
        self.node = subprocess.Popen(self._command, env=child_environment())

    def _start_camera(self, number: int) -> Any:
        arguments = self._topics[number], 1000 * self.kills["camera"] + number, self._hz
        process = self._processes.Process(target=camera, args=arguments, daemon=True)
        process.start()
        return process

    def count_answer(self) -> None:
        """Keeps the cameras a little faster than the node, on any machine."""
        self._answers += 1
        if (seconds := time.monotonic() - self._paced_at) > PACE_S:
            if seconds < 2 * PACE_S:  # or else the node was starting
                self._hz.value = OVERLOAD * self._answers / seconds / len(self.cameras) + 2
            self._paced_at, self._answers = time.monotonic(), 0

    def restart_camera(self) -> None:
        number = 1 + self.kills["camera"] % (len(self.cameras) - 1)
        self.kills["camera"] += 1
        self.cameras[number].kill()
        self.cameras[number].join()
        self.cameras[number] = self._start_camera(number)

    def restart_node(self) -> None:
        self.kills["node"] += 1
        self._kill_node()
        self.node = subprocess.Popen(self._command, env=child_environment())

    def _kill_node(self) -> None:
        """Fast DDS would leave the node's own segment, whose lock it holds, in /dev/shm."""
        files = psutil.Process(self.node.pid).open_files() if self.node.poll() is None else []
        self.node.kill()
        self.node.wait()
        for file in files:
            if lock := re.fullmatch(r"(/dev/shm/fast(?:rtps|dds)_[0-9a-f]+)_el", file.path):
                for name in lock.group(0, 1):
                    Path(name).unlink(missing_ok=True)

    def check(self) -> None:
        if self.node.poll() is not None or not all(each.is_alive() for each in self.cameras):
            raise SystemExit("a process has stopped by itself.\nIts reason is in its log, above.")

    def close(self) -> None:
        self._kill_node()
        for process, topic in zip(self.cameras, self._topics, strict=True):
            process.kill()
            process.join()
            socket_path(topic).unlink(missing_ok=True)


def answers(rig: Rig, topics: list[str], ways: set[str]) -> Iterator[tuple[str, bytes]]:
    """Adds to `ways` how the devices read. It polls, as an executor is slower than the node."""
    rclpy.init(args=[])
    node = rclpy.create_node(f"soak_checker_{os.getpid()}")
    kinds = {f"{topic}/detections": Detection2DArray for topic in topics}
    subscriptions = {
        name: node.create_subscription(kind, name, lambda _: None, 1000, raw=True)
        for name, kind in (kinds | {"/diagnostics": DiagnosticArray}).items()
    }
    answered_at = time.monotonic()
    while time.monotonic() - answered_at < PATIENCE_S:
        rig.check()
        time.sleep(0.01)
        for name, each in subscriptions.items():
            while taken := each.handle.take_message(each.msg_type, True):
                if name in kinds:
                    answered_at = time.monotonic()
                    yield name, taken[0]
                    continue
                for status in read_diagnostics(taken[0])[1]:
                    if status.name.startswith(f"soak_{os.getpid()}:"):
                        ways.update(filter(None, [status.values.get("shared_frames")]))
    raise SystemExit(f"the node has not answered for {PATIENCE_S} s.\nSee its log, above.")


def soak(rig: Rig, topics: list[str], frames: int, node_kills: int) -> list[str]:
    """Prints a row for each tenth of the answers. Returns what went wrong."""
    seen, faults, ways = set[tuple[str, int]](), Counter[str](), set[str]()
    node_kills_at = {frames * n // (5 * node_kills) for n in range(1, node_kills + 1)}
    rows, usages, started_at = list[Any](), list[Any](), time.monotonic()
    for count, (topic, message) in enumerate(answers(rig, topics, ways), 1):
        rig.count_answer()
        header, found = read_detection_array(message)
        faults["wrong"] += not is_right(header.stamp_ns, int(header.frame_id), found)
        faults["repeated"] += (topic, header.stamp_ns) in seen
        seen.add((topic, header.stamp_ns))
        if count == frames * (len(rows) + 1) // ROWS:
            usages.append((Usage.of(rig.node.pid), Usage.of(rig.cameras[0].pid)))
            seconds = round(time.monotonic() - started_at)
            rows.append([count, seconds, *usages[-1][0], *usages[-1][1], device_mib()])
            print(f"{count} answers in {seconds} s, {faults.total()} faults", file=sys.stderr)
        if count == frames:
            break
        if count in node_kills_at:
            rig.restart_node()
        elif count % max(frames // CAMERA_KILLS, 50) == 0:
            rig.restart_camera()
    held = [f"{who} {what}" for who in ("node", "camera") for what in ("MiB", "rings", "files")]
    print_table(["answers", "s", *held, "device MiB"], rows, text=0)
    print(f"{frames} answers: {faults['wrong']} wrong, {faults['repeated']} repeated.")
    print(f"Kills: {rig.kills['camera']} of a camera, {rig.kills['node']} of the node.")
    print(f"shared_frames: {', '.join(sorted(ways))}")
    problems = [f"{number} answers were {kind}" for kind, number in faults.items() if number]
    # At any moment a camera may be away, or the node may hold its old ring beside its new one.
    slack = Usage(16, 2 * len(topics), 4 * len(topics))
    for who, series in zip(("node", "camera"), zip(*usages, strict=True), strict=True):
        ends = zip(Usage._fields, series[SETTLED_ROW], series[-1], slack, strict=True)
        problems += [f"the {who}'s {n} grew from {a} to {b}" for n, a, b, s in ends if b > a + s]
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--frames", type=int, default=100_000, help="to be answered and checked")
    parser.add_argument("--cameras", type=int, default=8)
    parser.add_argument("--node-kills", type=int, default=3)
    add_settings(parser, "device")
    args = parser.parse_args()
    if args.frames < 100 or args.cameras < 2:
        parser.error("the run is too small.\nGive at least 100 frames and 2 cameras.")
    confine_to_this_machine()
    topics = [f"/soak_{os.getpid()}/camera_{number}" for number in range(args.cameras)]
    with tempfile.TemporaryDirectory() as folder:
        make_model = runpy.run_path(str(MODELS))["colour_yolo"]
        model = make_model(Path(folder) / "colours.onnx", size=(WIDTH, WIDTH))
        parameters = {"model": model, "cache_dir": folder, "optimization_level": 0}
        with closing(Rig(topics, parameters | given_settings(args))) as rig:
            problems = soak(rig, topics, args.frames, args.node_kills)
    if problems:
        raise SystemExit(f"Failed: {'; '.join(problems)}.")
    print("Passed.")


if __name__ == "__main__":
    main()
