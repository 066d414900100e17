"""The frames to calibrate on, and those held out to check the result."""

import hashlib
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trt_infer_ros.bags import Bag, is_bag
from trt_infer_ros.bags.cameras import camera_topics
from trt_infer_ros.bags.contents import IMAGE
from trt_infer_ros.errors import FrameError, SetupError
from trt_infer_ros.images.bit_depth import BitDepth
from trt_infer_ros.images.files import Pictures
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.listing import list_pictures
from trt_infer_ros.text import printable
from trt_infer_ros.transport.messages.image import read_compressed_image, read_image

log = logging.getLogger(__name__)

# Every fifth frame is held out. Of fewer frames it is a larger share, up to every second.
HELD_OUT_SHARE = 1 / 5
FEWEST_HELD_OUT = 20
# The part of a frame that each view shows: its left, its top and its side, as shares.
_PARTS = ((0, 0, 1), (1 / 6, 1 / 6, 2 / 3), (0, 0.2, 0.8), (0.2, 0, 0.8))
VIEWS = 2 * len(_PARTS)  # each part is seen both ways round
# A frame's index among those chosen, and the way to decode it.
_Entry = tuple[int, Callable[[], Frame]]


class FrameCounts(NamedTuple):
    """How many frames are calibrated on, and how many are held out."""

    calibration: int
    held_out: int


class CalibrationFrames:
    """At most `limit` frames, evenly spread over a folder or over all of a bag's cameras.

    Each iteration reads them again, one at a time. Unreadable frames are left out.
    With `only_to_check`, none is calibrated on, so one frame is enough.
    """

    def __init__(self, path: Path, limit: int, *, only_to_check: bool = False) -> None:
        self.path = path
        self._entries: Callable[[], Iterator[_Entry]]
        if is_bag(path):
            self._entries = partial(_from_bag, path, limit)
        else:
            self._entries = partial(_from_pictures, Pictures(list_pictures(path)), limit)
        digests = {}
        faults = []
        for index, decode in self._entries():
            try:
                digests[index] = _digest(decode())
            except (FrameError, SetupError) as error:
                faults.append(str(error).splitlines()[0])
        _check_readable(path, len(digests), faults, only_to_check=only_to_check)
        indices = sorted(digests)
        wanted = max(round(len(indices) * HELD_OUT_SHARE), FEWEST_HELD_OUT)
        half = max(len(indices) // 2, 1)
        held_out = _evenly_spaced(len(indices), min(wanted, half))
        self._held_out = {indices[place] for place in held_out}
        self._calibration = set(indices) - self._held_out
        self.counts = FrameCounts(len(self._calibration), len(self._held_out))
        all_digests = b"".join(digests[index] for index in indices)
        self.fingerprint = hashlib.sha256(all_digests).hexdigest()

    def all(self) -> Iterator[Frame]:
        return self._decoded(self._calibration | self._held_out)

    def calibration(self) -> Iterator[Frame]:
        return self._decoded(self._calibration)

    def held_out(self) -> Iterator[Frame]:
        return self._decoded(self._held_out)

    def _decoded(self, indices: set[int]) -> Iterator[Frame]:
        for index, decode in self._entries():
            if index in indices:
                yield decode()


def _check_readable(path: Path, readable: int, faults: list[str], *, only_to_check: bool) -> None:
    """Raises an error if too few frames can be read, and warns if some cannot."""
    if only_to_check:
        work = "the check"
        least = 1
        needed = "a readable frame"
    else:
        work = "calibration"
        least = 2
        needed = "at least 2 readable frames"
    if readable < least:
        cause = f"{work} needs {needed}, and {printable(path)} has {readable}."
        if faults:
            cause += f" One fault: {faults[0]}"
        raise SetupError(
            f"{cause}\nGive a hundred or more, of the scenes that the camera will see."
        )
    if faults:
        log.warning("%s leaves out %d frames; the first: %s", work, len(faults), faults[0])


def view_of(frame: Frame, view: int) -> Frame:
    """View 0 is the frame itself. The others, close-ups and mirror images, make few frames many."""
    if not view:
        return frame
    left, top, side = _PARTS[view % len(_PARTS)]
    rows = slice(int(top * frame.height), math.ceil((top + side) * frame.height))
    columns = slice(int(left * frame.width), math.ceil((left + side) * frame.width))
    part = frame.rgb()[rows, columns]
    is_mirrored = (view + view // len(_PARTS)) % 2
    if is_mirrored:
        part = part[:, ::-1]
    return Frame.from_array(np.ascontiguousarray(part), "rgb8")


def _evenly_spaced(count: int, limit: int) -> set[int]:
    """The middle index of each of `limit` equal runs; all of them, if there are no more."""
    if not count:
        return set()
    return {(2 * run + 1) * count // (2 * limit) for run in range(limit)}


def _digest(frame: Frame) -> bytes:
    digest = hashlib.sha256(f"{frame.encoding.name} {frame.pixels.shape}".encode())
    digest.update(frame.pixels.tobytes())
    return digest.digest()


def _from_pictures(pictures: Pictures, limit: int) -> Iterator[_Entry]:
    files = pictures.files

    def decode(file: Path) -> Frame:
        return Frame.from_array(pictures.read(file))

    for index in sorted(_evenly_spaced(len(files), limit)):
        yield index, partial(decode, files[index])


def _from_bag(path: Path, limit: int) -> Iterator[_Entry]:
    bit_depth = BitDepth()
    with Bag(path) as bag:

        def decode(topic: str, data: bytes | memoryview) -> Frame:
            if bag.topics[topic].type == IMAGE:
                _, frame = read_image(data)
            else:
                _, frame = read_compressed_image(data)
            return bit_depth.apply(frame, sender=topic)

        def is_readable(topic: str) -> bool:
            """False for video streams and the like, which would use up the limit."""
            try:
                decode(topic, next(bag.messages([topic])).data)
            except (FrameError, StopIteration) as error:
                return getattr(error, "reason", "") != "unsupported_encoding"
            return True

        topics = camera_topics(bag)
        if readable := [topic for topic in topics if is_readable(topic.name)]:
            topics = readable
        # Frames are counted camera by camera: every n-th frame in time could be of one camera.
        indices: Counter[str] = Counter()
        total = 0
        for topic in topics:
            indices[topic.name] = total
            total += topic.count
        chosen = _evenly_spaced(total, limit)
        for message in bag.messages(topic.name for topic in topics):
            if indices[message.topic] in chosen:
                yield indices[message.topic], partial(decode, message.topic, message.data)
            indices[message.topic] += 1
