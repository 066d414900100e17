"""Which files of a folder are its pictures, and in what order. Every verb uses this listing."""

import logging
import os
import re
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from trt_infer_ros.errors import SetupError
from trt_infer_ros.storage import real_path
from trt_infer_ros.text import printable, some

log = logging.getLogger(__name__)

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
# Labels and notes, which nobody takes for pictures. They are skipped without a word.
_NOTE_SUFFIXES = (
    *(".txt", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".csv", ".md"),
    *(".names", ".data", ".cache", ".db", ".ini"),
)
# macOS, Synology and Windows keep thumbnails and deleted files in these, and hide them.
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "#recycle", "$RECYCLE.BIN")
_AFTER_POINT = re.compile(r"(?<=\d\.)\d+")


@dataclass
class Listing:
    """Files in order of name, with frame9 before frame10, and what was skipped, by its kind."""

    folder: Path
    files: list[Path] = field(default_factory=list)
    skipped: dict[str, list[Path]] = field(default_factory=dict)

    def skip(self, kind: str, path: Path) -> None:
        self.skipped.setdefault(kind, []).append(path)

    def notes(self) -> list[str]:
        """A sentence for each kind of thing that was skipped."""
        notes = []
        for kind, paths in self.skipped.items():
            names = [printable(path.relative_to(self.folder)) for path in paths]
            notes.append(f"Skipped {kind} in {printable(self.folder)}: {some(names)}.")
        return notes


def list_pictures(path: Path) -> list[Path]:
    """The pictures in and below a folder, or the one file given. It logs what it skips."""
    listing = find_pictures(path)
    for note in listing.notes():
        log.warning("%s", note)
    return listing.files


def find_pictures(path: Path) -> Listing:
    """As `list_pictures`, for a caller that reports what was skipped itself."""
    if not os.path.isdir(path):
        return Listing(path, [path])
    listing = list_files(path, PICTURE_SUFFIXES)
    if not listing.files:
        cause = " ".join([f"{printable(path)} holds no pictures.", *listing.notes()])
        raise SetupError(f"{cause}\nGive a folder of {', '.join(PICTURE_SUFFIXES)} files.")
    return listing


def list_files(folder: Path, suffixes: tuple[str, ...]) -> Listing:
    """Hidden names are skipped. Links are followed, and each folder is listed once."""
    listing = Listing(folder)
    listed: set[Path] = set()
    folders = deque([folder])
    links: deque[Path] = deque()  # they come last, so that a folder goes by its own name
    while folders or links:
        current = (folders or links).popleft()
        real = real_path(current)
        if real in listed or (current != folder and _leads_back(current, folder)):
            listing.skip("links that repeat a folder", current)
            continue
        listed.add(real)
        for entry in _entries(current, listing):
            path = current / entry.name
            if not os.path.isdir(path):
                _add_file(path, suffixes, listing)
            elif entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                listing.skip("hidden folders", path)
            elif entry.is_symlink():
                links.append(path)
            else:
                folders.append(path)
    _sort(listing.files)
    return listing


def _leads_back(path: Path, top: Path) -> bool:
    """Whether `path` is a link to a folder above it, which would bring in all its neighbours."""
    real = real_path(path)
    return any(real_path(each).is_relative_to(real) for each in (path.parent, top))


def _entries(folder: Path, listing: Listing) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError as error:
        if folder == listing.folder:
            raise SetupError(
                f"cannot read {printable(folder)}: {error.strerror}.\nCheck the path."
            ) from error
        listing.skip("folders that cannot be read", folder)
        return []


def _add_file(path: Path, suffixes: tuple[str, ...], listing: Listing) -> None:
    suffix = path.suffix.lower()
    if path.name.startswith("."):
        if suffix in suffixes:
            listing.skip("hidden files", path)
    elif suffix in suffixes:
        if os.path.exists(path) and not os.path.isfile(path):
            listing.skip("pipes and devices", path)
        else:  # a broken link keeps its place, and is reported when it is read
            listing.files.append(path)
    elif not os.path.exists(path):
        listing.skip("broken links", path)
    elif suffix not in _NOTE_SUFFIXES:
        listing.skip("files of other kinds", path)


def _sort(files: list[Path]) -> None:
    """frame9 comes before frame10, and the time 1.25 before 1.5. The text decides a tie."""
    tails: list[str] = []
    for file in files:
        tails += _AFTER_POINT.findall(file.stem)
    # A fraction is printed without a last zero. A count may have one, as in clip1.10.
    are_counts = any(tail.endswith("0") and tail != "0" for tail in tails)
    width = 0 if are_counts else max(map(len, tails), default=0)

    def key(file: Path) -> tuple[list[list[str | int]], tuple[str, ...]]:
        name = _AFTER_POINT.sub(lambda tail: tail[0].ljust(width, "0"), file.name)
        return list(map(_split_numbers, (*file.parent.parts, name))), file.parts

    files.sort(key=key)


def _split_numbers(name: str) -> list[str | int]:
    return [int(piece) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", name)]
