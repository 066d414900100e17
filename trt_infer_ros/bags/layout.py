"""Which files make up a bag. Content decides: names and metadata are often wrong or missing."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from trt_infer_ros.bags.compression import ZSTD_MAGIC
from trt_infer_ros.bags.contents import DamageError, Warn
from trt_infer_ros.bags.metadata import FILE_NAME, ROOT_KEY, Metadata, read_metadata
from trt_infer_ros.errors import SetupError

_MAGICS = {
    "mcap": b"\x89MCAP0\r\n",
    "sqlite3": b"SQLite format 3\0",
    "zstd": ZSTD_MAGIC,
    "ros1": b"#ROSBAG V",
}
_SUFFIXES = (".mcap", ".db3", ".zstd")
GIVE_A_BAG = (
    "Give a folder made by 'ros2 bag record' or 'trt-infer make-bag', or an .mcap or .db3 file."
)


def storage_of(path: Path) -> str | None:
    """`mcap`, `sqlite3`, `zstd`, `ros1` or None, from the first bytes."""
    with path.open("rb") as file:
        head = file.read(16)
    for name, magic in _MAGICS.items():
        if head.startswith(magic):
            return name
    return None


def is_bag(path: str | os.PathLike[str]) -> bool:
    """Whether `path` is meant as a bag. If it cannot be read, `Bag` is the one to say why."""
    try:
        path = _locate(path)
        if not path.is_dir():
            return _is_bag_file(path)
        metadata = path / FILE_NAME
        described = metadata.is_file() and ROOT_KEY.encode() in metadata.read_bytes()
        return described or any(map(_is_bag_file, path.iterdir()))
    except OSError:
        return False


def find_files(given: Path, warn: Warn) -> tuple[list[Path], Metadata | None]:
    """The bag's files, in numeric order, and its metadata if that can be read."""
    path = _locate(given)
    if path.is_file():
        return [path], None
    if not path.is_dir():
        if path.exists():
            raise SetupError(f"{path} is neither a file nor a folder.\n{GIVE_A_BAG}")
        raise SetupError(f"{path} does not exist.\n{GIVE_A_BAG}")
    found = sorted(filter(_is_bag_file, path.iterdir()), key=_numeric_order)
    if not found:
        inner = sorted(entry for entry in path.iterdir() if entry.is_dir() and is_bag(entry))
        fix = GIVE_A_BAG
        if inner:
            fix = f"Give one of the bags inside it, such as {inner[0]}."
        raise SetupError(f"{path} holds no mcap or sqlite3 file.\n{fix}")
    try:
        metadata = read_metadata(path / FILE_NAME)
    except DamageError as error:
        warn(f"cannot read {FILE_NAME} ({error}), so nothing confirms that the bag is complete")
        return _without_duplicates(found, []), None
    return _match_metadata(found, metadata.files, warn), metadata


def _match_metadata(found: list[Path], listed: list[str], warn: Warn) -> list[Path]:
    found = _without_duplicates(found, listed)
    recordings = set(map(_recording_name, listed))
    matching = [file for file in found if _recording_name(file.name) in recordings]
    if not matching:  # renamed since they were recorded
        return found
    for file in found:
        if file not in matching:
            warn(f"{file.name} is not listed in {FILE_NAME}, and is left out")
    present = {_uncompressed_name(file.name) for file in matching}
    for name in listed:
        if _uncompressed_name(name) not in present:
            warn(f"{name} is listed in {FILE_NAME}, but is missing")
    return matching


def _without_duplicates(found: list[Path], listed: list[str]) -> list[Path]:
    """rosbag2 leaves X beside X.zstd when it plays a bag, or is stopped while it compresses."""
    chosen: dict[str, Path] = {}
    for file in found:
        if _uncompressed_name(file.name) not in chosen or file.name in listed:
            chosen[_uncompressed_name(file.name)] = file
    return list(chosen.values())


def _locate(path: str | os.PathLike[str]) -> Path:
    path = Path(os.path.expanduser(path))
    if path.name == FILE_NAME and path.is_file():
        return path.parent
    return path


def _is_bag_file(path: Path) -> bool:
    # The suffix counts too, so that an empty or unreadable split is reported and not overlooked.
    try:
        if not path.is_file() or path.name.startswith("._"):  # macOS's shadow of each file
            return False
        return path.suffix in _SUFFIXES or storage_of(path) is not None
    except OSError:
        return False


def _uncompressed_name(name: str) -> str:
    return name.removesuffix(".zstd").removesuffix(".zst")


def _recording_name(name: str) -> str:
    return re.sub(r"_\d+(?=\.\w+$)", "", _uncompressed_name(name))


def _numeric_order(path: Path) -> list[str]:
    """A key by which bag_2 comes before bag_10."""
    key = []
    for part in re.split(r"(\d+)", path.name):
        if part.isdecimal():
            part = part.zfill(20)
        key.append(part)
    return key


@contextmanager
def temporary_folder(cleanup: ExitStack, purpose: str) -> Iterator[Path]:
    """An empty folder until `cleanup` closes, so that nothing is ever written beside a bag."""
    where = "any temporary folder"
    try:
        where = tempfile.gettempdir()
        yield Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="trt_infer_bag_")))
    except OSError as error:
        raise SetupError(
            f"cannot {purpose} in {where}: {error.strerror or error}.\n"
            "Make room there, or set TMPDIR to a folder on a larger disk."
        ) from error
