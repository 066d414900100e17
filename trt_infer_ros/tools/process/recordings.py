"""Bags, videos and folders, each as its frames in order."""

import logging
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import cv2

from trt_infer_ros.bags import Bag, is_bag
from trt_infer_ros.bags.cameras import camera_topics
from trt_infer_ros.errors import SetupError
from trt_infer_ros.images.files import Pictures, exists, is_pictures, video_rate
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.listing import list_pictures
from trt_infer_ros.images.video import VideoReader, retrieve_array
from trt_infer_ros.incidents.incident import is_incident
from trt_infer_ros.incidents.incident_bag import open_bag
from trt_infer_ros.text import printable, some
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields

log = logging.getLogger(__name__)

TOPIC = "/image"  # of a video or a folder
FRAME_ID = b"camera"
USUAL_HZ = 30.0
START_NS = 10**9  # a stamp of zero means "none" in ROS
_COUNTED = ".avi", ".mp4", ".mov"  # whose index has an entry for each frame

Content = ImageFields | CompressedFields | tuple[Header, Frame]


class Entry(NamedTuple):
    """One frame of a recording, not yet decoded."""

    camera: int
    number: int  # among that camera's frames, from 0
    time_ns: int  # when it was recorded
    read: Callable[[], Content]  # any thread may call it
    is_slow: bool = False  # whether that is worth a thread of its own
    file: str | None = None  # within its folder


class Recording:
    """What the three kinds share. Use it in a `with`."""

    bag: Bag | None = None
    topics: Sequence[str] = (TOPIC,)
    files: Sequence[Path] = ()  # of a folder, by their frames' numbers
    count: int  # of the frames, as far as that is known
    hz: float

    def __init__(self, path: Path) -> None:
        self.path = path
        self.warnings: list[str] = []

    def __iter__(self) -> Iterator[Entry]:
        raise NotImplementedError

    def rate_of(self, camera: int) -> float:
        """That camera's frames a second."""
        return self.hz

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, *_: object) -> None:
        if self.bag:
            self.bag.close()


def open_recording(
    path: Path, topics: Sequence[str] = (), hz: float | None = None, bit_depth: int | None = None
) -> Recording:
    """`topics` chooses among a bag's. `hz` and `bit_depth` are those of a folder's pictures."""
    if not exists(path):
        raise SetupError(f"{printable(path)} does not exist.\nGive a bag, a video or a folder.")
    if is_bag(path) or is_incident(path):
        return _BagRecording(path, topics)
    if is_pictures(path):
        return _Folder(path, hz or USUAL_HZ, bit_depth)
    return _Video(path)


class _Folder(Recording):
    def __init__(self, path: Path, hz: float, bit_depth: int | None) -> None:
        super().__init__(path)
        self.files = list_pictures(path)
        self.count = len(self.files)
        self.hz = hz
        self._pictures = Pictures(self.files, bit_depth)

    def __iter__(self) -> Iterator[Entry]:
        for number, file in enumerate(self.files):
            time_ns = START_NS + round(number * 1e9 / self.hz)
            name = str(file.relative_to(self.path)) if self.path.is_dir() else file.name
            read = partial(self._picture, file, time_ns)
            yield Entry(0, number, time_ns, read, is_slow=True, file=name)

    def _picture(self, file: Path, time_ns: int) -> Content:
        return Header.at(time_ns, FRAME_ID), Frame.from_array(self._pictures.read(file))


class _Video(Recording):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._name = str(path.absolute())
        self.hz = video_rate(self._name) or USUAL_HZ  # it refuses what OpenCV must not be given
        video = cv2.VideoCapture(self._name)
        self.count = max(int(video.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        has_frame = video.grab()
        video.release()
        if not has_frame:
            raise SetupError(
                f"no frame can be read from {printable(path)}.\n"
                "Give a video that OpenCV can play, a bag or a folder of pictures."
            )

    def __iter__(self) -> Iterator[Entry]:
        reader = VideoReader(cv2.VideoCapture(self._name), retrieve_array)
        time_ns = 0
        for place, image in reader:
            stated_ns = START_NS + round(place.time_ms * 1e6)
            if stated_ns > time_ns:
                time_ns = stated_ns
            else:
                time_ns += round(1e9 / self.hz)
            content = Header.at(time_ns, FRAME_ID), Frame.from_array(image)
            yield Entry(0, place.number, time_ns, partial(tuple, content))  # type: ignore[arg-type]
        if damage := reader.damage():
            self.warnings.append(f"it {damage}")
        elif reader.count < self.count and self.path.suffix.lower() in _COUNTED:
            self.warnings.append(
                f"it states {self.count} frames, and only {reader.count} can be read"
            )


class _BagRecording(Recording):
    bag: Bag

    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        self.path = path
        self.bag = open_bag(path)
        self.warnings = self.bag.warnings
        try:
            self._topics = self.bag.image_topics(wanted) if wanted else camera_topics(self.bag)
        except SetupError:
            self.bag.close()
            raise
        others = [printable(t.name) for t in self.bag.image_topics() if t not in self._topics]
        if others and not wanted:
            log.info("Depth and results in %s are not cameras: %s.", printable(path), some(others))
        self.topics = [topic.name for topic in self._topics]
        self.count = sum(topic.count for topic in self._topics)
        self.hz = self.rate_of(0)

    def rate_of(self, camera: int) -> float:
        gaps = []
        for earlier, later in pairwise(islice(self.bag.messages([self.topics[camera]]), 30)):
            if later.time_ns > earlier.time_ns:
                gaps.append(later.time_ns - earlier.time_ns)
        if not gaps:
            return USUAL_HZ
        return 1e9 / statistics.median(gaps)

    def __iter__(self) -> Iterator[Entry]:
        cameras = {name: index for index, name in enumerate(self.topics)}
        numbers = [0] * len(self.topics)
        for message in self.bag.messages(self.topics):
            camera = cameras[message.topic]
            is_compressed = self._topics[camera].compressed
            fields = CompressedFields if is_compressed else ImageFields
            read = partial(fields.read, message.data)
            yield Entry(camera, numbers[camera], message.time_ns, read, is_slow=is_compressed)
            numbers[camera] += 1
