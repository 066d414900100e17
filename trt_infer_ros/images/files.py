"""Pictures on disk, videos and cameras, as BGR arrays."""

import logging
import math
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from trt_infer_ros.errors import FrameError, SetupError
from trt_infer_ros.images.bit_depth import BitDepth
from trt_infer_ros.images.decoding import decode_picture
from trt_infer_ros.images.file_header import (
    HEAD_BYTES,
    claimed_size,
    picture_format,
    refuse_unsupported_format,
)
from trt_infer_ros.images.frame import Frame, check_size
from trt_infer_ros.images.listing import PICTURE_SUFFIXES, list_pictures
from trt_infer_ros.images.video import MOST_FAILED_READS, VideoReader, retrieve_array
from trt_infer_ros.settings.documents import open_document
from trt_infer_ros.storage import save_result
from trt_infer_ros.text import printable

log = logging.getLogger(__name__)

PHOTOS = Path(__file__).with_name("photos")  # freely licensed, for the demo and to try models on

# MP4 and MOV, AVI, Matroska and WebM, FLV, WMV, MPEG and Y4M; then streams, which have no mark.
_VIDEO_MARK = re.compile(
    rb"(?s)....ftyp(?!hei|mif|avif|M4A)|RIFF....AVI |\x1aE\xdf\xa3|FLV\x01|0&\xb2u"
    rb"|\0\0\x01[\xb3\xba]|YUV4MPEG"
)
_VIDEO_SUFFIXES = (".h264", ".264", ".h265", ".hevc", ".ts", ".mts", ".m2ts", ".mov", ".ogv")
_FIRST_PICTURE_BYTES = 64 << 20
_JUDGED_PICTURES = 16


def is_pictures(path: Path) -> bool:
    """Whether `path` is a picture or a folder of them, rather than a video or a camera."""
    return os.path.isdir(os.path.expanduser(path)) or path.suffix.lower() in PICTURE_SUFFIXES


def exists(path: Path) -> bool:
    """As `Path.exists`, with a SetupError for a path that is too long or may not be looked at."""
    with _reading(path):
        try:
            path.stat()
        except FileNotFoundError:
            return False
    return True


class Pictures:
    """One camera's files, read as 8-bit BGR in any order and by any thread.

    The depth of 16-bit ones is judged on several, so that a dark one among them stays dark.
    """

    def __init__(self, files: Sequence[Path], bit_depth: int | None = None) -> None:
        self.files = files
        self._given = bit_depth

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.read, self.files)

    def read(self, file: Path) -> np.ndarray:
        image = _read_samples(file)
        if image.dtype == np.uint8:
            return image
        frame = deepcopy(self._bit_depth).apply(Frame.from_array(image))
        return cv2.convertScaleAbs(image, alpha=frame.encoding.to_8_bits)

    @cached_property
    def _bit_depth(self) -> BitDepth:
        depth = BitDepth(self._given)
        if not self._given and len(self.files) > 1:
            step = math.ceil(len(self.files) / _JUDGED_PICTURES)
            for file in self.files[::step]:
                with suppress(SetupError):  # it is reported in its own turn
                    depth.apply(Frame.from_array(_read_samples(file)))
        return depth


def read_picture(path: Path) -> np.ndarray:
    """A picture on its own, as 8-bit BGR."""
    return Pictures([path]).read(path)


def _read_samples(path: Path) -> np.ndarray:
    """BGR in 8 or 16 bits, as the file has it."""
    with _reading(path), open_document(path) as file:
        data = file.read(HEAD_BYTES)
        if picture_format(data):
            data += file.read()
        elif _VIDEO_MARK.match(data) or path.suffix.lower() in _VIDEO_SUFFIXES:
            raise SetupError(
                f"{printable(path)} is a video, and only pictures are read here.\n"
                f"Run it with: trt-infer demo --source {shlex.quote(printable(path))}"
            )
    with _decoding(path):
        image = decode_picture(data, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
        if image.dtype not in (np.uint8, np.uint16):
            return decode_picture(data, cv2.IMREAD_COLOR)
        return image


def write_picture(path: Path, image: np.ndarray) -> None:
    """A write that fails leaves an earlier file of that name as it was."""
    save_result(path, [cv2.imencode(path.suffix, image)[1].tobytes()])


def read_source(source: str) -> Iterator[np.ndarray]:
    """Each frame of a picture, a folder, a video, or a camera (`0` or `/dev/video0`), once."""
    path = Path(os.path.expanduser(source))
    if is_pictures(path):
        yield from Pictures(list_pictures(path))
        return
    is_file = not source.isdecimal() and os.path.isfile(path)
    most_failed_reads = MOST_FAILED_READS if is_file else 1  # a lost camera's reads each wait
    with _opened(source) as capture:
        reader = VideoReader(capture, retrieve_array, most_failed_reads=most_failed_reads)
        for _, image in reader:
            yield image
    if not reader.count:
        raise SetupError(
            f"no frame can be read from {printable(source)}.\n"
            "Give a video that OpenCV can play, or a camera that is plugged in and free."
        )
    if damage := reader.damage():
        log.warning("%s %s.\nIf it should have more, copy it again.", printable(source), damage)


def video_rate(source: str) -> float | None:
    """The frames a second that a video file states; None for pictures and cameras."""
    path = Path(os.path.expanduser(source))
    if source.isdecimal() or is_pictures(path) or not os.path.isfile(path):
        return None
    with _reading(path), path.open("rb") as file:
        if picture_format(file.read(HEAD_BYTES)) not in (None, "GIF"):
            return None  # bare JPEGs in a row have no rate, and FFmpeg would make one up
    with _opened(source) as capture:
        rate = capture.get(cv2.CAP_PROP_FPS)
    return rate if 0 < rate < np.inf else None


@contextmanager
def _opened(source: str) -> Iterator[cv2.VideoCapture]:
    path = Path(os.path.expanduser(source))
    if source.isdecimal() and len(source) < 10:
        capture = cv2.VideoCapture(int(source))
    elif not exists(path):
        raise SetupError(
            f"{printable(source)} does not exist.\nGive a folder, a video or a camera's number."
        )
    elif re.search("[\ud800-\udfff]", str(path)):  # which would crash OpenCV
        raise SetupError(f"the name {printable(source)} is not UTF-8.\nRename the file.")
    else:
        _check_first_picture(path)
        capture = cv2.VideoCapture(str(path))
    try:
        width = capture.get(cv2.CAP_PROP_FRAME_WIDTH)
        height = capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
        with _decoding(path):
            check_size(max(int(width), 1), max(int(height), 1))  # 0 where it is not yet known
        yield capture
    finally:
        capture.release()


def _check_first_picture(path: Path) -> None:
    """FFmpeg plays a picture of any name as a video, however vast or damaged it is."""
    if not path.is_file():
        return
    with _reading(path), path.open("rb") as file:
        data = file.read(HEAD_BYTES)
        name = picture_format(data)
        if name:
            data += file.read(_FIRST_PICTURE_BYTES)
    with _decoding(path):
        refuse_unsupported_format(data)
        if name == "JPEG":
            decode_picture(data, cv2.IMREAD_ANYCOLOR)
        elif size := claimed_size(data):
            check_size(*size)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(
            f"cannot read {printable(path)}: {error.strerror}.\nCheck the path."
        ) from error


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    try:
        yield
    except (FrameError, ValueError) as error:
        reason = getattr(error, "reason", "")
        if reason == "unsupported_encoding":
            raise SetupError(f"cannot read {printable(path)}: {error}") from error
        if reason == "too_large":
            raise SetupError(f"{printable(path)} is too large: {error}") from error
        cause = str(error).partition(".\n")[0]
        raise SetupError(
            f"{printable(path)} is damaged, or is not a picture: {cause}.\n"
            "Copy it again, or save it as a plain JPEG or PNG file."
        ) from error
