"""An object whose velocity is unknown is never shown as standing still."""

import numpy as np
import pytest
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import PointCloud2
from visualization_msgs.msg import MarkerArray

from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.object_markers import write_markers
from trt_infer_ros.transport.messages.objects import FusedObject, ObjectList, write_velocities

pytestmark = pytest.mark.ros

PERSON = FusedObject(1, 0, "person", 0.9, None, np.ones(3), np.ones(3), 0.0, np.full(3, np.nan))
LIST = ObjectList(Header(), [PERSON])


def test_its_cloud_is_not_dense():
    cloud = deserialize_message(write_velocities(LIST), PointCloud2)
    assert not cloud.is_dense
    assert np.isnan(np.frombuffer(cloud.data, "<f4")).tolist() == [False] * 3 + [True] * 3


def test_it_has_no_arrow_and_no_speed():
    _, _, label = deserialize_message(write_markers(LIST), MarkerArray).markers
    assert label.text == "person #1"
