"""The manual's own commands for a robot, from a clean clone to an answer from the DLA."""

import re

import pytest
from support.checkout import ROOT
from support.deploy import Deployment
from support.encodings import encode
from support.models import assert_finds, scene

from trt_infer_ros.building.tensorrt.plan import Plan
from trt_infer_ros.images.files import PHOTOS, read_picture

pytestmark = [pytest.mark.ros, pytest.mark.timeout(1800)]

CAMERA = "/camera/image_raw"
BOXES = {"red": (32, 64, 208, 176)}


def commands(page, section):
    text = (ROOT / page).read_text().partition(f"{section}\n")[2].partition("\n## ")[0]
    return re.findall(r"^    (.+)", text, re.MULTILINE)


def start(robot, peer, *lines):
    peer.execute(robot.command(*lines), cwd=robot.clone, env=robot.environment)
    peer.wait(lambda: "ready:" in peer.log, timeout=1500)


@pytest.mark.hub
def test_the_readme_s_command_builds_and_caches_a_dla_engine(robot, peer):
    lines = commands("README.md", "# trt_infer_ros")
    (line,) = (each for each in lines if "orin_dla" in each and "image_topics" in each)
    robot.add_jetpack()
    start(robot, peer, line)
    found = peer.detect(encode(read_picture(PHOTOS / "coffee.jpg"), "bgr8"), CAMERA)
    assert {each.label for each in found} >= {"cup", "spoon"}
    (engine,) = robot.engines.glob("*.engine")
    record = Plan.read(engine).record
    assert (record["tensorrt"], record["precision"], record["plain"]) == ("10.3.0", "int8", False)
    assert len(record["placement"]["dla_subgraphs"]) == 1
    assert "bindings zero-copy" in peer.log and "Traceback" not in peer.log
    # NVRTC 12.6 has compiled the kernels for an Orin. The driver is the first to refuse them.
    assert "CUDA_ERROR_NO_BINARY_FOR_GPU" in peer.log
    versions = "import cv2, numpy, pip; print(cv2.__version__, numpy.__version__, pip.__version__)"
    assert robot.run(f"scripts/run python -c '{versions}'").split() == ["4.5.4", "1.21.6", "22.0.2"]
    assert "TensorRT 10.3.0, CUDA 12.6, NVRTC 12.6" in robot.run("scripts/run trt-infer doctor")


@pytest.mark.parametrize("section", ["## With pip", "## With colcon"])
def test_each_way_of_installing_launches_on_the_dla(robot, peer, colour_model, section):
    # rosdep would ask apt for what the robot already has.
    lines = [each for each in commands("docs/installing.md", section) if "rosdep" not in each]
    launch = f"ros2 launch trt_infer_ros orin_dla.launch.py image_topics:={CAMERA}"
    robot.add_jetpack()
    start(robot, peer, "cd", *lines, "cd /", f"{launch} model:={colour_model}")
    assert_finds(peer.detect(encode(scene(640, 480, **BOXES), "rgb8"), CAMERA), BOXES)
    assert re.search("dla:0: DLA subgraphs: [1-9]", peer.log) and "Traceback" not in peer.log


def test_the_jetson_s_image_launches_on_the_dla(robot, peer, colour_model):
    robot.add_jetpack()
    deployment = Deployment(robot.home / "root", robot.clone)
    deployment.add_ros("humble", f". {robot.setup}")
    topic = f"{peer.namespace}/image"
    deployment.add_parameters(model=str(colour_model), device="dla:0", image_topics=topic)
    # The stand-in for TensorRT finds NVIDIA's bindings there, whatever the image's HOME.
    environment = robot.environment | {"XDG_CACHE_HOME": str(robot.home / ".cache")}
    image = deployment.build("jetpack6.Dockerfile", environment)
    image.start(peer)
    assert_finds(peer.detect(encode(scene(640, 480, **BOXES), "rgb8")), BOXES)
    assert re.search("dla:0: DLA subgraphs: [1-9]", peer.log)
    image.stop(peer)


def test_a_failed_install_shows_which_versions_conflict(robot):
    constraints = robot.home / "constraints.txt"
    constraints.write_text("filelock==3.12.0\nfilelock==3.13.0\n")
    robot.environment |= {"PIP_CONSTRAINT": str(constraints), "XDG_CACHE_HOME": str(robot.home)}
    said = robot.run("scripts/run true", status=2)
    assert "The conflict is caused by" in said and "filelock==3.12.0" in said
    assert "Check the network" not in said


def test_the_dla_path_works_with_the_robot_s_versions_and_tensorrt_8_6(robot):
    tests = "test/backends/test_{dla,stand_in}.py test/images test/messages"
    said = robot.run(f"scripts/run pytest -q -m 'not hub and not gpu' {tests}")
    assert "NVIDIA's bindings cannot be had" not in said and "cuda.bindings" not in said


def test_the_core_works_with_no_extras(robot):
    robot.run(
        "python3 -m venv --system-site-packages ~/bare",
        "~/bare/bin/pip install . 'numpy~=1.21.5' 'pytest>=7,<9.1' pytest-timeout hypothesis",
    )
    extras = "onnxruntime", "cuda", "mcap", "zstandard", "matplotlib"
    for name in extras:
        robot.run(f"~/bare/bin/python -c 'import {name}'", status=1)
    tests = (
        "test/{settings,health,messages,models/test_labels.py,test_storage.py,test_structure.py}"
    )
    said = robot.run(f"~/bare/bin/python -m pytest -q {tests}")
    assert int(re.search(r"(\d+) passed", said)[1]) > 200
    said = robot.run("~/bare/bin/trt-infer detect README.md --device cpu", status=2)
    assert "bare/bin/python -m pip install onnxruntime" in said.replace("python3", "python")


def test_kilted_has_the_fast_take_the_count_of_missed_frames_the_profile_and_share(make_robot):
    chosen = "test/ros/test_{take,launch}.py test/share/test_{library,with_the_node}.py"
    chosen += " -k 'take or profile or library and not sanitiser or second_publisher'"
    said = make_robot("kilted").run(f"scripts/run pytest -q {chosen}")
    assert "skipped" not in said
