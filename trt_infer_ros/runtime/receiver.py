"""What takes a topic's frames, whichever way they come."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import NamedTuple

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.frame import Lease
from trt_infer_ros.telemetry.stats import Arrivals
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields
from trt_infer_ros.transport.route import Route
from trt_infer_ros.transport.shared.reader import Register, RingReader


class Arrival(NamedTuple):
    """A frame as it was taken from DDS or from shared memory, and when."""

    message: bytes | ImageFields | CompressedFields
    stage_ms: dict[str, float]
    clock_ns: int  # the system's clock on arrival
    received_at: float
    is_compressed: bool = False
    is_reliable: bool = False  # whether DDS sends lost parts again, and so delivers in bursts
    lease: Lease | None = None  # of shared memory; the receiver takes it over
    device_address: int | None = None
    sender: Hashable = None  # tells a topic's publishers apart, and a camera that has restarted


class Receiver(ABC):
    """A source counts each frame in `arrivals`, and then calls `receive`, `skip` or `refuse`."""

    def __init__(self, topic: str) -> None:
        self.arrivals = Arrivals(topic)

    @abstractmethod
    def receive(self, arrival: Arrival) -> None:
        """Called on the source's thread."""

    @abstractmethod
    def refuse(self, error: FrameError) -> None:
        """The source could make no frame of what came."""

    def wants_only_newest(self, arrival: Arrival) -> bool:
        """Whether to skip this frame if a newer one has come already."""
        return False

    def skip(self, reason: str) -> None:  # noqa: B027 - only for those that want that
        """A frame is left unread."""

    @property
    def register(self) -> Register | None:
        """What lets the GPU read a ring of shared frames."""
        return None

    def take_over(self, ring: RingReader, route: Route) -> Callable[[], None] | None:
        """Has another thread read the ring, for as long as its frames are like the last one.

        Returns what waits for the end of that, or None if the source must go on by itself.
        """
        return None

    def hand_back(self) -> None:  # noqa: B027 - only for those that take over
        """Ends that at once."""
