"""Parameter files as people save them, through the real rcl."""

import pytest
import rclpy
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from support.encodings import encode
from support.models import scene

from trt_infer_ros.errors import SettingsError
from trt_infer_ros.ros.node.parameters import declare_settings, read_settings
from trt_infer_ros.ros.params_file import full_name, readable_arguments
from trt_infer_ros.settings import Settings
from trt_infer_ros.storage import share_dir

pytestmark = pytest.mark.ros

SCENE = encode(scene(320, 240, red=(10, 10, 90, 90), blue=(200, 100, 300, 200)), "bgr8")
FRONT = ("-r", "__ns:=/robot1", "-r", "__node:=front")


def section(*lines, key="/**"):
    return f"{key}:\n  ros__parameters:\n" + "".join(f"    {line}\n" for line in lines)


@pytest.fixture
def start(tmp_path):
    """Makes a bare node from a file's content and further arguments."""
    started = []

    def start(content, *words):
        file = tmp_path / "params.yaml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        context = rclpy.Context()
        with readable_arguments(["--ros-args", "--params-file", str(file), *words]) as arguments:
            rclpy.init(args=arguments, context=context)
        started.append(rclpy.create_node("trt_infer", context=context))
        declare_settings(started[-1])
        return started[-1]

    yield start
    for node in started:
        node.destroy_node()
        rclpy.shutdown(context=node.context)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_any_editor_s_file_is_read(start, encoding, ending):
    text = "# réglages\n---\n" + section("classes: [猫, 🐈]", "", "precision: FP16  # fast")
    settings = read_settings(start(text.replace("\n", ending).encode(encoding)))
    assert settings == Settings(classes=("猫", "🐈"), precision="fp16")


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("mean: [0, 0, 0]", (0.0, 0.0, 0.0)),
        ("mean: [0, 0.5, 1]", (0.0, 0.5, 1.0)),
        ("mean: [0, '.5', 1e-1]", (0.0, 0.5, 0.1)),
        ("batch_timeout_ms: 5", 5.0),
        ("score_threshold: 1", 1.0),
        ("score_threshold: .5", 0.5),
        ("score_threshold:", None),
        ("score_threshold: 0.00001\t# after a tab", 0.00001),
        ("labels: null", None),
        ("max_detections: 010", 10),
        ("classes: []", ()),
        ("classes: [0, person]", ("0", "person")),
        ("classes: [no, on, y, null, 007]", ("no", "on", "y", "null", "007")),
        ("classes: n", ("n",)),
        ("cuda_graph: Off", False),
        ("image_topics: /left", ("/left",)),
    ],
)
def test_values_mean_what_was_typed(start, line, value):
    assert getattr(read_settings(start(section(line))), line.partition(":")[0]) == value


def test_lists_on_the_command_line_may_be_mixed_or_empty(start):
    node = start(section("classes: [car]"), "-p", "mean:=[0, 0.5, 1]", "-p", "classes:=[]")
    assert read_settings(node) == Settings(mean=(0.0, 0.5, 1.0))


def test_a_later_value_wins_whatever_the_types(start):
    later = "-p", "mean:=[0, 0.5, 1]", "-p", "iou_threshold:=1", "-p", "iou_threshold:=0.25"
    node = start(section("mean: 0.5", "score_threshold: 1"), *later, "-p", "score_threshold:=0.5")
    assert read_settings(node) == Settings(
        mean=(0.0, 0.5, 1.0), iou_threshold=0.25, score_threshold=0.5
    )


def test_numbers_and_ros_s_own_parameters_keep_their_types(start):
    node = start(section("use_sim_time: yes", "max_batch: 2", "iou_threshold: 0.50", "a: {b: 5}"))
    names = ("use_sim_time", "max_batch", "iou_threshold")
    assert [node.get_parameter(name).value for name in names] == [True, 2, 0.5]
    assert node._parameter_overrides["a.b"].value == 5


def test_anchors_and_merges_are_followed(start):
    text = "rear:\n  ros__parameters: &all {max_batch: 2, wait: spin}\n"
    text += section("<<: *all", "wait: sleep", key="trt_infer")
    assert read_settings(start(text)) == Settings(max_batch=2, wait="sleep")


def test_an_anchor_s_name_may_be_used_again(start):
    text = section("max_batch: &n 2", "max_detections: &n 7", "batch_timeout_ms: *n")
    assert read_settings(start(text)) == Settings(max_batch=2, max_detections=7, batch_timeout_ms=7)


@pytest.mark.parametrize(
    "key", ["/**", "/**/front", "/*/front", "/robot1/*", "/robot1/**", "robot1/front"]
)
def test_a_key_that_matches_applies(start, key):
    assert read_settings(start(section("max_batch: 2", key=key), *FRONT)).max_batch == 2


@pytest.mark.parametrize("key", ["trt_infer", "front", "/*", "/robot2/front", "/**/trt_infer"])
def test_a_key_that_misses_the_node_is_fatal(start, key):
    text = section("use_sim_time: false") + section("max_batch: 2", key=key)
    with pytest.raises(SettingsError, match=r"this node is /robot1/front.\nChange the key"):
        start(text, *FRONT)


def test_a_file_may_be_shared_with_other_nodes(start, caplog):
    camera = section("device: /dev/video0", "fps: 30", key="camera")
    assert read_settings(start(camera, *FRONT)) == Settings()
    assert "for /camera, which are ignored: this node is /robot1/front" in caplog.text
    fleet = camera + section("max_batch: 2") + section("max_batch: 4", key="/robot2/front")
    assert read_settings(start(fleet, *FRONT)).max_batch == 2
    assert "for /robot2/front, which are ignored" in caplog.text


def test_the_exact_key_wins_within_a_file_and_the_later_argument_over_it(start):
    text = "robot1: {front: {ros__parameters: {max_batch: 2, wait: spin}}}\n"
    node = start(text + section("max_batch: 1"), *FRONT, "-p", "wait:=sleep")
    assert read_settings(node) == Settings(max_batch=2, wait="sleep")


@pytest.mark.parametrize(
    "rules",
    [
        "",
        "__ns:=/",
        "__name:=a __node:=b __ns:=/c/d __ns:=/e",
        "other:__node:=a trt_infer:__node:=b",
        "trt_infer:__ns:=/a",
        "trt_infer:__ns:=/a b:__ns:=/c __node:=b",
    ],
)
def test_the_node_s_name_is_foreseen_as_rcl_remaps_it(start, rules):
    words = [word for rule in rules.split() for word in ("--remap", rule)]
    assert full_name(words) == start(section(), *words).get_fully_qualified_name()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no parameters"),
        ("max_batch: 2", "'max_batch' outside 'ros__parameters'"),
        ("trt_infer:\n  max_batch: 2", "'max_batch' outside 'ros__parameters'"),
        (section("wait: spin") + "  max_batch: 2", "'max_batch' outside 'ros__parameters'"),
        ("ros__parameters:\n  max_batch: 2", "no node's name above"),
        ("/**:\n  ros_parameters:\n    max_batch: 2", "two underscores"),
        ("/**:\n\tros__parameters:", "Correct line 2. Indent with spaces"),
        (section("max_batch:2"), "a space after the colon"),
        (section("max_batch: 2", "max_batch: 4"), "'max_batch' twice"),
        (section("max_batch: 2") + "---\n" + section("wait: spin"), "2 YAML documents"),
        (section("classes: [café]").encode("latin-1"), "not UTF-8 text at line 3"),
        (section("classes: [[a]]"), "classes has a list or map inside"),
        (section("model: {path: a.onnx}"), "model has 'path' nested under it"),
        (section("use_sim_time: maybe"), "Use true or false"),
        (section("score_threshold: 80"), "score_threshold cannot be 80"),
        (section("score_threshold: 0,5"), "score_threshold cannot be '0,5'"),
        (section("image_topics: []"), "image_topics has 0 names"),
        (section("score_treshold: 0.5"), "Did you mean 'score_threshold'"),
        (section("Model: a.onnx"), "Did you mean 'model'"),
        (section("MAX-BATCH: 2"), "Did you mean 'max_batch'"),
        (section("threshold: 0.9"), "Did you mean 'score_threshold'. threshold is .* yolo_ros"),
    ],
)
def test_a_faulty_file_is_explained(start, content, message):
    with pytest.raises(SettingsError, match=message):
        read_settings(start(content))


def test_another_detector_s_name_that_may_be_meant_for_it_is_a_warning(start, caplog):
    others = "interval: 2", "nms_threshold: 0.7", "class-attrs-all: {topk: 5}", "num_classes: 3"
    node = start(section(*others, "iou_threshold: 0.6"))
    assert read_settings(node).changed() == {"iou_threshold": "0.6"}
    meant = (f"mean '{name}'?" for name in ("max_rate_hz", "iou_threshold", "max_detections"))
    for hint in (*meant, "It is read from the model"):
        assert hint in caplog.text


def test_the_shipped_files_apply_under_any_name(start):
    files = sorted(share_dir().glob("config/*.yaml"))
    assert files
    for file in files:
        assert "[]" not in file.read_text()
        assert read_settings(start(file.read_bytes(), *FRONT)).changed()


def test_a_launch_reads_a_package_s_file_and_an_empty_filter_can_be_set_later(
    peer, colour_model, tmp_path, monkeypatch
):
    (tmp_path / "share/ament_index/resource_index/packages").mkdir(parents=True)
    (tmp_path / "share/ament_index/resource_index/packages/robot").touch()
    (tmp_path / "share/robot").mkdir()
    text = section(f"model: {colour_model.as_uri()}", "classes: []", "mean: [0, 0.0, 0]", "fps: 3")
    (tmp_path / "share/robot/front.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path), prepend=":")
    peer.launch("cpu", params_file="package://robot/front.yaml", node_name="front")
    for classes, labels in ((None, ["red", "blue"]), (["blue"], ["blue"]), ([], ["red", "blue"])):
        if classes is not None:
            change = [Parameter("classes", value=classes).to_parameter_msg()]
            answer = peer.call(SetParameters, "front/set_parameters", parameters=change)
            assert answer.results[0].successful, answer.results[0].reason
        assert [found.label for found in peer.detect(SCENE)] == labels
    assert "ignoring the parameter 'fps'" in peer.log
    assert "mean=0.0,0.0,0.0" in peer.log


def test_a_launch_in_another_namespace_fails_instead_of_running_on_defaults(peer, tmp_path):
    (tmp_path / "params.yaml").write_text(section("model: best.onnx", key="trt_infer"))
    assert peer.launch("cpu", params_file=tmp_path / "params.yaml").wait(60) != 0
    assert f"for /trt_infer, but this node is {peer.namespace}/trt_infer" in peer.log
    assert "Traceback" not in peer.log
