"""Takes a camera's images from DDS, and offers them to the processor."""

import time
from collections.abc import Callable
from time import perf_counter
from typing import Any

from rclpy.node import Node

from trt_infer_ros.ros.camera_graph import RELIABLE_QUEUE_DEPTH
from trt_infer_ros.ros.node.dds_topic import DdsTopic, Take
from trt_infer_ros.ros.topics import CameraTopics
from trt_infer_ros.runtime.bursts import BurstPacer
from trt_infer_ros.runtime.frame_reader import Arrival, FrameReader
from trt_infer_ros.runtime.processor import Processor
from trt_infer_ros.telemetry.stamps import delay_ms
from trt_infer_ros.transport.route import Route


class ImageSubscriber:
    """One camera over DDS, of the type that `reader` reads. The executor's thread owns it."""

    def __init__(
        self,
        node: Node,
        topics: CameraTopics,
        reader: FrameReader,
        processor: Callable[[], Processor],
        route: Route | None = None,
    ) -> None:
        """`processor` gives the one that is running now."""
        self._processor, self._compressed = processor, reader.compressed
        self._reader, self._stats, self._route = reader, reader.stats, route
        self.seconds_taking = 0.0
        self._bursts = BurstPacer()
        self._clock: Any = node.get_clock()
        self.topic = DdsTopic(
            node,
            topics.given,
            self._receive,
            reader.stats.loss,
            compressed=reader.compressed,
            reliability=processor().settings.reliability,
        )

    @property
    def silent_for(self) -> float:
        """The seconds since this subscription's last message, or since it was made."""
        return perf_counter() - max(self.topic.subscribed_at, self._stats.last_received_at or 0.0)

    def tend(self) -> None:
        """Call it once a second."""
        self.topic.tend(is_shared=self._is_shared)

    @property
    def explains_loss(self) -> bool:
        """False where the loss is among frames that come as shared frames."""
        return self.topic.has_lost_frames or not self._is_shared

    @property
    def _is_shared(self) -> bool:
        return self._route is not None and self._route.is_shared

    def close(self) -> None:
        self.topic.close()

    def _receive(self, take: Take, is_reliable: bool) -> None:
        arrival = self._arrival(take)
        # Decoding takes milliseconds, so it is spent only on the newest of a backlog.
        is_slow = self._compressed and not (is_reliable and self._bursts.decoding_keeps_up)
        for _ in range(RELIABLE_QUEUE_DEPTH if arrival and is_slow else 0):
            if (newer := self._arrival(take)) is None:
                break
            self._stats.drop("superseded")
            arrival = newer
        if arrival and (job := self._reader(arrival, self._processor().settings)):
            if is_reliable:
                self._bursts.wait_for_turn(job)
            self._processor().offer(job)

    def _arrival(self, take: Take) -> Arrival | None:
        start, start_ns = perf_counter(), time.time_ns()
        if (found := take()) is None:
            return None
        taken, missed = found
        if self._route and not self._route.admits(taken.header, taken.sent_ns, shared=False):
            return None
        self._stats.receive(missed=missed)
        stage_ms = {}
        if (transport := delay_ms(taken.sent_ns, start_ns)) is not None:
            stage_ms["transport"] = transport
        simulated = self._clock.ros_time_is_active
        clock_ns = self._clock.now().nanoseconds if simulated else time.time_ns()
        received_at = perf_counter()
        self.seconds_taking += received_at - start
        stage_ms["take"] = (received_at - start) * 1e3
        when = clock_ns, received_at, simulated
        return Arrival(taken.message, stage_ms, *when, sender=taken.publisher)
