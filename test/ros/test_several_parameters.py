"""Several models as ROS parameters, through the real rcl, up to the settings that are read."""

import runpy
from types import SimpleNamespace

import pytest
import rclpy
from rcl_interfaces.msg import SetParametersResult
from rclpy.parameter import Parameter

from launch import LaunchContext
from trt_infer_ros.errors import SettingsError
from trt_infer_ros.ros import launch_description
from trt_infer_ros.ros.node import lifecycle
from trt_infer_ros.ros.node import main as node_main
from trt_infer_ros.ros.node.parameters import declare_settings, read_settings, set_all, set_each
from trt_infer_ros.ros.params_file import readable_arguments
from trt_infer_ros.settings import Device, Settings
from trt_infer_ros.storage import share_dir
from trt_infer_ros.tools.cli.main import main

pytestmark = pytest.mark.ros

ROBOT = """/**:
  ros__parameters:
    image_topics: [/front/image, /rear/image]
    models: [people, floor]
    classes: [person]
    people: {model: yolo11n.onnx, tracking: true, priority: 1, deadline_ms: 20}
    floor: {model: deeplab.onnx, head: semantic, mean: 0.5, std: 0.5, device: "dla:0",
            max_rate_hz: 5, image_topics: [/front/image], classes: []}
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Runs `trt-infer node`, with a bare node in place of the one that loads models."""
    nodes = []

    def run_node(arguments, flags):
        context = rclpy.Context()
        with readable_arguments(arguments) as readable:
            rclpy.init(args=readable, context=context)
        overrides = [Parameter(name, value=value) for name, value in flags.items()]
        nodes.append(rclpy.create_node("trt_infer", context=context, parameter_overrides=overrides))
        declare_settings(nodes[-1])
        return 0

    def start(*words, file=None):
        if file:
            (tmp_path / "robot.yaml").write_text(file)
            words = ("--params-file", str(tmp_path / "robot.yaml"), *words)
        assert main(["node", *words]) == 0
        return nodes[-1]

    monkeypatch.setattr(node_main, "run_node", run_node)
    yield start
    for node in nodes:
        node.destroy_node()
        rclpy.shutdown(context=node.context)


def messages(values):
    return [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]


def test_a_file_gives_each_model_its_own_parameters(start):
    node = start(file=ROBOT)
    people, floor = read_settings(node).each_model()
    assert (people.model, people.tracking, people.deadline_ms) == ("yolo11n.onnx", True, 20)
    assert (people.cameras, people.classes) == ((0, 1), ("person",))
    assert (floor.device, floor.mean) == ((Device("dla"),), (0.5, 0.5, 0.5))
    assert (floor.cameras, floor.classes, floor.tracking) == ((0,), (), False)
    assert node.get_parameter("people.priority").value == 1
    assert "(default: as head)" in node.describe_parameter("people.head").description
    assert not node.has_parameter("people.reliability")


@pytest.mark.parametrize(
    "words",
    [
        "--ros-args -p people.max_batch:=4 -p floor.mean:=[0,0.5,1] -p floor.tracking:=true",
        "--people.max-batch 4 --floor.tracking --floor.mean=0,0.5,1",
        "people.max_batch:=4 floor.mean:=0,0.5,1 --floor.tracking true",
    ],
)
def test_flags_and_ros_arguments_win_over_the_file(start, words):
    people, floor = read_settings(start(*words.split(), file=ROBOT)).each_model()
    assert (people.max_batch, floor.max_batch) == (4, None)
    assert (floor.mean, floor.tracking) == ((0, 0.5, 1), True)


@pytest.mark.parametrize(
    "words",
    [
        "--models a,my_b --a.model x --my-b.model z",
        "models:=a,my_b a.model:=x my_b.model:=z",
        "--ros-args -p models:=[a,my_b] -p a.model:=x -p my_b.model:=z",
    ],
)
def test_several_models_need_no_file(start, words):
    models = read_settings(start(*words.split())).each_model()
    assert [(each.name, each.model) for each in models] == [("a", "x"), ("my_b", "z")]


@pytest.mark.parametrize("words", ["--models people", "--ros-args -p models:=people"])
def test_some_of_a_file_s_models_can_be_chosen(start, words):
    (people,) = read_settings(start(*words.split(), file=ROBOT)).each_model()
    assert people.model == "yolo11n.onnx"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tracking:", "traking:", "no parameter 'people.traking'. Did you mean 'people.tracking'"),
        ("tracking:", "conf:", "Did you mean 'people.score_threshold'.* Ultralytics"),
        ("tracking: true", "reliability: reliable", "people.reliability cannot differ"),
        ("people: {", "peple: {", "peple.model is for a model that is not in .* mean 'people'"),
        ("[people, floor]", "[people]", "floor.model is for a model that is not in models"),
        ("models: [people, floor]", "", "people.model is for a model that is not in models"),
        ("[people, floor]", "[people, a.onnx]", "cannot be part of a topic's name"),
        ("head: semantic", "head: {a: b}", "floor.head has 'a' nested under it"),
        ("priority: 1", "priority: high", "people.priority cannot be 'high'"),
        ("people: {", "people: a.onnx  # ", "Give its file as people.model"),
    ],
)
def test_a_mistake_is_explained(start, old, new, message):
    with pytest.raises(SettingsError, match=message):
        read_settings(start(file=ROBOT.replace(old, new)))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--models a --a.modle x", "Did you mean 'a.model'"),
        ("--a.model x", "Add a to models"),
        ("--models a --b.device cpu", "Add b to models"),
    ],
)
def test_a_wrong_flag_is_refused(start, capsys, words, message):
    assert main(["node", *words.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("digits", ["0" * 64, "1234" * 16, "1" * 61 + "e10"])
def test_a_checksum_that_looks_like_a_number_keeps_its_digits(start, digits):
    file = ROBOT.replace("tracking: true", f"model_sha256: {digits}")
    node = start("--ros-args", "-p", f"floor.model_sha256:={digits}", file=file)
    assert [each.model_sha256 for each in read_settings(node).each_model()] == [digits] * 2


def test_another_node_s_nested_parameters_are_only_ignored(start, caplog):
    file = "/**: {ros__parameters: {lidar: {model: VLP16, rpm: 600}}}"
    assert read_settings(start(file=file)) == Settings()
    assert "ignoring the parameter 'lidar.model'" in caplog.text
    assert read_settings(start(file=ROBOT + "    lidar: {device: /dev/ttyS0}\n")).models


def test_several_models_under_another_node_s_name_are_fatal(start, tmp_path, capsys):
    (tmp_path / "a.yaml").write_text(ROBOT.replace("/**", "front"))
    assert main(["node", "--params-file", str(tmp_path / "a.yaml")]) == 2
    assert "but this node is /trt_infer" in capsys.readouterr().err


@pytest.mark.parametrize("set_them", [set_each, set_all])
def test_models_can_be_named_later_and_in_any_order(start, set_them):
    node = start()
    set_them(node, messages({"a.model": "x", "models": ["a", "z"], "z.model": "y"}))
    assert [each.model for each in read_settings(node).each_model()] == ["x", "y"]
    set_them(node, messages({"models": ["z"], "z.model": None, "model": "for_all"}))
    assert [each.model for each in read_settings(node).each_model()] == ["for_all"]
    assert "not in models" in set_all(node, messages({"a.model": "x"})).reason
    assert "Did you mean 'z.model'" in set_all(node, messages({"z.modle": "x"})).reason
    assert "z.max_batch cannot be 0" in set_all(node, messages({"z.max_batch": 0})).reason
    assert "topic's name" in set_all(node, messages({"models": ["a b"]})).reason


@pytest.mark.node_in_process
def test_the_unconfigured_node_takes_models_and_their_options(start, monkeypatch):
    monkeypatch.setattr(lifecycle, "send_logs_to", lambda _: None)
    context = start("--ros-args", "-p", "b.model:=z").context
    node = lifecycle.InferenceNode(context=context, namespace="/unconfigured")
    results = set_each(node, messages({"a.model": "x", "models": "a,b", "a.max_batch": 0}))
    assert [each.successful for each in results] == [True, True, False]
    assert [each.model for each in read_settings(node).each_model()] == ["x", "z"]
    node.destroy_node()


@pytest.mark.parametrize("refused", ["models", "wait"])
def test_a_refused_request_leaves_models_as_it_was(start, refused):
    node = start()
    node.add_on_set_parameters_callback(
        lambda given: SetParametersResult(successful=all(each.name != refused for each in given))
    )
    request = messages({"models": ["a"], "a.model": "x", "wait": "spin"})
    assert not set_all(node, request).successful
    assert read_settings(node) == Settings()


def test_each_model_changes_together_with_what_goes_with_it(start):
    node = start(file=ROBOT)
    changes = []

    def note(parameters):
        changes.append([each.name for each in parameters])
        return SetParametersResult(successful="floor.model" not in changes[-1])

    node.add_on_set_parameters_callback(note)
    request = {"people.classes": "a", "floor.model": "x", "people.model": "y", "floor.classes": "b"}
    results = set_each(node, messages(request))
    assert changes[:2] == [["people.classes", "people.model"], ["floor.model", "floor.classes"]]
    assert [each.successful for each in results] == [True, False, True, True]
    changes.clear()
    set_each(node, messages({"people.classes": "c", "model": "z"}))
    assert changes == [["people.classes", "model"]]


@pytest.fixture
def launch(start, tmp_path, monkeypatch):
    """The settings of the node that a launch file starts, and the launch's warnings."""
    warnings = []
    logger = SimpleNamespace(warning=warnings.append, info=lambda _: None)
    monkeypatch.setattr(launch_description, "get_logger", lambda _: logger)
    monkeypatch.setattr(launch_description, "Node", SimpleNamespace)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "robot.yaml").write_text(ROBOT)

    def launch(name, words):
        file = runpy.run_path(str(share_dir() / f"launch/{name}.launch.py"))
        context = LaunchContext()
        context.launch_configurations.update(word.split(":=") for word in words.split())
        (node,) = file["generate_launch_description"]().entities[-1].execute(context)
        flags = [word for word in node.arguments if word.startswith("--")]
        files = [word for path in node.parameters for word in ("--params-file", path)]
        return read_settings(start(*flags, "--ros-args", *files)), warnings

    return launch


def test_a_launch_file_s_device_is_only_the_default(launch):
    words = "models:=a,b_c a.model:=m/a.onnx b_c.device:=gpu b_c.precision:=fp32 dla_core:=1"
    settings, warnings = launch("orin_dla", words)
    a, b_c = settings.each_model()
    assert (a.model, a.device, a.precision) == ("m/a.onnx", (Device("dla", 1),), "auto")
    assert (b_c.device, b_c.precision, b_c.memory) == ((Device("gpu"),), "fp32", "mapped")
    assert not warnings


def test_a_launch_argument_wins_over_a_model_s_value_in_the_file(launch):
    words = "params_file:=robot.yaml people.priority:=7 floor.max_rate_hz:=5.0"
    settings, (warning,) = launch("gpu", words)
    people, floor = settings.each_model()
    assert (people.priority, people.device, floor.device) == (7, (Device("gpu"),), (Device("dla"),))
    assert "people.priority:=7 wins over 'people.priority: 1'" in warning


@pytest.mark.parametrize(
    ("word", "advice"),
    [
        ("a.modle", "Did you mean 'a.model'"),
        ("a.conf", "Did you mean 'a.score_threshold'"),
        ("a.reliability", "cannot differ between models"),
        ("b.model", "not in models"),
        ("a", "Give its file as a.model"),
    ],
)
def test_a_wrong_launch_argument_gets_advice(launch, word, advice):
    settings, (warning,) = launch("cpu", f"models:=a {word}:=1 lidar.rpm:=600")
    assert warning.startswith(f"'{word}' is ignored") and advice in warning
    assert not settings.prefixed
