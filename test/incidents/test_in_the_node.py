"""A real node explains a spike and records it, and the replay judges it."""

import json
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo, Image
from std_srvs.srv import Trigger
from support import rgbd
from support.encodings import encode
from support.models import scene
from support.ros import STALL_S
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2DArray, Detection3DArray

from trt_infer_ros.bags import Bag
from trt_infer_ros.incidents.incident_bag import open_bag
from trt_infer_ros.replay.incident import IncidentResults, add_missing_answers
from trt_infer_ros.replay.launched_detector import LaunchedDetector
from trt_infer_ros.replay.recording import FrameLog, Recording
from trt_infer_ros.ros.node.box_output import RosBoxOutput
from trt_infer_ros.ros.node.recording import Recording as NodeRecording
from trt_infer_ros.ros.remapping import Remapping
from trt_infer_ros.telemetry.usual import FEWEST_FRAMES
from trt_infer_ros.transport.messages.arrays import write_array
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_image

pytestmark = pytest.mark.ros

RED = (16, 16, 80, 96)
SIZE = (160, 160)
CLI = [sys.executable, "-m", "trt_infer_ros"]


def test_a_spike_has_its_cause_in_top_and_in_an_incident_that_replays(peer, tiny_model, tmp_path):
    node = peer.start_node(
        model=tiny_model,
        depth_topics="[depth]",
        target_frame="map",
        classes="[red]",
        record_dir=tmp_path / "incidents",
        record_on=f"total_ms>{900 * STALL_S:.0f}",
        record_seconds=1,
    )
    answers = peer.listen(Detection2DArray, "image/detections")
    located = peer.listen(Detection3DArray, "image/detections_3d")
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    mount = ("base", "cam", (0, 0, 1), rgbd.OPTICAL)
    peer.camera("/tf_static", TFMessage, latched).publish(rgbd.tf_message(mount))
    picture = encode(scene(*SIZE, red=RED, blue=(0, 100, 80, 150)), "rgb8")
    info = rgbd.camera_info(k=(160, 160, 80, 80), size=SIZE)

    def publish():
        header = Header.at(time.time_ns(), b"cam")
        link = ("map", "base", (1, 0, 0), rgbd.STRAIGHT)
        peer.camera("/tf", TFMessage).publish(rgbd.tf_message(link, stamp_ns=header.stamp_ns))
        peer.camera("camera_info", CameraInfo).publish(info)
        peer.camera("depth", Image).publish(write_array(header, np.full(SIZE, 2, np.float32)))
        peer.camera().publish(write_image(header, picture))
        return header.stamp_ns

    def send():
        stamp_ns = publish()
        peer.spin(0.1)
        return stamp_ns

    def is_answered(stamp_ns):
        return any(Time.from_msg(each.header.stamp).nanoseconds == stamp_ns for each in answers)

    def sending_until(condition):
        return peer.wait(lambda: send() and condition())

    sending_until(lambda: len(located) > FEWEST_FRAMES + 15)  # so its usual frame is known
    peer.wait(partial(is_answered, send()))
    stamp_ns = peer.send_while_stopped(node, publish)
    peer.wait(partial(is_answered, stamp_ns))
    top = subprocess.Popen([*CLI, "top", "--json"], stdout=subprocess.PIPE)

    def the_spike(slow_frames):
        (frame,) = [each for each in slow_frames if each["stamp_ns"] == stamp_ns]
        assert (frame["cause"], frame["text"]) == ("not_scheduled", "the process was stopped")
        assert frame["total_ms"] > 1000 * STALL_S
        return frame

    def incidents_of_the_spike():
        files = tmp_path.glob("incidents/[0-9]*/incident.json")
        return [each.parent for each in files if str(stamp_ns) in each.read_text()]

    folder = sending_until(incidents_of_the_spike)[0]
    incident = json.loads((folder / "incident.json").read_text())
    exact_frames = incident["cameras"][0]["exact_frames"]
    assert the_spike(incident["slow_frames"])["frame"] in exact_frames
    assert '"slow: not_scheduled"' in (folder / "trace.json").read_text()
    with Bag(folder / "bag") as bag:
        names = {name.removeprefix(peer.namespace) for name in bag.topics}
    assert names == {
        *("/image", "/image/compressed", "/image/detections", "/image/detections_3d"),
        *("/depth", "/camera_info", "/tf", "/tf_static"),
    }

    sending_until(lambda: top.poll() is not None)
    nodes = json.loads(top.communicate()[0])["nodes"]
    (shown,) = [each for each in nodes if each["pid"] == node.pid]
    the_spike(shown["slow_frames"])
    (camera,) = shown["models"][0]["cameras"]
    assert camera["topic"] == f"{peer.namespace}/image" and camera["published_hz"] > 0
    assert 0 < camera["p50_ms"]["inference"] < camera["p50_ms"]["total"]
    assert shown["devices"][0]["memory_total_mib"] > 0

    reply = peer.call(Trigger, "trt_infer/record")
    assert reply.success
    sending_until(Path(reply.message).exists)

    copied = shutil.copytree(folder, tmp_path / "regression")
    lenient = "--max-slip-ms", "1000", "--max-loss", "0.5"
    command = [*CLI, "replay", copied, "--json", *lenient]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    checks = {each["key"]: each for each in json.loads(done.stdout)["checks"]}
    assert checks["incident_detections"]["compared_frames"] == len(exact_frames)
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
        (check,), _ = recorded.compare(recording, 0.25, 0.0, must=False)
        return check

    red = ["red", 0.9, *RED]
    assert verdict(run({0: [red], 1: [red], 2: []})).passed
    changed = verdict(run({0: [], 1: [], 2: []}))
    assert not changed.passed and "in frame 1, 'red' (0.90)" in changed.message
    dropped = run({0: [], 2: []})
    assert recorded.lacks_exact_frames(dropped) and not verdict(dropped).passed
    add_missing_answers(dropped, run({1: [red]}))
    assert verdict(dropped).passed
    other = Recording([FrameLog("/other", 3)])
    assert recorded.can_compare(dropped) and not recorded.can_compare(other)
    (check,), _ = recorded.compare(other, 0.25, 0.0, must=True)
    assert not check.passed and "no result of an exact frame of '/other'" in check.message


def test_a_replay_of_the_robots_file_records_nothing_among_its_incidents(tmp_path):
    file = tmp_path / "robot.yaml"
    file.write_text("/**: {ros__parameters: {record_dir: /data/incidents, tracking: true}}")
    assert LaunchedDetector(params_file=file).settings.keys() & {"record_dir", "tracking"} == {
        "tracking"
    }


def test_the_direct_way_makes_a_job_of_each_frame_only_for_the_recorder():
    handle = SimpleNamespace(publish_raw=None)
    writer = SimpleNamespace(from_records=None)
    output = RosBoxOutput(0, writer, SimpleNamespace(handle=handle), [], None)
    assert not output.needs_job(0.0)
    output.is_recorded = True
    assert output.needs_job(0.0)


def test_a_request_without_record_dir_says_how_to_turn_it_on(peer):
    NodeRecording(Remapping(peer.node), None, [], None)
    reply = peer.call(Trigger, "peer/record")
    assert not reply.success and "record_dir" in reply.message
