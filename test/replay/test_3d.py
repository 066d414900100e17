"""A depth camera's bag through the real node. Limits are wide: the machine may be busy."""

import json

import pytest
from support.rgbd_bag import COLOUR, DEPTH, FRAMES, INFO, UNDISTORTED_X, write_raw_rgbd, write_rgbd

from trt_infer_ros.errors import SetupError
from trt_infer_ros.replay import assert_replay_passes

pytestmark = pytest.mark.ros

PATIENT = {"max_slip_ms": 5000, "max_loss": 0.5}


def assert_the_box_is_in_its_place(report):
    (camera,) = report["cameras"]
    assert camera["frame_3d"] == "odom"
    assert camera["answered_in_3d"] > FRAMES  # so also in the second loop
    for place, ((label, _, *centre, _, _, _),) in report["detections_3d"][COLOUR].items():
        assert (label, centre) == ("red", pytest.approx([int(place) + 2, 0, 1], abs=0.03))


@pytest.mark.parametrize(("form", "shared"), [("compressedDepth", False), ("32FC1", True)])
def test_a_robot_s_parameters_are_run_in_3d(tmp_path, small_model, form, shared):
    parameters = {
        "model": str(small_model),
        "image_topics": ["colour/image_rect"],
        "depth_topics": ["depth/image"],
        "target_frame": "odom",
    }
    file = tmp_path / "robot.yaml"
    file.write_text(json.dumps({"/robot/trt_infer": {"ros__parameters": parameters}}))
    bag = write_rgbd(tmp_path / "bag", form=form, offset_ns=20_000_000)
    options = {"params_file": file, "device": "cpu", "loops": 2, "shared_frames": shared}
    assert_the_box_is_in_its_place(assert_replay_passes(bag, hz=8, **options, **PATIENT))


def test_the_node_undistorts_with_the_camera_info_beside_the_picture(tmp_path, small_model):
    bag = write_raw_rgbd(tmp_path / "bag", ["rgb", "depth"], compressed=True)
    options = {"model": small_model, "device": "cpu", "depth_topics": "/depth/image_raw"}
    report = assert_replay_passes(bag, hz=8, **options, **PATIENT)
    (frames,) = report["detections_3d"].values()
    assert frames
    for ((_, _, *centre, _, _, _),) in frames.values():
        assert centre == pytest.approx([UNDISTORTED_X, 0, 2], abs=0.03)


def test_an_attached_node_is_held_to_its_3d_results(tmp_path, small_model, peer):
    own = {COLOUR: "image", DEPTH: "depth/image", INFO: "depth/camera_info"}
    remap = {old: f"{peer.namespace}/{new}" for old, new in own.items()}
    peer.start_node(model=small_model, depth_topics="depth/image")
    bag = write_rgbd(tmp_path / "bag", depths=range(2), without=["/tf", "/tf_static"])
    with pytest.raises(SetupError, match="detections_3d, and no depth is played"):
        assert_replay_passes(bag, attach=True, remap={COLOUR: remap[COLOUR]})
    with pytest.raises(AssertionError, match=r"loss_3d.*without_depth.*the node says: .*depth"):
        assert_replay_passes(bag, attach=True, remap=remap, depth_topics=DEPTH, **PATIENT)
