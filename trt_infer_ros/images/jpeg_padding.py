"""Tells a camera's padding from damage, in a JPEG that the strict decoder has refused.

The data is shortened until the decoder accepts it. What was taken off is spare, and is padding
unless there is too much of it or it looks like picture.
"""

import math
import re
import struct

import numpy as np

from trt_infer_ros.images.jpeg_decoder import OTHER_ENDING, Decoder
from trt_infer_ros.images.jpeg_layout import RESTART_MARKER, JpegLayout, count_units

_FEW_SPARE = 64  # bytes that are taken for padding whatever they hold
_MAX_SPARE = 4096  # bytes of padding other than zeros; more are picture that was not reached
_READ_AHEAD = 24  # bytes of padding that the decoder may take in without complaint
_USUAL_SPARE = (2, 5, 1, 8, 4, 7)  # cameras align to 8 bytes; a guess may be a little too low
_FILLER = re.compile(rb"(.{1,8}?)\1{7,}|", re.DOTALL)
_MOST_INTERVALS = 2048  # that are decoded one by one
_TALLEST = 65_000  # pixels
_NO_DATA_LEVEL = 128  # the grey that the decoder gives once its data has run out
_SCAN_MARKER = b"\xff\xda"
_LONGEST_INTERVAL = b"\xff\xdd\0\4\xff\xff"  # with an interval, libjpeg checks every code


def is_only_padded(layout: JpegLayout, data: bytes, *, ends_in_zeros: bool) -> bool:
    """Whether a camera's padding is all that is wrong with the last scan's `data`."""
    decoder = Decoder.of(layout)
    scan = layout.scans[0]
    is_single = len(layout.scans) == 1
    most_spare = _MAX_SPARE if is_single and not ends_in_zeros else _FEW_SPARE
    if is_single and scan.restarts and (part := _part_decoder(layout, scan.interval)):
        start = 0
        markers = list(RESTART_MARKER.finditer(data))
        for marker in markers[: min(scan.restarts, _MOST_INTERVALS)]:
            interval = data[start : marker.start()]
            if not part.accepts(interval):
                # Many webcams pad each interval. After the first, the markers alone are checked.
                return not ends_in_zeros and _count_spare(part, interval, _FEW_SPARE) is not None
            start = marker.end()
        units = count_units(layout, bytes(layout.sampling))
        last_part = _part_decoder(layout, units - scan.restarts * scan.interval)
        if last_part and scan.restarts <= _MOST_INTERVALS:
            decoder = last_part
            data = data[start:]
            if decoder.accepts(data):
                return True
    spare = _count_spare(decoder, data, most_spare)
    return spare is not None and _is_end_padding(layout, data, spare)


def _count_spare(decoder: Decoder, data: bytes, most: int) -> int | None:
    """The bytes to take off the end for the decoder to accept `data`; None if no number will do."""
    most = min(most + 4, len(data) - 1)
    for guess in (_filler_length(data), *_USUAL_SPARE):
        if 0 < guess <= most and decoder.accepts(data[:-guess]):
            return guess
    expected = decoder.decode_leniently(data)

    def is_spare(count: int) -> bool:
        shorter = data[:-count].rstrip(b"\xff")  # which would start a marker
        return np.array_equal(decoder.decode_leniently(shorter + OTHER_ENDING), expected)

    if not is_spare(1):
        return None  # the data ends too early
    # The count doubles until the picture changes. Then the gap is halved.
    spare = 1
    too_many = 8
    while too_many < most and is_spare(too_many):
        spare = too_many
        too_many *= 2
    too_many = min(too_many, most + 1)
    while too_many - spare > 2:
        middle = (spare + too_many) // 2
        if is_spare(middle):
            spare = middle
        else:
            too_many = middle
    # The last few bytes of a picture may change no pixel, so its end may be somewhat later.
    for count in range(too_many - 1, max(spare - _READ_AHEAD, 0), -1):
        if decoder.accepts(data[:-count]):
            return count
    return None


def _is_end_padding(layout: JpegLayout, data: bytes, spare: int) -> bool:
    """Whether the last `spare` bytes are the camera's, and no sign of damage."""
    tail = data.rstrip(b"\0")
    spare -= len(data) - len(tail)
    filler = _filler_length(tail)
    if 0 < spare < filler - _READ_AHEAD:
        return False  # the picture was completed with filler
    if spare - filler <= _FEW_SPARE + 8 or len(layout.scans) > 1:
        return True
    lengths = {len(tail), len(tail) - filler}
    return not any(_ends_as_picture(layout, tail[:length]) for length in lengths)


def _filler_length(data: bytes) -> int:
    """The bytes at the end that repeat a short pattern."""
    backwards = data[-2 * _MAX_SPARE :][::-1]
    return next(_FILLER.finditer(backwards)).end()


def _ends_as_picture(layout: JpegLayout, data: bytes) -> bool:
    """Whether a unit of blocks ends in the last byte, as with a picture's data and few others.

    Huffman codes fall into step wherever one starts, so the end is decoded as one column of units.
    """
    if b"Adobe" in layout.scans[0].header:
        return True  # RGB and CMYK share one table, so nothing shows where a unit starts
    _, unit_height = layout.unit_size
    tallest = _resized_decoder(layout, 1, _TALLEST)
    data = RESTART_MARKER.split(data[-_MAX_SPARE:])[-1]
    while len(data) >= _FEW_SPARE:
        has_data = (tallest.preview(data) != _NO_DATA_LEVEL).any(axis=(1, 2))
        if has_data[-1] or not has_data.any():
            return True
        begun_units = 8 * int(np.flatnonzero(has_data)[-1]) // unit_height + 1
        for units in range(max(begun_units - 1, 1), begun_units + 1):
            column = _resized_decoder(layout, 1, units * unit_height)
            if column.accepts(data):
                return not column.accepts(data[:-1])
        data = data[len(data) // 4 :]  # there may be bad codes before they fall into step
    return False


def _part_decoder(layout: JpegLayout, units: int) -> Decoder | None:
    """For that many units of a single scan, as a picture of their own. None if it is too large."""
    unit_width, unit_height = layout.unit_size
    columns = math.gcd(units, math.ceil(layout.width / unit_width))
    height = units // columns * unit_height
    if height > _TALLEST:
        return None
    return _resized_decoder(layout, columns * unit_width, height)


def _resized_decoder(layout: JpegLayout, width: int, height: int) -> Decoder:
    """With the single scan's tables, for a picture of another size without restart markers."""
    tables, _, scan = layout.scans[0].header.rpartition(_SCAN_MARKER)
    components = len(layout.sampling)
    old_size = struct.pack(">BHHB", 8, layout.height, layout.width, components)
    new_size = struct.pack(">BHHB", 8, height, width, components)
    start = tables.replace(old_size, new_size) + _LONGEST_INTERVAL + _SCAN_MARKER + scan
    return Decoder(start, width, height, components)
