"""Several models' 3D results from one camera's depth, and when they wake the executor."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from rclpy.time import Time
from support.rgbd import MIDDLE_BOX, MS, STRAIGHT, camera_info, flat, tf_message
from support.tracks import as_detections
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection3DArray

from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.region import Region
from trt_infer_ros.ros.node.depths import Depths
from trt_infer_ros.ros.node.outputs import Outputs
from trt_infer_ros.ros.node.spatial import Spatial
from trt_infer_ros.ros.node.transforms import Transforms
from trt_infer_ros.ros.remapping import Remapping
from trt_infer_ros.ros.topics import camera_topics
from trt_infer_ros.settings import Settings
from trt_infer_ros.steps.spatial import locator
from trt_infer_ros.telemetry.health.words import Health
from trt_infer_ros.transport.messages.arrays import write_array
from trt_infer_ros.transport.messages.cdr import Header

pytestmark = pytest.mark.ros

MODEL = SimpleNamespace(task=SimpleNamespace(columns=()))
GREY = Region.whole(Frame.from_array(flat(128, np.uint8)))
FRAME = "cam_optical"


class Robot:
    """Two cameras with depth. The test takes the place of the depth's and the devices' threads."""

    def __init__(self, peer, **options):
        self.node = peer.node
        self.settings = Settings(
            image_topics=("front/image", "rear/image"),
            depth_topics=("front/depth", "rear/depth"),
            shared_frames="off",
            **options,
        )
        self.remapping = Remapping(self.node, self.settings)
        self.topics = camera_topics(self.remapping, self.settings)
        self.depths = Depths(self.remapping, self.settings, lambda: None)
        self.depths.open()
        self.depths.subscribe({0, 1})
        for camera in self.depths.cameras.values():
            camera.read_info(camera.settings.info_topics.depth, camera_info(frame=FRAME))
        self.on_change = Mock()

    def add_model(self, name="", cameras=()):
        topics = self.topics
        if name:
            topics = [replace(each, image=f"{each.image}/{name}") for each in topics]
        settings = replace(self.settings, name=name, own_cameras=cameras)
        spatial = Spatial(Outputs(self.remapping), self.depths, topics, settings)
        spatial.open(MODEL, self.on_change)
        return spatial

    def depth(self, ms, metres=2):
        self.depths.cameras[1].read_depth(write_array(header(ms), flat(metres)))


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(locator, "WAIT_S", 600)


def header(ms):
    return Header.at(ms * MS, FRAME.encode())


def run(spatial, ms):
    job = SimpleNamespace(camera=1, header=header(ms), regions=[GREY], received_at=ms / 1000)
    spatial.follow_up(job, spatial(job, as_detections(MIDDLE_BOX)))


def publish_transform(peer, parent, *stamps_ms):
    publisher = peer.node.create_publisher(TFMessage, "/tf", 10)
    peer.wait(publisher.get_subscription_count)
    for ms in stamps_ms:
        publisher.publish(tf_message((parent, FRAME, (0, 0, 0), STRAIGHT), stamp_ns=ms * MS))


def test_models_share_the_subscriptions_and_have_their_own_topics_and_statuses(peer):
    robot = Robot(peer)
    people = robot.add_model("people")
    subscriptions = len(list(peer.node.subscriptions))
    pallets = robot.add_model("pallets", cameras=(1,))
    assert len(list(peer.node.subscriptions)) == subscriptions and pallets.cameras == [1]
    assert pallets.troubles(0) == [] and people.troubles(0)[0].word == "starting"
    boxes = peer.listen(Detection3DArray, "rear/image/pallets/detections_3d")
    peer.wait(lambda: peer.node.count_subscribers(f"{robot.topics[1].image}/pallets/detections_3d"))

    run(people, 1000)
    run(pallets, 1000)
    people.close()
    robot.depth(1000, 3)
    peer.wait(lambda: boxes)
    assert boxes[0].detections[0].bbox.center.position.z == pytest.approx(3)
    (status,) = pallets.statuses("cpu", [Health("ok")] * 2)
    assert status.name == f"{peer.node.get_name()}: pallets {peer.namespace}/rear/depth"
    assert (status.message, status.values["frames_located"]) == ("locating", "1")
    pallets.close()
    robot.depths.close()


def test_the_executor_wakes_only_for_a_frame_that_waits_or_a_change_of_trouble(peer, monkeypatch):
    robot = Robot(peer)
    spatial = robot.add_model()
    wake = Mock(wraps=spatial._wake.trigger)
    monkeypatch.setattr(spatial._wake, "trigger", wake)
    robot.depth(1000)
    run(spatial, 1000)
    peer.wait(lambda: robot.on_change.called)
    wake.reset_mock()
    for ms in range(1100, 1500, 100):
        robot.depth(ms)
        run(spatial, ms)
    assert not wake.called and spatial._timer.is_canceled()

    # The depth finishes a frame that waits for it. The timer is only for the frame's deadline.
    run(spatial, 1500)
    peer.wait(lambda: not spatial._timer.is_canceled())
    for ms in range(1500, 2000, 100):
        robot.depth(ms)
        run(spatial, ms + 100)
    assert wake.call_count == 1 and spatial._timer.timer_period_ns > 60e9

    robot.on_change.reset_mock()
    robot.depth(2000, metres=0)
    peer.wait(lambda: robot.on_change.called)
    assert spatial.troubles(1)[0].word == "no_depth" and spatial._timer.is_canceled()
    spatial.close()
    robot.depths.close()


def test_the_timer_finishes_a_frame_whose_transform_is_late_or_whose_depth_never_comes(
    peer, monkeypatch
):
    world = f"world{peer.namespace[1:]}"
    robot = Robot(peer, target_frame=world)
    spatial = robot.add_model()
    robot.depth(1000)
    run(spatial, 1000)
    peer.wait(lambda: not spatial._timer.is_canceled())
    publish_transform(peer, world, 1000)
    peer.wait(lambda: spatial.troubles(1) == [Health("ok")] and spatial._timer.is_canceled())

    monkeypatch.setattr(locator, "WAIT_S", 0.05)
    run(spatial, 2000)
    run(spatial, 3000)
    peer.wait(lambda: spatial.troubles(1)[0].word == "no_depth" and spatial._timer.is_canceled())
    spatial.close()
    robot.depths.close()


def test_a_slow_model_s_old_picture_is_not_taken_for_a_bag_that_starts_again(peer):
    world = f"world{peer.namespace[1:]}"
    transforms = Transforms(peer.node, world)
    publish_transform(peer, world, 1000, 4000)

    def has_transform():
        return transforms._buffer.can_transform(world, FRAME, Time(seconds=4))

    peer.wait(has_transform)
    for ms in (4000, 1000, 4000):
        assert np.allclose(transforms.lookup(header(ms), ms * MS), np.eye(4))
    # Without stamps, a transform that the slow model has just used is still fresh.
    for arrived_ms in (1000, 4100):
        assert np.allclose(transforms.lookup(header(0), arrived_ms * MS), np.eye(4))
    transforms.close()
