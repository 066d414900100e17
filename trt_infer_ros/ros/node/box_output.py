"""Publishes a detector's boxes from the GPU's own records, for frames that have no job."""

from collections.abc import Sequence
from typing import Any

from trt_infer_ros.backends.cuda.object_decoders import CANDIDATE_BYTES
from trt_infer_ros.images.region import Region
from trt_infer_ros.ros.node.model_health import ModelHealth
from trt_infer_ros.runtime.roles import BoxOutput
from trt_infer_ros.transport.messages.results import DetectionArrayWriter, pack_header

COUNT_EVERY_S = 0.1  # while those topics have no subscriber; DDS takes longer to find one
_ONE_BOX = memoryview(bytes(CANDIDATE_BYTES))


class RosBoxOutput(BoxOutput):
    """It calls the publishers' handles, which rclpy's own methods only wrap."""

    is_recorded = False  # the recorder needs every frame's job

    def __init__(
        self,
        camera: int,
        writer: DetectionArrayWriter,
        publisher: Any,
        on_demand: Sequence[Any],
        health: ModelHealth,
    ) -> None:
        """`on_demand` are the publishers that need a frame's job while they have a subscriber."""
        self._camera = camera
        self._write = writer.from_records
        self._publish = publisher.handle.publish_raw
        self._subscriber_counts = [each.handle.get_subscription_count for each in on_demand]
        self._count_at = 0.0
        self._health = health

    def pack_header(self, stamp_ns: int, frame_id: bytes) -> bytes:
        header = pack_header(*divmod(stamp_ns, 1_000_000_000), frame_id)
        self._write(header, _ONE_BOX)  # which warms the caches, and so halves the real one's time
        return header

    def publish(self, header: bytes, records: memoryview) -> None:
        self._publish(self._write(header, records))

    def needs_job(self, now: float) -> bool:
        if self.is_recorded:
            return True
        if now < self._count_at:
            return False
        for count_subscribers in self._subscriber_counts:
            if count_subscribers():
                return True
        self._count_at = now + COUNT_EVERY_S
        return False

    def follow_up(
        self, picture: Region, received_at: float, published_at: float, has_objects: bool
    ) -> float:
        health = self._health
        return health.note_result(self._camera, picture, received_at, published_at, has_objects)
