"""Pictures that show nothing are told from those that are only dim, bright or plain."""

from pathlib import Path

import cv2
import numpy as np
import pytest

import trt_infer_ros
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.quality import (
    BRIGHTNESS_SIDE,
    SHARPNESS_SIDE,
    find_blindness,
    is_blurred,
    peek,
)
from trt_infer_ros.images.region import Region
from trt_infer_ros.images.thumbnail import Thumbnail

PHOTOS = sorted(Path(trt_infer_ros.__file__).parent.glob("images/photos/*.jpg"))


def thumbnail(picture, side, noise):
    grey = Thumbnail.of(Frame.from_array(picture), side).grey
    noisy = grey + np.random.default_rng(0).normal(0, noise, grey.shape)
    return noisy.clip(0, 255).astype(np.uint8)


def defect(picture, noise=0):
    """A glance and a close look must agree, or blindness would be told late."""
    grey = thumbnail(picture, SHARPNESS_SIDE, noise)
    blindness = find_blindness(grey)
    assert find_blindness(thumbnail(picture, BRIGHTNESS_SIDE, noise)) == blindness
    assert not (blindness and peek(Region.whole(Frame.from_array(picture))))
    return blindness or ("blurred" if is_blurred(grey) else None)


def blurred(picture, sigma):
    """`sigma` is in the pixels of a picture 640 wide."""
    return cv2.GaussianBlur(picture, (0, 0), sigma * max(picture.shape) / 640)


def with_bars(picture):
    picture[:52] = picture[-52:] = 0
    return picture


def with_clock(picture):
    return cv2.putText(picture, "2027-01-01 03:00", (8, 24), 0, 0.6, (255, 255, 255), 2)


@pytest.mark.parametrize("file", PHOTOS, ids=lambda file: file.stem)
@pytest.mark.parametrize("noise", [0, 4])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda photo: photo, None),
        (lambda photo: photo // 4, None),
        (lambda photo: cv2.resize(photo, (1920, 1080)), None),
        (lambda photo: blurred(photo, 1.5), None),
        (lambda photo: photo // 20, "dark"),
        (lambda photo: with_clock(np.zeros((480, 640, 3), np.uint8)), "dark"),
        (lambda photo: photo // 60 + 35, "dark"),
        (lambda photo: cv2.add(photo, np.full_like(photo, 250)), "blinded"),
        (lambda photo: blurred(photo, 8), "blurred"),
        (lambda photo: with_bars(np.full((480, 640, 3), 255, np.uint8)), "blinded"),
        (lambda photo: with_bars(cv2.resize(photo, (640, 480))), None),
        (lambda photo: blurred(photo, 30), "blurred"),
        (lambda photo: with_clock(blurred(photo, 8)), "blurred"),
        (lambda photo: cv2.blur(photo, (41, 1)), "blurred"),
        (lambda photo: np.full_like(photo, 128), "blurred"),
    ],
)
def test_a_photo_s_defect(file, noise, change, expected):
    assert defect(change(cv2.imread(str(file))), noise) == expected


@pytest.mark.parametrize(("level", "noise"), [(10, 20), (20, 15), (30, 15)])
def test_the_noise_of_a_covered_camera_at_full_gain_is_dark(level, noise):
    assert defect(np.full((480, 640), level, np.uint8), noise) == "dark"


@pytest.mark.parametrize("top", [0, 45, 200, 420])
@pytest.mark.parametrize("side", [20, 30, 40, 60])
def test_one_small_thing_before_a_plain_wall_is_no_defect(top, side):
    picture = np.full((480, 640, 3), 120, np.uint8)
    picture[top : top + side, 300 : 300 + side] = 0, 0, 255
    assert defect(picture) is None
    assert defect(picture, noise=2) is None


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (900, 3), (13, 13)])
def test_a_tiny_picture_is_judged_by_its_brightness(shape):
    found = [defect(np.full(shape, level, np.uint8)) for level in (0, 128, 255)]
    assert found == ["dark", None, "blinded"]


def test_no_sample_photo_has_a_defect(samples):
    files = sorted(samples.rglob("*.jpg"))
    assert len(files) > 20
    for file in files:
        photo = cv2.imread(str(file))
        for size in (photo.shape[1::-1], (320, 240), (1920, 1080)):
            assert defect(cv2.resize(photo, size)) is None, (file, size)


@pytest.mark.parametrize("shape", [(1, 1), (3, 200, 3), (200, 3, 4), (480, 640, 3)])
def test_a_peek_clears_only_a_picture_that_is_surely_lit(shape):
    for level, is_cleared in ((0, False), (49, False), (120, True), (231, False)):
        region = Region.whole(Frame.from_array(np.full(shape, level, np.uint8)))
        assert bool(peek(region)) == is_cleared
