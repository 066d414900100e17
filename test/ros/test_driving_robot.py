"""A rendered robot with two cameras drives past a walker, over real ROS."""

import math

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import PointCloud2
from support.driven_robot import DrivenRobot, stamp_of
from support.driving import SCENES
from support.models import colour_yolo
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import MarkerArray

pytestmark = pytest.mark.ros

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
DRIVE = SCENES["the robot drives past a walker"]
(WALKER,) = DRIVE.people


def test_one_walker_is_one_object_until_a_lens_is_covered(peer, tmp_path):
    robot = DrivenRobot(peer, DRIVE)
    peer.start_node(model=colour_yolo(tmp_path / "red.onnx", size=(320, 320)), **robot.parameters)
    lists = peer.listen(Detection3DArray, "trt_infer/objects")
    velocities = peer.listen(PointCloud2, "trt_infer/velocities")
    markers = peer.listen(MarkerArray, "trt_infer/markers")
    left = peer.listen(Detection3DArray, "left/image/detections_3d")
    right = peer.listen(Detection3DArray, "right/image/detections_3d")
    health = peer.listen(DiagnosticStatus, "right/image/health", LATCHED)
    clouds = peer.listen(PointCloud2, "right/image/points")
    left_clouds = peer.listen(PointCloud2, "left/image/points")
    robot.run_until(lambda: lists and velocities and markers and left and right)
    robot.run_until(lambda: clouds and left_clouds)
    assert left_clouds[-1].width and not clouds[-1].width
    assert left[-1].detections and not right[-1].detections

    robot.is_moving = True
    robot.run(frames=36)
    assert right[-1].detections and not left[-1].detections
    assert {each.header.frame_id for each in lists} == {robot.world}
    assert {tuple(found.id for found in each.detections) for each in lists} == {("1",)}
    walking = [each for each in velocities if robot.time_of(each) > 1.5]
    assert len(walking) > 10
    for cloud in walking:
        point = np.frombuffer(cloud.data, "<f4")
        assert math.dist(point[:2], WALKER.at(robot.time_of(cloud))) < 0.3
        assert math.dist(point[3:], (*WALKER.velocity, 0)) < 0.15
    assert [each.ns for each in markers[-1].markers] == ["", "boxes", "labels", "velocities"]
    assert markers[-1].markers[2].text.startswith("red #1 ")
    points = np.frombuffer(clouds[-1].data, "<f4").reshape(-1, 4)
    assert clouds[-1].header.frame_id == robot.world and len(points) > 50
    assert math.dist(points[:, :2].mean(axis=0), WALKER.at(robot.time_of(clouds[-1]))) < 0.3

    # The left camera still sees an empty room, which must not pass for the whole world.
    robot.is_moving = False
    seeing = set(robot.times)
    robot.covered.add("right")
    robot.run_until(lambda: health[-1].message.startswith("dark"))
    assert not robot.hear(Detection3DArray, "trt_infer/objects", frames=5)
    assert not robot.hear(PointCloud2, "right/image/points", frames=5)
    assert {stamp_of(each) for each in clouds} <= seeing
    assert stamp_of(left_clouds[-1]) > stamp_of(clouds[-1])
    assert stamp_of(left[-1]) > stamp_of(lists[-1])
    assert all(each.detections for each in lists)
    robot.run_until(lambda: "right/image is dark" in peer.log)

    robot.covered.clear()
    heard = len(lists)
    robot.run_until(lambda: lists[heard:])
    assert len(lists[-1].detections) == 1
    robot.run_until(lambda: stamp_of(clouds[-1]) not in seeing)
    assert clouds[-1].width

    # Whoever switches a camera off knows that the list is without it.
    assert peer.set("disabled_topics", ["right/image"]).successful
    robot.run_until(lambda: not lists[-1].detections)
