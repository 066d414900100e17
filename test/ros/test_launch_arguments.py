"""What launch files say about their arguments, and how two of them are kept apart."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.encodings import encode
from support.models import scene

from trt_infer_ros.storage import share_dir

pytestmark = pytest.mark.ros

SCENE = encode(scene(320, 240, red=(10, 10, 90, 90), blue=(200, 100, 300, 200)), "bgr8")
LAUNCH = "-m", "trt_infer_ros.ros.launch_file"
TWO_INCLUDES = """
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch_ros.actions import PushRosNamespace

def generate_launch_description():
    first = {{"node_name": "first", "classes": "red", "detection_topics": "first"}}
    second = {{"node_name": "second", "params_file": "{file}", "detection_topics": "second"}}
    return LaunchDescription([
        DeclareLaunchArgument("model", default_value="{model}"),
        PushRosNamespace("{namespace}"),
        IncludeLaunchDescription("{launch}", launch_arguments=first.items()),
        IncludeLaunchDescription("{launch}", launch_arguments=second.items()),
    ])
"""
IN_A_GROUP = """
from launch import LaunchDescription
from launch.actions import GroupAction, IncludeLaunchDescription
from launch_ros.actions import PushRosNamespace, SetRemap

def generate_launch_description():
    scope = [PushRosNamespace("{namespace}"), SetRemap("image", "front")]
    return LaunchDescription([GroupAction([*scope, IncludeLaunchDescription("{launch}")])])
"""


def labels(peer, *topic, **options):
    return [found.label for found in peer.detect(SCENE, *topic, **options)]


def test_an_argument_that_beats_the_params_file_is_named_with_both_values(
    peer, colour_model, tmp_path
):
    file, parent = tmp_path / "params.yaml", tmp_path / "parent.launch.py"
    file.write_text(
        f"{peer.namespace}/second:\n  ros__parameters:\n    model: other.onnx\n"
        "    classes: [green, blue]\n    score_threshold: 0.50\n    detection_topics: [second]\n"
        "/camera:\n  ros__parameters:\n    device: /dev/video0\n"
    )
    names = {"file": file, "model": colour_model, "namespace": peer.namespace}
    parent.write_text(TWO_INCLUDES.format(launch=share_dir() / "launch/gpu.launch.py", **names))
    peer.run(*LAUNCH, parent, "device:=cpu", "score_threshold:=.5")
    assert labels(peer, results="second") == ["red"]
    assert re.findall(r"\[WARNING].* the launch argument (.*) wins over '(.*)' in", peer.log) == [
        (f"model:={colour_model}", "model: other.onnx"),
        ("classes:=red", "classes: [green, blue]"),
    ]
    assert "device:=cpu wins over 'device: gpu' in the gpu preset" in peer.log


def test_the_example_keeps_two_detectors_apart(peer, colour_model, tmp_path):
    colours = {"front": "red", "rear": "blue"}
    for side, colour in colours.items():
        (tmp_path / f"{side}.yaml").write_text(
            f"/{side}/trt_infer:\n  ros__parameters:\n    model: {colour_model}\n    device: cpu\n"
            f"    classes: {colour}\n    image_topics: {peer.namespace}/{side}\n"
        )
    example = Path(__file__).parents[2] / "examples/two_detectors.launch.py"
    files = [f"{side}_params:={tmp_path / side}.yaml" for side in colours]
    peer.run(*LAUNCH, example, *files, "model:=robot.urdf", "device:=/dev/video0")
    for side, colour in colours.items():
        assert labels(peer, side) == [colour]
    assert "wins over" not in peer.log


def test_a_respawned_node_keeps_its_group_s_namespace_and_remappings(peer, colour_model, tmp_path):
    parent, file = tmp_path / "parent.launch.py", share_dir() / "launch/cpu.launch.py"
    parent.write_text(IN_A_GROUP.format(namespace=peer.namespace, launch=file))
    launch = peer.run(*LAUNCH, parent, f"model:={colour_model}", "respawn:=true")
    peer.wait(lambda: "ready:" in peer.log)
    psutil.Process(launch.pid).children()[0].kill()
    peer.wait(lambda: peer.log.count("ready:") == 2)
    assert peer.log.count(f"ready: {peer.namespace}/front -> ") == 2


def test_another_detector_s_arguments_are_answered_with_ours(peer):
    ours = {
        "threshold": "score_threshold",
        "max_det": "max_detections",
        "nms_threshold": "iou_threshold",
        "dla_core": "device",
        "onnx-file": "model",
        "use_3d": "depth_topics",
    }
    peer.launch("cpu", precision="fp8", augment=1, **dict.fromkeys(ours, 1)).wait(60)
    assert dict(re.findall(r"'(.*)' is ignored. Did you mean '(.*)'\?", peer.log)) == ours
    assert "'augment' is ignored. augment is a setting of yolo_ros" in peer.log
    assert peer.launch("replay", bag="bag", threshold=0.9).wait(60) != 0
    assert "no argument 'threshold'. Did you mean 'score_threshold'?" in peer.log


@pytest.fixture(params=["ros2 launch", "our own"])
def show_args(request):
    command, environment = LAUNCH, dict(os.environ)
    if request.param == "ros2 launch":
        verb = request.getfixturevalue("samples") / "ros2launch"
        if not verb.is_dir():
            pytest.skip("the samples lack the launch verb")
        command = "-c", "from ros2cli.cli import main; main()", "launch"
        environment["PYTHONPATH"] += f"{os.pathsep}{verb}"

    def show_args(name):
        words = sys.executable, *command, share_dir() / f"launch/{name}.launch.py", "--show-args"
        text = subprocess.check_output(words, env=environment, text=True)
        _, *parts = re.split(r"^(?:    ')?([\w.]+)(?:':)?$", text, flags=re.M)
        found = (re.findall(r"\(default: (.*)\)", part) for part in parts[1::2])
        return dict(zip(parts[::2], found, strict=True))

    return show_args


@pytest.mark.parametrize(
    ("name", "some"),
    [
        ("orin_dla", {"dla_core": "0", "device": "dla:0", "node_name": "trt_infer"}),
        ("orin_dla", {"respawn": "true", "camera_retry": "true"}),
        ("orin_gpu", {"respawn": "true", "camera_retry": "true"}),
        ("orin_all", {"respawn": "true", "camera_retry": "true"}),
        ("gpu", {"respawn": "false", "camera_retry": "false"}),
        ("replay", {"max_loss": "0.01", "device": "auto", "max_detections": "300"}),
    ],
)
def test_show_args_gives_each_argument_its_one_real_default(show_args, name, some):
    defaults = show_args(name)
    assert {key: defaults[key] for key in some} == {key: [value] for key, value in some.items()}
    assert not defaults.pop("bag", [])
    assert len(defaults) > 40
    assert all(len(each) == 1 and each != ["''"] for each in defaults.values())
