"""A frame with x forward is never taken for an optical one, nor an optical one doubted lightly."""

import numpy as np
import pytest
from support.rgbd import OPTICAL, STRAIGHT, Rig, tf_message
from support.scenes3d import pose

from trt_infer_ros.steps.spatial.camera_axes import OPTICAL_TO_BODY
from trt_infer_ros.transport.messages.spatial import as_matrix

HERE = 0, 0, 0
BOX = 379, 246, 419, 286  # at (0.3, 0.1, 2) in the optical frame
ON_ITS_SIDE = as_matrix((*HERE, -1, 0, 0, 1))


def body(*angles):
    return pose(*angles) @ OPTICAL_TO_BODY.T


def mounted(frame, transform, target="base", **options):
    return Rig(frame, target=(target, lambda *_: transform), **options)


@pytest.mark.parametrize("frame", ["camera", "rgbd_camera_link"])
@pytest.mark.parametrize("angles", [(0, 0), (30, 0), (90, 0), (-40, 130)])
def test_a_body_frame_places_nothing_until_camera_axes_is_set(frame, angles):
    mounted(frame, body(*angles)).assert_refuses("bad_geometry", "camera_axes")
    centre = mounted(frame, body(*angles), axes="body").centre(2, BOX)
    np.testing.assert_allclose(centre, (pose(*angles) @ [0.3, 0.1, 2, 1])[:3], atol=0.01)


@pytest.mark.parametrize(
    ("frame", "transform", "options"),
    [
        *(("camera", pose(pitch, 70), {}) for pitch in (0, 45, 80, 90, -60)),
        ("rgb_camera_link", pose(20), {}),
        ("camera_optical", pose(-90), {}),
        ("camera", pose(-90), {"axes": "optical"}),
        ("camera", np.eye(4), {"target": "left_optical"}),
    ],
)
def test_an_optical_frame_is_placed_whatever_its_name(frame, transform, options):
    centre = mounted(frame, transform, **options).centre(2, BOX)
    np.testing.assert_allclose(centre, (transform @ [0.3, 0.1, 2, 1])[:3], atol=0.01)


def test_a_link_on_its_side_or_upside_down_is_in_doubt():
    for transform in (ON_ITS_SIDE, ON_ITS_SIDE @ ON_ITS_SIDE):
        mounted("camera_link", transform).assert_refuses("bad_geometry", "named like")


@pytest.mark.parametrize(
    ("frame", "links", "doubt"),
    [
        ("camera", [], None),
        ("blinker_cam", [], None),
        ("camera_link", [], "named like"),
        ("robot/base_link/rgbd", [], "named like"),
        ("camera", [("camera", "camera_optical", OPTICAL)], "'camera_optical' below it"),
        ("camera", [("base_link", "camera", STRAIGHT)], "level in 'base_link'"),
        ("camera", [("tool0", "camera", STRAIGHT)], None),
        ("camera", [("camera", "rear_optical", (0, 1, 0, 0))], None),
        ("rgb_link", [("case", "ir_link", OPTICAL), ("ir_link", "rgb_link", STRAIGHT)], None),
    ],
)
def test_without_a_target_frame_the_name_and_the_static_transforms_tell(frame, links, doubt):
    rig = Rig(frame)
    rig.mounts.read(tf_message(*((parent, child, HERE, turn) for parent, child, turn in links)))
    if doubt:
        rig.assert_refuses("bad_geometry", doubt)
    else:
        np.testing.assert_allclose(rig.centre(2, BOX), [0.3, 0.1, 2], atol=0.01)


def test_a_body_frame_s_own_results_have_x_forward():
    rig = Rig("camera_link", axes="body")
    np.testing.assert_allclose(rig.centre(2, BOX), [2, -0.3, -0.1], atol=0.01)
    np.testing.assert_allclose(rig.picture(1000, BOX), [[2, -0.3, -0.1]], atol=0.01)


@pytest.mark.parametrize(("poses", "count"), [((pose(), pose(-90)), 2), ((body(), ON_ITS_SIDE), 0)])
def test_the_answer_does_not_change_as_an_arm_turns(poses, count):
    rig = Rig(target=("base", lambda header, _: poses[header.sec - 1]))
    for ms in (1000, 2000):
        rig.depth(ms, 2)
        rig.picture(ms)
    assert len(rig.results) == count
