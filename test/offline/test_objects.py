"""The list of objects, from a bag of two cameras."""

import math

import numpy as np
import pytest
from support.driven_robot import DEPTHS, IMAGES, write_drive
from support.driving import START_NS, Drive, Person
from support.recordings import lines_of, read_independently

from trt_infer_ros.tools.process.request import Request
from trt_infer_ros.tools.process.run import process

WALKER = Person((3, 1), (0, -1))


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    """After 2 s, the right lens is covered."""
    path = tmp_path_factory.mktemp("drive") / "bag"
    drive = Drive((WALKER,), speed=0.3, seconds=3.8)
    return write_drive(path, drive, lambda time_s: ["right"] if time_s >= 2 else [])


def run(bag, output, **options):
    given = {
        "device": "cpu",
        "image_topics": [f"/{topic}" for topic in IMAGES],
        "depth_topics": DEPTHS,
        "target_frame": "odom",
    }
    process(Request(bag, output, given | options))
    return output


def test_lines_hold_one_walker_and_no_list_while_a_camera_is_blind(bag, model, tmp_path, caplog):
    lines = lines_of(run(bag, tmp_path / "out.jsonl", model=str(model), tracking="true"))
    listed = [line for line in lines if "objects" in line]
    assert {tuple(each["id"] for each in line["objects"]) for line in listed} == {("1",)}
    assert listed[0] is lines[1] and listed[-1]["time_ns"] == START_NS + 24 * 10**8
    (walker,) = listed[-1]["objects"]
    assert math.dist(walker["velocity"], (0, -1, 0)) < 0.15 and walker["frame_id"] == "odom"
    assert caplog.text.count("/right/image has no recent 3D result") == 1


def test_each_named_model_has_its_own_list_in_a_bag(bag, model, tmp_path):
    options = {"model": str(model), "models": "people,toys", "toys.classes": "green"}
    topics = read_independently(run(bag, tmp_path / "out", **options))
    assert not any(each.detections for _, each in topics["/trt_infer/toys/objects"])
    (walker,) = topics["/trt_infer/people/objects"][-1][1].detections
    assert (walker.id, walker.results[0].hypothesis.class_id) == ("1", "red")
    cloud = topics["/trt_infer/people/velocities"][-1][1]
    assert [field.name for field in cloud.fields] == ["x", "y", "z", "vx", "vy", "vz"]
    point = np.frombuffer(cloud.data, "<f4")
    assert point[1] == pytest.approx(walker.bbox.center.position.y)
    arrow = topics["/trt_infer/people/markers"][-1][1].markers[-1]
    assert arrow.points[1].y == pytest.approx(point[4]) == pytest.approx(-1, abs=0.15)
