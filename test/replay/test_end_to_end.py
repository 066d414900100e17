"""Bags through the real node, over DDS. Limits are wide: the machine may be busy."""

import json
import os
import signal
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import psutil
import pytest
import rclpy
from onnx import helper, numpy_helper

from trt_infer_ros.bags import BagWriter
from trt_infer_ros.bags.contents import IMAGE
from trt_infer_ros.errors import SetupError
from trt_infer_ros.replay import assert_replay_passes
from trt_infer_ros.transport.messages.cdr import Header, Writer

pytestmark = pytest.mark.ros

PATIENT = ("--max-slip-ms", 5000)
LOSSY = 0.5  # the limit on loss, where that is not what is tested
SIDE = "/side <b>/jpeg/compressed"  # no ROS name at all


@pytest.fixture(scope="module")
def two_cameras(write_bag):
    # 1080p is twelve times Fast DDS's default segment.
    return write_bag({"/front/image": (1920, 1080), SIDE: (160, 160)}, hz=3)


@pytest.fixture(scope="module")
def good(replay, two_cameras, small_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("good")
    parameters = {"model": str(small_model), "classes": ["red"], "score_threshold": 0.1}
    sections = {"/robot/trt_infer": {"ros__parameters": parameters | {"image_topics": ["other"]}}}
    (folder / "robot.yaml").write_text(json.dumps(sections))
    done = replay(
        *(two_cameras, "--launch", "cpu", "--params-file", folder / "robot.yaml", "--json"),
        *("--score-threshold", 0.3, "--max-p99-ms", 5000, "--max-loss", LOSSY, *PATIENT),
        *(f"--{name}={folder}/new/{name}" for name in ("report", "junit", "html", "trace")),
    )
    done.folder = folder / "new"
    return done


@pytest.fixture
def foreign(peer):
    image, results = f"{peer.namespace}/rgb", f"{peer.namespace}/objects"
    process = peer.run(Path(__file__).with_name("foreign_detector.py"), image, results)
    return {"remap": f"/image:={image}", "detection_topics": results, "pid": process.pid}


def slowed(model, path):
    """The same detector after 8 wide convolutions, whose result it needs and ignores."""
    model, wide = onnx.load(model), "images"
    work = []
    for layer, inputs in enumerate([3, *[128] * 7]):
        weights = np.random.default_rng(layer).normal(0, 0.01, (128, inputs, 3, 3))
        model.graph.initializer.append(numpy_helper.from_array(weights.astype("f4"), f"w{layer}"))
        work.append(helper.make_node("Conv", [wide, f"w{layer}"], [wide := f"wide{layer}"]))
    work.append(helper.make_node("ReduceMean", [wide], ["mean"], axes=[1, 2, 3]))
    work.append(helper.make_node("Sub", ["mean", "mean"], ["zero"]))
    work.append(helper.make_node("Add", ["images", "zero"], ["same"]))
    model.graph.node[0].input[0] = "same"
    for node in reversed(work):
        model.graph.node.insert(0, node)
    onnx.save(model, path)
    return path


def test_a_good_run_passes_and_accounts_for_every_frame(good):
    report = good.report
    assert (good.returncode, report["passed"], report["format_version"]) == (0, True, 1)
    assert "models" not in report and "max_late" not in report["limits"]
    assert [camera["topic"] for camera in report["cameras"]] == ["/front/image", SIDE]
    for camera in report["cameras"]:
        assert camera["sent"] == camera["received"] == 6  # without the warm-up
        assert camera["lost_in_transport"] == 0
        assert camera["answered"] + camera["dropped_by_node"] == 6
        assert camera["hz"] == pytest.approx(3)
        assert 0 < camera["stage_ms"]["inference"]["p50"] < camera["latency_ms"]["p50"]
        assert "age" in camera["stage_ms"]  # although the bag's stamps are zero
    assert report["node"]["cpu_percent"] > 0 and report["node"]["memory_mib"] > 50
    assert report["node"]["devices"]["cpu"]["precision"] == "fp32"
    assert report["machine"]["ros_distro"] == os.environ["ROS_DISTRO"]


def test_detections_are_kept_by_place_and_follow_the_parameters(good):
    frames = good.report["detections"][SIDE]
    assert len(frames) == good.report["cameras"][1]["answered"]
    for place, boxes in frames.items():
        assert boxes == [["red", 0.9, 8 * int(place), 16, 8 * int(place) + 64, 96]]
    node = good.report["node"]
    assert (node["score_threshold"], node["settings"]["device"]) == (0.3, "cpu")


def test_the_files_are_written(good):
    assert json.loads((good.folder / "report").read_text()) == good.report
    suite = ElementTree.parse(good.folder / "junit").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("8", "0")
    assert "PASSED" in (good.folder / "html").read_text()
    events = json.loads((good.folder / "trace").read_text())["traceEvents"]
    assert sum(event["name"] == "frame" for event in events) == good.report["answered"]


def test_a_report_has_every_field_of_version_1(good):
    stored = json.loads(Path(__file__).with_name("report_v1.json").read_text())
    assert stored.keys() <= good.report.keys()
    assert stored["cameras"][0].keys() <= good.report["cameras"][0].keys()
    for part in ("node", "bag", "pace", "limits", "latency_ms", "breakdown_ms"):
        assert stored[part].keys() <= good.report[part].keys()


def test_a_slow_model_fails_for_its_inference(good, two_cameras, small_model, tmp_path):
    with pytest.raises(AssertionError) as failure:
        assert_replay_passes(
            two_cameras,
            model=slowed(small_model, tmp_path / "slow.onnx"),
            device="cpu",
            classes=["red"],
            topics=[SIDE],
            max_loss=1,
            max_slip_ms=5000,
            max_p99_ms=10,
            max_stage_ms={"inference": 10, "decode": 5000},
            baseline=good.folder / "report",
        )
    failed = [line.split()[0] for line in str(failure.value).splitlines() if f" {SIDE}: " in line]
    assert failed == ["latency", "stage_inference", "baseline_latency"]
    assert "inference grew most" in str(failure.value)


def test_a_wrong_baseline_fails_the_launch(good, two_cameras, small_model, peer, tmp_path):
    report = tmp_path / "report.json"
    launch = peer.launch(
        "replay",
        bag=two_cameras,
        model=small_model,  # without classes:=red, it finds blue too
        device="cpu",
        image_topics=SIDE,
        baseline=good.folder / "report",
        max_regression=1000,
        max_loss=LOSSY,
        max_slip_ms=5000,
        report=report,
    )
    assert launch.wait(300) != 0
    (failed,) = [c for c in json.loads(report.read_text())["checks"] if not c["passed"]]
    assert failed["key"] == "baseline_detections"
    assert "'blue' (0.70) at [0, 100, 80, 150] is new" in failed["message"]


def test_the_launch_ends_well_only_with_the_node(small_bag, small_model, peer, tmp_path):
    arguments = {"bag": small_bag, "device": "cpu", "max_slip_ms": 5000, "use_sim_time": "true"}
    arguments["max_loss"] = LOSSY
    assert peer.launch("replay", model=small_model, **arguments).wait(300) == 0, peer.log
    assert "PASSED all 3 checks: answered, pace, loss." in peer.log
    junit = tmp_path / "junit.xml"
    assert peer.launch("replay", model=tmp_path / "no.onnx", junit=junit, **arguments).wait(300)
    assert "the node has stopped" in ElementTree.parse(junit).find(".//error").text


@pytest.mark.parametrize(
    ("name", "meant"),
    [("max_p99", "max_p99_ms"), ("MAX_LOSS", "max_loss"), ("baselin", "baseline")],
)
def test_a_misspelt_limit_fails_the_launch(small_bag, peer, name, meant):
    assert peer.launch("replay", bag=small_bag, **{name: 30}).wait(60) != 0
    assert f"no argument '{name}'. Did you mean '{meant}'?" in peer.log


def test_a_delay_shows_in_its_stage_and_each_loss_in_its_place(replay, small_bag, small_model):
    done = replay(
        *(small_bag, "--model", small_model, "--device", "cpu", "--json", *PATIENT),
        *("--hz", 12, "--loops", 4, "--max-loss", 0.1),
        faults={"delay_postprocess": 0.3, "lose_every": 4},
    )
    report, mean = done.report, done.report["breakdown_ms"]["mean"]
    assert report["stage_ms"]["postprocess"]["p50"] >= 300
    del mean["queue"]  # frames wait behind the delay
    assert max(mean, key=mean.get) == "postprocess"
    assert report["sent"] == 24 and report["lost_in_transport"] >= 6
    assert report["dropped"] == {"superseded": report["received"] - report["answered"]}
    assert (done.returncode, [*done.failed]) == (1, ["loss"])
    assert {"transport_loss", "overloaded"} <= {each["key"] for each in report["advice"]}


def test_the_search_stops_below_what_the_delay_allows(replay, small_bag, small_model):
    done = replay(
        *(small_bag, "--model", small_model, "--device", "cpu", "--json", *PATIENT),
        *("--find-max-rate", "--duration", 1),
        faults={"delay_postprocess": 0.1},
    )
    search = done.report["max_rate"]
    assert done.returncode == 0 and search["limited_by"] == ["loss"]
    assert done.report["pace"]["hz"] == search["hz"] < 14
    assert done.report["answered"] == done.report["sent"]


def test_frames_that_the_node_refuses_never_pass(replay, small_model, tmp_path):
    depth = Writer().header(Header()).uint32(2).uint32(2).string(b"32FC1").uint8(0).uint32(8)
    with BagWriter(tmp_path / "bag") as bag:
        bag.write("/depth", IMAGE, 0, depth.uint32(16).message(bytes(16)))
    words = (
        "--image-topics=/depth",
        "--model",
        small_model,
        "--device",
        "cpu",
        "--max-loss",
        1,
        "--html",
        tmp_path / "page",
    )
    done = replay(bag.path, *words, *PATIENT)
    assert done.returncode == 1
    assert "FAILED answered /depth: 0 of 1" in done.stdout
    assert "The node refused frames: 1 as" in done.stdout


def test_a_foreign_detector_is_judged_and_the_caller_left_alone(small_bag, foreign, peer):
    environment = dict(os.environ)
    report = assert_replay_passes(
        small_bag, attach=True, duration=2, max_slip_ms=5000, max_loss=LOSSY, **foreign
    )
    assert report["sent"] == 8 and report["latency_ms"]["p50"] > 0
    for unknown in ("received", "lost_in_transport", "dropped_by_node", "stage_ms"):
        assert report[unknown] is None and report["cameras"][0][unknown] is None
    assert report["node"]["memory_mib"] > 10
    assert ["picture", 1.0, -80, -80, 80, 80] in next(iter(report["detections"]["/image"].values()))
    assert os.environ == environment and peer.node.context.ok() and not rclpy.ok()


def test_attaching_to_our_node_counts_only_the_run(small_bag, small_model, peer):
    peer.start_node(model=small_model)
    remap = {"/image": f"{peer.namespace}/image"}
    report = assert_replay_passes(
        small_bag, attach=True, remap=remap, rate=2, max_slip_ms=5000, max_loss=LOSSY
    )
    assert report["received"] + report["lost_in_transport"] == report["sent"] == 6
    assert report["cameras"][0]["hz"] == pytest.approx(8)
    assert report["stage_ms"]["inference"]["p50"] > 0 and report["node"]["cpu_percent"] is None


def test_a_player_that_cannot_keep_pace_fails(replay, small_bag, foreign):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in foreign.items()]
    words = ("--attach", *flags, "--hz", 100, "--loops", 3, "--max-loss", 1, "--json")
    done = replay(small_bag, *words, faults={"slow_disk": 0.08})
    assert (done.returncode, [*done.failed]) == (1, ["pace"])
    assert done.report["slip_ms"]["max"] > 500
    assert done.report["advice"][0]["key"] == "player_slipped"


def test_attaching_to_nothing_is_a_set_up_error(small_bag, peer):
    with pytest.raises(SetupError, match=f"nothing subscribes to {peer.namespace}/nobody"):
        assert_replay_passes(
            small_bag, attach=True, remap={"image": f"{peer.namespace}/nobody"}, timeout=0.5
        )


def test_a_terminated_replay_leaves_no_process(small_bag, small_model, peer):
    words = (small_bag, "--model", small_model, "--device", "cpu", "--duration", 1000)
    process = peer.run("-m", "trt_infer_ros", "replay", *words)
    peer.wait(lambda: "warmed up" in peer.log)
    children = psutil.Process(process.pid).children(recursive=True)
    assert len(children) == 3  # a player, the launch and the node
    process.send_signal(signal.SIGTERM)
    assert process.wait(120) == 130
    assert not any(child.is_running() for child in children)
    assert "Traceback" not in peer.log


def test_a_robot_s_preset_does_not_hide_a_crash(small_bag, small_model, peer):
    words = small_bag, "--launch=orin_dla", "--device=cpu", f"--model={small_model}"
    process = peer.run("-m", "trt_infer_ros", "replay", *words, "--duration=1000")
    peer.wait(lambda: "warmed up" in peer.log)
    children = psutil.Process(process.pid).children(recursive=True)
    (node,) = (each for each in children if "--autostart=true" in each.cmdline())
    node.kill()
    assert process.wait(120) == 1
    assert "the node has stopped" in peer.log and "Starting it again" not in peer.log
