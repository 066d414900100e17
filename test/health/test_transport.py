import os
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import pytest
from health import trees

from trt_infer_ros import FramePublisher
from trt_infer_ros.telemetry.checks import runtime_findings
from trt_infer_ros.telemetry.checks.transport import (
    MIB,
    check_own_dds,
    check_ros_processes,
    check_shared_frames,
    check_shared_memory,
    check_socket_buffers,
)
from trt_infer_ros.telemetry.findings import Level
from trt_infer_ros.telemetry.machine.dds import CYCLONE, read_dds
from trt_infer_ros.telemetry.machine.transport import (
    count_shared_cameras,
    read_ros_processes,
    read_transport,
)


@pytest.fixture
def transport(monkeypatch, tmp_path):
    def read(profile=None, **environ):
        trees.use_dds(monkeypatch, tmp_path, profile, **environ)
        return read_transport(tmp_path)

    return read


@pytest.mark.parametrize(
    ("profile", "level", "words"),
    [
        (None, Level.WARN, "512 KiB"),
        (trees.fast_dds_profile(), Level.OK, "64 MiB"),
        (trees.fast_dds_profile(2 * MIB), Level.WARN, "2 MiB"),
        (trees.fast_dds_profile(builtin="true"), Level.WARN, "useBuiltinTransports"),
        (trees.fast_dds_profile(default="false"), Level.WARN, "512 KiB"),
        (trees.fast_dds_profile(used="udp"), Level.WARN, "no shared-memory"),
        (trees.fast_dds_profile("64MB"), Level.ERROR, "not a number"),
        (trees.fast_dds_profile()[:200], Level.ERROR, "not valid XML"),
        ('<?xml version="1.0" encoding="nonsense"?><', Level.ERROR, "not valid XML"),
    ],
    ids=lambda value: "profile" if len(str(value)) > 30 else None,
)
def test_fast_dds_profiles(transport, profile, level, words):
    finding = check_own_dds(transport(profile).dds)
    assert finding.level == level
    assert words in finding.message


def test_a_missing_profile_is_an_error_but_only_a_warning_to_a_running_node(transport, tmp_path):
    dds = transport(FASTRTPS_DEFAULT_PROFILES_FILE=str(tmp_path / "gone.xml")).dds
    assert check_own_dds(dds).level == Level.ERROR
    assert [(f.key, f.level) for f in runtime_findings(tmp_path)] == [("dds", Level.WARN)]


@pytest.mark.parametrize("environ", [{}, {"RMW_IMPLEMENTATION": CYCLONE}], ids=["fast", "cyclone"])
def test_the_advised_command_cures_the_finding(transport, environ):
    command = re.search("`(export (\\w+)=.*)`", check_own_dds(transport(**environ).dds).fix)
    value = subprocess.check_output(["sh", "-c", f'{command[1]}; printf %s "${command[2]}"'])
    assert check_own_dds(transport(**environ, **{command[2]: value.decode()}).dds).level == Level.OK


@pytest.mark.parametrize(
    ("environ", "profile"),
    [
        ({}, "frames.xml"),
        ({"ROS_LOCALHOST_ONLY": "1"}, "frames_localhost.xml"),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}, "frames_localhost.xml"),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_DISTRO": "humble"}, "frames.xml"),
    ],
)
def test_the_advice_keeps_a_process_as_confined_as_it_is(tmp_path, environ, profile):
    variables = "".join(f"{name}={value}\0" for name, value in environ.items())
    camera = {"maps": "/opt/ros/lib/librmw_fastrtps_cpp.so", "environ": f"A=b\0{variables}"}
    trees.write(tmp_path / "proc/9000001", camera)
    (other,) = check_ros_processes(read_ros_processes(tmp_path))
    own = check_own_dds(read_dds(environ, cwd=tmp_path))
    assert profile in own.fix
    assert profile in other.fix


@pytest.mark.parametrize(
    ("setting", "rmem_max", "dds", "buffers"),
    [
        ('<SocketReceiveBufferSize min="10MB"/>', 16 * MIB, Level.OK, Level.OK),
        ('<SocketReceiveBufferSize min="10MB"/>', 212992, Level.OK, Level.ERROR),
        ('<SocketReceiveBufferSize max="10 MiB"/>', 212992, Level.OK, Level.WARN),
        ('<!-- <SocketReceiveBufferSize min="10MB"/> -->', 16 * MIB, Level.WARN, Level.OK),
    ],
)
def test_cyclone_needs_both_settings(transport, tmp_path, setting, rmem_max, dds, buffers):
    xml = f"<CycloneDDS><Domain><Internal>{setting}</Internal></Domain></CycloneDDS>"
    trees.write(tmp_path, {"cyclone.xml": xml, "proc/sys/net/core/rmem_max": rmem_max})
    read = transport(RMW_IMPLEMENTATION=CYCLONE, CYCLONEDDS_URI=f"file://{tmp_path}/cyclone.xml")
    assert check_own_dds(read.dds).level == dds
    assert [finding.level for finding in check_socket_buffers(read)] == [buffers]


def test_other_middleware_is_not_judged(transport):
    finding = check_own_dds(transport(RMW_IMPLEMENTATION="rmw_zenoh_cpp").dds)
    assert (finding.level, finding.message) == (Level.OK, "rmw_zenoh_cpp is not checked.")


@pytest.mark.parametrize(("mib", "level"), [(60, Level.ERROR), (100, Level.WARN), (900, Level.OK)])
def test_room_in_shared_memory(transport, tmp_path, mib, level):
    (tmp_path / "dev/shm").mkdir(parents=True)
    read = transport(trees.fast_dds_profile())
    assert read.shm_free_bytes > 0
    (finding,) = check_shared_memory(replace(read, shm_free_bytes=mib * MIB))
    assert finding.level == level


def test_only_ros_processes_without_a_profile_are_named(tmp_path):
    ros = {"maps": "7f00-7f01 r-xp 0 0:1 2 /opt/ros/lib/librmw_fastrtps_cpp.so", "environ": "A=b\0"}
    tuned = {
        "environ": "FASTRTPS_DEFAULT_PROFILES_FILE=/dds.xml\0",
        "root/dds.xml": trees.fast_dds_profile(),
    }
    trees.write(tmp_path / "proc/9000001", ros | {"comm": "usb_cam_node_ex"})
    trees.write(tmp_path / "proc/9000002", ros | tuned | {"comm": "zed"})
    trees.write(tmp_path / "proc/9000003", ros | {"cmdline": "python3\0--name\0ros2-daemon\0"})
    trees.write(tmp_path / "proc/9000004", ros | {"maps": "/usr/bin/bash", "comm": "bash"})
    sharing = {"environ": "LD_PRELOAD=/cache/libtrt_infer_share-1.so\0", "comm": "realsense"}
    trees.write(tmp_path / "proc/9000006", ros | sharing)
    trees.write(tmp_path / "proc/9000005", {"maps": ros["maps"]})
    processes = read_ros_processes(tmp_path)
    assert [process.name for process in processes] == ["usb_cam_node_ex", "zed", "realsense"]
    (finding,) = check_ros_processes(processes)
    assert ": usb_cam_node_ex (pid 9000001). " in finding.message
    assert "trt-infer share" in finding.fix


@contextmanager
def camera(root, preamble=""):
    """A real node, which is the only process under `root`."""
    script = f"{preamble}\nimport rclpy; rclpy.init(); n = rclpy.create_node('a'); print(); input()"
    command = [sys.executable, "-u", "-c", script, "--ros-args", "-r", "__node:=front_camera"]
    environ = os.environ | {"ROS_LOCALHOST_ONLY": "1", "ROS_DOMAIN_ID": "87"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environ, **pipes) as child:
        try:
            assert child.stdout.readline() == b"\n"
            (root / "proc").mkdir()
            (root / f"proc/{child.pid}").symlink_to(f"/proc/{child.pid}")
            yield
        finally:
            child.communicate(b"\n")


@pytest.mark.ros
@pytest.mark.parametrize("profile", ["absent", "exported", "set by the process"])
def test_a_real_node(monkeypatch, tmp_path, profile):
    pytest.importorskip("rclpy")
    trees.use_dds(monkeypatch, tmp_path, trees.fast_dds_profile())
    name, preamble = "FASTRTPS_DEFAULT_PROFILES_FILE", ""
    if profile == "set by the process":
        preamble = f"import os; os.environ[{name!r}] = {os.environ[name]!r}"
    if profile != "exported":
        monkeypatch.delenv(name)
    with camera(tmp_path, preamble):
        (finding,) = check_ros_processes(read_ros_processes(tmp_path))
    assert finding.level == (Level.WARN if profile == "absent" else Level.OK)
    assert ("front_camera" in finding.message) == (profile == "absent")


def test_shared_frames_are_advised_until_a_camera_offers_them(monkeypatch):
    monkeypatch.setenv("ROS_DOMAIN_ID", str(1000 + os.getpid()))  # no other camera is in it
    assert "trt-infer share" in check_shared_frames(count_shared_cameras()).fix
    with FramePublisher("/front"), FramePublisher("/rear"):
        assert count_shared_cameras() == 2 and not check_shared_frames(2).fix
        monkeypatch.setenv("ROS_DOMAIN_ID", f"{1000 + os.getpid()}0")
        assert count_shared_cameras() == 0
