"""The shared memory of a process that was killed is given back, and no other."""

import os
from pathlib import Path

import psutil
import pytest

from trt_infer_ros.ros.dead_segments import YOUNGEST_S, remove_dead_segments

pytestmark = pytest.mark.ros


def segments_of(process):
    locks = [each.path for each in process.open_files() if each.path.endswith("_el")]
    segments = [Path(each.removesuffix("_el")) for each in locks]
    return [each for each in segments if each.exists() and each.stat().st_size > 64 << 20]


def test_a_respawned_node_removes_the_dead_one_s_segment(peer, colour_model):
    if "cyclone" in os.environ.get("RMW_IMPLEMENTATION", ""):
        pytest.skip("Cyclone DDS makes no segment")
    launch = peer.launch("cpu", model=colour_model, respawn="true")
    peer.wait(lambda: "ready:" in peer.log)
    peer.spin(YOUNGEST_S)
    (node,) = psutil.Process(launch.pid).children()
    segments = segments_of(node)
    remove_dead_segments()
    assert segments and segments == segments_of(node)
    node.kill()
    peer.wait(lambda: peer.log.count("ready:") == 2)
    assert not any(each.exists() for each in segments)


def test_another_program_s_segment_is_left(tmp_path):
    for name, size in (("fastrtps_" + "a" * 16, 549_408), ("fastdds_" + "b" * 16, 70_255_136)):
        with (tmp_path / name).open("wb") as file:
            file.truncate(size)
        (tmp_path / f"{name}_el").touch()
        os.utime(tmp_path / f"{name}_el", (0, 0))
    remove_dead_segments(tmp_path)
    assert {each.name[:10] for each in tmp_path.iterdir()} == {"fastrtps_a"}
