"""Where a recording's results go: a bag, a video, JSON lines or COCO results."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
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
from trt_infer_ros.results.strict_json import strict_json
from trt_infer_ros.runtime.json_line import describe_result, name_line
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.steps.fusion.topics import list_topics
from trt_infer_ros.tools.evaluate.coco import coco_results
from trt_infer_ros.tools.evaluate.datasets import DataSet
from trt_infer_ros.tools.process.recordings import Entry, Recording
from trt_infer_ros.transport.messages.arrays import (
    IMAGE,
    POINT_CLOUD,
    write_keypoints,
    write_points,
)
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_image
from trt_infer_ros.transport.messages.objects import ObjectList
from trt_infer_ros.transport.messages.results import LABEL_INFO, write_label_info
from trt_infer_ros.transport.messages.spatial import BOXES_3D, Boxes3D, write_boxes

LONGEST_STILL_S = 5  # of a pause in the source, in its video
NODE = "/trt_infer"


class ProcessedFrame(NamedTuple):
    """One frame, with all that one model has made of it."""

    entry: Entry
    header: Header
    frame: Frame
    result: Any
    boxes_3d: Boxes3D | None = None
    objects: ObjectList | None = None  # of all cameras


class Extras(NamedTuple):
    """What an output may be asked for besides the results."""

    copy_source: bool = False
    annotated: bool = False
    annotations: DataSet | None = None  # for COCO's own ids


class Output(ABC):
    """One thread writes the frames in order. Whenever it is closed, what it has written opens."""

    detail = Detail.IMAGES
    holds_one_model = False

    def __init__(
        self, path: Path, source: Recording, lanes: Sequence[Lane], extras: Extras
    ) -> None:
        """`lanes` are those whose results it gets."""
        self.path = path
        self._source = source
        self._lanes = lanes
        self._extras = extras
        self._open()

    @classmethod  # noqa: B027 - most take anything
    def check(cls, topics: Sequence[str], model: Model) -> None:
        """Raises SetupError if it cannot hold that model's results for those cameras."""

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def write(self, lane: Lane, processed: ProcessedFrame) -> None: ...

    def finish(self) -> None:  # noqa: B027 - most have nothing to add
        """Called after the last frame of a whole recording."""

    @abstractmethod
    def close(self) -> None: ...


class _ModelTopics:
    """One model's topics, by the names that the node gives them."""

    def __init__(self, lane: Lane, image_topics: Sequence[str]) -> None:
        class_id_format = lane.settings.class_id_format
        self.results = lane.model.topics(class_id_format)
        self.class_ids = lane.model.class_ids(class_id_format)
        self._settings = lane.settings
        self._image_topics = image_topics
        self._namespace = f"/{lane.name}" if lane.name else ""
        self.labels = f"{NODE}{self._namespace}/label_info"
        self.lists = list_topics(lane.settings, NODE)

    def full_name(self, camera: int, name: str) -> str:
        if name == "detections" and (own := self._settings.for_camera("detection_topics", camera)):
            return "/" + own.replace("~", NODE).lstrip("/")
        return f"{self._image_topics[camera]}{self._namespace}/{name}"

    def all_names(self, *, annotated: bool) -> set[str]:
        names = [topic.name for topic in self.results]
        if self._settings.has_3d:
            names += ["detections_3d", "keypoints_3d", "points"]
        if annotated:
            names.append("annotated")
        topics = {self.labels}
        if "detections_3d" in names:
            topics.update(topic.name for topic in self.lists)
        for camera in self._settings.cameras:
            for name in names:
                topics.add(self.full_name(camera, name))
        return topics


class BagOutput(Output):
    """The node's own topics, at the times at which the frames were recorded."""

    def _open(self) -> None:
        self._topics = {lane: _ModelTopics(lane, self._source.topics) for lane in self._lanes}
        self._labelled: set[Lane] = set()
        self._copied_picture: Entry | None = None  # the latest, of a video or a folder
        self._copies: Iterator[Message] = iter(())
        bag = self._source.bag
        if bag and self._extras.copy_source:
            wanted = set(bag.topics)
            for topics in self._topics.values():  # without the results of an earlier run
                wanted -= topics.all_names(annotated=self._extras.annotated)
            self._copies = bag.messages(wanted)
        self._next_copy = next(self._copies, None)
        self._writer = BagWriter(self.path)

    def write(self, lane: Lane, processed: ProcessedFrame) -> None:
        entry, header, frame, result, boxes, objects = processed
        topics = self._topics[lane]
        self._copy_until(entry.time_ns)

        def add(name: str, kind: str, data: bytes | None) -> None:
            if data is not None:
                self._writer.write(topics.full_name(entry.camera, name), kind, entry.time_ns, data)

        if lane not in self._labelled and lane.model.counted:
            self._write_labels(lane, header, entry.time_ns)
        if self._extras.copy_source and not self._source.bag:
            self._copy_picture(entry, header, frame)
        for topic in topics.results:
            add(topic.name, topic.type, topic.write(header, result))
        if boxes:
            add("detections_3d", BOXES_3D, write_boxes(boxes, topics.class_ids))
            if boxes.cloud:
                add("points", POINT_CLOUD, write_points(boxes.header, boxes.cloud()))
            if boxes.keypoints is not None:
                add("keypoints_3d", POINT_CLOUD, write_keypoints(boxes.header, boxes.keypoints))
        if objects:
            for each in topics.lists:
                self._writer.write(each.name, each.type, entry.time_ns, each.write(objects))
        if self._extras.annotated:
            drawn = Frame.from_array(lane.model.task.draw(frame, result))
            add("annotated", IMAGE, write_image(header, drawn))

    def _write_labels(self, lane: Lane, header: Header, time_ns: int) -> None:
        message = write_label_info(header, lane.model.names, lane.published.score_threshold)
        self._writer.write(self._topics[lane].labels, LABEL_INFO, time_ns, message, qos=LATCHED)
        self._labelled.add(lane)

    def _copy_picture(self, entry: Entry, header: Header, frame: Frame) -> None:
        """Once, however many models have read it."""
        if entry is not self._copied_picture:
            topic = self._source.topics[entry.camera]
            self._writer.write(topic, IMAGE, entry.time_ns, write_image(header, frame))
            self._copied_picture = entry

    def _copy_until(self, time_ns: float) -> None:
        bag = self._source.bag
        if not bag:
            return
        while self._next_copy and self._next_copy.time_ns <= time_ns:
            message = self._next_copy
            topic = bag.topics[message.topic]
            self._writer.write(topic.name, topic.type, message.time_ns, message.data, qos=topic.qos)
            self._next_copy = next(self._copies, None)

    def finish(self) -> None:
        self._copy_until(float("inf"))

    def close(self) -> None:
        self._writer.close()


class VideoOutput(Output):
    """Annotated frames as MPEG-4, which any OpenCV can write. A gap repeats the last frame."""

    holds_one_model = True

    @classmethod
    def check(cls, topics: Sequence[str], model: Model) -> None:
        if len(topics) > 1:
            raise SetupError(
                f"a video shows one camera, and there are {len(topics)}.\n"
                f"Choose with --image-topics, from {', '.join(topics)}."
            )

    def _open(self) -> None:
        self._video: Any = None
        self._last_picture: np.ndarray | None = None
        self._last_time_ns = 0
        hz = self._source.rate_of(self._lanes[0].settings.cameras[0])
        self._hz = round(min(max(hz, 1), 240), 2)
        self._count = 0

    def write(self, lane: Lane, processed: ProcessedFrame) -> None:
        picture = lane.model.task.draw(processed.frame, processed.result)
        time_ns = processed.entry.time_ns
        if self._last_picture is None:
            height, width = picture.shape[:2]
            self._size = (width + width % 2, height + height % 2)  # MPEG-4 needs even sides
            self._start_video()
        else:
            self._fill_gap(self._last_picture, time_ns)
        height, width = picture.shape[:2]
        if (width, height) != self._size:
            picture = cv2.resize(picture, self._size)
        self._add(picture)
        self._last_picture = picture
        self._last_time_ns = time_ns

    def _start_video(self) -> None:
        fourcc = int.from_bytes(b"mp4v", "little")
        self._video = cv2.VideoWriter(str(self.path.absolute()), fourcc, self._hz, self._size)
        if not self._video.isOpened():
            raise SetupError(f"OpenCV cannot write {self.path}.\nCheck its folder, or write a bag.")

    def _fill_gap(self, picture: np.ndarray, until_ns: int) -> None:
        gap_s = min((until_ns - self._last_time_ns) / 1e9, LONGEST_STILL_S)
        periods = round(gap_s * self._hz - 0.25)
        for _ in range(periods - 1):
            self._add(picture)

    def _add(self, picture: np.ndarray) -> None:
        self._video.write(picture)
        self._count += 1

    def close(self) -> None:
        if self._video and self._count:
            self._video.release()
            video = cv2.VideoCapture(str(self.path.absolute()))  # OpenCV reports no failed write
            is_whole = video.get(cv2.CAP_PROP_FRAME_COUNT) == self._count
            video.release()
            if not is_whole:
                raise SetupError(f"{self.path} could not be written whole.\nMake room on its disk.")


class JsonLines(Output):
    """A line for each frame and model, with the keys of `trt-infer detect --json`."""

    detail = Detail.ALL
    opening = b""
    closing = b""

    def _open(self) -> None:
        self._file = self.path.open("wb", buffering=0)
        start = self._file.write(self.opening)
        self._ends = [start, start]  # of the last two whole writes

    def write(self, lane: Lane, processed: ProcessedFrame) -> None:
        entry, header, frame, result, boxes, objects = processed
        line = name_line(lane.name, self._source.topics[entry.camera])
        line["frame"] = entry.number
        if entry.file:
            line["image"] = entry.file
        line["time_ns"] = entry.time_ns
        line |= describe_result(lane.model, header, (frame.width, frame.height), result, boxes)
        if objects:
            line["objects"] = objects.as_json()
        self._append(strict_json(line) + "\n")

    def _append(self, text: str) -> None:
        data = memoryview(text.encode())
        while data:
            written = self._file.write(data)
            data = data[written:]
        self._ends = [self._ends[1], self._file.tell()]

    def close(self) -> None:
        """A full disk may have cut the last write short, and may leave no room for the closing."""
        with self._file:
            for end in reversed(self._ends):
                with suppress(OSError):
                    self._file.truncate(end)
                    written = os.pwrite(self._file.fileno(), self.closing, end)
                    if written == len(self.closing):
                        return


class CocoJson(JsonLines):
    """COCO's list of results."""

    holds_one_model = True
    opening = b"["
    closing = b"\n]\n"

    @classmethod
    def check(cls, topics: Sequence[str], model: Model) -> None:
        if not model.task.has_boxes:
            raise SetupError(
                "COCO results are of objects, and this model gives none.\nWrite .jsonl."
            )
        if len(topics) > 1:
            raise SetupError(
                f"COCO results are of one camera, and there are {len(topics)}.\n"
                f"Write .jsonl, or choose with --image-topics, from {', '.join(topics)}."
            )

    def _open(self) -> None:
        self._categories: list[int | None] | None = None
        if annotations := self._extras.annotations:
            model = self._lanes[0].model
            self._categories = annotations.categories_of(
                model.names, are_prompts=model.takes_prompts
            )
        self._number_uses: Counter[int] = Counter()  # of the numbers that name the files
        for file in self._source.files:
            if file.stem.isdecimal():
                self._number_uses[int(file.stem)] += 1
        super()._open()

    def _image_id(self, entry: Entry) -> Any:
        if not entry.file:
            return entry.number
        file = self._source.files[entry.number]
        if annotations := self._extras.annotations:
            return annotations.id_of(file)
        if file.stem.isdecimal() and self._number_uses[int(file.stem)] == 1:
            return int(file.stem)
        return entry.file

    def write(self, lane: Lane, processed: ProcessedFrame) -> None:
        image_id = self._image_id(processed.entry)
        if image_id is None:
            return
        results = coco_results(processed.result, image_id, self._categories)
        if not results:
            return
        text = ",".join(f"\n{strict_json(each)}" for each in results)
        has_earlier_results = self._ends[1] > len(self.opening)
        if has_earlier_results:
            text = "," + text
        self._append(text)
