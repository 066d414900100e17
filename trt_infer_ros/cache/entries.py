"""The entries of a cache. Any other file in its folder is the user's, and is not even counted."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trt_infer_ros.cache.holds import unless_held
from trt_infer_ros.cache.origin import why_kept
from trt_infer_ros.storage import PARTIAL, checksum_path

MEGABYTE = 1_000_000
DOWNLOADS = "hub"
ENGINES = "engines"
MODELS = "models"
CALIBRATIONS = "calibrations"
_REPOSITORY = "models--"  # how the hub's client begins a repository's folder

ENGINE_NAME = re.compile(
    r"(?P<model>.*)-(?P<device>gpu|dla)(?P<fallback>(?:-plain)?(?:-gpupools)?)"
    r"-(?P<precision>fp32|fp16|int8)-b(?P<max_batch>\d+)-[0-9a-f]{16}\.engine"
)
_MODEL_NAME = re.compile(r".+-\d+x\d+-(?P<revision>[0-9a-f]{8})-v\d+\.onnx")
_TEXT_HALF_NAME = re.compile(r".+-text-[0-9a-f]{8}\.safetensors")
_NAMES = {
    ENGINES: ENGINE_NAME,
    MODELS: re.compile(f"{_MODEL_NAME.pattern}|{_TEXT_HALF_NAME.pattern}"),
    CALIBRATIONS: re.compile(r".*-[0-9a-f]{16}\.cache"),
}


@dataclass(frozen=True, kw_only=True)
class Entry:
    """An engine, a built-in model, a calibration, or all that was fetched from one repository."""

    path: Path
    files: tuple[Path, ...]
    size: int  # in bytes
    last_use: float  # in seconds since 1970
    why_kept: str | None  # None if the cap may remove it

    @property
    def kind(self) -> str:
        """The name of its folder."""
        return self.path.parent.name

    @property
    def name(self) -> str:
        """Its path within the cache."""
        return f"{self.kind}/{self.path.name}"

    def is_in_use(self) -> bool:
        """Whether any process holds it now."""
        try:
            with unless_held(self.files):
                return False
        except OSError as error:
            return isinstance(error, BlockingIOError)


def list_entries(cache: Path) -> list[Entry]:
    """The least recently used comes first."""
    entries = []
    for path in _candidates(cache):
        with suppress(FileNotFoundError):  # another process has just removed it
            entries.append(_read_entry(path))
    return sorted(entries, key=lambda entry: (entry.last_use, entry.name))


def entry_of(file: Path) -> Path | None:
    """The entry that a file is, or is a part of; None for a file of the user's own."""
    if _is_own_file(file):
        return file
    for folder in file.parents:
        if _is_download(folder):
            return folder
    return None


def note_use(entry: Path) -> None:
    """Makes it the most recently used, where the cache can be written."""
    with suppress(OSError):
        os.utime(_clock_of(entry))


def _clock_of(entry: Path) -> Path:
    """The file whose time is the entry's last use. A model's own time says when it has changed."""
    if entry.is_dir() or entry.suffix == PARTIAL:
        return entry
    return checksum_path(entry)


def _candidates(cache: Path) -> Iterator[Path]:
    for kind in (*_NAMES, DOWNLOADS):
        for path in (cache / kind).glob("*"):
            if path.is_symlink():  # the user has made that
                continue
            if _is_own_file(path) or _is_unfinished(path) or _is_download(path):
                yield path


def _has_own_name(path: Path) -> bool:
    pattern = _NAMES.get(path.parent.name)
    return bool(pattern and pattern.fullmatch(path.name))


def _is_own_file(path: Path) -> bool:
    return _has_own_name(path) and os.path.isfile(path) and os.path.isfile(checksum_path(path))


def _is_unfinished(path: Path) -> bool:
    """What a writer leaves if it is killed."""
    return path.suffix == PARTIAL and _has_own_name(path.with_suffix("")) and path.is_file()


def _is_download(path: Path) -> bool:
    return path.parent.name == DOWNLOADS and path.name.startswith(_REPOSITORY) and path.is_dir()


def _read_entry(path: Path) -> Entry:
    files = {path.stat().st_ino: path}
    if path.is_dir():  # its links lead to its own files, and each counts once
        files = {each.stat().st_ino: each for each in path.rglob("*") if each.is_file()}
    return Entry(
        path=path,
        files=tuple(files.values()),
        size=sum(file.stat().st_size for file in files.values()),
        last_use=_clock_of(path).stat().st_mtime,
        why_kept=_why_kept(path),
    )


def _why_kept(path: Path) -> str | None:
    kind = path.parent.name
    if path.suffix == PARTIAL:
        return None
    if kind == DOWNLOADS:
        return "needs a network to come back"
    if kind == CALIBRATIONS:
        return "needs its frames to come back"
    if _TEXT_HALF_NAME.fullmatch(path.name):
        return "needed for new prompts"
    if kind == MODELS and not _has_weights(path):
        return "needs a network to come back"
    return why_kept(path)


def _has_weights(model: Path) -> bool:
    """Whether the downloads that a built-in model is assembled from are still there."""
    name = _MODEL_NAME.fullmatch(model.name)
    assert name
    downloads = model.parents[1] / DOWNLOADS
    for snapshot in downloads.glob(f"{_REPOSITORY}*/snapshots/{name['revision']}*"):
        if (snapshot / "model.safetensors").exists() and any(snapshot.glob("*.json")):
            return True
    return False
