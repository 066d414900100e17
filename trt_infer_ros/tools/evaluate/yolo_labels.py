"""YOLO's label files: where a picture's is, and what its lines mean."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from trt_infer_ros.images.listing import PICTURE_SUFFIXES, list_files
from trt_infer_ros.settings.documents import read_text

FURTHEST = 1.5  # of a coordinate, which is a fraction of the picture
FILLED = 0.53  # of its box: the area that Ultralytics assumes for an object with keypoints
_LABEL_LINE = re.compile(r"\s*\d{1,5}(\.0*(e\+00)?)?([ \t]+[-+.\deE]+){4,}[ \t]*$", re.MULTILINE)

_VISIBILITY = re.compile(r"[012](\.0*)?")


def label_file_of(picture: Path) -> Path | None:
    """Under labels/ in place of images/, or beside the picture; or beside what a link leads to."""
    for spelling in (os.path.abspath, os.path.realpath):
        beside = Path(spelling(picture)).with_suffix(".txt")
        for place in (_swapped(beside, "images", "labels"), beside):
            if os.path.lexists(place):
                return place
    return None


def label_files_in(folder: Path) -> list[Path]:
    """All that hold objects, in and below a folder of pictures and its folder of labels."""
    return list(filter(holds_labels, _text_files([folder])))


def labels_without_picture(folders: Iterable[Path], used: Iterable[Path]) -> list[Path]:
    """Those of these folders' label files that hold objects, and have no picture on the disk."""
    stems_in = cache(_picture_stems)
    known = set(map(os.path.realpath, used))
    unmatched = []
    for file in _text_files(folders):
        if os.path.realpath(file) in known or not holds_labels(file):
            continue
        places = file.parent, _swapped(file.parent, "labels", "images")
        # A list of pictures may leave some out. Their labels are then another split's.
        if file.suffix != ".txt" or not any(file.stem in stems_in(place) for place in places):
            unmatched.append(file)
    return unmatched


def holds_labels(file: Path) -> bool:
    """False for class names, captions and other notes."""
    try:
        return os.path.isfile(file) and bool(_LABEL_LINE.match(read_text(file)))
    except ValueError:
        return False


def read_lines(file: Path) -> list[str]:
    """Without blank lines, and without repeated ones, which Ultralytics drops too."""
    try:
        lines = read_text(file).splitlines()
    except ValueError as error:
        raise ValueError(f"{file} {error}") from None
    stripped = [line.strip() for line in lines if line.strip()]
    return list(dict.fromkeys(stripped))


def keypoint_shape(lines: Iterable[str]) -> list[int]:
    """For a set without kpt_shape: [n, 3] if every line is a box and n of x, y and visibility."""
    counts = set()
    for line in lines:
        points = line.split()[5:]
        visibilities = points[2::3]
        if len(points) % 3 == 2 or not all(map(_VISIBILITY.fullmatch, visibilities)):
            return []
        counts.add(len(points) // 3)
    if len(counts) != 1 or max(counts) < 2:
        return []
    return [max(counts), 3]


def read_object(line: str, size: np.ndarray, shape: Sequence[int], classes: int) -> dict[str, Any]:
    """A class; then a box, a box and keypoints, or a polygon; then CVAT may add a track's id."""
    words = line.split()
    pose_length = None
    if shape:
        pose_length = 4 + shape[0] * shape[1]
    if _ends_in_track_id(words, pose_length):
        words.pop()
    try:
        class_id = float(words[0])
        values = np.array(words[1:], float)
    except ValueError:
        raise ValueError("which is not all numbers") from None
    if not (class_id.is_integer() and 0 <= class_id < classes):
        raise ValueError(f"and there are only {classes} names")
    found: dict[str, Any] = {"category_id": int(class_id)}
    if len(values) == pose_length:
        found |= _keypoints(values[4:].reshape(shape), size)
        values = values[:4]
    if len(values) < 4 or len(values) % 2 or not (np.abs(values) <= FURTHEST).all():
        raise ValueError("which is not a box or a polygon in fractions of the picture")
    points = values.reshape(-1, 2) * size
    if len(points) == 2:
        centre, sides = points
        start = centre - sides / 2
    else:
        start = points.min(axis=0)
        sides = np.ptp(points, axis=0)
        found["segmentation"] = [points.ravel().tolist()]
    area = float(sides.prod())
    if "keypoints" in found:
        area *= FILLED
    return found | {"bbox": [*start.tolist(), *sides.tolist()], "area": area}


def _ends_in_track_id(words: Sequence[str], pose_length: int | None) -> bool:
    """It is a whole number, unlike the score that ends a line of predictions."""
    count = len(words) - 1
    if count < 5 or count == pose_length or not re.fullmatch(r"-?\d+", words[-1]):
        return False
    return count - 1 == pose_length or count % 2 == 1


def _keypoints(given: np.ndarray, size: np.ndarray) -> dict[str, Any]:
    count, columns = given.shape
    points = np.full((count, 3), 2.0)
    points[:, :columns] = given
    if columns == 2:
        is_missing = (given < 0).any(axis=1)
        points[is_missing, 2] = 0
    is_labelled = points[:, 2] > 0
    if not (np.abs(points[is_labelled, :2]) <= FURTHEST).all():
        raise ValueError("whose keypoints are not in fractions of the picture")
    points[:, :2] *= size
    return {"keypoints": points.ravel().tolist(), "num_keypoints": int(is_labelled.sum())}


def _text_files(folders: Iterable[Path]) -> list[Path]:
    places: dict[Path, None] = {}
    for folder in folders:
        pictures = Path(os.path.abspath(folder))
        places |= dict.fromkeys([pictures, _swapped(pictures, "images", "labels")])
    files: dict[Path, None] = {}
    for place in filter(os.path.isdir, places):
        files |= dict.fromkeys(list_files(place, (".txt",)).files)
    return list(files)


def _picture_stems(folder: Path) -> set[str]:
    if not folder.is_dir():
        return set()
    stems = set()
    for file in folder.iterdir():
        if file.suffix.lower() in PICTURE_SUFFIXES:
            stems.add(file.stem)
    return stems


def _swapped(path: Path, old: str, new: str) -> Path:
    """With `new` in place of the last folder that is named `old`."""
    parts = list(path.parts)
    for index in reversed(range(len(parts))):
        if parts[index] == old:
            parts[index] = new
            break
    return Path(*parts)
