"""A recording's results as a bag of the node's topics."""

from collections.abc import Iterator, Sequence

from trt_infer_ros.bags import BagWriter, Message
from trt_infer_ros.bags.qos import LATCHED
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.steps.fusion.topics import list_topics
from trt_infer_ros.tools.process.outputs.base import Output, ProcessedFrame
from trt_infer_ros.tools.process.recordings import Entry
from trt_infer_ros.transport.messages.arrays import (
    IMAGE,
    POINT_CLOUD,
    write_keypoints,
    write_points,
)
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_image
from trt_infer_ros.transport.messages.results import LABEL_INFO, write_label_info
from trt_infer_ros.transport.messages.spatial import BOXES_3D, write_boxes

NODE = "/trt_infer"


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
