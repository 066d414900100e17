"""Several models through the real node. Limits are wide: the machine may be busy."""

import json
from xml.etree import ElementTree

import pytest
from support import task_models as models
from support.rgbd_bag import COLOUR, DEPTH, write_rgbd

from trt_infer_ros.replay import assert_replay_passes
from trt_infer_ros.replay.report import read_report

pytestmark = pytest.mark.ros

FRONT = "/front/image"
REAR = "/rear/image"
PATIENT = ("--max-slip-ms=5000", "--max-loss=0.5")


@pytest.fixture(scope="module")
def bag(write_bag):
    return write_bag(dict.fromkeys([FRONT, REAR, "/unused/image"], (160, 160)), frames=8, hz=8)


@pytest.fixture(scope="module")
def floor_model(tmp_path_factory):
    return models.colour_labels(tmp_path_factory.mktemp("floor") / "floor.onnx")


@pytest.fixture(scope="module")
def started(replay, bag, small_model, floor_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("several")
    (folder / "broken.onnx").write_text("no model")
    parameters = {
        "image_topics": ["rear/image", "front/image"],
        "models": ["people", "floor", "broken"],
        "people": {"model": str(small_model), "deadline_ms": 0.1, "score_threshold": 0.4},
        "floor": {
            "model": str(floor_model),
            "head": "semantic",
            "max_rate_hz": 2,
            "image_topics": ["front/image"],
        },
        "broken": {"model": str(folder / "broken.onnx"), "image_topics": ["rear/image"]},
    }
    file = folder / "robot.yaml"
    file.write_text(json.dumps({"/robot/trt_infer": {"ros__parameters": parameters}}))
    done = replay(
        *(bag, "--launch=cpu", "--params-file", file, *PATIENT),
        *("--max-p99-ms=5000", "--people.max-p99-ms", "0.001", "--people.score-threshold=0.5"),
        *(f"--{name}={folder}/{name}" for name in ("report", "junit", "html", "trace")),
    )
    assert done.returncode == 1, done.stderr
    done.folder = folder
    done.report = read_report(folder / "report")
    return done


def test_each_model_is_judged_on_its_own_cameras_and_limits(started):
    failed = {check["name"] for check in started.report["checks"] if not check["passed"]}
    assert failed == {
        *(f"{key} people {topic}" for key in ("latency", "deadline") for topic in (FRONT, REAR)),
        *(f"{key} broken {REAR}" for key in ("answered", "running", "loss", "latency")),
    }
    people, floor, broken = started.report["models"].values()
    assert [camera["topic"] for camera in people["cameras"]] == [REAR, FRONT]
    for camera in people["cameras"]:
        assert camera["sent"] == camera["received"] == 8  # each was played once
        assert camera["late"] == camera["answered"] > 0
    assert people["node"]["score_threshold"] == 0.5
    assert "wins over" not in started.stderr
    assert list(people["node"]["devices"]) == ["cpu"]
    assert {box[0] for box in people["detections"][FRONT]["0"]} == {"red", "blue"}
    assert "broken.onnx" in broken["cameras"][0]["failure"]
    assert floor["passed"] and floor["format_version"] == 1


def test_a_model_s_own_rate_and_cameras_are_no_loss(started):
    floor = started.report["models"]["floor"]
    (camera,) = floor["cameras"]
    assert camera["topic"] == FRONT and "late" not in camera
    assert camera["dropped"]["rate_limited"] > 4  # which is over the limit on loss
    assert camera["stage_ms"]["inference"]["p50"] > 0
    assert floor["node"]["settings"]["head"] == "semantic"
    assert list(floor["extras"][FRONT]["0"]) == ["labels"]


def test_every_output_covers_each_model(started):
    folder = started.folder
    cases = ElementTree.parse(folder / "junit").iter("testcase")
    assert [case.get("name") for case in cases] == [c["name"] for c in started.report["checks"]]
    events = json.loads((folder / "trace").read_text())["traceEvents"]
    processes = [each["args"]["name"] for each in events if each["name"] == "process_name"]
    assert processes == [f"people {REAR}", f"people {FRONT}", f"floor {FRONT}", f"broken {REAR}"]
    page = (folder / "html").read_text()
    assert page.count("<h2>Checks</h2>") == 3
    for model in ("people", "floor", "broken"):
        assert f'id="{model}"' in page
        assert f"Model {model}:" in started.stdout
    assert f"FAILED deadline people {FRONT}" in started.stdout


def test_the_models_of_a_running_node_are_found(
    replay, peer, bag, started, small_model, floor_model
):
    own = {
        "people.model": small_model,
        "people.classes": "red",
        "floor.model": floor_model,
        "floor.head": "semantic",
        "floor.image_topics": "[front]",
    }
    peer.start_node(models="[people,floor]", image_topics="[front,rear]", **own)
    remap = f"--remap={FRONT}:={peer.namespace}/front,{REAR}:={peer.namespace}/rear"
    done = replay(
        *(bag, "--attach", "--topics", FRONT, REAR, remap, *PATIENT, "--json"),
        *("--baseline", started.folder / "report", "--max-regression=1e6"),
    )
    failed = [check["name"] for check in done.report["checks"] if not check["passed"]]
    assert failed == [f"baseline_detections people {topic}" for topic in (FRONT, REAR)]
    assert "'blue'" in done.failed["baseline_detections"]
    assert [camera["topic"] for camera in done.report["models"]["floor"]["cameras"]] == [FRONT]
    assert "the baseline also has broken, which was not compared" in done.report["warnings"]


def test_only_the_models_with_boxes_are_tested_in_3d(tmp_path, small_model, floor_model):
    report = assert_replay_passes(
        write_rgbd(tmp_path / "bag"),
        models=["people", "floor"],
        people={"model": small_model, "max_stage_ms": {"queue": 5000}},
        floor={"model": floor_model, "head": "semantic"},
        device="cpu",
        depth_topics=DEPTH,
        target_frame="odom",
        shared_frames=True,
        hz=8,
        max_slip_ms=5000,
        max_loss=0.5,
    )
    assert report["models"]["people"]["detections_3d"][COLOUR]
    assert "detections_3d" not in report["models"]["floor"]
    assert [c["model"] for c in report["checks"] if c["key"] == "stage_queue"] == ["people"]
