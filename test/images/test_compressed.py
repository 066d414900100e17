import struct

import cv2
import numpy as np
import pytest
from support.encodings import planes_of

from trt_infer_ros.errors import FrameError, SetupError
from trt_infer_ros.images.bit_depth import BitDepth
from trt_infer_ros.images.compressed import decode_compressed
from trt_infer_ros.images.files import read_picture

ORANGE = np.full((8, 16, 3), (30, 100, 200), np.uint8)
RGB, SWAPPED, GREY = (200, 100, 30), (30, 100, 200), (122, 122, 122)


def packed(suffix, image=ORANGE):
    return cv2.imencode(suffix, image)[1].tobytes()


def plane(encoding):
    return planes_of(ORANGE, encoding)[0]


PNG, JPEG, TIFF = map(packed, (".png", ".jpg", ".tiff"))
FORMATS = {
    **dict.fromkeys(["", "jpeg", "jpg", "JPEG", "rgb8; jpeg compressed bgr8"], (JPEG, RGB)),
    "mjpeg with padding": (JPEG[:20] + b"\0\0" + JPEG[20:], RGB),
    "png": (PNG, RGB),
    "tiff": (TIFF, RGB),
    "bgra8; png compressed bgra8": (packed(".png", plane("bgra8").reshape(8, 16, 4)), RGB),
    "bgr8; png compressed rgb8": (PNG, SWAPPED),
    "rgb8; png compressed ": (PNG, SWAPPED),
    "rgb16; png compressed bgr16": (packed(".png", ORANGE * np.uint16(257)), RGB),
    "mono8; jpeg compressed ": (packed(".jpg", plane("mono8")), GREY),
    "yuv422_yuy2; jpeg compressed mono8": (packed(".jpg", plane("mono8")), GREY),
    "bayer_rggb8; jpeg compressed mono8": (packed(".jpg", plane("mono8")), GREY),
    "bayer_rggb8; png compressed ": (packed(".png", plane("bayer_rggb8")), RGB),
    "bayer_gbrg16; png compressed ": (packed(".png", plane("bayer_gbrg16")), RGB),
}


@pytest.mark.parametrize("format", FORMATS)
def test_every_spelling_of_the_format_gives_the_true_colour(format):
    data, rgb = FORMATS[format]
    frame = decode_compressed(data, format)
    np.testing.assert_allclose(frame.rgb()[4, 4].astype(int), rgb, atol=1)
    assert bool(frame.encoding.caveat) == format.endswith("mono8")


def test_an_encoding_overrules_the_format():
    infrared = packed(".png", np.full((4, 4), 1023, np.uint16))
    frame = decode_compressed(infrared, "16UC1; png compressed ", encoding="mono16")
    frame = BitDepth(10).apply(frame)
    assert (frame.rgb() == 255).all()


def tiff_side(tag, value):
    return struct.pack("<HHIH", tag, 3, 1, value)


VAST_TIFF = TIFF.replace(tiff_side(256, 16), tiff_side(256, 60_000))
REFUSED = {
    "empty": (b"", "jpeg", "undecodable"),
    "stub": (JPEG[:10], "jpeg", "undecodable"),
    "cut jpeg": (
        packed(".jpg", cv2.resize(plane("bayer_rggb8"), (99, 99)))[:-300],
        "jpeg",
        "undecodable",
    ),
    "cut png": (PNG[:-30], "png", "undecodable"),
    "vast chunk": (PNG[:33] + b"\x7f\0\0\0tEXt" + PNG[33:], "png", "undecodable"),
    "raw": (bytes(99), "nv12", "undecodable"),
    "other transport": (bytes(99), "zstd", "undecodable"),
    "video": (bytes(99), "h264", "unsupported_encoding"),
    "depth": (bytes(12) + PNG, "16UC1; compressedDepth png", "unsupported_encoding"),
    "depth as png": (PNG, "16UC1; png compressed ", "unsupported_encoding"),
    "vast png": (PNG[:16] + struct.pack(">II", 30_000, 30_000) + PNG[24:], "png", "too_large"),
    "vast jpeg": (JPEG.replace(b"\x08\0\x08\0\x10", b"\x08\xff\xff\xff\xff"), "jpeg", "too_large"),
    "vast tiff": (VAST_TIFF, "tiff", "too_large"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_is_not_a_picture_is_refused_by_reason(case):
    data, format, reason = REFUSED[case]
    with pytest.raises(FrameError) as raised:
        decode_compressed(data, format)
    assert raised.value.reason == reason
    assert reason == "too_large" or format.split(";")[0] in str(raised.value)


VAST_CHUNK = b"\x7f\0\0\0tEXt" + bytes(20)


@pytest.mark.parametrize(
    "data",
    [PNG[:33] + VAST_CHUNK + PNG[33:], PNG[:33] + PNG[-12:] + VAST_CHUNK],
    ids=["in", "after"],
)
def test_opencv_never_sees_a_chunk_that_claims_gigabytes(data, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(cv2, "imdecode", lambda given, _: seen.append(given.tobytes()))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(FrameError):
        decode_compressed(data, "png")
    with pytest.raises(SetupError, match="damaged"):
        read_picture(tmp_path / "a.png")
    assert not any(b"tEXt" in each for each in seen)


def test_padding_after_a_png_is_ignored():
    assert np.array_equal(decode_compressed(PNG + VAST_CHUNK).pixels, decode_compressed(PNG).pixels)
