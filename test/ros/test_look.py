"""A real node that is asked what it sees."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import CameraInfo, Image
from std_srvs.srv import SetBool, Trigger
from support.encodings import encode
from support.models import scene
from support.rgbd import camera_info, flat
from support.ros import image_message

from trt_infer_ros.images.region import Region
from trt_infer_ros.ros.node.model_health import ModelHealth
from trt_infer_ros.telemetry.stats import Arrivals, CameraStats
from trt_infer_ros.transport.messages.arrays import write_array
from trt_infer_ros.transport.messages.cdr import Header

pytestmark = pytest.mark.ros

LATCHED = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
RED = scene(160, 120, red=(20, 20, 80, 80))
BLUE = scene(160, 120, blue=(60, 20, 140, 80))
NOISE = np.random.default_rng(0)


class Robot:
    """Its cameras publish whether or not anything subscribes, as real ones do."""

    def __init__(self, peer):
        self.peer = peer
        self.publishers = {}
        replies = QoSProfile(depth=100)  # it stands for many callers
        self.client = peer.node.create_client(Trigger, "trt_infer/look", qos_profile=replies)
        peer.wait(lambda: "ready:" in peer.log and self.client.service_is_ready())
        peer.spin(0.3)

    def publish(self, topic, message):
        if topic not in self.publishers:
            self.publishers[topic] = self.peer.node.create_publisher(type(message), topic, 5)
        self.publishers[topic].publish(message)

    def show(self, topic, picture):
        noisy = picture ^ NOISE.integers(0, 2, picture.shape, np.uint8)
        message = image_message(encode(noisy, "bgr8"), "cam")
        self.publish(topic, message)
        return message.header

    def ask(self):
        return self.client.call_async(Trigger.Request())

    def reply(self, future, send=lambda: None):
        def is_answered():
            send()
            self.peer.spin(0.03)
            return future.done()

        self.peer.wait(is_answered)
        return future.result().success, json.loads(future.result().message)

    def look(self, **pictures):
        return self.reply(self.ask(), lambda: [self.show(*each) for each in pictures.items()])


def labels(line):
    return [each["label"] for each in line["detections"]]


def test_look_and_enable_with_two_models_and_two_cameras(peer, colour_model):
    own = {"b.image_topics": "rear", "stale_timeout_s": 600, "look_timeout_s": 100}
    peer.start_node(model=colour_model, models="a,b", image_topics="front,rear", **own)
    robot = Robot(peer)
    success, lines = robot.look(front=RED, rear=BLUE)
    assert success, lines
    seen = [(each["model"], each["topic"].split("/")[-1], *labels(each)) for each in lines]
    assert seen == [("a", "front", "red"), ("a", "rear", "blue"), ("b", "rear", "blue")]
    assert {"frame", "time_ns", "stamp_ns", "width", "height"} < lines[0].keys()

    peer.spin(0.3)
    callers = [robot.ask() for _ in range(15)]
    assert peer.set("a.score_threshold", 0.3).successful  # while they all wait
    assert not any(each.done() for each in callers)
    robot.look(front=BLUE, rear=RED)
    for caller in callers:
        assert labels(robot.reply(caller)[1][0]) == ["blue"]

    peer.spin(0.3)
    success, lines = robot.look(front=RED, rear=np.zeros_like(RED))
    assert not success and [each["health"] for each in lines] == ["ok", "dark", "dark"]

    assert peer.call(SetBool, "rear/enable", data=False).success
    success, lines = robot.look(front=RED)
    assert success and [each["health"] for each in lines] == ["ok", "disabled", "disabled"]
    assert peer.call(SetBool, "front/enable", data=False).success
    assert not robot.look()[0]
    assert peer.call(SetBool, "rear/enable", data=True).success
    assert [each["health"] for each in robot.look(rear=RED)[1]] == ["disabled", "ok", "ok"]

    peer.spin(0.3)
    waiting = robot.ask()
    stop = Transition(label="deactivate")
    assert peer.call(ChangeState, "trt_infer/change_state", transition=stop).success
    success, lines = robot.reply(waiting)
    assert not success and lines[-1]["health"] == "idle"
    assert "Traceback" not in peer.log


def test_on_demand_reads_a_depth_camera_only_for_a_look(peer, colour_model):
    peer.start_node(model=colour_model, on_demand=True, depth_topics="depth", look_timeout_s=100)
    robot = Robot(peer)
    healths = peer.listen(DiagnosticStatus, "image/health", LATCHED)
    info = deserialize_message(camera_info((100, 100, 79.5, 59.5), size=(160, 120)), CameraInfo)

    def send(metres):
        depth = deserialize_message(write_array(Header(), flat(metres, shape=(120, 160))), Image)
        depth.header = robot.show("image", RED)
        robot.publish("depth", depth)
        robot.publish("camera_info", info)

    def rests():
        is_read = any(each.get_subscription_count() for each in robot.publishers.values())
        return healths and "on_demand" in healths[-1].message and not is_read

    for metres in (2.0, 3.0):
        peer.wait(rests)
        send(9.0)
        peer.spin(0.1)
        success, (line,) = robot.reply(robot.ask(), lambda metres=metres: send(metres))
        assert success, line
        assert line["detections_3d"][0]["centre"][2] == pytest.approx(metres, abs=0.6)
    peer.wait(rests)

    assert peer.set("look_timeout_s", 0.2).successful
    success, (line,) = robot.look()
    assert not success and line["health"] == "no_frames" and "detections" not in line
    assert "look_timeout_s" in line["health_message"]
    assert not peer.set("look_timeout_s", -1.0).successful

    assert peer.set("look_timeout_s", 100.0).successful
    success, (line,) = robot.look(image=RED)
    assert not success and line["health"] == "no_depth" and labels(line) == ["red"]


def test_the_picture_that_a_look_waits_for_is_judged():
    lane = SimpleNamespace(stats={0: CameraStats(Arrivals("image"))})
    health = ModelHealth(lane, lambda: None)
    health.watch({0}, active=True)
    pictures = health.watches[0].pictures
    black = Region.whole(encode(RED * 0, "bgr8"))
    health.note_result(0, Region.whole(encode(RED, "bgr8")), 0, 0, False)
    health.note_result(0, black, 0.01, 0.01, False)
    assert not pictures.trouble
    health.examine_next(0)
    health.note_result(0, black, 0.02, 0.02, False)
    assert pictures.trouble.word == "dark"
