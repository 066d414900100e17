"""The cloud for Nav2, from a real node whose camera has no depth."""

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import TransformStamped
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, PointCloud2
from support.encodings import encode
from support.models import colour_yolo, scene
from support.nav2 import action_for, read_cloud
from support.ros import image_message
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2DArray, Detection3DArray

pytestmark = pytest.mark.ros

NEAR = scene(320, 240, red=(120, 40, 200, 200))  # its base is 1.25 m off
FAILS = scene(320, 240, red=(120, 40, 200, 200), blue=(20, 40, 80, 200))
EMPTY = np.kron(np.indices((6, 8, 3))[:2].sum(axis=0) % 2, np.full((40, 40, 1), 90)).astype("u1")


def test_the_cloud_shows_an_object_is_empty_without_one_and_stops_in_doubt(peer, tmp_path):
    base = f"base{peer.namespace[1:]}"
    frame = f"{base}_optical"
    model = colour_yolo(tmp_path / "fails_on_blue.onnx", size=(320, 320), poison=True)
    peer.start_node(model=model, ground_frame=base, target_frame=base)
    clouds = peer.listen(PointCloud2, "image/points", qos_profile_sensor_data)
    boxes = peer.listen(Detection3DArray, "image/detections_3d")
    flat = peer.listen(Detection2DArray, "image/detections")
    link = TransformStamped(child_frame_id=frame)
    link.header.frame_id = base
    link.transform.translation.z = 0.5
    turn = link.transform.rotation
    turn.x, turn.y, turn.z, turn.w = -0.5, 0.5, -0.5, 0.5
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    mounts = peer.node.create_publisher(TFMessage, "/tf_static", latched)
    mounts.publish(TFMessage(transforms=[link]))
    infos = peer.node.create_publisher(CameraInfo, "camera_info", 10)
    k = [200.0, 0.0, 159.5, 0.0, 200.0, 119.5, 0.0, 0.0, 1.0]

    def show(picture, until, *, is_frozen=False):
        def step():
            shown = picture if is_frozen else picture | np.uint8(len(flat) % 7)
            message = image_message(encode(shown, "bgr8"), frame)
            infos.publish(CameraInfo(header=message.header, width=320, height=240, k=k))
            peer.camera().publish(message)
            peer.spin(0.05)
            return until()

        peer.wait(step)

    def has_stopped():
        latest = [each.header.stamp for each in flat[-5:]]
        return clouds[-1].header.stamp not in latest

    show(NEAR, lambda: clouds and boxes)
    assert clouds[-1].header.frame_id == base and clouds[-1].header.stamp.sec > 0
    assert action_for(read_cloud(clouds[-1])) == "slowdown"
    assert boxes[-1].detections[0].bbox.center.position.x == pytest.approx(1.25, abs=0.04)
    peer.status("camera_info", lambda status: status.number("objects_on_ground") > 0)
    show(EMPTY, lambda: not len(read_cloud(clouds[-1])))
    show(EMPTY * 0, lambda: has_stopped() and "dark" in peer.log)
    show(NEAR, lambda: len(read_cloud(clouds[-1])) and not has_stopped())
    show(NEAR, lambda: has_stopped() and "frozen" in peer.log, is_frozen=True)
    show(EMPTY, lambda: not len(read_cloud(clouds[-1])))

    # A model that fails has found nothing, which must not pass for an empty scene.
    health = peer.listen(DiagnosticStatus, "image/health", latched)
    show(NEAR, lambda: len(read_cloud(clouds[-1])) and not has_stopped())
    show(FAILS, lambda: health and health[-1].message.startswith("model_failed"))
    heard = len(clouds)
    frames = iter(range(8))
    show(FAILS, lambda: next(frames) == 7)
    assert len(clouds) == heard and len(read_cloud(clouds[-1]))
    show(NEAR, lambda: clouds[heard:])
