"""Every format that is read, from a file and from a topic."""

import struct

import cv2
import numpy as np
import pytest

from trt_infer_ros.errors import FrameError, SetupError
from trt_infer_ros.images.compressed import decode_compressed
from trt_infer_ros.images.file_header import claimed_size
from trt_infer_ros.images.files import PHOTOS, read_picture, read_source

PHOTO = cv2.imread(str(PHOTOS / "coffee.jpg"))[:70, :90]
SUFFIXES = ".jpg .png .tiff .bmp .webp .ppm .pfm .gif .jp2 .avif"


def packed(suffix, image=PHOTO, *options):
    if not cv2.haveImageWriter(suffix):
        pytest.skip(f"this OpenCV cannot write {suffix}")
    return cv2.imencode(suffix, image, options)[1].tobytes()


@pytest.mark.parametrize("suffix", SUFFIXES.split())
def test_a_file_is_read_as_opencv_reads_it_unless_it_is_cut(suffix, tmp_path):
    data, file = packed(suffix), tmp_path / f"a{suffix}"
    file.write_bytes(data)
    assert claimed_size(data) == claimed_size(memoryview(data)) == (90, 70)
    assert np.array_equal(read_picture(file), cv2.imread(str(file)))
    for length in (0, 3, 20, len(data) // 2):
        file.write_bytes(data[:length])
        with pytest.raises(SetupError, match="is damaged"):
            read_picture(file)


@pytest.mark.parametrize(
    ("suffix", "name"), [(".pam", "PAM"), (".hdr", "Radiance"), (".ras", "Sun raster")]
)
def test_an_unsupported_format_is_refused_with_the_fix_whatever_its_name(suffix, name, tmp_path):
    message = f"{name} pictures are not supported.\nConvert it to PNG"
    for file in (tmp_path / f"a{suffix}", tmp_path / "a.png", tmp_path / "a.mjpeg"):
        file.write_bytes(packed(suffix))
        with pytest.raises(SetupError, match=message):
            read_picture(file)
        with pytest.raises(SetupError, match=message):
            next(read_source(str(file)))
    with pytest.raises(FrameError, match=message):
        decode_compressed(memoryview(packed(suffix)))


def test_a_video_that_is_cut_short_says_so(tmp_path, caplog):
    file = tmp_path / "a.avi"
    writer = cv2.VideoWriter(str(file), cv2.VideoWriter_fourcc(*"MJPG"), 10, (90, 70))
    for _ in range(20):
        writer.write(PHOTO)
    writer.release()
    assert len(list(read_source(str(file)))) == 20
    assert not caplog.text
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    count = len(list(read_source(str(file))))
    assert f"cut short: only {count} frames can be read" in caplog.text


def test_bmp_and_each_kind_of_webp_are_read_from_a_topic():
    assert np.array_equal(decode_compressed(memoryview(packed(".bmp")), "bmp").pixels, PHOTO)
    clear = np.dstack([PHOTO, np.full((70, 90), 200, np.uint8)])
    kinds = {b"VP8L": (PHOTO, 101), b"VP8 ": (PHOTO, 95), b"VP8X": (clear, 95)}
    for kind, (image, quality) in kinds.items():
        data = packed(".webp", image, cv2.IMWRITE_WEBP_QUALITY, quality)
        assert (data[12:16], claimed_size(data)) == (kind, (90, 70))
        pixels = decode_compressed(memoryview(data), "webp").pixels
        assert np.abs(pixels.astype(int) - PHOTO).mean() < 3


def patched(suffix, offset, layout, *values, options=()):
    data = bytearray(packed(suffix, PHOTO, *options))
    struct.pack_into(
        layout, data, data.index(offset) if isinstance(offset, bytes) else offset, *values
    )
    return bytes(data)


BIG_TIFF_SIDES = b"".join(struct.pack("<HHQQ", tag, 16, 1, 16_000) for tag in (256, 257))
VAST = {
    "jpeg": lambda: patched(".jpg", b"\0\x46\0\x5a", ">HH", 16_000, 16_000),
    "png": lambda: patched(".png", 16, ">II", 16_000, 16_000),
    "bmp": lambda: patched(".bmp", 18, "<ii", 16_000, -16_000),
    "lossless webp": lambda: patched(".webp", 21, "<I", 15_999 << 14 | 15_999),
    "lossy webp": lambda: patched(
        ".webp", 26, "<HH", 16_000, 16_000, options=(cv2.IMWRITE_WEBP_QUALITY, 80)
    ),
    "big tiff": lambda: b"II+\0" + struct.pack("<HHQQ", 8, 0, 16, 2) + BIG_TIFF_SIDES,
    "ppm": lambda: b"P6\n# 8 8\n16000 # wide\n16000\n255\n",
    "gif": lambda: b"GIF89a" + struct.pack("<HH", 16_000, 16_000) + bytes(9),
}


@pytest.mark.parametrize("name", ["a.png", "a.mjpeg"])
@pytest.mark.parametrize("kind", VAST)
def test_a_vast_picture_is_refused_by_its_header_whatever_its_name(kind, name, tmp_path):
    (tmp_path / name).write_bytes(VAST[kind]())
    with pytest.raises(SetupError, match=f"{name} is too large: the frame is 16000x16000"):
        next(read_source(str(tmp_path / name)))
    with pytest.raises(FrameError, match="16000x16000") as raised:
        decode_compressed(VAST[kind]())
    assert raised.value.reason == "too_large"


def test_a_damaged_jpeg_does_not_pass_as_a_video(tmp_path):
    (tmp_path / "a.mjpeg").write_bytes(packed(".jpg") * 3)
    assert len(list(read_source(str(tmp_path / "a.mjpeg")))) == 3
    (tmp_path / "a.jfif").write_bytes(packed(".jpg")[:-500])
    with pytest.raises(SetupError, match="is damaged"):
        next(read_source(str(tmp_path / "a.jfif")))
