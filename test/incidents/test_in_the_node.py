"""A real node records an incident, and the replay judges it."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CameraInfo, Image
from std_srvs.srv import Trigger
from support import rgbd
from support.encodings import encode
from support.models import scene
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection3DArray

from trt_infer_ros.bags import Bag
from trt_infer_ros.incidents.incident_bag import open_bag
from trt_infer_ros.replay.incident import IncidentResults, add_missing_answers
from trt_infer_ros.replay.launched_detector import LaunchedDetector
from trt_infer_ros.replay.recording import FrameLog, Recording
from trt_infer_ros.ros.node.box_output import RosBoxOutput
from trt_infer_ros.ros.node.recording import Recording as NodeRecording
from trt_infer_ros.transport.messages.arrays import write_array
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_image

pytestmark = pytest.mark.ros

RED = (16, 16, 80, 96)
SIZE = (160, 160)


def test_a_node_records_on_request_and_a_copy_of_the_folder_replays(peer, tiny_model, tmp_path):
    peer.start_node(
        model=tiny_model,
        depth_topics="[depth]",
        target_frame="map",
        classes="[red]",
        record_dir=tmp_path / "incidents",
        record_on="class=green",
        record_seconds=1,
    )
    located = peer.listen(Detection3DArray, "image/detections_3d")
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    mount = ("base", "cam", (0, 0, 1), rgbd.OPTICAL)
    peer.camera("/tf_static", TFMessage, latched).publish(rgbd.tf_message(mount))
    picture = encode(scene(*SIZE, red=RED, blue=(0, 100, 80, 150)), "rgb8")
    info = rgbd.camera_info(k=(160, 160, 80, 80), size=SIZE)

    def send():
        header = Header.at(time.time_ns(), b"cam")
        link = ("map", "base", (1, 0, 0), rgbd.STRAIGHT)
        peer.camera("/tf", TFMessage).publish(rgbd.tf_message(link, stamp_ns=header.stamp_ns))
        peer.camera("camera_info", CameraInfo).publish(info)
        peer.camera("depth", Image).publish(write_array(header, np.full(SIZE, 2, np.float32)))
        peer.camera().publish(write_image(header, picture))
        peer.spin(0.15)

    client = peer.node.create_client(Trigger, "trt_infer/record")
    peer.wait(lambda: send() or (len(located) > 8 and client.service_is_ready()))
    future = client.call_async(Trigger.Request())
    peer.wait(lambda: send() or future.done())
    assert future.result().success
    folder = Path(future.result().message)
    peer.wait(lambda: send() or folder.exists())

    with Bag(folder / "bag") as bag:
        names = {name.removeprefix(peer.namespace) for name in bag.topics}
    assert names == {
        *("/image", "/image/compressed", "/image/detections", "/image/detections_3d"),
        *("/depth", "/camera_info", "/tf", "/tf_static"),
    }
    copied = shutil.copytree(folder, tmp_path / "regression")
    lenient = "--max-slip-ms", "1000", "--max-loss", "0.5"
    command = [sys.executable, "-m", "trt_infer_ros", "replay", copied, "--json", *lenient]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    checks = {each["key"]: each for each in json.loads(done.stdout)["checks"]}
    assert checks["incident_detections"]["compared_frames"] == 1
    assert checks["loss_3d"]["passed"]


def test_only_exact_frames_decide_a_replay(make_rig):
    rig = make_rig(record_on="class=red", classes="red")
    for boxes in ({}, {"red": RED}, {}):
        rig.send(**boxes)
    ((folder, _),) = rig.close()
    with open_bag(folder) as bag:
        recorded = IncidentResults(bag)

    def run(detections):
        log = FrameLog("/cam", 3)
        log.detections = detections
        log.answered = len(detections)
        return Recording([log])

    def verdict(recording):
        (check,), _ = recorded.compare(recording, 0.25, 0.0)
        return check

    red = ["red", 0.9, *RED]
    assert verdict(run({0: [red], 1: [red], 2: []})).passed
    changed = verdict(run({0: [], 1: [], 2: []}))
    assert not changed.passed and "in frame 1, 'red' (0.90)" in changed.message
    dropped = run({0: [], 2: []})
    assert recorded.lacks_exact_frames(dropped) and not verdict(dropped).passed
    add_missing_answers(dropped, run({1: [red]}))
    assert verdict(dropped).passed


def test_a_replay_of_the_robots_file_records_nothing_among_its_incidents(tmp_path):
    file = tmp_path / "robot.yaml"
    file.write_text("/**: {ros__parameters: {record_dir: /data/incidents, tracking: true}}")
    assert LaunchedDetector(params_file=file).settings.keys() & {"record_dir", "tracking"} == {
        "tracking"
    }


def test_the_direct_way_makes_a_job_of_each_frame_only_for_the_recorder():
    handle = SimpleNamespace(publish_raw=None)
    writer = SimpleNamespace(from_records=None)
    health = SimpleNamespace(watches={})
    output = RosBoxOutput(0, writer, SimpleNamespace(handle=handle), [], health)
    assert not output.needs_job(0.0, 0.001, False)
    output.is_recorded = True
    assert output.needs_job(0.0, 0.001, False)


def test_a_request_without_record_dir_says_how_to_turn_it_on(peer):
    NodeRecording(peer.node, None, [], None)
    reply = peer.call(Trigger, "peer/record")
    assert not reply.success and "record_dir" in reply.message
