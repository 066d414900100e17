"""`process` never spoils what it reads, and keeps an earlier output until the new is complete."""

import os
import shutil
from pathlib import Path

import cv2
import pytest
from support.processing import OUTPUTS, at_frame, fail, snapshot
from support.recordings import frames_in, make_bag, picture


@pytest.fixture
def inputs(tmp_path, model):
    for name in ("bag", "other/bag", "frames"):
        make_bag(tmp_path / name, 2, jpeg=False)
    (tmp_path / "photos").mkdir()
    cv2.imwrite(str(tmp_path / "photos/1.png"), picture(1))
    (tmp_path / "names.json").write_text('["red", "green", "blue"]')
    for name in ("m.onnx", "m.onnx.data", "a.mp4", "other/b.mp4"):
        shutil.copy(model, tmp_path / name)
    (tmp_path / "soft.json").symlink_to("names.json")
    os.link(tmp_path / "names.json", tmp_path / "hard.json")
    os.link(tmp_path / "photos/1.png", tmp_path / "picture.json")
    (tmp_path / "here").symlink_to(".")
    (tmp_path / "view").mkdir()
    (tmp_path / "view/view_0.mcap").symlink_to("../bag/bag_0.mcap")
    (tmp_path / "twins").mkdir()
    (tmp_path / "twins/bag.jsonl").symlink_to("frames.jsonl")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("bag --model=m.onnx --output=m.onnx", "the model"),
        ("bag --model=m.onnx --output=m.onnx.data", "the model"),
        ("bag --model=~/m.onnx --output=here/m.onnx", "the model"),
        ("bag --secondary.model=m.onnx --output=m.onnx", "the secondary.model"),
        ("bag --labels=names.json --output=names.json", "the labels"),
        ("bag --labels=soft.json --output=names.json", "the labels"),
        ("bag --labels=names.json --output=soft.json", "the labels"),
        ("bag --labels=names.json --output=hard.json", "the labels"),
        ("bag --secondary.labels=names.json --output=names.json", "the secondary.labels"),
        ("bag --calibration=frames --output=frames", "the calibration"),
        ("bag --calibration=frames/frames_0.mcap --output=frames", "the calibration"),
        ("photos --annotations=names.json --output=hard.json", "the annotations"),
        ("photos --output=picture.json", "its own source"),
        ("bag --output=here/bag", "its own source"),
        ("other/bag --output=other", "its own source"),
        ("view --output=bag", "its own source"),
        ("bag --output=bag/new.jsonl", "its own source"),
        ("bag --output=bag/results/new", "its own source"),
        ("bag/metadata.yaml --output=bag", "its own source"),
        ("bag/bag_0.mcap --output=bag/metadata.yaml", "its own source"),
        ("frames bag --output=bag --format=jsonl", "a source of this run"),
        ("a.mp4 other/b.mp4 --output=other --format=mp4", "a source of this run"),
        ("other/b.mp4 other/b/../../a.mp4 --output=. --format=mp4", "a source of this run"),
        ("bag frames --output=twins --format=jsonl", "are one file"),
    ],
)
def test_no_output_spoils_an_input(run, inputs, tmp_path, monkeypatch, words, message):
    monkeypatch.setenv("HOME", str(tmp_path))
    before = snapshot(tmp_path)
    assert message in run(*words.split(), "--overwrite", status=2)
    assert snapshot(tmp_path) == before


def test_one_recording_s_output_is_not_another_recording(run, tmp_path):
    make_bag(tmp_path / "day/run", 2)
    make_bag(tmp_path / "out/day-run", 3)
    make_bag(tmp_path / "night/run", 4)
    before = snapshot(tmp_path)
    words = "day/run", "night/run", "out/day-run/day-run_0.mcap", "--output=out", "--overwrite"
    assert "out/day-run would spoil a source of this run" in run(*words, status=2)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "words",
    [
        "photos --output=photos/out.jsonl",
        "photos --output=photos/out",
        "bag/bag_0.mcap --output=bag/out.jsonl",
        "bag --model=m.onnx --output=m.onnx.jsonl",
        "bag --output=here/new/../out",
    ],
)
def test_an_output_beside_an_input_is_fine_twice(run, inputs, words):
    run(*words.split())
    assert "frame" in run(*words.split(), "--overwrite")


@pytest.mark.parametrize("output", OUTPUTS)
def test_the_earlier_output_stays_until_the_new_one_is_complete(run, tmp_path, output):
    make_bag(tmp_path / "short", 3, jpeg=False)
    make_bag(tmp_path / "long", 6, jpeg=False)
    make_bag(tmp_path / "broken", 2, jpeg=False, bad=[0, 1])
    run("short", "--output", output)
    before = snapshot(tmp_path)
    words = "--output", output, "--overwrite"
    assert "is kept as it was" in run("broken", *words, status=1)
    with at_frame(4, fail):
        run("long", *words, status=1)
    assert snapshot(tmp_path) == before
    seen = []
    with at_frame(5, lambda: seen.append(frames_in(tmp_path / output))):
        run("long", *words)
    assert seen == [3] and frames_in(tmp_path / output) == 6
    assert snapshot(tmp_path).keys() == before.keys()


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_run_without_a_result_leaves_nothing_in_the_way(run, tmp_path, output):
    make_bag(tmp_path / "broken", 1, jpeg=False, bad=[0])
    run("broken", "--output", output, status=1)
    assert os.listdir(tmp_path) == ["broken"]


def test_a_link_s_target_and_another_name_of_the_file_are_kept(run, tmp_path):
    make_bag(tmp_path / "bag", 2, jpeg=False)
    Path("precious").write_text("kept")
    Path("soft.jsonl").symlink_to("precious")
    os.link("precious", "hard.jsonl")
    for output in ("soft.jsonl", "hard.jsonl"):
        run("bag", "--output", output, "--overwrite")
        assert frames_in(tmp_path / output) == 2 and Path("precious").read_text() == "kept"


def test_a_bag_is_replaced_through_a_link_to_its_folder(run, tmp_path):
    make_bag(tmp_path / "bag", 2, jpeg=False)
    run("bag", "--output=disk/results")
    Path("out").symlink_to("disk/results")
    run("bag", "--output=out", "--overwrite")
    assert sorted(os.listdir("out")) == ["metadata.yaml", "results_0.mcap"]
    assert Path("out").is_symlink() and frames_in(tmp_path / "out") == 2


def test_a_pipe_is_not_replaced(run, tmp_path):
    make_bag(tmp_path / "bag", 1)
    os.mkfifo("out.jsonl")
    assert "a device or a pipe" in run("bag", "--output=out.jsonl", "--overwrite", status=2)
    assert Path("out.jsonl").is_fifo()


@pytest.mark.parametrize("output", ["out", "out.jsonl"])
def test_a_killed_run_s_files_are_cleared_but_not_a_live_run_s(run, tmp_path, output):
    make_bag(tmp_path / "bag", 2, jpeg=False)
    words = "bag", "--output", output, "--overwrite"
    run(*words)
    before = snapshot(tmp_path)
    said = []

    def meanwhile():
        (hidden,) = tmp_path.rglob("*.partial")
        shutil.copytree(hidden, tmp_path / "copy")
        said.append(hidden)
        said.append(run(*words, status=2))

    with at_frame(0, meanwhile):
        run(*words)
    assert "another run is writing" in said[1]
    (tmp_path / "copy").rename(said[0])
    run(*words)
    assert snapshot(tmp_path) == before
