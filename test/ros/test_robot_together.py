"""Named models in one real node, on a robot whose cameras have no depth."""

import json
import math

import pytest
from sensor_msgs.msg import PointCloud2
from std_srvs.srv import SetBool, Trigger
from support.driven_robot import DrivenRobot
from support.driving import Drive, Person
from support.models import colour_yolo
from vision_msgs.msg import Detection3DArray

pytestmark = pytest.mark.ros

PLACES = {"red": (3, 0), "green": (2.5, -2)}  # both cameras see the first


def test_the_floor_serves_each_model_s_list_points_and_look(peer, tmp_path):
    robot = DrivenRobot(peer, Drive(tuple(map(Person, PLACES.values()))))
    parameters = robot.parameters | {f"{name}.classes": name for name in PLACES}
    del parameters["depth_topics"]
    model = colour_yolo(tmp_path / "colours.onnx", size=(320, 320))
    peer.start_node(model=model, models="red,green", ground_frame=robot.world, **parameters)
    lists = {name: peer.listen(Detection3DArray, f"trt_infer/{name}/objects") for name in PLACES}
    clouds = peer.listen(PointCloud2, "right/image/green/points")
    client = peer.node.create_client(Trigger, "trt_infer/look")
    robot.run_until(lambda: all(lists.values()) and clouds and client.service_is_ready())
    assert clouds[-1].width > 50
    for name, place in PLACES.items():
        (found,) = lists[name][-1].detections
        centre = found.bbox.center.position
        assert math.dist((centre.x, centre.y), place) < 0.35

    def look():
        future = client.call_async(Trigger.Request())
        robot.run_until(future.done)
        lines = json.loads(future.result().message)
        words = {line["health"] for line in lines}
        assert words <= {"ok", "disabled", "late"}  # the drive's stamps are not the clock's
        return sorted(each["label"] for line in lines for each in line.get("detections_3d", ()))

    assert look() == ["green", "red", "red"]
    assert peer.set("on_demand", True).successful
    assert look() == ["green", "red", "red"]
    assert peer.call(SetBool, "right/image/enable", data=False).success
    assert look() == ["red"]
    assert peer.set("on_demand", False).successful
    robot.run_until(lambda: not lists["green"][-1].detections)
