"""Which of a bag's topics are played for 3D, and what is sent with each picture."""

import json
from unittest.mock import MagicMock

import pytest
from support.rgbd_bag import (
    COLOUR,
    DEPTH,
    FRAMES,
    INFO,
    RAW_INFOS,
    START_NS,
    STEP_NS,
    transform,
    write_raw_rgbd,
    write_rgbd,
)

from trt_infer_ros.bags import Bag, BagWriter
from trt_infer_ros.replay.cameras import open_cameras
from trt_infer_ros.replay.depth import Scene, pictures
from trt_infer_ros.replay.depth_sender import played_offset_ns
from trt_infer_ros.replay.launched_detector import LaunchedDetector
from trt_infer_ros.replay.target import AttachedDetector
from trt_infer_ros.replay.transforms import MovingTransforms
from trt_infer_ros.transport.messages.image import ImageFields

IN_ODOM = {"depth_topics": DEPTH, "target_frame": "odom"}


def scenes_of(path, loops=1):
    with Bag(path) as bag:
        (camera,) = open_cameras(bag, (), IN_ODOM)
        return [picture.scene for picture in pictures(camera, loops)]


def number_of(scene):
    """The frame that its depth was recorded for."""
    return min(memoryview(ImageFields.read(scene.depth).data).cast("H")) - 2000


@pytest.mark.parametrize(
    ("form", "settings"),
    [("16UC1", {}), ("32FC1", {}), ("compressedDepth", {}), ("mono16", {})],
)
def test_depth_is_not_a_camera(tmp_path, form, settings):
    with Bag(write_rgbd(tmp_path / "bag", form=form)) as bag:
        assert [each.topic.name for each in open_cameras(bag, (), settings)] == [COLOUR]


@pytest.mark.parametrize("form", ["mono16", "16UC1"])
def test_a_topic_that_looks_like_depth_is_a_camera_if_it_is_named(tmp_path, form):
    with Bag(write_rgbd(tmp_path / "bag", form=form)) as bag:
        assert [each.topic.name for each in open_cameras(bag, (COLOUR, DEPTH), {})] == [
            COLOUR,
            DEPTH,
        ]


@pytest.mark.parametrize(
    ("without", "words", "cause"),
    [
        ([DEPTH], f"--depth-topics {DEPTH}", f"has no depth on '{DEPTH}'"),
        ([DEPTH], "--params-file {file}", "has no depth on 'depth/image'"),
        ([DEPTH], f"--attach --depth-topics {DEPTH}", "has no depth"),
        ([], f"--depth-topics {DEPTH}s", f"Did you mean '{DEPTH}'?"),
        ([INFO], f"--depth-topics {DEPTH}", f"has no CameraInfo on '{INFO}'"),
        (["/tf", "/tf_static"], f"--depth-topics {DEPTH} --target-frame odom", "has no TF"),
        ([], f"--depth-topics {DEPTH} {DEPTH}", "depth_topics has 2 entries"),
        ([], f"--depth-topics {DEPTH} --image-topics {DEPTH}", "is in image_topics too"),
        ([], f"--camera-info-topics {INFO}", "has no use alone"),
        ([], "--attach --target-frame odom", "unless --depth-topics is given"),
        ([COLOUR], "", "holds depth"),
        ([], "--ground-frame odom", f"cannot test ground_frame on '{COLOUR}' without depth"),
        ([], "--ground-frame odom --depth-topics none", "Give --ground-frame auto"),
        (["/tf", "/tf_static"], f"--depth-topics {DEPTH} --ground-frame odom", "has no TF"),
    ],
)
def test_a_bag_that_cannot_test_3d_is_refused(refusal, tmp_path, without, words, cause):
    file = tmp_path / "robot.yaml"
    file.write_text("/robot/trt_infer: {ros__parameters: {depth_topics: [depth/image]}}")
    bag = write_rgbd(tmp_path / "bag", without=without)
    assert cause in refusal(bag, *words.format(file=file).split())


def test_a_floor_needs_the_moving_transforms_too(tmp_path):
    with Bag(write_rgbd(tmp_path / "bag")) as bag:
        (camera,) = open_cameras(bag, (), {"depth_topics": DEPTH, "ground_frame": "odom"})
        assert camera.depth.tf == ["/tf"]


def test_a_file_s_on_demand_is_left_out_and_its_floor_can_be(tmp_path, monkeypatch):
    file = tmp_path / "robot.yaml"
    file.write_text("trt_infer: {ros__parameters: {on_demand: true, ground_frame: odom}}")
    launched = MagicMock()
    monkeypatch.setattr("trt_infer_ros.replay.launched_detector.Launched", launched)
    detector = LaunchedDetector(params_file=file, flags={"ground_frame": "auto"})
    with Bag(write_rgbd(tmp_path / "bag")) as bag:
        sources = detector.cameras(bag, ())
        with detector.running(sources, detector.routes(sources)):
            _, arguments = launched.call_args.args
    assert not {"on_demand", "params_file"} & set(arguments)


def test_the_camera_s_own_frame_needs_no_tf(tmp_path):
    with Bag(write_rgbd(tmp_path / "bag", without=["/tf", "/tf_static"])) as bag:
        (camera,) = open_cameras(bag, (), IN_ODOM | {"target_frame": "camera_optical"})
        assert (camera.depth.tf, camera.depth.tf_static) == ([], [])


def test_a_file_s_depth_follows_its_own_cameras(tmp_path):
    with Bag(write_rgbd(tmp_path / "one")) as one, BagWriter(tmp_path / "two") as two:
        for message in one.messages([COLOUR, DEPTH, INFO]):
            for robot in ("/a", "/b", "/unused"):
                topic = message.topic.replace("/robot", robot)
                two.write(topic, one.topics[message.topic].type, message.time_ns, message.data)
    parameters = {
        "image_topics": ["b/colour/image_rect", "a/colour/image_rect"],
        "depth_topics": ["b/depth/image", "a/depth/image"],
        "depth_scale": [0.001, 0.002],
    }
    (file := tmp_path / "robot.yaml").write_text(
        json.dumps({"/**": {"ros__parameters": parameters}})
    )
    detector = LaunchedDetector(params_file=file, namespace="test")
    with Bag(two.path) as bag:
        cameras = open_cameras(bag, (), detector.settings)
        assert [each.depth.topic.name for each in cameras] == ["/b/depth/image", "/a/depth/image"]
        cameras = open_cameras(bag, ["/a/colour/image_rect"], detector.settings)
        assert [info.first.topic for info in cameras[0].depth.infos] == ["/a/depth/camera_info"]
        (route,) = detector.routes(cameras)
        assert "rect" in route.image and all(
            name.startswith("/test/") for name in route.depth.names
        )
        assert detector._depth_arguments(cameras, [route])["depth_scale"] == "0.002"
        without_3d = LaunchedDetector(params_file=file, flags={"depth_topics": "none"})
        assert [each.depth for each in open_cameras(bag, (), without_3d.settings)] == [None] * 3


@pytest.mark.parametrize(
    ("recorded", "settings", "played"),
    [
        (["rgb", "depth"], {}, ["rgb", "depth"]),
        (["rgb"], {}, ["rgb"]),
        (["depth"], {}, ["depth"]),
        (["rgb", "depth"], {"camera_info_topics": "/depth/camera_info"}, ["depth"]),
    ],
)
def test_each_camera_info_is_played_beside_its_own_topic(tmp_path, recorded, settings, played):
    with Bag(write_raw_rgbd(tmp_path / "bag", recorded, compressed=True)) as bag:
        (camera,) = open_cameras(bag, (), {"depth_topics": "/depth/image_raw"} | settings)
        scene = next(pictures(camera, 1)).scene
    (route,) = LaunchedDetector(namespace="test").routes([camera])
    beside = {
        "rgb": route.image.replace("/image/compressed", "/camera_info"),
        "depth": route.depth.depth.replace("/image", "/camera_info"),
    }
    sent = dict(zip(route.depth.camera_infos, scene.camera_infos, strict=True))
    assert sent == {beside[name]: RAW_INFOS[name] for name in played}


def test_an_attached_detector_s_topics_are_remapped(tmp_path):
    with Bag(write_rgbd(tmp_path / "bag")) as bag:
        detector = AttachedDetector(remap={DEPTH: "/d", "tf": "/robot/tf"})
        (route,) = detector.routes(open_cameras(bag, (), IN_ODOM))
    assert route.depth == ("/d", (INFO,), "/robot/tf", "/tf_static")


@pytest.mark.parametrize(("stamped", "offset_ms"), [(True, -20), (False, 10)])
def test_each_picture_gets_its_own_depth_in_every_loop(tmp_path, stamped, offset_ms):
    scenes = scenes_of(write_rgbd(tmp_path / "bag", offset_ns=-20_000_000, stamped=stamped), 2)
    assert [number_of(scene) for scene in scenes] == [*range(FRAMES)] * 2
    assert {(scene.offset_ns, scene.has_depth) for scene in scenes} == {(offset_ms * 10**6, True)}


def test_each_picture_gets_the_transform_of_its_own_stamp(tmp_path):
    scenes = scenes_of(write_rgbd(tmp_path / "bag"), 2)
    travelled = [link.transform.translation.x for scene in scenes for link in scene.transforms]
    assert travelled == pytest.approx([*range(FRAMES)] * 2)


def test_depth_that_has_stopped_is_not_sent_again(tmp_path):
    scenes = scenes_of(write_rgbd(tmp_path / "bag", depths=range(2)))
    assert [(bool(each.depth), each.has_depth) for each in scenes[1:4]] == [
        (True, True),
        (False, False),
        (False, False),
    ]


@pytest.mark.parametrize(
    ("offset_ms", "has_depth", "period_s", "played_ms"),
    [(-20, True, 0.1, -20), (-20, True, 0.015, -5), (200, False, 0.015, 200)],
)
def test_depth_stays_nearest_its_picture_at_any_pace(offset_ms, has_depth, period_s, played_ms):
    scene = Scene([], [], b"", offset_ms * 10**6, has_depth)
    assert played_offset_ns(scene, period_s) == pytest.approx(played_ms * 1e6)


@pytest.mark.parametrize(
    ("step", "has_ended", "travelled"),
    [(-1, False, [0]), (-9, False, []), (2, True, [1]), (2, False, []), (9, True, [])],
)
def test_a_transform_is_held_only_at_the_ends_of_the_bag(step, has_ended, travelled):
    transforms = MovingTransforms()
    transforms.add(b"\0\1\0\0\1\0\0\0 cut short")
    for x in (0, 1):
        transforms.add(transform(START_NS + x * STEP_NS, b"/odom", b"/base", x, 0, 0, 0, 0, 0, 1))
    links = transforms.at(START_NS + step * STEP_NS, has_ended=has_ended)
    assert [link.transform.translation.x for link in links] == travelled
