"""Where a recording's results go: a bag, a video, JSON lines or COCO results."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from trt_infer_ros.bags import BagWriter, Message
from trt_infer_ros.bags.qos import LATCHED
from trt_infer_ros.errors import SetupError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks.selection import Detail
from trt_infer_ros.settings import Settings
from trt_infer_ros.tools.evaluate.coco import coco_results
from trt_infer_ros.tools.evaluate.datasets import DataSet
from trt_infer_ros.tools.process.recordings import Entry, Recording
from trt_infer_ros.tools.strict_json import strict_json
from trt_infer_ros.transport.messages.arrays import IMAGE, POINT_CLOUD, write_keypoints
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_image
from trt_infer_ros.transport.messages.results import LABEL_INFO, write_label_info
from trt_infer_ros.transport.messages.spatial import BOXES_3D, Boxes3D, write_boxes

LONGEST_STILL_S = 5  # of a pause in the source, in its video
LABELS_TOPIC = "/trt_infer/label_info"


class Answer(NamedTuple):
    """One frame, with all that was made of it."""

    entry: Entry
    header: Header
    frame: Frame
    result: Any
    boxes_3d: Boxes3D | None = None


class Extras(NamedTuple):
    """What an output may be asked for besides the results."""

    copy_source: bool = False
    annotated: bool = False
    annotations: DataSet | None = None  # for COCO's own ids


class Output(ABC):
    """One thread writes answers in order. Whenever it is closed, what it has written opens."""

    detail = Detail.IMAGES

    def __init__(
        self, path: Path, source: Recording, model: Model, settings: Settings, extras: Extras
    ) -> None:
        self.path, self._source, self._model = path, source, model
        self._settings, self._extras = settings, extras
        self._open()

    @classmethod  # noqa: B027 - most take anything
    def check(cls, source: Recording, model: Model) -> None:
        """Raises SetupError if it cannot hold these results."""

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def write(self, answer: Answer) -> None: ...

    def finish(self) -> None:  # noqa: B027 - most have nothing to add
        """Called after the last frame of a whole recording."""

    @abstractmethod
    def close(self) -> None: ...


class BagOutput(Output):
    """The node's own topics, at the times at which the frames were recorded."""

    def _open(self) -> None:
        bag, style = self._source.bag, self._settings.class_id_format
        self._topics, self._class_ids = self._model.topics(style), self._model.class_ids(style)
        own = {f"{image}/{name}" for image in self._source.topics for name in self._names()}
        self._copies: Iterator[Message] = iter(())
        if bag and self._extras.copy_source:  # less the results of an earlier run
            self._copies = bag.messages(bag.topics.keys() - own - {LABELS_TOPIC})
        self._next, self._writer = next(self._copies, None), BagWriter(self.path)

    def _names(self) -> list[str]:
        in_3d = ["detections_3d", "keypoints_3d"] if self._settings.depth_topics else []
        return [each.name for each in self._topics] + in_3d + ["annotated"] * self._extras.annotated

    def write(self, answer: Answer) -> None:
        (entry, header, frame, result, boxes), model = answer, self._model
        image, is_first = self._source.topics[entry.camera], not self._writer.topics
        self._copy_until(entry.time_ns)

        def add(topic: str, kind: str, data: bytes | None) -> None:
            if data is not None:
                self._writer.write(topic, kind, entry.time_ns, data)

        if is_first and model.counted:
            threshold = model.selection(self._settings).score_threshold
            names = write_label_info(header, model.names, threshold)
            self._writer.write(LABELS_TOPIC, LABEL_INFO, entry.time_ns, names, qos=LATCHED)
        if self._extras.copy_source and not self._source.bag:
            add(image, IMAGE, write_image(header, frame))
        for topic in self._topics:
            add(f"{image}/{topic.name}", topic.type, topic.write(header, result))
        if boxes:
            add(f"{image}/detections_3d", BOXES_3D, write_boxes(boxes, self._class_ids))
            if boxes.keypoints is not None:
                add(
                    f"{image}/keypoints_3d",
                    POINT_CLOUD,
                    write_keypoints(boxes.header, boxes.keypoints),
                )
        if self._extras.annotated:
            drawn = Frame.from_array(model.task.draw(frame, result))
            add(f"{image}/annotated", IMAGE, write_image(header, drawn))

    def _copy_until(self, time_ns: float) -> None:
        while (bag := self._source.bag) and (message := self._next) and message.time_ns <= time_ns:
            topic = bag.topics[message.topic]
            self._writer.write(topic.name, topic.type, message.time_ns, message.data, qos=topic.qos)
            self._next = next(self._copies, None)

    def finish(self) -> None:
        self._copy_until(float("inf"))

    def close(self) -> None:
        self._writer.close()


class VideoOutput(Output):
    """Annotated frames as MPEG-4, which any OpenCV can write. A gap repeats the last frame."""

    @classmethod
    def check(cls, source: Recording, model: Model) -> None:
        if len(source.topics) > 1:
            raise SetupError(
                f"a video shows one camera, and there are {len(source.topics)}.\n"
                f"Choose with --image-topics, from {', '.join(source.topics)}."
            )

    def _open(self) -> None:
        self._video: Any = None
        self._last: tuple[int, np.ndarray] | None = None  # its time, and its picture
        self._hz, self._count = round(min(max(self._source.hz, 1), 240), 2), 0

    def write(self, answer: Answer) -> None:
        image, time_ns = self._model.task.draw(answer.frame, answer.result), answer.entry.time_ns
        height, width = (self._last[1] if self._last else image).shape[:2]
        size = width + width % 2, height + height % 2
        image = image if image.shape[1::-1] == size else cv2.resize(image, size)
        if self._last:
            gap_s = min((time_ns - self._last[0]) / 1e9, LONGEST_STILL_S)
            pictures = [self._last[1]] * (round(gap_s * self._hz - 0.25) - 1) + [image]
        else:
            code, pictures = int.from_bytes(b"mp4v", "little"), [image]
            self._video = cv2.VideoWriter(str(self.path.absolute()), code, self._hz, size)
            if not self._video.isOpened():
                raise SetupError(
                    f"OpenCV cannot write {self.path}.\nCheck its folder, or write a bag."
                )
        for picture in pictures:
            self._video.write(picture)
        self._last, self._count = (time_ns, image), self._count + len(pictures)

    def close(self) -> None:
        if self._video and self._count:
            self._video.release()
            video = cv2.VideoCapture(str(self.path.absolute()))  # OpenCV reports no failed write
            is_whole = video.get(cv2.CAP_PROP_FRAME_COUNT) == self._count
            video.release()
            if not is_whole:
                raise SetupError(f"{self.path} could not be written whole.\nMake room on its disk.")


class JsonLines(Output):
    """A line for each frame, with the keys of `trt-infer detect --json`."""

    detail, opening, closing = Detail.ALL, b"", b""

    def _open(self) -> None:
        self._file = self.path.open("wb", buffering=0)
        self._ends = [self._file.write(self.opening)] * 2  # of the last two whole writes

    def write(self, answer: Answer) -> None:
        entry, header, frame, result, boxes = answer
        line = {"topic": self._source.topics[entry.camera], "frame": entry.number}
        line |= {"image": entry.file} if entry.file else {}
        line |= {"time_ns": entry.time_ns, "stamp_ns": header.stamp_ns}
        line |= {"width": frame.width, "height": frame.height, **self._model.task.as_json(result)}
        line |= {"detections_3d": boxes.as_json()} if boxes else {}
        self._append(strict_json(line) + "\n")

    def _append(self, text: str) -> None:
        data = memoryview(text.encode())
        while data:
            data = data[self._file.write(data) :]
        self._ends = [self._ends[1], self._file.tell()]

    def close(self) -> None:
        """A full disk may have cut the last write short, and may leave no room for the closing."""
        with self._file:
            for end in reversed(self._ends):
                with suppress(OSError):
                    self._file.truncate(end)
                    if os.pwrite(self._file.fileno(), self.closing, end) == len(self.closing):
                        return


class CocoJson(JsonLines):
    """COCO's list of results."""

    opening, closing = b"[", b"\n]\n"

    @classmethod
    def check(cls, source: Recording, model: Model) -> None:
        if not model.task.has_boxes:
            raise SetupError(
                "COCO results are of objects, and this model gives none.\nWrite .jsonl."
            )
        if len(source.topics) > 1:
            raise SetupError(
                f"COCO results are of one camera, and there are {len(source.topics)}.\n"
                f"Write .jsonl, or choose with --image-topics, from {', '.join(source.topics)}."
            )

    def _open(self) -> None:
        known = self._extras.annotations
        self._categories = known.categories_of(self._model.names) if known else None
        files = self._source.files
        numbers = Counter(int(file.stem) for file in files if file.stem.isdecimal())
        self._numbers = {number for number, uses in numbers.items() if uses == 1}
        super()._open()

    def _image_id(self, entry: Entry) -> Any:
        if not entry.file:
            return entry.number
        file = self._source.files[entry.number]
        if known := self._extras.annotations:
            return known.id_of(file)
        is_numbered = file.stem.isdecimal() and int(file.stem) in self._numbers
        return int(file.stem) if is_numbered else entry.file

    def write(self, answer: Answer) -> None:
        if (image_id := self._image_id(answer.entry)) is not None:
            results = coco_results(answer.result, image_id, self._categories)
            if text := ",".join(f"\n{strict_json(each)}" for each in results):
                self._append("," * (self._ends[1] > len(self.opening)) + text)


FORMATS: dict[str, type[Output]] = {".mp4": VideoOutput, ".jsonl": JsonLines, ".json": CocoJson}
