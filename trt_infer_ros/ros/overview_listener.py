"""Finds every node in the domain by its ~/overview, and takes its messages."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from std_msgs.msg import String

from trt_infer_ros.errors import FrameError, SetupError
from trt_infer_ros.telemetry.overview import TOPIC
from trt_infer_ros.transport.messages.cdr import Reader

# A node never waits for a best-effort reader, however bad the Wi-Fi.
_QOS = QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT)
OnMessage = Callable[[str, str], None]  # the node's name, and the text


class OverviewListener:
    """Follows the nodes as they come and go. It subscribes to nothing else."""

    def __init__(self, node: Any, on_message: OnMessage) -> None:
        self._node = node
        self._on_message = on_message
        self._subscriptions: dict[str, Any] = {}
        self._executor = SingleThreadedExecutor(context=node.context)
        self._executor.add_node(node)

    def find_nodes(self) -> list[str]:
        """Their full names. Two nodes of one name are there twice."""
        names = []
        topics = set()
        for topic, types in self._node.get_topic_names_and_types():
            if not topic.endswith(f"/{TOPIC}") or types != ["std_msgs/msg/String"]:
                continue
            name = topic.removesuffix(f"/{TOPIC}")
            for publisher in self._node.get_publishers_info_by_topic(topic):
                if name == f"{publisher.node_namespace.rstrip('/')}/{publisher.node_name}":
                    names.append(name)
                    topics.add(topic)
        for topic in topics - self._subscriptions.keys():
            take = partial(self._take, topic.removesuffix(f"/{TOPIC}"))
            subscription = self._node.create_subscription(String, topic, take, _QOS, raw=True)
            self._subscriptions[topic] = subscription
        for topic in self._subscriptions.keys() - topics:
            self._node.destroy_subscription(self._subscriptions.pop(topic))
        return names

    def wait(self, seconds: float) -> None:
        """Passes on what has come, or else waits that long for it."""
        self._executor.spin_once(timeout_sec=seconds)
        for _ in self._subscriptions:
            self._executor.spin_once(timeout_sec=0)

    def _take(self, name: str, message: bytes) -> None:
        try:
            text = Reader(message).text()
        except FrameError:
            text = ""
        self._on_message(name, text)


@contextmanager
def listening(on_message: OnMessage) -> Iterator[OverviewListener]:
    """A listener in a hidden node of its own."""
    context = rclpy.Context()
    try:
        rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
        node = rclpy.create_node(
            f"_trt_infer_top_{os.getpid()}",
            context=context,
            enable_rosout=False,
            start_parameter_services=False,
        )
    except Exception as error:  # rclpy's errors share no base class
        cause = str(error).partition("\n")[0]
        raise SetupError(
            f"ROS cannot start: {cause}\nCheck ROS_DOMAIN_ID and RMW_IMPLEMENTATION."
        ) from error
    try:
        yield OverviewListener(node, on_message)
    finally:
        node.destroy_node()
        rclpy.shutdown(context=context)
