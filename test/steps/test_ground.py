"""Positions on the floor, without depth."""

from dataclasses import replace

import numpy as np
import pytest
from support.nav2 import action_for
from support.rgbd import camera_info, flat, robot_rig
from support.tracks import as_detections

from benchmarks.points import LENSES, PINHOLE, ground_errors, mount, person_box, project
from trt_infer_ros import SettingsError
from trt_infer_ros.settings import Settings

LEVEL = mount(1)
INFO = camera_info(PINHOLE[2:6], frame="cam_optical")


def rig_for(to_ground=LEVEL, *, has_depth=False, info=INFO):
    return robot_rig(to_ground, has_depth=has_depth, has_ground=True, info=info)


def person(x, y=0, to_ground=LEVEL):
    """The front of the legs is at `x`."""
    return as_detections(person_box(x + 0.15, y, PINHOLE, to_ground))


@pytest.mark.parametrize("lens", LENSES)
def test_positions_are_within_5_percent_up_to_8_m(lens):
    errors = ground_errors(LENSES[lens])
    assert len(errors) > 300 and errors.max() < 0.05


@pytest.mark.parametrize("roll", [0, 90, 180, 270])
def test_the_points_are_an_upright_sheet_whichever_way_up_the_camera_is(roll):
    to_ground = mount(0.6, pitch=5, roll=roll)
    boxes = rig_for(to_ground).answer(person(4, 0, to_ground))
    np.testing.assert_allclose(boxes.centres[0], [4, 0, 0.85], atol=0.07)
    cloud = boxes.cloud()
    np.testing.assert_allclose(cloud.min(axis=0), [4, -0.21, 0, 0], atol=0.07)
    np.testing.assert_allclose(cloud.max(axis=0), [4, 0.21, 1.7, 0], atol=0.07)


def test_ankles_place_a_body_whose_box_ends_elsewhere():
    keypoints = np.zeros((1, 17, 3), np.float32)
    keypoints[0, 15:, :2] = project(np.array([[3, 0.1, 0.08], [3, -0.1, 0.2]]), PINHOLE, LEVEL)
    keypoints[0, 15:, 2] = 0.9
    boxes = rig_for().answer(replace(person(2.5), keypoints=keypoints))
    np.testing.assert_allclose(boxes.centres[0, :2], [3, 0], atol=0.02)
    np.testing.assert_allclose(boxes.keypoints[0, 15], [3, 0.1, 0.08, 0.9], atol=0.02)
    keypoints[0, 16, 2] = 0.1
    boxes = rig_for().answer(replace(person(2.5), keypoints=keypoints))
    assert boxes.centres[0, 0] == pytest.approx(2.5, abs=0.03)


@pytest.mark.parametrize("x", [0.3, 0.7, 1.5])
def test_a_box_that_the_lower_edge_cuts_is_never_further_than_its_object(x):
    boxes = rig_for().answer(person(x))
    assert 0.1 <= boxes.centres[0, 0] <= x and action_for(boxes.cloud()) == "stop"


def test_the_lower_edge_of_an_roi_cuts_too():
    found = person(2)
    found.boxes[0, 3] = 300
    assert rig_for().answer(found, part=(0, 0, 640, 300)).centres[0, 0] < 2


def test_what_is_above_the_horizon_is_left_out_and_counted():
    rig = rig_for()
    lamp = [300, 20, 340, 100]
    assert rig.answer(as_detections(lamp)).cloud().shape == (0, 4)
    assert set(rig.answer(as_detections([lamp, *person(3).boxes])).cloud()[:, 3]) == {1}
    assert rig.answer(as_detections([])).cloud().shape == (0, 4)
    counts = rig.locator.counts
    assert (counts["objects_above_horizon"], counts["objects_on_ground"], rig.word) == (2, 1, None)


@pytest.mark.parametrize("place", [(0, 0), (1, 0), (0.2, -1.2), (-0.8, 0.6)])
def test_a_camera_that_looks_straight_down(place):
    to_ground = mount(4, pitch=90)
    boxes = rig_for(to_ground).answer(as_detections(person_box(*place, PINHOLE, to_ground)))
    assert np.linalg.norm(boxes.centres[0, :2] - place) < 0.25


@pytest.mark.parametrize("behind", [0, 9])
def test_the_floor_places_what_depth_cannot_even_with_a_wall_in_its_box(behind):
    found = as_detections([*person(3, 1).boxes, *person(2, -1).boxes])
    metres = flat(behind)
    for box, inset, value in zip(found.boxes.astype(int), (4, 0), (0, 1.8), strict=True):
        metres[box[1] : box[3], box[0] + inset : box[2] - inset] = value
    rig = rig_for(has_depth=True)
    boxes = rig.answer(found, metres)
    np.testing.assert_allclose(boxes.centres[:, 0], [3, 1.8], atol=0.06)
    assert set(boxes.cloud()[:, 3]) == {0, 1} and rig.word is None


def test_an_object_that_blanks_the_whole_depth_image_still_stops_the_robot():
    rig = rig_for(has_depth=True)
    assert action_for(rig.answer(person(0.15), 0).cloud()) == "stop"
    assert rig.word == "objects_without_depth" and "is blank" in rig.locator.trouble[1]
    assert rig.answer(as_detections([]), 0) is None
    assert rig.word == "no_depth"


@pytest.mark.parametrize(
    ("options", "words"),
    [({"to_ground": mount(0)}, "not above the floor"), ({"info": False}, "no CameraInfo has come")],
)
def test_bad_geometry_gives_silence_and_its_cause(options, words):
    rig = rig_for(**options)
    assert rig.answer(as_detections([])) is None
    assert rig.word == "bad_geometry" and words in rig.locator.trouble[1]


@pytest.mark.parametrize("name", ["/", "base link"])
def test_a_ground_frame_that_is_no_name_is_refused(name):
    with pytest.raises(SettingsError, match="ground_frame is not the name"):
        Settings().updated({"ground_frame": name})
