"""Whether an output may be written, where it is written, and keeping room to close it."""

import hashlib
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from trt_infer_ros.bags.metadata import FILE_NAME
from trt_infer_ros.errors import SetupError
from trt_infer_ros.storage import move_over, real_path
from trt_infer_ros.text import counted
from trt_infer_ros.tools.process.outcome import Outcome
from trt_infer_ros.tools.process.outputs import FORMATS

log = logging.getLogger(__name__)

SPARE_BYTES = 1 << 20
LARGEST_WRITE = 32 << 20
INDEX_SHARE = 0.005  # of what is written: the index with which a bag or a video ends


class Destination:
    """A new output is written in its place. One that replaces another is written in a hidden
    folder, and takes that place only when it is complete.
    """

    def __init__(self, path: Path, *, overwrite: bool) -> None:
        self.path = path
        self._overwrite = overwrite

    def check(self) -> None:
        """Only a file or a bag is ever replaced, and only when that is asked for."""
        path = self.path
        if path.is_dir() and path.suffix.lower() in FORMATS:
            raise SetupError(f"{path} is a folder.\nChoose another --output.")
        if path.exists() and not (path.is_dir() or path.is_file()):
            raise SetupError(f"{path} is a device or a pipe.\nGive --output a file or a folder.")
        if self._is_taken() and not self._overwrite:
            raise SetupError(
                f"{path} already exists.\nChoose another --output, or add --overwrite."
            )
        if any(each.name not in self._bag_files() or each.is_dir() for each in contents_of(path)):
            raise SetupError(
                f"{path} holds more than an earlier output.\n"
                "Remove it yourself, or choose another --output."
            )

    def _bag_files(self) -> tuple[str, str]:
        return f"{real_path(self.path).name}_0.mcap", FILE_NAME

    def _is_taken(self) -> bool:
        if self.path.is_dir():
            return bool(contents_of(self.path))
        return os.path.lexists(self.path)

    @contextmanager
    def writing(self, outcome: Outcome) -> Iterator[Path]:
        """Gives the path to write to. The block closes what it has written, and fills `outcome`."""
        self.check()  # again, since loading a model can take minutes
        self.path.parent.mkdir(parents=True, exist_ok=True)
        place = self._replacing() if self._is_taken() else self._in_place(outcome)
        with place as path:
            yield path
        self.on_finished(outcome)

    @contextmanager
    def _in_place(self, outcome: Outcome) -> Iterator[Path]:
        was_there = self.path.exists()
        shutil.rmtree(self._hidden_folder(), ignore_errors=True)  # a killed run's
        self.on_begun()
        if self.path.suffix.lower() in FORMATS:  # of two runs at once, only one gets the name
            self.path.touch(exist_ok=False)
        elif not was_there:
            self.path.mkdir()
        try:
            yield self.path
        except BaseException:
            if outcome.frames:
                log.warning(
                    "%s is unfinished, after %s", self.path, counted(outcome.frames, "frame")
                )
            else:  # it would only be in the next attempt's way
                self._remove(keep_folder=was_there)
            self.on_stopped()
            raise

    def _remove(self, *, keep_folder: bool) -> None:
        with suppress(OSError):
            if not self.path.is_dir():
                self.path.unlink()
                return
            for name in self._bag_files():
                (self.path / name).unlink(missing_ok=True)
            if not keep_folder:
                self.path.rmdir()

    @contextmanager
    def _replacing(self) -> Iterator[Path]:
        with _own_folder(self._hidden_folder(), self.path) as folder:
            name = real_path(self.path).name if self.path.is_dir() else self.path.name
            new = folder / name
            try:
                yield new
                self.before_replacing(new)
            except BaseException:
                log.warning("the earlier %s is kept as it was", self.path)
                raise
            _put_in_place(new, self.path)

    def _hidden_folder(self) -> Path:
        """On the disk of the files that are replaced: a bag's folder may be a mount of its own."""
        if self.path.is_dir():
            return self.path / ".trt-infer.partial"
        digest = hashlib.sha256(os.fsencode(self.path.name)).hexdigest()
        return self.path.with_name(f".trt-infer-{digest[:16]}.partial")

    def on_begun(self) -> None:
        """Called before a new output is written in its place."""

    def on_stopped(self) -> None:
        """Called when that output has been closed before its end."""

    def before_replacing(self, new: Path) -> None:
        """The last chance to keep the earlier output, by raising."""

    def on_finished(self, outcome: Outcome) -> None:
        """Called when the whole output is in its place."""


def is_hidden_folder(name: str) -> bool:
    return name.startswith(".trt-infer") and name.endswith(".partial")


def contents_of(output: Path) -> list[Path]:
    """The entries of an output that is a folder, in order of name."""
    if not output.is_dir():
        return []
    return sorted(each for each in output.iterdir() if not is_hidden_folder(each.name))


@contextmanager
def _own_folder(folder: Path, output: Path) -> Iterator[Path]:
    """An empty folder within `folder`. It clears what a killed run has left, but no live one's."""
    folder.mkdir(exist_ok=True)
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise SetupError(
            f"another run is writing {output}.\nWait for it, or choose another --output."
        ) from None
    try:
        shutil.rmtree(folder / "new", ignore_errors=True)
        (folder / "new").mkdir()
        yield folder / "new"
    finally:
        shutil.rmtree(folder / "new", ignore_errors=True)
        lock.release()
        shutil.rmtree(folder, ignore_errors=True)


def _put_in_place(new: Path, output: Path) -> None:
    if not new.is_dir():
        move_over(new, output)
        return
    if not output.is_dir():
        output.unlink()
        output.mkdir()
    for file in contents_of(new):
        move_over(file, output / file.name)


class DiskWatch:
    """Stops a run while its disk still has the room that closing the output needs."""

    def __init__(self, output: Path) -> None:
        self._output = output
        self._folder = output if output.is_dir() else output.parent
        self._free = 0
        self._most_free = 0

    def check(self) -> None:
        """Call it before each write."""
        free = shutil.disk_usage(self._folder).free
        last_write = min(max(self._free - free, 0), LARGEST_WRITE)
        self._free = free
        self._most_free = max(self._most_free, free)
        index_bytes = INDEX_SHARE * (self._most_free - free)
        if free < SPARE_BYTES + 2 * last_write + index_bytes:
            raise SetupError(f"the disk of {self._output} is full.\nMake room on it.")
