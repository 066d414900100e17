"""Counts the bytes that are left over when a JPEG's picture is complete.

libjpeg's warning holds that count. No wording is assumed: tiny JPEGs with a known number of spare
bytes show how this decoder reports them. If it does not, the count is searched for.
"""

import re
from bisect import bisect_left
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from trt_infer_ros.images.jpeg_decoder import OTHER_ENDING, ScanDecoder
from trt_infer_ros.images.jpeg_layout import RESTART_MARKER, read_layout

MAX_SPARE = 4096  # bytes of padding other than zeros; more are picture that was not reached
READ_AHEAD = 24  # bytes of padding that the decoder may take in without counting them

_KNOWN_SPARE = 1000
_NUMBER = re.compile(r"\b\d+\b")


class Spare(NamedTuple):
    """Bytes that the picture did not need."""

    size: int  # in bytes, up to READ_AHEAD too few
    is_at_end: bool  # or else before a restart marker


def find_spare(decoder: ScanDecoder, data: bytes, warning: str) -> Spare | None:
    """The spare bytes that caused the warning about `data`. None if it had another cause."""
    known = _spare_warnings()
    if not known:
        return _search_spare(decoder, data)
    number = _NUMBER.search(warning)
    form = _NUMBER.sub("#", warning, count=1)
    if not number or form not in known:
        return None
    return Spare(int(number[0]), known[form])


@cache
def _spare_warnings() -> dict[str, bool]:
    """The decoder's warning for spare bytes before each marker, and whether that is the end."""
    nine_blocks = np.zeros((8, 72), np.uint8)  # a restart marker of each number between them
    _, jpeg = cv2.imencode(".jpg", nine_blocks, [cv2.IMWRITE_JPEG_RST_INTERVAL, 1])
    layout = read_layout(jpeg.tobytes())
    decoder = ScanDecoder.of(layout)
    data = layout.scans[0].data
    places = [marker.start() for marker in RESTART_MARKER.finditer(data)]
    known = {}
    for place in [*places, len(data)]:
        _, warning = decoder.decode(data[:place] + b"\1" * _KNOWN_SPARE + data[place:])
        number = _NUMBER.search(warning or "")
        if not number or abs(int(number[0]) - _KNOWN_SPARE) > READ_AHEAD:
            return {}
        form = _NUMBER.sub("#", number.string, count=1)
        known[form] = place == len(data)
    return known


def _search_spare(decoder: ScanDecoder, data: bytes) -> Spare | None:
    """Shortens the data until the picture changes. It takes about 15 passes."""
    expected = decoder.decode_leniently(data)

    def cuts_picture(size: int) -> bool:
        shorter = data[: len(data) - size].rstrip(b"\xff")  # which would start a marker
        return not np.array_equal(decoder.decode_leniently(shorter + OTHER_ENDING), expected)

    sizes = range(min(MAX_SPARE + READ_AHEAD, len(data)))
    too_many = bisect_left(sizes, True, key=cuts_picture)
    # The last few bytes of a picture may change no pixel, so its end may be somewhat later.
    for size in range(too_many - 1, max(too_many - READ_AHEAD, 0), -1):
        if decoder.accepts(data[:-size]):
            return Spare(size, is_at_end=True)
    return None
