"""The publishers of results, timings, labels and annotated pictures."""

from collections.abc import Sequence
from typing import Any

import vision_msgs.msg as vision
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import Image

from trt_infer_ros.models.model import Model
from trt_infer_ros.models.tasks import ResultTopic
from trt_infer_ros.models.tasks.selection import Detail, Selection
from trt_infer_ros.ros.rcl.send import send_image
from trt_infer_ros.ros.topics import CameraTopics, check_result_topics, message_class
from trt_infer_ros.runtime.job import STAGES, Job
from trt_infer_ros.runtime.latest_only import LatestOnlyWorker
from trt_infer_ros.transport.messages.arrays import as_image
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.diagnostics import Status, write_diagnostics
from trt_infer_ros.transport.messages.results import write_label_info


class Publishers:
    """The node's sink. The executor's thread makes and closes it, and device threads publish."""

    def __init__(
        self, node: Node, cameras: Sequence[CameraTopics], model: Model, class_id_format: str
    ) -> None:
        self._node, self._class_id_format = node, class_id_format
        self._topics: list[tuple[Model, Sequence[ResultTopic]]] = []
        self.use(model)
        check_result_topics(cameras, [each.name for each in self._topics[0][1]])
        self._results = [
            [
                node.create_publisher(message_class(each.type), camera.result(each.name), 10)
                for each in self._topics[0][1]
            ]
            for camera in cameras
        ]
        self._pictures = [node.create_publisher(Image, each.annotated, 1) for each in cameras]
        self._timing = node.create_publisher(DiagnosticArray, "~/timing", 100)
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._labels = node.create_publisher(vision.LabelInfo, "~/label_info", latched)
        self._status_names = [f"{node.get_name()}: {each.image}" for each in cameras]
        self._painter = LatestOnlyWorker("annotate", self._paint, _release)

    def use(self, model: Model) -> None:
        """Prepares for a model's results. The one before it may still finish some frames."""
        self._topics = [(model, model.topics(self._class_id_format)), *self._topics[:1]]

    def wants(self, camera: int) -> Detail:
        pairs = zip(self._topics[0][1], self._results[camera], strict=True)
        large = [self._pictures[camera], *(each for topic, each in pairs if topic.on_demand)]
        is_wanted = any(publisher.get_subscription_count() for publisher in large)
        return Detail.IMAGES if is_wanted else Detail.OBJECTS

    def names(self, camera: int) -> list[str]:
        """The topics of a camera's results."""
        return [publisher.topic for publisher in self._results[camera]]

    def publish(self, job: Job, result: Any) -> None:
        model, topics = self._topics[0]
        if model is not job.model:  # a reload has replaced it
            topics = next(topics for model, topics in self._topics if model is job.model)
        for topic, publisher in zip(topics, self._results[job.camera], strict=True):
            if topic.on_demand and not publisher.get_subscription_count():
                continue
            if topic.array:
                if (array := topic.array(result)) is not None:
                    send_image(publisher, as_image(job.header, array))
            elif (message := topic.write(job.header, result)) is not None:
                publisher.publish(message)

    def publish_labels(self, model: Model, selection: Selection) -> None:
        header, names = Header.at(self._node.get_clock().now().nanoseconds), model.names
        self._labels.publish(
            write_label_info(header, names if model.counted else (), selection.score_threshold)
        )

    def follow_up(self, job: Job, result: Any) -> None:
        if self._timing.get_subscription_count():
            stages = (stage for stage in (*STAGES, *job.step_ms) if stage in job.stage_ms)
            values = {f"{stage}_ms": f"{job.stage_ms[stage]:.4f}" for stage in stages}
            values |= {"batch_size": str(job.batch_size), "device": job.device}
            status = Status(0, self._status_names[job.camera], "", job.device, values)
            self._timing.publish(write_diagnostics(job.header, [status]))
        if self._pictures[job.camera].get_subscription_count():
            if job.frame.lease:
                job.frame.lease.hold()
            self._painter.put(job.camera, job)

    def _paint(self, job: Job) -> None:
        picture = job.model.task.draw(job.frame, job.result)
        send_image(self._pictures[job.camera], as_image(job.header, picture))

    def close(self) -> None:
        self._painter.close()
        results = (publisher for camera in self._results for publisher in camera)
        for publisher in (*results, *self._pictures, self._timing, self._labels):
            self._node.destroy_publisher(publisher)


def _release(job: Job) -> None:
    if job.frame.lease:
        job.frame.lease.release()
