"""What is refused before anything starts, and how the started node is set up."""

import os
from pathlib import Path

import pytest

from trt_infer_ros.bags import BagWriter
from trt_infer_ros.errors import SettingsError
from trt_infer_ros.replay.launched_detector import LaunchedDetector, read_parameters
from trt_infer_ros.ros.dds import PROFILE, localhost_only

VERSION_1 = Path(__file__).with_name("report_v1.json")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--topics /imag", "Did you mean '/image'?"),
        ("--launch orin", "there is no preset 'orin'"),
        ("--launch replay", "there is no preset 'replay'"),
        ("--device tpu", "device cannot be 'tpu'"),
        ("--max-stage-ms inferense=5", "Did you mean 'inference'?"),
        ("--max-stage-ms inference", "Write it as inference=5"),
        ("--max-stage-ms inference=nan", "Write it as inference=5"),
        ("--attach --model a.onnx", "--model has no effect with --attach"),
        ("--attach --remap /other:=/image", "/other, which is not played"),
        ("--attach --remap /image:=/1st", "not a valid ROS name"),
        ("--attach --detection-topics /a /b", "2 names for 1 cameras"),
        ("--remap /image:=/other", "--remap has no effect without --attach"),
        ("--max-changed 0", "no effect without --baseline"),
        ("--find-max-rate --loops 2", "no effect with --find-max-rate"),
        ("--find-max-rate --rate 2", "no effect with --find-max-rate"),
        ("--baseline absent.json", "cannot read the report"),
        ("--params-file absent.yaml", "does not exist"),
        ("--html .", "cannot write"),
    ],
)
def test_bad_flags(refusal, small_bag, words, cause):
    assert cause in refusal(small_bag, *words.split())


def test_a_bag_without_images(refusal, tmp_path):
    with BagWriter(tmp_path / "bag") as bag:
        bag.write("/chatter", "std_msgs/msg/String", 1, b"\0\1\0\0\1\0\0\0\0")
    assert "/chatter (std_msgs/msg/String): 1 messages" in refusal(bag.path)


@pytest.mark.parametrize(("topic", "shift"), [("/image", 3), ("/other", 0)])
def test_a_baseline_of_another_bag(refusal, write_bag, topic, shift):
    bag = write_bag({topic: (160, 160)}, shift=shift)
    assert "the baseline is of another bag" in refusal(bag, "--baseline", VERSION_1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/**: {ros__parameters: {a: 1}}", {"a": "1"}),
        (
            "robot: {trt_infer: {ros__parameters: {a: 1}}, lidar: {ros__parameters: {b: 2}}}",
            {"a": "1"},
        ),
        ("trt_infer: {ros__parameters: {a: 1}}\n/**: {ros__parameters: {a: 2}}", {"a": "1"}),
        ("front: {ros__parameters: {a: 1}}", {"a": "1"}),
        ("front: {ros__parameters: {a: 1}}\nrear: {ros__parameters: {a: 2}}", None),
        ("model: a.onnx", None),
        ("{", None),
    ],
)
def test_parameters_are_found_in_any_namespace(tmp_path, text, expected):
    (path := tmp_path / "parameters.yaml").write_text(text)
    if expected:
        assert read_parameters(path) == expected
    else:
        with pytest.raises(SettingsError):
            read_parameters(path)


@pytest.mark.parametrize("distro", ["humble", "jazzy"])
def test_a_started_node_is_confined_whatever_the_shell_says(monkeypatch, distro):
    shell = {"ROS_DISTRO": distro, "ROS_LOCALHOST_ONLY": "0", "ROS_STATIC_PEERS": "robot"}
    monkeypatch.setattr(os, "environ", shell | {PROFILE: "config/fastdds_large_frames.xml"})
    LaunchedDetector().set_environment()
    assert localhost_only(shell).items() <= os.environ.items()
    assert "ROS_STATIC_PEERS" not in os.environ
    assert os.environ[PROFILE].endswith("_localhost.xml")
