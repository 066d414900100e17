"""The node as a process."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import rclpy
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions

from trt_infer_ros.errors import SettingsError, SetupError
from trt_infer_ros.ros.dead_segments import remove_dead_segments
from trt_infer_ros.ros.node.lifecycle import InferenceNode
from trt_infer_ros.ros.node.requests import GuardedExecutor, log_unexpected
from trt_infer_ros.ros.params_file import readable_arguments
from trt_infer_ros.ros.rcl.allocator import keep_large_blocks
from trt_infer_ros.runtime.device import DeviceThread
from trt_infer_ros.runtime.loading import Loader
from trt_infer_ros.signals import heeded_signals

log = logging.getLogger(__name__)

POLL_S = 0.5
# A thread that wants Python's lock gets it after this long. By default, the once-a-second work
# could keep a device waiting for 5 ms at each of its calls.
SWITCH_INTERVAL_S = 0.0001


def watch_for_stop() -> Callable[[], bool]:
    """Only notes the signals to stop, so that a second one cannot cut the clean-up short."""
    received: list[int] = []
    for each in {signal.SIGINT, signal.SIGTERM, *heeded_signals()}:
        signal.signal(each, lambda number, _: received.append(number))
    return lambda: bool(received)


def run_node(arguments: Sequence[str], flags: Mapping[str, str]) -> int:
    """Returns the exit status: 0 when asked to stop, 1 after a fault, 2 for a bad set-up."""
    keep_large_blocks()
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    remove_dead_segments()
    stop = watch_for_stop()
    parent = os.getppid()
    try:
        with readable_arguments(arguments) as readable:
            rclpy.init(args=readable, signal_handler_options=SignalHandlerOptions.NO)
        overrides = [Parameter(name, value=value) for name, value in flags.items()]
        node = InferenceNode(cancelled=stop, parameter_overrides=overrides)
    except SetupError:
        raise
    except Exception as error:  # rclpy's errors for bad arguments share no base class
        raise SettingsError(
            f"ROS cannot start the node: {error}\nCheck --ros-args and the params file."
        ) from error
    try:
        status = _serve(node, stop)
        if status == 0 and os.getppid() == parent:  # systemd restarts a launch that has crashed
            node.kept.forget()
    finally:
        node.destroy_node()
        rclpy.shutdown()
    if any(isinstance(thread, Loader | DeviceThread) for thread in threading.enumerate()):
        # A build cannot be interrupted, and TensorRT crashes if Python is torn down around it.
        sys.stderr.flush()
        os._exit(status)
    return status


def _serve(node: InferenceNode, stop: Callable[[], bool]) -> int:
    try:
        node.start()
    except InterruptedError:
        return 0
    except Exception as error:  # the node has logged it
        return 2 if isinstance(error, SetupError) else 1
    executor = GuardedExecutor(node.lock)
    executor.add_node(node)
    # Signals reach only this thread, and not while it waits in ROS.
    with ThreadPoolExecutor(1, "executor") as thread:
        spinning = thread.submit(executor.spin_until_stopped)
        try:
            while not (stop() or node.failure or spinning.done()):
                time.sleep(min(_tend(node), POLL_S))
        finally:
            executor.stop()
    spinning.result()
    if node.failure:
        log.error("exiting, because nothing can run any more: %s", node.failure)
        return 1
    return 0


def _tend(node: InferenceNode) -> float:
    try:
        return node.tend()
    except Exception as error:
        log_unexpected("the node's regular work", error)
        return POLL_S
