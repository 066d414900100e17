"""3D from a bag: its options, its times and its TF."""

import numpy as np
import pytest
from support.encodings import encode
from support.models import scene
from support.recordings import START_NS, STEP_NS, lines_of, read_independently
from support.rgbd import OPTICAL, STRAIGHT, camera_info, tf_message
from support.rgbd_bag import FRAMES, UNDISTORTED_X, write_raw_rgbd

from trt_infer_ros import FrameError
from trt_infer_ros.bags import BagWriter
from trt_infer_ros.bags.contents import IMAGE
from trt_infer_ros.tools.process.request import Request
from trt_infer_ros.tools.process.run import process
from trt_infer_ros.tools.process.transforms import TransformTree
from trt_infer_ros.transport.messages.arrays import write_array
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_image

TF = "tf2_msgs/msg/TFMessage"
PICTURE = scene(160, 120, red=(100, 40, 140, 80))
K, P = (100, 100, 79.5, 59.5), (80, 80, 79.5, 59.5)


@pytest.fixture
def run(tmp_path, model):
    """Processes a frame for each distance. `links` gives a frame's moving transform."""

    def run(distances, output="out.jsonl", *, static=(), links=None, stamped=True, **options):
        if not (tmp_path / "bag").exists():
            with BagWriter(tmp_path / "bag") as bag:
                for number, distance in enumerate(distances):
                    time_ns = START_NS + number * STEP_NS
                    header = Header.at(time_ns * stamped, b"cam")
                    depth = np.full((120, 160), distance, np.float32)
                    if links:
                        bag.write("/tf", TF, time_ns, tf_message(links(number), stamp_ns=time_ns))
                    bag.write(
                        "/image", IMAGE, time_ns, write_image(header, encode(PICTURE, "bgr8"))
                    )
                    bag.write("/depth", IMAGE, time_ns + 10**6, write_array(header, depth))
                # Last, as when a recorder finds these topics late.
                info = camera_info(K, P, size=(160, 120))
                bag.write("/camera_info", "sensor_msgs/msg/CameraInfo", time_ns + STEP_NS, info)
                bag.write("/tf_static", TF, time_ns + STEP_NS, tf_message(*static))
        given = {"model": str(model), "device": "cpu", "depth_topics": "/depth"}
        process(Request(tmp_path / "bag", tmp_path / output, given | options))
        if not output.endswith(".jsonl"):
            return read_independently(tmp_path / output)
        assert "NaN" not in (tmp_path / output).read_text()
        placed = (line.get("detections_3d") for line in lines_of(tmp_path / output))
        return [each and np.round(each[0]["centre"], 1).tolist() for each in placed]

    return run


def test_zero_stamps_take_the_depth_and_the_transform_of_their_recorded_time(run):
    def links(number):
        return "odom", "cam", (0, 0, number), OPTICAL

    centres = run([1, 2, 3, 4], links=links, stamped=False, target_frame="odom")
    assert centres == [[1, -0.4, 0], [2, -0.8, 1], [3, -1.2, 2], [4, -1.6, 3]]


def test_mounts_and_a_camera_info_that_were_recorded_late_hold_from_the_start(run):
    static = [("base_link", "cam", (0, 0, 1), STRAIGHT)]
    assert run([2] * 8, static=static) == [None] * 8
    options = {"camera_axes": "body", "target_frame": "base_link"}
    assert run([2] * 8, "body.jsonl", **options) == [[2, -0.8, 1]] * 8


@pytest.mark.parametrize(
    ("infos", "compressed", "options", "x"),
    [
        (["rgb", "depth"], False, {}, UNDISTORTED_X),
        (["rgb"], True, {}, UNDISTORTED_X),
        (["depth"], False, {}, 1),
        (["rgb", "depth"], False, {"camera_info_topics": "depth/camera_info"}, 1),
    ],
)
def test_the_camera_info_beside_the_picture_is_read_too(
    run, tmp_path, infos, compressed, options, x
):
    write_raw_rgbd(tmp_path / "bag", infos, compressed=compressed)
    assert run([], depth_topics="/depth/image_raw", **options) == [[x, 0, 2]] * FRAMES


def test_a_frame_with_blank_depth_has_no_3d_and_nan_in_2d(run):
    assert run([2, 0, 2]) == [[0.8, 0, 2], None, [0.8, 0, 2]]
    topics = run([2, 0, 2], "out")
    assert [time_ns for time_ns, _ in topics["/image/detections_3d"]] == [
        START_NS,
        START_NS + 2 * STEP_NS,
    ]
    poses = [each.detections[0].results[0].pose.pose for _, each in topics["/image/detections"]]
    np.testing.assert_allclose([pose.position.z for pose in poses], [2, np.nan, 2], atol=0.01)


def test_2d_is_nan_only_where_3d_is_on(run):
    topics = run([2], "out", depth_topics="none", tracking="true")
    assert topics["/image/detections"][0][1].detections[0].results[0].pose.pose.position.z == 0


def test_the_three_options_reach_the_bag_s_camera(run):
    static = [("cam", "cam_optical", (0, 0, 0), OPTICAL)]
    assert run([2000], "doubted.jsonl", static=static, depth_scale="0.001") == [None]
    options = {"depth_scale": "0.001", "camera_axes": "body", "rectified": "true"}
    assert run([2000], **options) == [[2, -1, 0]]


def test_a_zero_quaternion_is_a_missing_transform(run):
    def links(number):
        return "odom", "cam", (0, 0, 0), (0, 0, 0, 0) if number == 1 else OPTICAL

    assert run([2] * 3, links=links, target_frame="odom") == [[2, -0.8, 0], None, [2, -0.8, 0]]


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize(
    ("shift", "turn"),
    [((0, 0, 0), (0, 0, 0, 0)), ((0, 0, 0), (np.nan, 0, 0, 1)), ((np.inf, 0, 0), STRAIGHT)],
)
def test_nothing_is_made_from_a_transform_that_is_no_pose(shift, turn, is_static):
    tree = TransformTree("odom")
    tree.add(tf_message(("odom", "cam", (0, 0, 0), STRAIGHT), stamp_ns=10), 10, is_static=is_static)
    tree.add(tf_message(("odom", "cam", shift, turn), stamp_ns=30), 30, is_static=is_static)
    with pytest.raises(FrameError, match="zero quaternion"):
        tree.lookup(Header.at(20, b"cam"), 20)


def test_quaternions_are_normalised_before_they_are_interpolated():
    tree = TransformTree("odom")
    for stamp_ns, turn in ((10, (0, 0, 0, 5)), (30, (0, 0, 0.1, 0.1))):
        message = tf_message(("odom", "cam", (0, 0, 0), turn), stamp_ns=stamp_ns)
        tree.add(message, stamp_ns, is_static=False)
    np.testing.assert_allclose(tree.lookup(Header.at(20, b"cam"), 20)[:2, 0], [0.5**0.5] * 2)
    with pytest.raises(FrameError, match="no transform"):
        tree.lookup(Header(frame_id=b"cam"), 5 * 10**9)
