import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.frame import Frame
from trt_infer_ros.transport.messages.cdr import Header
from trt_infer_ros.transport.messages.image import read_image, write_image

MESSAGE = write_image(Header(1, 2, b"cam"), Frame.from_array(np.ones((3, 5, 3), np.uint8)))


def test_the_frame_is_a_view_on_the_message():
    _, frame = read_image(MESSAGE)
    assert np.shares_memory(frame.pixels, np.frombuffer(MESSAGE, np.uint8))


def test_a_big_endian_sender():
    body = struct.pack(">iII4sIII6sBxII2B", -1, 2, 4, b"cam", 1, 2, 6, b"mono8", 0, 2, 2, 7, 9)
    header, frame = read_image(bytes(4) + body)
    assert (header, frame.pixels.ravel().tolist()) == (Header(-1, 2, b"cam"), [7, 9])


def test_a_message_cut_anywhere_is_malformed():
    for length in range(len(MESSAGE)):
        with pytest.raises(FrameError) as raised:
            read_image(MESSAGE[:length])
        assert raised.value.reason == "malformed"


@given(st.lists(st.tuples(st.integers(0, 51), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_message_is_refused_or_stays_within_its_bytes(damage):
    message = bytearray(MESSAGE)
    for position, value in damage:
        message[position] = value
    try:
        _, frame = read_image(bytes(message))
    except FrameError as error:
        assert "\n" in str(error)
    else:
        assert frame.pixels.size <= len(message)
