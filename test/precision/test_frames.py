import cv2
import numpy as np
import pytest

from trt_infer_ros.bags import BagWriter
from trt_infer_ros.bags.contents import COMPRESSED_IMAGE, IMAGE
from trt_infer_ros.building.precision.frames import VIEWS, CalibrationFrames, view_of
from trt_infer_ros.errors import SetupError
from trt_infer_ros.images.files import PHOTOS, write_picture
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import write_compressed_image, write_image


def grey(level):
    return np.full((4, 6, 3), level, np.uint8)


def folder_of(path, levels):
    for index, level in enumerate(levels):
        write_picture(path / f"{index:03}.png", grey(level))
    return path


def levels(frames):
    return [int(frame.pixels[0, 0, 0]) for frame in frames]


def test_frames_are_spread_and_every_second_of_a_few_is_held_out(tmp_path):
    frames = CalibrationFrames(folder_of(tmp_path, range(100)), 10)
    assert levels(frames.held_out()) == [15, 35, 55, 75, 95]
    for _ in range(2):
        assert levels(frames.calibration()) == [5, 25, 45, 65, 85]


@pytest.mark.parametrize(("count", "wanted"), [(2, (1, 1)), (3, (2, 1)), (60, (40, 20))])
def test_twenty_are_held_out_if_that_leaves_as_many(tmp_path, count, wanted):
    assert CalibrationFrames(folder_of(tmp_path, range(count)), 200).counts == wanted


def test_a_fifth_of_many_is_held_out(tmp_path):
    assert CalibrationFrames(folder_of(tmp_path, range(250)), 200).counts == (160, 40)


def test_every_view_is_another_picture_with_the_frame_s_colours():
    frame = Frame.from_array(cv2.imread(str(PHOTOS / "coffee.jpg")))
    views = [view_of(frame, view).rgb() for view in range(VIEWS)]
    assert len({each.tobytes() for each in views}) == VIEWS
    assert all(each[..., 0].mean() > 2 * each[..., 2].mean() for each in views)


def test_one_frame_is_too_few(tmp_path):
    with pytest.raises(SetupError, match=r"at least 2 readable frames, and .* has 1"):
        CalibrationFrames(folder_of(tmp_path, [7]), 200)


def test_a_damaged_picture_is_left_out_aloud(tmp_path, caplog):
    (folder_of(tmp_path, range(4)) / "001.png").write_bytes(b"cut short")
    assert levels(CalibrationFrames(tmp_path, 200).all()) == [0, 2, 3]
    assert "001.png is damaged" in caplog.text


def test_a_jpeg_that_lost_data_or_claims_too_much_is_left_out(tmp_path, caplog):
    photo = (PHOTOS / "coffee.jpg").read_bytes()
    size = photo.index(b"\xff\xc0") + 5
    (folder_of(tmp_path, range(2)) / "cut.jpg").write_bytes(photo[:9000] + photo[-2:])
    (tmp_path / "big.jpg").write_bytes(photo[:size] + b"\x4e\x20" * 2 + photo[size + 4 :])
    assert levels(CalibrationFrames(tmp_path, 200).all()) == [0, 1]
    assert "leaves out 2 frames" in caplog.text and "big.jpg is too large" in caplog.text


def test_the_fingerprint_follows_the_content_and_not_the_place(tmp_path):
    first, moved, edited = (
        CalibrationFrames(folder_of(tmp_path / name, content), 200).fingerprint
        for name, content in {"a": [1, 2], "b": [1, 2], "c": [1, 3]}.items()
    )
    assert first == moved != edited


def test_a_bag_gives_frames_of_every_camera_and_no_depth(tmp_path):
    pytest.importorskip("mcap")
    header = Header(0, 0, b"camera")
    with BagWriter(tmp_path / "bag") as bag:
        for tick in range(10):
            raw = write_image(header, Frame.from_array(grey(tick)))
            write_picture(tmp_path / "frame.png", grey(100 + tick))
            png = write_compressed_image(header, (tmp_path / "frame.png").read_bytes(), "png")
            bag.write("/left", IMAGE, tick, raw)
            bag.write("/right/compressed", COMPRESSED_IMAGE, tick, png)
            bag.write("/depth", IMAGE, tick, raw.replace(b"bgr8", b"32FC"))
    frames = CalibrationFrames(tmp_path / "bag", 10)
    assert sorted(levels(frames.calibration())) == [1, 5, 9, 103, 107]
    assert sorted(levels(frames.held_out())) == [3, 7, 101, 105, 109]


def test_one_frame_is_enough_to_check_on_but_not_to_calibrate_on(tmp_path):
    cv2.imwrite(str(tmp_path / "only.png"), np.zeros((8, 8, 3), np.uint8))
    assert len(list(CalibrationFrames(tmp_path, 10, only_to_check=True).all())) == 1
    with pytest.raises(SetupError, match="calibration needs at least 2 readable frames"):
        CalibrationFrames(tmp_path, 10)
    (tmp_path / "only.png").write_bytes(b"no picture")
    with pytest.raises(SetupError, match="the check needs a readable frame"):
        CalibrationFrames(tmp_path, 10, only_to_check=True)
