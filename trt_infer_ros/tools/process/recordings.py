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
from trt_infer_ros.text import printable, some
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import CompressedFields, ImageFields

log = logging.getLogger(__name__)

TOPIC, FRAME_ID = "/image", b"camera"  # of a video or a folder
USUAL_HZ = 30.0
START_NS = 10**9  # a stamp of zero means "none" in ROS
MOST_FAILED_READS = 1000  # in a row; OpenCV reports a damaged frame as it reports the end
WHOLE_SHARE = 0.9  # of the frames that a video states, which is often only an estimate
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
        self.path, self.warnings = path, list[str]()

    def __iter__(self) -> Iterator[Entry]:
        raise NotImplementedError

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
    if is_bag(path):
        return _BagRecording(path, topics)
    return _Folder(path, hz or USUAL_HZ, bit_depth) if is_pictures(path) else _Video(path)


class _Folder(Recording):
    def __init__(self, path: Path, hz: float, bit_depth: int | None) -> None:
        super().__init__(path)
        self.files = list_pictures(path)
        self.count, self.hz = len(self.files), hz
        self._pictures = Pictures(self.files, bit_depth)

    def __iter__(self) -> Iterator[Entry]:
        for number, file in enumerate(self.files):
            time_ns = START_NS + round(number * 1e9 / self.hz)
            name = str(file.relative_to(self.path)) if self.path.is_dir() else file.name
            yield Entry(0, number, time_ns, partial(self._picture, file, time_ns), True, name)

    def _picture(self, file: Path, time_ns: int) -> Content:
        return Header.at(time_ns, FRAME_ID), Frame.from_array(self._pictures.read(file))


class _Video(Recording):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._name = str(path.absolute())
        self.hz = video_rate(self._name) or USUAL_HZ  # it refuses what OpenCV must not be given
        video = cv2.VideoCapture(self._name)
        self.count, has_frame = max(int(video.get(cv2.CAP_PROP_FRAME_COUNT)), 0), video.grab()
        video.release()
        if not has_frame:
            raise SetupError(
                f"no frame can be read from {printable(path)}.\n"
                "Give a video that OpenCV can play, a bag or a folder of pictures."
            )

    def __iter__(self) -> Iterator[Entry]:
        video, number, failed, skipped, time_ns = cv2.VideoCapture(self._name), 0, 0, 0, 0
        try:
            while failed < MOST_FAILED_READS:
                is_read, image = video.read()
                if not is_read:
                    failed += 1
                    continue
                stated_ns = START_NS + round(video.get(cv2.CAP_PROP_POS_MSEC) * 1e6)
                time_ns = stated_ns if stated_ns > time_ns else time_ns + round(1e9 / self.hz)
                content = Header.at(time_ns, FRAME_ID), Frame.from_array(image)
                yield Entry(0, number, time_ns, partial(tuple, content))  # type: ignore[arg-type]
                number, skipped, failed = number + 1, skipped + failed, 0
        finally:
            video.release()
        if skipped or number < WHOLE_SHARE * self.count:
            self.warnings.append(
                f"it may be damaged or cut short: only {number} frames can be read"
            )
        elif number < self.count and self.path.suffix.lower() in _COUNTED:
            self.warnings.append(f"it states {self.count} frames, and only {number} can be read")


class _BagRecording(Recording):
    bag: Bag

    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        self.path, self.bag = path, Bag(path)
        self.warnings = self.bag.warnings
        try:
            self._topics = self.bag.image_topics(wanted) if wanted else camera_topics(self.bag)
        except SetupError:
            self.bag.close()
            raise
        others = [printable(t.name) for t in self.bag.image_topics() if t not in self._topics]
        if others and not wanted:
            log.info("Depth and results in %s are not cameras: %s.", printable(path), some(others))
        self.topics, self.count = [t.name for t in self._topics], sum(t.count for t in self._topics)
        times = [each.time_ns for each in islice(self.bag.messages(self.topics[:1]), 30)]
        gaps = [later - earlier for earlier, later in pairwise(times) if later > earlier]
        self.hz = 1e9 / statistics.median(gaps) if gaps else USUAL_HZ

    def __iter__(self) -> Iterator[Entry]:
        cameras, numbers = {name: n for n, name in enumerate(self.topics)}, [0] * len(self.topics)
        for message in self.bag.messages(self.topics):
            camera = cameras[message.topic]
            is_compressed = self._topics[camera].compressed
            read = partial((CompressedFields if is_compressed else ImageFields).read, message.data)
            yield Entry(camera, numbers[camera], message.time_ns, read, is_compressed)
            numbers[camera] += 1
