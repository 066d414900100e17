"""Which files of a folder are its pictures, for every verb."""

import json
import os

import cv2
import numpy as np
import pytest
from camera.reading import Reading

from trt_infer_ros.building.precision.frames import CalibrationFrames
from trt_infer_ros.errors import SetupError
from trt_infer_ros.images.listing import find_pictures, list_pictures
from trt_infer_ros.tools.cli.main import main
from trt_infer_ros.tools.process.recordings import open_recording


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def listed(root):
    return [str(file.relative_to(root)) for file in list_pictures(root)]


def test_numbers_are_in_their_order(tmp_path):
    names = ["1.JPG", "a2/x.png", "a10/x.png", "f02.png", "f2.png", "f10.png", "f²1.png"]
    touch(tmp_path, *reversed(names))
    assert listed(tmp_path) == names


@pytest.mark.parametrize(
    "stems",
    [
        ["1700000000.0", "1700000000.0333333", "1700000000.1", "1700000000.25", "1700000001.0"],
        ["t9.75_left", "t9.8_left", "t10.05_left", "t10.1_left"],
        ["1305031102.075304", "1305031102.211200", "1305031103.000001"],
        ["1700000000.0", "1700000000.66666667", "1700000000.100000000"],  # nanoseconds
        ["clip1.2", "clip1.9", "clip1.10", "clip1.11", "clip2.1"],
    ],
)
def test_pictures_that_are_named_by_their_time_are_in_its_order(tmp_path, stems):
    names = [f"{stem}.png" for stem in stems]
    touch(tmp_path, *names)
    assert listed(tmp_path) == names


def test_what_is_skipped_is_named_but_for_labels(tmp_path, caplog):
    root = tmp_path / ".cache/set"  # only what is hidden below the folder counts
    touch(root, "a.png", "a.txt", "b.heic", "._a.png", ".DS_Store", "c.png/d.png")
    touch(root, ".ipynb_checkpoints/a.png", "@eaDir/a.png/thumb.jpg")
    os.mkfifo(root / "pipe.png")
    (root / "disk").symlink_to(tmp_path / "unmounted")
    assert listed(root) == ["a.png", "c.png/d.png"]
    assert sorted(caplog.messages) == [
        f"Skipped broken links in {root}: disk.",
        f"Skipped files of other kinds in {root}: b.heic.",
        f"Skipped hidden files in {root}: ._a.png.",
        f"Skipped hidden folders in {root}: .ipynb_checkpoints, @eaDir.",
        f"Skipped pipes and devices in {root}: pipe.png.",
    ]


def test_links_are_followed_and_each_folder_comes_once(tmp_path):
    touch(tmp_path, "set/val/z/1.png", "set/train/2.png", "disk/day/3.png", "disk/night/4.png")
    root = tmp_path / "set/val"
    links = {"day": "../../disk/day", "a": "z", "self": ".", "z/up": "../..", "day/all": ".."}
    for name, target in links.items():
        (root / name).symlink_to(target)
    (root / "day/back").symlink_to(root)
    (root / "knot").symlink_to("knot")
    assert listed(root) == ["day/3.png", "z/1.png"]
    assert len(find_pictures(root).skipped["links that repeat a folder"]) == 5


def test_a_folder_without_pictures_says_what_it_has(tmp_path):
    touch(tmp_path, "a.heic")
    with pytest.raises(SetupError, match=r"holds no pictures\. Skipped .*a\.heic"):
        list_pictures(tmp_path)


def by_camera(folder, *_):
    with Reading() as reading:
        return [int(each.bgr[0, 0, 0]) for each in reading.open(folder)]


def by_process(folder, *_):
    return [int(entry.read()[1].pixels[0, 0, 0]) for entry in open_recording(folder)]


def by_calibration(folder, *_):
    return [int(frame.pixels[0, 0, 0]) for frame in CalibrationFrames(folder, 9).all()]


def by_detect(folder, model, capsys):
    assert main(["detect", str(folder), f"--model={model}", "--device=cpu", "--json"]) == 0
    entries = json.loads(capsys.readouterr().out)["images"]
    return [int(cv2.imread(each["image"])[0, 0, 0]) for each in entries]


@pytest.mark.parametrize("read", [by_camera, by_process, by_calibration, by_detect])
def test_every_reader_has_the_same_pictures(read, tmp_path, colour_model, capsys, caplog):
    files = {"in/frame10": 10, "in/frame2": 2, "in/.trash/frame1": 1, "disk/frame3": 30}
    for name, level in files.items():
        touch(tmp_path, f"{name}.png")
        cv2.imwrite(str(tmp_path / f"{name}.png"), np.full((16, 16, 3), level, np.uint8))
    (tmp_path / "in/more").symlink_to(tmp_path / "disk")
    assert read(tmp_path / "in", colour_model, capsys) == [2, 10, 30]
    assert caplog.text.count("Skipped hidden folders") == 1
