"""`trt-infer process` with several models, and with a robot's own parameter file."""

import json
import os
import pickle
from pathlib import Path

import cv2
import pytest
import yaml
from support import rgbd_bag
from support.models import colour_classifier, colour_yolo
from support.processing import at_frame, fail, snapshot
from support.recordings import frames_in, lines_of, make_bag, picture, read_independently
from support.task_models import colour_labels

from trt_infer_ros.bags import Bag
from trt_infer_ros.errors import InferenceError
from trt_infer_ros.runtime.lane import Lane
from trt_infer_ros.runtime.picture_decoder import PictureDecoder
from trt_infer_ros.tools.process import many
from trt_infer_ros.tools.process.configuration import fit_to_source
from trt_infer_ros.tools.process.request import Request

FRONT = "/cam/image"
REAR = "/rear/compressed"
TWO = "--models=a,b", "--b.classes=green"


@pytest.fixture
def bag(tmp_path):
    return make_bag(tmp_path / "bag", 4)


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for number in range(3):
        cv2.imwrite(str(tmp_path / f"photos/{number}.png"), picture(number))
    return "photos"


@pytest.fixture
def robot(tmp_path):
    """Writes a robot's file, with those changes, and returns its flag."""
    floor = {
        "model": str(colour_labels(tmp_path / "floor.onnx")),
        "head": "semantic",
        "max_rate_hz": 5,
        "image_topics": [FRONT],
    }

    def write(**changes):
        values = {"image_topics": [FRONT, REAR], "models": ["people", "floor"]}
        values |= {"people": {"tracking": True, "deadline_ms": 20}, "floor": floor}
        document = {"/**": {"ros__parameters": values | changes}}
        (tmp_path / "robot.yaml").write_text(yaml.safe_dump(document))
        return "--params-file=robot.yaml"

    return write


def lines(name="out.jsonl", model=None):
    return [line for line in lines_of(Path(name)) if model in (None, line.get("model"))]


def routes(name="out.jsonl"):
    return {(line["model"], line["topic"]) for line in lines(name)}


def test_a_bag_has_each_model_s_topics_as_the_node_names_them(run, bag, robot, tmp_path):
    said = run(bag, robot(), "--output=out", "--annotated")
    topics = read_independently(tmp_path / "out")
    for name in (f"{FRONT}/people/detections", f"{REAR}/people/annotated", f"{FRONT}/floor/labels"):
        assert len(topics[name]) == 4
    assert not any(name.startswith(f"{REAR}/floor") for name in topics)
    assert len(topics["/trt_infer/people/label_info"]) == 1
    assert "people: 8 frames" in said and "floor: 4 frames" in said
    assert "no effect: floor.max_rate_hz, people.deadline_ms" in said


def test_a_file_s_options_for_requests_and_new_models_are_left_out(run, bag, robot):
    flag = robot(on_demand=True, look_timeout_s=2, force_model=True)
    said = run(bag, flag, "--output=out.jsonl")
    (warning,) = {line.partition("no effect: ")[2] for line in said.splitlines()} - {""}
    assert {"on_demand", "look_timeout_s", "force_model"} <= set(warning.split(", "))


def test_a_file_s_detection_topics_name_the_bag_s(run, bag, robot, tmp_path):
    people = {"detection_topics": ["found/front", "~/rear"]}
    run(bag, robot(people=people), "--output=out")
    assert {"/found/front", "/trt_infer/rear"} < read_independently(tmp_path / "out").keys()


def test_an_earlier_run_s_results_are_neither_cameras_nor_copied(run, photos, tmp_path):
    flags = *TWO, "--copy-source", "--annotated"
    run(photos, *flags, "--output=first")
    run("first", *flags, "--output=second")
    with Bag(tmp_path / "first") as first, Bag(tmp_path / "second") as second:
        assert first.topics["/image"].count == 3
        assert second.topics == first.topics


def test_each_model_s_lines_are_those_of_a_run_of_its_own(run, bag, monkeypatch):
    own = {"a": ["tracking=true", "max-batch=3"], "b": ["roi=100x100+0+0", "priority=1"]}
    flags = []
    for name, options in own.items():
        run(bag, *(f"--{each}" for each in options), f"--output={name}.jsonl")
        flags += [f"--{name}.{each}" for each in options]
    decoded = []
    decode = PictureDecoder.__call__
    monkeypatch.setattr(PictureDecoder, "__call__", lambda *x: decoded.append(1) or decode(*x))
    run(bag, "--models=a,b", *flags, "--output=out.jsonl")
    assert len(decoded) == 4
    assert [line["model"] for line in lines()] == ["a", "b"] * 8
    for name in own:
        assert lines(model=name) == [{"model": name} | line for line in lines(f"{name}.jsonl")]


@pytest.mark.parametrize("suffix", [".json", ".mp4"])
def test_a_format_for_one_model_gets_a_file_for_each(run, photos, tmp_path, suffix):
    (report,) = run(photos, *TWO, f"--output=out{suffix}", "--json")
    assert report["models"]["b"]["output"] == f"out.b{suffix}"
    run(photos, "--models=b", "--b.classes=green", f"--output=alone{suffix}")
    assert Path(f"out.b{suffix}").read_bytes() == Path(f"alone{suffix}").read_bytes()
    assert frames_in(tmp_path / f"out.a{suffix}") == 3
    assert not Path(f"out{suffix}").exists()


def test_each_video_shows_its_model_s_own_camera(run, bag, tmp_path):
    run(bag, *TWO, "--a.image-topics", FRONT, "--b.image-topics", REAR[1:], "--output=out.mp4")
    assert [frames_in(tmp_path / f"out.{name}.mp4") for name in "ab"] == [4, 4]


def test_a_model_that_a_format_cannot_hold_is_named(run, bag, robot):
    said = run(bag, robot(), "--image-topics", FRONT, "--output=out.json", status=2)
    assert "floor: COCO results are of objects" in said and "--models" in said
    assert not list(Path().glob("out*"))


def test_no_model_s_file_is_replaced_unasked_or_by_a_failed_run(run, photos, tmp_path):
    Path("out.b.json").write_text('["red", "green", "blue"]')
    words = photos, *TWO, "--output=out.json"
    before = snapshot(tmp_path)
    assert "out.b.json already exists" in run(*words, status=2)
    assert "spoil the a.labels" in run(*words, "--a.labels=out.b.json", "--overwrite", status=2)
    assert snapshot(tmp_path) == before
    run(*words, "--overwrite")
    before = snapshot(tmp_path)
    with at_frame(1, fail):
        run(*words, "--a.classes=blue", "--overwrite", status=1)
    assert snapshot(tmp_path) == before


def test_the_params_file_is_not_replaced(run, bag, robot):
    robot()
    os.rename("robot.yaml", "robot.jsonl")
    said = run(bag, "--params-file=robot.jsonl", "--output=robot.jsonl", "--overwrite", status=2)
    assert "spoil the params file" in said


def test_a_recording_is_finished_only_with_all_its_files(run, photos, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    colour_yolo(tmp_path / "b.onnx", size=(96, 96))
    words = photos, *TWO, "--b.model=~/b.onnx", "--output=out", "--format=json", "--json"
    with at_frame(1, fail):
        run(*words, status=1)
    (first,) = run(*words)
    assert run(*words) == [first | {"status": "finished_already"}]
    Path("out/photos.b.json").unlink()
    assert run(*words)[0]["status"] == "finished" and Path("out/photos.b.json").exists()
    colour_yolo(tmp_path / "b.onnx", size=(64, 64))
    assert "has changed" in run(*words, status=1)[0]["error"]


def test_the_note_of_a_model_without_a_name_has_only_its_stored_keys(run, photos, model):
    run(photos, "--output=out", "--format=jsonl")
    note = json.loads(Path("out/.photos.jsonl.trt-infer.json").read_text())
    assert list(note) == ["asked", "outcome", "fingerprint"]
    assert note["asked"]["options"] == {"model": str(model), "device": "cpu"}
    keys = ["frames", "skipped", "seconds", "warnings", "cameras", "devices", "secondary"]
    assert list(note["outcome"]) == keys
    assert "model" not in lines("out/photos.jsonl")[0]


def test_each_model_has_its_own_counts_and_second_stage(run, photos, tmp_path):
    Path("photos/3.png").write_text("no picture")
    cv2.imwrite("photos/4.png", picture(0)[:16, :16])
    second = f"--a.secondary.model={colour_classifier(tmp_path / 'c.onnx')}"
    words = photos, "--models=a,b", second, "--b.roi=50x50+20+20", "--output=out.jsonl"
    (report,) = run(*words, "--json")
    a, b = report["models"].values()
    assert [(x["frames"], x["skipped"]) for x in (report, a, b)] == [(4, 1), (4, 1), (3, 2)]
    assert a["cameras"]["/image"]["dropped_undecodable"] == 1
    assert b["cameras"]["/image"]["dropped_undecodable"] == 1
    assert a["secondary"]["crops"] >= 3 and not b["secondary"]
    said = run(*words, "--overwrite")
    assert "b: 3 frames, and 2 skipped" in said and "skipping frame 4 of /image: b: " in said


def test_a_model_without_any_result_fails_the_run(run, photos):
    said = run(photos, *TWO, "--b.roi=9x9+5000+0", "--output=out.jsonl", status=1)
    assert "b: no frame of photos has a result" in said


def test_a_model_that_fails_leaves_the_recording_unfinished(run, tmp_path, monkeypatch):
    make_bag(tmp_path / "long", 40, jpeg=False)
    append = Lane.append

    def fail_b(lane, jobs):
        if lane.name == "b" and lane.stats[0].counts().published > 3 and not lane.failure:
            lane.fail(InferenceError("its device is lost."))
        append(lane, jobs)

    monkeypatch.setattr(Lane, "append", fail_b)
    said = run("long", *TWO, "--output=out.jsonl", status=1)
    assert "b: its device is lost" in said and "out.jsonl is unfinished" in said


def test_every_model_that_finds_objects_gets_3d(run, robot, tmp_path):
    rgbd_bag.write_rgbd(tmp_path / "rgbd")
    cameras = {"image_topics": [FRONT, rgbd_bag.COLOUR], "depth_topics": ["none", rgbd_bag.DEPTH]}
    floor = {"model": "floor.onnx", "head": "semantic"}
    file = robot(models=["people", "more", "floor"], floor=floor, **cameras)
    run("rgbd", file, "--image-topics", rgbd_bag.COLOUR, "--output=out.jsonl")
    for name in ("people", "more"):
        distances = [line["detections_3d"][0]["centre"][2] for line in lines(model=name)]
        assert distances == pytest.approx([2] * rgbd_bag.FRAMES, abs=0.3)
    assert ["detections_3d" in line for line in lines(model="floor")] == [False] * rgbd_bag.FRAMES


@pytest.mark.parametrize(
    ("changes", "flags", "expected"),
    [
        ({}, ["--models=floor"], {("floor", FRONT)}),
        ({}, [f"--image-topics={REAR}"], {("people", REAR)}),
        ({"disabled_topics": [FRONT]}, [], {("people", REAR)}),
        ({"disabled_topics": [REAR]}, [f"--image-topics={REAR}"], {("people", REAR)}),
        ({}, ["--models=floor", f"--floor.image-topics={REAR}"], {("floor", REAR)}),
    ],
)
def test_flags_choose_among_a_file_s_models_and_cameras(run, bag, robot, changes, flags, expected):
    run(bag, robot(rotate=[0, 180], **changes), *flags, "--output=out.jsonl")
    assert routes() == expected


def test_a_chosen_camera_keeps_its_own_values(bag):
    from_file = {"image_topics": "a,b,c", "rotate": "0,90,180", "tiles": "2x2", "models": "m"}
    from_file |= {"m.image_topics": "c,b", "m.roi": "9x9+3+0,9x9+2+0"}
    options = fit_to_source(bag, from_file, {"image_topics": "/b"})
    assert (options["rotate"], options["tiles"], options["m.roi"]) == ("90", "2x2", "9x9+2+0")


def test_a_folder_stands_for_the_camera_that_is_named(run, photos, robot):
    file = robot(depth_topics=["/depth", "none"])
    said = run(photos, file, "--output=out.jsonl", status=2)
    assert "photos is one camera" in said and f"--image-topics {FRONT}" in said
    said = run(photos, file, f"--image-topics={FRONT}", "--output=front.jsonl")
    assert "photos has no depth" in said
    assert routes("front.jsonl") == {("people", "/image"), ("floor", "/image")}
    said = run(photos, file, f"--image-topics={REAR}", "--output=rear.jsonl")
    assert "floor is not run" in said and routes("rear.jsonl") == {("people", "/image")}


def test_a_folder_needs_no_name_where_the_cameras_are_treated_alike(run, photos, robot):
    run(photos, robot(camera_encodings=["rgb8", "auto"]), "--models=people", "--output=out.jsonl")
    assert routes() == {("people", "/image")}


def test_a_file_without_models_gives_what_its_flags_give(run, bag):
    values = f"{{image_topics: [{REAR}], tracking: true, max_rate_hz: 1, use_sim_time: true}}"
    Path("one.yaml").write_text(f"trt_infer:\n  ros__parameters: {values}\n")
    run(bag, "--params-file=one.yaml", "--output=file.jsonl")
    run(bag, "--image-topics", REAR, "--tracking", "--output=flags.jsonl")
    assert Path("file.jsonl").read_bytes() == Path("flags.jsonl").read_bytes()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--c.model=x.onnx"], "c.model is for a model that is not in models"),
        (["--floor.roi=wide"], "floor.roi"),
        (["--floor.image-topics=/side"], "has no topic /side"),
        (["--models=floor", f"--image-topics={REAR}"], "no model reads any of the chosen"),
    ],
)
def test_a_wrong_option_is_refused(run, bag, robot, flags, message):
    assert message in run(bag, robot(), *flags, "--output=out", status=2)


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"a.device": "cpu", "b.device": "cpu"}, False),
        ({"device": "cpu", "b.device": "gpu"}, True),
        ({"device": "cpu", "b.secondary.device": "gpu"}, True),
    ],
)
def test_ray_asks_for_a_gpu_if_any_model_needs_one(options, wanted):
    request = Request(Path("bag"), Path("out"), {"models": "a,b", **options})
    assert many.wants_gpu(pickle.loads(pickle.dumps(request))) == wanted
