"""The note beside an entry that says whether this machine has made it, and so can make it again."""

from contextlib import suppress
from pathlib import Path

FROM_ELSEWHERE = "copied here, or from release 0.1.0"
NEEDED_WITHOUT_BUILDS = "needed where allow_build is false"
NAMED_BY_PATH = "given by its path"
_REASONS = (NEEDED_WITHOUT_BUILDS, NAMED_BY_PATH)


def origin_path(entry: Path) -> Path:
    """The note's file."""
    return entry.with_name(entry.name + ".origin")


def note_made_here(entry: Path) -> None:
    """Lets the cap remove the entry, unless it takes the place of one that had to be kept."""
    if why_kept(entry) in _REASONS:
        return
    with suppress(OSError):  # without its note, it is kept
        origin_path(entry).write_text(_identity(entry))


def keep(entry: Path, reason: str) -> None:
    """Puts the entry out of the cap's reach. An entry that is so already is not written to."""
    if why_kept(entry):
        return
    with suppress(OSError):
        origin_path(entry).write_text(reason)


def why_kept(entry: Path) -> str | None:
    """None only for the very file that was made here, unless `keep` was called for it."""
    try:
        note = origin_path(entry).read_text(errors="replace")
        if note == _identity(entry):
            return None
    except OSError:
        return FROM_ELSEWHERE
    if note in _REASONS:
        return note
    return FROM_ELSEWHERE


def _identity(entry: Path) -> str:
    """No copy has both, even if it keeps the file's other times and comes with the note."""
    status = entry.stat()
    return f"made here: inode {status.st_ino}, changed at {status.st_ctime_ns}"
