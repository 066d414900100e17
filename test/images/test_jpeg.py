"""Whole JPEGs give OpenCV's pixels in silence; those that lost data are refused."""

import codecs
import re
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import cv2
import numpy as np
import pytest
import simplejpeg
from support.jpegs import DAMAGED, END, KINDS, PHOTO, PLAIN, WHOLE, packed, segment

from trt_infer_ros.errors import FrameError, SetupError
from trt_infer_ros.images import jpeg_spare
from trt_infer_ros.images.compressed import decode_compressed
from trt_infer_ros.images.files import read_picture


def by_opencv(data, flags=cv2.IMREAD_ANYCOLOR):
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags)


def decoded(data):
    return decode_compressed(memoryview(data), "jpeg").pixels.squeeze()


def refusal(data):
    with pytest.raises(FrameError) as raised:
        decoded(data)
    assert raised.value.reason == "undecodable"
    return str(raised.value)


@pytest.mark.parametrize("change", WHOLE)
@pytest.mark.parametrize("kind", KINDS)
def test_a_whole_jpeg_is_read_in_silence(kind, change, capfd):
    assert np.array_equal(decoded(WHOLE[change](KINDS[kind])), by_opencv(KINDS[kind]))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("change", DAMAGED)
@pytest.mark.parametrize("kind", KINDS)
def test_a_jpeg_that_lost_data_is_refused_in_silence(kind, change, tmp_path, capfd):
    for share in (0.2, 0.5, 0.8):
        place = int(share * len(KINDS[kind]))
        data = DAMAGED[change](KINDS[kind][:place], KINDS[kind][place:])
        assert "not a whole picture" in refusal(data)
        (tmp_path / "a.jpg").write_bytes(data)
        with pytest.raises(SetupError, match=r"a\.jpg is damaged"):
            read_picture(tmp_path / "a.jpg")
    assert capfd.readouterr().err == ""


def test_zeros_that_are_an_even_area_are_no_damage():
    for height in range(800, 928, 16):  # so that the data ends at each bit of a byte
        image = np.zeros((height, *PHOTO.shape[1:]), np.uint8)
        image[300:316] = PHOTO[:16]
        data = packed(image, cv2.IMWRITE_JPEG_OPTIMIZE, 1, cv2.IMWRITE_JPEG_QUALITY, 10)
        assert bytes(200) in data
        assert np.array_equal(decoded(data), by_opencv(data))
        assert np.array_equal(decoded(data[:-2]), by_opencv(data))


def letterboxed(height, *options):
    image = np.zeros((height, *PHOTO.shape[1:]), np.uint8)
    image[304:368] = PHOTO[96:160]
    return packed(image, cv2.IMWRITE_JPEG_OPTIMIZE, 1, *options)


@pytest.mark.parametrize("padding", [bytes(16), bytes(60), b"\x55" * 100, b"\xde\xad\1" * 999])
def test_an_even_area_may_be_followed_by_padding(padding):
    for height in range(800, 928, 16):
        data = letterboxed(height)
        assert bytes(200) in data
        assert np.array_equal(decoded(data[:-2] + padding + END), by_opencv(data))


def test_zeros_after_a_cut_are_no_even_area_even_if_few_are_left_over():
    data = letterboxed(800)
    end = len(data[:-4].rstrip(b"\0"))
    start = data[: end - 2000]
    whole = by_opencv(start + bytes(9000) + END)
    needed = next(
        n for n in range(0, 9000, 8) if np.array_equal(by_opencv(start + bytes(n) + END), whole)
    )
    for surplus in (16, 40, 9000):
        assert "missing" in refusal(start + bytes(needed + surplus) + END)


@pytest.mark.parametrize("kind", ["plain", "grey", "coarse", "own tables", "no tables"])
@pytest.mark.parametrize("padding", [b"", bytes(500), b"\x55" * 500])
def test_a_repeated_packet_is_no_padding(kind, padding):
    data = KINDS[kind]
    for place in range(len(data) // 4, len(data) - 1400, len(data) // 10):
        assert "whole" in refusal(data[:place] + data[place - 1400 : -2] + padding + END)


@pytest.mark.parametrize("kind", ["plain", "own tables", "no tables"])
def test_filler_does_not_make_up_for_a_loss(kind):
    data = KINDS[kind]
    assert "missing" in refusal(data[:-1400] + b"\x55" * 4000 + END)
    assert "missing" in refusal(data[:9000] + data[10400:-2] + b"\x55" * 4000 + END)


@pytest.mark.parametrize("kind", ["plain", "own tables", "no tables", "restarts"])
def test_arbitrary_spare_bytes_are_nearly_always_told_from_picture(kind):
    data, random, read = KINDS[kind], np.random.default_rng(0), 0
    for count in range(100, 4000, 100):
        spare = random.integers(1, 255, count, np.uint8).tobytes()
        with suppress(FrameError):
            assert np.array_equal(decoded(data[:-2] + spare + END), by_opencv(data))
            read += 1
    assert read >= 35  # of 39


def test_a_jpeg_of_several_scans_may_have_few_spare_bytes():
    data = KINDS["progressive"]
    assert "missing" in refusal(data[:-2] + data[-3000:-2900] + END)


def test_a_webcam_s_padding_before_restart_markers_hides_no_loss(capfd):
    padded = re.sub(rb"(?=\xff[\xd0-\xd7])", b"\1" * 9, KINDS["restarts"])
    assert np.array_equal(decoded(padded), by_opencv(KINDS["restarts"]))
    assert "missing" in refusal(padded[:9000] + padded[12000:])
    assert "missing" in refusal(padded[:9000] + END)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("interval", [1, 7, 38, 76])
@pytest.mark.parametrize("padding", [1, 2, 4, 9, 40])
def test_padding_before_restart_markers_is_read_at_any_interval(interval, padding):
    data = packed(PHOTO, cv2.IMWRITE_JPEG_RST_INTERVAL, interval)
    padded = re.sub(rb"(?=\xff[\xd0-\xd7])", b"\1" * padding, data)
    assert np.array_equal(decoded(padded), by_opencv(data))


def test_a_loss_or_a_repeat_within_one_restart_interval_is_refused():
    data = packed(PHOTO, cv2.IMWRITE_JPEG_RST_INTERVAL, 76)
    for marker in re.finditer(rb"\xff[\xd0-\xd7]", data):
        place = marker.start() - 100
        assert "missing" in refusal(data[: place - 500] + data[place:])
        assert "missing" in refusal(data[:place] + data[place - 500 :])


@pytest.fixture
def reword(monkeypatch):
    """Changes what the decoder says, and returns a list with an item for each pass."""
    original = simplejpeg.decode_jpeg

    def change(rewrite):
        passes = []

        def in_other_words(jpeg, *arguments, **options):
            passes.append(len(jpeg))
            try:
                return original(jpeg, *arguments, **options)
            except ValueError as error:
                raise ValueError(rewrite(str(error))) from None

        monkeypatch.setattr(simplejpeg, "decode_jpeg", in_other_words)
        jpeg_spare._spare_warnings.cache_clear()
        return passes

    yield change
    jpeg_spare._spare_warnings.cache_clear()


WORDINGS = {
    "other words": lambda text: codecs.encode(text, "rot13"),
    "no number": lambda text: "no",
    "another number": lambda text: f"error 12: {text}",
}


@pytest.mark.parametrize("wording", WORDINGS)
def test_the_decoder_s_wording_decides_nothing(wording, reword):
    reword(WORDINGS[wording])
    for data in KINDS.values():
        assert np.array_equal(decoded(WHOLE["bytes before the end"](data)), by_opencv(data))
        assert "missing" in refusal(data[:-300] + END)
    assert "missing" in refusal(PLAIN[:9000] + PLAIN[7600:])


@pytest.mark.parametrize("kind", ["plain", "grey", "restarts"])
def test_padding_or_a_cut_costs_one_pass(kind, reword):
    data = KINDS[kind]
    passes = reword(WORDINGS["other words"])
    decoded(WHOLE["bytes before the end"](data))
    passes.clear()
    for count in (9, 30, 60):
        decoded(data[:-2] + bytes(range(1, count + 1)) + END)
    refusal(data[:-300] + END)
    assert len(passes) == 4


def test_a_bad_code_is_not_excused_by_padding():
    data = PLAIN[:-400] + b"\xff\0" * 4 + PLAIN[-392:]
    assert "missing" in refusal(WHOLE["bytes before the end"](data))


def test_a_grey_bottom_is_not_taken_for_data_that_ran_out():
    image = PHOTO.copy()
    image[200:] = 128
    data = packed(image)
    assert np.array_equal(decoded(WHOLE["bytes before the end"](data)), by_opencv(data))


@pytest.mark.parametrize("count", [14, 15])
def test_padding_may_hold_stuffed_bytes(count):
    padding = b"".join(b"\xff\0" + bytes([number]) for number in range(1, count))
    assert np.array_equal(decoded(PLAIN[:-2] + padding + END), by_opencv(PLAIN))


def test_a_cmyk_jpeg_may_be_padded_and_may_not_be_cut():
    data = simplejpeg.encode_jpeg(np.dstack([PHOTO, PHOTO[..., 0]]), colorspace="CMYK")
    assert np.array_equal(decoded(WHOLE["bytes before the end"](data)), decoded(data))
    assert "missing" in refusal(data[:-300] + END)


def test_a_phone_s_empty_scan_parameters_are_no_damage():
    assert PLAIN.count(b"\3\x11\0\x3f\0") == 1
    data = PLAIN.replace(b"\3\x11\0\x3f\0", b"\3\x11\0\0\0")
    assert np.array_equal(decoded(data), by_opencv(PLAIN))


def test_a_sampling_that_only_opencv_reads_is_checked_too():
    # Two rows of two blocks become one row of four, with the chroma in halves: the same data.
    noise = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)
    data = packed(noise).replace(b"\0\x60\0\x60\3\1\x22", b"\0\xc0\0\x30\3\1\x14")
    odd = data.replace(b"\1\x14\0\2\x11\1\3\x11", b"\1\x11\0\2\x14\1\3\x11")
    odd = odd[:-2] + odd[1000:-2] * 3 + END  # enough data, whichever way it is read
    assert np.array_equal(decoded(odd), by_opencv(odd))
    assert "missing" in refusal(odd[:2000] + END)


def test_a_progressive_jpeg_needs_every_scan_and_may_not_have_hundreds():
    data = KINDS["progressive"]
    starts = [found.start() for found in re.finditer(b"\xff\xda", data)]
    assert len(starts) == 10
    for start in starts:
        assert "missing" in refusal(data[:start] + END)
    assert "more than 32 scans" in refusal(data[:-2] + data[starts[-1] :][:20] * 200 + END)
    assert "more than 4096 segments" in refusal(
        data[: starts[1]] + segment(0xFE, b"") * 5000 + data[starts[1] :]
    )


def test_one_camera_s_damage_is_not_another_s():
    def outcome(data):
        try:
            return np.array_equal(decoded(data), expected)
        except FrameError as error:
            return error.reason

    expected = by_opencv(PLAIN)
    frames = [PLAIN, PLAIN[:9000] + END, WHOLE["bytes before the end"](PLAIN)] * 40
    with ThreadPoolExecutor(4) as cameras:
        assert list(cameras.map(outcome, frames)) == [True, "undecodable", True] * 40


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("kind", ["plain", "grey"])
def test_a_file_is_turned_upright_and_a_frame_is_not(kind, orientation, tmp_path):
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 274, 3, 1, orientation, 0, 0)
    data = KINDS[kind][:2] + segment(0xE1, exif) + KINDS[kind][2:]
    (tmp_path / "a.jpg").write_bytes(data)
    assert np.array_equal(read_picture(tmp_path / "a.jpg"), by_opencv(data, cv2.IMREAD_COLOR))
    assert np.array_equal(decoded(data), by_opencv(KINDS[kind]))


def test_real_photos_give_opencv_s_pixels(samples):
    files = sorted(samples.rglob("*.jpg"))
    assert files
    for file in files:
        assert np.array_equal(read_picture(file), cv2.imread(str(file))), file
