"""Tracks, 3D results and the second stage, from a real node."""

import array
import json
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import Quaternion, TransformStamped
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2
from support import task_models as models
from support.encodings import encode
from support.models import colour_classifier, scene
from support.ros import Status, image_message
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2DArray, Detection3DArray
from visualization_msgs.msg import Marker, MarkerArray

from trt_infer_ros import FrameError, FramePublisher
from trt_infer_ros.bags import Bag, BagWriter
from trt_infer_ros.ros.node.transforms import Transforms
from trt_infer_ros.ros.topics import message_class
from trt_infer_ros.transport.messages.cdr import Header

pytestmark = pytest.mark.ros

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
PICTURE = scene(320, 240, red=(160, 80, 240, 120))
MILLIMETRES = np.where(PICTURE[..., 2], 2000, 3000).astype(np.uint16)
CENTRE = 0.4, -0.2, 2  # in the optical frame


def depth_message(header, values=MILLIMETRES):
    (height, width), encoding = values.shape, "16UC1" if values.dtype == np.uint16 else "32FC1"
    shape = {"height": height, "width": width, "step": values.strides[0]}
    return Image(header=header, encoding=encoding, data=array.array("B", values.tobytes()), **shape)


def info_message(header, width=320, height=240, fx=200.0, fy=200.0, cx=159.5, cy=119.5):
    k = [fx, 0.0, cx, 0.0, fy, cy, 0.0, 0.0, 1.0]
    return CameraInfo(header=header, width=width, height=height, k=k, d=[0.0] * 5)


def optical(parent, child, x=0.0, stamp=None):
    link = TransformStamped(child_frame_id=child)
    link.header.frame_id, link.transform.translation.x = parent, x
    link.header.stamp = stamp or link.header.stamp
    q = link.transform.rotation
    q.x, q.y, q.z, q.w = -0.5, 0.5, -0.5, 0.5
    return TFMessage(transforms=[link])


def xyz(vector):
    return vector.x, vector.y, vector.z


def stream(peer, until, *senders, picture=PICTURE):
    """Sends pictures, each after whatever the `senders` make of its header."""

    def step():
        message = image_message(encode(picture, "bgr8"), "cam")
        for send in senders:
            send(message.header)
        peer.spin(0.03)
        peer.camera().publish(message)
        peer.spin(0.1)
        return until()

    return peer.wait(step)


def sender(peer, topic, kind, make):
    publisher = peer.node.create_publisher(kind, topic, 10)
    return lambda header: publisher.publish(make(header))


def test_ids_second_classes_and_live_changes(peer, colour_model, tmp_path):
    second = {"secondary.model": colour_classifier(tmp_path / "colours.onnx")}
    peer.launch("cpu", model=colour_model, tracking=True, track_memory_s=60, **second)
    answers = peer.listen(Detection2DArray, "image/detections")
    timings = peer.listen(DiagnosticArray, "trt_infer/timing")
    (found,) = stream(peer, lambda: answers and [d for d in answers[-1].detections if d.id])
    assert [each.hypothesis.class_id for each in found.results] == ["red", "0"]
    assert (found.bbox.center.position.x, found.bbox.size_y, found.id) == (200, 40, "1")

    # As a weak detection it is not published, but it keeps its track through a new model.
    assert peer.set("class_thresholds", "red=0.95").successful
    stream(peer, lambda: not answers[-1].detections)
    assert peer.set("model", str(colour_model)).successful
    stream(peer, lambda: peer.log.count("model: yolov8") == 2)
    assert peer.set("class_thresholds", "", "roi", "160x160+60+0").successful
    (found,) = stream(peer, lambda: [d for d in answers[-1].detections if d.bbox.size_x == 60])
    assert found.id == "1" and len(found.results) == 2
    steps = {"track_ms", "secondary_ms", "merge_ms"}  # a frame's timing follows its result
    peer.wait(lambda: timings and steps <= Status(timings[-1].status[0]).keys())
    assert peer.status("secondary cpu").number("crops") > 0
    assert peer.set("roi", "10x10+999+0").successful
    stream(peer, lambda: "lies outside this 320x240" in peer.log)
    assert "cannot change" in peer.set("secondary.max_crops", 3).reason


@pytest.mark.parametrize("form", ["16UC1", "32FC1", "compressedDepth", "shared"])
def test_every_form_of_depth_gives_the_same_box(peer, colour_model, form):
    topic = "depth/image" + "/compressedDepth" * (form == "compressedDepth")
    peer.start_node(model=colour_model, depth_topics=topic)
    png = array.array("B", bytes(12) + cv2.imencode(".png", MILLIMETRES)[1].tobytes())
    metres = MILLIMETRES[::2, ::2] / np.float32(1000)

    def share(header):
        stamp_ns = header.stamp.sec * 10**9 + header.stamp.nanosec
        frames.publish(metres, encoding="32FC1", stamp_ns=stamp_ns, frame_id="cam")

    kind, make = {
        "32FC1": (Image, lambda header: depth_message(header, metres)),
        "compressedDepth": (
            CompressedImage,
            lambda h: CompressedImage(header=h, format="16UC1; compressedDepth", data=png),
        ),
    }.get(form, (Image, depth_message))
    boxes = peer.listen(Detection3DArray, "image/detections_3d")
    flat = peer.listen(Detection2DArray, "image/detections")
    with FramePublisher(
        f"{peer.namespace}/depth/{'image' if form == 'shared' else 'unused'}"
    ) as frames:
        depth = share if form == "shared" else sender(peer, topic, kind, make)
        info = sender(peer, "depth/camera_info", CameraInfo, info_message)
        stream(
            peer,
            lambda: boxes and flat and flat[-1].detections[0].results[0].pose.pose.position.z > 0,
            depth,
            info,
        )
        assert (peer.status(topic)["source"] == "shared memory") == (form == "shared")
    (box,), (found,) = boxes[-1].detections, flat[-1].detections
    assert (boxes[-1].header.frame_id, box.results[0].hypothesis.class_id) == ("cam", "red")
    np.testing.assert_allclose(
        [*xyz(box.bbox.center.position), *xyz(box.bbox.size)], [*CENTRE, 0.8, 0.4, 0.01], atol=0.03
    )
    np.testing.assert_allclose(xyz(found.results[0].pose.pose.position), CENTRE, atol=0.02)


def test_each_missing_part_is_named_and_then_the_transform_is_the_frame_s_own(peer, tmp_path):
    model, world = (
        models.colour_objects(tmp_path / "pose.onnx", "pose"),
        f"world{peer.namespace[1:]}",
    )
    tracking = {"tracking": True, "track_memory_s": 600}
    peer.start_node(model=model, depth_topics="depth/image", target_frame=world, **tracking)
    flat = peer.listen(Detection2DArray, "image/detections")
    boxes, markers, points = (
        peer.listen(kind, f"image/{name}")
        for kind, name in (
            (Detection3DArray, "detections_3d"),
            (MarkerArray, "markers"),
            (PointCloud2, "keypoints_3d"),
        )
    )
    transforms, places = peer.node.create_publisher(TFMessage, "/tf", 10), {}

    def drive(header):
        """The robot moves a metre for each frame, and has gone on by the time of the answer."""
        later = deserialize_message(serialize_message(header.stamp), type(header.stamp))
        later.sec, later.nanosec = divmod(later.sec * 10**9 + later.nanosec + 10**7, 10**9)
        places[header.stamp.nanosec] = x = float(len(places))
        transforms.publish(optical(world, "cam", x, header.stamp))
        transforms.publish(optical(world, "cam", x + 0.5, later))

    senders = []
    for words, send in (
        ("no depth has come", sender(peer, "depth/image", Image, depth_message)),
        ("no CameraInfo has come", sender(peer, "depth/camera_info", CameraInfo, info_message)),
        ("there is no transform", drive),
    ):
        stream(peer, lambda: words in peer.log and flat, *senders)  # noqa: B023
        assert peer.status("depth/image", lambda status: words in status.message).level == 2  # noqa: B023
        assert (
            not boxes and np.isnan(xyz(flat[-1].detections[0].results[0].pose.pose.position)).all()
        )
        senders.append(send)
    stream(peer, lambda: markers and points and boxes and boxes[-1].detections[0].id, *senders)
    (box,), header = boxes[-1].detections, boxes[-1].header
    assert header.frame_id == world
    np.testing.assert_allclose(
        xyz(box.bbox.center.position), [places[header.stamp.nanosec] + 2, -0.4, 0.2], atol=0.03
    )
    np.testing.assert_allclose(xyz(box.bbox.size), [0.01, 0.8, 0.4], atol=0.03)
    assert [field.name for field in points[-1].fields] == ["x", "y", "z", "score"]
    np.testing.assert_allclose(np.frombuffer(points[-1].data, "f4")[1:4], [0, 0.4, 0.9], atol=0.02)
    assert [each.ns for each in markers[-1].markers] == ["", "boxes", "labels", "joints"]
    letters = markers[-1].markers[2].scale
    space_m = letters.x or 1.0  # RViz keeps the space that it made for letters a metre high
    assert 0 < space_m < letters.z
    stream(peer, lambda: len(markers[-1].markers) == 1, *senders, picture=PICTURE * 0 + 120)
    assert markers[-1].markers[0].action == Marker.DELETEALL and not boxes[-1].detections


def test_the_node_gives_no_3d_that_it_cannot_trust_and_recovers(peer, colour_model):
    frame = f"cam{peer.namespace[1:]}"
    peer.start_node(
        model=colour_model,
        image_topics="[image, body]",
        depth_topics="[depth/image, depth/image]",
        camera_axes="[auto, body]",
        depth_tolerance_ms=1000,
    )
    flat = peer.listen(Detection2DArray, "image/detections")
    boxes = peer.listen(Detection3DArray, "image/detections_3d")
    body_boxes = peer.listen(Detection3DArray, "body/detections_3d")
    statuses = peer.listen(DiagnosticArray, "/diagnostics")
    depths = peer.node.create_publisher(Image, "depth/image", 10)
    infos = peer.node.create_publisher(CameraInfo, "depth/camera_info", 10)
    healths = peer.listen(DiagnosticStatus, "image/health", LATCHED)
    picture = image_message(encode(PICTURE, "bgr8"), frame)
    picture.header.stamp.sec = picture.header.stamp.nanosec = 0

    def send_until(depth, level, words):
        def step():
            picture.data[1] = (picture.data[1] + 2) % 100  # or it would be frozen
            infos.publish(info_message(picture.header))
            depths.publish(depth_message(picture.header, depth))
            for topic in ("image", "body"):
                peer.camera(topic).publish(picture)
            peer.spin(0.1)
            own = [s for each in statuses for s in each.status if peer.namespace in s.name]
            return any((s.level[0], s.message[: len(words)]) == (level, words) for s in own)

        statuses.clear()
        peer.wait(step)

    def position():
        return xyz(flat[-1].detections[0].results[0].pose.pose.position)

    send_until(MILLIMETRES * 0, 2, "no_depth: the depth on")
    assert not boxes and not body_boxes and np.isnan(position()).all()
    peer.wait(lambda: any(each.message.startswith("no_depth") for each in healths))
    while not (boxes and body_boxes):
        send_until(MILLIMETRES, 0, "locating")
    np.testing.assert_allclose(xyz(boxes[-1].detections[0].bbox.center.position), CENTRE, atol=0.02)
    ahead = body_boxes[-1].detections[0].bbox.center.position
    np.testing.assert_allclose(xyz(ahead), [2, -0.4, 0.2], atol=0.02)
    status = peer.status("depth/image", lambda each: "no_frames" in each.message)
    assert status.level == 2
    mounts = peer.node.create_publisher(TFMessage, "/tf_static", LATCHED)
    mounts.publish(optical(frame, f"{frame}_optical"))
    send_until(MILLIMETRES, 2, "bad_geometry: the picture's frame")
    assert np.isnan(position()).all()


def test_tf2_s_transform_must_be_a_pose_and_for_a_zero_stamp_still_be_coming(peer):
    world = f"world{peer.namespace[1:]}"
    transforms = Transforms(peer.node, world)
    publisher = peer.node.create_publisher(TFMessage, "/tf", 10)
    stamp = peer.node.get_clock().now().to_msg()
    zero, endless, good = (
        optical(world, f"{world}_{name}", x, stamp).transforms[0]
        for name, x in (("zero", 0.0), ("endless", float("inf")), ("good", 3.0))
    )
    zero.transform.rotation = Quaternion(w=0.0)

    def look_up(name, seconds=0):
        try:
            return transforms.lookup(Header(frame_id=f"{world}_{name}".encode()), seconds * 10**9)
        except FrameError as error:
            assert error.reason == "without_transform"
            return None

    def has_come():
        publisher.publish(TFMessage(transforms=[zero, endless, good]))
        return look_up("good") is not None

    peer.wait(has_come)
    assert look_up("good")[0].tolist() == [0, 0, 1, 3]
    assert look_up("zero") is None and look_up("endless") is None
    assert look_up("good", seconds=5) is None
    transforms.close()


def test_the_realsense_example_on_a_bag(peer, samples, tmp_path):
    camera, frame = "/camera/camera", "camera_color_optical_frame"
    lens = json.loads((samples / "rgbd/intrinsics.json").read_text())["desk"]
    units = lens.pop("depth_units_per_metre")
    colour = encode(cv2.imread(str(samples / "rgbd/desk1.color.jpg")), "rgb8")
    depth = cv2.imread(str(samples / "rgbd/desk1.depth.png"), cv2.IMREAD_ANYDEPTH) // (
        units // 1000
    )
    with BagWriter(tmp_path / "bag") as bag:
        for number in range(6):
            picture = image_message(colour, frame)
            picture.header.stamp.sec, picture.header.stamp.nanosec = 100, number * 10**8
            for topic, message in {
                "/tf_static": optical("camera_link", frame),
                f"{camera}/aligned_depth_to_color/camera_info": info_message(
                    picture.header, **lens
                ),
                f"{camera}/aligned_depth_to_color/image_raw": depth_message(picture.header, depth),
                f"{camera}/color/image_raw": picture,
            }.items():
                kind = f"{type(message).__module__.partition('.')[0]}/msg/{type(message).__name__}"
                bag.write(topic, kind, time.time_ns(), serialize_message(message))
    example, model = (
        Path(__file__).parents[2] / "examples/realsense.launch.py",
        models.sample_model(samples, tmp_path, "yolov8n"),
    )
    peer.run(
        "-m",
        "trt_infer_ros.ros.launch_file",
        example,
        f"model:={model}",
        "device:=cpu",
        "rviz:=false",
    )
    results = peer.listen(Detection3DArray, f"{camera}/color/image_raw/detections_3d")
    flat = peer.listen(Detection2DArray, f"{camera}/color/image_raw/detections")
    peer.wait(lambda: "ready:" in peer.log)

    def wait_for_answer(count):
        """A slow CPU would skip too many frames to confirm a track. Discovery can lose one."""
        lost_at = time.monotonic() + 10
        peer.wait(lambda: len(flat) > count or time.monotonic() > lost_at)

    with Bag(tmp_path / "bag") as bag:
        publishers = {
            name: peer.node.create_publisher(
                message_class(topic.type), name, LATCHED if "tf" in name else 10
            )
            for name, topic in bag.topics.items()
        }

        def play():
            for message in bag.messages():
                publishers[message.topic].publish(bytes(message.data))
                if message.topic == f"{camera}/color/image_raw":
                    wait_for_answer(len(flat))
                peer.spin(0.05)
            return [
                d
                for each in results
                for d in each.detections
                if d.id and d.results[0].hypothesis.class_id == "tv"
            ]

        monitor = peer.wait(play)[0]
    assert monitor.header.frame_id == "camera_link"
    np.testing.assert_allclose(xyz(monitor.bbox.center.position), [1.53, 0.04, 0.26], atol=0.06)
    for topic in ("markers", "annotated"):
        name = f"{camera}/color/image_raw/{topic}"
        assert name in example.with_name(
            "realsense.rviz"
        ).read_text() and peer.node.count_publishers(name)
