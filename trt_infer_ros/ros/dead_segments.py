"""Gives back the shared memory that Fast DDS leaves behind when a process is killed.

With our profile that is 67 MiB of RAM for each crash of a node that respawns.
"""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from trt_infer_ros.transport.shared.address import FOLDER

SEGMENT_BYTES = range(64 << 20, 72 << 20)  # the profile's segment, with Fast DDS's own overhead
YOUNGEST_S = 2  # a new lock file is not locked at once


def remove_dead_segments(folder: Path = FOLDER) -> None:
    """As `fastdds shm clean` does, but only for this user's segments of our profile's size."""
    for lock in folder.glob(f"fast*_{'[0-9a-f]' * 16}_el"):
        segment = lock.with_name(lock.name.removesuffix("_el"))
        with suppress(OSError):  # it is in use, or another process has just removed it
            if _is_ours(segment) and time.time() - lock.stat().st_mtime > YOUNGEST_S:
                _remove_unless_locked(segment, lock)


def _is_ours(segment: Path) -> bool:
    status = segment.lstat()
    return status.st_uid == os.getuid() and status.st_size in SEGMENT_BYTES


def _remove_unless_locked(segment: Path, lock: Path) -> None:
    """A segment's owner holds the lock for as long as it lives."""
    with lock.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        segment.unlink()
        lock.unlink()
