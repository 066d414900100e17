import struct
from itertools import islice

import cv2
import numpy as np
import pytest
from support.models import scene

from trt_infer_ros.errors import SetupError
from trt_infer_ros.ros.camera import video
from trt_infer_ros.tools.cli.main import main


@pytest.fixture
def movie(tmp_path):
    path = tmp_path / "grey.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 25, (64, 48))
    for level in (0, 50, 100):
        writer.write(np.full((48, 64, 3), level, np.uint8))
    writer.release()
    return path


def test_a_video_is_decoded_into_its_slots_at_its_own_rate(reading, movie, monkeypatch):
    monkeypatch.delattr(video, "copy_resized")
    seen = list(reading.open(movie))
    assert [round(each.bgr.mean() / 50) for each in seen] == [0, 1, 2]
    assert [each.capture.duration_s for each in seen] == pytest.approx([0.04] * 3)


def test_a_video_loops_at_another_size_and_rate(reading, movie):
    seen = list(islice(reading.open(movie, loop=True, size=(32, 20), rate=5), 7))
    assert [round(each.bgr.mean() / 50) for each in seen] == [0, 1, 2, 0, 1, 2, 0]
    assert {(each.bgr.shape, each.capture.duration_s) for each in seen} == {((20, 32, 3), 0.2)}


@pytest.mark.parametrize(("name", "damage"), [("a.mp4", None), ("a.mp4", "hole"), ("a.avi", "cut")])
def test_a_damaged_video_is_played_to_its_end_aloud(reading, tmp_path, caplog, name, damage):
    path, noise = tmp_path / name, np.random.default_rng(0)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), 25, (64, 48))
    for number in range(60):
        writer.write(noise.integers(3 * number, 3 * number + 60, (48, 64, 3), np.uint8))
    writer.release()
    data = bytearray(path.read_bytes())
    third, tenth = len(data) // 3, len(data) // 10
    if damage == "hole":
        data[third : third + tenth] = bytes(tenth)
    path.write_bytes(data[: 2 * third] if damage == "cut" else data)
    *_, last = reading.open(path)
    assert (last.bgr.mean() > 200) == (damage != "cut")
    assert ("damaged or cut short" in caplog.text) == bool(damage)


def test_a_phone_s_turned_video_is_published_as_opencv_shows_it(reading, tmp_path):
    path = tmp_path / "turned.mp4"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), 25, (64, 48))
    writer.write(scene(64, 48, red=(0, 0, 32, 16)))
    writer.release()
    data = bytearray(path.read_bytes())
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, 0, 1 << 16, 0, -1 << 16, 0)
    path.write_bytes(data)
    (seen,) = reading.open(path)
    assert np.array_equal(seen.bgr, cv2.VideoCapture(str(path)).read()[1])


def test_pictures_come_in_order_each_at_its_own_size(reading, tmp_path):
    pictures = {"a": scene(65, 33, red=(1, 2, 30, 20)), "b": scene(640, 480, blue=(5, 5, 90, 90))}
    for name, image in pictures.items():
        cv2.imwrite(str(tmp_path / f"{name}.png"), image)
    seen = list(islice(reading.open(tmp_path, loop=True), 3))
    assert [each.capture.name for each in seen] == ["a", "b", "a"]
    assert all(np.array_equal(each.bgr, pictures[each.capture.name]) for each in seen)
    assert [each.bgr.shape for each in reading.open(tmp_path, size=(8, 6))] == [(6, 8, 3)] * 2


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.mp4", "no frame can be read"), ("a.png", "is damaged"), ("", "no pic")],
)
def test_a_bad_file_is_not_tried_again(reading, tmp_path, name, message):
    (tmp_path / (name or "notes.txt")).write_text("not a picture")
    with pytest.raises(SetupError, match=message):
        next(reading.open(tmp_path / name, retry=True, loop=True))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.mp4"], "missing.mp4 does not exist"),
        ([""], "is not a source"),
        (["ftp://me:secret@127.0.0.1/a"], "'ftp://me:***@127.0.0.1/a' is not a source"),
        ([".", "--size=big"], "size cannot be 'big'"),
        ([".", "--rate=0"], "rate cannot be '0'"),
        ([".", "--encoding=jpeg"], "encoding cannot be set for pictures"),
        ([".", "--calibration=missing.yaml"], "missing.yaml does not exist"),
    ],
)
def test_bad_input_is_status_2_with_a_cause_and_a_fix(capsys, words, message):
    assert main(["camera", *words]) == 2
    cause, _fix = capsys.readouterr().err.splitlines()
    assert message in cause
