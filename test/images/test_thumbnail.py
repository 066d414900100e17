import cv2
import numpy as np
import pytest
from support.encodings import fields_of

from trt_infer_ros.images.encodings import ENCODINGS
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.images.region import Region
from trt_infer_ros.images.thumbnail import Thumbnail


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_gives_the_same_thumbnail(encoding):
    grey = np.random.default_rng(1).integers(0, 256, (120, 160), np.uint8).repeat(4, 0).repeat(4, 1)
    fields = fields_of(cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR), encoding, padding=6)
    thumbnail = Thumbnail.of(Frame.from_buffer(**fields), 160)
    assert thumbnail.step == 4
    assert np.abs(thumbnail.grey.astype(int) - grey[::4, ::4]).max() <= 1


@pytest.mark.parametrize("encoding", [name for name in ENCODINGS if "bayer" in name])
def test_a_mosaic_gives_its_green(encoding):
    picture = np.full((90, 150, 3), (10, 100, 200), np.uint8)
    thumbnail = Thumbnail.of(Frame.from_buffer(**fields_of(picture, encoding)), 50)
    assert (thumbnail.grey == 100).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (5000, 1), (30, 40)])
def test_a_frame_of_any_shape_has_one(shape):
    thumbnail = Thumbnail.of(Frame.from_array(np.full(shape, 7, np.uint8)), 160)
    assert thumbnail.grey.ndim == 2 and thumbnail.grey.size and (thumbnail.grey == 7).all()


@pytest.mark.parametrize("encoding", ["bgr8", "yuyv", "nv12", "bayer_rggb8", "bayer_gbrg16"])
@pytest.mark.parametrize(("left", "top"), [(40, 20), (41, 20), (41, 21)])
def test_a_region_s_thumbnail_shows_only_that_region(encoding, left, top):
    picture = np.zeros((100, 200, 3), np.uint8)
    picture[top : top + 50, left : left + 60] = 90, 100, 110
    region = Region(Frame.from_buffer(**fields_of(picture, encoding)), left, top, 60, 50)
    grey = Thumbnail.of_region(region, 30).grey
    assert grey.shape == (25, 30) and grey.min() >= 100 and grey.max() <= 103
