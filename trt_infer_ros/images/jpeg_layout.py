"""The parts of a JPEG, found without decoding it: its size, its tables and its scans."""

import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

START = b"\xff\xd8"
END = b"\xff\xd9"
RESTART_MARKER = re.compile(rb"\xff([\xd0-\xd7])")
MAX_SCANS = 32  # encoders write about ten, and each costs a pass over the whole picture
MAX_SEGMENTS = 4096
LOST = "part of the picture is missing"

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")  # restart markers belong to their scan
_HUFFMAN = 0xC4
_START = 0xD8
_END = 0xD9
_SCAN = 0xDA
_RESTARTS = 0xDD
_JFIF = 0xE0
_EXIF = 0xE1
_ADOBE = 0xEE
_FRAMES = set(range(0xC0, 0xD0)) - {_HUFFMAN, 0xC8, 0xCC}
_SEQUENTIAL = (0xC0, 0xC1, 0xC9)
_PROGRESSIVE = (0xC2, 0xCA)
_ARITHMETIC = 0xC9  # and the frame markers above it
_PIECE = 1 << 20  # most JPEGs are one: each NumPy call on a piece hands Python's lock over
_PLAIN_JFIF = b"JFIF\0\1\1\0\0\1\0\1\0\0"


class Scan(NamedTuple):
    """One pass over the picture. A camera's JPEG has one, and a progressive JPEG several."""

    header: bytes  # every segment since the scan before, with this scan's own
    data: bytes
    restarts: int  # how many restart markers the data must hold
    zeros_can_be_picture: bool  # as they are in an even area, under some Huffman tables


@dataclass
class JpegLayout:
    """A JPEG without the padding and the metadata that libjpeg would warn of."""

    process: int = 0  # the frame's marker, which says how the picture is coded
    precision: int = 8  # the bits of a sample
    width: int = 0
    height: int = 0
    sampling: dict[int, tuple[int, int]] = field(default_factory=dict)  # for each component
    scans: list[Scan] = field(default_factory=list)
    exif: bytes = b""
    data_start: int = 0  # where the last scan's data begins in the file

    @property
    def is_lossless(self) -> bool:
        return self.process not in _SEQUENTIAL + _PROGRESSIVE

    @property
    def unit_size(self) -> tuple[int, int]:
        """The width and height in pixels of a minimum coded unit, in a scan of all components."""
        if len(self.sampling) == 1:
            return 8, 8
        across, down = map(max, zip(*self.sampling.values(), strict=True))
        return 8 * across, 8 * down


class _Segment(NamedTuple):
    marker: int
    body: bytes
    following: bytes  # up to the next marker: a scan's data, or padding
    end: int  # of the body


def jpeg_size(data: bytes | memoryview) -> tuple[int, int] | None:
    """Width and height, from the header alone."""
    try:
        body = next(each.body for each in _segments(data) if each.marker in _FRAMES)
        height, width = struct.unpack_from(">HH", body, 1)
    except (StopIteration, ValueError, struct.error):
        return None
    return width, height


def read_layout(data: bytes | memoryview) -> JpegLayout:
    """Raises ValueError, with the reason, if a part is missing or there are too many."""
    try:
        return _read_layout(data)
    except (IndexError, KeyError, ZeroDivisionError, struct.error):
        raise ValueError("its header is damaged") from None


def _read_layout(data: bytes | memoryview) -> JpegLayout:
    layout = JpegLayout()
    header = [START]
    interval = 0
    zero_codes: dict[int, bytes] = {}
    unsent: dict[int, set[int]] = {}  # each component's coefficients whose last bit is to come
    for marker, body, following, end in _segments(data):
        if marker in _FRAMES:
            _read_frame_header(layout, marker, body)
            unsent = {component: set(range(64)) for component in layout.sampling}
        elif marker == _HUFFMAN:
            zero_codes.update(_zero_codes(body))
        elif marker == _RESTARTS:
            interval = int.from_bytes(body, "big")
        elif marker == _JFIF and body.startswith(b"JFIF\0"):
            body = _PLAIN_JFIF
        elif marker == _EXIF and body.startswith(b"Exif\0\0"):
            layout.exif = layout.exif or body[6:]
            continue
        elif marker >= _JFIF and marker != _ADOBE:
            continue
        elif marker == _SCAN and layout.process in _SEQUENTIAL:
            body = body[:-3] + b"\0\x3f\0"  # what they always mean; some phones leave zeros here
        header.append(struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body)
        if marker != _SCAN:
            continue
        _mark_sent(unsent, body, is_progressive=layout.process in _PROGRESSIVE)
        restarts = _count_restarts(layout, body, following, interval)
        tables = body[2:-3:2]
        is_even = all(zero_codes.get(0x10 | table & 15) == b"\0" for table in tables)
        zeros_can_be_picture = is_even or layout.process not in (0xC0, 0xC1)
        scan = Scan(b"".join(header), following, restarts, zeros_can_be_picture)
        layout.scans.append(scan)
        layout.data_start = end
        header = []
        if len(layout.scans) > MAX_SCANS:
            raise ValueError(f"it has more than {MAX_SCANS} scans, which take too long to decode")
        if layout.process in _SEQUENTIAL and not any(unsent.values()):
            break  # what follows is not picture, even if it looks like markers
    if not layout.scans or any(unsent.values()):
        raise ValueError(LOST)
    if layout.process >= _ARITHMETIC and not re.search(END, data):
        raise ValueError(LOST)  # libjpeg cannot tell where such data should end
    return layout


def _read_frame_header(layout: JpegLayout, marker: int, body: bytes) -> None:
    if layout.process:
        raise ValueError("it has two headers")
    layout.process = marker
    layout.precision, layout.height, layout.width = struct.unpack_from(">BHH", body)
    for position in range(6, len(body), 3):
        layout.sampling[body[position]] = divmod(body[position + 1], 16)


def _mark_sent(unsent: dict[int, set[int]], scan_header: bytes, *, is_progressive: bool) -> None:
    """Takes out the coefficients whose last bit is in this scan."""
    first, last, bits = scan_header[-3:]
    for component in scan_header[1:-3:2]:
        if not is_progressive:
            unsent[component].clear()
        elif not bits & 15:
            unsent[component] -= set(range(first, last + 1))


def _count_restarts(layout: JpegLayout, scan_header: bytes, data: bytes, interval: int) -> int:
    """The restart markers that a scan needs. Raises ValueError if its data is far too short."""
    units = count_units(layout, scan_header[1:-3:2])
    first_coefficient = scan_header[-3]
    if first_coefficient == 0 and layout.process < _ARITHMETIC and 8 * len(data) < units:
        raise ValueError(LOST)  # each takes at least a bit, so a tiny file costs no memory
    if not interval:
        return 0
    return (units - 1) // interval


def _segments(data: bytes | memoryview) -> Iterator[_Segment]:
    found = _MARKER.search(data, len(START))
    for _ in range(MAX_SEGMENTS):
        if not found:
            return
        marker = data[found.end() - 1]
        if marker in (_START, _END):
            return
        start = found.end() + 2
        end = found.end() + int.from_bytes(data[found.end() : start], "big")
        if not start <= end <= len(data):
            return
        search_from = end
        if marker == _SCAN:
            search_from = skip_scan(data, end)
        found = _MARKER.search(data, search_from)
        following = bytes(data[end : found.start() if found else None])
        yield _Segment(marker, bytes(data[start:end]), following.rstrip(b"\xff"), end)
    raise ValueError(f"it has more than {MAX_SEGMENTS} segments")


def skip_scan(data: bytes | memoryview, position: int) -> int:
    """A place shortly before the next marker, found several times faster than by `_MARKER`."""
    every = np.frombuffer(data, np.uint8)
    while len(piece := every[position : position + _PIECE + 1]) > 1:
        codes = piece[1:]
        places = np.flatnonzero((piece[:-1] == 0xFF) & (codes > 1))
        markers = places[codes[places] & 0xF8 != 0xD0]
        if len(markers):
            return position + int(markers[0])
        position += len(piece) - 1
    return position


def _zero_codes(tables: bytes) -> Iterator[tuple[int, bytes]]:
    """Each Huffman table's number, and the symbol whose code is all zeros. 0 ends a block."""
    position = 0
    for _ in range(8):  # as many as there can be
        if position < len(tables):
            yield tables[position], tables[position + 17 : position + 18]
            position += 17 + sum(tables[position + 1 : position + 17])


def count_units(layout: JpegLayout, components: bytes) -> int:
    """The minimum coded units in a scan, which is what a restart interval counts."""
    across, down = map(max, zip(*layout.sampling.values(), strict=True))
    own_across = own_down = 1
    if len(components) == 1:
        own_across, own_down = layout.sampling[components[0]]
    side = 1 if layout.is_lossless else 8
    columns = math.ceil(layout.width * own_across / (side * across))
    rows = math.ceil(layout.height * own_down / (side * down))
    return columns * rows
