"""The kind of JPEG that cameras send, taken apart for a decoder that checks nothing."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import simplejpeg

from trt_infer_ros.images.jpeg import check_restarts, without_zeros
from trt_infer_ros.images.jpeg_layout import END, START, Scan, count_units, read_layout, skip_scan

_BASELINE = 0xC0
_HUFFMAN = 0xC4
_MOST_BLOCKS = 10  # in a unit, by the standard


class BaselineJpeg(NamedTuple):
    """One scan of 8-bit samples, grey or in three components."""

    width: int
    height: int
    header: bytes  # with the standard Huffman tables, if the camera left them out
    data: bytes
    units: int  # the minimum coded units that the data must hold
    blocks: bytes  # the component of each block of a unit
    tables: tuple[bytes, ...]  # each component's DC and AC table: 16 counts, then the symbols
    colours: tuple[object, ...]  # all that decides what the components mean
    scan: Scan  # without its data
    file_start: bytes  # all that came before the data

    @classmethod
    def read(cls, file: bytes | memoryview) -> "BaselineJpeg | None":
        """None for any other kind of JPEG. Raises ValueError if a part of it is missing."""
        layout = read_layout(file)
        scan = layout.scans[0]
        sampling = layout.sampling
        if layout.process != _BASELINE or len(layout.scans) > 1 or len(sampling) not in (1, 3):
            return None
        header = scan.header
        segments = list(_segments(header))
        _, scan_header = segments[-1]
        components = scan_header[1:-3:2]
        wanted = []
        for selector in scan_header[2:-3:2]:  # a component's DC table, and its AC table
            wanted += [selector >> 4, 0x10 | selector & 15]
        tables = dict(_tables(segments))
        if not tables:
            header = START + _standard_tables() + header[len(START) :]
            tables = dict(_tables(list(_segments(header))))
        sizes = [1]
        if len(sampling) > 1:
            sizes = [across * down for across, down in sampling.values()]
        if list(components) != list(sampling) or set(wanted) - set(tables):
            return None
        if not all(sizes) or sum(sizes) > _MOST_BLOCKS:
            return None
        blocks = b""
        for component, size in enumerate(sizes):
            blocks += bytes([component]) * size
        return cls(
            width=layout.width,
            height=layout.height,
            header=header,
            data=_checked_data(scan),
            units=count_units(layout, components),
            blocks=blocks,
            tables=tuple(tables[number] for number in wanted),
            colours=(*sampling.items(), header.partition(b"Adobe")[2][:7], b"JFIF" in header),
            scan=scan._replace(data=b""),
            file_start=bytes(file[: layout.data_start]),
        )

    def read_alike(self, file: bytes | memoryview) -> "BaselineJpeg | None":
        """A quicker `read`, for a file that has this one's header and ends where its scan does."""
        start = len(self.file_start)
        end = len(file) - len(END)
        if bytes(file[:start]) != self.file_start or skip_scan(file, start) != end:
            return None
        scan = self.scan._replace(data=bytes(file[start:end]))
        return self._replace(data=_checked_data(scan))

    @property
    def channels(self) -> int:
        return len(self.tables) // 2


def _checked_data(scan: Scan) -> bytes:
    """Counting the units does not show restart intervals that are joined or out of order."""
    data = without_zeros(scan)
    check_restarts(data, scan.restarts)
    return data


def _segments(header: bytes) -> Iterator[tuple[int, bytes]]:
    position = len(START)
    while position < len(header):
        end = position + 2 + int.from_bytes(header[position + 2 : position + 4], "big")
        yield header[position + 1], header[position + 4 : end]
        position = end


def _tables(segments: list[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    for marker, body in segments:
        while marker == _HUFFMAN and body:
            end = 17 + sum(body[1:17])
            yield body[0], body[1:end]
            body = body[end:]


@cache
def _standard_tables() -> bytes:
    """The segments that motion JPEG implies, as libjpeg writes them."""
    header = read_layout(simplejpeg.encode_jpeg(np.zeros((8, 8, 3), np.uint8))).scans[0].header
    segments = b""
    for marker, body in _segments(header):
        if marker == _HUFFMAN:
            segments += b"\xff\xc4" + (len(body) + 2).to_bytes(2, "big") + body
    return segments
