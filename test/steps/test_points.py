"""The objects' points, and the boxes that are fitted to them."""

import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.nav2 import action_for
from support.rgbd import OPTICAL, Rig, robot_rig, tf_message
from support.scenes3d import pose, render
from support.tracks import as_detections

from trt_infer_ros.steps.spatial.visible import SurfaceFit

FLOOR = (0, 0, -0.5), (40, 40, 1)
WALL = (6, 0, 0), (0.1, 40, 40)


def person_at(x, y=0):
    return (x + 0.1, y, 0.85), (0.2, 0.45, 1.7)


def with_masks(found, masks):
    painted = np.zeros(masks[0].shape, np.uint8)
    for number, mask in enumerate(masks, 1):
        painted[mask] = number
    return replace(found, painted=painted)


@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize("gap", [0.15, 0.6])
def test_points_lie_on_the_object_and_not_on_the_wall_or_between(has_mask, gap):
    crate = (2.005, 0, 1), (0.01, 0.5, 0.5)
    metres, found, masks = render([crate, ((2.5 + gap, 0, 0), (1, 20, 20))], pose())
    metres = cv2.blur(metres, (5, 5))  # makes flying pixels
    found = as_detections(found.boxes[0] + [-2, -2, 2, 2], class_ids=1)
    if has_mask:
        found = with_masks(found, [cv2.dilate(masks[0].astype("u1"), np.ones((5, 5))) > 0])
    cloud = robot_rig(pose()).answer(found, metres).cloud()
    assert 80 < len(cloud) <= 256 and cloud.dtype == np.float32
    assert np.abs(cloud[:, 0] - 2).max() < 0.035
    assert np.ptp(cloud[:, 1:3], axis=0).min() > 0.42


def test_a_few_background_pixels_inside_a_mask_do_not_stretch_its_box():
    metres, found, masks = render([((2, 0, 1), (0.01, 0.5, 0.5))], pose())
    metres[225:255, 305:335] = 2.3
    boxes = robot_rig(pose()).answer(with_masks(as_detections(found.boxes, 0.9, 1), masks), metres)
    assert boxes.cloud()[:, 0].max() < 2.03 and boxes.sizes[0, 1] < 0.04


def test_object_is_the_index_in_the_2d_result_when_one_has_no_depth():
    crates = [((2, y, 1), (0.01, 0.3, 0.3)) for y in (-0.6, 0, 0.6)]
    metres, found, masks = render(crates, pose())
    metres[masks[1]] = 0
    cloud = robot_rig(pose()).answer(as_detections(found.boxes, class_ids=1), metres).cloud()
    assert set(cloud[:, 3]) == {0, 2}
    assert cloud[cloud[:, 3] == 2, 1].mean() == pytest.approx(0.6, abs=0.02)
    assert robot_rig(pose()).answer(found, metres).cloud is None  # they are people


def test_an_empty_scene_gives_an_empty_cloud_and_a_black_one_nothing():
    rig = robot_rig(pose())
    assert rig.answer(as_detections([]), 3).cloud().shape == (0, 4)
    rig.brightness = 0
    assert rig.answer(as_detections([]), 3) is None


@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize(("x", "action"), [(0.7, "stop"), (1.8, "slowdown"), (3, None)])
def test_a_person_whose_legs_have_no_depth_or_are_out_of_view_counts_in_nav2(has_mask, x, action):
    metres, found, masks = render([person_at(x), WALL], pose())
    metres[260:][masks[0][260:]] = 0
    found = with_masks(found[[0]], masks[:1]) if has_mask else found[[0]]
    cloud = robot_rig(pose()).answer(found, metres).cloud()
    assert action_for(cloud) == action
    assert np.count_nonzero((cloud[:, 2] > 0.05) & (cloud[:, 2] < 0.5)) >= 16
    assert np.abs(cloud[:, 0] - x).max() < 0.05 and len(cloud) <= 256


def test_only_people_get_legs_and_the_mounts_show_the_floor_without_a_target_frame():
    metres, found, _ = render([person_at(0.7), WALL], pose())
    rig = Rig(frame="cam_optical")
    rig.mounts.read(tf_message(("base_link", "cam_optical", (0, 0, 1), OPTICAL)))
    assert rig.answer(found[[0]], metres).cloud()[:, 1].max() == pytest.approx(0.9)
    dog = as_detections(found.boxes[0], class_ids=1)
    assert rig.answer(dog, metres).cloud()[:, 1].max() < 0.35


@pytest.mark.parametrize("pitch", [35, 60, 90])
@pytest.mark.parametrize("degrees", [30, -70, 0])
def test_a_keyboard_s_box_has_its_turn(pitch, degrees):
    back = 0.6 / math.tan(math.radians(pitch))
    way = np.array([math.cos(math.radians(degrees)), -math.sin(math.radians(degrees))])
    keyboard = (0, 0, 0.015), (0.44, 0.14, 0.03)
    metres, found, masks = render([keyboard, FLOOR], pose(pitch, -degrees, (*-back * way, 0.6)))
    found = with_masks(as_detections(found.boxes[0], class_ids=1), masks[:1])
    boxes = robot_rig(pose(pitch, place=(-back, 0, 0.6))).answer(found, metres)
    assert math.degrees(boxes.as_json()[0]["yaw"]) == pytest.approx(degrees, abs=3)
    assert boxes.orientation_of(0)[2] == pytest.approx(math.sin(boxes.yaw_of(0) / 2))
    np.testing.assert_allclose(boxes.sizes[0, :2], [0.44, 0.14], atol=0.025)
    np.testing.assert_allclose(boxes.centres[0], [0, 0, 0.02], atol=0.02)


def test_no_points_are_made_until_they_are_asked_for(monkeypatch):
    monkeypatch.delattr(SurfaceFit, "visible_points")
    boxes = robot_rig(pose()).answer(as_detections([300, 220, 340, 260]), 2)
    with pytest.raises(AttributeError):
        boxes.cloud()
