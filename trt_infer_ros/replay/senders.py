"""The two ways in which a player sends a stored frame: over DDS, and in shared memory."""

import ctypes
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from sensor_msgs.msg import CompressedImage, Image

from trt_infer_ros.errors import FrameError, SetupError
from trt_infer_ros.images.depth import DepthImage
from trt_infer_ros.images.jpeg_layout import START as JPEG_START
from trt_infer_ros.replay.source import (
    FINGERPRINTED_FRAMES,
    STAMP,
    BagCamera,
    RecordedDepth,
    stamp_layout,
)
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields, read_image
from trt_infer_ros.transport.shared.protocol import JPEG, MAX_FRAME_ID
from trt_infer_ros.transport.shared.publisher import FramePublisher

QUEUE_DEPTH = 5
Send = Callable[[int], None]  # takes the frame's stamp


class DdsSender:
    """Publishes a bag's messages as they are, but for the stamp. A player's process calls it."""

    readers = 0  # of shared frames

    def __init__(self, publisher: Any) -> None:
        self._publisher = publisher

    @contextmanager
    def prepared(self, message: bytes) -> Iterator[Send]:
        """Gives the function that sends the message."""

        def send(stamp_ns: int) -> None:
            restamp(message, stamp_ns)
            self._publisher.publish(message)

        yield send

    def take_warnings(self) -> list[str]:
        return []


class SharedSender:
    """Offers a bag's frames as a camera with a FramePublisher does. A player's process calls it."""

    def __init__(
        self, frames: FramePublisher, source: BagCamera | RecordedDepth, *, is_depth: bool = False
    ) -> None:
        self._frames = frames
        self._source = source
        self._is_depth = is_depth
        self._faults = 0
        self._first_fault = ""

    @property
    def readers(self) -> int:
        return self._frames.readers

    @contextmanager
    def prepared(self, message: bytes) -> Iterator[Send]:
        """Copies the frame into its slot, which stands for the camera's capture."""
        compressed = self._source.topic.compressed
        try:
            data, fields = _shareable(message, compressed=compressed, is_depth=self._is_depth)
        except FrameError as error:  # the node would have refused it
            self._first_fault = self._first_fault or _cause(error)
            yield self._count_fault
            return
        room = 0
        if compressed:  # so that the slot also fits a later, larger JPEG
            room = 2 * max(len(data), self._source.frame_bytes)
        slot = self._frames.reserve(len(data), room=room)
        try:
            slot.data[:] = np.frombuffer(data, np.uint8)
            yield lambda stamp_ns: self._frames.send(slot, stamp_ns=stamp_ns, **fields)
        finally:
            self._frames.cancel(slot)

    def _count_fault(self, _stamp_ns: int) -> None:
        self._faults += 1

    def take_warnings(self) -> list[str]:
        """The warnings since the last call."""
        if not self._faults:
            return []
        warning = (
            f"{self._faults} frames could not be shared, and count as lost: {self._first_fault}"
        )
        self._faults = 0
        self._first_fault = ""
        return [warning]


Sender = DdsSender | SharedSender


@contextmanager
def open_sender(node: Any, source: BagCamera, topic: str, *, shared: bool) -> Iterator[Sender]:
    """Shared frames need no `node`."""
    if shared:
        with FramePublisher(topic) as frames:
            yield SharedSender(frames, source)
        return
    kind = CompressedImage if source.topic.compressed else Image
    # Reliable suits either kind of subscriber, and costs a best-effort one nothing.
    yield DdsSender(node.create_publisher(kind, topic, QUEUE_DEPTH))


def require_shareable(source: BagCamera) -> None:
    """Raises unless one of the camera's first frames can be shared."""
    cause = ""
    for _, message in islice(source.looped(1), FINGERPRINTED_FRAMES):
        try:
            _shareable(message.data, compressed=source.topic.compressed)
            return
        except FrameError as error:
            cause = cause or _cause(error)
    raise SetupError(
        f"{source.topic.name!r} cannot be played as shared frames: {cause}.\n"
        "Choose other topics with --image-topics, or leave out --shared-frames."
    )


class _Shareable(NamedTuple):
    data: bytes | memoryview
    fields: dict[str, Any]  # for FramePublisher.send


def _shareable(message: bytes, *, compressed: bool, is_depth: bool = False) -> _Shareable:
    fields: dict[str, Any]
    if compressed:
        header, format, data = CompressedFields.read(message)
        _require_plain_jpeg(data, format)
        fields = {"encoding": JPEG}
    else:
        image = ImageFields.read(message)
        header = image.header
        data = image.data
        fields = {
            "width": image.width,
            "height": image.height,
            "step": image.step,
            "encoding": image.encoding,
            "big_endian": image.big_endian,
        }
        if is_depth:  # each raises for a frame that the node would refuse
            DepthImage.from_buffer(data, **fields)
        else:
            read_image(image)
    frame_id = header.frame_id[:MAX_FRAME_ID].decode(errors="ignore")
    return _Shareable(data, fields | {"frame_id": frame_id})


def _require_plain_jpeg(data: bytes | memoryview, format: str) -> None:
    """A shared JPEG has no `format`, so the node would misread one that depends on it."""
    if data[: len(JPEG_START)] != JPEG_START:
        raise FrameError("undecodable", f"a frame in the format {format[:60]!r} is not a JPEG")
    original = ""
    rest = format
    if ";" in format:
        original, _, rest = format.partition(";")
    stored = rest.partition("compressed")[2].strip() or original.strip()
    if stored and not stored.startswith(("bgr", "mono")):
        raise FrameError(
            "undecodable", f"a shared JPEG holds colour or grey, and not {format[:60]!r}"
        )


def _cause(error: FrameError) -> str:
    return str(error).partition("\n")[0].rstrip(".")


def restamp(message: bytes, stamp_ns: int) -> None:
    """In place: rclpy publishes only `bytes`, and a copy of a 1080p frame takes a millisecond."""
    stamp = struct.pack(stamp_layout(message), *divmod(stamp_ns, 1_000_000_000))
    address = ctypes.cast(ctypes.c_char_p(message), ctypes.c_void_p).value
    assert address and len(message) >= STAMP.stop
    ctypes.memmove(address + STAMP.start, stamp, len(stamp))
