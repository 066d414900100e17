"""Decodes a JPEG only if it is whole.

libjpeg fills in what is missing, and merely warns. OpenCV prints that warning and returns the
picture, so simplejpeg is used, which refuses it. A JPEG has no checksum: what shows a loss is data
that ends too early or much too late, restart markers out of step, or zeros that cannot be picture.
"""

import cv2
import numpy as np
import simplejpeg

from trt_infer_ros.images.jpeg_decoder import OTHER_ENDING, ScanDecoder
from trt_infer_ros.images.jpeg_layout import LOST, RESTART_MARKER, JpegLayout, Scan
from trt_infer_ros.images.jpeg_padding import is_padding
from trt_infer_ros.images.jpeg_spare import find_spare

_HOLE = bytes(64)  # more than two blocks of nothing but the same coefficient
_LAST_ZEROS = 3  # bytes that an even last block can end in
_RESTART_CYCLE = bytes(range(0xD0, 0xD8))


def decode_jpeg(layout: JpegLayout) -> np.ndarray:
    """Grey or BGR, as stored. Raises ValueError, with the reason. Any thread may call it."""
    *earlier, last = layout.scans
    unpadded = without_zeros(last)
    for scan in earlier:
        check_restarts(scan.data, scan.restarts)
    check_restarts(unpadded, last.restarts)
    try:
        return _decode(layout, unpadded, ends_in_zeros=False)
    except ValueError:
        has_zeros = len(unpadded) < len(last.data)
        if not (has_zeros and last.zeros_can_be_picture):
            raise
    # The zeros are an even bottom edge if there are about as many as the picture needs.
    return _decode(layout, last.data, ends_in_zeros=True)


def without_zeros(scan: Scan) -> bytes:
    """The data up to any zeros that fill a hole or pad the end, which would decode as picture."""
    data = scan.data
    if not scan.zeros_can_be_picture:
        data = data.partition(_HOLE)[0]
    return scan.data[: len(data.rstrip(b"\0")) + _LAST_ZEROS]


def check_restarts(data: bytes, count: int) -> None:
    """Raises ValueError unless the data has that many restart markers, in their order."""
    if not count:
        return
    markers = b"".join(RESTART_MARKER.findall(data)[:count])
    expected = _RESTART_CYCLE * (count // 8 + 1)
    if markers != expected[:count]:
        raise ValueError(LOST)


def _decode(layout: JpegLayout, last_data: bytes, *, ends_in_zeros: bool) -> np.ndarray:
    decoder = ScanDecoder.of(layout)
    image, warning = decoder.decode(last_data)
    if warning is None:
        return image
    if _is_rare_kind(layout, decoder.file(last_data)):
        return _decode_rare_kind(decoder, last_data)
    spare = find_spare(decoder, last_data, warning)
    if spare is None or not is_padding(layout, last_data, spare, ends_in_zeros=ends_in_zeros):
        raise ValueError(LOST)
    if len(layout.scans) > 1 or not spare.is_at_end or decoder.components == 4:
        image = decoder.decode_leniently(last_data)  # the first pass may not have filled it
    if ends_in_zeros and not _has_even_bottom(image):
        raise ValueError(LOST)
    return image


def _has_even_bottom(image: np.ndarray) -> bool:
    """Whether a bar spans the bottom. The zeros after a cut begin in the middle of a row."""
    differs = (np.atleast_3d(image[::-1, [0, -1]]) != image[-1, -1]).any(axis=2)
    left, right = differs.argmax(axis=0)
    return bool(left > 0 and right - left < 7)


def _is_rare_kind(layout: JpegLayout, jpeg: bytes) -> bool:
    """Whether simplejpeg cannot read it even if it is whole."""
    if layout.precision != 8 or layout.is_lossless or len(layout.sampling) not in (1, 3, 4):
        return True
    try:
        simplejpeg.decode_jpeg_header(jpeg, strict=False)
    except ValueError:  # an unusual sampling
        return True
    except KeyError:  # a sampling that it decodes, and has no name for
        return False
    return False


def _decode_rare_kind(decoder: ScanDecoder, data: bytes) -> np.ndarray:
    """With OpenCV, which reads more kinds."""
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
    image = cv2.imdecode(np.frombuffer(decoder.file(data), np.uint8), flags)
    other = cv2.imdecode(np.frombuffer(decoder.file(data + OTHER_ENDING), np.uint8), flags)
    if image is None or other is None:
        raise ValueError("OpenCV cannot decode this kind of JPEG")
    if not np.array_equal(image, other):
        raise ValueError(LOST)
    return image
