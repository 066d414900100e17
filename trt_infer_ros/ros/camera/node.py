"""The camera node as a process."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.ros.camera.publisher import CameraPublisher
from trt_infer_ros.ros.camera.source import POLL_S, WAKE_S, Captures
from trt_infer_ros.ros.logs import send_logs_to
from trt_infer_ros.ros.node.main import watch_for_stop
from trt_infer_ros.ros.rcl.allocator import keep_large_blocks

log = logging.getLogger(__name__)

LINGER_S = 0.5  # after a recording's last frame, which DDS may still be sending


class CameraNode:
    """Plays a source through a publisher, and serves ROS between frames, on the main thread."""

    def __init__(self, node: Node, stop: Callable[[], bool]) -> None:
        self.node = node
        self._stop = stop
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)

    def play(
        self, captures: Captures, publisher: CameraPublisher, wait_for_reader: bool, *, loop: bool
    ) -> None:
        """Returns when the source ends, or on a signal to stop.

        A recording pauses while nobody reads it, unless it is to play once from now on.
        """
        due = None
        for capture in captures:
            if capture and capture.captured_ns is None:
                if due is None and wait_for_reader:
                    self._wait_for_reader(publisher)
                elif due is not None and (wait_for_reader or loop):
                    self._pause_while_unwanted(publisher)
                # A player that is late does not hurry to catch up.
                now = time.monotonic()
                due = max(due + capture.duration_s, now) if due else now
                self._wait_until(due)
            if self._stop():
                return
            if capture:
                publisher.publish(capture)
            self._executor.spin_once(timeout_sec=0)
        self._wait_until(time.monotonic() + LINGER_S)
        log.info("the source has ended")

    def _wait_for_reader(self, publisher: CameraPublisher) -> None:
        if publisher.is_read:
            return
        log.info("waiting for a reader of %s", publisher.frames.topic)
        while not (publisher.is_read or self._stop()):
            self._wait_until(time.monotonic() + POLL_S)

    def _pause_while_unwanted(self, publisher: CameraPublisher) -> None:
        if publisher.is_wanted():
            return
        log.info("nobody reads %s, so it is paused", publisher.frames.topic)
        while not (publisher.is_wanted() or self._stop()):
            self._wait_until(time.monotonic() + WAKE_S)

    def _wait_until(self, moment: float) -> None:
        while not self._stop():
            left_s = moment - time.monotonic()
            if left_s <= 0:
                return
            self._executor.spin_once(timeout_sec=min(left_s, POLL_S))


@contextmanager
def camera_node(arguments: Sequence[str]) -> Iterator[CameraNode]:
    """Starts rclpy and the node with those ROS arguments, and stops both at the end."""
    keep_large_blocks()
    stop = watch_for_stop()
    try:
        rclpy.init(args=list(arguments), signal_handler_options=SignalHandlerOptions.NO)
        node = Node("camera")
    except Exception as error:  # rclpy's errors for bad arguments share no base class
        raise SettingsError(f"ROS cannot start the camera: {error}\nCheck --ros-args.") from error
    send_logs_to(node.get_logger())
    try:
        yield CameraNode(node, stop)
    finally:
        node.destroy_node()
        rclpy.shutdown()
