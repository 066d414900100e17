"""What an output from an earlier run holds now."""

import hashlib
import json
import os
import zipfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import cv2

from trt_infer_ros.bags import Bag
from trt_infer_ros.bags.metadata import FILE_NAME
from trt_infer_ros.errors import SetupError
from trt_infer_ros.tools.process.destination import contents_of
from trt_infer_ros.tools.process.outputs.data_set import ANNOTATIONS
from trt_infer_ros.tools.process.outputs.json_files import CocoJson

BLOCK_BYTES = 1 << 20
MP4_HEADER_BYTES = 28  # the box that states the file's type


def _files_of(output: Path) -> list[Path]:
    return [each for each in (output, *contents_of(output)) if each.is_file()]


def is_empty(output: Path) -> bool:
    """Whether there is nothing to lose: it is absent, or has been emptied."""
    files = [each for each in _files_of(output) if each.name != FILE_NAME]
    return not any(file.stat().st_size for file in files)


def fingerprint(output: Path) -> str:
    """A hash of each file's size and two ends. It survives a copy, and is quick for any size."""
    digest = hashlib.sha256()
    for path in _files_of(output):
        size = path.stat().st_size
        with path.open("rb") as file:
            digest.update(b"%d:" % size + file.read(BLOCK_BYTES))
            file.seek(max(size - BLOCK_BYTES, 0))
            digest.update(file.read())
    return digest.hexdigest()


def is_whole(output: Path, frames: int) -> bool:
    """Whether it opens, and has that many frames as far as its format tells."""
    try:
        match output.suffix.lower():
            case ".jsonl":
                return sum(block.count(b"\n") for block in _blocks(output)) == frames
            case ".json":
                return isinstance(json.loads(output.read_bytes()), list)
            case ".zip":
                return len(_members(output)) == frames
            case ".mp4":
                video = cv2.VideoCapture(str(output.absolute()))
                count = video.get(cv2.CAP_PROP_FRAME_COUNT)
                video.release()
                return count >= frames
        with Bag(output) as bag:
            return not bag.warnings
    except (SetupError, ValueError, RecursionError):
        return False


def is_start_of(earlier: Path, whole: Path) -> bool:
    """Whether `whole` has all that `earlier` has, as it does if `earlier` was only cut short."""
    match whole.suffix.lower():
        case ".jsonl":
            return _has_same_bytes(earlier, whole, earlier.stat().st_size)
        case ".json":
            return _has_same_bytes(earlier, whole, _size_without_closing(earlier))
        case ".zip":
            return _is_start_of_data_set(earlier, whole)
        case ".mp4":
            if next(_pictures(earlier), None) is None:  # it was never closed
                return _has_same_bytes(earlier, whole, MP4_HEADER_BYTES)
            return _is_prefix(_pictures(earlier), _pictures(whole))
    try:
        return _is_prefix(_messages(earlier), _messages(whole))
    except SetupError:  # the metadata is written when a bag is closed
        return earlier.is_dir() and not (earlier / FILE_NAME).exists()


def _is_prefix(start: Iterator[object], whole: Iterator[object]) -> bool:
    padded = chain(whole, [None])  # so that a longer `start` differs from it
    return all(one == other for one, other in zip(start, padded, strict=False))


def _has_same_bytes(one: Path, other: Path, size: int) -> bool:
    with one.open("rb") as first, other.open("rb") as second:
        for start in range(0, size, BLOCK_BYTES):
            length = min(size - start, BLOCK_BYTES)
            if first.read(length) != second.read(length):
                return False
    return True


def _size_without_closing(path: Path) -> int:
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        start = file.seek(max(size - len(CocoJson.closing), 0))
        if file.read() == CocoJson.closing:
            return start
        return size


def _is_start_of_data_set(earlier: Path, whole: Path) -> bool:
    if not zipfile.is_zipfile(earlier):  # it was never closed
        with earlier.open("rb") as file:
            return file.read(2) == b"PK"
    if not _is_prefix(iter(_members(earlier)), iter(_members(whole))):
        return False
    try:
        return _is_prefix(_annotations(earlier), _annotations(whole))
    except (zipfile.BadZipFile, ValueError, LookupError, TypeError):
        return False


def _annotations(path: Path) -> Iterator[object]:
    with zipfile.ZipFile(path) as archive:
        return iter(json.loads(archive.read(ANNOTATIONS))["annotations"])


def _members(path: Path) -> list[tuple[str, int]]:
    """The name and checksum of each of a data set's files, but for its annotations."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except zipfile.BadZipFile:
        return []
    return [(each.filename, each.CRC) for each in members if each.filename != ANNOTATIONS]


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            yield block


def _pictures(path: Path) -> Iterator[bytes]:
    video = cv2.VideoCapture(str(path.absolute()))
    try:
        while True:
            _, picture = video.read()
            if picture is None:
                return
            yield picture.tobytes()
    finally:
        video.release()


def _messages(path: Path) -> Iterator[tuple[str, int, bytes]]:
    with Bag(path) as bag:
        for message in bag.messages():
            yield message.topic, message.time_ns, bytes(message.data)
