"""What `demo` and `replay` start stays on this machine, whatever a robot's shell has set."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.recordings import make_bag

from trt_infer_ros.errors import SetupError
from trt_infer_ros.ros.confinement import (
    choose_local_middleware,
    confine_to_this_machine,
    leave_the_domain,
)
from trt_infer_ros.telemetry.machine.dds import CYCLONE, FAST_DDS, PROFILE

ZENOH = "rmw_zenoh_cpp"
UDP = "<profiles><transport_descriptor><type>UDPv4</type></transport_descriptor></profiles>"
PEERS = '<CycloneDDS><Discovery><Peers><Peer address="127.0.0.1"/></Peers></Discovery></CycloneDDS>'


@pytest.fixture
def shell(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {"ROS_DISTRO": "jazzy", "AMENT_PREFIX_PATH": str(tmp_path)})
    return os.environ


@pytest.fixture(params=["demo", "replay"])
def words(request, tmp_path, colour_model):
    if request.param == "demo":
        own = [f"--output={tmp_path}/demo"]
    else:
        own = [make_bag(tmp_path / "bag", jpeg=False), "--max-loss=1", "--max-slip-ms=60000"]
    return "-m", "trt_infer_ros", request.param, *own, f"--model={colour_model}", "--device=cpu"


def install(*middlewares):
    index = Path("share/ament_index/resource_index/rmw_typesupport")
    index.mkdir(parents=True)
    for name in ("rmw_implementation", *middlewares):
        (index / name).touch()


@pytest.mark.ros
def test_no_process_loads_zenoh(words, tmp_path):
    """This one is an empty file, so a process that loads it ends."""
    (tmp_path / f"lib{ZENOH}.so").touch()
    libraries = os.pathsep.join([str(tmp_path), os.environ.get("LD_LIBRARY_PATH", "/usr/lib")])
    robot = os.environ | {"RMW_IMPLEMENTATION": ZENOH, "LD_LIBRARY_PATH": libraries}
    done = subprocess.run([sys.executable, *words], env=robot, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"{ZENOH} cannot be kept on this machine" in done.stderr


@pytest.mark.ros
def test_a_robot_s_nodes_on_this_machine_see_nothing_of_it(words, peer):
    process = peer.run(*words, "--duration=3")
    seen = set()

    def has_ended():
        seen.update(space for _, space in peer.node.get_node_names_and_namespaces())
        return process.poll() is not None

    peer.run("-c", "import signal; signal.pause()")  # `wait` fails once the last process has ended
    peer.wait(has_ended)
    assert process.returncode == 0, peer.log
    assert peer.namespace in seen
    assert not [space for space in seen if space.endswith(f"_{process.pid}")]


@pytest.mark.parametrize(
    ("chosen", "installed", "used"),
    [
        (ZENOH, [ZENOH, CYCLONE, FAST_DDS], FAST_DDS),
        ("rmw_connextdds", [CYCLONE], CYCLONE),
        (CYCLONE, [ZENOH, CYCLONE, FAST_DDS], CYCLONE),
        ("", [ZENOH, CYCLONE], CYCLONE),
        ("", [CYCLONE, FAST_DDS], ""),
    ],
)
def test_only_a_middleware_that_can_be_confined_is_kept(shell, chosen, installed, used):
    install(*installed)
    shell["RMW_IMPLEMENTATION"] = chosen
    choose_local_middleware()
    assert shell["RMW_IMPLEMENTATION"] == used


@pytest.mark.parametrize("step", [choose_local_middleware, confine_to_this_machine])
def test_with_only_zenoh_nothing_starts(shell, step):
    install(ZENOH)
    shell["RMW_IMPLEMENTATION"] = ZENOH
    with pytest.raises(SetupError, match=r"cannot be kept on this machine.\nInstall ros-"):
        step()


@pytest.mark.parametrize(
    ("variable", "xml", "is_kept"),
    [
        (PROFILE, UDP, False),
        (PROFILE, "<initialPeersList><locator/></initialPeersList>", False),
        (PROFILE, f"<!-- {UDP} -->{UDP.replace('UDPv4', 'SHM')}", True),
        ("CYCLONEDDS_URI", PEERS, False),
        ("CYCLONEDDS_URI", '<Interfaces><NetworkInterface name="lo"/></Interfaces>', False),
        ("CYCLONEDDS_URI", '<SocketReceiveBufferSize max="8MiB"/>', True),
    ],
)
def test_a_profile_is_kept_unless_it_sets_up_a_network(shell, variable, xml, is_kept):
    Path("own.xml").write_text(xml)
    shell[variable] = "own.xml"
    confine_to_this_machine()
    assert (shell.get(variable) == "own.xml") == is_kept


def test_nor_does_a_network_come_from_the_working_folder_or_a_variable(shell):
    Path("DEFAULT_FASTRTPS_PROFILES.xml").write_text(UDP)
    ways = {"CYCLONEDDS_URI": PEERS, "ROS2_EASY_MODE": "127.0.0.1", "FASTDDS_ENVIRONMENT_FILE": "a"}
    shell.update(ways)
    confine_to_this_machine()
    assert not ways.keys() & shell.keys()
    assert shell["SKIP_DEFAULT_XML_FILE"] == "1"
    assert shell[PROFILE].endswith("_localhost.xml")


def test_a_robot_in_a_spare_domain_is_avoided_too(shell):
    leave_the_domain()
    robot = shell["ROS_DOMAIN_ID"]
    leave_the_domain()
    assert shell["ROS_DOMAIN_ID"] != robot
