"""Remapping rules and `qos_overrides`, through the real rcl and DDS."""

import re

import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image
from std_srvs.srv import Trigger
from support.encodings import encode
from support.models import assert_finds, scene
from support.rgbd import camera_info, flat
from support.ros import image_message
from vision_msgs.msg import Detection3DArray

from trt_infer_ros.bags import Bag
from trt_infer_ros.errors import SettingsError
from trt_infer_ros.ros.node import lifecycle
from trt_infer_ros.ros.params_file import readable_arguments
from trt_infer_ros.transport.messages.arrays import write_array
from trt_infer_ros.transport.messages.cdr import Header

pytestmark = [pytest.mark.ros, pytest.mark.node_in_process]

BOXES = {"red": (240, 180, 400, 300)}
SCENE = encode(scene(640, 480, **BOXES), "bgr8")
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
IN_3D = "depth_topics:=/cam/depth target_frame:=base"
OVERRIDES = """
/**:
  ros__parameters:
    qos_overrides:
      {namespace}/objects:
        publisher: {{durability: transient_local, lifespan: 9223372036854775807}}
      {namespace}/cam/image:
        subscription: {{reliability: reliable, depth: 2}}
      {namespace}/calibration:
        subscription: {{reliability: reliable, durability: transient_local}}
"""


def words(flag, text):
    return [word for each in text.split() for word in (flag, each)]


@pytest.fixture
def start(peer, colour_model, monkeypatch):
    """Starts a node in this process, in the peer's namespace. Nothing spins it."""
    monkeypatch.setattr(lifecycle, "send_logs_to", lambda _: None)
    monkeypatch.setattr("trt_infer_ros.ros.node.configured.freeze_objects", lambda: None)
    context = rclpy.Context()
    nodes = []

    def start(rules="", parameters=""):
        rules = f"__ns:={peer.namespace} {rules}"
        parameters = f"model:={colour_model} device:=cpu shared_frames:='off' {parameters}"
        arguments = ["--ros-args", *words("-r", rules), *words("-p", parameters)]
        with readable_arguments(arguments) as readable:
            rclpy.init(args=readable, context=context)
        nodes.append(lifecycle.InferenceNode(context=context))
        nodes[0].start()
        return nodes[0]

    start.nodes = nodes
    yield start
    for node in nodes:
        node.destroy_node()
    rclpy.shutdown(context=context)


def published(node):
    return {each.topic_name for each in node.publishers}


def read(node):
    return {each.topic_name for each in node.subscriptions}


def test_a_remapped_node_answers_and_records_with_the_qos_of_its_file(peer, colour_model, tmp_path):
    file = tmp_path / "params.yaml"
    file.write_text(OVERRIDES.format(namespace=peer.namespace))
    # It is sent once, before the node starts, so only the override can bring it.
    peer.node.create_publisher(CameraInfo, "calibration", LATCHED).publish(camera_info(frame="cam"))
    rules = "image:=cam/image camera_info:=calibration detections:=objects detections_3d:=placed"
    peer.start_node(
        *words("-r", f"{rules} health:=trust"),
        *("--params-file", file),
        model=colour_model,
        depth_topics="cam/depth",
        record_dir=tmp_path / "incidents",
    )
    placed = peer.listen(Detection3DArray, "placed")
    healths = peer.listen(DiagnosticStatus, "trust", LATCHED)
    assert_finds(peer.detect(SCENE, "cam/image", results="objects"), BOXES)

    def send():
        message = image_message(SCENE, "cam")
        header = Header(message.header.stamp.sec, message.header.stamp.nanosec, b"cam")
        peer.camera("cam/depth", Image).publish(write_array(header, flat(2)))
        peer.camera("cam/image").publish(message)
        peer.spin(0.1)
        return len(placed) > 2 and healths

    peer.wait(send)
    assert placed[-1].detections[0].bbox.center.position.z == pytest.approx(2, abs=0.5)
    (writer,) = peer.node.get_publishers_info_by_topic(f"{peer.namespace}/objects")
    assert writer.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
    assert peer.status("cam/image")["reliability"] == "reliable"
    assert f"/cam/image -> {peer.namespace}/objects" in peer.log and "ignoring" not in peer.log
    assert not peer.set(
        f"qos_overrides.{peer.namespace}/cam/image.subscription.depth", 3
    ).successful

    incident = tmp_path / peer.call(Trigger, "trt_infer/record").message
    peer.wait((incident / "incident.json").exists)
    with Bag(incident / "bag") as bag:
        recorded = {name.removeprefix(peer.namespace) for name in bag.topics}
    assert {"/cam/camera_info", "/cam/image/detections_3d"} <= recorded


def test_every_topic_has_a_short_name(start):
    outputs = "detections health annotated detections_3d points markers objects velocities"
    outputs = [*outputs.split(), "timing", "label_info", "overview", "diagnostics"]
    rules = [f"{name}:=/new/{name}" for name in [*outputs, "camera_info"]]
    rules += ["image:=/cam/image", "~/markers:=/new/all_markers", "/tf:=/new/tf"]
    node = start(" ".join(rules), IN_3D)
    expected = {f"/new/{name}" for name in [*outputs, "annotated/compressed", "all_markers"]}
    assert published(node) - {"/parameter_events"} == expected
    assert read(node) == {"/cam/image", "/cam/depth", "/new/camera_info", "/new/tf", "/tf_static"}


def test_every_topic_takes_overrides_by_its_name_after_remapping(start, caplog):
    outputs = "detections health annotated annotated/compressed detections_3d points markers"
    outputs = [f"/cam/image/{name}" for name in outputs.split()]
    private = "objects", "velocities", "markers", "timing", "label_info", "overview"
    outputs += ["/diagnostics", *(f"/own/{name}" for name in private)]
    inputs = "/cam/image", "/cam/depth", "/cam/camera_info", "/tf", "/tf_static"
    overrides = [f"qos_overrides.{name}.publisher.depth:=7" for name in outputs]
    overrides += [f"qos_overrides.{name}.subscription.depth:=3" for name in inputs]
    rules = [f"~/{name}:=/own/{name}" for name in private]
    node = start(" ".join(["image:=/cam/image", *rules]), " ".join([IN_3D, *overrides]))
    depths = {each.topic_name: each.qos_profile.depth for each in node.publishers}
    del depths["/parameter_events"]
    assert depths == dict.fromkeys(outputs, 7)
    assert {each.qos_profile.depth for each in node.subscriptions} == {3}
    assert "ignoring" not in caplog.text


def test_several_models_and_cameras_are_told_apart(start):
    rules = "a/detections:=/a /rear/image/b/detections:=/rear_b b/detections:=/front_b"
    rules += " /rear/image/health:=/rear_health health:=/front_health b/label_info:=/labels"
    node = start(
        rules, "image_topics:=/front/image,/rear/image models:=a,b a.image_topics:=/rear/image"
    )
    moved = {"/a", "/rear_b", "/front_b", "/rear_health", "/front_health", "/labels"}
    assert moved | {"/front/image/b/health"} <= published(node)
    assert not [name for name in published(node) if name.endswith("/detections")]


def test_no_topic_is_remapped_twice(start):
    rules = "/a/depth:=/b/depth /b/depth:=/wrong /b/camera_info:=/info /info:=/wrong"
    rules += " detections:=/objects /objects:=/wrong"
    node = start(rules, "image_topics:=/b/image depth_topics:=/a/depth")
    assert read(node) == {"/b/image", "/b/depth", "/info", "/tf_static"}
    assert "/objects" in published(node)


def test_a_name_that_a_parameter_gives_is_no_short_name(start, caplog):
    rules = "objects:=/found detections:=/unused"
    node = start(rules, f"detection_topics:=objects {IN_3D}")
    assert {"/found", f"{node.get_fully_qualified_name()}/objects"} <= published(node)
    assert "ignoring the remapping of 'detections', because detection_topics" in caplog.text


@pytest.mark.parametrize(
    ("rules", "parameters", "error"),
    [
        ("detections:=/x", "image_topics:=/a,/b", "/a/detections or /b/.*\n.*-r /a/detections:=/x"),
        ("detections:=/x", "image_topics:=/a models:=m,n", "/a/m/detections or /a/n/detections"),
        ("camera_info:=/x", "image_topics:=/a/i,/b/i ground_frame:=floor", "/a/camera_info or /b/"),
        ("annotated:=/a", "image_topics:=/a", "/a would carry both pictures and results"),
        ("detections:=/x label_info:=/x", "", "both Detection2DArray and LabelInfo.\nRemap ~/lab"),
        ("", "qos_overrides./x.publisher.reliabilty:=reliable", "Did you mean 'reliability'"),
        ("", "qos_overrides./x.publisher.durability:=latched", "cannot be 'latched'.\nUse one of"),
        ("", "qos_overrides./x.publisher.deadline:=0.5", "cannot be 0.5.\nUse a whole number of n"),
        ("", "qos_overrides./x.subscription.depth:=-1", "depth cannot be -1"),
        ("image:=/x", "qos_overrides./x.subscription.reliability:=system_default", "for a camera"),
    ],
)
def test_what_cannot_be_followed_is_refused_and_leaves_no_topic(start, rules, parameters, error):
    with pytest.raises(SettingsError, match=error):
        start(rules, parameters)
    (node,) = start.nodes
    overview = f"{node.get_fully_qualified_name()}/overview"
    assert published(node) == {"/diagnostics", "/parameter_events", overview}


def test_an_override_that_matches_nothing_is_reported(start, caplog):
    overrides = "/cam/detection.publisher", "/cam.publisher", "/parameter_events.publisher"
    start("image:=/cam", " ".join(f"qos_overrides.{each}.depth:=1" for each in overrides))
    assert set(re.findall(r"ignoring qos_overrides\.(\S+),", caplog.text)) == set(overrides)
    assert "Did you mean '/cam/detections.publisher'?" in caplog.text


def test_an_override_that_the_camera_does_not_offer_is_named(start, peer):
    topic = f"{peer.namespace}/image"
    qos = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
    peer.node.create_publisher(Image, topic, qos)
    node = start("", f"qos_overrides.{topic}.subscription.reliability:=reliable")
    peer.wait(lambda: node.count_publishers(topic))
    cause, fix = node.configured.sources[0].explain_silence(None).splitlines()
    assert cause.startswith("incompatible QoS: Best effort publisher")
    assert f"qos_overrides.{topic}.subscription" in fix
