import os
import re
import signal
from pathlib import Path

import psutil
import pytest
from support.checkout import ROOT
from support.encodings import encode
from support.models import assert_finds, scene
from support.scripted import until

from trt_infer_ros.bags.make import make_bag
from trt_infer_ros.images.files import PHOTOS
from trt_infer_ros.ros.dds import PROFILE, large_frame_profile
from trt_infer_ros.ros.launch_description import dla_cores
from trt_infer_ros.telemetry.machine.dds import read_dds

pytestmark = pytest.mark.ros

BOXES = {"red": (30, 60, 210, 180), "green": (240, 30, 270, 90), "blue": (300, 240, 420, 390)}
SCENE = encode(scene(640, 480, **BOXES), "rgb8")


def profile_of_node(launch):
    (node,) = psutil.Process(launch.pid).children()
    return node.environ().get(PROFILE)


def large_segments(process):
    """The shared memory that Fast DDS has made because of our profile."""
    shared = [each for each in process.memory_maps() if each.path.startswith("/dev/shm/fast")]
    return [each for each in shared if each.size >= 64 << 20]


NODE_FILES = sorted({file.name.split(".")[0] for file in ROOT.glob("launch/*.py")} - {"replay"})


@pytest.mark.parametrize("name", NODE_FILES)
def test_every_launch_file_detects_and_stops_on_ctrl_c(peer, colour_model, name, request):
    """By the real verb, where there is one."""
    arguments = {"model": colour_model, "image_topics": "[left, right]"}
    arguments |= {} if name == "cpu" else {"device": "cpu"}
    if os.environ.get("TRT_INFER_SAMPLES"):
        launch = peer.ros2_launch(name, request.getfixturevalue("samples"), **arguments)
    else:
        launch = peer.launch(name, **arguments)
    assert_finds(peer.detect(SCENE, "right"), BOXES)
    os.killpg(launch.pid, signal.SIGINT)
    assert launch.wait(60) == 0
    assert "process has finished cleanly" in peer.log
    assert "Traceback" not in peer.log


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("ending", "awaited"), [(signal.SIGTERM, "ready:"), (signal.SIGKILL, "process started")]
)
def test_no_process_outlives_its_launch(peer, colour_model, ending, awaited):
    launch = peer.launch("cpu", model=colour_model, camera_source=PHOTOS, camera_loop="true")
    peer.wait(lambda: awaited in peer.log and peer.log.count("process started") == 2)
    launched = psutil.Process(launch.pid).children()
    assert len(launched) == 2
    launch.send_signal(ending)
    until(lambda: all(map(has_ended, launched)))  # although nobody has waited for the launch
    launch.wait(60)


def test_the_real_verb_runs_the_replay_s_launch_file(peer, samples, colour_model, tmp_path):
    make_bag(PHOTOS, bag := tmp_path / "bag", frames=4, hz=2)
    launch = peer.ros2_launch(
        "replay", samples, bag=bag, model=colour_model, device="cpu", max_loss=0.5
    )
    assert launch.wait(120) == 0, peer.log


@pytest.mark.parametrize("key", ["/**", "/**/trt_infer", "{namespace}/trt_infer"])
def test_arguments_win_over_the_params_file_which_wins_over_the_preset(
    peer, colour_model, tmp_path, key
):
    file = tmp_path / "params.yaml"
    file.write_text(
        f"{key.format(namespace=peer.namespace)}:\n  ros__parameters:\n    device: cpu\n"
        f"    model: {colour_model}\n    classes: [green, blue]\n    score_threshold: 0.99\n"
    )
    peer.launch("gpu", params_file=file, score_threshold=0.75, use_sim_time="true")
    assert_finds(peer.detect(SCENE), {"green": BOXES["green"]})


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("cpu", {"model": "missing.onnx"}, "neither a file nor a built-in"),
        ("cpu", {"params_file": "missing.yaml"}, "missing.yaml does not exist"),
        ("cpu", {"precision": "fp8"}, "Use one of auto, fp32, fp16, int8"),
        ("orin_dla", {"dla_core": "2"}, "Use 0, 1 or both"),
        ("orin_dla", {"dla_core": "1"}, "device 'dla:1' is not available"),
        ("orin_dla", {}, "not a Jetson"),
        ("gpu", {}, "device:=cpu"),
    ],
)
@pytest.mark.usefixtures("no_gpu")
def test_a_bad_set_up_fails_the_launch_with_its_cause(peer, name, arguments, message):
    assert peer.launch(name, **arguments).wait(60) != 0
    assert message in peer.log
    assert "Traceback" not in peer.log


def test_a_misspelt_argument_is_a_warning(peer):
    peer.launch("orin_dla", image_topic="a", dla_cor=1, rviz="true", precision="fp8").wait(60)
    warned = re.findall(r"\[WARNING] \[trt_infer]: '(.*)' is ignored. .* '(.*)'", peer.log)
    assert dict(warned) == {"image_topic": "image_topics", "dla_cor": "dla_core"}


def test_both_dla_cores():
    assert dla_cores({"dla_core": "both"}) == {"device": "dla:0,dla:1"}


def test_the_profile_is_applied_and_still_talks_to_default_nodes(peer, colour_model):
    plain = {name: value for name, value in os.environ.items() if name != PROFILE}
    launch = peer.launch("cpu", model=colour_model, env=plain)
    peer.detect(SCENE)
    assert Path(profile_of_node(launch)).name == "fastdds_large_frames_localhost.xml"
    assert "deprecated" not in peer.log
    if "cyclonedds" not in os.environ.get("RMW_IMPLEMENTATION", ""):
        assert large_segments(psutil.Process(launch.pid).children()[0])
    default_node = f"""
import rclpy
from sensor_msgs.msg import Image
from vision_msgs.msg import Detection2DArray
rclpy.init()
node = rclpy.create_node("plain", namespace="{peer.namespace}")
camera = node.create_publisher(Image, "image", 1)
frame = Image(width=2, height=2, step=2, encoding="mono8", data=bytes(4))
node.create_timer(0.1, lambda: camera.publish(frame))
node.create_subscription(Detection2DArray, "image/detections", lambda _: exit(0), 1)
rclpy.spin(node)
"""
    assert peer.run("-c", default_node, env=plain).wait(60) == 0


def test_a_profile_of_the_user_s_own_is_kept(peer, colour_model, tmp_path):
    own = tmp_path / "own.xml"
    own.write_text(Path(os.environ[PROFILE]).read_text())
    launch = peer.launch("cpu", model=colour_model, env=os.environ | {PROFILE: str(own)})
    peer.detect(SCENE)
    assert profile_of_node(launch) == str(own)


@pytest.mark.parametrize(
    ("environment", "file"),
    [
        ({}, "fastdds_large_frames.xml"),
        ({"ROS_LOCALHOST_ONLY": "1"}, "fastdds_large_frames_localhost.xml"),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}, "fastdds_large_frames_localhost.xml"),
        (
            {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_DISTRO": "humble"},
            "fastdds_large_frames.xml",
        ),
    ],
)
def test_the_profile_reaches_the_network_only_where_ros_does(environment, file):
    path = Path(large_frame_profile(environment)["FASTRTPS_DEFAULT_PROFILES_FILE"])
    assert path.name == file
    assert ("UDPv4" in path.read_text()) == ("localhost" not in file)


@pytest.mark.parametrize(
    ("distro", "prefix"), [("jazzy", "FASTRTPS"), ("kilted", "FASTDDS"), ("lyrical", "FASTDDS")]
)
def test_the_profile_is_named_and_read_by_each_distribution_s_own_variable(distro, prefix):
    variables = large_frame_profile({"ROS_DISTRO": distro})
    assert list(variables) == [f"{prefix}_DEFAULT_PROFILES_FILE"]
    newer = {"ROS_DISTRO": distro, "FASTDDS_DEFAULT_PROFILES_FILE": "own.xml"}
    assert large_frame_profile(newer) == (variables if distro == "jazzy" else {})
    dds = read_dds(variables | {"ROS_DISTRO": distro}, cwd=Path.cwd())
    assert (dds.segment_bytes, dds.variable) == (64 << 20, *variables)


def test_the_example_runs_beside_a_camera_driver_in_its_namespace(peer, colour_model, tmp_path):
    """The driver is absent hardware: a script that only keeps running stands in for it."""
    script = f'#!/bin/sh\necho "$LD_PRELOAD $*" > {tmp_path}/started\nexec sleep 600\n'
    driver = tmp_path / "lib/v4l2_camera/v4l2_camera_node"
    index = tmp_path / "share/ament_index/resource_index/packages/v4l2_camera"
    for file, text in ((driver, script), (index, "")):
        file.parent.mkdir(parents=True)
        file.write_text(text)
    driver.chmod(0o755)
    prefixes = f"{tmp_path}{os.pathsep}{os.environ['AMENT_PREFIX_PATH']}"
    example = Path(__file__).parents[2] / "examples/with_camera.launch.py"
    words = "trt_infer_ros.ros.launch_file", example, f"model:={colour_model}", "device:=cpu"
    peer.run("-m", *words, env=os.environ | {"AMENT_PREFIX_PATH": prefixes})
    assert_finds(peer.detect(SCENE, "/front/image_raw"), BOXES)
    started = peer.wait(lambda: "".join(map(Path.read_text, tmp_path.glob("started"))))
    assert "libtrt_infer_share" in started and "__ns:=/front" in started


def test_the_xml_example_includes_the_node_and_remaps_it(peer, colour_model):
    example = Path(__file__).parents[2] / "examples/include.launch.xml"
    peer.run(
        "-m", "trt_infer_ros.ros.launch_file", example, f"model:={colour_model}", "device:=cpu"
    )
    assert_finds(peer.detect(SCENE, "/front/image_raw", results="/front/objects"), BOXES)
    assert "score_threshold=0.4" in peer.log and "ignored" not in peer.log


def test_two_nodes_run_side_by_side(peer, colour_model):
    for name in ("red", "blue"):
        peer.launch("cpu", model=colour_model, node_name=name, classes=name, detection_topics=name)
    for name in ("red", "blue"):
        assert_finds(peer.detect(SCENE, results=name), {name: BOXES[name]})
