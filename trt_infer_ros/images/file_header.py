"""A picture's format and size, read from its header before any memory is given to its pixels.

Pillow cannot do this: it reads no colour PFM, and no header without its picture.
"""

import re
import struct
from collections.abc import Callable, Iterator

from trt_infer_ros.errors import FrameError
from trt_infer_ros.images.jpeg_layout import jpeg_size

_Data = bytes | memoryview
_Size = tuple[int, int]

HEAD_BYTES = 32  # enough to tell a file's format
_PNG = b"\x89PNG\r\n\x1a\n"
_TIFF_WIDTHS = (256, 322)  # the tags for the picture, and for a tile
_TIFF_HEIGHTS = (257, 323)
_TIFF_NUMBERS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i", 16: "Q"}
_TIFF_FIELDS = ("4xI", "H", "HHI4s")  # where the directory is, its length, and one entry
_BIG_TIFF_FIELDS = ("8xQ", "Q", "HHQ8s")
_TIFF_ORIENTATION = 274
_TEXT_HEADER_BYTES = 1 << 16


def safe_for_opencv(data: _Data) -> _Data:
    """What OpenCV may see: of a PNG, its chunks up to the last, or nothing if one is cut short.

    OpenCV allocates whatever length a chunk claims, and can read on beyond the last one.
    """
    if data[:8] != _PNG:
        return data
    position = len(_PNG)
    while position + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        position += 12 + length
        if kind == b"IEND" and position <= len(data):
            return data[:position]
    return b""


def picture_format(data: _Data) -> str | None:
    """A name such as JPEG, going by the first bytes; None if it is no picture that is read."""
    for name, (mark, _) in _FORMATS.items():
        if re.match(mark, data):
            return name
    return None


def refuse_unsupported_format(data: _Data) -> None:
    """Raises FrameError for a picture whose size is not checked, though OpenCV could open it."""
    for name, mark in _UNSUPPORTED_FORMATS.items():
        if re.match(mark, data):
            raise FrameError(
                "unsupported_encoding",
                f"{name} pictures are not supported.\nConvert it to PNG, TIFF or JPEG.",
            )


def claimed_size(data: _Data) -> _Size | None:
    """Width and height; None for anything else, or for a header that is cut short."""
    name = picture_format(data)
    if not name:
        return None
    _, read_size = _FORMATS[name]
    try:
        return read_size(data)
    except (struct.error, KeyError, OverflowError):
        return None


def exif_orientation(exif: bytes) -> int:
    """From 1, which is upright, to 8."""
    try:
        _, orientation = next(_tiff_numbers(exif, (_TIFF_ORIENTATION,)))
        return orientation
    except (StopIteration, struct.error, KeyError, OverflowError):
        return 1


def _tiff_numbers(data: _Data, tags: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    order = "<" if data[:2] == b"II" else ">"
    is_big = b"+" in bytes(data[2:4])
    place, count, entry = _BIG_TIFF_FIELDS if is_big else _TIFF_FIELDS
    (start,) = struct.unpack_from(order + place, data)
    (entries,) = struct.unpack_from(order + count, data, start)
    start += struct.calcsize(count)
    step = struct.calcsize(order + entry)
    for index in range(min(entries, 1 << 16)):
        tag, kind, _, value = struct.unpack_from(order + entry, data, start + step * index)
        if tag in tags:
            yield tag, struct.unpack_from(order + _TIFF_NUMBERS[kind], value)[0]


def _tiff_size(data: _Data) -> _Size:
    width = height = 0
    for tag, number in _tiff_numbers(data, _TIFF_WIDTHS + _TIFF_HEIGHTS):
        if tag in _TIFF_WIDTHS:
            width = max(width, number)
        else:
            height = max(height, number)
    return width, height


def _bmp_size(data: _Data) -> _Size:
    is_os2 = data[14:18] == b"\x0c\0\0\0"
    width, height = struct.unpack_from("<HH" if is_os2 else "<ii", data, 18)
    return width, abs(height)  # negative where the top row comes first


def _webp_size(data: _Data) -> _Size:
    if data[12:16] == b"VP8X":
        across, down = struct.unpack_from("3s3s", data, 24)
        return int.from_bytes(across, "little") + 1, int.from_bytes(down, "little") + 1
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    width, height = struct.unpack_from("<HH", data, 26)
    return width & 0x3FFF, height & 0x3FFF


def _jpeg_2000_size(data: _Data) -> _Size | None:
    found = re.search(rb"\xff\x4f\xff\x51", data)
    if not found:
        return None
    return struct.unpack_from(">II", data, found.end() + 4)


def _avif_size(data: _Data) -> _Size | None:
    boxes = re.finditer(rb"\0\0\0\x14ispe\0\0\0\0", data[:_TEXT_HEADER_BYTES])
    sizes = [struct.unpack_from(">II", data, box.end()) for box in boxes]
    return max(sizes, key=lambda size: size[0] * size[1], default=None)


def _unpack_at(layout: str, offset: int) -> Callable[[_Data], tuple]:
    return lambda data: struct.unpack_from(layout, data, offset)


def _pnm_size(data: _Data) -> _Size | None:
    header = re.sub(rb"#[^\r\n]*", b" ", data[:_TEXT_HEADER_BYTES])
    found = re.match(rb"P.\s+(\d{1,10})\s+(\d{1,10})\b", header)
    if not found:
        return None
    return int(found[1]), int(found[2])


# Each format's first bytes, and where its size is. OpenCV is given no other.
_FORMATS: dict[str, tuple[bytes, Callable[[_Data], _Size | None]]] = {
    "JPEG": (rb"\xff\xd8", jpeg_size),
    "PNG": (rb"(?s)\x89PNG\r\n\x1a\n....IHDR", _unpack_at(">II", 16)),
    "TIFF": (rb"II[*+]\0|MM\0[*+]", _tiff_size),
    "BMP": (rb"BM", _bmp_size),
    "WebP": (rb"(?s)RIFF....WEBPVP8[ LX]", _webp_size),
    "PNM": (rb"P[1-6Ff]\s", _pnm_size),
    "GIF": (rb"GIF8[79]a", _unpack_at("<HH", 6)),
    "JPEG 2000": (rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", _jpeg_2000_size),
    "AVIF": (rb"(?s)....ftypavi[fs]", _avif_size),
}
_UNSUPPORTED_FORMATS = {
    "PAM": rb"P7\s",
    "Radiance": rb"#\?(RGBE|RADIANCE)",
    "Sun raster": rb"\x59\xa6\x6a\x95",
}
