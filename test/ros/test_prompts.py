"""New prompts for a node that is answering frames."""

import pytest
from filelock import FileLock
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from support.marks import REAL
from support.models import assert_finds
from support.prompts import PICTURE, colour_owl, places_of, teach
from vision_msgs.msg import LabelInfo

from trt_infer_ros.images.files import PHOTOS, read_picture
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.models.prompts import vectors_path

pytestmark = pytest.mark.ros

FRAME = Frame.from_array(PICTURE)
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def request_for(**values):
    parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
    return SetParameters.Request(parameters=parameters)


def test_the_node_goes_on_while_new_prompts_are_read_and_then_uses_them(peer, tmp_path):
    teach(tmp_path, "red")
    peer.start_node(**colour_owl(tmp_path), prompts="red", classes="red")
    labels = peer.listen(LabelInfo, "trt_infer/label_info", LATCHED)
    assert_finds(peer.detect(FRAME), places_of("red"))
    client = peer.client(SetParameters, "trt_infer/set_parameters")

    prompts = ["a blue", "a green", "a cat"]
    with FileLock(f"{vectors_path(tuple(prompts), tmp_path)}.lock"):  # as if they took long
        first = client.call_async(request_for(classes="a blue", prompts=prompts))
        second = client.call_async(request_for(classes="a blue,a green"))
        peer.wait(lambda: "waiting for another process" in peer.log)
        shown = peer.call(GetParameters, "trt_infer/get_parameters", names=["prompts"])
        assert shown.values[0].string_value == "red"
        assert_finds(peer.detect(FRAME), places_of("red"))
        assert not (first.done() or second.done())
        teach(tmp_path, *prompts)
    peer.wait(lambda: first.done() and second.done())
    assert all(each.successful for each in (*first.result().results, *second.result().results))
    assert_finds(peer.detect(FRAME), places_of(*prompts))
    peer.wait(lambda: labels and [each.class_name for each in labels[-1].class_map] == prompts)

    assert "there are none" in peer.set("prompts", "").reason
    assert "no class 'a blue'" in peer.set("prompts", "red").reason
    assert_finds(peer.detect(FRAME), places_of(*prompts))
    assert "dropped" not in peer.log and "Traceback" not in peer.log


def test_of_several_models_only_the_one_with_prompts_takes_them(peer, tmp_path, colour_model):
    teach(tmp_path, "red")
    options = colour_owl(tmp_path) | {"models": "owl,yolo", "yolo.model": colour_model}
    recording = {"record_dir": tmp_path / "incidents", "record_on": "class=a later prompt"}
    peer.start_node(**options, **recording, prompts="red")
    peer.wait(lambda: "ready:" in peer.log)
    assert "takes no prompts" in peer.set("yolo.prompts", "red").reason
    assert peer.set("prompts", teach(tmp_path, "green")).successful
    assert_finds(peer.detect(FRAME, results="image/owl/detections"), places_of("green"))


@pytest.mark.hub
@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=REAL.marks)])
def test_owlvit_s_words_change_under_traffic(peer, device):
    photo = Frame.from_array(read_picture(PHOTOS / "astronaut.jpg"))
    options = {"prompts": "a flag", "score_threshold": 0.3, "optimization_level": 0}
    peer.start_node(model="owlvit-base-patch32", device=device, **options)
    peer.wait(lambda: "ready:" in peer.log, timeout=800)
    client = peer.client(SetParameters, "trt_infer/set_parameters")
    answers = [peer.detect(photo)]
    change = client.call_async(request_for(prompts="a forklift,a helmet"))
    while not change.done():
        answers.append(peer.detect(photo))
    answers.append(peer.detect(photo))
    assert change.result().results[0].successful
    first_new = [found[0].label for found in answers].index("a helmet")
    assert first_new > 0 and "dropped" not in peer.log
    for found in answers[:first_new]:
        assert_finds(found, {"a flag": (1, 1, 107, 510)}, within=8)
    for found in answers[first_new:]:
        assert_finds(found, {"a helmet": (274, 337, 511, 512)}, within=8)
