"""The folder of incidents: names, whole or absent incidents, and the quota."""

import fcntl
import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path

from trt_infer_ros.errors import SetupError, require
from trt_infer_ros.incidents.incident import DESCRIPTION, FILES
from trt_infer_ros.settings import parsers
from trt_infer_ros.settings.recorder import RecorderSettings

log = logging.getLogger(__name__)

_NAME = r"\d{8}T\d{6}\.\d{6}Z_\w+"
_PARTIAL = ".partial"


class Store:
    """Several nodes may share one. It removes only what a recorder has made."""

    def __init__(self, settings: RecorderSettings, node: str) -> None:
        """Raises SetupError if no incident could be written."""
        require("mcap.writer", package="mcap", purpose="record_dir")
        self.folder = parsers.named("record_dir", parsers.path, settings.record_dir).absolute()
        self._most_bytes = settings.record_max_mb * 1e6
        self._node = re.sub(r"\W+", "_", node).strip("_")[-100:]
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise SetupError(
                f"record_dir {self.folder} cannot be written: {error.strerror}.\n"
                "Choose a folder that you can write."
            ) from None
        self._remove_unfinished()

    def new_name(self) -> str:
        return f"{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%f}Z_{self._node}"

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Gives a hidden folder, which gets that name once it is whole and on the disk."""
        hidden = self.folder / f".{name}{_PARTIAL}"
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        hidden.mkdir(0o700)
        try:
            with _locked(hidden):
                yield hidden
                for path in (*hidden.rglob("*"), hidden):
                    path.chmod(0o700 if path.is_dir() else 0o600)
                    _flush(path)
                hidden.rename(self.folder / name)
            _flush(self.folder)
        finally:
            shutil.rmtree(hidden, ignore_errors=True)

    def prune(self, newest: str) -> None:
        """Removes the oldest incidents beyond the quota, but never `newest`."""
        sizes = {}
        for path in sorted(self.folder.iterdir()):
            if size := _size_if_ours(path):
                sizes[path] = size
        total = sum(sizes.values())
        for path, size in sizes.items():
            if total > self._most_bytes and path.name != newest:
                with suppress(FileNotFoundError):  # another node was quicker
                    hidden = path.rename(self.folder / f".{path.name}{_PARTIAL}")
                    shutil.rmtree(hidden, ignore_errors=True)
                total -= size
        if total > self._most_bytes:
            log.warning(
                "one incident of %.1f MB is more than record_max_mb, so only that is kept.\n"
                "Raise record_max_mb, or lower record_seconds.",
                total / 1e6,
            )

    def _remove_unfinished(self) -> None:
        """Those of a node that was killed. One that is being written is locked."""
        for path in self.folder.glob(f".*{_PARTIAL}"):
            if re.fullmatch(_NAME, path.name[1:].removesuffix(_PARTIAL)):
                with suppress(OSError), _locked(path):
                    shutil.rmtree(path)


def _size_if_ours(path: Path) -> int:
    """0 for a folder that somebody has renamed, or has put a file of their own in."""
    if not re.fullmatch(_NAME, path.name) or path.is_symlink():
        return 0
    try:
        files = [each for each in path.rglob("*") if not each.is_dir()]
        if {str(each.relative_to(path)) for each in files} != FILES:
            return 0
        with (path / DESCRIPTION).open("rb") as file:
            start = file.read(1000)
        if json.dumps(path.name).encode() not in start:
            return 0
        return sum(each.stat().st_size for each in files)
    except OSError:
        return 0


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
