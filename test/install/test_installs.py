"""Each way of installing, used from outside the checkout."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.checkout import ROOT, copy_checkout
from support.installed import without_this_checkout

from trt_infer_ros.images.files import PHOTOS

pytestmark = pytest.mark.ros

PIP = sys.executable, "-m", "pip", "--quiet"
ROS2 = sys.executable, "-c", "from ros2cli.cli import main; exit(main())"
ROS2_RUN = *ROS2, "run", "trt_infer_ros"
# A driver that knows nothing of this package.
DRIVER = """
import sys, time, rclpy
from sensor_msgs.msg import Image
rclpy.init(args=[])
node = rclpy.create_node("driver")
images = node.create_publisher(Image, sys.argv[1], 1)
picture = Image(width=8, height=8, step=24, encoding="rgb8", data=bytes([255, 0, 0]) * 64)
while True:
    picture.header.stamp = node.get_clock().now().to_msg()
    images.publish(picture)
    time.sleep(0.2)
"""
LOOK_AROUND = """
import importlib.metadata, json, pathlib, trt_infer_ros
from ament_index_python import get_package_share_directory
from launch.launch_description_sources import get_launch_description_from_python_launch_file as load
share = pathlib.Path(get_package_share_directory("trt_infer_ros"))
package = pathlib.Path(trt_infer_ros.__file__).resolve().parent
files = [each.relative_to(package) for each in package.rglob("*.*")]
files += [each.relative_to(share) for each in share.glob("config/*")]
files += [each.relative_to(share) for each in share.glob("launch/*.py") if load(str(each))]
versions = [trt_infer_ros.__version__, importlib.metadata.version("trt_infer_ros")]
print(json.dumps([versions, str(package), *map(str, files)]))
"""


def run(*command, cwd, environment=None):
    environment = environment or without_this_checkout()
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    return copy_checkout(tmp_path / "src/trt_infer_ros")


def check(environment, folder, source, model, peer):
    versions, package, *files = json.loads(
        run(sys.executable, "-c", LOOK_AROUND, cwd="/", environment=environment)
    )
    assert Path(package).is_relative_to(folder)
    for part, base in (("trt_infer_ros", "trt_infer_ros"), ("config", ""), ("launch", "")):
        shipped = (each for each in (source / part).rglob("*.*") if each.suffix != ".pyc")
        assert {str(each.relative_to(source / base)) for each in shipped} <= set(files)
    version = ElementTree.parse(ROOT / "package.xml").findtext("version")
    said = run(*ROS2_RUN, "trt-infer", "--version", cwd="/", environment=environment)
    assert versions == [version, version] and said == f"trt-infer {version}\n"
    camera = *ROS2_RUN, "camera_node", PHOTOS, "--topic=/installed/image"
    run(*camera, cwd="/", environment=environment)
    for header in source.glob("include/trt_infer_ros/*.hpp"):
        installed = set(folder.rglob(f"include/trt_infer_ros/{header.name}")) - {header}
        assert installed
    check_share_node_and_top(environment, folder, model, peer)
    flags = f"--model={model}", "--device=cpu", f"--output={folder}/demo", "--json"
    said = run(*ROS2_RUN, "trt-infer", "demo", *flags, cwd="/", environment=environment)
    assert json.loads(said)["frames"] == len(list(PHOTOS.glob("*.jpg")))
    process = "process", PHOTOS, *flags[:2], f"--output={folder}/found.jsonl"
    run(*ROS2_RUN, "trt-infer", *process, cwd="/", environment=environment)
    assert len((folder / "found.jsonl").read_text().splitlines()) == json.loads(said)["frames"]


def check_share_node_and_top(environment, folder, model, peer):
    elsewhere = {"cwd": "/", "env": environment}
    topic = f"{peer.namespace}/image"
    share = *ROS2_RUN, "trt-infer", "share", f"--cache-dir={folder}/cache", "--"
    peer.execute([*share, sys.executable, "-c", DRIVER, topic], **elsewhere)
    node = *ROS2_RUN, "inference_node", f"--model={model}", "--device=cpu"
    peer.execute([*node, "--ros-args", "-r", f"__ns:={peer.namespace}"], **elsewhere)
    peer.status(
        "image", lambda each: each["source"] == "shared memory" and each.number("published")
    )
    assert list(folder.glob("cache/share/libtrt_infer_share*"))

    def cameras_in_top():
        said = run(*ROS2_RUN, "trt-infer", "top", "--json", cwd="/", environment=environment)
        for node in json.loads(said)["nodes"]:
            if node["name"] == f"{peer.namespace}/trt_infer" and node["models"]:
                return [camera["topic"] for camera in node["models"][0]["cameras"]]
        return []

    assert peer.wait(cameras_in_top) == [topic]


@pytest.mark.skipif(not find_spec("colcon_ros"), reason="colcon is not installed")
@pytest.mark.parametrize("flags", [[], ["--symlink-install"]], ids=["plain", "symlinks"])
def test_colcon(tmp_path, source, colour_model, peer, flags):
    colcon = sys.executable, "-m", "colcon"
    run(*colcon, "build", *flags, cwd=tmp_path)
    sourced = run("sh", "-c", ". install/local_setup.sh && env -0", cwd=tmp_path)
    environment = dict(line.split("=", 1) for line in sourced.split("\0") if line)
    check(environment, tmp_path, source, colour_model, peer)
    some = "--return-code-on-test-failure", "--pytest-args", "test/settings"
    run(*colcon, "test", *some, cwd=tmp_path)


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_pip(tmp_path, source, colour_model, peer, way):
    alone = "--no-deps", "--no-build-isolation"
    if way == "wheel":
        run(*PIP, "wheel", *alone, source, cwd=tmp_path)
        (wanted,) = tmp_path.glob("*.whl")
    else:
        author = "-c", "user.name=test", "-c", "user.email=test@example.com"
        for words in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
            run("git", *words, cwd=source)
        wanted = f"git+{source.as_uri()}"
    prefix = tmp_path / "prefix"
    run(*PIP, "install", *alone, "--ignore-installed", "--prefix", prefix, wanted, cwd=tmp_path)
    environment = without_this_checkout()
    environment["AMENT_PREFIX_PATH"] += f"{os.pathsep}{prefix}"
    environment["PYTHONPATH"] += f"{os.pathsep}{next(prefix.rglob('*-packages'))}"
    check(environment, tmp_path, source, colour_model, peer)
