"""Takes entries out of the cache, but never one that a process uses or is writing."""

import logging
import shutil
from collections.abc import Callable, Sequence

from trt_infer_ros.cache.entries import MEGABYTE, Entry
from trt_infer_ros.cache.holds import unless_held
from trt_infer_ros.cache.origin import origin_path
from trt_infer_ros.storage import PARTIAL, checksum_path, lock_path

log = logging.getLogger(__name__)


def remove(entry: Entry) -> bool:
    """False if it is in use. Raises OSError if it may not be removed."""
    try:
        with unless_held(entry.files):
            if entry.path.is_dir():
                shutil.rmtree(entry.path)
                return True
            return _remove_file(entry)
    except BlockingIOError:
        return False
    except FileNotFoundError:  # another process was quicker
        return not entry.path.exists()


def _remove_file(entry: Entry) -> bool:
    from filelock import FileLock, Timeout

    finished = entry.path.with_name(entry.path.name.removesuffix(PARTIAL))
    try:
        with FileLock(lock_path(finished), timeout=0):
            entry.path.unlink()
            if not finished.exists():
                for beside in (checksum_path, origin_path, lock_path):
                    beside(finished).unlink(missing_ok=True)
    except Timeout:
        return False
    return True


def trim(
    entries: Sequence[Entry], max_mb: int, take: Callable[[Entry], bool] = remove
) -> list[Entry]:
    """Takes the first entries that are not kept, until the rest fit. Returns those that it took.

    `take` returns whether it could. A `max_mb` of 0 is no limit.
    """
    size = sum(entry.size for entry in entries)
    taken = []
    for entry in entries:
        if not max_mb or size <= max_mb * MEGABYTE:
            break
        if not entry.why_kept and take(entry):
            taken.append(entry)
            size -= entry.size
    return taken


def warn_if_over(entries: Sequence[Entry], max_mb: int) -> None:
    """For the entries that `trim` has left."""
    size_mb = sum(entry.size for entry in entries) / MEGABYTE
    if max_mb and size_mb > max_mb:
        log.warning(
            "the cache holds %.0f MB that are in use or could not be got back, and cache_max_mb "
            "is %d.\nRaise that, or see 'trt-infer cache list' and name what may go to "
            "'trt-infer cache prune'.",
            size_mb,
            max_mb,
        )
