"""Which pictures of a YOLO data set are evaluated."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trt_infer_ros.images.listing import PICTURE_SUFFIXES, Listing, find_pictures, list_files
from trt_infer_ros.settings.documents import read_text
from trt_infer_ros.text import printable

log = logging.getLogger(__name__)

SPLITS = "val", "valid", "validation", "test", "train"  # the first that has pictures is used
# Roboflow names all three splits, whichever it exports. Its downloader puts folders before them.
_ROBOFLOW = re.compile(r"(?:.*/)?((?:train|valid|test)/images)/?")


class Split(NamedTuple):
    """Some of a data set's pictures. `name` is None for a folder that the user chose."""

    name: str | None
    listings: list[Listing]


def split_in_folder(folder: Path) -> Split:
    """The first split that `folder` has, or else all of its pictures."""
    for name in SPLITS:
        for place in (folder / "images" / name, folder / name / "images"):
            if place.is_dir() and not _is_empty_folder(place):
                return Split(name, [find_pictures(place)])
    return Split(None, [find_pictures(folder)])


def split_named_in(path: Path, settings: dict[str, Any]) -> Split:
    """The first split of the data.yaml at `path` that has pictures. Raises ValueError."""
    given = {key.lower(): value for key, value in settings.items()}
    splits = {}
    every_place: list[str] = []
    for name in SPLITS:
        if given.get(name):
            splits[name] = _as_list(given[name])
            every_place += splits[name]
    if not splits:
        raise ValueError("it names no pictures.\nAdd a line such as 'val: images/val'")
    stated_root = path.parent / str(settings.get("path") or "")
    roots = (stated_root, path.parent)
    is_roboflow = all(map(_ROBOFLOW.fullmatch, every_place))
    if is_roboflow:
        splits = _roboflow_splits(splits, roots) or splits
    for name, names in splits.items():
        places = [_find(each, roots) for each in names]
        listings = []
        for place in places:
            if not _is_empty_folder(place):
                listings.append(_listing(place, roots))
        if any(listing.files for listing in listings):
            if name == "train":
                log.warning(
                    "%s has only training pictures, so a model that was trained on them looks "
                    "better than it is",
                    printable(path),
                )
            return Split(name, listings)
    raise ValueError("its splits hold no pictures.\nExport the data set with its pictures")


def _as_list(given: Any) -> list[str]:
    if isinstance(given, str):
        given = [given]
    return [name.replace("\\", "/") for name in given]


def _roboflow_splits(splits: dict[str, list[str]], roots: Sequence[Path]) -> dict[str, list[str]]:
    """Those that were exported. They are beside data.yaml, though it writes ../ before them."""
    exported: dict[str, list[str]] = {}
    for split, names in splits.items():
        for name in names:
            if found := _existing_spelling(name, roots):
                exported.setdefault(split, []).append(found)
    return exported


def _existing_spelling(name: str, roots: Sequence[Path]) -> str | None:
    short = _ROBOFLOW.sub(r"\1", name)
    spellings = [name, short]
    if name == f"../{short}":
        spellings = [short]
    for spelling in spellings:
        for root in roots:
            if (root / spelling).exists():
                return spelling
    return None


def _listing(place: Path, roots: Sequence[Path]) -> Listing:
    if place.suffix.lower() != ".txt":
        return find_pictures(place)
    try:
        lines = read_text(place).splitlines()
    except ValueError as error:
        raise ValueError(f"{place} {error}") from None
    roots = (place.parent, *roots)
    files = []
    for line in _as_list(lines):
        if name := line.strip():
            files.append(_find(name, roots))
    return Listing(place, files)


def _find(name: str, roots: Sequence[Path]) -> Path:
    """Some tools start a path with ../, and CVAT with data/, though neither is there."""
    for root in roots:
        for spelling in (name, name.removeprefix("../"), name.removeprefix("data/")):
            if os.path.exists(root / spelling):
                return root / spelling
    raise ValueError(
        f"it names {name[:200]}, which is not beside it.\nGive the folder of pictures too"
    )


def _is_empty_folder(place: Path) -> bool:
    return place.is_dir() and not list_files(place, PICTURE_SUFFIXES).files
