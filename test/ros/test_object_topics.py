"""The list's messages as rclpy reads them, and when they are made."""

from types import SimpleNamespace

import numpy as np
import pytest
from sensor_msgs.msg import PointCloud2
from support.driving import Drive, Person
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import Marker, MarkerArray

from trt_infer_ros.ros.node.objects import ObjectTopics
from trt_infer_ros.ros.node.outputs import Outputs
from trt_infer_ros.ros.remapping import Remapping
from trt_infer_ros.settings import Settings
from trt_infer_ros.telemetry.health.words import Health

pytestmark = pytest.mark.ros

BOXES = Drive((Person((3, 1)),)).boxes(0, 0, np.random.default_rng(1))


def test_the_list_is_made_only_for_a_subscriber_and_a_trusted_camera(peer, caplog):
    settings = Settings(class_id_format="index")
    listeners = {}
    spatial = SimpleNamespace(cameras=[0], listeners=listeners)
    outputs = Outputs(Remapping(peer.node))
    topics = ObjectTopics(outputs, SimpleNamespace(settings=settings), spatial)

    def heard(word, until):
        topics.follow({0: Health(word)})
        for listener in listeners.values():
            listener(0, BOXES)
        return until()

    topics.follow({0: Health("ok")})
    assert listeners == {}
    lists = peer.listen(Detection3DArray, "peer/objects")
    clouds = peer.listen(PointCloud2, "peer/velocities")
    markers = peer.listen(MarkerArray, "peer/markers")
    peer.wait(lambda: heard("frozen", lambda: "is frozen" in caplog.text))
    assert not lists
    peer.wait(lambda: heard("late", lambda: lists and clouds and markers))
    (found,) = lists[0].detections
    assert (found.id, found.results[0].hypothesis.class_id) == ("1", "0")
    assert found.bbox.size.z == pytest.approx(1.7, abs=0.1)
    assert (clouds[0].height, clouds[0].width, clouds[0].point_step) == (1, 1, 24)
    clear, box, label = markers[0].markers
    assert (clear.action, box.type, label.type) == (
        Marker.DELETEALL,
        Marker.CUBE,
        Marker.TEXT_VIEW_FACING,
    )
    assert box.pose == found.bbox.center and label.text == "person #1 0.0 m/s"

    topics.follow({0: Health("idle")})
    peer.wait(lambda: heard("ok", lambda: lists[-1].detections[0].id == "2"))

    for subscription in list(peer.node.subscriptions):
        peer.node.destroy_subscription(subscription)
    peer.wait(lambda: heard("ok", lambda: not listeners))
    topics.close()
