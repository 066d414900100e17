"""Which files are in use, by any process. A hold is a shared flock, so it ends with its process.

It needs only the right to read, and so works in a read-only cache too.
"""

import fcntl
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Protocol

_Files = dict[Path, BinaryIO]

_lock = threading.Lock()
_until_exit: _Files = {}
_blocks: list[_Files] = []  # one for each `holding_all` that is open


class Owner(Protocol):
    """Whatever releases things when it is closed, such as an ExitStack."""

    def callback(self, release: Callable[[], object], /) -> object: ...


def hold(path: Path, owner: Owner | None = None) -> None:
    """Keeps the file, if it exists, until `owner` is closed; or else until this process ends."""
    with _lock:
        for files in _blocks:
            _hold_among(files, path)
        if owner is None:
            _hold_among(_until_exit, path)
        elif file := _open_held(path):
            owner.callback(file.close)


@contextmanager
def holding_all() -> Iterator[Iterable[Path]]:
    """Every hold that any thread takes lasts to the end of this block. Yields the held files."""
    files: _Files = {}
    with _lock:
        _blocks.append(files)
    try:
        yield files.keys()
    finally:
        with _lock:
            _blocks[:] = [each for each in _blocks if each is not files]
        for file in files.values():
            file.close()


def _hold_among(files: _Files, path: Path) -> None:
    file = _open_held(path)
    if not file:
        return
    if earlier := files.get(path):  # it may be of a file that has been replaced
        earlier.close()
    files[path] = file


def _open_held(path: Path) -> BinaryIO | None:
    try:
        file = path.open("rb", buffering=0)
    except OSError:  # whoever reads it will say so
        return None
    with suppress(OSError):  # on a disk without locks, `unless_held` lets nothing be removed
        fcntl.flock(file, fcntl.LOCK_SH)
    return file


@contextmanager
def unless_held(files: Iterable[Path]) -> Iterator[None]:
    """Raises BlockingIOError if one of the files is held. None can be until this block ends."""
    with ExitStack() as stack:
        for path in files:
            file = stack.enter_context(path.open("rb", buffering=0))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
