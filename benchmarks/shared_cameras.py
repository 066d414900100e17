"""Cameras that send thousands of shared frames a second, and a listener that can count them.

A camera fills its slots once and sends them again and again, as a sensor's DMA costs no CPU. The
listener empties its queues now and then, and reads the messages after the trial. It leaves
~/timing alone, so the node writes none.
"""

import multiprocessing
import os
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from vision_msgs.msg import Detection2DArray

from benchmarks.agreement import boxes_agree
from benchmarks.contenders import HD, OURS, Contender, Rig, running
from benchmarks.highest_rate import CAMERAS, LISTENER, MAX_LOSS, NODE, Trial
from trt_infer_ros import FramePublisher
from trt_infer_ros.bags.contents import IMAGE
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.replay.listener import QUEUE_DEPTH, Listener
from trt_infer_ros.replay.ros_node import ros_node
from trt_infer_ros.replay.target import Route
from trt_infer_ros.replay.usage import ProcessUsage
from trt_infer_ros.telemetry.timeline import percentiles
from trt_infer_ros.transport.messages.cdr import Reader
from trt_infer_ros.transport.messages.results import read_detection_array
from trt_infer_ros.transport.shared.publisher import FIRST_SLOTS

START_S, LEAD_S, NAP_S, IN_TRANSIT_S = 60, 0.05, 0.02, 0.2
WARM_UP_HZ, WARM_UP_S = 10, 0.5
Answer = tuple[bytes, int]  # a result, and when this process's DDS received it


def _camera(topic: str, pictures: Sequence[tuple[int, np.ndarray]], pipe: Connection) -> None:
    """Takes a start, a rate and a count. Answers with how late each frame left, in seconds."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    shape: dict[str, Any] = {"width": HD[0], "height": HD[1], "encoding": "bgr8"}
    with FramePublisher(topic) as frames, suppress(EOFError, ConnectionError):
        slots = [frames.reserve(picture.size) for _, picture in pictures]
        numbers = {}  # of the picture in each slot
        for slot, (number, picture) in zip(slots, pictures, strict=True):
            slot.data[:] = picture.reshape(-1)
            numbers[slot.ring, slot.index] = str(number)
            frames.cancel(slot)
        pipe.send([])
        while order := pipe.recv():
            (start, hz, count), late_s = order, []
            for place in range(count):
                time.sleep(max(start + place / hz - time.monotonic(), 0))
                late_s.append(time.monotonic() - start - place / hz)
                slot = frames.reserve(len(slots[0].data))
                slot.data[:3] = place % 251  # no two frames of a real camera are the same
                frames.send(slot, frame_id=numbers[slot.ring, slot.index], **shape)
            pipe.send(late_s)


@contextmanager
def open_shared_cameras(
    rig: Rig, cameras: int, *flags: str, contender: str = OURS
) -> Iterator["SharedCameras"]:
    """Forks, and takes over rclpy."""
    topics = [f"/benchmark_{os.getpid()}/camera_{number}" for number in range(cameras)]
    with ExitStack() as stack:
        node = stack.enter_context(running(rig, contender, topics, *flags))
        pipes = stack.enter_context(camera_processes(rig, topics))
        routes = [Route(IMAGE, topic, f"{topic}/detections") for topic in topics]
        listener = Listener(stack.enter_context(ros_node("listener")), routes, shared=True)
        yield SharedCameras(rig, node, pipes, listener)


@contextmanager
def camera_processes(rig: Rig, topics: Sequence[str]) -> Iterator[list[Connection]]:
    """Forks a camera for each topic, and gives the pipes on which they take orders."""
    pictures = list(enumerate(rig.pictures(HD)))
    pipes = []
    with ExitStack() as stack:
        for number, topic in enumerate(topics):
            own = [pictures[(number + n * len(topics)) % len(pictures)] for n in range(FIRST_SLOTS)]
            pipe, far_end = multiprocessing.Pipe()
            process = multiprocessing.get_context("fork").Process(
                target=_camera, args=(topic, own, far_end), daemon=True
            )
            process.start()
            far_end.close()
            stack.callback(process.join, 2)
            stack.callback(_stop, pipe)
            pipe.recv()
            pipes.append(pipe)
        yield pipes


def _stop(pipe: Connection) -> None:
    with suppress(OSError):
        pipe.send(None)


class SharedCameras:
    """Cameras that fire together at one node, which is warm once this is made."""

    def __init__(
        self, rig: Rig, node: Contender, pipes: Sequence[Connection], listener: Listener
    ) -> None:
        self._rig, self.node, self._pipes, self._listener = rig, node, pipes, listener
        listener.status_names = [f"trt_infer: {route.image}" for route in listener.routes]
        self._results = [
            listener.node.create_subscription(
                Detection2DArray, topic, lambda _: None, QUEUE_DEPTH, raw=True
            )
            for topic in [route.detections for route in listener.routes]
        ]
        self._answers: list[list[Answer]] = [[] for _ in pipes]
        deadline, answered = time.monotonic() + START_S, np.zeros(len(pipes), int)
        while answered.min() < 2:
            if time.monotonic() > deadline:
                raise InferenceError(f"some cameras got no answer in {START_S} s")
            self._send(WARM_UP_HZ, WARM_UP_S)
            answered += [len(answers) for answers in self._answers]
        self._counts = self._settled_counts()
        if any(values.get("source") != "shared memory" for values in self._statuses()):
            raise InferenceError("the node does not say that it reads shared memory")

    def trial(self, hz: float, seconds: float) -> Trial:
        usage = ProcessUsage(self.node.process.pid)
        late_s = self._send(hz, seconds)
        usage.sample(force=True)
        before, self._counts = self._counts, self._settled_counts()
        published, batches = np.subtract(self._counts, before).tolist()
        answers = [answer for camera in self._answers for answer in camera]
        loss, node_loss = 1 - len(answers) / late_s.size, 1 - published / late_s.size
        # A frame that leaves a whole period late is replaced at once by the next.
        bunched, behind_s = float((late_s > 1 / hz).mean()), float(late_s[:, -1].mean())
        limit = None
        if behind_s > max(2 * MAX_LOSS * seconds, 1 / hz):
            limit = CAMERAS
        elif node_loss >= MAX_LOSS:
            limit = CAMERAS if bunched > node_loss / 2 else NODE
        elif loss >= MAX_LOSS:
            limit = LISTENER
        figures = {
            "frames/s": hz * len(self._pipes),
            "lost %": 100 * loss,
            "sent late %": 100 * bunched,
            "CPU ms a frame": 1e3 * (usage.cpu_s or 0) / max(published, 1),
            "mean batch": published / max(batches, 1),
        }
        figures |= self._read(answers) if answers else {}
        shown = ", ".join(f"{name} {n:.2f}" for name, n in figures.items() if "stage" not in name)
        print(f"  {f'the {limit} fell behind' if limit else 'passes'}: {shown}", flush=True)
        return Trial(limit, figures)

    def _read(self, answers: Sequence[Answer]) -> dict[str, float]:
        headers = [Reader(message).header() for message, _ in answers]
        ms = [(at - each.stamp_ns) / 1e6 for each, (_, at) in zip(headers, answers, strict=True)]
        latest = {each.frame_id: m for each, (m, _) in zip(headers, answers, strict=True)}
        found = {
            number.decode(): [[b.label, b.score, *b.box] for b in read_detection_array(message)[1]]
            for number, message in latest.items()
        }
        spread = percentiles(np.array(ms))
        figures = {f"camera to result {rank} ms": spread[rank] for rank in ("p50", "p99")}
        figures["same boxes"] = boxes_agree(self._rig, str(HD), "the shared cameras' node", found)
        for key, value in self._statuses()[0].items():  # of that camera's last 1,000 frames
            if key.endswith("_p50_ms"):
                figures[f"stage {key.removesuffix('_p50_ms')} p50"] = float(value)
        return figures

    def _send(self, hz: float, seconds: float) -> np.ndarray:
        self._answers = [[] for _ in self._pipes]
        start = time.monotonic() + LEAD_S
        for pipe in self._pipes:
            pipe.send((start, hz, max(round(hz * seconds), 2)))
        while time.monotonic() < start + seconds or not all(pipe.poll() for pipe in self._pipes):
            self._listen()
        return np.array([pipe.recv() for pipe in self._pipes])

    def _listen(self) -> None:
        time.sleep(NAP_S)
        for each, answers in zip(self._results, self._answers, strict=True):
            while taken := each.handle.take_message(each.msg_type, True):
                answers.append((taken[0], taken[1]["received_timestamp"]))
        self._listener.take(0)
        while self._listener.backlog:
            self._listener.read_next()
        self.node.check()

    def _statuses(self, since_s: float = 0.0) -> list[Any]:
        statuses = (self._listener.status(n, since_s=since_s) for n in range(len(self._pipes)))
        return [status.values if status else {} for status in statuses]

    def _settled_counts(self) -> tuple[int, int]:
        """The results that the node has published and the batches that it has run, once idle."""
        since_s = time.monotonic() + IN_TRANSIT_S
        while any(values.get("in_flight") != "0" for values in self._statuses(since_s)):
            if time.monotonic() > since_s + START_S:
                raise InferenceError(f"the node has not come to rest in {START_S} s")
            self._listen()
        self._listen()
        batches = sum(int(each.values.get("batches", 0)) for each in self._listener.statuses)
        return sum(int(values["published"]) for values in self._statuses()), batches
