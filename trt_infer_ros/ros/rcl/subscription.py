"""One subscription to images, with a thread of its own.

Each thread waits on its own subscription alone, so cameras are copied and decoded side by side. An
executor would take them in turn, rebuild its whole wait set for each and, on Humble, discard the
message's timestamps.
"""

import logging
import threading
from collections.abc import Callable
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.impl.implementation_singleton import rclpy_implementation as _rclpy
from rclpy.node import Node
from rclpy.qos import QoSProfile

from trt_infer_ros.ros.rcl.take import MessageTaker

log = logging.getLogger(__name__)


class NotForExecutors(ReentrantCallbackGroup):
    """Keeps the executor from taking messages that another thread takes."""

    def can_execute(self, entity: Any) -> bool:
        return False


class Subscription(threading.Thread):
    """Calls `on_ready` whenever there may be a message to take. The node's lock guards it."""

    def __init__(
        self,
        node: Node,
        topic: str,
        kind: Any,
        on_ready: Callable[[MessageTaker], None],
        qos: QoSProfile,
    ) -> None:
        self._subscription = node.create_subscription(
            kind,
            topic,
            lambda _: None,
            qos,
            callback_group=NotForExecutors(),
            raw=True,
        )
        super().__init__(name=self._subscription.topic_name, daemon=True)
        self.error: Exception | None = None
        self._node = node
        self._on_ready = on_ready
        self._taker = MessageTaker(self._subscription)
        self._stopping = False
        self._wake = _rclpy.GuardCondition(node.context.handle)
        self.start()

    def close(self) -> None:
        self._stopping = True
        self._wake.trigger_guard_condition()
        self.join()
        self._wake.destroy_when_not_in_use()
        self._node.destroy_subscription(self._subscription)

    def run(self) -> None:
        waiting = _rclpy.WaitSet(1, 1, 0, 0, 0, 0, self._node.context.handle)
        try:
            with self._subscription.handle:  # keeps the pointer that the taker uses alive
                while not self._stopping:
                    waiting.clear_entities()
                    waiting.add_guard_condition(self._wake)
                    waiting.add_subscription(self._subscription.handle)
                    waiting.wait(0 if self._taker.held else -1)
                    self._on_ready(self._taker)
        except Exception as error:
            log.exception("cannot receive %s any more", self.name)
            self.error = error
        finally:
            waiting.destroy_when_not_in_use()
