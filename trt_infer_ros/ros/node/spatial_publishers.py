"""The topics of one model's 3D results."""

from collections.abc import Callable, Mapping

from rclpy.publisher import Publisher
from sensor_msgs.msg import PointCloud2
from vision_msgs.msg import Detection3DArray

from trt_infer_ros.ros.node.outputs import Outputs
from trt_infer_ros.ros.topics import CameraTopics, message_class
from trt_infer_ros.runtime.latest_only import LatestOnlyWorker
from trt_infer_ros.transport.messages.arrays import write_keypoints, write_points
from trt_infer_ros.transport.messages.spatial import Boxes3D, write_boxes

QUEUE_DEPTH = 10


class SpatialPublishers:
    """Publishes each camera's boxes. All else is made only for a subscriber."""

    def __init__(
        self,
        outputs: Outputs,
        cameras: Mapping[int, CameraTopics],
        class_id_format: str,
        can_see: Callable[[int], bool],
        *,
        has_keypoints: bool,
    ) -> None:
        self._node = outputs.node
        self._class_id_format = class_id_format
        self._can_see = can_see
        kinds = {
            "detections_3d": Detection3DArray,
            "points": PointCloud2,
            "markers": message_class("visualization_msgs/msg/MarkerArray"),
        }
        if has_keypoints:
            kinds["keypoints_3d"] = PointCloud2
        self._publishers: dict[tuple[int, str], Publisher] = {}  # by camera and name
        for camera, topics in cameras.items():
            for name, kind in kinds.items():
                names = topics.names(name)
                self._publishers[camera, name] = outputs.publisher(kind, names, QUEUE_DEPTH)
        self._drawing = LatestOnlyWorker[tuple[Publisher, Boxes3D]](
            "markers", _publish_markers, lambda _: None
        )

    def publish(self, camera: int, boxes: Boxes3D) -> None:
        """Any thread may call it."""
        class_ids = boxes.objects.names
        if self._class_id_format == "index":
            class_ids = tuple(str(index) for index in range(len(class_ids)))
        self._publishers[camera, "detections_3d"].publish(write_boxes(boxes, class_ids))
        points = self._publishers[camera, "points"]
        if boxes.cloud and points.get_subscription_count() and self._can_see(camera):
            points.publish(write_points(boxes.header, boxes.cloud()))
        if boxes.keypoints is not None:
            keypoints = self._publishers[camera, "keypoints_3d"]
            if keypoints.get_subscription_count():
                keypoints.publish(write_keypoints(boxes.header, boxes.keypoints))
        markers = self._publishers[camera, "markers"]
        if markers.get_subscription_count():
            self._drawing.put(camera, (markers, boxes))

    def close(self) -> None:
        self._drawing.close()
        for publisher in self._publishers.values():
            self._node.destroy_publisher(publisher)


def _publish_markers(work: tuple[Publisher, Boxes3D]) -> None:
    from trt_infer_ros.ros.node.markers import as_markers  # loaded only if someone subscribes

    publisher, boxes = work
    publisher.publish(as_markers(boxes))
