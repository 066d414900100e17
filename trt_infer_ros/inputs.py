"""What a command reads, and the check that none of its outputs would spoil any of that."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trt_infer_ros.bags import is_bag
from trt_infer_ros.bags.metadata import FILE_NAME
from trt_infer_ros.errors import SetupError
from trt_infer_ros.images.listing import find_pictures
from trt_infer_ros.settings import parsers
from trt_infer_ros.storage import real_path

FILE_OPTIONS = ("model", "labels", "calibration")  # the second stage's too
WEIGHTS_ENDINGS = (".data", "_data")  # exporters add them to a model's name, for its weights
SQLITE_ENDINGS = ("-wal", "-shm")

Identity = Path | tuple[int, int]


class Input(NamedTuple):
    """A file or a folder that is read, and the words for it in a message."""

    role: str
    path: Path


def inputs_named_by(options: Mapping[str, object]) -> list[Input]:
    """The files in settings, as they were typed."""
    inputs = []
    for name, value in options.items():
        if name.rpartition(".")[2] not in FILE_OPTIONS or not str(value or "").strip():
            continue
        with suppress(ValueError):  # an address, such as hf://
            for ending in ("", *WEIGHTS_ENDINGS):
                path = parsers.path(f"{value}{ending}")
                if os.path.exists(path):  # a built-in model's name is no file
                    inputs.append(Input(f"the {name}", path))
    return inputs


def protect_inputs(inputs: Iterable[Input], outputs: Sequence[Path], flag: str) -> None:
    """Raises SetupError if an output is an input or another output, under whatever name.

    Nor may it be a folder that holds an input, a part of an input, or lie within a bag.
    """
    written = _by_identity(outputs, flag)
    replaces_something = any(map(os.path.lexists, outputs))
    around: dict[Path, Path] = {}  # an output below each folder
    for output in outputs:
        around |= dict.fromkeys(real_path(output).parents, output)
    for role, path in inputs:
        real = real_path(Path(os.path.expanduser(path)))
        read = _identities_read(real, with_parts=replaces_something)
        spoilers = [written[each] for each in read if each in written]
        bag = _bag_folder(real)
        if bag and bag in around:
            spoilers.append(around[bag])
        if spoilers:
            raise SetupError(f"{spoilers[0]} would spoil {role}, {path}.\nChoose another {flag}.")


def _identities_read(path: Path, *, with_parts: bool) -> list[Identity]:
    """Those of an input and of the folders above it, and if asked, of the files within it."""
    read: list[Identity] = []
    for place in (path, *path.parents):
        read += identities(place)
    if with_parts:
        for part in parts_of(path):
            if inode := _inode(part):
                read.append(inode)
    return read


def _by_identity(outputs: Sequence[Path], flag: str) -> dict[Identity, Path]:
    written: dict[Identity, Path] = {}
    for output in outputs:
        for place in (output, *_files_in(output)):
            for identity in identities(place):
                other = written.setdefault(identity, output)
                if other is not output:
                    raise SetupError(
                        f"{other} and {output} are one file.\n"
                        f"Remove the link between them, or choose another {flag}."
                    )
    return written


def identities(path: Path) -> list[Identity]:
    """The path sees through symbolic links, and the inode through hard links and mounts too."""
    if inode := _inode(path):
        return [real_path(path), inode]
    return [real_path(path)]


def _inode(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    if not status.st_ino:  # network disks may have none
        return None
    return status.st_dev, status.st_ino


def _named_folder(path: Path) -> Path:
    """A bag is also named by its metadata file."""
    return path.parent if path.name == FILE_NAME else path


def _bag_folder(path: Path) -> Path | None:
    folder = _named_folder(path)
    if os.path.exists(folder / FILE_NAME) and is_bag(folder):
        return folder
    return None


def parts_of(path: Path) -> list[Path]:
    """The files that are read with a bag, or with a folder of pictures."""
    folder = _named_folder(path)
    if not is_bag(folder):
        return pictures_in(path)
    files = [each for each in (*_files_in(folder), path) if is_bag(each)]
    logs = []
    for file in files:
        for ending in SQLITE_ENDINGS:
            logs.append(Path(f"{file}{ending}"))
    if not folder.is_dir():
        folder = path.parent
    return [*files, *logs, folder / FILE_NAME]


def pictures_in(path: Path) -> list[Path]:
    try:
        return find_pictures(path).files
    except SetupError:  # whoever reads it will say so
        return []


def _files_in(folder: Path) -> list[Path]:
    try:
        return [each for each in folder.iterdir() if each.is_file()]
    except OSError:
        return []
