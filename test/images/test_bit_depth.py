"""The depth of 16-bit pictures, where nobody states it."""

import cv2
import numpy as np
import pytest
from support.encodings import encode

from trt_infer_ros.images.bit_depth import BitDepth
from trt_infer_ros.images.files import PHOTOS, Pictures, read_picture, read_source
from trt_infer_ros.images.frame import Frame

PHOTO = read_picture(PHOTOS / "coffee.jpg")


def exposed(bits, exposure=1.0, photo=PHOTO):
    """What a sensor of that depth gives, with its noise."""
    white = (1 << bits) - 1
    noise = np.random.default_rng(0).normal(0, 1, photo.shape)
    return np.rint(photo / 255 * white * exposure + noise).clip(0, white).astype(np.uint16)


def depths(*images, camera=None, **how):
    camera = camera or BitDepth()
    return [camera.apply(Frame.from_array(each), **how).encoding.bit_depth for each in images]


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("exposure", [0.3, 0.9, 1.5])
def test_the_first_frame_tells(bits, exposure):
    assert depths(exposed(bits, exposure)) == [bits]


@pytest.mark.parametrize("encoding", ["mono16", "rgb16", "bgra16", "bayer_grbg16"])
@pytest.mark.parametrize("layout", [{}, {"big_endian": True, "padding": 3}])
def test_every_layout_gives_the_picture_back(encoding, layout):
    true = encode(PHOTO, encoding, bit_depth=10, **layout)
    unstated = Frame(true.pixels, encode(PHOTO, encoding, **layout).encoding)
    np.testing.assert_array_equal(BitDepth().apply(unstated).rgb(), true.rgb())


def test_every_sample_photo_tells_at_10_and_at_12_bits(samples):
    for photo in read_source(str(samples / "coco/images")):
        assert depths(exposed(10, photo=photo)) == [10]
        assert depths(exposed(12, photo=photo)) == [12]


@pytest.mark.parametrize("bits", [12, 16])
def test_a_scene_that_turns_dark_stays_dark(bits):
    assert depths(*(exposed(bits, exposure) for exposure in (1, 0.05, 0.01, 0))) == [bits] * 4


def test_the_first_frame_that_does_not_fit_raises_it():
    assert depths(exposed(12, 0.2), exposed(12), exposed(12, 0.2)) == [10, 12, 12]


def night_with_a_lamp():
    image = exposed(16, 0.01)
    image[100:102, 200:202] = 65535
    return image


DARK_IN_16_BITS = {
    "a lens cap": np.random.default_rng(0).normal(800, 40, PHOTO.shape).astype(np.uint16),
    "black": np.zeros_like(PHOTO, np.uint16),
    "a lamp": night_with_a_lamp(),
    "8 bits, scaled": (PHOTO // 20).astype(np.uint16) * 257,
    "10 bits at the top": exposed(10, 0.05) << 6,
    "12 bits at the top": exposed(12, 0.03) << 4,
}


@pytest.mark.parametrize("name", DARK_IN_16_BITS)
def test_a_dark_first_frame_is_not_taken_for_a_smaller_depth(name):
    assert depths(DARK_IN_16_BITS[name]) == [16]


def test_a_blank_first_frame_decides_nothing():
    assert depths(np.full_like(PHOTO, 64, np.uint16), exposed(10, 0.8)) == [16, 10]


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_a_sensor_that_clips_shows_its_depth_whatever_came_before(bits):
    assert depths(exposed(16), exposed(bits, 1.5), exposed(bits, 0.1)) == [16, bits, bits]


def test_a_counter_in_the_first_pixels_is_no_part_of_the_picture():
    image = exposed(12, 0.9)
    image[0, :4] = 0xBEEF
    assert depths(image) == [12]


def test_the_user_overrules_the_camera_and_the_camera_the_pictures():
    assert depths(exposed(10), stated=12) == [12]
    assert depths(exposed(10), stated=12, camera=BitDepth(16)) == [16]


def test_another_publisher_is_judged_afresh():
    camera = BitDepth()
    assert depths(exposed(16), camera=camera, sender="old") == [16]
    assert depths(exposed(10, 0.8), camera=camera, sender="new") == [10]


def test_a_folder_that_begins_in_the_dark_has_one_depth(tmp_path):
    files = [tmp_path / name for name in ("a.png", "b.tif", "c.png")]
    for file, exposure in zip(files, (0.1, 1), strict=False):
        cv2.imwrite(str(file), exposed(12, exposure))
    files[2].write_text("damaged")
    pictures = Pictures(files)
    assert np.abs(pictures.read(files[0]) - 0.1 * PHOTO).max() < 1
    np.testing.assert_array_equal(pictures.read(files[1]), PHOTO)
    assert Pictures(files, 16).read(files[1]).max() == 16


def test_noise_that_happens_to_end_at_255_is_no_clipping():
    noise = np.random.default_rng(0).normal(248, 2, PHOTO.shape)
    capped_lens = np.rint(np.where(noise < 255.4, noise, 248)).astype(np.uint16)
    assert np.count_nonzero(capped_lens == 255) > 100
    assert depths(exposed(12), capped_lens) == [12, 12]


def test_each_change_of_the_inferred_depth_is_logged_once(caplog):
    caplog.set_level("INFO")
    black = exposed(12, 0)
    depths(black, black, exposed(12), exposed(12))
    undecided, decided = caplog.messages
    assert "too dark" in undecided and "fill 12 bits" in decided
