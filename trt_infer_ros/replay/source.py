"""One image topic of a bag, as a stream of stored frames."""

import hashlib
import queue
import struct
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from trt_infer_ros.bags import Bag, Message, Topic
from trt_infer_ros.errors import SetupError

STAMP = slice(4, 12)  # where the header's stamp lies in a serialised image
FINGERPRINTED_FRAMES = 10
READ_AHEAD_BYTES = 64 << 20
READ_AHEAD_FRAMES = 64

IndexedMessage = tuple[int, Message]  # a frame's index in its topic, and the frame
Item = TypeVar("Item")


class RecordedInfo(NamedTuple):
    """One CameraInfo topic of a bag."""

    first: Message  # which also serves the pictures that were recorded before it
    is_beside_picture: bool = False


@dataclass(frozen=True, kw_only=True)
class RecordedDepth:
    """What a bag holds for one camera's 3D results."""

    topic: Topic
    frame_bytes: int
    tolerance_ms: float
    infos: Sequence[RecordedInfo]
    tf: Sequence[str] = ()
    tf_static: Sequence[str] = ()
    index: int = 0  # the camera's place in the settings that have a value for each


@dataclass(frozen=True)
class BagCamera:
    """One camera of a bag. Its player's process reads the frames."""

    bag: Bag
    topic: Topic
    first_ns: int
    frame_bytes: int
    fingerprint: str  # survives converting, compressing and moving the bag
    depth: RecordedDepth | None = field(default=None, kw_only=True)

    @classmethod
    def open(cls, bag: Bag, topic: Topic) -> "BagCamera":
        """Reads the topic's first frames, for their size and their fingerprint."""
        digest = hashlib.sha256(f"{topic.type} {topic.count}".encode())
        times = []
        largest = 0
        for _, message in islice(stamped_messages(bag, topic), FINGERPRINTED_FRAMES):
            digest.update(memoryview(message.data)[STAMP.stop :])
            times.append(message.time_ns)
            largest = max(largest, len(message.data))
        if not times:
            notes = "".join(f"\nNote: {warning}." for warning in bag.warnings)
            raise SetupError(
                f"no frame of {topic.name!r} in {bag.path} can be read.\n"
                f"Choose other topics with --image-topics, or record the bag again.{notes}"
            )
        return cls(bag, topic, times[0], largest, digest.hexdigest()[:16])

    @property
    def depth_bytes(self) -> int:
        """The size of a depth frame; 0 without depth."""
        if self.depth is None:
            return 0
        return self.depth.frame_bytes

    @property
    def bytes_with_depth(self) -> int:
        return self.frame_bytes + self.depth_bytes

    def first_message(self) -> Message:
        return next(self.looped(1))[1]

    def looped(self, most_loops: float) -> Iterator[IndexedMessage]:
        """The frames, that many times over. Their index starts again with each loop."""
        loops = 0
        while loops < most_loops:
            yield from stamped_messages(self.bag, self.topic)
            loops += 1


def stamp_layout(message: bytes) -> str:
    """The `struct` format of a stamp, in that message's byte order."""
    is_little_endian = message[1]
    return "<iI" if is_little_endian else ">iI"


def stamp_of(message: bytes) -> int:
    """Of a message that starts with a header. 0 where it has none that a clock could give."""
    sec, nanosec = struct.unpack(stamp_layout(message), message[STAMP])
    return max(sec * 1_000_000_000 + nanosec, 0)


def stamped_messages(bag: Bag, topic: Topic) -> Iterator[IndexedMessage]:
    """A topic's messages that are long enough to hold a stamp, numbered."""
    whole = (each for each in bag.messages([topic.name]) if len(each.data) >= STAMP.stop)
    return enumerate(whole)


class ReadAhead(Generic[Item]):
    """Reads on a thread, a bounded way ahead, so that a slow moment of the disk delays no frame."""

    def __init__(self, frames: Iterator[Item], *, frame_bytes: int) -> None:
        depth = min(max(READ_AHEAD_BYTES // frame_bytes, 2), READ_AHEAD_FRAMES)
        self._queue: queue.Queue[Item | Exception | None] = queue.Queue(depth)
        self._primed = threading.Event()
        self._closed = False
        self._thread = threading.Thread(target=self._read, args=[frames], daemon=True)
        self._thread.start()

    def __enter__(self) -> "ReadAhead[Item]":
        self._primed.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        while self._thread.is_alive():
            while not self._queue.empty():
                self._queue.get()
            self._thread.join(0.01)

    def __iter__(self) -> Iterator[Item]:
        while (item := self._queue.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item

    def _read(self, frames: Iterator[Item]) -> None:
        ending = None
        try:
            for frame in frames:
                if self._queue.full():
                    self._primed.set()
                self._queue.put(frame)
                if self._closed:
                    return
        except Exception as error:
            ending = error
        self._primed.set()
        self._queue.put(ending)
