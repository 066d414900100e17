"""What a bag holds, whichever way it is stored, and how its messages are put in time order."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
IMAGE_TYPES = (IMAGE, COMPRESSED_IMAGE)
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
TRANSFORMS = "tf2_msgs/msg/TFMessage"

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Topic:
    """A topic of a bag, with the number of its messages."""

    name: str
    type: str
    count: int
    serialization: str = "cdr"
    qos: str = field(default="", repr=False, compare=False)  # what its publishers offered, as YAML

    @property
    def compressed(self) -> bool:
        return self.type == COMPRESSED_IMAGE


@dataclass(frozen=True, slots=True)
class Message:
    """One recorded message, as CDR bytes."""

    topic: str
    time_ns: int  # when it was recorded, which is not the stamp in its header
    data: bytes = field(repr=False)


class Split(Protocol):
    """One file of a `Bag`. It stays closed between reads, because a bag can have thousands."""

    topics: list[Topic]  # a name can appear more than once
    start_ns: int

    def messages(self, names: frozenset[str]) -> Iterator[Message]:
        """In time order."""


class DamageError(Exception):
    """Stored bytes make no sense. Readers skip them and warn; users never see this class."""


def merge_by_time(
    runs: Iterable[tuple[int, Iterator[Message]]], disorder_ns: int = 0
) -> Iterator[Message]:
    """Merges (start time, sorted messages) runs, none over `disorder_ns` older than one before it.

    heapq.merge would open every run at once. Here a run is left alone until its time has come.
    """
    heap: list[tuple[int, tuple[int, int], Message | None, Iterator[Message]]] = []

    def until(time_ns: float) -> Iterator[Message]:
        while heap and heap[0][0] <= time_ns:
            _, rank, message, run = heapq.heappop(heap)
            if message:
                yield message
            if message := next(run, None):
                heapq.heappush(heap, (message.time_ns, rank, message, run))

    for index, (start_ns, run) in enumerate(runs):
        heapq.heappush(heap, (start_ns, (start_ns, index), None, run))
        yield from until(start_ns - disorder_ns)
    yield from until(float("inf"))
