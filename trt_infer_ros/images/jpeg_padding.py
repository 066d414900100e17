"""Tells a camera's padding from damage, in a JPEG that has bytes left over.

They are padding unless there are too many of them, or they look like picture.
"""

import re
import struct

import numpy as np

from trt_infer_ros.images.jpeg_decoder import ScanDecoder
from trt_infer_ros.images.jpeg_layout import RESTART_MARKER, JpegLayout
from trt_infer_ros.images.jpeg_spare import MAX_SPARE, READ_AHEAD, Spare, find_spare

_FEW_SPARE = 64  # bytes that are taken for padding whatever they hold
_FILLER = re.compile(rb"(.{1,8}?)\1{7,}|", re.DOTALL)
_TALLEST = 65_000  # pixels
_NO_DATA_LEVEL = 128  # the grey that the decoder gives once its data has run out
_SCAN_MARKER = b"\xff\xda"
_LONGEST_INTERVAL = b"\xff\xdd\0\4\xff\xff"  # with an interval, libjpeg checks every code


def is_padding(layout: JpegLayout, data: bytes, spare: Spare, *, ends_in_zeros: bool) -> bool:
    """Whether the spare bytes in the last scan's `data` are the camera's, and no sign of damage."""
    may_be_long = len(layout.scans) == 1 and not ends_in_zeros
    if not spare.is_at_end:
        # Many webcams pad each interval. After the first, the markers alone are checked.
        return may_be_long and spare.size <= _FEW_SPARE
    if spare.size > (MAX_SPARE if may_be_long else _FEW_SPARE):
        return False
    tail = data.rstrip(b"\0")
    size = spare.size - (len(data) - len(tail))
    filler = _filler_length(tail)
    if 0 < size < filler - READ_AHEAD:
        return False  # the picture was completed with filler
    if size - filler <= _FEW_SPARE:
        return True
    lengths = {len(tail), len(tail) - filler}
    return not any(_ends_as_picture(layout, tail[:length]) for length in lengths)


def _filler_length(data: bytes) -> int:
    """The bytes at the end that repeat a short pattern."""
    backwards = data[-2 * MAX_SPARE :][::-1]
    return next(_FILLER.finditer(backwards)).end()


def _ends_as_picture(layout: JpegLayout, data: bytes) -> bool:
    """Whether a unit of blocks ends in the last byte, as with a picture's data and few others.

    Huffman codes fall into step wherever one starts, so the end is decoded as one column of units.
    """
    if b"Adobe" in layout.scans[0].header:
        return True  # RGB and CMYK share one table, so nothing shows where a unit starts
    data = RESTART_MARKER.split(data[-MAX_SPARE:])[-1]
    while len(data) >= _FEW_SPARE:
        begun = _count_begun_units(layout, data)
        if begun is None:
            return True
        is_in_step = False
        for units in range(max(begun - 1, 1), begun + 2):
            column = _column_decoder(layout, units)
            _, warning = column.decode(data)
            if warning is None:
                return not column.accepts(data[:-1])
            if find_spare(column, data, warning) is None:
                break
            is_in_step = True
        if is_in_step:
            return False
        data = data[len(data) // 4 :]  # there may be bad codes before they fall into step
    return False


def _count_begun_units(layout: JpegLayout, data: bytes) -> int | None:
    """The units that the data reaches as one column. None if it is an even area of a picture."""
    _, unit_height = layout.unit_size
    most = _TALLEST // unit_height - 2
    for units in (len(data) // 8, most):  # the first is quicker, and most often enough
        preview = _column_decoder(layout, units).preview(data)
        has_data = (preview != _NO_DATA_LEVEL).any(axis=(1, 2))
        if has_data.any() and not has_data[-1]:
            last_block = int(np.flatnonzero(has_data)[-1])
            return 8 * last_block // unit_height + 1
    return None


def _column_decoder(layout: JpegLayout, units: int) -> ScanDecoder:
    """With the single scan's tables, for a picture one pixel wide without restart markers."""
    tables, _, scan = layout.scans[0].header.rpartition(_SCAN_MARKER)
    components = len(layout.sampling)
    _, unit_height = layout.unit_size
    height = units * unit_height
    old_size = struct.pack(">BHHB", 8, layout.height, layout.width, components)
    new_size = struct.pack(">BHHB", 8, height, 1, components)
    start = tables.replace(old_size, new_size) + _LONGEST_INTERVAL + _SCAN_MARKER + scan
    return ScanDecoder(start, 1, height, components)
