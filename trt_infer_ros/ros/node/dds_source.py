"""Takes a topic's images from DDS, and gives them to its receiver."""

import time
from time import perf_counter

from rclpy.node import Node

from trt_infer_ros.ros.camera_graph import RELIABLE_QUEUE_DEPTH
from trt_infer_ros.ros.node.dds_topic import DdsTopic, Take
from trt_infer_ros.runtime.receiver import Arrival, Receiver
from trt_infer_ros.telemetry.stamps import delay_ms
from trt_infer_ros.transport.route import Route


class DdsSource:
    """One type of image on one topic. The node's lock guards it."""

    def __init__(
        self,
        node: Node,
        topic: str,
        receiver: Receiver,
        route: Route,
        *,
        compressed: bool,
        reliability: str,
        needs_reliability: bool,
    ) -> None:
        """`topic` is as the user gave it."""
        self.seconds_taking = 0.0
        self._receiver = receiver
        self._route = route
        self._compressed = compressed
        self.topic = DdsTopic(
            node,
            topic,
            self._receive,
            receiver.arrivals.loss,
            compressed=compressed,
            reliability=reliability,
            needs_reliability=needs_reliability,
        )

    @property
    def silent_for(self) -> float:
        """The seconds since this subscription's last message, or since it was made."""
        last_at = self._receiver.arrivals.last_at or 0.0
        return perf_counter() - max(self.topic.subscribed_at, last_at)

    def _receive(self, take: Take, is_reliable: bool) -> None:
        arrival = self._arrival(take, is_reliable)
        if not arrival:
            return
        for _ in range(RELIABLE_QUEUE_DEPTH):
            if not self._receiver.wants_only_newest(arrival):
                break
            newer = self._arrival(take, is_reliable)
            if not newer:
                break
            self._receiver.skip("superseded")
            arrival = newer
        self._receiver.receive(arrival)

    def _arrival(self, take: Take, is_reliable: bool) -> Arrival | None:
        start = perf_counter()
        start_ns = time.time_ns()
        found = take()
        if found is None:
            return None
        taken, missed = found
        if not self._route.admits(taken.header, taken.sent_ns, shared=False):
            return None
        self._receiver.arrivals.count(missed)
        stage_ms = {}
        if (transport := delay_ms(taken.sent_ns, start_ns)) is not None:
            stage_ms["transport"] = transport
        received_at = perf_counter()
        self.seconds_taking += received_at - start
        stage_ms["take"] = (received_at - start) * 1e3
        return Arrival(
            taken.message,
            stage_ms,
            time.time_ns(),
            received_at,
            is_compressed=self._compressed,
            is_reliable=is_reliable,
            sender=taken.publisher,
        )
