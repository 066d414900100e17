"""The x86-64 image's commands and the systemd unit. test/rehearsal has the Jetson's image."""

import os
import shlex
import shutil
import site
import subprocess
import sys
from importlib.util import find_spec

import psutil
import pytest
from support.deploy import UNIT, Deployment
from support.encodings import encode
from support.installed import without_this_checkout
from support.models import assert_finds, scene

pytestmark = pytest.mark.ros

BOXES = {"red": (32, 64, 208, 176)}
SCENE = encode(scene(640, 480, **BOXES), "rgb8")
OF_ROS = "AMENT_PREFIX_PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "ROS_DISTRO"


@pytest.fixture
def deployment(tmp_path):
    return Deployment.of_this_checkout(tmp_path / "root")


def add_this_ros(deployment, more_python):
    """Returns an environment that has no ROS until its setup.bash is sourced."""
    environment = without_this_checkout()
    # With this Python's packages in sight, pip has none to fetch.
    packages = os.pathsep.join(site.getsitepackages())
    environment["PYTHONPATH"] = os.pathsep.join([environment["PYTHONPATH"], packages, *more_python])
    programs = deployment.root / "bin"
    programs.mkdir()
    ros2 = "from ros2cli.cli import main\nraise SystemExit(main())"
    (programs / "ros2").write_text(f"#!{sys.executable}\n{ros2}\n")
    (programs / "ros2").chmod(0o755)
    setup = [f"export {name}={shlex.quote(environment.pop(name, ''))}" for name in OF_ROS]
    deployment.add_ros("jazzy", "\n".join([*setup, f"export PATH={programs}:$PATH"]))
    return environment | {"PYTHONPATH": packages}


def test_the_image_and_the_unit_run_the_node_and_stop_it(deployment, peer, colour_model, request):
    verb = [] if find_spec("ros2launch") else [request.getfixturevalue("samples") / "ros2launch"]
    environment = add_this_ros(deployment, map(str, verb))
    topic = f"{peer.namespace}/image"
    deployment.add_parameters(model=str(colour_model), device="cpu", image_topics=topic)
    image = deployment.build("x86_64.Dockerfile", environment, without=("tensorrt", "nvidia-"))
    image.start(peer)
    assert_finds(peer.detect(SCENE), BOXES)
    image.stop(peer)

    unit = deployment.unit(environment, f"namespace:={peer.namespace} detection_topics:=found")
    unit.start(peer)
    (node,) = psutil.Process(peer.processes[-1].pid).children()
    assert f"{deployment.root}/opt/trt_infer/" in " ".join(node.cmdline())
    node.kill()
    peer.wait(lambda: peer.log.count("ready:") == 3)
    assert_finds(peer.detect(SCENE, results="found"), BOXES)
    unit.stop(peer)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_finds_no_fault_in_the_unit(deployment):
    def verify():
        unit = deployment.checkout / "deploy" / UNIT.replace("@", "@robot")
        done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
        # It only warns of an unknown key, and it also checks the units that ours depends on.
        return done.returncode, [line for line in done.stderr.splitlines() if "trt-infer" in line]

    _, (fault,) = verify()
    assert "with-ros is not executable" in fault
    program = deployment.root / "opt/trt_infer/bin/with-ros"
    program.parent.mkdir(parents=True)
    program.touch(0o755)
    assert verify() == (0, [])


@pytest.mark.parametrize(
    ("words", "cause"), [([], "extras are missing"), (["foxy", "cpu"], "there is no ROS 2 in")]
)
def test_the_installer_refuses_before_it_writes(deployment, words, cause):
    install = deployment.checkout / "deploy/install"
    done = subprocess.run([install, *words], capture_output=True, text=True)
    first, _fix = done.stderr.splitlines()
    assert done.returncode == 2 and cause in first
    assert not (deployment.root / "opt").exists()
