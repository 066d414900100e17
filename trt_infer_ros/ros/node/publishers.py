"""The publishers of one model's results, labels and annotated pictures."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import vision_msgs.msg as vision
from sensor_msgs.msg import CompressedImage, Image

from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks import ResultTopic
from trt_infer_ros.models.tasks.selection import Detail, Selection
from trt_infer_ros.ros.node.outputs import LATCHED, Outputs
from trt_infer_ros.ros.rcl.send import send_image
from trt_infer_ros.ros.topics import CameraTopics, message_class, private_names
from trt_infer_ros.runtime.job import Job
from trt_infer_ros.runtime.latest_only import LatestOnlyWorker
from trt_infer_ros.runtime.roles import Sink
from trt_infer_ros.settings import Settings
from trt_infer_ros.transport.messages.arrays import as_image
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_compressed_image
from trt_infer_ros.transport.messages.results import DetectionArrayWriter, write_label_info

JPEG_QUALITY = 80
JPEG_FORMAT = "bgr8; jpeg compressed bgr8"  # as image_transport names it


class Publishers(Sink):
    """It is made and closed under the node's lock, and device threads publish."""

    def __init__(
        self,
        outputs: Outputs,
        cameras: Mapping[int, CameraTopics],
        model: Model,
        settings: Settings,
    ) -> None:
        self._node = outputs.node
        self._class_id_format = settings.class_id_format
        self._topics = model.topics(self._class_id_format)
        self._latest = model, self._topics
        self._results: dict[int, list[Any]] = {}
        self._pictures: dict[int, Any] = {}
        self._jpegs: dict[int, Any] = {}
        for camera, own in cameras.items():
            self._results[camera] = [
                outputs.publisher(message_class(each.type), own.names(each.name), 10)
                for each in self._topics
            ]
            self._pictures[camera] = outputs.publisher(Image, own.names("annotated"), 1)
            jpegs = own.names("annotated/compressed")
            if outputs.remapping.resolve(*jpegs) == jpegs[0]:
                # They follow the pictures, where image_transport looks for them.
                jpegs = [f"{self._pictures[camera].topic_name}/compressed"]
            self._jpegs[camera] = outputs.publisher(CompressedImage, jpegs, 1)
        labels = private_names("label_info", settings.name)
        self._labels = outputs.publisher(vision.LabelInfo, labels, LATCHED)
        self._painter = LatestOnlyWorker("annotate", self._paint, _release)

    def _topics_of(self, model: Model) -> Sequence[ResultTopic]:
        """The same topics for any model, but each writes its own classes."""
        known, topics = self._latest
        if model is not known:
            topics = model.topics(self._class_id_format)
            self._latest = model, topics
        return topics

    def wants(self, camera: int) -> Detail:
        if self._is_watched(camera):
            return Detail.IMAGES
        for topic, publisher in zip(self._topics, self._results[camera], strict=True):
            if topic.on_demand and publisher.get_subscription_count():
                return Detail.IMAGES
        return Detail.OBJECTS

    def _is_watched(self, camera: int) -> bool:
        if self._pictures[camera].handle.get_subscription_count():
            return True
        return bool(self._jpegs[camera].handle.get_subscription_count())

    def names(self, camera: int) -> list[str]:
        """The topics of a camera's results."""
        return [publisher.topic_name for publisher in self._results[camera]]

    def for_boxes(
        self, camera: int, model: Model
    ) -> tuple[DetectionArrayWriter, Any, list[Any]] | None:
        """For a model of only boxes: their writer, their publisher, and those of its pictures."""
        topic, *others = self._topics_of(model)
        if others or not isinstance(topic.write, DetectionArrayWriter):
            return None
        return topic.write, self._results[camera][0], [self._pictures[camera], self._jpegs[camera]]

    def publish(self, job: Job, result: Any) -> None:
        topics = self._topics_of(job.model)
        for topic, publisher in zip(topics, self._results[job.camera], strict=True):
            if topic.on_demand and not publisher.get_subscription_count():
                continue
            if topic.array:
                if (array := topic.array(result)) is not None:
                    send_image(publisher, as_image(job.header, array))
            elif (message := topic.write(job.header, result)) is not None:
                publisher.handle.publish_raw(message)  # which rclpy's own method only wraps

    def publish_labels(self, model: Model, selection: Selection) -> None:
        header = Header.at(self._node.get_clock().now().nanoseconds)
        names = model.names if model.counted else ()
        self._labels.publish(write_label_info(header, names, selection.score_threshold))

    def follow_up(self, job: Job, result: Any) -> None:
        if self._is_watched(job.camera):
            if job.frame.lease:
                job.frame.lease.hold()
            self._painter.put(job.camera, job)

    def _paint(self, job: Job) -> None:
        picture = job.model.task.draw(job.frame, job.result)
        if self._pictures[job.camera].get_subscription_count():
            send_image(self._pictures[job.camera], as_image(job.header, picture))
        if self._jpegs[job.camera].get_subscription_count():
            _, jpeg = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
            message = write_compressed_image(job.header, jpeg.tobytes(), JPEG_FORMAT)
            self._jpegs[job.camera].publish(message)

    def close(self) -> None:
        self._painter.close()
        for camera, results in self._results.items():
            for publisher in (*results, self._pictures[camera], self._jpegs[camera]):
                self._node.destroy_publisher(publisher)
        self._node.destroy_publisher(self._labels)


def _release(job: Job) -> None:
    if job.frame.lease:
        job.frame.lease.release()
