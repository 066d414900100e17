"""YUV in other matrices and ranges than ROS assumes."""

import numpy as np
import pytest
from support.encodings import STANDARDS, YUV_ENCODINGS, encode, patches

from trt_infer_ros.images.coding import Yuv
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import read_image, write_image

PICTURE = patches(64, 48)


@pytest.mark.parametrize("encoding", YUV_ENCODINGS)
@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", STANDARDS)
def test_the_colours_come_back_in_the_node_and_in_an_image(encoding, matrix, full_range):
    frame = encode(PICTURE, encoding, padding=6, yuv=Yuv(matrix, full_range))
    assert np.abs(frame.rgb()[..., ::-1].astype(int) - PICTURE).max() <= 2
    _, image = read_image(write_image(Header(), frame))
    assert (image.encoding.name, image.encoding.yuv) == (encoding, Yuv())
    assert np.abs(image.rgb()[..., ::-1].astype(int) - PICTURE).max() <= 3
